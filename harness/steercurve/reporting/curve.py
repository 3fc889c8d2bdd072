"""The main figure, of each measure against alpha: for one run, with its trade-off curve, or for several."""

from collections.abc import Sequence
from math import ceil

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy
from more_itertools import divide, map_reduce

from steercurve.analysis.run import AnalysedRun
from steercurve.core.layers import LayerLabel
from steercurve.reporting import marks, tradeoff
from steercurve.reporting.marks import Style, mark, set_change_axis, wrapped
from steercurve.reporting.measures import (
    PANEL_NAMES,
    Measure,
    alpha_label,
    alpha_text,
    extent,
    gain_and_cost,
    headlines,
    layer_alphas,
    layer_text,
    measures,
)
from steercurve.reporting.scales import clipped, is_geometric, set_alpha_axis
from steercurve.reporting.style import TWO_COLUMNS, is_wide, paper_style
from steercurve.reporting.views import View, share_a_prompt, views_of

Series = Sequence[tuple[View, Measure]]  # what one panel shows

STACK_ROW, GRID_ROW, LEAST_TOP = 1.1, 1.25, 2.0  # heights in inches, for one run
ROW, NARROW_ROW, LEGEND_ROW = 1.7, 1.25, 0.15  # heights in inches, for several
MOST_STACKED = 4
PROMPT_STEP = 4.5  # points between the diamonds of several runs


def curve_figure(
    run: AnalysedRun, layer: LayerLabel | None = None, width: float = TWO_COLUMNS, label: str | None = None
) -> Figure:
    """The curves at one layer: by default the recommended one, or else the best.

    `width` is in inches. One column has no room for the trade-off, which `tradeoff_figure` draws on its own.
    """
    [view] = views_of([run], label, layer)
    wide = is_wide(width)
    curves = tradeoff.curves_of(view)
    stacked, grids = _arranged(run)
    # Large panels are stacked on the left, with the trade-off beside them. Grids of small panels go below.
    has_tradeoff = wide and bool(curves)
    across = 2 if wide and not has_tradeoff and len(stacked) in (2, 4) else 1
    rows = [ceil(len(shown) / (4 if wide else 2)) for shown in grids.values()]
    heights = [max(STACK_ROW * len(stacked) / across + 0.6, LEAST_TOP * max(len(curves), 1))] if stacked else []
    heights += [GRID_ROW * count + 0.25 for count in rows]
    with paper_style():
        figure = Figure(figsize=(width, sum(heights) + 0.55))
        grid = figure.add_gridspec(len(heights), 2 if has_tradeoff else 1, height_ratios=heights)
        if stacked:
            _draw_stack(figure.add_subfigure(grid[0, 0]), view, stacked, across)
        labels = {}
        if has_tradeoff:
            panels = figure.add_subfigure(grid[0, 1]).subplots(len(curves), squeeze=False).ravel()
            panels[0].set_title("Trade-off (points labelled with α)")
            for axes, curve in zip(panels, curves, strict=True):
                tradeoff.set_up_tradeoff(axes, curve.gain, curve.cost, curve.points)
                labels[axes] = tradeoff.draw_alone(axes, curve, marks.band_style(run), marks.vector_style(run))
                if len(curves) > 1:
                    axes.set_ylabel(marks.wrapped(axes.get_ylabel(), LEAST_TOP, lines=3))
        for row, (heading, count) in enumerate(zip(grids, rows, strict=True), start=1 if stacked else 0):
            _draw_grid(figure.add_subfigure(grid[row, :]), view, heading, grids[heading], count)
        return marks.finish(figure, _title(view), labels)


def _title(view: View) -> str:
    manifest = view.run.manifest
    swept = len(manifest.compared_layers)
    title = f"{view.title}, {layer_text(view.layer)}" + (f" (of {swept} swept)" if swept > 1 else "")
    if manifest.search and manifest.spec.get("alphas", "auto") == "auto":
        last = alpha_text(max(layer_alphas(manifest, view.layer), key=abs))
        title += f"; the search stopped at α = {last}"
    absent = [panel for panel in ("target", "capability") if not manifest.panel(panel)]
    return title + (f"; {' and '.join(absent)} not measured" if absent else "")


