"""What each colour and mark means, and the parts that all figures share."""

import textwrap
from collections.abc import Collection, Mapping, Sequence
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from more_itertools import divide
from numpy.typing import ArrayLike

from steercurve.analysis.run import AnalysedRun
from steercurve.core.setting import Setting
from steercurve.reporting.escaping import one_line
from steercurve.reporting.labels import Label, place_labels
from steercurve.reporting.measures import Measure, is_chosen
from steercurve.reporting.scales import set_limits, set_ratio_axis
from steercurve.reporting.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    VERMILION,
    add_fallback_fonts,
    fix_layout,
    paper_style,
)

Style = dict[str, Any]

VECTOR: Style = {"color": BLUE, "marker": "o", "zorder": 4, "label": "vector, with 95% interval"}
CONDITIONAL: Style = VECTOR | {"label": "vector with 'when', with 95% interval"}
FORCED: Style = {"color": GREY, "marker": "o", "markerfacecolor": "white", "linestyle": (0, (3, 1.5)), "zorder": 3.5}
FORCED |= {"label": "steering forced on, which the budget judges"}
BAND: Style = {"facecolor": "#DCDCDC", "edgecolor": "#ABABAB", "linewidth": 0.5, "zorder": 0.5}
BAND |= {"label": "random directions (range)"}
RANDOM_POINT: Style = {"color": "#909090", "marker": ".", "markersize": 2, "linestyle": "none", "zorder": 1}
SHUFFLED: Style = {"color": PURPLE, "linestyle": "-.", "linewidth": 0.7, "label": "shuffled labels"}
PROMPT: Style = {"color": VERMILION, "marker": "D", "linestyle": (0, (4, 2)), "linewidth": 1, "zorder": 3}
PROMPT |= {"label": "prompt baseline"}
SHARED_PROMPT: Style = PROMPT | {"color": INK, "markerfacecolor": "white", "markeredgewidth": 1.1}
INTERVAL: Style = {"linewidth": 0.6, "alpha": 0.5, "zorder": 1.5}
BUDGET: Style = {"color": INK, "linestyle": ":", "linewidth": 0.9, "label": "capability budget"}
ZERO: Style = {"color": "#999999", "linewidth": 0.5, "zorder": 0.8}
_MARK: Style = {"linestyle": "none", "markeredgecolor": INK, "markeredgewidth": 0.6, "zorder": 6}
RECOMMENDED: Style = _MARK | {"marker": "*", "markersize": 9, "color": GREEN, "label": "recommended"}
JUDGED: Style = _MARK | {"marker": "o", "markersize": 7.5, "markerfacecolor": "none", "markeredgewidth": 0.8}
JUDGED |= {"color": INK, "label": "judged, not recommended"}
DEGENERATE: Style = _MARK | {"marker": "X", "markersize": 5.5, "color": ORANGE, "label": "degenerate text"}
INVALID: Style = _MARK | {"marker": "x", "markersize": 4.5, "markeredgewidth": 1, "label": "invalid scores"}

CHARACTERS_PER_INCH = 14  # of a bold title
FEW_CURVES = 2  # with more in a panel, intervals and labels are thinned
MOST_CURVES = 6  # in a panel
LEGEND_ROOM = 0.35  # inches that every figure allows for its legend. It grows for a taller one


def chosen_style(run: AnalysedRun) -> Style:
    return RECOMMENDED if run.verdict.recommends else JUDGED


def vector_style(run: AnalysedRun) -> Style:
    return CONDITIONAL if run.manifest.when else VECTOR


def draw_forced(axes: Axes, x: pd.Series, y: pd.Series, colour: str | None = None) -> None:
    """Among several runs it takes its run's colour, and the legend gets one entry for all of them."""
    if len(x):
        own: Style = {"color": colour or FORCED["color"], "label": None}
        axes.plot([], [], **FORCED)
        axes.plot(x, y, **FORCED | own)


def band_style(run: AnalysedRun) -> Style:
    return BAND | {"label": f"random directions (range of {run.manifest.band_draws})"}


