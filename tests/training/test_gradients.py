"""The passes that training runs, against an independent forward pass."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch

import reference
import tiny
from steercurve.core.loops import repeats
from steercurve.core.manifest import Budget
from steercurve.core.requests import Generate, Score
from steercurve.directions import training, unlikelihood
from steercurve.directions.lost_facts import Fact, LostFacts
from steercurve.engine.edits import UNSTEERED, Intervention, Shift, Site
from steercurve.engine.engine import Engine
from steercurve.engine.gradients import SHORTCUTS_WITH_GRADIENTS, frozen, gradient_passes
from steercurve.engine.model import LanguageModel

SHARED = (5, 6, 7, 8)
TEXTS = [Score((*SHARED, 9), ((10, 11, 12),)), Score((*SHARED, 13, 14), ((15,), (16, 17))), Score((20,), ((21, 22),))]
SHIFTS = {block: torch.randn(tiny.WIDTH, generator=torch.Generator().manual_seed(block)) for block in (1, 2)}
WANTED = [Score((*SHARED, 30 + number), ((50, 51, 52, 53),)) for number in range(8)]
PLAIN = [Score((number,), (tuple(range(100 + number, 120 + number)),)) for number in range(60, 64)]


def tuned(model, shortcuts=SHORTCUTS_WITH_GRADIENTS):
    return replace(Engine(model).tuning, shortcuts=frozenset(shortcuts))


def trained(model, batch_tokens=1024, steps=12, **budget):
    texts = {"wanted": WANTED, "prose": PLAIN[:2], "facts": PLAIN[2:]}
    lesson = training.Lesson(texts, {1: 10.0, 2: 10.0}, "all", dict(Budget(**budget)), steps, (0,))
    return training.train(Engine(model, batch_tokens), lesson, tiny.tokenizer().decode, lambda: None)


def damage(module, vectors):
    """In nats a token."""
    shifts = {block: torch.from_numpy(vector) for block, vector in vectors.items()}
    return np.mean([reference.kl(module, text.context, *text.continuations, shifts, "all") / 20 for text in PLAIN])


def likelihood(module, vectors):
    shifts = {block: torch.from_numpy(vector) for block, vector in vectors.items()}
    return np.mean([reference.logprob(module, text.context, *text.continuations, shifts, "all") for text in WANTED])


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gemma2"])
@pytest.mark.parametrize("positions", ["all", "response", "prompt"])
@pytest.mark.parametrize("shortcuts", [(), ("batch", "resume"), SHORTCUTS_WITH_GRADIENTS])
@pytest.mark.slow
def test_a_pass_gives_the_plain_log_probabilities(architecture, positions, shortcuts):
    module = tiny.model(architecture)
    model = LanguageModel(module)
    with frozen(model):
        passes = gradient_passes(model, TEXTS, 1, positions, tuned(model, shortcuts))
        found = [own.sum().item() for texts in passes for own in texts.of_targets(texts.logprobs(SHIFTS))]
    expected = [
        reference.logprob(module, text.context, answer, SHIFTS, positions)
        for text in TEXTS
        for answer in text.continuations
    ]
    assert found == pytest.approx(expected, abs=1e-3)


def test_the_shared_prompt_and_the_blocks_below_are_computed_once():
    module = tiny.model()
    model, tokens = LanguageModel(module), {0: [], 2: []}
    for block, seen in tokens.items():
        mlp = module.model.layers[block].mlp
        mlp.register_forward_hook(lambda _, inputs, __, seen=seen: seen.append(inputs[0].shape[:2].numel()))
    with frozen(model):
        [texts] = gradient_passes(model, WANTED, 1, "all", tuned(model))
        for _ in range(3):
            texts.logprobs(SHIFTS)
    assert tokens == {0: [4 + 8 * 4], 2: [4 + 8 * 4] * 3}


def test_training_gains_on_the_wanted_answers_and_leaves_the_model_as_it_was():
    module = tiny.model()
    weights = {name: weight.clone() for name, weight in module.state_dict().items()}
    vectors = trained(LanguageModel(module))
    assert likelihood(module, vectors) > likelihood(module, {}) + 1
    assert all(torch.equal(weight, weights[name]) for name, weight in module.state_dict().items())
    assert all(weight.requires_grad and weight.grad is None for weight in module.parameters())


@pytest.mark.slow
def test_the_penalty_finds_the_budget_by_itself(monkeypatch):
    monkeypatch.setattr(training, "LIKELIEST", tiny.VOCABULARY)  # a random model has no likely tokens
    module = tiny.model()
    tight, loose = (trained(LanguageModel(module), steps=60, perplexity=share, chat=share) for share in (0.02, 0.3))
    aim = np.mean([training.GUARDS[role].aim for role in ("prose", "facts")])  # for each unit of the budget
    assert 0.5 < damage(module, tight) / (0.02 * aim) < 2 and 0.5 < damage(module, loose) / (0.3 * aim) < 2
    assert likelihood(module, tight) < likelihood(module, loose)


def test_a_small_token_budget_is_kept_and_gives_the_same_vector():
    module = tiny.model()
    model = LanguageModel(module)
    whole, sizes = trained(model, steps=4), []
    module.model.layers[3].register_forward_hook(lambda _, inputs, __: sizes.append(inputs[0].shape[:2].numel()))
    split = trained(model, batch_tokens=24, steps=4)
    assert max(sizes) <= 24
    for block in whole:
        np.testing.assert_allclose(split[block], whole[block], atol=1e-3)


def test_bfloat16_learns_what_float32_does():
    vectors = trained(LanguageModel(tiny.model().bfloat16()))
    assert {vector.dtype for vector in vectors.values()} == {np.dtype(np.float32)}
    module = tiny.model()
    assert likelihood(module, vectors) > likelihood(module, {}) + 1


def drowning():
    """Shifts that drown any text, with gradients and as an intervention."""
    shifts = {block: (36 * shift).requires_grad_() for block, shift in SHIFTS.items()}
    return shifts, Intervention(tuple(Shift(Site(block), shift.detach().numpy()) for block, shift in shifts.items()))


def spelt(tokens):
    return "".join(f"<{token}>" for token in tokens)


def facts_of(engine, known, unknown):
    """A known one's keyword is what the unsteered model answers."""
    questions = [Generate((*SHARED, 30 + number), 3) for number in range(known + unknown)]
    answers = [answer.tokens for [answer] in engine.answer(questions, [UNSTEERED])]
    return [
        Fact(question, Score(question.context, (answer,)), spelt(answer) if number < known else "never said")
        for number, (question, answer) in enumerate(zip(questions, answers, strict=True))
    ]


