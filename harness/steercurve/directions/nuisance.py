"""Directions for length, sentence form and letter case, built in the model from neutral pairs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from more_itertools import flatten

from steercurve.core.data_source import DataSource
from steercurve.core.items import ItemSet, Pair
from steercurve.core.vector import Float32Array, unit_rows
from steercurve.data.load import load_pairs
from steercurve.directions.activations import read_pairs, readings_of
from steercurve.engine.edits import Site
from steercurve.engine.engine import Engine
from steercurve.engine.text import Encoder
from steercurve.spec.sections import Nuisance, ReadRule

# Each direction has a file of pairs, and belongs to the nuisance under whose name a spec removes it.
NUISANCE_OF: dict[str, Nuisance] = {
    "length": "length",
    "question": "form",
    "imperative": "form",
    "lower-case": "case",
    "capitals": "case",
}
NEUTRAL = Path(__file__).parent / "neutral"
NEUTRAL_PROMPT = "Say something."


def nuisance_directions(
    engine: Engine, encoder: Encoder, like: Pair, rule: ReadRule | None, layers: Sequence[int]
) -> dict[str, Float32Array]:
    """Unit directions [layers, H], read in the same way as pairs of the form of `like`."""
    prompt = None if like.prompt is None else NEUTRAL_PROMPT
    readings = {}
    for name in NUISANCE_OF:
        neutral = load_pairs(DataSource(path=Path(f"{name}.jsonl")), NEUTRAL).items
        pairs = ItemSet(name, tuple(replace(pair, prompt=prompt, are_prompts=like.are_prompts) for pair in neutral))
        readings[name] = readings_of(pairs, encoder, rule)
    # All in one read, since each read first checks its shortcuts.
    activations = read_pairs(engine, list(flatten(readings.values())), [Site(layer) for layer in layers])
    differences = activations[:, 0] - activations[:, 1]  # [pairs, layers, H]
    names = np.repeat(list(readings), [len(texts) // 2 for texts in readings.values()])  # [pairs]
    return {name: unit_rows(differences[names == name].mean(axis=0)) for name in readings}


def without(activations: Float32Array, directions: Sequence[Float32Array]) -> Float32Array:
    """`activations` [..., layers, H] less their part in the span of `directions`, each [layers, H]."""
    if not directions:
        return activations
    basis = np.stack(directions, axis=-1)  # [layers, H, directions]
    # Unlike QR, the pseudo-inverse makes up no direction in place of one that is zero or repeated.
    along = np.einsum("...lh,ldh->...ld", activations, np.linalg.pinv(basis, rtol=1e-4))
    remainder: Float32Array = activations - np.einsum("...ld,lhd->...lh", along, basis)
    return remainder
