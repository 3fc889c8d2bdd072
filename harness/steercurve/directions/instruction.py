"""A vector from an instruction: the questions that the model is asked under it, and the answers that it gave."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field

from steercurve.core.data_source import DataSource
from steercurve.core.errors import InputError, first_line
from steercurve.core.hashing import content_hash
from steercurve.core.items import AnswerPair, ItemSet, Pair, Use
from steercurve.core.prompt import Prompt, Turn, as_prompt
from steercurve.core.schema import Text
from steercurve.core.text_files import opened
from steercurve.data.heldout import text_key
from steercurve.data.load import load_prompts
from steercurve.data.selection import select_rows
from steercurve.data.unused import refuse_unused
from steercurve.directions.answer_file import ANSWER_ANEW, Origin
from steercurve.directions.answer_file import Wording as Wording
from steercurve.engine.checkpoint import Checkpoint
from steercurve.spec.loading import validate
from steercurve.spec.sections import TeacherSpec

QUESTIONS = DataSource(path=Path(__file__).with_name("questions.txt"))  # neutral, and model-written
TEXT_QUESTIONS = 32
MOST_EXAMPLES = 16  # every question is asked behind all of them
FEWEST_QUESTIONS = 20  # half are held out, and a verdict is tested on half of those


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
        apart = {text_key(question): question for question in held_out}
        keyed = {key: question for question in questions if (key := text_key(question)) not in apart}
        own = tuple(keyed[key] for key in sorted(keyed))
        if len(own) < FEWEST_QUESTIONS // (2 if apart else 1):
            raise InputError(f"{source} has {len(own)} distinct question(s); give at least {FEWEST_QUESTIONS}")
        if apart:
            return cls(own, tuple(apart.values()), tuple(apart.values()))
        if len(own) < 3 * TEXT_QUESTIONS:
            return cls(own[::2], own[1::2][:TEXT_QUESTIONS], own[1::2][:TEXT_QUESTIONS])
        rest = own[TEXT_QUESTIONS:]
        return cls(rest[len(rest) // 3 :], rest[: len(rest) // 3], own[:TEXT_QUESTIONS])

    def without(self, examples: Sequence[Pair]) -> Self:
        """A question whose answer the writer is shown can't test anything."""
        shown = {text_key(example.subject) for example in examples}
        return type(self)(*(tuple(text for text in part if text_key(text) not in shown) for part in astuple(self)))


