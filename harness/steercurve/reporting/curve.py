"""A run's main figure: every panel against alpha, and the trade-off curve."""

from math import ceil

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec

from steercurve.errors import InputError
from steercurve.manifest import LayerLabel, Panel
from steercurve.reporting import marks, tradeoff
from steercurve.reporting.labels import Label, place_labels
from steercurve.reporting.marks import mark, not_measured, set_change_axis, wrapped
from steercurve.reporting.measures import (
    PANEL_NAMES,
    Measure,
    alpha_label,
    gain_and_cost,
    is_chosen,
    measures,
    run_title,
    shown_layer,
)
from steercurve.reporting.scales import clipped, is_geometric, set_alpha_axis
from steercurve.reporting.style import BLUE, TWO_COLUMNS, VERMILION, fix_layout, paper_style
from steercurve.run import Run

STACK_ROW, PROBE_ROW, TRADEOFF = 1.15, 1.3, 2.7  # heights in inches


def curve_figure(run: Run, layer: LayerLabel | None = None, width: float = TWO_COLUMNS) -> Figure:
    """The curves at one layer: by default the recommended one, or else the best. `width` is in inches."""
    layer = shown_layer(run) if layer is None else layer
    if str(layer) not in map(str, run.manifest.layers):
        raise InputError(f"layer {layer} was not swept; choose from {', '.join(map(str, run.manifest.layers))}")
    stacked = [(panel, measure) for panel in ("target", "capability") for measure in _headlines(run, panel)]
    probes = measures(run, "off_target")
    wide = width > 5
    probe_rows = ceil(len(probes) / (4 if wide else 2))
    heights = [max(STACK_ROW * len(stacked), TRADEOFF)] if wide else [STACK_ROW * len(stacked), TRADEOFF - 0.5]
    heights.append(PROBE_ROW * probe_rows - 0.25 or 0.01)
    with paper_style():
        figure = Figure(figsize=(width, sum(heights) + (1.5 if wide else 2.4)))
        *upper, lower = figure.add_gridspec(len(heights), height_ratios=heights)
        stack_place, tradeoff_place = upper[0].subgridspec(1, 2) if wide else upper
        _draw_stack(figure, stack_place, run, layer, stacked)
        tradeoff_axes = figure.add_subplot(tradeoff_place)
        labels = _draw_tradeoff(tradeoff_axes, run, layer)
        _draw_probes(figure, lower, run, layer, probes, probe_rows)
        swept = len(run.manifest.layers)
        marks.finish(figure, f"{run_title(run.manifest)}, layer {layer}" + (f" of {swept} swept" if swept > 1 else ""))
        fix_layout(figure)
        place_labels(tradeoff_axes, labels)
    return figure


def _headlines(run: Run, panel: Panel) -> list[Measure | None]:
    return [measure for measure in measures(run, panel) if measure.metric == measure.info.headline] or [None]


def _draw_stack(
    figure: Figure, place: SubplotSpec, run: Run, layer: LayerLabel, stacked: list[tuple[Panel, Measure | None]]
) -> None:
    column: list[Axes] = []
    for cell, (panel, measure) in zip(place.subgridspec(len(stacked), 1), stacked, strict=True):
        axes = figure.add_subplot(cell, sharex=column[0] if column else None)
        set_alpha_axis(axes, run.manifest.alphas)
        axes.tick_params(labelbottom=len(column) == len(stacked) - 1)
        if measure is None:
            not_measured(axes, PANEL_NAMES[panel])
        else:
            axes.set_title(wrapped(f"{PANEL_NAMES[panel]}: {measure.info.name}", 2.6))
            _draw_against_alpha(axes, run, layer, measure)
        column.append(axes)
    column[-1].set_xlabel(alpha_label(run.manifest) + (", log-spaced" if is_geometric(run.manifest.alphas) else ""))
    figure.align_ylabels(column)


