"""Removing one layer's direction from all that writes to the residual stream (Arditi et al. 2024)."""

from steercurve.core.errors import InputError
from steercurve.engine.edits import Site
from steercurve.methods.ablation import Ablation
from steercurve.methods.method import Recipe, Steering


class AblationEverywhere(Ablation):
    name = "ablate-everywhere"

    def bounds(self, steering: Steering, block: int) -> dict[Site, tuple[float, float]]:
        # Taking a fraction from the stream at every block would compound, so it is taken from each write, once.
        return dict.fromkeys([Site(0, side="input"), *steering.anatomy.writers], (0.0, 0.0))

    def check(self, recipe: Recipe) -> None:
        super().check(recipe)
        if max(map(len, recipe.grid)) > 1:
            raise InputError(f"layers: '{self.name}' removes one layer's direction from all blocks; nest no lists")