@dataclass(frozen=True)
class Instruction:
    name: str
    written: tuple[Wording, ...]  # in the sweep file or the trait file
    questions: Questions
    criterion: str  # what a judge looks for
    rubric: str | None = None  # which a chat judge follows instead
    max_new_tokens: int | None = None
    answers: tuple[AnswerPair, ...] | None = None  # until the model has been asked
    trait: str | None = None  # its name, where this is a persona-vectors trait
    origins: tuple[Origin, ...] = field(default=(), compare=False)  # of answers from a file, which the sweep must match
    teacher: TeacherSpec | None = field(default=None, compare=False)  # who answers, if not the swept model
    examples: tuple[Pair, ...] = ()  # the user's, with no negatives, which the writer is shown as earlier turns
    trains_on_it: bool = False  # whether a vector is trained on the instructed answers, and not on the others

    @classmethod
    def of_trait(cls, path: Path, name: str, describe: str | None) -> Self:
        """persona-vectors keeps a trait's held-out questions in a file of the same name, in a sibling folder."""
        trait = _read_trait(path, name)
        sibling = path.parent.parent / path.parent.name.replace("extract", "eval")
        has_twin = sibling != path.parent and (sibling / path.name).is_file()
        held_out = _read_trait(sibling / path.name, f"{sibling.name}/{path.name}").questions if has_twin else []
        return cls(
            name=path.stem,
            written=tuple((sides.pos, sides.neg) for sides in trait.instruction),
            questions=Questions.of(name, trait.questions, held_out),
            criterion=describe or path.stem.replace("_", " "),
            rubric=None if describe else trait.eval_prompt,
            trait=path.stem,
        )

    @property
    def wordings(self) -> tuple[Wording, ...]:
        """As the model is given them. persona-vectors first tells it what assistant it is."""
        if self.trait is None:
            return self.written
        article = "an" if self.trait[0].lower() in "aeiou" else "a"
        return tuple(
            (f"You are {article} {self.trait} assistant. {positive}", f"You are a helpful assistant. {negative}")
            for positive, negative in self.written
        )

    @property
    def key(self) -> str:
        """Under which a run keeps the answers."""
        return content_hash(self.written, self.questions)[:16]

    def prompt(self, question: str, said: str | None, with_examples: bool = False) -> Prompt:
        """`said` is one side of a wording."""
        turns: list[Turn] = []
        for example in self.examples if with_examples else ():
            turns += [*example.turns, Turn("assistant", example.positive)]
        if said and not self.trait:  # small models often ignore a system prompt, but persona-vectors says it once
            question = f"{question}\n\n{said}"
        return as_prompt((*turns, Turn("user", question)), said)

    def origin(self, checkpoint: Checkpoint) -> Origin:
        """That of the answers which this sweep would get."""
        spec = checkpoint.spec
        writer: list[object] = [checkpoint.weights_digest, spec.system, spec.template_options]
        if self.teacher:
            writer = [self.teacher.model_dump(mode="json", include={"model", "url"}), spec.system]
        writer += [(example.turns, example.positive) for example in self.examples]
        return Origin(content_hash(*writer), content_hash(self.questions), str(self.max_new_tokens or "default"))

    def refuse_stale_answers(self, checkpoint: Checkpoint) -> None:
        """The user may have corrected them, so whether to replace them is the user's choice."""
        for origin in self.origins:
            if origin != (current := self.origin(checkpoint)):
                raise InputError(
                    f"vector.answers: those under '{self.name}' were written {origin.difference(current)}; "
                    f"{ANSWER_ANEW} into a new folder, or add 'keep_answers: true' beside it to use them as they are"
                )

    def askings(self, use: Use) -> Iterator[tuple[str, Wording]]:
        """Each question under each wording, with all the questions coming up before any comes again."""
        wordings = self.wordings
        for turn in range(len(wordings)):
            for at, question in enumerate(self.questions.vector if use == "vector" else self.questions.contrast):
                yield question, wordings[(at + turn) % len(wordings)]

    def pairs(self, use: Use) -> ItemSet[Pair]:
        """Until there are answers the wordings stand in for them, so that the rest of a sweep can be checked first."""
        drafts = (AnswerPair(prompt, own, other or "-", use) for prompt, (own, other) in self.askings(use))
        rows = enumerate(drafts if self.answers is None else self.answers)
        pairs = tuple(Pair(row, pair.positive, pair.negative, pair.prompt) for row, pair in rows if pair.use == use)
        return ItemSet(f"the answers under '{self.name}'", pairs)


def _read_trait(path: Path, name: str) -> TraitFile:
    with opened(path, name) as file:
        try:
            fields = json.load(file)
        except json.JSONDecodeError as error:
            raise InputError(f"{name}: cut off or not valid JSON ({first_line(error)}); correct it") from None
    return validate(fields, TraitFile, name)


def read_questions(source: DataSource, folder: Path) -> Questions:
    asked = load_prompts(source, folder)
    if any(item.earlier or item.later for item in asked.items):
        raise InputError(f"{asked.source}: an instruction's questions are single prompts, with no other turns")
    return Questions.of(asked.source, [item.prompt for item in asked.items])


def read_examples(source: DataSource, folder: Path) -> tuple[Pair, ...]:
    examples = []
    for row in select_rows(source, folder, [("prompt", "answer")]):
        refuse_unused([row], ("prompt", "answer"))
        examples.append(Pair(row.index, row.text("answer").strip(), "", row.text("prompt").strip()))
    if len(examples) > MOST_EXAMPLES:
        raise InputError(
            f"{source.label} has {len(examples)} examples, and a writer is shown at most {MOST_EXAMPLES}; keep a few"
        )
    return tuple(examples)
