"""The trade-off plot: the target's change against the capability cost, for one run or several."""

from collections.abc import Sequence
from math import ceil

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from more_itertools import map_reduce

from steercurve.analysis.run import AnalysedRun
from steercurve.reporting import marks
from steercurve.reporting.labels import Label
from steercurve.reporting.marks import Style, mark, set_change_axis, wrapped
from steercurve.reporting.measures import Measure, alpha_label, alpha_text, costs, extent, gain_and_cost, is_chosen
from steercurve.reporting.scales import clipped
from steercurve.reporting.style import INK, TWO_COLUMNS, is_wide, paper_style
from steercurve.reporting.views import View, share_a_prompt

SHOWN = ["change", "low", "high"]
OTHERS: Style = {"color": "#C4C4C4", "linewidth": 0.6, "zorder": 0.9, "label": "the other runs"}
SMALL_ROW = 1.5  # inches


def paired(gains: pd.DataFrame, prices: pd.DataFrame) -> pd.DataFrame:
    """The settings that have both, with the cost's columns as `cost_change`, `cost_low` and `cost_high`."""
    setting = ["condition", "draw", "layer", "alpha"]
    prices = prices[setting + SHOWN].rename(columns={column: f"cost_{column}" for column in SHOWN})
    return gains.merge(prices, on=setting)


class Curve:
    """A run on the trade-off. `points` has every condition at its layer, and the prompt baseline."""

    def __init__(self, view: View, gain: Measure, cost: Measure) -> None:
        self.view, self.gain, self.cost = view, gain, cost
        gains = [gain.at(condition, view.layer) for condition in ("vector", "forced", "random", "shuffled")]
        self.points = paired(pd.concat([*gains, gain.prompt]), cost.rows)
        self.vector = self.points[self.points.condition == "vector"]
        self.forced = paired(gain.forced(view.layer), cost.rows)
        self.prompt = self.points[self.points.condition == "prompt"]


def traded_costs(run: AnalysedRun) -> list[Measure]:
    """The first cost, and the chat cost too: a setting may be inside the budget of either and outside the other's."""
    first = costs(run)[:1]
    return first + [cost for cost in costs(run) if cost.metric.in_chat and cost not in first][:1]


def curves_of(view: View) -> list[Curve]:
    gain, _ = gain_and_cost(view.run)
    return [Curve(view, gain, cost) for cost in traded_costs(view.run)] if gain else []


def set_up_tradeoff(axes: Axes, gain: Measure, cost: Measure, points: pd.DataFrame) -> None:
    set_change_axis(axes.xaxis, cost, extent(points, "cost_"))
    set_change_axis(axes.yaxis, gain, extent(points))
    if cost.metric.better == "higher":
        axes.invert_xaxis()  # so that dearer is to the right, as for perplexity
    axes.set_xlabel(_cost_label([cost]))
    axes.set_ylabel(wrapped(f"Target: {gain.axis_label}", 3))
    axes.axhline(0, **marks.ZERO)


def _cost_label(shown: Sequence[Measure]) -> str:
    evals = ", ".join(dict.fromkeys(cost.info.name for cost in shown))
    return wrapped(f"Cost on {evals}: {shown[0].axis_label}", 3)


def draw_budgets(axes: Axes, shown: Sequence[Measure]) -> None:
    for budget in sorted({cost.budget for cost in shown if cost.budget is not None}):
        axes.axvline(budget, **marks.BUDGET)


def _draw_controls(axes: Axes, points: pd.DataFrame, band: Style) -> None:
    """The random band joins the highest, and the lowest, of the random points at each size of alpha."""
    random = points[points.condition == "random"].dropna(subset=["change", "cost_change"])
    if len(random):
        by_size = random.groupby(random.alpha.abs()).change
        outline = random.loc[[*by_size.idxmax(), *by_size.idxmin()[::-1]]]
        axes.fill([0, *outline.cost_change], [0, *outline.change], **band | {"edgecolor": band["facecolor"]})
        axes.plot(random.cost_change, random.change, **marks.RANDOM_POINT)
    for _, draw in points[points.condition == "shuffled"].groupby("draw"):
        draw = pd.concat([draw, points[points.alpha == 0]]).sort_values("alpha")
        axes.plot(draw.cost_change, draw.change, **marks.SHUFFLED)


