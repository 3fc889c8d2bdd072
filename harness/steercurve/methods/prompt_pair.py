"""Activation addition from one pair of prompts, word by word (Turner et al. 2023)."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from steercurve.core.errors import InputError
from steercurve.core.items import Pair
from steercurve.core.layers import Layers
from steercurve.core.manifest import VectorInfo
from steercurve.core.requests import Tokens
from steercurve.core.vector import Float32Array, unit_rows
from steercurve.directions.activations import read_pairs
from steercurve.directions.extraction import Fitted, no_gate, with_provenance
from steercurve.engine.edits import ActivationEdit, Site, like
from steercurve.engine.engine import Engine
from steercurve.engine.text import Encoder
from steercurve.methods.method import Axis, Method, Recipe, Steering
from steercurve.sources.source import VectorSource
from steercurve.spec.sections import Spec


@dataclass(frozen=True, eq=False)
class ShiftByPosition:
    site: Site
    offsets: Float32Array  # [positions, width]; other positions get nothing

    def __call__(self, hidden: Tensor, positions: Tensor) -> Tensor:
        reached = positions.clamp(0, len(self.offsets) - 1)
        return torch.where((reached == positions)[..., None], hidden + like(self.offsets, hidden)[reached], hidden)


class PromptPair(Method):
    name = "prompt-pair"
    unit = "raw"
    alphas = (-8.0, -4.0, -2.0, -1.0, -0.5, 0.5, 1.0, 2.0, 4.0, 8.0)
    has_one_direction = False
    follows_words = True

    def edits(self, steering: Steering, block: int, layers: Layers, alpha: float) -> list[ActivationEdit]:
        lengths = steering.parameter("lengths")[block]
        return [ShiftByPosition(Site(block), alpha * lengths * steering.directions[block])]

    def axis(self, spec: Spec, source: VectorSource) -> Axis:
        if spec.positions == "response":
            raise InputError("positions: a prompt pair is added at the first positions; choose prompt or all")
        positions = spec.positions if "positions" in spec.model_fields_set else "prompt"
        return replace(super().axis(spec, source), positions=positions)

    def check(self, recipe: Recipe) -> None:
        pairs = recipe.pairs
        super().check(recipe)
        if len(pairs.items) > 1 or pairs.items[0].prompt or pairs.items[0].earlier or recipe.source.read_rule:
            raise InputError(
                "the method 'prompt-pair' takes two texts and no 'prompt' or 'read', "
                "as in vector: {positive: Love, negative: Hate}"
            )
        _aligned(pairs.items[0], recipe.checkpoint.encoder)

    def fit(self, recipe: Recipe, engine: Engine) -> Fitted:
        pairs, encoder = recipe.pairs, recipe.checkpoint.encoder
        opening = encoder.before_words(encoder.templated)
        sides = _aligned(pairs.items[0], encoder)
        readings = [(opening + words[: end + 1], 1) for end in range(len(sides[0])) for words in sides]
        read = read_pairs(engine, readings, [*map(Site, recipe.blocks)])  # [words, 2, blocks, width]
        differences = {block: read[:, 0, at] - read[:, 1, at] for at, block in enumerate(recipe.blocks)}
        means = {block: rows[rows.any(axis=-1)].mean(axis=0) for block, rows in differences.items()}
        vector = with_provenance(means, pairs, recipe.checkpoint)
        parameters = {
            "directions": {block: unit_rows(rows) for block, rows in differences.items()},
            "lengths": {block: np.linalg.norm(rows, axis=-1, keepdims=True) for block, rows in differences.items()},
        }
        info = VectorInfo(source=pairs.source, fingerprint=vector.fingerprint)
        return Fitted(vector, info, [no_gate("this method uses one pair")], parameters)


def _aligned(pair: Pair, encoder: Encoder) -> list[Tokens]:
    """The two texts at one length, the shorter padded with spaces."""
    sides = [encoder.words(text) for text in (pair.positive, pair.negative)]
    if sides[0] == sides[1]:
        raise InputError("the pair's two texts give the same tokens; make them differ")
    length = max(map(len, sides))
    encoder.check_fits(len(encoder.before_words(encoder.templated)) + length, "the pair")
    space = encoder.bare_tokens(" ")[-1:] or (encoder.start_token,)
    return [words + space * (length - len(words)) for words in sides]
