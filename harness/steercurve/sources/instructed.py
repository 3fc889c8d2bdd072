"""A vector from the model's own answers, under an instruction or a persona-vectors trait and without it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from steercurve.core.errors import InputError
from steercurve.core.items import AnswerPair
from steercurve.data.heldout import Origins, text_key
from steercurve.directions.instruction import Instruction
from steercurve.engine.checkpoint import Checkpoint
from steercurve.sources.pairs import PairsSource
from steercurve.spec.sections import Spec, VectorSpec


@dataclass(frozen=True)
class InstructedSource(PairsSource):
    keys = ("instruction",)

    given: Instruction

    @classmethod
    def is_named_by(cls, vector: VectorSpec) -> bool:
        return super().is_named_by(vector) or vector.is_trait

    @classmethod
    def read(cls, spec: Spec, needs_target: bool) -> Self:
        instruction = Instruction.of(spec.vector, spec.folder, spec.describe)
        return cls(spec, instruction.name, instruction.pairs("vector"), instruction)

    @property
    def summary(self) -> str:
        return "to be read on the model's own answers" if self.given.answers is None else super().summary

    @property
    def origins(self) -> Origins:
        """Only the questions: a model may well give the same short answer to a new one."""
        return {text_key(str(pair.prompt)): None for pair in self.texts.items}

    @property
    def written_examples(self) -> None:
        """The model may not have obeyed."""
        return None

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