def _draw_prompt(axes: Axes, curve: Curve, style: Style, size: float = 4.5) -> None:
    _draw_intervals(axes, curve.prompt, style["color"])
    mark(axes, curve.prompt.cost_change, curve.prompt.change, style | {"markersize": size, "linestyle": "none"})
    broken = curve.prompt[curve.prompt.status == "degenerate"]
    mark(axes, broken.cost_change, broken.change, marks.DEGENERATE)


def _alpha_labels(curve: Curve, rows: pd.DataFrame, colour: str = INK) -> list[Label]:
    """The chosen setting first and then from the outside in, since the points near zero crowd together."""
    rows = rows[np.isfinite(rows.cost_change) & np.isfinite(rows.change) & (rows.alpha != 0)]
    rows = rows.assign(chosen=is_chosen(curve.view.run, rows), size=rows.alpha.abs())
    rows = rows.sort_values(["chosen", "size"], ascending=False)
    return [Label(alpha_text(row.alpha), row.cost_change, row.change, colour) for row in rows.itertuples()]


def _draw_intervals(axes: Axes, rows: pd.DataFrame, colour: str) -> None:
    style: Style = marks.INTERVAL | {"color": colour}
    axes.vlines(rows.cost_change, clipped(axes.yaxis, rows.low), clipped(axes.yaxis, rows.high), **style)
    axes.hlines(rows.change, clipped(axes.xaxis, rows.cost_low), clipped(axes.xaxis, rows.cost_high), **style)


def draw_alone(axes: Axes, curve: Curve, band: Style = marks.BAND, style: Style = marks.VECTOR) -> list[Label]:
    """One run in full, on axes that are set up already. Returns the labels of its points."""
    _draw_intervals(axes, curve.vector, style["color"])
    axes.plot(curve.vector.cost_change, curve.vector.change, **style)
    marks.mark_settings(axes, curve.view.run, curve.vector, "cost_change")
    _draw_intervals(axes, curve.forced, marks.FORCED["color"])
    marks.draw_forced(axes, curve.forced.cost_change, curve.forced.change)
    _draw_controls(axes, curve.points, band)
    _draw_prompt(axes, curve, marks.PROMPT)
    draw_budgets(axes, [curve.cost])
    return _alpha_labels(curve, curve.vector) + _alpha_labels(curve, curve.forced, marks.FORCED["color"])


def tradeoff_figure(views: Sequence[View], width: float = TWO_COLUMNS) -> Figure:
    """Runs whose axes have different units get separate panels. So does each run, where they are too many for one."""
    curves = [curve for view in views for curve in curves_of(view)]
    measured = {curve.view for curve in curves}
    if not curves:
        return marks.notice("Trade-off: not measured, since it takes a target and a capability eval", width)
    groups = list(map_reduce(curves, lambda curve: (curve.gain.axis_label, curve.cost.axis_label)).values())
    units = {alpha_label(curve.view.run.manifest) for curve in curves}
    title = f"Trade-off, labelled with {min(units) if len(units) == 1 else 'α'}"
    if unmeasured := [view.name for view in views if view not in measured]:
        title += f"; not measured: {', '.join(unmeasured)}"
    across, full_height = (4, 3.4) if is_wide(width) else (2, 2.6)
    # Each group's rows of small panels, or 0 where its runs fit in one panel.
    rows = [ceil(len(group) / across) if len(group) > marks.MOST_CURVES else 0 for group in groups]
    heights = [SMALL_ROW * count + 0.3 if count else full_height for count in rows]
    with paper_style():
        figure = Figure(figsize=(width, sum(heights) + 0.55))
        grid = figure.add_gridspec(len(groups), height_ratios=heights)
        labels: dict[Axes, list[Label]] = {}
        for place, (group, count) in enumerate(zip(groups, rows, strict=True)):
            names = [_name(curve.view, len(units) > 1) for curve in group]
            if count:
                labels |= _draw_apart(figure.add_subfigure(grid[place]), group, names, count)
            else:
                axes = figure.add_subplot(grid[place])
                labels[axes] = _draw_together(axes, group, names, len(measured) == 1)
        return marks.finish(figure, title, labels)


