"""Removing a layer's component along a direction (Arditi et al. 2024)."""

from dataclasses import dataclass, replace

from torch import Tensor

from steercurve.engine.edits import Edit, Site, like
from steercurve.engine.sinks import find_sinks
from steercurve.errors import InputError
from steercurve.methods.method import Axis, Method, Recipe, Steering
from steercurve.spec import Spec
from steercurve.vectors.construction import Construction
from steercurve.vectors.extraction import Extraction
from steercurve.vectors.placing import Layers
from steercurve.vectors.vector import Float32Array, Parameters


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

    def edits(self, steering: Steering, block: int, layers: Layers, alpha: float) -> list[Edit]:
        read, write = steering.true_directions[block], steering.directions[block]
        return [Pull(site, read, write, bounds, alpha) for site, bounds in self.bounds(steering, block).items()]

    def bounds(self, steering: Steering, block: int) -> dict[Site, tuple[float, float]]:
        """Where a block's direction is pulled, and between which levels."""
        return {Site(block): (0.0, 0.0)}

    def removes(self, construction: Construction) -> bool:
        """Whether the method is meant to give less of the behaviour, unless the sweep says otherwise."""
        return True

    def axis(self, spec: Spec, construction: Construction) -> Axis:
        axis = super().axis(spec, construction)
        if axis.alphas[0] < 0:
            raise InputError(f"alphas: under '{self.name}' alpha is a fraction, and 1 the whole; list none below 0")
        want = "less" if self.removes(construction) and "want" not in spec.model_fields_set else spec.want
        # A fraction has no other side, so it is judged by whether it gives what the sweep wants.
        return replace(axis, want=want, effect=-1 if want == "less" else 1)

    def parameters(self, recipe: Recipe, found: Extraction) -> Parameters:
        checkpoint = recipe.checkpoint
        return {"sink_norms": find_sinks(checkpoint.model, checkpoint.encoder).norms} if self.spare_sinks else {}
