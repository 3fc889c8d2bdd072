"""Moving the component along a direction to a level: ablation, clamping, and the weight edit that ablates."""

import math
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from steercurve.engine.edits import Edit, Site, like
from steercurve.methods.method import random_direction
from steercurve.vectors.placing import Layers
from steercurve.vectors.vector import Float32Array


@dataclass(frozen=True, eq=False)
class Pull:
    """Add, along `write`, a fraction of what the component along `read` lacks of `level`."""

    site: Site
    read: Float32Array  # [width], unit
    write: Float32Array  # [width], unit
    level: float
    fraction: float

    def __call__(self, hidden: Tensor, positions: Tensor) -> Tensor:
        lacking = self.level - (hidden * like(self.read, hidden)).sum(dim=-1, keepdim=True)
        return hidden + self.fraction * lacking * like(self.write, hidden)


@dataclass(frozen=True)
class Projection:
    """A control measures the true component and moves as far along its own direction.

    Removing a random direction's own component would change next to nothing, and any damage would beat it.
    """

    reads: dict[int, Float32Array]
    directions: dict[int, Float32Array]
    levels: dict[int, dict[Site, float]]  # where each layer's direction is pulled, and to what

    def edits(self, layers: Layers, alpha: float) -> tuple[Edit, ...]:
        return tuple(
            Pull(site, self.reads[layer], self.directions[layer], level, alpha)
            for layer in layers
            for site, level in self.levels[layer].items()
        )

    def push(self, layers: Layers, alpha: float) -> float:
        return math.nan

    def randomised(self, seed: tuple[int, ...]) -> Self:
        directions = {layer: random_direction(len(unit), seed, layer) for layer, unit in self.directions.items()}
        return replace(self, directions=directions)