def own_prompt(axes: Axes, colour: str, with_line: bool = False) -> Style:
    """The style of one run's prompt baseline among several. The legend gets one entry for all of them."""
    hollow: Style = SHARED_PROMPT | ({"linewidth": 0.7} if with_line else {"linestyle": "none"})
    entry: Style = {"color": GREY, "label": "each run's prompt baseline"}
    axes.plot([], [], **hollow | entry)
    return hollow | {"color": colour, "label": None}


def mark_settings(axes: Axes, run: AnalysedRun, curve: pd.DataFrame, x: str, colour: str | None = None) -> None:
    """The verdict's setting and the degenerate ones. Among several runs, a star takes its run's colour."""
    breaks = [run.spending.breaks_in_talk(Setting(row.layer, row.alpha)) for row in curve.itertuples()]
    chosen, degenerate = curve[is_chosen(run, curve)], curve[(curve.status == "degenerate") | np.array(breaks, bool)]
    style = chosen_style(run)
    if colour and style is RECOMMENDED and len(chosen):
        entry: Style = {"color": GREY}
        axes.plot([], [], **style | entry)
        style = style | {"color": colour, "label": None}
    mark(axes, chosen[x], chosen.change, style)
    mark(axes, degenerate[x], degenerate.change, DEGENERATE)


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


def notice(text: str, width: float) -> Figure:
    """In place of a figure that has nothing to draw, so that its file is still there and says why."""
    with paper_style(layout=False):
        figure = Figure(figsize=(width, 0.4))
        figure.text(0.005, 0.5, wrapped(text, width), va="center")
        return figure


def legend_rows(labels: Collection[str], width: float) -> int:
    """The fewest rows with which a legend fits the width."""
    inches = [0.39 + 0.053 * max(map(len, label.splitlines())) for label in labels]
    for rows in range(1, len(inches)):
        if sum(map(max, divide(ceil(len(inches) / rows), inches))) <= width:
            return rows
    return len(inches)


def add_legend(part: Figure | SubFigure, handles: Mapping[str, Artist], width: float, place: Any) -> Artist:
    columns = ceil(len(handles) / legend_rows(handles, width))
    return part.legend(handles.values(), handles, loc=place, ncols=columns, columnspacing=1.2)


def finish(figure: Figure, title: str, labels: Mapping[Axes, Sequence[Label]]) -> Figure:
    """Add the title and one legend for all that was drawn, fix the layout, and then label the points."""
    width = figure.get_figwidth()
    figure.suptitle(wrapped(title, width), x=0.005, ha="left")
    drawn = [artist for axes in figure.axes for artist in (*axes.lines, *axes.collections, *axes.patches)]
    drawn.sort(key=lambda artist: isinstance(artist, Line2D) and artist.get_linestyle() == "None")  # bare marks last
    handles: dict[str, Artist] = {}
    for artist in drawn:
        label = str(artist.get_label())
        if not label.startswith("_child"):  # matplotlib's name for an artist that has no label
            handles.setdefault(label, artist)
    if handles:
        legend = add_legend(figure, handles, width, "outside lower center")
        add_fallback_fonts(legend)
        figure.set_figheight(figure.get_figheight() + max(0, _height(legend, figure) - LEGEND_ROOM))
    fix_layout(figure)
    for axes, point_labels in labels.items():
        place_labels(axes, point_labels)
    return figure


def retitle(figure: Figure, title: str) -> None:
    """Replace a finished figure's title, or with "" remove it. The panels keep their size, and so their labels fit."""
    if not figure.axes:
        return
    with paper_style():
        heading = figure.suptitle(figure.get_suptitle(), x=0.005, ha="left")
        before = _height(heading, figure)
        heading.set(text=wrapped(title, figure.get_figwidth(), lines=4), in_layout=bool(title))
        add_fallback_fonts(heading)
        figure.set_figheight(figure.get_figheight() - before + (_height(heading, figure) if title else 0))
        figure.set_layout_engine("constrained")
        fix_layout(figure)


def _height(artist: Artist, figure: Figure) -> float:
    return float(artist.get_window_extent().height / figure.dpi)
