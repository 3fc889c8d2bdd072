"""`direction: trained`: a vector for each of several blocks, trained on the wanted side of another source's pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.items import AnswerPair, ContrastItem, ItemSet, Pair
from steercurve.core.layers import Layers
from steercurve.data.heldout import Origins
from steercurve.directions.extraction import Fitted
from steercurve.directions.instruction import Instruction
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.engine import Engine
from steercurve.sources.source import Training, VectorSource
from steercurve.spec.library import Entry

if TYPE_CHECKING:
    from steercurve.sources.pairs import PairsSource

BLOCKS = 8
DEPTHS = (0.41, 0.9)  # of the first and the last of them. Lower blocks make each step of the training slower
ALPHAS = (-0.5, 0.5, 0.75, 1.0, 1.25, 1.5)


@dataclass(frozen=True)
class TrainedSource(VectorSource):
    has_sides = True
    alpha_unit = "raw"

    examples: "PairsSource"
    fitted: Fitted | None = None  # until it has been trained

    @property
    def summary(self) -> str:
        return f"trained, {self.examples.summary}"

    @property
    def fingerprint(self) -> str:
        return content_hash(self.examples.fingerprint, self.fitted and self.fitted.vector.fingerprint)

    @property
    def training(self) -> Training:
        texts = self.examples.texts
        side = "positive" if self.spec.want == "more" else "negative"
        wanted = tuple(replace(pair, positive=getattr(pair, side), negative="") for pair in texts.items)
        return Training(ItemSet(texts.source, wanted), self.examples.keys.steps, is_done=self.fitted is not None)

    def trained(self, fitted: Fitted) -> Self:
        return replace(self, fitted=fitted)

    def fit(self, blocks: Sequence[int], checkpoint: Checkpoint, engine: Engine) -> Fitted:
        assert self.fitted is not None, "a sweep trains the vector first"
        return self.fitted

    def check(self, blocks: Sequence[int], checkpoint: Checkpoint) -> None:
        self.examples.check(blocks, checkpoint)
        if not all(pair.prompt for pair in self.examples.texts.items):
            raise InputError(f"a vector is trained on answers, and {self.name} has no prompts; add a 'prompt'")
        if self.spec.method.name not in (None, "add") or self.spec.method.options:
            raise InputError("a trained vector is trained to be added; remove 'method'")

    @property
    def alphas(self) -> tuple[float, ...]:
        return tuple(alpha if self.spec.want == "more" else -alpha for alpha in ALPHAS)

    def layers(self, depth: int, spans_model: bool) -> list[Layers]:
        """Unless others are named, about eight blocks that are steered together."""
        if self.spec.layers in (None, "auto") and not isinstance(self.spec.alphas, dict):
            return [Layers(round(share * (depth - 1)) for share in np.linspace(*DEPTHS, BLOCKS).tolist())]
        groups = super().layers(depth, spans_model)
        if sum(map(len, groups)) > len(set().union(*groups)):
            raise InputError("layers: a block has one trained direction, so it can be in only one group of 'layers'")
        return groups

    # The rest is the examples' own.

    @property
    def origins(self) -> Origins:
        return self.examples.origins

    @property
    def written_examples(self) -> ItemSet[Pair] | None:
        return self.examples.written_examples

    @property
    def held_out(self) -> ItemSet[ContrastItem] | None:
        return self.examples.held_out

    @property
    def behaviour(self) -> Entry | None:
        return self.examples.behaviour

    @property
    def instruction(self) -> Instruction | None:
        return self.examples.instruction

    def asking(self, want: Literal["more", "less"]) -> str | None:
        return self.examples.asking(want)

    def answered(self, answers: Mapping[str, Sequence[AnswerPair]]) -> Self:
        return replace(self, examples=self.examples.answered(answers))
