"""Several runs' targets and capability against alpha."""

from collections.abc import Sequence
from math import ceil

from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from more_itertools import divide, map_reduce

from steercurve.reporting import marks
from steercurve.reporting.against_alpha import Series, draw_together, set_up_alphas, set_up_changes
from steercurve.reporting.marks import wrapped
from steercurve.reporting.measures import PANEL_NAMES, Measure, gain_and_cost, headlines
from steercurve.reporting.style import TWO_COLUMNS, is_wide, paper_style
from steercurve.reporting.views import View

ROW, NARROW_ROW, LEGEND_ROW = 1.7, 1.25, 0.15  # heights in inches


def overlay_figure(views: Sequence[View], width: float = TWO_COLUMNS) -> Figure:
    """A block of panels for each unit of alpha, split where it would hold too many runs. Blocks share their scales."""
    by_unit = map_reduce(views, lambda view: view.run.manifest.alpha_unit).values()
    blocks = [list(part) for same in by_unit for part in divide(ceil(len(same) / marks.MOST_CURVES), same)]
    shown = [
        (view, each) for panel in ("target", "capability") for view in views for each in headlines(view.run, panel)
    ]
    panels = list(map_reduce(shown, lambda pair: _panel_of(*pair)).values())
    if not panels:
        return marks.notice("Target and capability: not measured", width)
    columns = (2 if len(panels) in (1, 2, 4) else 3) if is_wide(width) else 1
    columns = min(columns, len(panels))
    own = [[series for series in panels if any(view in block for view, _ in series)] for block in blocks]
    legends = [{wrapped(view.legend, 3): Line2D([], [], **view.style) for view in block} for block in blocks]
    heights = [
        (ROW if is_wide(width) else NARROW_ROW) * ceil(len(drawn) / columns)
        + LEGEND_ROW * (2 + marks.legend_rows(legend, width))
        for drawn, legend in zip(own, legends, strict=True)
    ]
    with paper_style():
        figure = Figure(figsize=(width, sum(heights) + 0.55))
        grid = figure.add_gridspec(len(blocks), height_ratios=heights)
        for row, (block, drawn, legend) in enumerate(zip(blocks, own, legends, strict=True)):
            part = figure.add_subfigure(grid[row])
            _draw_block(part, block, drawn, columns)
            marks.add_legend(part, legend, width, "outside upper left")
        return marks.finish(figure, "Changes against α, with 95% intervals", {})


def _panel_of(view: View, measure: Measure) -> tuple[str, ...]:
    """The deciding targets share a panel if they share a unit, as on the trade-off. Other evals need one name too."""
    return measure.info.panel, measure.axis_label, "" if measure is gain_and_cost(view.run)[0] else measure.info.name


def _draw_block(part: SubFigure, block: list[View], panels: Sequence[Series], columns: int) -> None:
    for index, everyone in enumerate(panels):
        axes = part.add_subplot(ceil(len(panels) / columns), columns, index + 1)
        series = [(view, measure) for view, measure in everyone if view in block]
        names, first = ", ".join(dict.fromkeys(measure.info.name for _, measure in series)), series[0][1]
        inches = part.bbox.width / part.dpi / columns - 0.5
        axes.set_title(wrapped(f"{PANEL_NAMES[first.info.panel]}: {names}", inches))
        axes.set_ylabel(wrapped(first.axis_label, 1.2, lines=3))
        alpha_label = set_up_alphas(axes, block)
        axes.set_xlabel(alpha_label if index + columns >= len(panels) else "")
        set_up_changes(axes, everyone)
        draw_together(axes, series)
