"""The overlay: the run's curves on the baseline's."""

from math import ceil

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steercurve.analysis.nightly.result import Check, Comparison
from steercurve.core.layers import LayerLabel
from steercurve.reporting import marks, tradeoff
from steercurve.reporting.marks import Style, mark, set_change_axis, wrapped
from steercurve.reporting.measures import PANEL_NAMES, Measure, alpha_label, gain_and_cost, measures, shown_layer
from steercurve.reporting.nightly.text import headline, reasons
from steercurve.reporting.scales import clipped, set_alpha_axis
from steercurve.reporting.style import BLUE, GREY, INK, TWO_COLUMNS, VERMILION, paper_style

COLUMNS, ROW = 3, 1.7  # a row's height is in inches
PANEL_WIDTH = TWO_COLUMNS / COLUMNS - 0.4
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
BOUND: Style = {"color": BLUE, "linewidth": 0.9, "zorder": 5, "label": "bound that decides"}
MARGIN: Style = {"linestyle": "none", "marker": "_", "markersize": 8, "color": VERMILION, "label": "margin"}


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
    failed = [setting.layer for setting in comparison.broken]
    failed += [check.layer for check in comparison.failures if check.layer is not None]
    layer = failed[0] if failed else shown_layer(baseline)
    found = {
        role: {_key(measure): measure for panel in PANEL_NAMES for measure in measures(run, panel)}
        for role, run in comparison.runs.items()
    }
    pairs = {key: {role: found[role][key] for role in found} for key in found["baseline"]}
    gain, cost = gain_and_cost(baseline)
    count = len(pairs) + bool(gain and cost)
    rows, columns = ceil(count / COLUMNS), min(count, COLUMNS)
    figure = Figure(figsize=(TWO_COLUMNS, rows * ROW + 0.6))
    grid = (figure.add_subplot(rows, columns, cell + 1) for cell in range(count))
    if gain and cost:
        _draw_tradeoff(next(grid), pairs[_key(gain)], pairs[_key(cost)], layer)
    for axes, (key, pair) in zip(grid, pairs.items(), strict=True):
        set_alpha_axis(axes, baseline.manifest.alphas)
        axes.set_xlabel(alpha_label(baseline.manifest))
        checks = [check for check in comparison.effects if (check.eval, check.metric, check.layer) == (*key, layer)]
        curves = {role: measure.as_budgeted(layer) for role, measure in pair.items()}
        _draw_curves(axes, pair["baseline"], curves, checks)
        statuses = {check.alpha: str(check.status) for check in checks}
        statuses |= {setting.alpha: setting.status for setting in comparison.broken if setting.layer == layer}
        _draw_statuses(axes, curves["run"], statuses)
    return marks.finish(figure, f"{headline(comparison)}, layer {layer}", {})


def _key(measure: Measure) -> tuple[str, str]:
    return measure.info.name, measure.metric.name


def _draw_tradeoff(axes: Axes, gains: dict[str, Measure], costs: dict[str, Measure], layer: LayerLabel) -> None:
    curves = {role: tradeoff.paired(gains[role].at("vector", layer), costs[role].as_budgeted(layer)) for role in gains}
    axes.set_title("Trade-off")
    tradeoff.set_up_tradeoff(axes, gains["baseline"], costs["baseline"], pd.concat(curves))
    # Those labels are made for a figure of their own.
    axes.set_xlabel(wrapped(axes.get_xlabel(), TWO_COLUMNS / COLUMNS))
    axes.set_ylabel(wrapped(axes.get_ylabel(), ROW))
    tradeoff.draw_budgets(axes, [costs["baseline"]])
    for role, curve in curves.items():
        axes.plot(curve.cost_change, curve.change, **LINES[role])


def _draw_curves(axes: Axes, measure: Measure, curves: dict[str, pd.DataFrame], checks: list[Check]) -> None:
    scale = 100 if measure.in_points else 1
    bounds = scale * np.array([check.baseline + np.array(check.span) for check in checks]).reshape(-1, 2)
    margins = [
        (check.alpha, scale * (check.baseline + sign * check.tolerance))
        for check in checks
        for sign in ([check.worse] if check.worse else [-1, 1])
    ]
    margin_alphas, margin_levels = np.array(margins).reshape(-1, 2).T
    axes.set_title(wrapped(f"{PANEL_NAMES[measure.info.panel]}: {measure.name}", PANEL_WIDTH))
    set_change_axis(axes.yaxis, measure, [*pd.concat(curves).change, *bounds.ravel(), *margin_levels])
    axes.set_ylabel(wrapped(measure.label, ROW))
    axes.axhline(0, **marks.ZERO)
    for role, curve in curves.items():
        axes.plot(curve.alpha, curve.change, label=role, **LINES[role])
    axes.vlines(np.array([check.alpha for check in checks]), *clipped(axes.yaxis, bounds).T, **BOUND)
    mark(axes, margin_alphas, margin_levels, MARGIN)


def _draw_statuses(axes: Axes, curve: pd.DataFrame, statuses: dict[float | None, str]) -> None:
    judged = curve[curve.alpha.isin(statuses)]
    for _, alphas in judged.alpha.groupby(judged.alpha > 0):
        edges = pd.concat([0.88 * alphas, 1.12 * alphas])  # so that a range of one alpha has a width
        axes.axvspan(edges.min(), edges.max(), **JUDGED)
    for status, style in (FLAGS | {"degenerate": marks.DEGENERATE}).items():
        rows = judged[judged.alpha.map(statuses) == status]
        mark(axes, rows.alpha, rows.change, style)
    invalid = judged.alpha[judged.status == "invalid"]
    mark(axes, invalid, [0.06] * len(invalid), marks.INVALID | {"transform": axes.get_xaxis_transform()})
