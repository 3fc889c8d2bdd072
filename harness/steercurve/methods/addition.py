"""Adding a direction to the residual stream."""

from statistics import fmean

from steercurve.core.errors import InputError
from steercurve.core.layers import Layers
from steercurve.engine.edits import ActivationEdit, Shift, Site
from steercurve.methods.method import Axis, Method, Recipe, Steering
from steercurve.sources.source import VectorSource
from steercurve.spec.sections import Spec


class Addition(Method):
    name = "add"
    unit = "residual"
    alphas = (-0.8, -0.4, -0.2, -0.1, -0.05, 0.05, 0.1, 0.2, 0.4, 0.8)
    takes_any_unit = True
    exportable = True

    def edits(self, steering: Steering, block: int, layers: Layers, alpha: float) -> list[ActivationEdit]:
        return [Shift(Site(block), steering.directions[block] * self.push(steering, Layers([block]), alpha))]

    def push(self, steering: Steering, layers: Layers, alpha: float) -> float:
        return alpha * fmean(steering.vector.length(block, steering.axis.unit) for block in layers)

    def axis(self, spec: Spec, source: VectorSource) -> Axis:
        """A file is added where its own tool adds it."""
        if source.alpha_unit:
            if spec.alpha_unit not in (None, source.alpha_unit):
                raise InputError(f"alpha_unit: this vector's alphas are '{source.alpha_unit}'; remove the key")
            return Axis(source.alpha_unit, source.positions, spec.want)
        if isinstance(spec.alphas, list | dict) and spec.alpha_unit is None:
            raise InputError("'alphas' needs 'alpha_unit': residual, absolute or raw")
        if spec.alphas in (None, "auto") and spec.alpha_unit not in (None, self.unit):
            raise InputError(
                f"list 'alphas' for alpha_unit '{spec.alpha_unit}': the default grid and 'auto' are in residual units"
            )
        return Axis(spec.alpha_unit or self.unit, source.positions, spec.want)

    def check(self, recipe: Recipe) -> None:
        super().check(recipe)
        if recipe.source.clamp_levels:
            source = recipe.source.name
            raise InputError(f"{source} clamps its direction, which adding can't reproduce; remove 'method'")
