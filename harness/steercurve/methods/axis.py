"""What alpha means under each method."""

from dataclasses import dataclass
from typing import Literal

from steercurve.errors import InputError
from steercurve.spec import DEFAULT_ALPHAS, MethodName, Positions, Spec
from steercurve.vectors.construction import Construction
from steercurve.vectors.formats import VectorFile

FRACTIONS = (0.25, 0.5, 0.75, 1.0)
REMOVING: tuple[MethodName, ...] = ("ablate", "ablate-everywhere", "weights")
# Each method's unit and default alphas. Only addition offers a choice of units.
GRIDS: dict[MethodName, tuple[str, tuple[float, ...]]] = {
    "add": ("residual", DEFAULT_ALPHAS),
    **dict.fromkeys((*REMOVING, "clamp"), ("fraction", FRACTIONS)),
    "heads": ("standard deviation", (-16, -8, -4, -2, -1, 1, 2, 4, 8, 16)),
    "prompt-pair": ("raw", (-8, -4, -2, -1, -0.5, 0.5, 1, 2, 4, 8)),
}


@dataclass(frozen=True)
class Axis:
    """What a method sweeps over."""

    method: MethodName
    alphas: list[float]  # ascending, with 0
    unit: str
    positions: Positions
    want: Literal["more", "less"]
    effect: int  # the sign of the change in the behaviour that positive alpha is meant to make


def axis_of(spec: Spec, construction: Construction) -> Axis:
    name = _method_name(spec, construction)
    unit, defaults = GRIDS[name]
    if name == "add":
        unit = spec.alpha_unit or unit
    elif spec.alpha_unit and (spec.alpha_unit, name) not in (("raw", "clamp"), ("raw", "prompt-pair")):
        raise InputError(f"alpha_unit: the method '{name}' has its own unit ({unit}); remove the key")
    alphas = sorted({0.0, *map(float, spec.alphas or defaults)})
    if unit == "fraction" and alphas[0] < 0:
        raise InputError(f"alphas: under the method '{name}' alpha is a fraction, and 1 the whole; list none below 0")
    removes = name in REMOVING or (name == "clamp" and _clamps_to_zero(spec, construction))
    want = "less" if removes and "want" not in spec.model_fields_set else spec.want
    # A fraction has no other side, so it is judged by whether it gives what the sweep wants.
    effect = -1 if unit == "fraction" and want == "less" else 1
    return Axis(name, alphas, unit, _positions(spec, name, construction), want, effect)


def _method_name(spec: Spec, construction: Construction) -> MethodName:
    """A file that clamps brings its method."""
    if not (isinstance(construction.material, VectorFile) and construction.material.clamp):
        return spec.method.name
    if "method" in spec.model_fields_set and spec.method.name == "add":
        raise InputError(f"{construction.source} clamps its direction, which adding can't reproduce; remove 'method'")
    return "clamp" if spec.method.name == "add" else spec.method.name


def _clamps_to_zero(spec: Spec, construction: Construction) -> bool:
    if spec.method.level is None and isinstance(construction.material, VectorFile):
        return not any(getattr(construction.material.vector, "raw_norms", {}).values())
    return spec.method.level == 0


def _positions(spec: Spec, name: MethodName, construction: Construction) -> Positions:
    if name == "add" and isinstance(construction.material, VectorFile) and "positions" not in spec.model_fields_set:
        return construction.material.positions
    if name == "weights" and spec.positions != "all":
        raise InputError("positions: a weight edit acts at every position; remove the key")
    if name == "prompt-pair" and spec.positions == "response":
        raise InputError("positions: a prompt pair is added at the first positions; choose prompt or all")
    return "prompt" if name == "prompt-pair" and "positions" not in spec.model_fields_set else spec.positions
