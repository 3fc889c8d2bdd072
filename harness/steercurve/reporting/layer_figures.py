"""Figures that compare layers: the ranking, reading against writing, and the overlaid trade-off curves."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure

from steercurve.analysis.layers import pareto_front
from steercurve.analysis.run import AnalysedRun
from steercurve.reporting import marks, tradeoff
from steercurve.reporting.labels import Label
from steercurve.reporting.marks import mark, set_change_axis, wrapped
from steercurve.reporting.measures import Measure, gain_and_cost, ranked_gain, run_title
from steercurve.reporting.scales import clipped, layer_places, set_layer_axis, set_limits
from steercurve.reporting.style import BLUE, GREY, INK, TWO_COLUMNS, VERMILION, is_wide, paper_style
from steercurve.reporting.tables import ranking_basis

DEPTH_COLOURS = ListedColormap(colormaps["viridis"](np.linspace(0, 0.9, 256)))  # its last tenth is faint on white
DEAREST_SHOWN = np.log(2)  # or three budgets: beyond that, layers differ only in how they are broken
LABELLED_LAYERS = 12


def ranking_figure(run: AnalysedRun, ranking: pd.DataFrame, width: float = TWO_COLUMNS) -> Figure:
    """Each layer's gain at equal cost (how well it writes), its separation (how well it reads), and both."""
    gain = ranked_gain(run)
    columns = ["gain", "gain_low", "gain_high"]
    ranking = ranking.assign(**dict(zip(columns, gain.in_display_units(ranking[columns]).T, strict=True)))
    ranking["place"] = ranking.layer.map(layer_places(run.manifest.compared_layers))
    by_sign = [rows for _, rows in ranking.groupby("sign", sort=False)]
    reads, wide = by_sign[0].d_prime.notna().any(), is_wide(width)
    names = [*map(str, range(len(by_sign))), *["read"] * int(reads)]
    mosaic: Any = [[name, *["both"] * int(reads and wide)] for name in names]
    ratios: Any = {"width_ratios": [1.6, 1]} if reads and wide else {}
    if reads and not wide:
        mosaic, ratios = [*mosaic, ["both"]], {"height_ratios": [1] * len(names) + [1.9]}
    with paper_style():
        figure = Figure(figsize=(width, 1.3 * len(names) + (3.4 if reads and not wide else 0.9)))
        axes = figure.subplot_mosaic(mosaic, **ratios)
        for name, rows in zip(names, by_sign, strict=False):
            axes[name].set_title(wrapped(f"Write: {ranking_basis(run, rows)}", 3.6))
            set_change_axis(axes[name].yaxis, gain, [*ranking.gain_low, *ranking.gain, *ranking.gain_high])
            _draw_gains(axes[name], rows.place, rows, gain)
            low, high = clipped(axes[name].yaxis, rows[["gain_low", "gain_high"]]).T
            colours = np.where(rows.tied, BLUE, "#B0B0B0").tolist()
            axes[name].vlines(rows.place, low, high, colors=colours, linewidth=0.7, zorder=1.5)
        for name in names:
            set_layer_axis(axes[name].xaxis, run.manifest.compared_layers)
        axes[names[-1]].set_xlabel("Layer")
        labels = {}
        if reads:
            _draw_reading(axes["read"], by_sign[0])
            labels[axes["both"]] = _draw_read_against_write(axes["both"], by_sign[0], gain)
        figure.align_ylabels([axes[name] for name in names])
        return marks.finish(figure, run_title(run.manifest), labels)


def _draw_gains(axes: Axes, x: pd.Series, rows: pd.DataFrame, gain: Measure) -> None:
    axes.set_ylabel(wrapped(f"Gain ({gain.unit})", 1.3))
    axes.axhline(0, **marks.ZERO)
    short = rows.limit.isin(["grid", "breakdown"])
    size = 3.6 if len(rows) <= 40 else 2.6
    for tied, label in ((True, "best, or tied with it"), (False, "below the best")):
        style = {"color": BLUE if tied else GREY, "markerfacecolor": BLUE if tied else "white", "markersize": size}
        style |= {"linestyle": "none", "markeredgewidth": 0.7}
        for kept, shape in (
            (~short, {"marker": "o", "label": label}),
            (short, {"marker": "^", "label": "stops short of the budget"}),
        ):
            mark(axes, x[kept & (rows.tied == tied)], rows.gain[kept & (rows.tied == tied)], style | shape)


def _draw_reading(axes: Axes, rows: pd.DataFrame) -> None:
    axes.set_title("Read: separation of held-out pairs")
    axes.set_ylabel("d′")
    rows = rows.sort_values("place")
    axes.plot(rows.place, rows.d_prime, color=VERMILION, marker="s", markersize=2.2, linewidth=0.9)
    set_limits(axes.yaxis, [0, *rows.d_prime])


