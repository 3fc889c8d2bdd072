"""The trade-off plot: the target's change against the capability cost, for one run or several."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steercurve.analysis.run import AnalysedRun
from steercurve.core.layers import LayerLabel
from steercurve.reporting import marks
from steercurve.reporting.labels import Label
from steercurve.reporting.marks import Style, mark, not_measured, set_change_axis, wrapped
from steercurve.reporting.measures import (
    Measure,
    alpha_label,
    alpha_text,
    gain_and_cost,
    is_chosen,
    layer_text,
    run_names,
    shown_layer,
)
from steercurve.reporting.scales import clipped
from steercurve.reporting.style import INK, TWO_COLUMNS, is_wide, paper_style, series_style

SHOWN = ["change", "low", "high"]
PROMPT = marks.PROMPT | {"color": INK, "markerfacecolor": "white", "markeredgewidth": 1.2}
FULLY_LABELLED = 2  # with more curves than this, only their chosen settings and their ends are labelled


def paired(gains: pd.DataFrame, costs: pd.DataFrame) -> pd.DataFrame:
    """The settings that have both, with the cost's columns as `cost_change`, `cost_low` and `cost_high`."""
    setting = ["condition", "draw", "layer", "alpha"]
    costs = costs[setting + SHOWN].rename(columns={column: f"cost_{column}" for column in SHOWN})
    return gains.merge(costs, on=setting)


def points_at(gain: Measure, cost: Measure, layer: LayerLabel) -> pd.DataFrame:
    """Every condition at a layer, and the prompt baseline."""
    gains = [gain.at(condition, layer) for condition in ("vector", "random", "shuffled")]
    return paired(pd.concat([*gains, gain.prompt]), cost.rows)


def set_up_tradeoff(axes: Axes, gain: Measure, cost: Measure, points: pd.DataFrame) -> None:
    own = points[points.condition.isin(["vector", "prompt"])]
    set_change_axis(axes.xaxis, cost, [*points.cost_change, *own.cost_low, *own.cost_high])
    set_change_axis(axes.yaxis, gain, [*points.change, *own.low, *own.high])
    if cost.metric.better == "higher":
        axes.invert_xaxis()  # so that dearer is to the right, as for perplexity
    axes.set_xlabel(f"Cost: {cost.label}")
    axes.set_ylabel(f"Target: {gain.label}")
    axes.axhline(0, **marks.ZERO)


def draw_budgets(axes: Axes, costs: Sequence[Measure]) -> None:
    for budget in sorted({cost.budget for cost in costs if cost.budget is not None}):
        axes.axvline(budget, **marks.BUDGET)


def draw_controls(axes: Axes, points: pd.DataFrame, band: Style) -> None:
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


def draw_prompt(axes: Axes, points: pd.DataFrame, style: Style) -> None:
    prompt = points[points.condition == "prompt"]
    _draw_intervals(axes, prompt, style["color"])
    mark(axes, prompt.cost_change, prompt.change, style | {"markersize": 4.5, "linestyle": "none"})
    broken = prompt[prompt.status == "degenerate"]
    mark(axes, broken.cost_change, broken.change, marks.DEGENERATE)


def draw_curve(axes: Axes, run: AnalysedRun, points: pd.DataFrame, style: Style) -> pd.DataFrame:
    """Draw the vector's curve and its marks, and return the points that were drawn."""
    curve = points[points.condition == "vector"]
    _draw_intervals(axes, curve, style["color"])
    axes.plot(curve.cost_change, curve.change, **style)
    for rows, row_style in (
        (curve[curve.status == "degenerate"], marks.DEGENERATE),
        (curve[is_chosen(run, curve)], marks.chosen_style(run)),
    ):
        mark(axes, rows.cost_change, rows.change, row_style)
    return curve[np.isfinite(curve.cost_change) & np.isfinite(curve.change)]


def alpha_labels(run: AnalysedRun, curve: pd.DataFrame, colour: str = INK) -> list[Label]:
    """The chosen setting first and then from the outside in, since the points near zero crowd together."""
    ordered = curve.assign(chosen=is_chosen(run, curve), size=curve.alpha.abs())
    ordered = ordered[ordered.alpha != 0].sort_values(["chosen", "size"], ascending=False)
    return [Label(alpha_text(row.alpha), row.cost_change, row.change, colour) for row in ordered.itertuples()]


