"""Axis scales, limits and ticks that keep both the gentle and the ruinous end of a sweep readable."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.textpath import TextPath
from matplotlib.ticker import Locator, NullLocator
from numpy.typing import ArrayLike

from steercurve.core.layers import LayerLabel, Layers
from steercurve.reporting.measures import alpha_text

LINEAR_LOG_RATIO = 0.1  # a ratio axis is linear to about +10%, and ever more compressed beyond
TICK_POINTS = 7
RATIO_TICKS = (1, 1.1, 2, 10, 1e3, 1.3, 0.9, 0.5, 1e6, 100, 1.05, 1.2, 1.5, 4, 0.95, 0.8, 1.02, 0.98, 1.01, 0.1)


@cache
def _width(label: str) -> float:
    """In points. The outline's corners are near enough, and its exact extents are slow to find."""
    outline = TextPath((0, 0), label, size=TICK_POINTS)
    return float(np.ptp(np.asarray(outline.vertices)[np.asarray(outline.codes) != outline.CLOSEPOLY, 0]))


class SpacedTicks(Locator):
    """As many of some ticks as have room for their labels, taken in order of preference."""

    def __init__(self, labels: Mapping[float, str], across: bool) -> None:
        self.ticks, self.across = np.array(list(labels), dtype=float), across
        widths = {tick: _width(label) for tick, label in labels.items()}
        # The points that each label needs on either side. Opposite ticks need the same, so that they are kept alike.
        self.rooms = [max(widths[tick], widths.get(-tick, 0)) / 2 + 1.5 if across else 4.6 for tick in labels]

    def __call__(self) -> list[float]:
        assert isinstance(self.axis, Axis)
        axes, scale = self.axis.axes, self.axis.get_transform()
        start, end = scale.transform(self.axis.get_view_interval())
        length = (axes.bbox.width if self.across else axes.bbox.height) * 72 / axes.figure.dpi
        places = (scale.transform(self.ticks) - start) / (end - start) * length
        taken: dict[float, tuple[float, float]] = {}
        for tick, place, room in zip(self.ticks.tolist(), places.tolist(), self.rooms, strict=True):
            if -0.01 <= place <= length + 0.01 and all(abs(place - at) >= room + needs for at, needs in taken.values()):
                taken[tick] = (place, room)
        return sorted(taken)


def set_spaced_ticks(axis: Axis, labels: Mapping[float, str]) -> None:
    axis.set_major_locator(SpacedTicks(labels, across=axis is axis.axes.xaxis))
    axis.set_major_formatter(lambda tick, _: labels.get(tick, f"{tick:g}"))
    axis.set_minor_locator(NullLocator())


def is_geometric(alphas: Iterable[float]) -> bool:
    """Whether a linear axis would crowd the small alphas."""
    sizes = np.unique([0, *map(abs, alphas)])
    steps = np.diff(sizes)
    return len(sizes) > 3 and bool(steps.max() > 3 * steps[:2].max())


def set_alpha_axis(axes: Axes, alphas: Sequence[float], first: Sequence[float] = ()) -> None:
    """The alphas in `first` get their ticks before any other."""
    if is_geometric(alphas):
        # The step from 0 to the smallest alpha is as wide as a doubling.
        axes.set_xscale("symlog", base=2, linthresh=min(abs(alpha) for alpha in alphas if alpha), linscale=0.5)
    set_limits(axes.xaxis, [0, *alphas], margin=0.04)
    preferred = [*first, 0.0, *sorted(alphas, key=abs, reverse=True)]
    set_spaced_ticks(axes.xaxis, {alpha: alpha_text(alpha) for alpha in preferred})


def layer_places(layers: Sequence[LayerLabel]) -> dict[LayerLabel, int]:
    """Where each layer lies on an axis: at its number, or in turn if some blocks were steered together."""
    if all(isinstance(layer, int) for layer in layers):
        return {layer: int(layer) for layer in layers}
    return {layer: place for place, layer in enumerate(layers)}


def layer_ticks(places: Mapping[LayerLabel, int]) -> dict[float, str]:
    """Round numbers where there are many layers, or else all of them."""
    step = 1 if len(places) <= 12 else 5 if len(places) <= 45 else 10
    numbered = {float(place): str(layer) for layer, place in places.items() if len(Layers.of(layer)) == 1}
    rounded = {place: name for place, name in numbered.items() if int(name) % step == 0}
    return rounded if step > 1 and len(rounded) > 2 else {float(place): str(layer) for layer, place in places.items()}


def set_layer_axis(axis: Axis, layers: Sequence[LayerLabel], margin: float = 0.04) -> None:
    places = layer_places(layers)
    set_limits(axis, list(places.values()), margin)
    set_spaced_ticks(axis, layer_ticks(places))


def set_ratio_axis(axis: Axis) -> None:
    """For log ratios, labelled as percentages and factors."""
    set_scale = axis.axes.set_xscale if axis is axis.axes.xaxis else axis.axes.set_yscale
    set_scale("asinh", linear_width=LINEAR_LOG_RATIO)
    set_spaced_ticks(axis, ratio_ticks())


def ratio_ticks() -> dict[float, str]:
    return {float(np.log(ratio)): _ratio_label(ratio) for ratio in RATIO_TICKS}


def _ratio_label(ratio: float) -> str:
    if ratio >= 2:
        return "×10⁶" if ratio == 1e6 else f"×{ratio:g}"
    return "0" if ratio == 1 else f"{ratio - 1:+.0%}".replace("-", "−")


def set_limits(axis: Axis, values: ArrayLike, margin: float = 0.07) -> None:
    """Fit the axis to the finite values."""
    numbers = np.asarray(values, dtype=float)
    scale = axis.get_transform()
    scaled = scale.transform(numbers[np.isfinite(numbers)])
    pad = margin * np.ptp(scaled) if np.ptp(scaled) else 1.0
    low, high = scale.inverted().transform(np.array([scaled.min() - pad, scaled.max() + pad]))
    (axis.axes.set_xlim if axis is axis.axes.xaxis else axis.axes.set_ylim)(low, high)


def clipped(axis: Axis, bounds: ArrayLike) -> np.ndarray:
    """Bounds, with the infinite ones drawn to the edge of the axis."""
    low, high = sorted(axis.get_view_interval())
    return np.asarray(bounds, dtype=float).clip(low, high)
