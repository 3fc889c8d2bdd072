"""What every way to steer declares, and what it is given."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np

from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.items import ItemSet, Pair
from steercurve.core.layers import Layers
from steercurve.core.schema import Section
from steercurve.core.setting import Positions
from steercurve.core.vector import Directions, Float32Array, Parameters, SteeringVector, unit_rows
from steercurve.directions.extraction import Fitted
from steercurve.directions.instruction import Instruction
from steercurve.engine.activations import find_sinks
from steercurve.engine.anatomy import Anatomy
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.edits import ActivationEdit, SparingSinks
from steercurve.engine.engine import Engine
from steercurve.sources.source import VectorSource
from steercurve.spec.sections import Spec


@dataclass(frozen=True)
class Axis:
    """What a method sweeps over."""

    unit: str
    positions: Positions
    want: Literal["more", "less"]
    effect: int = 1  # the sign of the change in the behaviour that positive alpha is meant to make


@dataclass(frozen=True)
class Recipe:
    """A method and all that it is fitted from, checked as far as is possible before the weights are loaded."""

    method: "Method"
    spec: Spec
    source: VectorSource
    checkpoint: Checkpoint
    grid: dict[Layers, list[float]]  # each layer's alphas, ascending, with 0; only 0 where they are yet to be found
    axis: Axis

    @property
    def blocks(self) -> list[int]:
        return sorted({block for group in self.grid for block in group})

    @property
    def is_search(self) -> bool:
        """A trained vector's layers are never searched for: each would have to be trained."""
        return self.spec.finds_alphas if self.source.training else self.spec.is_search

    @property
    def unanswered(self) -> list[Instruction]:
        """The instructions under which the model has yet to answer."""
        return [instruction for instruction in self.source.instructions if instruction.answers is None]

    def refuse_stale_answers(self) -> None:
        for instruction in self.source.instructions:
            instruction.refuse_stale_answers(self.checkpoint)

    @property
    def pairs(self) -> ItemSet[Pair]:
        """For a method that finds directions of its own in them."""
        pairs = self.source.pairs
        if pairs is None:
            raise InputError(
                f"the method '{self.method.name}' finds its own directions; give it pairs, with no 'direction' or "
                "'project_out'"
            )
        return pairs

    def fit(self, engine: Engine) -> Fitted:
        fitted = self.method.fit(self, engine)
        return replace(fitted, vector=replace(fitted.vector, together=len(self.grid) == 1))

    def steering(self, fitted: Fitted) -> "Steering":
        return Steering(self.method, fitted.vector, fitted.parameters, self.axis, Anatomy(self.checkpoint))


class Method(Section):
    """A way to steer. Its fields are its options in a sweep file."""

    name: ClassVar[str]
    unit: ClassVar[str]
    other_units: ClassVar[tuple[str, ...]] = ()  # those that mean the same as its own
    alphas: ClassVar[tuple[float, ...]]  # the default grid
    takes_any_unit: ClassVar[bool] = False
    exportable: ClassVar[bool] = False  # whether other tools, which add a vector, can repeat it
    has_one_direction: ClassVar[bool] = True  # for each block
    spans_model: ClassVar[bool] = False  # whether it steers all blocks together, unless layers are named
    follows_words: ClassVar[bool] = False  # whether its edits count positions from the user's first word
    runs_users_code: ClassVar[bool] = False  # then no other sweep is served its responses

    @abstractmethod
    def edits(self, steering: "Steering", block: int, layers: Layers, alpha: float) -> list[ActivationEdit]:
        """For one block of the `layers` that are steered together. They write along `steering.directions`."""

    def push(self, steering: "Steering", layers: Layers, alpha: float) -> float:
        """The signed length added at a position (the mean over `layers`), or NaN where no fixed length is added."""
        return math.nan

    def located_in(self, folder: Path) -> Self:
        """With the files that its options name read from the sweep file's folder."""
        return self

    def fingerprint(self, checkpoint: Checkpoint) -> str:
        """A user's function is tried on activations that suit the model."""
        return content_hash(self.name, self.model_dump())

    def axis(self, spec: Spec, source: VectorSource) -> Axis:
        if spec.alpha_unit not in (None, self.unit, *self.other_units):
            raise InputError(f"alpha_unit: the method '{self.name}' has its own unit ({self.unit}); remove the key")
        return Axis(self.unit, spec.positions, spec.want)

    def check(self, recipe: Recipe) -> None:
        """Refuse what can't be fitted, without the weights."""
        recipe.source.check(recipe.blocks, recipe.checkpoint)

    def fit(self, recipe: Recipe, engine: Engine) -> Fitted:
        found = recipe.source.fit(recipe.blocks, recipe.checkpoint, engine)
        return replace(found, parameters=self.parameters(recipe, found), activations=None)

    def parameters(self, recipe: Recipe, found: Fitted) -> Parameters:
        """What the edits need besides the vector. A run keeps these, so that `steer` can repeat it.

        Two names have a meaning for all methods: `directions` take the place of the vector's, and with `sink_norms`
        the edits leave attention sinks alone.
        """
        return {}


@dataclass(frozen=True)
class Steering:
    """A fitted method on a model: it turns layers and an alpha into edits."""

    method: Method
    vector: SteeringVector
    parameters: Parameters
    axis: Axis
    anatomy: Anatomy
    control: Directions | None = None

    @property
    def true_directions(self) -> Directions:
        return self.parameters.get("directions", self.vector.directions)

    @property
    def directions(self) -> Directions:
        """Those to write along. A control is the same in everything but these."""
        return self.control or self.true_directions

    def parameter(self, name: str) -> Mapping[int, Float32Array]:
        if name not in self.parameters:
            raise InputError(f"this run doesn't keep the {name} of the method '{self.method.name}'; repeat its sweep")
        return self.parameters[name]

    def edits(self, layers: Layers, alpha: float) -> tuple[ActivationEdit, ...]:
        edits = [edit for block in layers for edit in self.method.edits(self, block, layers, alpha)]
        norms = self.parameters.get("sink_norms")
        return tuple(SparingSinks(edit, float(norms[edit.site.block])) if norms else edit for edit in edits)

    def push(self, layers: Layers, alpha: float) -> float:
        return self.method.push(self, layers, alpha)

    def randomised(self, seed: tuple[int, ...]) -> Self:
        """The matched control. A direction depends on the seed and its block alone, so a new layer changes no other."""
        control = {
            block: unit_rows(np.random.default_rng([*seed, block]).standard_normal(units.shape))
            for block, units in self.true_directions.items()
        }
        return replace(self, control=control)


def sink_parameters(recipe: Recipe) -> Parameters:
    return {"sink_norms": find_sinks(recipe.checkpoint.model, recipe.checkpoint.encoder).norms}