def _draw_intervals(axes: Axes, rows: pd.DataFrame, colour: str) -> None:
    style: Style = {"color": colour, "linewidth": 0.6, "alpha": 0.5, "zorder": 1.5}
    axes.vlines(rows.cost_change, clipped(axes.yaxis, rows.low), clipped(axes.yaxis, rows.high), **style)
    axes.hlines(rows.change, clipped(axes.xaxis, rows.cost_low), clipped(axes.xaxis, rows.cost_high), **style)


@dataclass(frozen=True, eq=False)
class _Curve:
    run: AnalysedRun
    name: str
    style: Style
    gain: Measure
    cost: Measure
    points: pd.DataFrame


def tradeoff_figure(runs: Sequence[AnalysedRun], width: float = TWO_COLUMNS) -> Figure:
    """Each run at its recommended or best layer. Runs whose axes have different units get separate panels."""
    panels: dict[tuple[str, str], list[_Curve]] = {}
    unmeasured = []
    for index, (run, name) in enumerate(zip(runs, run_names(runs), strict=True)):
        gain, cost = gain_and_cost(run)
        if gain is None or cost is None:
            unmeasured.append(name)
            continue
        layer = shown_layer(run)
        name = wrapped(name, 2.4)
        label = f"{name}, {layer_text(layer)}"
        if len({run.manifest.alpha_unit for run in runs}) > 1:
            label += f"\n{alpha_label(run.manifest)}"
        style = marks.VECTOR | series_style(index) | {"label": label}
        curve = _Curve(run, name, style, gain, cost, points_at(gain, cost, layer))
        panels.setdefault((gain.label, cost.label), []).append(curve)
    wide, count = is_wide(width), max(1, len(panels))
    units = {alpha_label(run.manifest) for run in runs}
    title = f"Trade-off, labelled with {units.pop() if len(units) == 1 else 'α'}"
    with paper_style():
        height = count * (3.4 if wide else 2.6) + 0.6 + len(runs) * (0.08 if wide else 0.2)
        figure = Figure(figsize=(width, height))
        column = figure.subplots(count, squeeze=False)[:, 0]
        labels = {axes: _draw_panel(axes, curves, wide) for axes, curves in zip(column, panels.values(), strict=False)}
        if not panels:
            not_measured(column[0], "")
        return marks.finish(figure, title + (f"; not measured: {', '.join(unmeasured)}" if unmeasured else ""), labels)


def _draw_panel(axes: Axes, curves: list[_Curve], wide: bool) -> list[Label]:
    set_up_tradeoff(axes, curves[0].gain, curves[0].cost, pd.concat([curve.points for curve in curves]))
    labels = []
    for curve in curves:
        drawn = draw_curve(axes, curve.run, curve.points, curve.style)
        if len(curves) > (FULLY_LABELLED if wide else 1):
            drawn = drawn[is_chosen(curve.run, drawn) | (drawn.alpha.abs() == drawn.alpha.abs().max())]
        labels.append(alpha_labels(curve.run, drawn, curve.style["color"] if len(curves) > 1 else INK))
        draw_controls(axes, curve.points, marks.BAND)
    draw_budgets(axes, [curve.cost for curve in curves])
    # Runs with the same model, items and instruction share one prompt baseline.
    prompted = {_prompt_identity(curve): curve for curve in curves if len(curve.gain.prompt)}
    for curve in prompted.values():
        own = {"color": curve.style["color"], "label": f"prompt for {curve.name}"}
        draw_prompt(axes, curve.points, PROMPT | (own if len(prompted) > 1 else {}))
    return [each[0] for each in labels if each] + [label for each in labels for label in each[1:]]


def _prompt_identity(curve: _Curve) -> tuple[str | None, ...]:
    manifest = curve.run.manifest
    model = manifest.model
    return (
        manifest.instruction,
        model.weights,
        model.tokenizer,
        curve.gain.info.fingerprint,
        curve.cost.info.fingerprint,
    )
