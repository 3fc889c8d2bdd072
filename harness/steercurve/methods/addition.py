"""Adding a direction to the residual stream."""

from dataclasses import dataclass, replace
from statistics import fmean
from typing import Self

from steercurve.engine.edits import Edit, Shift, Site
from steercurve.methods.method import random_direction
from steercurve.spec import AlphaUnit
from steercurve.vectors.placing import Layers
from steercurve.vectors.vector import Float32Array, SteeringVector


@dataclass(frozen=True)
class Addition:
    directions: dict[int, Float32Array]
    scales: dict[int, float]  # the length added per unit of alpha

    @classmethod
    def of(cls, vector: SteeringVector, unit: AlphaUnit, residual_norms: dict[int, float]) -> Self:
        scales = {"residual": residual_norms, "raw": vector.raw_norms, "absolute": dict.fromkeys(vector.layers, 1.0)}
        return cls(vector.directions, scales[unit])

    def edits(self, layers: Layers, alpha: float) -> tuple[Edit, ...]:
        return tuple(Shift(Site(layer), self.directions[layer] * (alpha * self.scales[layer])) for layer in layers)

    def push(self, layers: Layers, alpha: float) -> float:
        return alpha * fmean(self.scales[layer] for layer in layers)

    def randomised(self, seed: tuple[int, ...]) -> Self:
        directions = {layer: random_direction(len(unit), seed, layer) for layer, unit in self.directions.items()}
        return replace(self, directions=directions)