def _draw_probes(
    figure: Figure, place: SubplotSpec, run: Run, layer: LayerLabel, probes: list[Measure], rows: int
) -> None:
    if not probes:
        axes = figure.add_subplot(place)
        axes.set_title("Off-target: not measured", color="#666666")
        axes.set_axis_off()
        return
    columns = max(2, ceil(len(probes) / rows))
    for index, (cell, probe) in enumerate(zip(place.subgridspec(rows, columns), probes, strict=False)):
        axes = figure.add_subplot(cell)
        set_alpha_axis(axes, run.manifest.alphas)
        axes.set_title(wrapped(f"Probe: {probe.name}", figure.get_figwidth() / columns - 0.45), size=7)
        _draw_against_alpha(axes, run, layer, probe)
        if index + columns >= len(probes):
            axes.set_xlabel("α")


def _draw_against_alpha(axes: Axes, run: Run, layer: LayerLabel, measure: Measure) -> None:
    curve, shuffled, prompt = measure.at("vector", layer), measure.at("shuffled", layer), measure.prompt
    band = measure.band(layer)
    shown = [*curve.change, *curve.low, *curve.high, *shuffled.change, *prompt.change, *band["min"], *band["max"]]
    set_change_axis(axes.yaxis, measure, shown)
    axes.set_ylabel(wrapped(measure.label, 1.2))
    axes.axhline(0, **marks.ZERO)
    axes.plot(curve.alpha, curve.change, **marks.VECTOR)
    bounds = clipped(axes.yaxis, curve[["low", "high"]]).T
    axes.fill_between(curve.alpha, *bounds, color=BLUE, alpha=0.22, linewidth=0)
    if len(band):
        band = band.reindex(sorted({0, *band.index}), fill_value=0)
        axes.fill_between(band.index, band["min"], band["max"], **marks.BAND)
    for _, draw in shuffled.groupby("draw"):
        draw = pd.concat([draw, curve[curve.alpha == 0]]).sort_values("alpha")
        axes.plot(draw.alpha, draw.change, **marks.SHUFFLED)
    for row in prompt.dropna(subset="change").itertuples():
        # The prompt has no alpha, so it is a level, with its interval at the axis's edge.
        at_edge = axes.get_yaxis_transform()
        axes.plot([0, 1], [row.change] * 2, transform=at_edge, markevery=[1], clip_on=False, **marks.PROMPT)
        interval = clipped(axes.yaxis, [row.low, row.high])
        axes.plot([1, 1], interval, transform=at_edge, color=VERMILION, linewidth=0.8, clip_on=False)
    if measure.budget is not None:
        axes.axhline(measure.budget, **marks.BUDGET)
    _mark_settings(axes, run, curve)


def _mark_settings(axes: Axes, run: Run, curve: pd.DataFrame) -> None:
    chosen, degenerate = curve[is_chosen(run, curve)], curve[curve.status == "degenerate"]
    mark(axes, chosen.alpha, chosen.change, marks.chosen_style(run))
    mark(axes, degenerate.alpha, degenerate.change, marks.DEGENERATE)
    invalid = curve.alpha[curve.status == "invalid"]
    mark(axes, invalid, [0.06] * len(invalid), marks.INVALID | {"transform": axes.get_xaxis_transform()})


def _draw_tradeoff(axes: Axes, run: Run, layer: LayerLabel) -> list[Label]:
    gain, cost = gain_and_cost(run)
    if gain is None or cost is None:
        not_measured(axes, "Trade-off")
        axes.set_xticks([])
        return []
    axes.set_title("Trade-off (points labelled with α)")
    points = tradeoff.points_at(gain, cost, layer)
    tradeoff.set_up_tradeoff(axes, gain, cost, points)
    tradeoff.draw_budgets(axes, [cost])
    tradeoff.draw_controls(axes, points)
    tradeoff.draw_prompt(axes, points, {key: value for key, value in marks.PROMPT.items() if key != "label"})
    return tradeoff.alpha_labels(run, tradeoff.draw_curve(axes, run, points, marks.VECTOR))
