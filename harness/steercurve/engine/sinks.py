"""Attention sinks: positions, the first above all, whose huge activations the rest of the model relies on.

A sink's component along any direction can be a hundred times that of other positions. An edit that removes or sets
that component wrecks the sink, and the damage then passes for the edit's effect.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from steercurve.core.vector import Float32Array
from steercurve.engine.activations import read_text, reference_text
from steercurve.engine.edits import ActivationEdit, Site
from steercurve.engine.model import LanguageModel
from steercurve.engine.text import Encoder

# In multiples of a block's median norm. In GPT-2, Pythia and SmolLM2, sinks reach 11 to 190 and few others pass 2.
SINK_SIZE = 4.0
ORDINARY_SIZE = 2.0


@dataclass(frozen=True)
class Sinks:
    norms: dict[int, Float32Array]  # for each block, the norm beyond which a position is a sink; empty if none is
    directions: Float32Array  # [count, width], orthonormal: without these, every sink is of ordinary size


def find_sinks(model: LanguageModel, encoder: Encoder) -> Sinks:
    """From a fixed text, behind each opening that a sweep's texts have."""
    text, blocks = reference_text(), range(len(model.blocks))
    openings = {encoder.tokens(text), (encoder.start_token, *encoder.bare_tokens(text))}
    openings |= {encoder.context(text, encoder.templated)}
    texts = [read_text(model, tokens[: encoder.context_limit], blocks) for tokens in sorted(openings)]
    hidden = np.concatenate(texts, axis=1)  # [blocks, positions, width]
    medians = np.median(np.linalg.norm(hidden, axis=-1), axis=-1)
    sizes = (hidden / medians[:, None, None]).reshape(-1, model.width)
    rest = sizes[np.linalg.norm(sizes, axis=-1) > SINK_SIZE]
    norms = {block: np.asarray(SINK_SIZE * medians[block]) for block in blocks if len(rest)}
    directions = np.empty((0, model.width), dtype=np.float32)
    while (lengths := np.linalg.norm(rest, axis=-1)).max(initial=0) > ORDINARY_SIZE:
        directions = np.vstack([directions, rest[lengths.argmax()] / lengths.max()])
        rest = rest - np.outer(rest @ directions[-1], directions[-1])
    return Sinks(norms, directions)


@dataclass(frozen=True, eq=False)
class SparingSinks:
    """An edit that leaves out sinks. The first position is one from the start, since its norm grows only later."""

    edit: ActivationEdit
    norm: float

    @property
    def site(self) -> Site:
        return self.edit.site

    def __call__(self, hidden: Tensor, positions: Tensor) -> Tensor:
        is_sink = (positions == 0) | (hidden.norm(dim=-1) > self.norm)
        return torch.where(is_sink[..., None], hidden, self.edit(hidden, positions))
