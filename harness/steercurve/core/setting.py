"""Where and how hard a model is steered."""

from typing import Literal, NamedTuple

from steercurve.core.layers import LayerLabel

Positions = Literal["all", "response", "prompt"]
AlphaUnit = Literal["residual", "absolute", "raw"]


class Setting(NamedTuple):
    layer: LayerLabel
    alpha: float
