"""A steering vector as plain data."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.setting import AlphaUnit, Positions

Floats = NDArray[np.float64]
Float32Array = NDArray[np.float32]
Directions = dict[int, Float32Array]  # by block, of unit length along the last axis
Parameters = dict[str, dict[int, Float32Array]]  # what a method keeps besides its vector, by name and block


@dataclass(frozen=True, eq=False)
class SteeringVector:
    """One unit direction [H] for the output of each of some 0-based blocks, and where they came from."""

    directions: dict[int, Float32Array]
    raw_norms: dict[int, float]
    residual_norms: dict[int, float] = field(default_factory=dict)
    model: str | None = None
    revision: str | None = None
    blocks_path: str | None = None
    read: str | None = None
    text_hashes: frozenset[str] = frozenset()  # several for each text: with and without its prompt
    text_count: int | None = None
    # How `steer` uses it unless told otherwise.
    together: bool = True  # whether its blocks were made to be steered at once
    unit: AlphaUnit = "residual"
    positions: Positions = "all"

    @classmethod
    def from_raw(cls, raw: Mapping[int, ArrayLike], **provenance: Any) -> Self:
        """Split each raw vector into its direction and its length."""
        directions, norms = {}, {}
        for layer in sorted(raw):
            values = np.asarray(raw[layer], dtype=np.float64)
            norms[layer] = float(np.linalg.norm(values))
            if not np.isfinite(norms[layer]):
                raise InputError(f"the vector for layer {layer} holds NaN or infinite values; build it again")
            if norms[layer] == 0:
                raise InputError(f"the vector for layer {layer} is zero, so it has no direction; use another")
            directions[layer] = (values / norms[layer]).astype(np.float32)
        return cls(directions, norms, **provenance)

    @property
    def layers(self) -> list[int]:
        return sorted(self.directions)

    @property
    def width(self) -> int:
        return len(next(iter(self.directions.values())))

    def length(self, block: int, unit: str) -> float:
        """What alpha 1 adds at a block."""
        if unit == "residual" and block not in self.residual_norms:
            raise InputError(
                "the vector records no residual norm; pass alpha_unit='raw' if alpha multiplies it as it is stored, "
                "or pass tokenizer= if alpha is a share of the residual stream's length"
            )
        return 1.0 if unit == "absolute" else (self.raw_norms if unit == "raw" else self.residual_norms)[block]

    @property
    def fingerprint(self) -> str:
        return content_hash(self.directions, self.raw_norms)


@dataclass(frozen=True, eq=False)
class BareVector:
    """A raw vector [H] from a file that names no layer."""

    values: NDArray[np.floating[Any]]

    def at(self, layers: Iterable[int]) -> SteeringVector:
        return SteeringVector.from_raw(dict.fromkeys(layers, self.values))


def as_vector(given: Any) -> SteeringVector | BareVector:
    """`tolist` serves arrays and every kind of torch tensor alike."""
    if isinstance(given, SteeringVector | BareVector):
        return given
    return BareVector(np.asarray(given.tolist() if hasattr(given, "tolist") else given, dtype=np.float64))


def place(vector: SteeringVector | BareVector, layers: Sequence[int], width: int, source: str) -> SteeringVector:
    """The vector's directions for `layers`, checked against the model."""
    if isinstance(vector, BareVector):
        if vector.values.ndim != 1:
            raise InputError(f"{source} has shape {list(vector.values.shape)}; give one direction of width {width}")
        vector = vector.at(layers)
    if vector.width != width:
        raise InputError(f"{source} has width {vector.width}, and the model {width}; use a vector made for this model")
    if missing := [layer for layer in layers if layer not in vector.directions]:
        raise InputError(f"{source} has no direction for layer {missing[0]}; choose from {vector.layers}")
    return replace(
        vector,
        directions={layer: vector.directions[layer] for layer in layers},
        raw_norms={layer: vector.raw_norms[layer] for layer in layers},
        residual_norms={layer: norm for layer, norm in vector.residual_norms.items() if layer in layers},
    )


def unit_rows(rows: NDArray[np.floating[Any]]) -> Float32Array:
    """A row of zeros stays one."""
    return np.asarray(rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(min=1e-30), dtype=np.float32)
