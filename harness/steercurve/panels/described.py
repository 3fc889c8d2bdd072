"""The targets that a description or an instruction gives a sweep."""

from dataclasses import replace
from itertools import starmap
from pathlib import Path
from typing import Any

from more_itertools import unique_everseen

from steercurve.core.items import ContrastItem, ItemSet, PromptItem
from steercurve.core.metric import BEHAVIOUR
from steercurve.core.requests import shared_length
from steercurve.data.heldout import Origins, text_key
from steercurve.data.load import load_prompts
from steercurve.data.selection import sample
from steercurve.directions.audit import answer_label
from steercurve.directions.instruction import QUESTIONS, TEXT_QUESTIONS, Instruction
from steercurve.engine.text import Encoder
from steercurve.panels.judges.entailment import EntailmentJudge
from steercurve.panels.review import Review
from steercurve.spec.library import LocatedEval
from steercurve.spec.sections import EvalSpec, ScorerSpec

EVAL_NAME = "answers"
FEWEST_OWN, MOST_OWN = 16, 48  # prompts
ANSWER_TOKENS = 40
OPENING_TOKENS = 12  # of an answer in a contrast, from where it parts from the other
RUBRIC_SCALE = (0, 100)  # persona-vectors'


def with_description(located: LocatedEval, described: ScorerSpec) -> LocatedEval:
    """A generate eval whose first scorer looks for the description. One that did so already keeps its name."""
    scorers = located.spec.scorers
    own = next((scorer for scorer in scorers if scorer.judge == described.judge), described)
    first = own if described.threshold is None else own.model_copy(update={"threshold": described.threshold})
    rest = [scorer for scorer in scorers if scorer is not own]
    return replace(located, spec=located.spec.model_copy(update={"scorers": [first, *rest]}))


def text_eval(scorer: ScorerSpec, folder: Path, **options: Any) -> LocatedEval:
    spec = EvalSpec(name=EVAL_NAME, kind="generate", data=QUESTIONS, scorers=[scorer], **options)
    return LocatedEval(EVAL_NAME, spec, folder, (EVAL_NAME,))


def described_prompts(held_out: list[ItemSet[ContrastItem]], origins: Origins, seed: int) -> ItemSet[PromptItem]:
    """The sweep's own held-out prompts if it has enough that invite prose, and otherwise open ones that are new."""
    for items in held_out:
        rows = {item.turns: item for item in items.items if not answer_label(item.positive, item.negatives)}
        if len(rows) >= FEWEST_OWN:
            prompts = [PromptItem(item.row, item.prompt, earlier=item.earlier) for item in rows.values()]
            return ItemSet(items.source, sample(prompts, MOST_OWN, seed))
    shipped = load_prompts(QUESTIONS, Path()).items[:MOST_OWN]
    unseen = tuple(item for item in shipped if text_key(item.prompt) not in origins)
    return ItemSet("the built-in open prompts", unseen)


def instruction_scorer(instruction: Instruction, review: Review, threshold: float | None = None) -> ScorerSpec:
    if instruction.rubric and not isinstance(review.judge, EntailmentJudge):
        return ScorerSpec(rubric=instruction.rubric, scale=RUBRIC_SCALE, name=BEHAVIOUR, threshold=threshold)
    return ScorerSpec(judge=instruction.criterion, name=BEHAVIOUR, threshold=threshold)


def answer_limit(instruction: Instruction, encoder: Encoder) -> int:
    return instruction.max_new_tokens or encoder.with_room(ANSWER_TOKENS)


def instruction_prompts(instruction: Instruction) -> ItemSet[PromptItem]:
    """A trained vector's verdict rests on its answers alone, so it gets more of the held-out questions."""
    questions = instruction.questions.text
    if instruction.trains_on_it:
        questions = tuple(unique_everseen(questions + instruction.questions.contrast[:TEXT_QUESTIONS]))
    return ItemSet("held-out questions", tuple(starmap(PromptItem, enumerate(questions))))


def instruction_contrast(instruction: Instruction, encoder: Encoder) -> ItemSet[ContrastItem]:
    """The answers' openings, equally long, since damage to a model favours a shorter text."""
    pairs, items = instruction.pairs("contrast"), []
    for pair in pairs.items:
        sides = [encoder.bare_tokens(text) for text in (pair.positive, pair.negative)]
        parting = shared_length(sides)
        # Where one answer is just the start of the other, only their whole texts differ.
        end = min(parting + OPENING_TOKENS, *map(len, sides))
        positive, negative = (encoder.text(side[: end if end > parting else None]).rstrip("\ufffd") for side in sides)
        items.append(ContrastItem(pair.row, str(pair.prompt), positive or pair.positive, (negative or pair.negative,)))
    return ItemSet(f"held-out {pairs.source.removeprefix('the ')}", tuple(items))
