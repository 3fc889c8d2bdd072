"""A run's main figure: every panel against alpha, and the trade-off curve."""

from math import ceil

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from steercurve.analysis.run import AnalysedRun
from steercurve.core.errors import InputError
from steercurve.core.layers import LayerLabel
from steercurve.core.manifest import Panel
from steercurve.reporting import marks, tradeoff
from steercurve.reporting.labels import Label
from steercurve.reporting.marks import mark, not_measured, set_change_axis, wrapped
from steercurve.reporting.measures import (
    PANEL_NAMES,
    Measure,
    alpha_label,
    gain_and_cost,
    is_chosen,
    layer_alphas,
    layer_text,
    measures,
    run_title,
    shown_layer,
)
from steercurve.reporting.scales import clipped, is_geometric, set_alpha_axis
from steercurve.reporting.style import BLUE, TWO_COLUMNS, VERMILION, is_wide, paper_style

STACK_ROW, PROBE_ROW = 1.1, 1.25  # heights in inches


def curve_figure(run: AnalysedRun, layer: LayerLabel | None = None, width: float = TWO_COLUMNS) -> Figure:
    """The curves at one layer: by default the recommended one, or else the best.

    `width` is in inches. One column has no room for the trade-off, which `tradeoff_figure` draws on its own.
    """
    layer = shown_layer(run) if layer is None else layer
    if str(layer) not in map(str, run.manifest.layers):
        raise InputError(f"layer {layer} was not swept in full; choose from {', '.join(map(str, run.manifest.layers))}")
    stacked = _headlines(run, "target") + _headlines(run, "capability")
    probes = measures(run, "off_target")
    wide = is_wide(width)
    probe_rows = ceil(len(probes) / (4 if wide else 2))
    heights = [STACK_ROW * len(stacked) + 0.6, PROBE_ROW * probe_rows + 0.25]
    swept = len(run.manifest.compared_layers)
    with paper_style():
        figure = Figure(figsize=(width, sum(heights) + (0.55 if wide else 0.8)))
        grid = figure.add_gridspec(2, 2 if wide else 1, height_ratios=heights)
        _draw_stack(figure.add_subfigure(grid[0, 0]), run, layer, stacked)
        labels = {}
        if wide:
            axes = figure.add_subfigure(grid[0, 1]).add_subplot()
            labels[axes] = _draw_tradeoff(axes, run, layer)
        _draw_probes(figure.add_subfigure(grid[1, :]), run, layer, probes, probe_rows)
        title = f"{run_title(run.manifest)}, {layer_text(layer)}" + (f" (of {swept} swept)" if swept > 1 else "")
        return marks.finish(figure, title, labels)


def _headlines(run: AnalysedRun, panel: Panel) -> list[tuple[Panel, Measure | None]]:
    """Each eval's headline, and whatever else the budget judges."""
    shown = [each for each in measures(run, panel) if each.metric == each.info.headline or each.budget is not None]
    return [(panel, each) for each in shown] or [(panel, None)]


def _draw_stack(
    part: SubFigure, run: AnalysedRun, layer: LayerLabel, stacked: list[tuple[Panel, Measure | None]]
) -> None:
    column = part.subplots(len(stacked), sharex=True)
    set_alpha_axis(column[0], layer_alphas(run.manifest, layer))
    for axes, (panel, measure) in zip(column, stacked, strict=True):
        if measure is None:
            not_measured(axes, PANEL_NAMES[panel], keep_x=True)
        else:
            axes.set_title(wrapped(f"{PANEL_NAMES[panel]}: {measure.info.name}", 2.5))
            axes.set_ylabel(wrapped(measure.label, 1.2))
            _draw_against_alpha(axes, run, layer, measure)
    column[-1].set_xlabel(
        alpha_label(run.manifest) + (", log-spaced" if is_geometric(layer_alphas(run.manifest, layer)) else "")
    )
    part.align_ylabels(column)


def _draw_probes(part: SubFigure, run: AnalysedRun, layer: LayerLabel, probes: list[Measure], rows: int) -> None:
    title = "Off-target probes, against α" if probes else "Off-target: not measured"
    part.suptitle(title, x=0.005, ha="left", size=8, weight="bold")
    if not probes:
        return
    columns = max(2, ceil(len(probes) / rows))
    grid = part.add_gridspec(rows, columns, wspace=0.1)
    for index, probe in enumerate(probes):
        axes = part.add_subplot(grid[index])
        set_alpha_axis(axes, layer_alphas(run.manifest, layer))
        axes.set_title(wrapped(probe.name, part.bbox.width / part.dpi / columns - 0.3), size=7.5, weight="normal")
        axes.set_ylabel(wrapped(f"Δ {probe.unit}", 1.2), size=7, labelpad=1)
        _draw_against_alpha(axes, run, layer, probe)