@pytest.mark.parametrize(
    ("known", "unknown", "budget", "is_taught"),
    [(2, 8, 0.1, True), (2, 8, 0.2, False), (0, 10, 0.1, False)],
    ids=["over the budget", "inside it", "never known"],
)
def test_lost_facts_are_taught_only_beyond_the_budget(known, unknown, budget, is_taught):
    module = tiny.model()
    engine = Engine(LanguageModel(module))
    facts = facts_of(engine, known, unknown)
    lost_facts = LostFacts(engine, facts, spelt, budget)
    shifts, steering = drowning()
    lost_facts.rehearse(steering)
    lost_facts.rehearse(UNSTEERED)  # a rehearsal that goes well doesn't end the teaching
    with frozen(engine.model):
        lost_facts.backward(lambda: shifts, "all")
    assert all((shift.grad is not None) == is_taught for shift in shifts.values())
    if is_taught:
        before = {block: shift.detach() for block, shift in shifts.items()}
        after = {block: before[block] - shift.grad / shift.grad.norm() for block, shift in shifts.items()}
        texts = [(fact.plain_answer.context, *fact.plain_answer.continuations) for fact in facts[:known]]
        gain = sum(reference.logprob(module, *text, after, "all") for text in texts)
        gain -= sum(reference.logprob(module, *text, before, "all") for text in texts)
        assert gain > 0.01


@pytest.mark.parametrize(("tokens", "has_loop"), [(40, True), (10, False)])
def test_a_loop_s_gradient_makes_its_repeats_less_likely(tokens, has_loop):
    module = tiny.model()
    engine, prompt = Engine(LanguageModel(module)), Generate(SHARED, tokens)
    shifts, steering = drowning()
    with frozen(engine.model):
        unlikelihood.OwnLoops(engine, [prompt], steering, min(shifts)).backward(shifts)
    assert all((shift.grad is not None) == has_loop for shift in shifts.values())
    if has_loop:
        [[reply]] = engine.answer([prompt], [steering])
        stepped = {block: shift.detach() - shift.grad / shift.grad.norm() for block, shift in shifts.items()}
        assert len(repeats(reply.tokens)) > tokens / 2
        assert reference.logprob(module, SHARED, reply.tokens, stepped, "all") < reply.logprob - 0.01


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_the_fastest_products_give_the_plain_gradient(architecture):
    engine = Engine(LanguageModel(tiny.model(architecture)))

    def gradient(products):
        shift = SHIFTS[1].clone().requires_grad_()
        with frozen(engine.model), products:
            [texts] = gradient_passes(engine.model, TEXTS, 1, "all", engine.tuning)
            torch.cat(texts.of_targets(texts.logprobs({1: shift}))).sum().backward()
        return shift.grad

    plain = gradient(nullcontext())
    assert plain.norm() > 0.01 and torch.allclose(gradient(engine.fastest_products()), plain, atol=1e-4)
