"""Gain and cost over time, as a table and as a figure."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from steercurve.analysis.nightly.history import History
from steercurve.analysis.nightly.result import LOG_RATIO, Check
from steercurve.reporting import marks
from steercurve.reporting.escaping import one_line
from steercurve.reporting.marks import Style, mark, wrapped
from steercurve.reporting.nightly.figure import FLAGS, JUDGED, LINES
from steercurve.reporting.nightly.text import OUTCOME_WORDS, change_text, setting_text, table_of_rows, terminal_text
from steercurve.reporting.scales import clipped, set_limits
from steercurve.reporting.style import BLUE, GREY, TWO_COLUMNS, paper_style

ROW = 1.6  # inches
TOLERANCE: Style = JUDGED | {"label": "margin"}
OUTCOMES: dict[str, Style] = {
    "regressed": FLAGS["regressed"],
    "cannot-tell": FLAGS["unconfirmed"],
}


def history_text(history: History) -> str:
    rows = [
        [
            "" if pd.isna(row["created"]) else f"{row['created']:%Y-%m-%d %H:%M}",
            row["run"],
            *(change_text(row[name], check.unit) for name, check in history.tracked.items()),
            "" if pd.isna(row["cosine"]) else f"{row['cosine']:.4f}",
            OUTCOME_WORDS[row["outcome"]],
            row["obstacle"] or ", ".join(filter(None, [row["changed"], "unsteered scores" * row["model_moved"]])),
        ]
        for row in history.table.to_dict("records")
    ]
    columns = ["time (UTC)", "run", *history.tracked, "cosine", "outcome", "what changed"]
    lines = [
        one_line(f"{name}: {check.eval}.{check.metric}, {change_text(check.baseline, check.unit)} in the baseline")
        for name, check in history.tracked.items()
    ]
    table = table_of_rows("Runs", columns, rows, [*history.tracked, "cosine"])
    return terminal_text([_title(history), *lines], [table])


def history_figure(history: History) -> Figure:
    with paper_style():
        figure = Figure(figsize=(TWO_COLUMNS, ROW * len(history.tracked) + 0.9))
        column = figure.subplots(len(history.tracked), sharex=True, squeeze=False)[:, 0]
        dated = history.table.dropna(subset="created")
        for axes, (name, check) in zip(column, history.tracked.items(), strict=True):
            axes.set_title(wrapped(f"{name.capitalize()}: {check.eval}", TWO_COLUMNS, lines=1))
            _draw(axes, dated, name, check)
        for outcome, style in OUTCOMES.items():
            # An outcome may be due to any metric or setting, so it is marked at the edge and not on a value.
            times = dated["created"][dated["outcome"] == outcome]
            mark(column[0], times, [0.05] * len(times), style | {"transform": column[0].get_xaxis_transform()})
        _set_time_axis(column[-1], dated["created"], undated=len(history.table) - len(dated))
        figure.align_ylabels(column)
        return marks.finish(figure, _title(history), {})


def _title(history: History) -> str:
    return one_line(f"Against {history.baseline}, at {setting_text(next(iter(history.tracked.values())))}")


def _draw(axes: Axes, table: pd.DataFrame, name: str, pinned: Check) -> None:
    is_ratio = pinned.unit == LOG_RATIO
    shown = np.expm1 if is_ratio else np.asarray
    times, values = table["created"], shown(table[name].to_numpy(float))
    bounds = shown(pinned.baseline + table[[f"{name}_low", f"{name}_high"]].to_numpy(float))
    bounds[table[f"{name}_change"] == 0] = np.nan
    level, limit = shown([pinned.baseline, pinned.baseline + pinned.worse * pinned.tolerance])
    set_limits(axes.yaxis, [0, level, limit, *values], margin=0.15)
    axes.set_ylabel(wrapped(f"Δ {pinned.metric}" + ("" if is_ratio else f" ({pinned.unit})"), ROW))
    if is_ratio:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.axhline(0, **marks.ZERO)
    axes.axhline(level, color=GREY, linestyle="--", linewidth=0.9, label="baseline")
    axes.axhspan(level, limit, **TOLERANCE)
    axes.plot(times, values, label="run, with the interval of its change", **LINES["run"])
    axes.vlines(times, *clipped(axes.yaxis, bounds).T, color=BLUE, linewidth=0.6, alpha=0.5)


def _set_time_axis(axes: Axes, times: pd.Series, undated: int) -> None:
    if len(times):
        margin = max((times.max() - times.min()) * 0.03, pd.Timedelta(minutes=1))
        axes.set_xlim(times.min() - margin, times.max() + margin)
    locator = AutoDateLocator(minticks=3)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    axes.set_xlabel("Time (UTC)" + (f"; {undated} unfinished not shown" if undated else ""))