def _arranged(run: AnalysedRun) -> tuple[list[Measure], dict[str, list[Measure]]]:
    """The large panels, and the small ones by heading. Those of the trade-off are always large."""
    stacked = headlines(run, "target") + headlines(run, "capability")
    if len(stacked) > MOST_STACKED:
        traded = tradeoff.traded_costs(run)
        stacked = headlines(run, "target")[: MOST_STACKED - max(len(traded), 1)] + traded
    grids = {
        "Other targets": headlines(run, "target"),
        "Other capability scores": headlines(run, "capability"),
        "Off-target probes": measures(run, "off_target"),
    }
    rest = {heading: [measure for measure in shown if measure not in stacked] for heading, shown in grids.items()}
    return stacked, {heading: shown for heading, shown in rest.items() if shown}


def _draw_stack(part: SubFigure, view: View, stacked: list[Measure], across: int) -> None:
    panels = part.subplots(len(stacked) // across, across, sharex=True, squeeze=False)
    x_label = _set_up_alphas(panels[0, 0], [view])
    for axes, measure in zip(panels.flat, stacked, strict=True):
        name = f"{PANEL_NAMES[measure.info.panel]}: {measure.info.name}"
        axes.set_title(wrapped(name + _steered_share(view, measure), 2.4 if view.run.manifest.when is None else 3.2))
        axes.set_ylabel(wrapped(measure.axis_label, 1.2, lines=3))
        _draw_alone(axes, view, measure)
    for axes in panels[-1]:
        axes.set_xlabel(x_label)
    part.align_ylabels(panels.ravel())


def _draw_grid(part: SubFigure, view: View, heading: str, shown: list[Measure], rows: int) -> None:
    part.suptitle(f"{heading}, against α", x=0.005, ha="left", size=8, weight="bold")
    columns = ceil(len(shown) / rows)
    if is_wide(part.bbox.width / part.dpi):
        columns = max(2, columns)
    grid = part.add_gridspec(rows, columns, wspace=0.1)
    for index, measure in enumerate(shown):
        axes = part.add_subplot(grid[index])
        _set_up_alphas(axes, [view])
        name = measure.name + _steered_share(view, measure)
        axes.set_title(wrapped(name, part.bbox.width / part.dpi / columns - 0.3), size=7.5, weight="normal")
        axes.set_ylabel(wrapped(measure.label if measure.is_ratio else f"Δ {measure.unit}", 1.2), size=7, labelpad=1)
        _draw_alone(axes, view, measure)


def _steered_share(view: View, measure: Measure) -> str:
    when = view.run.manifest.when
    return f" ({when.steered[measure.info.name]} of {measure.info.items} steered)" if when else ""


def overlay_figure(views: Sequence[View], width: float = TWO_COLUMNS) -> Figure:
    """A block of panels for each unit of alpha, split where it would hold too many runs. Blocks share their scales."""
    by_unit = map_reduce(views, lambda view: view.run.manifest.alpha_unit).values()
    blocks = [list(part) for same in by_unit for part in divide(ceil(len(same) / marks.MOST_CURVES), same)]
    shown = []
    for panel in ("target", "capability"):
        shown += [(view, measure) for view in views for measure in headlines(view.run, panel)]
    panels = list(map_reduce(shown, lambda pair: _panel_of(*pair)).values())
    if not panels:
        return marks.notice("Target and capability: not measured", width)
    columns = 1
    if is_wide(width):
        columns = 2 if len(panels) == 4 else min(len(panels), 3)
    own = [[series for series in panels if any(view in block for view, _ in series)] for block in blocks]
    legends = [{wrapped(view.legend, 3): Line2D([], [], **view.style) for view in block} for block in blocks]
    heights = [
        (ROW if is_wide(width) else NARROW_ROW) * ceil(len(drawn) / columns)
        + LEGEND_ROW * (2 + marks.legend_rows(legend, width))
        for drawn, legend in zip(own, legends, strict=True)
    ]
    with paper_style():
        figure = Figure(figsize=(width, sum(heights) + 0.55))
        grid = figure.add_gridspec(len(blocks), height_ratios=heights)
        for row, (block, drawn, legend) in enumerate(zip(blocks, own, legends, strict=True)):
            part = figure.add_subfigure(grid[row])
            _draw_block(part, block, drawn, columns)
            marks.add_legend(part, legend, width, "outside upper left")
        return marks.finish(figure, "Changes against α, with 95% intervals", {})


def _panel_of(view: View, measure: Measure) -> tuple[str, ...]:
    """The deciding targets share a panel if they share a unit, as on the trade-off. Other evals need one name too."""
    return measure.info.panel, measure.axis_label, "" if measure is gain_and_cost(view.run)[0] else measure.info.name


def _draw_block(part: SubFigure, block: list[View], panels: Sequence[Series], columns: int) -> None:
    for index, everyone in enumerate(panels):
        axes = part.add_subplot(ceil(len(panels) / columns), columns, index + 1)
        series = [(view, measure) for view, measure in everyone if view in block]
        names = ", ".join(dict.fromkeys(measure.info.name for _, measure in series))
        _, first = series[0]
        inches = part.bbox.width / part.dpi / columns - 0.5
        axes.set_title(wrapped(f"{PANEL_NAMES[first.info.panel]}: {names}", inches))
        axes.set_ylabel(wrapped(first.axis_label, 1.2, lines=3))
        x_label = _set_up_alphas(axes, block)
        axes.set_xlabel(x_label if index + columns >= len(panels) else "")
        _set_up_changes(axes, everyone)
        _draw_together(axes, series)


def _set_up_alphas(axes: Axes, views: Sequence[View]) -> str:
    """Scale the x axis, and return its label."""
    alphas = sorted({alpha for view in views for alpha in layer_alphas(view.run.manifest, view.layer)})
    judged = []
    for view in views:
        setting = view.run.verdict.judged
        if setting and setting.layer == view.layer:
            judged.append(setting.alpha)
    set_alpha_axis(axes, alphas, first=judged if len(views) == 1 else [0, *judged])
    return alpha_label(views[0].run.manifest) + (", log-spaced" if is_geometric(alphas) else "")


def _set_up_changes(axes: Axes, series: Series) -> None:
    values = []
    for view, measure in series:
        values += [*extent(measure.at("vector", view.layer)), *extent(measure.forced(view.layer)), measure.budget or 0]
        values += extent(measure.prompt) if len(series) <= marks.FEW_CURVES else [*measure.prompt.change]
        values += [*measure.at("random", view.layer).change, *measure.at("shuffled", view.layer).change]
    set_change_axis(axes.yaxis, series[0][1], values)
    axes.axhline(0, **marks.ZERO)


def _draw_alone(axes: Axes, view: View, measure: Measure) -> None:
    _set_up_changes(axes, [(view, measure)])
    _draw_curve(axes, view, measure, marks.vector_style(view.run), banded=True)
    _draw_controls(axes, view, measure, marks.band_style(view.run))
    _draw_prompt(axes, measure, marks.PROMPT)
    if measure.budget is not None:
        axes.axhline(measure.budget, **marks.BUDGET)


def _draw_together(axes: Axes, series: Series) -> None:
    """Each run in its own colour, on axes that are set up already."""
    for view, measure in series:
        _draw_curve(axes, view, measure, view.style | {"zorder": 4}, banded=len(series) <= marks.FEW_CURVES)
        _draw_controls(axes, view, measure, marks.BAND)
    prompted = [(view, measure) for view, measure in series if len(measure.prompt)]
    evals = [measure.info.fingerprint for _, measure in series]
    if prompted and len(series) > 1 and share_a_prompt([view for view, _ in series], evals):
        _draw_prompt(axes, prompted[0][1], marks.SHARED_PROMPT)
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
    among_others = None if style is marks.vector_style(view.run) else colour
    marks.mark_settings(axes, view.run, curve, "alpha", among_others)
    if len(forced := measure.forced(view.layer)):
        marks.draw_forced(axes, forced.alpha, forced.change, among_others)
        bounds = clipped(axes.yaxis, forced[["low", "high"]]).T
        axes.vlines(forced.alpha, *bounds, color=among_others or marks.FORCED["color"], **marks.INTERVAL)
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
