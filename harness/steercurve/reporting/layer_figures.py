"""Figures that compare layers: their ranking, their trade-off curves and heatmaps."""

from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import AsinhNorm, ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from steercurve.analysis.layers import pareto_front
from steercurve.analysis.run import AnalysedRun
from steercurve.analysis.scores import with_forced_costs
from steercurve.core.layers import LayerLabel
from steercurve.reporting import marks, tradeoff
from steercurve.reporting.labels import Label
from steercurve.reporting.marks import mark, set_change_axis, wrapped
from steercurve.reporting.measures import (
    PANEL_NAMES,
    Measure,
    alpha_label,
    alpha_text,
    gain_and_cost,
    is_chosen,
    measures,
    ranked_gain,
    run_title,
)
from steercurve.reporting.scales import (
    LINEAR_LOG_RATIO,
    clipped,
    layer_places,
    layer_ticks,
    ratio_ticks,
    set_layer_axis,
    set_limits,
    set_spaced_ticks,
)
from steercurve.reporting.style import BLUE, GREY, INK, TWO_COLUMNS, VERMILION, is_wide, paper_style
from steercurve.reporting.tables import ranking_basis

DEPTH_COLOURS = ListedColormap(colormaps["viridis"](np.linspace(0, 0.9, 256)))  # its last tenth is faint on white
DEAREST_SHOWN = np.log(2)  # or three budgets: beyond that, layers differ only in how they are broken
LABELLED_LAYERS = 12
# Both grow steadily lighter or darker, so they survive printing in grey. In the first, grey is no change.
SIGNED, COSTS = colormaps["cividis"], colormaps["YlOrBr"]
BUDGET_LINE: marks.Style = {"color": INK, "linewidth": 0.6, "label": "where the perplexity budget is spent"}
HALO = [withStroke(linewidth=1.8, foreground="white")]
BUDGET_LINE |= {"path_effects": HALO}


def ranking_figure(run: AnalysedRun, width: float = TWO_COLUMNS) -> Figure:
    """Each layer's gain at equal cost (how well it writes), its separation (how well it reads), and both."""
    gain = ranked_gain(run)
    columns = ["gain", "gain_low", "gain_high"]
    ranking = run.layer_ranking.copy()
    ranking[columns] = gain.in_display_units(ranking[columns])
    ranking["place"] = ranking.layer.map(layer_places(run.manifest.compared_layers))
    by_sign = [rows for _, rows in ranking.groupby("sign", sort=False)]
    reads = by_sign[0].d_prime.notna().any()
    names = [f"write {index}" for index in range(len(by_sign))]  # of the panels that have layers along x
    if reads:
        names.append("read")
    mosaic: Any = [[name] for name in names]
    ratios: Any = {}
    extra_height = 0.9
    if reads and is_wide(width):
        mosaic = [[name, "both"] for name in names]
        ratios = {"width_ratios": [1.6, 1]}
    elif reads:
        mosaic.append(["both"])
        ratios = {"height_ratios": [1] * len(names) + [1.9]}
        extra_height = 3.4
    with paper_style():
        figure = Figure(figsize=(width, 1.3 * len(names) + extra_height))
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


def pareto_figure(run: AnalysedRun, width: float = TWO_COLUMNS) -> Figure:
    """Every layer's trade-off curve over its sound settings, with the Pareto front, for each sign of alpha."""
    gain = ranked_gain(run)
    _, cost = gain_and_cost(run)
    if cost is None:
        return marks.notice("Layers' trade-offs: not measured, since they take a capability eval", width)
    signs = run.layer_ranking.sign.unique()
    layers = run.manifest.compared_layers
    wide = is_wide(width)
    places = list(layer_places(layers).values())
    depth = ScalarMappable(Normalize(min(places), max(places)), DEPTH_COLOURS)
    with paper_style():
        figure = Figure(figsize=(width, 3.4 if wide else 2.4 * len(signs) + 0.9))
        rows, columns = (1, len(signs)) if wide else (len(signs), 1)
        panels = figure.subplots(rows, columns, squeeze=False).ravel()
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
    points = tradeoff.paired(gain.rows[gain.rows.condition == "vector"], with_forced_costs(cost.rows))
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


