"""One panel of a measure against alpha, for one run or several."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.transforms import offset_copy

from steercurve.reporting import marks
from steercurve.reporting.marks import Style, mark, set_change_axis
from steercurve.reporting.measures import Measure, alpha_label, extent, layer_alphas
from steercurve.reporting.scales import clipped, is_geometric, set_alpha_axis
from steercurve.reporting.views import View, share_a_prompt

Series = Sequence[tuple[View, Measure]]
PROMPT_STEP = 4.5  # points between the diamonds of several runs


def set_up_alphas(axes: Axes, views: Sequence[View]) -> str:
    """Scale the x axis, and return its label."""
    alphas = sorted({alpha for view in views for alpha in layer_alphas(view.run.manifest, view.layer)})
    judged = [each.alpha for view in views if (each := view.run.verdict.judged) and each.layer == view.layer]
    set_alpha_axis(axes, alphas, first=judged if len(views) == 1 else [0, *judged])
    return alpha_label(views[0].run.manifest) + (", log-spaced" if is_geometric(alphas) else "")


def set_up_changes(axes: Axes, series: Series) -> None:
    values = []
    for view, measure in series:
        values += [*extent(measure.at("vector", view.layer)), measure.budget or 0]
        values += extent(measure.prompt) if len(series) <= marks.FEW_CURVES else [*measure.prompt.change]
        values += [*measure.at("random", view.layer).change, *measure.at("shuffled", view.layer).change]
    set_change_axis(axes.yaxis, series[0][1], values)
    axes.axhline(0, **marks.ZERO)


def draw_alone(axes: Axes, view: View, measure: Measure) -> None:
    set_up_changes(axes, [(view, measure)])
    _draw_curve(axes, view, measure, marks.VECTOR, banded=True)
    _draw_controls(axes, view, measure, marks.band_style(view.run))
    _draw_prompt(axes, measure, marks.PROMPT)
    if measure.budget is not None:
        axes.axhline(measure.budget, **marks.BUDGET)


def draw_together(axes: Axes, series: Series) -> None:
    """Each run in its own colour, on axes that are set up already."""
    for view, measure in series:
        _draw_curve(axes, view, measure, view.style | {"zorder": 4}, banded=len(series) <= marks.FEW_CURVES)
        _draw_controls(axes, view, measure, marks.BAND)
    prompted = [(view, measure) for view, measure in series if len(measure.prompt)]
    if len(series) > 1 and share_a_prompt([view for view, _ in series], [each.info.fingerprint for _, each in series]):
        for _, measure in prompted[:1]:
            _draw_prompt(axes, measure, marks.SHARED_PROMPT)
    else:
        for place, (view, measure) in enumerate(prompted):
            style = marks.own_prompt(axes, view.style["color"], with_line=len(prompted) <= marks.FEW_CURVES)
            _draw_prompt(axes, measure, style, place)
    for budget in sorted({measure.budget for _, measure in series if measure.budget is not None}):
        axes.axhline(budget, **marks.BUDGET)


def _draw_curve(axes: Axes, view: View, measure: Measure, style: Style, banded: bool) -> None:
    """A band joins the intervals of neighbouring sound settings. The others get bars."""
    curve, colour = measure.at("vector", view.layer), style["color"]
    axes.plot(curve.alpha, curve.change, **style)
    low, high = clipped(axes.yaxis, curve[["low", "high"]]).T
    sound = (curve.status == "ok") & banded
    joined = (sound & (sound.shift(1, fill_value=False) | sound.shift(-1, fill_value=False))).to_numpy()
    axes.fill_between(curve.alpha, low, high, where=joined.tolist(), color=colour, alpha=0.2, linewidth=0)
    axes.vlines(curve.alpha[~joined], low[~joined], high[~joined], color=colour, **marks.INTERVAL)
    marks.mark_settings(axes, view.run, curve, "alpha", None if style is marks.VECTOR else colour)
    invalid = curve.alpha[curve.status == "invalid"]
    mark(axes, invalid, [0.06] * len(invalid), marks.INVALID | {"transform": axes.get_xaxis_transform()})


def _draw_controls(axes: Axes, view: View, measure: Measure, style: Style) -> None:
    """A bar at each alpha where the random directions were scored, and a band interpolated between them."""
    curve, band = measure.at("vector", view.layer), measure.band(view.layer)
    if len(band):
        axes.vlines(band.index, band["min"], band["max"], color=style["edgecolor"], linewidth=0.8, zorder=0.6)
        band = band.reindex(sorted({0, *band.index}), fill_value=0)
        spanned = curve.alpha[curve.alpha.between(band.index.min(), band.index.max())].to_numpy()
        # Near zero, a shift grows with alpha and a cost with its square.
        wanted, known = (x if measure.budget is None else x * np.abs(x) for x in (spanned, band.index.to_numpy()))
        axes.fill_between(spanned, *(np.interp(wanted, known, band[edge]) for edge in ("min", "max")), **style)
    for _, draw in measure.at("shuffled", view.layer).groupby("draw"):
        draw = pd.concat([draw, curve[curve.alpha == 0]]).sort_values("alpha")
        axes.plot(draw.alpha, draw.change, **marks.SHUFFLED)


def _draw_prompt(axes: Axes, measure: Measure, style: Style, place: int = 0) -> None:
    """The prompt has no alpha, so it is a level, with its interval at the axis's edge."""
    across = axes.get_yaxis_transform()
    beside = offset_copy(across, axes.figure.figure, x=place * PROMPT_STEP, units="points")
    level: Style = style | {"marker": "None", "label": None}
    edge: Style = {"transform": beside, "clip_on": False}
    for row in measure.prompt.dropna(subset="change").itertuples():
        axes.plot([0, 1], [row.change] * 2, transform=across, **level)
        axes.plot([1, 1], clipped(axes.yaxis, [row.low, row.high]), color=style["color"], linewidth=0.8, **edge)
        axes.plot(1, row.change, **style | edge)
        if row.status == "degenerate":
            axes.plot(1, row.change, **marks.DEGENERATE | edge)
