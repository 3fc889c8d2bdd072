"""Projecting one layer's direction out of every block's output weights, scored without touching them."""

import numpy as np

from steercurve.core.errors import InputError
from steercurve.core.manifest import Finding
from steercurve.core.vector import Parameters, unit_rows
from steercurve.directions.extraction import Fitted
from steercurve.engine.activations import find_sinks
from steercurve.engine.edits import Site
from steercurve.methods.ablation_everywhere import AblationEverywhere
from steercurve.methods.method import Recipe, Steering

LEAST_KEPT = 0.7  # cosine with the vector: under it, more than half of the vector's squared length is the sinks'


class WeightEdit(AblationEverywhere):
    name = "weights"

    def bounds(self, steering: Steering, block: int) -> dict[Site, tuple[float, float]]:
        # An edit of a weight leaves its bias as it is.
        levels = {site: float(steering.true_directions[block] @ bias) for site, bias in steering.anatomy.biases.items()}
        return {site: (level, level) for site, level in levels.items()}

    def check(self, recipe: Recipe) -> None:
        if recipe.axis.positions != "all":
            raise InputError("positions: a weight edit acts at every position; remove the key")
        super().check(recipe)

    def parameters(self, recipe: Recipe, found: Fitted) -> Parameters:
        """A weight can't tell positions apart, so the direction is turned away from those in which sinks are large."""
        if not self.spare_sinks:
            return {}
        sinks = find_sinks(recipe.checkpoint.model, recipe.checkpoint.encoder).directions
        cleared = {}
        for block, unit in found.vector.directions.items():
            rest = unit - sinks.T @ (sinks @ unit)
            if (kept := np.linalg.norm(rest)) < LEAST_KEPT:
                raise InputError(
                    f"at block {block} the direction is mostly that of the model's attention sinks, which a weight "
                    "edit can't spare; use the method 'ablate-everywhere', which does"
                )
            cleared[block] = unit_rows(rest)
            if len(sinks):
                message = f"To spare attention sinks, the edit's direction has cosine {kept:.3f} with block {block}'s."
                found.findings.append(Finding(kind="note", name=f"sinks at block {block}", message=message))
        return {"directions": cleared}
