"""A vector from an instruction: the questions that the model is asked under it, and the answers that it gave."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from typing import Self, get_args

from pydantic import BaseModel, Field

from steercurve.core.errors import InputError, first_line, suggestion
from steercurve.core.files import typed_path
from steercurve.core.hashing import content_hash
from steercurve.core.items import AnswerPair, ItemSet, Pair, Use
from steercurve.core.schema import Text
from steercurve.core.source import DataSource
from steercurve.core.text_files import opened
from steercurve.data.heldout import text_key
from steercurve.data.load import load_prompts
from steercurve.data.selection import select_rows
from steercurve.spec.loading import validate
from steercurve.spec.sections import VectorSpec

QUESTIONS = DataSource(path=Path(__file__).with_name("questions.txt"))  # neutral, and model-written
TEXT_QUESTIONS = 32
FEWEST_QUESTIONS = 20  # half are held out, and a verdict is tested on half of those
WORDING_COLUMNS = ("instruction", "opposite")
ANSWER_ANEW = "remove 'answers' from the sweep file to have the model answer anew"

Wording = tuple[str, str | None]  # an instruction and its opposite


class TraitSides(BaseModel):
    pos: Text
    neg: Text


class TraitFile(BaseModel):
    """As persona-vectors writes it."""

    instruction: list[TraitSides] = Field(min_length=1)
    questions: list[Text]
    eval_prompt: Text | None = None


@dataclass(frozen=True)
class Questions:
    """By what they are for. The vector's are apart from the rest."""

    vector: tuple[str, ...]
    contrast: tuple[str, ...]
    text: tuple[str, ...]

    @classmethod
    def of(cls, source: str, questions: Sequence[str], held_out: Sequence[str] = ()) -> Self:
        """Dealt by content, so that the order of a file doesn't matter."""
        apart = {text_key(one): one for one in held_out}
        keyed = {key: one for one in questions if (key := text_key(one)) not in apart}
        own = tuple(keyed[key] for key in sorted(keyed))
        if len(own) < FEWEST_QUESTIONS // (2 if apart else 1):
            raise InputError(f"{source} has {len(own)} distinct question(s); give at least {FEWEST_QUESTIONS}")
        if apart:
            return cls(own, tuple(apart.values()), tuple(apart.values()))
        if len(own) < 3 * TEXT_QUESTIONS:
            return cls(own[::2], own[1::2][:TEXT_QUESTIONS], own[1::2][:TEXT_QUESTIONS])
        rest = own[TEXT_QUESTIONS:]
        return cls(rest[len(rest) // 3 :], rest[: len(rest) // 3], own[:TEXT_QUESTIONS])


@dataclass(frozen=True)
class Instruction:
    name: str
    wordings: tuple[Wording, ...]
    questions: Questions
    criterion: str  # what a judge looks for
    rubric: str | None = None  # which a chat judge follows instead
    max_new_tokens: int | None = None
    answers: tuple[AnswerPair, ...] | None = None  # until the model has been asked

    @classmethod
    def of(cls, vector: VectorSpec, folder: Path, describe: str | None) -> Self:
        if vector.instruction:
            first, opposites = vector.instruction[0], cycle(vector.opposite_instruction or (None,))
            wordings = tuple(zip(vector.instruction, opposites, strict=False))
            asked = load_prompts(vector.questions or QUESTIONS, folder)
            if any(one.earlier or one.later for one in asked.items):
                raise InputError(f"{asked.source}: an instruction's questions are single prompts, with no other turns")
            questions = Questions.of(asked.source, [one.prompt for one in asked.items])
            # Of the wordings tried in reports/find, this one comes closest to a description written for the purpose.
            criterion = f"an example of: {first[:1].lower()}{first[1:].rstrip(' .!')}"
            found = cls(first, wordings, questions, describe or criterion)
        else:
            found = cls._of_trait(folder / typed_path(str(vector.behaviour)), str(vector.behaviour), describe)
        answers = _read_answers(vector.answers, folder, found.wordings) if vector.answers else None
        return replace(found, max_new_tokens=vector.max_new_tokens, answers=answers)

    @classmethod
    def _of_trait(cls, path: Path, name: str, describe: str | None) -> Self:
        """persona-vectors keeps a trait's held-out questions in a file of the same name, in a sibling folder."""
        trait, sibling = _read_trait(path, name), path.parent.parent / path.parent.name.replace("extract", "eval")
        has_twin = sibling != path.parent and (sibling / path.name).is_file()
        held_out = _read_trait(sibling / path.name, f"{sibling.name}/{path.name}").questions if has_twin else []
        wordings = tuple((one.pos, one.neg) for one in trait.instruction)
        questions, rubric = Questions.of(name, trait.questions, held_out), None if describe else trait.eval_prompt
        return cls(path.stem, wordings, questions, describe or path.stem.replace("_", " "), rubric)

    @property
    def key(self) -> str:
        """Under which a run keeps the answers."""
        return content_hash(self.wordings, self.questions)[:16]

    def askings(self, use: Use) -> Iterator[tuple[str, Wording]]:
        """Each question under each wording, with all the questions coming up before any comes again."""
        for turn in range(len(self.wordings)):
            for at, question in enumerate(self.questions.vector if use == "vector" else self.questions.contrast):
                yield question, self.wordings[(at + turn) % len(self.wordings)]

    def pairs(self, use: Use) -> ItemSet[Pair]:
        """Until there are answers the wordings stand in for them, so that the rest of a sweep can be checked first."""
        drafts = (AnswerPair(prompt, own, other or "-", use) for prompt, (own, other) in self.askings(use))
        rows = enumerate(drafts if self.answers is None else self.answers)
        pairs = tuple(Pair(row, one.positive, one.negative, one.prompt) for row, one in rows if one.use == use)
        return ItemSet(f"the answers under '{self.name}'", pairs)


def _read_trait(path: Path, name: str) -> TraitFile:
    with opened(path, name) as file:
        try:
            fields = json.load(file)
        except json.JSONDecodeError as error:
            raise InputError(f"{name}: cut off or not valid JSON ({first_line(error)}); correct it") from None
    return validate(fields, TraitFile, name)


def _read_answers(source: DataSource, folder: Path, wordings: Sequence[Wording]) -> tuple[AnswerPair, ...]:
    answers = []
    for row in select_rows(source, folder, [("prompt", "positive", "negative")]):
        uses = {use: use for use in get_args(Use)}
        if (use := row.as_text(row.cell("use"), "use").strip().lower()) not in uses:
            raise row.error(f"'use' is '{use}'; {suggestion(use, uses)}")
        sides = ("positive", "negative")
        texts = [row.as_text(row.value(side), side) if use == "dropped" else row.text(side) for side in sides]
        own, other = (
            row.as_text(row.cell(key), key) or None if row.has_column(key) else None for key in WORDING_COLUMNS
        )
        if own and (own.strip(), (other or "").strip()) not in [(a.strip(), (b or "").strip()) for a, b in wordings]:
            raise row.error(f"this was answered under another instruction or opposite ('{own}'); {ANSWER_ANEW}")
        answers.append(AnswerPair(row.text("prompt"), texts[0], texts[1], uses[use], own, other))
    if lacking := {"vector", "contrast"} - {one.use for one in answers}:
        raise InputError(f"{source.label}: no row has the use '{max(lacking)}'; give it to some, or {ANSWER_ANEW}")
    return tuple(answers)
