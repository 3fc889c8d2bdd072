"""Activation addition from one pair of prompts, position by position (Turner et al. 2023)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from steercurve.data.items import Pair
from steercurve.engine.edits import Edit, Site, like
from steercurve.engine.engine import Engine
from steercurve.engine.requests import Tokens, shared_length
from steercurve.engine.text import Encoder
from steercurve.errors import InputError
from steercurve.methods.heads import unit_rows
from steercurve.vectors.placing import Layers
from steercurve.vectors.reading import read_pairs
from steercurve.vectors.vector import Float32Array


@dataclass(frozen=True, eq=False)
class ShiftByPosition:
    site: Site
    offsets: Float32Array  # [positions, width]; later positions get nothing

    def __call__(self, hidden: Tensor, positions: Tensor) -> Tensor:
        shifted = hidden + like(self.offsets, hidden)[positions.clamp(0, len(self.offsets) - 1)]
        return torch.where((positions < len(self.offsets))[..., None], shifted, hidden)


@dataclass(frozen=True)
class PromptPair:
    differences: dict[int, Float32Array]  # [positions, H]

    @classmethod
    def of(cls, pair: Pair, layers: Sequence[int], encoder: Encoder, engine: Engine) -> Self:
        sides = aligned_tokens(pair, encoder)
        readings = [(tokens[: end + 1], 1) for end in range(len(sides[0])) for tokens in sides]
        activations = read_pairs(engine, readings, [Site(layer) for layer in layers])  # [positions, 2, layers, H]
        return cls({layer: activations[:, 0, at] - activations[:, 1, at] for at, layer in enumerate(layers)})

    def edits(self, layers: Layers, alpha: float) -> tuple[Edit, ...]:
        return tuple(ShiftByPosition(Site(layer), alpha * self.differences[layer]) for layer in layers)

    def push(self, layers: Layers, alpha: float) -> float:
        return math.nan

    def randomised(self, seed: tuple[int, ...]) -> Self:
        differences = {}
        for layer, rows in self.differences.items():
            units = unit_rows(np.random.default_rng([*seed, layer]).standard_normal(rows.shape))
            differences[layer] = units * np.linalg.norm(rows, axis=-1, keepdims=True)
        return type(self)(differences)


def aligned_tokens(pair: Pair, encoder: Encoder) -> list[Tokens]:
    """The two texts at one length: the shorter is padded with spaces, before a chat template's closing."""
    templated = pair.are_prompts and encoder.templated
    sides = [encoder.context(text, templated) for text in (pair.positive, pair.negative)]
    if sides[0] == sides[1]:
        raise InputError("the pair's two texts give the same tokens; make them differ")
    if sides[0][0] != sides[1][0]:
        # The first position is an attention sink, whose huge norm would swamp the difference.
        sides = [(encoder.start_token, *tokens) for tokens in sides]
    length = max(map(len, sides))
    encoder.check_fits(length, "the pair")
    closing = shared_length([tokens[::-1] for tokens in sides]) if templated else 0
    space = encoder.bare_tokens(" ")[-1:] or (encoder.start_token,)
    return [
        tokens[: len(tokens) - closing] + space * (length - len(tokens)) + tokens[len(tokens) - closing :]
        for tokens in sides
    ]
