"""Capping the component along a direction: only positions that lie beyond the level are moved back to it."""

import math

from steercurve.engine.edits import Site
from steercurve.methods.clamp import Clamp
from steercurve.methods.method import Steering
from steercurve.sources.source import VectorSource


class Cap(Clamp):
    """The level is a ceiling, or where the sweep wants more of the behaviour, a floor."""

    name = "cap"

    def bounds(self, steering: Steering, block: int) -> dict[Site, tuple[float, float]]:
        level = float(steering.parameter("levels")[block])
        return {Site(block): (-math.inf, level) if steering.axis.want == "less" else (level, math.inf)}

    def removes(self, source: VectorSource) -> bool:
        return True
