"""A layer-by-alpha heatmap for each measure of each panel."""

from math import ceil

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import AsinhNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from steercurve.analysis.run import AnalysedRun
from steercurve.core.layers import LayerLabel
from steercurve.reporting import marks
from steercurve.reporting.marks import mark, wrapped
from steercurve.reporting.measures import PANEL_NAMES, Measure, alpha_label, alpha_text, is_chosen, measures, run_title
from steercurve.reporting.scales import LINEAR_LOG_RATIO, layer_places, layer_ticks, ratio_ticks, set_spaced_ticks
from steercurve.reporting.style import INK, TWO_COLUMNS, is_wide, paper_style

# Both grow steadily lighter or darker, so they survive printing in grey. In the first, grey is no change.
SIGNED, COSTS = colormaps["cividis"], colormaps["YlOrBr"]
BUDGET_LINE: marks.Style = {"color": INK, "linewidth": 0.6, "label": "where the perplexity budget is spent"}
HALO = [withStroke(linewidth=1.8, foreground="white")]
BUDGET_LINE |= {"path_effects": HALO}


def heatmap_figure(run: AnalysedRun, ranking: pd.DataFrame, width: float = TWO_COLUMNS) -> Figure:
    """`ranking` gives the line along which each layer spends the perplexity budget."""
    maps = [measure for panel in PANEL_NAMES for measure in measures(run, panel)]
    columns = min(2 if is_wide(width) else 1, len(maps))
    rows = ceil(len(maps) / columns)
    with paper_style():
        figure = Figure(figsize=(width, 1.65 * rows + 0.75))
        for index, measure in enumerate(maps):
            axes = figure.add_subplot(rows, columns, index + 1)
            axes.set_title(wrapped(f"{PANEL_NAMES[measure.info.panel]}: {measure.name}", 2.6, lines=1))
            _draw_heatmap(axes, run, measure, ranking)
            axes.set_xlabel("Layer" if index + columns >= len(maps) else "")
            axes.set_ylabel("" if index % columns else wrapped(alpha_label(run.manifest), 1.6))
        return marks.finish(figure, run_title(run.manifest), {})


def _draw_heatmap(axes: Axes, run: AnalysedRun, measure: Measure, ranking: pd.DataFrame) -> None:
    places = layer_places(run.manifest.layers)
    column_of: dict[LayerLabel, int] = {str(layer): x for x, layer in enumerate(sorted(places, key=places.__getitem__))}
    alphas = sorted({0.0, *run.manifest.alphas})
    rows = measure.rows[measure.rows.condition == "vector"]
    rows = rows.assign(x=rows.layer.astype(str).map(column_of), y=np.searchsorted(alphas, rows.alpha))
    changes = np.full((len(alphas), len(column_of)), np.nan)
    changes[rows.y, rows.x] = rows.change
    _draw_colours(axes, measure, changes, rows.change[rows.status == "ok"])
    set_spaced_ticks(axes.xaxis, layer_ticks(column_of))
    set_spaced_ticks(axes.yaxis, {alphas.index(alpha): alpha_text(alpha) for alpha in sorted(alphas, key=abs)})
    for _, layers in ranking.groupby("sign"):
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