def _draw_read_against_write(axes: Axes, rows: pd.DataFrame, gain: Measure) -> list[Label]:
    axes.set_title(f"Read against write, α {'>' if rows.sign.iloc[0] > 0 else '<'} 0")
    rows = rows.dropna(subset="d_prime")
    axes.set_xlabel("Held-out d′ (points labelled with layer)")
    set_limits(axes.xaxis, rows.d_prime, margin=0.12)
    set_change_axis(axes.yaxis, gain, list(rows.gain))
    _draw_gains(axes, rows.d_prime, rows, gain)
    extremes = [rows.index[0], rows.d_prime.idxmax(), rows.d_prime.idxmin(), rows.index[-1]]
    others = rows.index if len(rows) <= LABELLED_LAYERS else rows.index[:3]
    notable = rows.loc[list(dict.fromkeys([*extremes, *others]))]
    return [Label(str(row.layer), row.d_prime, row.gain) for row in notable.itertuples()]


def pareto_figure(run: AnalysedRun, ranking: pd.DataFrame, width: float = TWO_COLUMNS) -> Figure:
    """Every layer's trade-off curve over its sound settings, with the Pareto front, for each sign of alpha."""
    gain, (_, cost) = ranked_gain(run), gain_and_cost(run)
    if cost is None:
        return marks.notice("Layers' trade-offs: not measured, since they take a capability eval", width)
    signs, layers, wide = ranking.sign.unique(), run.manifest.compared_layers, is_wide(width)
    places = list(layer_places(layers).values())
    depth = ScalarMappable(Normalize(min(places), max(places)), DEPTH_COLOURS)
    with paper_style():
        figure = Figure(figsize=(width, 3.4 if wide else 2.4 * len(signs) + 0.9))
        panels = figure.subplots(*((1, len(signs)) if wide else (len(signs), 1)), squeeze=False).ravel()
        labels = {}
        for axes, sign in zip(panels, signs, strict=True):
            axes.set_title(f"α {'>' if sign > 0 else '<'} 0")
            labels[axes] = _draw_layer_curves(axes, run, sign, gain, cost, depth)
        bar = figure.colorbar(depth, ax=panels, label="Layer", aspect=30, pad=0.02)
        set_layer_axis(bar.ax.yaxis, layers, margin=0)
        return marks.finish(figure, run_title(run.manifest), labels)


def _draw_layer_curves(
    axes: Axes, run: AnalysedRun, sign: int, gain: Measure, cost: Measure, depth: ScalarMappable
) -> list[Label]:
    points = tradeoff.paired(gain.rows[gain.rows.condition == "vector"], cost.rows)
    points = points[(sign * points.alpha >= 0) & ((points.status == "ok") | (points.alpha == 0))]
    points = points.assign(change=sign * run.manifest.effect * points.change).sort_values("alpha", kind="stable")
    dearness = points.cost_change * (-1 if cost.metric.better == "higher" else 1)
    cheap = dearness <= (max(DEAREST_SHOWN, 3 * (cost.budget or 0)) if cost.is_ratio else np.inf)
    shown = points[cheap] if (cheap & (points.alpha != 0)).any() else points
    tradeoff.set_up_tradeoff(axes, gain, cost, shown.assign(low=0, high=0, cost_low=0, cost_high=0))
    axes.set_ylabel(f"Gain in α's direction ({gain.unit})")
    tradeoff.draw_budgets(axes, [cost])
    places = {str(layer): place for layer, place in layer_places(run.manifest.compared_layers).items()}
    for layer, curve in points.groupby("layer"):
        colour = depth.to_rgba(np.array(places[str(layer)]))
        axes.plot(curve.cost_change, curve.change, color=colour, linewidth=0.7, marker=".", markersize=2, zorder=1.5)
    front = shown.iloc[pareto_front(dearness[shown.index].to_numpy(), shown.change.to_numpy())]
    style: marks.Style = {"color": INK, "marker": "o", "markerfacecolor": "white", "markersize": 3, "linewidth": 1}
    axes.plot(front.cost_change, front.change, label="Pareto front, labelled with layer", **style)
    front = front[front.alpha != 0][::-1]
    affordable = dearness[front.index] <= abs(cost.budget or 0)
    labelled = pd.concat([side.head(LABELLED_LAYERS // 3) for side in (front[affordable], front[~affordable])])
    return [Label(str(row.layer), row.cost_change, row.change) for row in labelled.itertuples()]
