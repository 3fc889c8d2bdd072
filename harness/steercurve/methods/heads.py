"""Shifting the attention heads that best tell the pairs apart (inference-time intervention, Li et al. 2023)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Self

import numpy as np

from steercurve.engine.edits import Edit, Shift, Site
from steercurve.errors import InputError
from steercurve.vectors.estimators import logistic_probe, mean_difference
from steercurve.vectors.gate import Floats
from steercurve.vectors.placing import Layers
from steercurve.vectors.vector import Float32Array

VALIDATION_SHARE = 0.25
HeadActivations = Mapping[int, Float32Array]  # block -> [pairs, 2, heads, head size]


@dataclass(frozen=True)
class HeadShifts:
    sites: dict[int, Site]  # the input of each block's output projection
    directions: dict[int, Float32Array]  # [heads, head size], a unit vector for each head
    deviations: dict[int, Float32Array]  # [heads]: of all texts' activations along the true directions
    accuracies: dict[tuple[int, int], float]  # by block and head, the best first
    top: int

    @classmethod
    def of(cls, sites: dict[int, Site], activations: HeadActivations, top: int, seed: tuple[int, ...]) -> Self:
        directions = head_directions(activations)
        deviations = {block: (pairs * directions[block]).sum(-1).std((0, 1)) for block, pairs in activations.items()}
        order = np.random.default_rng(seed).permutation(len(next(iter(activations.values()))))
        validation, training = np.split(order, [max(1, round(VALIDATION_SHARE * len(order)))])
        scores = {
            (block, head): _validate(pairs[training, :, head], pairs[validation, :, head])
            for block, pairs in activations.items()
            for head in range(pairs.shape[2])
        }
        ranked = sorted(scores, key=scores.__getitem__, reverse=True)
        return cls(sites, directions, deviations, {head: scores[head][0] for head in ranked}, top)

    def chosen(self, layers: Layers) -> list[tuple[int, int]]:
        """The best (block, head) among blocks that are steered together."""
        heads = [head for head in self.accuracies if head[0] in layers]
        if len(heads) < self.top:
            raise InputError(
                f"method.top: {self.top} heads are asked for, and layers {list(layers)} have {len(heads)}; "
                "ask for fewer, or steer more blocks together"
            )
        return heads[: self.top]

    def offsets(self, layers: Layers) -> dict[int, Float32Array]:
        """What alpha 1 adds to the heads' outputs, side by side, in each block that has a chosen one."""
        offsets: dict[int, Float32Array] = {}
        for block, head in sorted(self.chosen(layers)):
            units = self.directions[block]
            offsets.setdefault(block, np.zeros_like(units))[head] = self.deviations[block][head] * units[head]
        return {block: offset.ravel() for block, offset in offsets.items()}

    def edits(self, layers: Layers, alpha: float) -> tuple[Edit, ...]:
        return tuple(Shift(self.sites[block], alpha * offset) for block, offset in self.offsets(layers).items())

    def push(self, layers: Layers, alpha: float) -> float:
        return alpha * fmean(float(np.linalg.norm(offset)) for offset in self.offsets(layers).values())

    def randomised(self, seed: tuple[int, ...]) -> Self:
        directions = {
            block: unit_rows(np.random.default_rng([*seed, block]).standard_normal(units.shape))
            for block, units in self.directions.items()
        }
        return replace(self, directions=directions)


def head_directions(activations: HeadActivations) -> dict[int, Float32Array]:
    return {block: unit_rows(mean_difference(pairs)) for block, pairs in activations.items()}


def unit_rows(rows: Float32Array | Floats) -> Float32Array:
    """A row of zeros stays one."""
    return np.asarray(rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(min=1e-30), dtype=np.float32)


def _validate(training: Float32Array, validation: Float32Array) -> tuple[float, float]:
    """A probe's accuracy and, since few pairs leave many heads tied on that, its mean log-likelihood."""
    weights, bias = logistic_probe(training)
    margins = (validation @ weights + bias) * [1, -1]
    return float(np.mean(margins > 0)), -float(np.logaddexp(0, -margins).mean())
