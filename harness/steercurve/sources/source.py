"""A source of vectors is two classes: its keys in a sweep file, and what is loaded from them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, TypeVar

from pydantic import ConfigDict

from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.items import AnswerPair, ContrastItem, ItemSet, Pair
from steercurve.core.layers import Layers, layer_groups
from steercurve.core.setting import AlphaUnit, Positions
from steercurve.data.heldout import Origins
from steercurve.directions.extraction import Fitted
from steercurve.directions.instruction import Instruction
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.engine import Engine
from steercurve.spec.library import Entry
from steercurve.spec.sections import ReadRule, Spec, VectorSpec

SEARCHED_LAYERS = 8

T = TypeVar("T")
# A key is part of a sweep's identity as it is written, unless it is marked as one that only leads to content, such as
# a file's name. The source's fingerprint must then cover that content.
ByContent = Annotated[T, "by content"]


class SourceKeys(VectorSpec):
    """Its fields are the keys of `vector` in a sweep file."""

    model_config = ConfigDict(extra="forbid")

    named_by: ClassVar[tuple[str, ...]]  # the keys that choose this source, which go together
    title: ClassVar[str]  # completes "'limit' applies only to ..."

    weight: float = 1.0  # of its unit direction, as a part of a sum

    @classmethod
    def is_named_by(cls, given: Mapping[str, Any]) -> bool:
        return any(key in given for key in cls.named_by)

    @property
    def is_ready_made(self) -> bool:
        """Whether it names a vector that can be used as it is, so that there is nothing to extract."""
        return False

    @abstractmethod
    def load(self, spec: Spec, needs_target: bool) -> "VectorSource":
        """With `needs_target`, the sweep has no target but what the source brings."""


class Training(NamedTuple):
    """What a vector is to be trained on."""

    wanted: ItemSet[Pair]  # with no negatives
    steps: int | None
    is_done: bool


@dataclass(frozen=True)
class VectorSource(ABC):
    """What a sweep's vector is made from, read and checked without a model."""

    has_sides: ClassVar[bool] = False  # whether it reads texts with and without the behaviour
    is_finished: ClassVar[bool] = False  # whether it brings a vector, so that it can't be made at another block
    alpha_unit: ClassVar[AlphaUnit | None] = None  # where only one unit suits its vector

    spec: Spec
    keys: SourceKeys
    name: str

    @property
    @abstractmethod
    def summary(self) -> str:
        """A few words for a person who is waiting."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Of the content that it read."""

    @property
    @abstractmethod
    def origins(self) -> Origins:
        """The texts that no eval may repeat."""

    @property
    def identity(self) -> str:
        """A hash of all that it contributes to a sweep's results."""
        fields = type(self.keys).model_fields
        hashed = {key for key, field in fields.items() if "by content" not in field.metadata}
        return content_hash(type(self).__name__, self.fingerprint, self.keys.model_dump(mode="json", include=hashed))

    @property
    def provenance(self) -> str | None:
        """A hash of what it passes on about a vector's past, which changes no score."""
        return None

    def check(self, blocks: Sequence[int], checkpoint: Checkpoint) -> None:
        """Refuse what can be found wrong before the weights are loaded."""
        if self.spec.controls and self.spec.controls.shuffled and not self.can_be_shuffled:
            raise InputError("controls.shuffled flips the labels of pairs, and needs at least 2; remove it")

    @abstractmethod
    def fit(self, blocks: Sequence[int], checkpoint: Checkpoint, engine: Engine) -> Fitted:
        """A direction for each block."""

    # What a source may bring besides its vector.

    @property
    def pairs(self) -> ItemSet[Pair] | None:
        """For a method that finds directions of its own in them."""
        return None

    @property
    def read_rule(self) -> ReadRule | None:
        """Which tokens of those pairs are read, if the sweep file says."""
        return None

    @property
    def can_be_shuffled(self) -> bool:
        return False

    @property
    def written_examples(self) -> ItemSet[Pair] | None:
        """On which a judge can be tested."""
        return None

    @property
    def held_out(self) -> ItemSet[ContrastItem] | None:
        """A target, for a sweep that lists none."""
        return None

    @property
    def behaviour(self) -> Entry | None:
        """Its library folder, whose evals are the target of a sweep that lists none."""
        return None

    def asking(self, want: Literal["more", "less"]) -> str | None:
        """The instruction for the prompt baseline."""
        return None

    @property
    def instruction(self) -> Instruction | None:
        """Under which the model writes its texts, and whose questions are the target of a sweep that lists none."""
        return None

    @property
    def parts(self) -> list["VectorSource"]:
        """Itself, or all that it is made of."""
        return [self]

    @property
    def instructions(self) -> list[Instruction]:
        return [part.instruction for part in self.parts if part.instruction]

    def answered(self, answers: Mapping[str, Sequence[AnswerPair]]) -> Self:
        """With the model's answers, by an instruction's key."""
        return self

    @property
    def training(self) -> Training | None:
        """For a vector that a sweep must train before it calls `fit`."""
        return None

    def trained(self, fitted: Fitted) -> Self:
        """With the result of that training."""
        return self

    # Where and how it steers, unless the sweep says otherwise.

    @property
    def alphas(self) -> tuple[float, ...] | None:
        return None

    @property
    def clamp_levels(self) -> Mapping[int, float] | None:
        """By block, where it is meant to be clamped and not added."""
        return None

    @property
    def positions(self) -> Positions:
        return self.spec.positions

    @property
    def blocks(self) -> list[int] | None:
        """Those that it has directions for. None if it can be had at any."""
        return None

    def layers(self, depth: int, spans_model: bool) -> list[Layers]:
        """With no `layers`, a file's own, or else the middle block. For a file, `all` means all that it has."""
        spec = self.spec
        if isinstance(spec.alphas, dict):
            return layer_groups(list(spec.alphas), depth)
        if isinstance(spec.layers, list):
            return layer_groups(spec.layers, depth)
        if spec.layers == "auto":
            return layer_groups(_spread(self.blocks or range(depth)), depth)
        if self.blocks:
            return layer_groups(self.blocks, depth)
        if spec.layers is None and spans_model:
            return [Layers(range(depth))]
        if spec.layers:
            return layer_groups(range(depth), depth)
        if bare := [part.name for part in self.parts if part.is_finished]:
            raise InputError(f"{bare[0]} names no layer; add 'layers' to the sweep file")
        return layer_groups([depth // 2], depth)


def _spread(blocks: Sequence[int]) -> list[int]:
    """Evenly, and without the first and the last, which seldom steer well."""
    if len(blocks) <= SEARCHED_LAYERS:
        return list(blocks)
    return [blocks[round(step * (len(blocks) - 1) / (SEARCHED_LAYERS + 1))] for step in range(1, SEARCHED_LAYERS + 1)]


def no_target(what: str = "this vector") -> InputError:
    return InputError(f"{what} brings no held-out items; add a 'target' or 'describe', or 'target: []' for none")