def heatmap_figure(run: AnalysedRun, width: float = TWO_COLUMNS) -> Figure:
    """A layer-by-alpha heatmap for each measure, with a line where each layer spends the perplexity budget."""
    maps = [measure for panel in PANEL_NAMES for measure in measures(run, panel)]
    columns = min(2 if is_wide(width) else 1, len(maps))
    rows = ceil(len(maps) / columns)
    with paper_style():
        figure = Figure(figsize=(width, 1.65 * rows + 0.75))
        for index, measure in enumerate(maps):
            axes = figure.add_subplot(rows, columns, index + 1)
            axes.set_title(wrapped(f"{PANEL_NAMES[measure.info.panel]}: {measure.name}", 2.6, lines=1))
            _draw_heatmap(axes, run, measure)
            axes.set_xlabel("Layer" if index + columns >= len(maps) else "")
            axes.set_ylabel("" if index % columns else wrapped(alpha_label(run.manifest), 1.6))
        return marks.finish(figure, run_title(run.manifest), {})


def _draw_heatmap(axes: Axes, run: AnalysedRun, measure: Measure) -> None:
    places = layer_places(run.manifest.layers)
    column_of: dict[LayerLabel, int] = {str(layer): x for x, layer in enumerate(sorted(places, key=places.__getitem__))}
    alphas = sorted({0.0, *run.manifest.alphas})
    rows = with_forced_costs(measure.rows)
    rows = rows[rows.condition == "vector"]
    rows = rows.assign(x=rows.layer.astype(str).map(column_of), y=np.searchsorted(alphas, rows.alpha))
    changes = np.full((len(alphas), len(column_of)), np.nan)
    changes[rows.y, rows.x] = rows.change
    _draw_colours(axes, measure, changes, rows.change[rows.status == "ok"])
    set_spaced_ticks(axes.xaxis, layer_ticks(column_of))
    set_spaced_ticks(axes.yaxis, {alphas.index(alpha): alpha_text(alpha) for alpha in sorted(alphas, key=abs)})
    for _, layers in run.layer_ranking.groupby("sign"):
        layers = layers.assign(x=layers.layer.astype(str).map(column_of)).sort_values("x")
        spent = np.interp(layers.alpha.where(layers.limit == "budget"), alphas, range(len(alphas)))
        edges = np.add.outer(layers.x.to_numpy(), [-0.5, 0.5]).ravel()
        mark(axes, edges, spent.repeat(2), BUDGET_LINE)
    size = float(np.clip(150 / len(column_of), 1.8, 4.5))
    for status, style in (("degenerate", marks.DEGENERATE), ("invalid", marks.INVALID)):
        marked = rows[rows.status == status]
        mark(axes, marked.x, marked.y, style | {"markersize": size, "markeredgewidth": size / 10})
    chosen = rows[is_chosen(run, rows)]
    mark(axes, chosen.x, chosen.y, marks.chosen_style(run) | {"path_effects": HALO})


def _draw_colours(axes: Axes, measure: Measure, changes: np.ndarray, sound: pd.Series) -> None:
    """The colours span the sound settings, so that the broken ones don't wash them out."""
    largest = float(np.max(sound.abs()[np.isfinite(sound)].to_numpy(), initial=abs(measure.budget or 0))) or 1.0
    norm, colours = Normalize(-largest, largest), SIGNED
    if measure.is_ratio:
        norm, colours = AsinhNorm(LINEAR_LOG_RATIO, min(0, sound.min()), largest), COSTS
    image = axes.imshow(changes, colours, norm, aspect="auto", interpolation="none", origin="lower")
    bar = axes.figure.colorbar(image, ax=axes, aspect=16, pad=0.02, label=wrapped(measure.axis_label, 1.5))
    bar.outline.set_visible(False)
    if measure.is_ratio:
        set_spaced_ticks(bar.ax.yaxis, ratio_ticks())