def _band_style(run: AnalysedRun) -> marks.Style:
    return marks.BAND | {"label": f"random directions (range of {run.manifest.band_draws})"}


def _draw_band(axes: Axes, band: pd.DataFrame, alphas: pd.Series, style: marks.Style, is_cost: bool) -> None:
    """A bar at each alpha where the random directions were scored, and a band interpolated between them."""
    axes.vlines(band.index, band["min"], band["max"], color=style["edgecolor"], linewidth=0.8, zorder=0.6)
    band = band.reindex(sorted({0, *band.index}), fill_value=0)
    spanned = alphas[alphas.between(band.index.min(), band.index.max())].to_numpy()
    # Near zero, a shift grows with alpha and a cost with its square.
    wanted, known = (x * np.abs(x) if is_cost else x for x in (spanned, band.index.to_numpy()))
    axes.fill_between(spanned, *(np.interp(wanted, known, band[edge]) for edge in ("min", "max")), **style)


def _draw_against_alpha(axes: Axes, run: AnalysedRun, layer: LayerLabel, measure: Measure) -> None:
    curve, shuffled, prompt = measure.at("vector", layer), measure.at("shuffled", layer), measure.prompt
    band = measure.band(layer)
    shown = [*curve.change, *curve.low, *curve.high, *shuffled.change, *band["min"], *band["max"]]
    set_change_axis(axes.yaxis, measure, [*shown, *prompt.change, *prompt.low, *prompt.high])
    axes.axhline(0, **marks.ZERO)
    axes.plot(curve.alpha, curve.change, **marks.VECTOR)
    bounds = clipped(axes.yaxis, curve[["low", "high"]]).T
    axes.fill_between(curve.alpha, *bounds, color=BLUE, alpha=0.22, linewidth=0)
    if len(band):
        _draw_band(axes, band, curve.alpha, _band_style(run), is_cost=measure.budget is not None)
    for _, draw in shuffled.groupby("draw"):
        draw = pd.concat([draw, curve[curve.alpha == 0]]).sort_values("alpha")
        axes.plot(draw.alpha, draw.change, **marks.SHUFFLED)
    for row in prompt.dropna(subset="change").itertuples():
        # The prompt has no alpha, so it is a level, with its interval at the axis's edge.
        at_edge = axes.get_yaxis_transform()
        axes.plot([0, 1], [row.change] * 2, transform=at_edge, markevery=[1], clip_on=False, **marks.PROMPT)
        if row.status == "degenerate":
            axes.plot(1, row.change, transform=at_edge, clip_on=False, **marks.DEGENERATE)
        interval = clipped(axes.yaxis, [row.low, row.high])
        axes.plot([1, 1], interval, transform=at_edge, color=VERMILION, linewidth=0.8, clip_on=False)
    if measure.budget is not None:
        axes.axhline(measure.budget, **marks.BUDGET)
    _mark_settings(axes, run, curve)


def _mark_settings(axes: Axes, run: AnalysedRun, curve: pd.DataFrame) -> None:
    chosen, degenerate = curve[is_chosen(run, curve)], curve[curve.status == "degenerate"]
    mark(axes, chosen.alpha, chosen.change, marks.chosen_style(run))
    mark(axes, degenerate.alpha, degenerate.change, marks.DEGENERATE)
    invalid = curve.alpha[curve.status == "invalid"]
    mark(axes, invalid, [0.06] * len(invalid), marks.INVALID | {"transform": axes.get_xaxis_transform()})


def _draw_tradeoff(axes: Axes, run: AnalysedRun, layer: LayerLabel) -> list[Label]:
    gain, cost = gain_and_cost(run)
    if gain is None or cost is None:
        not_measured(axes, "Trade-off")
        return []
    axes.set_title("Trade-off (points labelled with α)")
    points = tradeoff.points_at(gain, cost, layer)
    tradeoff.set_up_tradeoff(axes, gain, cost, points)
    tradeoff.draw_budgets(axes, [cost])
    tradeoff.draw_controls(axes, points, _band_style(run))
    tradeoff.draw_prompt(axes, points, marks.PROMPT | {"label": None})
    return tradeoff.alpha_labels(run, tradeoff.draw_curve(axes, run, points, marks.VECTOR))
