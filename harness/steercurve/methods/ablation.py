"""Removing a layer's component along a direction (Arditi et al. 2024)."""

from dataclasses import dataclass, replace

from torch import Tensor

from steercurve.core.errors import InputError
from steercurve.core.layers import Layers
from steercurve.core.vector import Float32Array, Parameters
from steercurve.directions.extraction import Fitted
from steercurve.engine.edits import ActivationEdit, Site, like
from steercurve.methods.method import Axis, Method, Recipe, Steering, sink_parameters
from steercurve.sources.source import VectorSource
from steercurve.spec.sections import Spec


@dataclass(frozen=True, eq=False)
class Pull:
    """Add, along `write`, a fraction of the way by which the component along `read` lies outside some bounds."""

    site: Site
    read: Float32Array  # [width], unit
    write: Float32Array  # [width], unit
    bounds: tuple[float, float]
    fraction: float

    def __call__(self, hidden: Tensor, positions: Tensor) -> Tensor:
        component = (hidden * like(self.read, hidden)).sum(dim=-1, keepdim=True)
        return hidden + self.fraction * (component.clamp(*self.bounds) - component) * like(self.write, hidden)


class Ablation(Method):
    """A control measures the true component and moves as far along its own direction.

    Removing a random direction's own component would change next to nothing, and any damage would beat it.
    """

    name = "ablate"
    unit = "fraction"
    alphas = (0.25, 0.5, 0.75, 1.0)

    spare_sinks: bool = True

    def edits(self, steering: Steering, block: int, layers: Layers, alpha: float) -> list[ActivationEdit]:
        read, write = steering.true_directions[block], steering.directions[block]
        return [Pull(site, read, write, bounds, alpha) for site, bounds in self.bounds(steering, block).items()]

    def bounds(self, steering: Steering, block: int) -> dict[Site, tuple[float, float]]:
        """Where a block's direction is pulled, and between which levels."""
        return {Site(block): (0.0, 0.0)}

    def removes(self, source: VectorSource) -> bool:
        """Whether the method is meant to give less of the behaviour, unless the sweep says otherwise."""
        return True

    def axis(self, spec: Spec, source: VectorSource) -> Axis:
        want = "less" if self.removes(source) and "want" not in spec.model_fields_set else spec.want
        # A fraction has no other side, so it is judged by whether it gives what the sweep wants.
        return replace(super().axis(spec, source), want=want, effect=-1 if want == "less" else 1)

    def check(self, recipe: Recipe) -> None:
        if min(map(min, recipe.grid.values())) < 0:
            raise InputError(f"alphas: under '{self.name}' alpha is a fraction, and 1 the whole; list none below 0")
        super().check(recipe)

    def parameters(self, recipe: Recipe, found: Fitted) -> Parameters:
        return sink_parameters(recipe) if self.spare_sinks else {}
