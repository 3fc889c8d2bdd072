"""A steering vector as plain data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from steercurve.errors import InputError
from steercurve.hashing import content_hash
from steercurve.spec import AlphaUnit, Positions

Float32Array = NDArray[np.float32]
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


def unit_rows(rows: NDArray[np.floating[Any]]) -> Float32Array:
    """A row of zeros stays one."""
    return np.asarray(rows / np.linalg.norm(rows, axis=-1, keepdims=True).clip(min=1e-30), dtype=np.float32)
