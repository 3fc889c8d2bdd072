"""A vector together with how its file was understood."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby

from steercurve.spec import Positions
from steercurve.vectors.vector import BareVector, SteeringVector


@dataclass(frozen=True, eq=False)
class VectorFile:
    """Blocks are numbered as in steercurve, whichever tool wrote the file."""

    vector: SteeringVector | BareVector
    format: str
    note: str  # one line: which blocks and what scale were taken
    model_hint: str | None = None  # an architecture, a Hub id or part of one, or a folder
    # The file sets each block's projection on its direction to its raw norm, which may be 0, instead of adding.
    clamp: bool = False
    coefficients: dict[int, float] = field(default_factory=dict)  # lm-eval's, signed; already folded into the vector
    hook_path: str | None = None  # lm-eval's name for the list of blocks
    positions: Positions = "all"  # where the tool that wrote the file adds the vector


def name_blocks(blocks: Iterable[int]) -> str:
    """As in "block 3" and "blocks 1-4, 7"."""
    ordered = sorted(blocks)
    runs = [[block for _, block in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])]
    spans = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"blocks {spans}" if len(ordered) > 1 else f"block {spans}"
