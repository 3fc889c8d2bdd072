"""A run's main figure: every panel against alpha, and the trade-off curve."""

from math import ceil

from matplotlib.figure import Figure, SubFigure

from steercurve.analysis.run import AnalysedRun
from steercurve.core.layers import LayerLabel
from steercurve.reporting import marks, tradeoff
from steercurve.reporting.against_alpha import draw_alone, set_up_alphas
from steercurve.reporting.marks import wrapped
from steercurve.reporting.measures import (
    PANEL_NAMES,
    Measure,
    alpha_text,
    costs,
    gain_and_cost,
    headlines,
    layer_alphas,
    layer_text,
    measures,
)
from steercurve.reporting.style import TWO_COLUMNS, is_wide, paper_style
from steercurve.reporting.views import View, views_of

STACK_ROW, GRID_ROW, LEAST_TOP = 1.1, 1.25, 2.0  # heights in inches
MOST_STACKED = 4


def curve_figure(
    run: AnalysedRun, layer: LayerLabel | None = None, width: float = TWO_COLUMNS, label: str | None = None
) -> Figure:
    """The curves at one layer: by default the recommended one, or else the best.

    `width` is in inches. One column has no room for the trade-off, which `tradeoff_figure` draws on its own.
    """
    (view,), wide = views_of([run], label, layer), is_wide(width)
    gain, cost = gain_and_cost(run)
    stacked, grids = _arranged(run)
    beside = wide and gain and cost
    across = 2 if wide and not beside and len(stacked) in (2, 4) else 1
    rows = [ceil(len(shown) / (4 if wide else 2)) for shown in grids.values()]
    heights = [max(STACK_ROW * len(stacked) / across + 0.6, LEAST_TOP)] * bool(stacked)
    heights += [GRID_ROW * count + 0.25 for count in rows]
    with paper_style():
        figure = Figure(figsize=(width, sum(heights) + 0.55))
        grid = figure.add_gridspec(len(heights), 2 if beside else 1, height_ratios=heights)
        if stacked:
            _draw_stack(figure.add_subfigure(grid[0, 0]), view, stacked, across)
        labels = {}
        if wide and gain and cost:
            axes = figure.add_subfigure(grid[0, 1]).add_subplot()
            axes.set_title("Trade-off (points labelled with α)")
            curve = tradeoff.Curve(view, gain, cost)
            tradeoff.set_up_tradeoff(axes, gain, cost, curve.points)
            labels[axes] = tradeoff.draw_alone(axes, curve, marks.band_style(run))
        for row, (heading, count) in enumerate(zip(grids, rows, strict=True), bool(stacked)):
            _draw_grid(figure.add_subfigure(grid[row, :]), view, heading, grids[heading], count)
        return marks.finish(figure, _title(view), labels)


def _title(view: View) -> str:
    manifest = view.run.manifest
    swept = len(manifest.compared_layers)
    title = f"{view.title}, {layer_text(view.layer)}" + (f" (of {swept} swept)" if swept > 1 else "")
    if manifest.search and manifest.spec.get("alphas", "auto") == "auto":
        last = alpha_text(max(layer_alphas(manifest, view.layer), key=abs))
        title += f"; no text was made past the breakdown, at α = {last}"
    absent = [panel for panel in ("target", "capability") if not manifest.panel(panel)]
    return title + (f"; {' and '.join(absent)} not measured" if absent else "")


def _arranged(run: AnalysedRun) -> tuple[list[Measure], dict[str, list[Measure]]]:
    """The large panels, and the small ones by heading. The trade-off's two are always large."""
    stacked = headlines(run, "target") + headlines(run, "capability")
    if len(stacked) > MOST_STACKED:
        stacked = headlines(run, "target")[: MOST_STACKED - 1] + costs(run)[:1]
    grids = {
        "Other targets": headlines(run, "target"),
        "Other capability scores": headlines(run, "capability"),
        "Off-target probes": measures(run, "off_target"),
    }
    rest = {heading: [each for each in shown if each not in stacked] for heading, shown in grids.items()}
    return stacked, {heading: shown for heading, shown in rest.items() if shown}


def _draw_stack(part: SubFigure, view: View, stacked: list[Measure], across: int) -> None:
    panels = part.subplots(len(stacked) // across, across, sharex=True, squeeze=False)
    alpha_label = set_up_alphas(panels[0, 0], [view])
    for axes, measure in zip(panels.flat, stacked, strict=True):
        axes.set_title(wrapped(f"{PANEL_NAMES[measure.info.panel]}: {measure.info.name}", 2.4))
        axes.set_ylabel(wrapped(measure.axis_label, 1.2, lines=3))
        draw_alone(axes, view, measure)
    for axes in panels[-1]:
        axes.set_xlabel(alpha_label)
    part.align_ylabels(panels.ravel())


def _draw_grid(part: SubFigure, view: View, heading: str, shown: list[Measure], rows: int) -> None:
    part.suptitle(f"{heading}, against α", x=0.005, ha="left", size=8, weight="bold")
    columns = ceil(len(shown) / rows)
    if is_wide(part.bbox.width / part.dpi):
        columns = max(2, columns)
    grid = part.add_gridspec(rows, columns, wspace=0.1)
    for index, measure in enumerate(shown):
        axes = part.add_subplot(grid[index])
        set_up_alphas(axes, [view])
        axes.set_title(wrapped(measure.name, part.bbox.width / part.dpi / columns - 0.3), size=7.5, weight="normal")
        axes.set_ylabel(wrapped(measure.label if measure.is_ratio else f"Δ {measure.unit}", 1.2), size=7, labelpad=1)
        draw_alone(axes, view, measure)
