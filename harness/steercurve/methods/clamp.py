"""Holding the component along a direction at a level."""

import numpy as np

from steercurve.core.errors import InputError
from steercurve.core.vector import Parameters
from steercurve.directions.extraction import Fitted
from steercurve.engine.edits import Site
from steercurve.methods.ablation import Ablation
from steercurve.methods.method import Recipe, Steering
from steercurve.sources.source import VectorSource


class Clamp(Ablation):
    name = "clamp"
    other_units = ("raw",)  # raw alpha 1 is a file's own clamp

    level: float | None = None  # by default the wanted side's mean, or a file's own

    def bounds(self, steering: Steering, block: int) -> dict[Site, tuple[float, float]]:
        level = float(steering.parameter("levels")[block])
        return {Site(block): (level, level)}

    def removes(self, source: VectorSource) -> bool:
        if self.level is None and source.clamp_levels:
            return not any(source.clamp_levels.values())
        return self.level == 0

    def check(self, recipe: Recipe) -> None:
        super().check(recipe)
        if self.level is None and not (recipe.source.clamp_levels or recipe.source.has_sides):
            raise InputError(f"method.level: {recipe.source.name} gives no level to clamp to; add one")

    def parameters(self, recipe: Recipe, found: Fitted) -> Parameters:
        if self.level is not None:
            levels = dict.fromkeys(recipe.blocks, self.level)
        elif found.activations is None:  # a file's own levels are its vectors' lengths
            levels = dict(found.vector.raw_norms)
        else:
            typical = found.activations[:, 0 if recipe.axis.want == "more" else 1].mean(axis=0)  # [blocks, width]
            levels = {block: found.vector.directions[block] @ typical[at] for at, block in enumerate(recipe.blocks)}
        arrays = {block: np.asarray(level, dtype=np.float32) for block, level in levels.items()}
        return super().parameters(recipe, found) | {"levels": arrays}
