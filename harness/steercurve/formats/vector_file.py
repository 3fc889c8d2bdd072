"""A vector together with how its file was understood."""

from dataclasses import dataclass

from steercurve.core.setting import Positions
from steercurve.core.vector import BareVector, SteeringVector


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
