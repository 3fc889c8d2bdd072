"""What each colour and mark means, and the parts that all figures share."""

import textwrap
from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from steercurve.analysis.run import AnalysedRun
from steercurve.reporting.escaping import one_line
from steercurve.reporting.labels import Label, place_labels
from steercurve.reporting.measures import Measure
from steercurve.reporting.scales import set_limits, set_ratio_axis
from steercurve.reporting.style import BLUE, GREEN, INK, ORANGE, PURPLE, VERMILION, fix_layout

Style = dict[str, Any]

VECTOR: Style = {"color": BLUE, "marker": "o", "zorder": 4, "label": "vector, with 95% interval"}
BAND: Style = {"facecolor": "#DCDCDC", "edgecolor": "#ABABAB", "linewidth": 0.5, "zorder": 0.5}
BAND |= {"label": "random directions (range)"}
RANDOM_POINT: Style = {"color": "#909090", "marker": ".", "markersize": 2, "linestyle": "none", "zorder": 1}
SHUFFLED: Style = {"color": PURPLE, "linestyle": "-.", "linewidth": 0.7, "label": "shuffled labels"}
PROMPT: Style = {"color": VERMILION, "marker": "D", "linestyle": (0, (4, 2)), "linewidth": 1, "zorder": 3}
PROMPT |= {"label": "prompt baseline"}
BUDGET: Style = {"color": INK, "linestyle": ":", "linewidth": 0.9, "label": "capability budget"}
ZERO: Style = {"color": "#999999", "linewidth": 0.5, "zorder": 0.8}
_MARK: Style = {"linestyle": "none", "markeredgecolor": INK, "markeredgewidth": 0.6, "zorder": 6}
CHOSEN: Style = _MARK | {"marker": "*", "markersize": 9, "color": GREEN}
DEGENERATE: Style = _MARK | {"marker": "X", "markersize": 5.5, "color": ORANGE, "label": "degenerate text"}
INVALID: Style = _MARK | {"marker": "x", "markersize": 4.5, "markeredgewidth": 1, "label": "invalid scores"}

CHARACTERS_PER_INCH = 14  # of a bold title


def chosen_style(run: AnalysedRun) -> Style:
    if run.verdict.recommends:
        return CHOSEN | {"label": "recommended"}
    return CHOSEN | {"color": "white", "label": "the verdict's setting (not recommended)"}


def mark(axes: Axes, x: ArrayLike, y: ArrayLike, style: Style) -> None:
    """Plot points, if there are any: the legend lists only what is drawn."""
    if pd.notna(y).any():
        axes.plot(x, y, **style)


def set_change_axis(axis: Axis, measure: Measure, values: Sequence[float]) -> None:
    """Scale an axis for a measure's changes, so that it holds these values, zero and the budget."""
    if measure.is_ratio:
        set_ratio_axis(axis)
    else:
        axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], min_n_ticks=3))
    set_limits(axis, [0, measure.budget or 0, *values])


def wrapped(text: str, inches: float, lines: int = 2) -> str:
    return textwrap.fill(one_line(text), int(inches * CHARACTERS_PER_INCH), max_lines=lines, placeholder="…")


def not_measured(axes: Axes, title: str, keep_x: bool = False) -> None:
    axes.set_title(title)
    axes.text(0.5, 0.5, "not measured", transform=axes.transAxes, ha="center", va="center", color="#666666")
    axes.tick_params(left=False, labelleft=False)
    if not keep_x:
        axes.set_xticks([])


def finish(figure: Figure, title: str, labels: Mapping[Axes, Sequence[Label]]) -> Figure:
    """Add the title and one legend for all that was drawn, fix the layout, and then label the points."""
    width = figure.get_figwidth()
    figure.suptitle(wrapped(title, width), x=0.005, ha="left")
    drawn = [artist for axes in figure.axes for artist in (*axes.lines, *axes.collections, *axes.patches)]
    drawn.sort(key=lambda artist: isinstance(artist, Line2D) and artist.get_linestyle() == "None")
    handles = {str(artist.get_label()): artist for artist in drawn if not str(artist.get_label()).startswith("_child")}
    if handles:
        column = 0.42 + 0.052 * max(len(line) for label in handles for line in label.splitlines())  # inches
        rows = ceil(len(handles) / max(1, int((width + 0.5) / column)))
        columns = ceil(len(handles) / rows)
        figure.legend(handles.values(), handles, loc="outside lower center", ncols=columns, columnspacing=1.2)
    fix_layout(figure)
    for axes, point_labels in labels.items():
        place_labels(axes, point_labels)
    return figure
