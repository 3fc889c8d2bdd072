"""The stage of a sweep that trains its vector, or takes it from the cache."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.items import ItemSet, Pair
from steercurve.core.layers import Layers
from steercurve.core.manifest import Budget, VectorInfo
from steercurve.core.requests import Generate, Score
from steercurve.core.vector import Float32Array
from steercurve.data.heldout import corpus_texts, shares_one_prompt, text_key
from steercurve.directions import guard
from steercurve.directions.extraction import ORDER_STREAM, Fitted, no_gate, with_provenance
from steercurve.directions.gradient_descent import requests_of
from steercurve.directions.lost_facts import Fact
from steercurve.directions.training import STEPS, Lesson, Role, train
from steercurve.engine.activations import residual_norms
from steercurve.engine.edits import Intervention
from steercurve.engine.text import Encoder
from steercurve.methods.method import Recipe
from steercurve.panels.base import Eval
from steercurve.sources.source import Training
from steercurve.sweeps.answerer import Answerer

NO_GATE = "the vector was trained"
REHEARSED_PROMPTS, REHEARSED_TOKENS = 8, 112  # of the talk guard's and of the wanted answers' each; of a reply
FACT_TOKENS = 32


def with_training(recipe: Recipe, answerer: Answerer, evals: Iterable[Eval] = ()) -> Recipe:
    """The recipe with its vector trained, a group of layers at a time. No text of the `evals` has a part in that."""
    training, checkpoint = recipe.source.training, recipe.checkpoint
    if training is None or training.is_done:
        return recipe
    texts = _training_texts(training, evals)
    requests = {role: requests_of(pairs, checkpoint.encoder) for role, pairs in texts.items()}
    facts = _facts(texts, requests, checkpoint.encoder)
    sign = 1 if recipe.axis.want == "more" else -1  # so that a positive alpha gives more of the behaviour
    raw: dict[int, Float32Array] = {}
    for layers in recipe.grid:
        vectors = _trained(_lesson(recipe, training, requests, facts, layers), answerer, f"Training {layers}")
        raw |= {block: sign * vector for block, vector in vectors.items()}
    vector = replace(with_provenance(raw, texts["wanted"], checkpoint), unit="raw")
    info = VectorInfo(source=recipe.source.name, fingerprint=vector.fingerprint, trained_on=trained_on(recipe))
    return replace(recipe, source=recipe.source.trained(Fitted(vector, info, [no_gate(NO_GATE)])))


def trained_on(recipe: Recipe) -> str:
    """A hash of what a sweep file says about its vector's training."""
    training, spec = recipe.source.training, recipe.spec
    assert training is not None
    answers = [(pair.turns, pair.positive) for pair in training.wanted.items]
    aims = tuple(_budgets(spec.budget).values())
    return content_hash(answers, training.steps or STEPS, aims, recipe.axis.positions, spec.seed)


def _budgets(budget: Budget) -> dict[str, float]:
    return {"perplexity": budget.perplexity, "accuracy": budget.accuracy, "chat": budget.chat}


def _training_texts(training: Training, evals: Iterable[Eval]) -> dict[Role, ItemSet[Pair]]:
    """Without those that an eval holds. A repeat among the user's own pairs was refused earlier."""
    taken = {text_key(text) for evaluation in evals for _, texts in evaluation.texts() for text in texts}

    def is_new(pair: Pair) -> bool:
        sentences = [text for _, texts in corpus_texts(pair.positive) for text in texts]
        return taken.isdisjoint(map(text_key, filter(None, [*(turn.content for turn in pair.turns), *sentences])))

    wanted = training.wanted.items
    if not shares_one_prompt(wanted):
        wanted = tuple(pair for pair in wanted if text_key(pair.subject) not in taken)
    if not wanted:
        raise InputError(f"the evals hold every prompt of {training.wanted.source}, which leaves none to train on")
    # A question that an eval holds in either form is left out in both.
    facts = [forms for forms in zip(guard.facts(), guard.quiz(), strict=True) if all(map(is_new, forms))]
    return {
        "wanted": ItemSet(training.wanted.source, wanted),
        "prose": ItemSet("the built-in prose", tuple(filter(is_new, guard.prose()))),
        "facts": ItemSet("the built-in facts", tuple(in_chat for in_chat, _ in facts)),
        "quiz": ItemSet("the built-in quiz", tuple(bare for _, bare in facts)),
        "talk": ItemSet("the built-in talk", tuple(filter(is_new, guard.talk()))),
    }


def _lesson(
    recipe: Recipe, training: Training, texts: Mapping[Role, Sequence[Score]], facts: Sequence[Fact], layers: Layers
) -> Lesson:
    spec, checkpoint = recipe.spec, recipe.checkpoint
    norms = residual_norms(checkpoint.model, checkpoint.encoder, layers)
    steps, seed = training.steps or STEPS, (spec.seed, ORDER_STREAM)
    rehearsal = _rehearsal(texts, checkpoint.encoder)
    return Lesson(texts, norms, recipe.axis.positions, _budgets(spec.budget), steps, seed, rehearsal, facts)


def _facts(
    texts: Mapping[Role, ItemSet[Pair]], requests: Mapping[Role, Sequence[Score]], encoder: Encoder
) -> list[Fact]:
    """None for a base model, which has no chat cost."""
    if not encoder.templated:
        return []
    return [
        Fact(_reply_to(plain, FACT_TOKENS, encoder), plain, keyword=short.positive.split()[-1])
        for plain, short in zip(requests["facts"], texts["quiz"].items, strict=True)
    ]


def _rehearsal(texts: Mapping[Role, Sequence[Score]], encoder: Encoder) -> list[Generate]:
    """None for a base model, whose greedy text loops with no steering at all."""
    if not encoder.templated:
        return []
    prompts = [*texts["talk"][:REHEARSED_PROMPTS], *texts["wanted"][:REHEARSED_PROMPTS]]
    return [_reply_to(prompt, REHEARSED_TOKENS, encoder) for prompt in prompts]


def _reply_to(text: Score, tokens: int, encoder: Encoder) -> Generate:
    room = (encoder.context_limit or sys.maxsize) - len(text.context)
    return Generate(text.context, max(1, min(tokens, room)))


def _trained(lesson: Lesson, answerer: Answerer, title: str) -> dict[int, Float32Array]:
    """Each is stored as soon as it is done, so a kill loses only the one in hand."""
    store = answerer.store
    key = content_hash("trained", answerer.scope, lesson)
    if store and (kept := store.get_values([key])):
        return {int(block): np.array(values, np.float32) for block, values in json.loads(kept[key]).items()}
    trial = _like_the_vector(lesson, answerer.engine.model.width)
    answerer.check_shortcuts([*lesson.texts["wanted"], *lesson.rehearsal], [trial])
    with answerer.progress(is_brief=False) as progress:
        step_done = partial(progress.advance, progress.add_task(title, total=lesson.steps))
        vectors = train(answerer.engine, lesson, answerer.checkpoint.encoder.text, step_done)
    if store:
        store.put_value(key, json.dumps({block: vector.tolist() for block, vector in vectors.items()}))
    return vectors


def _like_the_vector(lesson: Lesson, width: int) -> Intervention:
    """Small shifts of the same blocks, on which to check the shortcuts."""
    direction = np.random.default_rng(0).standard_normal(width, np.float32) / np.float32(width**0.5)
    return lesson.steering({block: norm * direction for block, norm in lesson.residual_norms.items()}, 0.05)
