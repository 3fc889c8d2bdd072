"""What every reader of a vector file returns, and the checks with which it makes that of tensors."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from steercurve.core.errors import InputError
from steercurve.core.layers import Layers
from steercurve.core.setting import Positions
from steercurve.core.vector import BareVector, Floats, SteeringVector


@dataclass(frozen=True, eq=False)
class VectorFile:
    """Blocks are numbered as in steercurve, whichever tool wrote the file."""

    vector: SteeringVector | BareVector
    format: str
    note: str  # one line: which blocks and what scale were taken
    model_hint: str | None = None  # an architecture, a Hub id or part of one, or a folder
    # The file sets each block's projection on its direction to its raw norm, which may be 0, instead of adding.
    clamp: bool = False
    hook_path: str | None = None  # lm-eval's name for the list of blocks
    positions: Positions = "all"  # where the tool that wrote the file adds the vector


def is_tensor(value: Any) -> bool:
    return hasattr(value, "shape")


def as_array(value: Any, what: str) -> Floats:
    """A tensor, an array or nested lists as finite numbers."""
    try:
        # tolist() serves arrays and every kind of torch tensor alike, bfloat16 and those with gradients too.
        cells = np.array(value.tolist() if is_tensor(value) else value, dtype=object)
        if not cells.size or not set(map(type, cells.flat)) <= {float, int}:
            raise ValueError
        values = cells.astype(np.float64)
    except (ValueError, OverflowError, RuntimeError):
        raise InputError(f"{what} is not an array of real numbers; save the vector again") from None
    if not (np.abs(values) <= np.finfo(np.float32).max).all():
        raise InputError(f"{what} holds NaN or infinite values; build the vector again")
    return values


def as_row(value: Any, what: str) -> Floats:
    """[H], from [H], [1, H] or [1, 1, H]."""
    values = as_array(value, what)
    if values.ndim == 0 or values.size != values.shape[-1]:
        raise InputError(f"{what} has shape {list(values.shape)}, not [width]; save one direction for a block")
    return values.reshape(-1)


def numbered_rows(entries: Any, prefix: str = "") -> dict[int, Floats]:
    """The rows of a mapping whose keys are `prefix` and a layer number."""
    if not isinstance(entries, Mapping) or not entries:
        raise InputError("holds no directions by layer; save the vector again")
    rows = {}
    for key, value in entries.items():
        if not (match := re.fullmatch(re.escape(prefix) + "(0|[1-9][0-9]{0,5})", str(key))):
            raise InputError(f"the key {str(key)!r} is not {prefix}N; number the layers 0, 1, 2 from the first")
        if int(match[1]) in rows:
            raise InputError(f"layer {match[1]} is there twice; keep one")
        rows[int(match[1])] = as_row(value, f"layer {match[1]}")
    return rows


def steering_vector(rows: Mapping[int, Floats], **provenance: Any) -> tuple[SteeringVector, str]:
    """The vector for rows by block, where -1 is the embeddings, and in words which blocks it has."""
    if len(widths := sorted({len(row) for row in rows.values()})) > 1:
        raise InputError(f"its directions have widths {widths}, so they fit no one model; save the vector again")
    blocks = {block: row for block, row in rows.items() if block >= 0}
    if not blocks:
        raise InputError("it steers only the embeddings, and steercurve steers blocks' outputs; take a later layer")
    zero = [block for block, row in blocks.items() if not row.any()]
    if len(zero) == len(blocks):
        raise InputError("the vector is zero, so it has no direction; use another")
    vector = SteeringVector.from_raw({block: row for block, row in blocks.items() if block not in zero}, **provenance)
    left_out = ["the embeddings"] if -1 in rows else []
    if zero:
        left_out.append(f"all-zero {Layers(zero)}")
    return vector, str(Layers(vector.layers)) + (f", without {' or '.join(left_out)}" if left_out else "")
