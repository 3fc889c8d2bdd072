"""A vector from the model's own answers, under an instruction or a persona-vectors trait and without it."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from steercurve.core.data_source import DataSource
from steercurve.core.errors import InputError
from steercurve.core.files import typed_path
from steercurve.core.items import AnswerPair, ItemSet, Pair
from steercurve.core.schema import Text
from steercurve.data.heldout import Origins, text_key
from steercurve.directions.answer_file import read_answer_file
from steercurve.directions.instruction import QUESTIONS, Instruction, read_examples, read_questions
from steercurve.engine.checkpoint import Checkpoint
from steercurve.sources.pairs import DirectionKeys, PairsSource, names_trait_file
from steercurve.sources.source import ByContent
from steercurve.spec.sections import NewTokens, Spec, TeacherSpec

Wordings = Annotated[list[Text], Field(min_length=1)]


class AnswerKeys(DirectionKeys):
    """For pairs that the model writes."""

    answers: ByContent[DataSource | None] = None  # that a model gave earlier, in place of new ones
    keep_answers: ByContent[bool | None] = None  # though they were written by another model, or for other questions
    max_new_tokens: NewTokens | None = None
    teacher: TeacherSpec | None = None
    examples: ByContent[DataSource | None] = None

    @abstractmethod
    def _unanswered(self, folder: Path, describe: str | None) -> Instruction:
        """Its wordings and its questions."""

    def read_instruction(self, folder: Path, describe: str | None) -> Instruction:
        written = self._unanswered(folder, describe)
        examples = read_examples(self.examples, folder) if self.examples else ()
        instruction = replace(
            written,
            questions=written.questions.without(examples),
            max_new_tokens=self.max_new_tokens,
            teacher=self.teacher,
            examples=examples,
        )
        if self.answers is None:
            return instruction
        answers, origins = read_answer_file(self.answers, folder, instruction.wordings + instruction.written)
        return replace(instruction, answers=answers, origins=() if self.keep_answers else origins)

    def load_texts(self, spec: Spec, needs_target: bool) -> PairsSource:
        instruction = self.read_instruction(spec.folder, spec.describe)
        instruction = replace(instruction, trains_on_it=self.direction == "trained" and spec.want == "more")
        return InstructedSource(spec, self, instruction.name, instruction.pairs("vector"), instruction)


class InstructionKeys(AnswerKeys):
    named_by = ("instruction",)
    title = "an 'instruction'"

    instruction: ByContent[Wordings]
    opposite_instruction: ByContent[Wordings | None] = None
    questions: ByContent[DataSource | None] = None

    @field_validator("instruction", "opposite_instruction", mode="before")
    @classmethod
    def _list_wordings(cls, wordings: Any) -> Any:
        wordings = [wordings] if isinstance(wordings, str) else wordings
        if isinstance(wordings, list) and any(isinstance(text, str) and not text.strip() for text in wordings):
            raise ValueError("it is empty; say what the model should do, as in 'Talk like a pirate.'")
        return wordings

    @model_validator(mode="after")
    def _check_opposites(self) -> Self:
        if self.opposite_instruction and len(self.opposite_instruction) not in (1, len(self.instruction)):
            raise ValueError("give one 'opposite_instruction', or one for each wording of 'instruction'")
        return self

    def _unanswered(self, folder: Path, describe: str | None) -> Instruction:
        first = self.instruction[0]
        opposites = cycle(self.opposite_instruction or (None,))
        wordings = tuple(zip(self.instruction, opposites, strict=False))
        # Of the wordings tried, this one comes closest to a description written for the purpose.
        criterion = f"an example of: {first[:1].lower()}{first[1:].rstrip(' .!')}"
        return Instruction(first, wordings, read_questions(self.questions or QUESTIONS, folder), describe or criterion)


class TraitKeys(AnswerKeys):
    named_by = ("behaviour",)
    title = "a trait file"

    behaviour: ByContent[str]

    @classmethod
    def is_named_by(cls, given: Mapping[str, Any]) -> bool:
        return names_trait_file(given)

    def _unanswered(self, folder: Path, describe: str | None) -> Instruction:
        return Instruction.of_trait(folder / typed_path(self.behaviour), self.behaviour, describe)


@dataclass(frozen=True)
class InstructedSource(PairsSource):
    given: Instruction

    @property
    def summary(self) -> str:
        writer = self.given.teacher.model if self.given.teacher else "the model"
        return super().summary if self.given.answers else f"from answers that {writer} will write"

    @property
    def origins(self) -> Origins:
        """Only the questions: a model may well give the same short answer to a new one."""
        return {text_key(str(pair.prompt)): None for pair in self.texts.items}

    @property
    def written_examples(self) -> ItemSet[Pair] | None:
        """The user's own, and not the model's: it may not have obeyed."""
        return ItemSet("your examples", self.given.examples) if self.given.examples else None

    @property
    def instruction(self) -> Instruction:
        return self.given

    def asking(self, want: Literal["more", "less"]) -> str | None:
        instruction, opposite = self.given.wordings[0]
        return instruction if want == "more" else opposite

    def answered(self, answers: Mapping[str, Sequence[AnswerPair]]) -> Self:
        """One that brought its own keeps them."""
        if self.given.answers or self.given.key not in answers:
            return self
        instruction = replace(self.given, answers=tuple(answers[self.given.key]))
        return replace(self, texts=instruction.pairs("vector"), given=instruction)

    def check(self, blocks: Sequence[int], checkpoint: Checkpoint) -> None:
        if not checkpoint.encoder.templated:
            raise InputError(
                f"model '{checkpoint.spec.name}' has no chat template in use, so it can't be given an instruction; "
                "name a chat model (often called Instruct), or build the vector from pairs"
            )
        super().check(blocks, checkpoint)
