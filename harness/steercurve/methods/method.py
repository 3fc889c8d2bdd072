"""All that a sweep needs to know of a way to steer."""

from typing import Protocol

import numpy as np

from steercurve.engine.edits import Edit
from steercurve.vectors.placing import Layers
from steercurve.vectors.vector import Float32Array


class Method(Protocol):
    def edits(self, layers: Layers, alpha: float) -> tuple[Edit, ...]: ...

    def push(self, layers: Layers, alpha: float) -> float:
        """The signed length added at a position (the mean over `layers`), or NaN where no fixed length is added."""
        ...

    def randomised(self, seed: tuple[int, ...]) -> "Method":
        """The matched control: the same in all but its directions, which are random."""
        ...


def random_direction(width: int, seed: tuple[int, ...], layer: int) -> Float32Array:
    """A unit vector that depends on the seed and the layer alone, so that adding a layer changes no other."""
    direction = np.random.default_rng([*seed, layer]).standard_normal(width)
    return (direction / np.linalg.norm(direction)).astype(np.float32)