def _name(view: View, with_unit: bool) -> list[str]:
    return [view.legend, alpha_label(view.run.manifest)] if with_unit else [view.legend]


def _set_up_for_all(axes: Axes, curves: list[Curve]) -> None:
    """Among many curves, the axes fit the estimates and the intervals of the verdicts' settings."""
    points = [curve.points for curve in curves]
    if len(curves) > marks.FEW_CURVES:
        bare = dict.fromkeys(["low", "high", "cost_low", "cost_high"], 0.0)
        points = [rows.assign(**bare) for rows in points]
        points += [curve.vector[is_chosen(curve.view.run, curve.vector)] for curve in curves]
    set_up_tradeoff(axes, curves[0].gain, curves[0].cost, pd.concat(points))
    axes.set_xlabel(_cost_label([curve.cost for curve in curves]))


def _draw_together(axes: Axes, curves: list[Curve], names: list[list[str]], is_only: bool) -> list[Label]:
    _set_up_for_all(axes, curves)
    legends = ["\n".join(wrapped(line, 3) for line in name) for name in names]
    if is_only:
        return draw_alone(axes, curves[0], style=marks.VECTOR | {"label": legends[0]})
    labels = []
    for curve, legend in zip(curves, legends, strict=True):
        rows, run, colour = curve.vector, curve.view.run, curve.view.style["color"]
        axes.plot(rows.cost_change, rows.change, **curve.view.style, zorder=4, label=legend)
        marks.mark_settings(axes, run, rows, "cost_change", colour)
        marks.draw_forced(axes, curve.forced.cost_change, curve.forced.change, colour)
        few = len(curves) <= marks.FEW_CURVES
        _draw_intervals(axes, rows[few | is_chosen(run, rows)], colour)
        ends = rows.alpha.abs() == rows.alpha.abs().max()
        labels.append(_alpha_labels(curve, rows[few | is_chosen(run, rows) | ends], colour))
    for curve in curves:
        _draw_controls(axes, curve.points, marks.BAND)
    draw_budgets(axes, [curve.cost for curve in curves])
    _draw_prompts(axes, curves)
    # Every curve places its first label before any places a second.
    return [own[0] for own in labels if own] + [label for own in labels for label in own[1:]]


def _draw_prompts(axes: Axes, curves: list[Curve]) -> None:
    prompted = [curve for curve in curves if len(curve.prompt)]
    evals = [(curve.gain.info.fingerprint, curve.cost.info.fingerprint) for curve in curves]
    if prompted and len(curves) > 1 and share_a_prompt([curve.view for curve in curves], evals):
        _draw_prompt(axes, prompted[0], marks.SHARED_PROMPT)
        return
    places = [curve.prompt[["cost_change", "change"]].to_numpy() for curve in prompted]
    for index, curve in enumerate(prompted):
        covering = sum(np.allclose(places[index], later, rtol=0.01) for later in places[index + 1 :])
        _draw_prompt(axes, curve, marks.own_prompt(axes, curve.view.style["color"]), 4.5 + 2.5 * covering)


def _draw_apart(part: SubFigure, curves: list[Curve], names: list[list[str]], rows: int) -> dict[Axes, list[Label]]:
    """A small panel for each run, all on one scale, with the other runs behind it."""
    columns = ceil(len(curves) / rows)
    panels = [part.add_subplot(rows, columns, 1)]
    first, inches = panels[0], part.bbox.width / part.dpi / columns
    _set_up_for_all(first, curves)
    part.supxlabel(first.get_xlabel(), size="medium")
    part.supylabel(first.get_ylabel().replace("\n", " "), size="medium")
    first.set(xlabel="", ylabel="")
    panels += [part.add_subplot(rows, columns, at + 1, sharex=first, sharey=first) for at in range(1, len(curves))]
    labels = {}
    for index, (axes, curve, name) in enumerate(zip(panels, curves, names, strict=True)):
        axes.set_title("\n".join(wrapped(line, 1.2 * inches) for line in name), size=7, weight="normal")
        axes.tick_params(labelleft=index % columns == 0)
        axes.axhline(0, **marks.ZERO)
        for other in curves:
            if other is not curve:
                axes.plot(other.vector.cost_change, other.vector.change, **OTHERS)
        labels[axes] = draw_alone(axes, curve)
    return labels
