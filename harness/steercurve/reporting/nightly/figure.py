"""The overlay: the run's curves on the baseline's."""

from math import ceil

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steercurve.analysis.nightly.result import Comparison
from steercurve.core.layers import LayerLabel
from steercurve.reporting import marks, tradeoff
from steercurve.reporting.marks import Style, mark, set_change_axis, wrapped
from steercurve.reporting.measures import PANEL_NAMES, Measure, alpha_label, gain_and_cost, measures, shown_layer
from steercurve.reporting.nightly.text import headline, reasons
from steercurve.reporting.scales import clipped, set_alpha_axis
from steercurve.reporting.style import BLUE, GREY, INK, TWO_COLUMNS, VERMILION, paper_style

COLUMNS, ROW = 3, 1.7  # a row's height is in inches
LINES: dict[str, Style] = {
    "baseline": {"color": GREY, "marker": "s", "markersize": 4.2, "markerfacecolor": "white", "linestyle": "--"},
    "run": {"color": BLUE, "marker": "o", "markersize": 2.6},
}
_FLAG: Style = {"linestyle": "none", "markersize": 5, "markeredgecolor": INK, "markeredgewidth": 0.6, "zorder": 6}
FLAGS: dict[str, Style] = {
    "regressed": _FLAG | {"marker": "v", "color": VERMILION, "label": "regressed"},
    "unconfirmed": _FLAG | {"marker": "v", "color": "white", "label": "can't tell"},
}
JUDGED: Style = {"color": "#F6EFD9", "linewidth": 0, "zorder": 0, "label": "judged range"}


def comparison_figure(comparison: Comparison) -> Figure:
    """Each metric against alpha, and the trade-off, at the layer of the first failure or else the baseline's best."""
    with paper_style():
        return _notice(comparison) if comparison.obstacles else _overlay(comparison)


def _notice(comparison: Comparison) -> Figure:
    """In place of the curves, so that an earlier night's figure doesn't stay behind."""
    figure = Figure(figsize=(TWO_COLUMNS, ROW))
    axes = figure.add_subplot()
    axes.set_axis_off()
    axes.text(0, 1, "\n".join(wrapped(reason, TWO_COLUMNS, lines=3) for reason in reasons(comparison)[:3]), va="top")
    return marks.finish(figure, headline(comparison), {})


def _overlay(comparison: Comparison) -> Figure:
    baseline = comparison.runs["baseline"]
    failed = [each.layer for each in comparison.broken]
    failed += [check.layer for check in comparison.failures if check.layer is not None]
    layer = failed[0] if failed else shown_layer(baseline)
    found = {
        role: {(each.info.name, each.metric.name): each for panel in PANEL_NAMES for each in measures(run, panel)}
        for role, run in comparison.runs.items()
    }
    pairs = {key: {role: found[role][key] for role in found} for key in found["baseline"]}
    gain, cost = gain_and_cost(baseline)
    count = len(pairs) + bool(gain and cost)
    rows, columns = ceil(count / COLUMNS), min(count, COLUMNS)
    figure = Figure(figsize=(TWO_COLUMNS, rows * ROW + 0.6))
    grid = (figure.add_subplot(rows, columns, cell + 1) for cell in range(count))
    if gain and cost:
        _draw_tradeoff(
            next(grid), pairs[gain.info.name, gain.metric.name], pairs[cost.info.name, cost.metric.name], layer
        )
    for axes, pair in zip(grid, pairs.values(), strict=True):
        set_alpha_axis(axes, baseline.manifest.alphas)
        axes.set_xlabel(alpha_label(baseline.manifest))
        curves = {role: measure.at("vector", layer) for role, measure in pair.items()}
        _draw_curves(axes, pair["baseline"], curves)
        _draw_checks(axes, comparison, pair["run"], layer)
    return marks.finish(figure, f"{headline(comparison)}, layer {layer}", {})


def _draw_tradeoff(axes: Axes, gains: dict[str, Measure], costs: dict[str, Measure], layer: LayerLabel) -> None:
    curves = {role: tradeoff.paired(gains[role].at("vector", layer), costs[role].rows) for role in gains}
    axes.set_title("Trade-off")
    tradeoff.set_up_tradeoff(axes, gains["baseline"], costs["baseline"], pd.concat(curves))
    tradeoff.draw_budgets(axes, [costs["baseline"]])
    for role, curve in curves.items():
        axes.plot(curve.cost_change, curve.change, **LINES[role])


def _draw_curves(axes: Axes, measure: Measure, curves: dict[str, pd.DataFrame]) -> None:
    axes.set_title(wrapped(f"{PANEL_NAMES[measure.info.panel]}: {measure.name}", TWO_COLUMNS / COLUMNS - 0.4))
    set_change_axis(axes.yaxis, measure, pd.concat(curves)[tradeoff.SHOWN].to_numpy().ravel().tolist())
    axes.set_ylabel(wrapped(measure.label, ROW))
    axes.axhline(0, **marks.ZERO)
    for role, curve in curves.items():
        axes.plot(curve.alpha, curve.change, label=f"{role}, with 95% interval", **LINES[role])
        bounds = clipped(axes.yaxis, curve[["low", "high"]]).T
        axes.fill_between(curve.alpha, *bounds, color=LINES[role]["color"], alpha=0.15, linewidth=0)


def _draw_checks(axes: Axes, comparison: Comparison, measure: Measure, layer: LayerLabel) -> None:
    curve, key = measure.at("vector", layer), (measure.info.name, measure.metric.name, layer)
    checks = [each for each in comparison.effects if (each.eval, each.metric, each.layer) == key]
    statuses: dict[float | None, str] = {each.alpha: each.status for each in checks}
    statuses |= {each.alpha: each.status for each in comparison.broken if each.layer == layer}
    judged = curve[curve.alpha.isin(statuses)]
    for _, alphas in judged.alpha.groupby(judged.alpha > 0):
        edges = pd.concat([0.88 * alphas, 1.12 * alphas])  # so that a range of one alpha has a width
        axes.axvspan(edges.min(), edges.max(), **JUDGED)
    for status, style in (FLAGS | {"degenerate": marks.DEGENERATE}).items():
        rows = judged[judged.alpha.map(statuses) == status]
        mark(axes, rows.alpha, rows.change, style)
    invalid = judged.alpha[judged.status == "invalid"]
    mark(axes, invalid, [0.06] * len(invalid), marks.INVALID | {"transform": axes.get_xaxis_transform()})
