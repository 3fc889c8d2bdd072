"""Gain and cost over time, as a table and as a figure."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from steercurve.analysis.nightly.history import History
from steercurve.analysis.nightly.result import Check
from steercurve.reporting import marks
from steercurve.reporting.escaping import one_line
from steercurve.reporting.marks import Style, mark, wrapped
from steercurve.reporting.nightly.figure import BOUND, FLAGS, JUDGED, LINES
from steercurve.reporting.nightly.text import (
    OUTCOME_WORDS,
    change_text,
    reasons,
    setting_text,
    table_of_rows,
    terminal_text,
    unit_text,
)
from steercurve.reporting.scales import clipped, set_limits
from steercurve.reporting.style import GREY, TWO_COLUMNS, paper_style

ROW, FAILURE_ROW = 1.6, 0.16  # inches
NAME_WIDTH = 2.2  # inches, for a failed check's name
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
            *(change_text(row[name], check) for name, check in history.tracked.items()),
            "" if pd.isna(row["cosine"]) else f"{row['cosine']:.4f}",
            OUTCOME_WORDS[row["outcome"]],
            ", ".join(filter(None, [row["changed"], "unsteered scores" if row["model_moved"] else ""])),
        ]
        for row in history.table.to_dict("records")
    ]
    columns = ["time (UTC)", "run", *history.tracked, "cosine", "outcome", "what changed"]
    lines = [
        one_line(f"{name}: {check.name}, {change_text(check.baseline, check)}{unit_text(check)}")
        for name, check in history.tracked.items()
    ]
    causes = [
        [night.run, ", ".join(night.failed), reasons(night)[0]]
        for night in history.comparisons
        if night.outcome != "pass"
    ]
    tables = [
        table_of_rows("Runs", columns, rows, [*history.tracked, "cosine"]),
        table_of_rows("Runs that didn't pass", ["run", "what failed", "first reason"], causes, []),
    ]
    return terminal_text(_title(history), {"In the baseline": lines}, [table for table in tables if table.columns])


def history_figure(history: History) -> Figure:
    dated, failures = history.table.dropna(subset="created"), _failures(history)
    heights = [ROW] * len(history.tracked)
    if len(failures):
        heights.append(FAILURE_ROW * (failures["name"].nunique() + 1))
    with paper_style():
        figure = Figure(figsize=(TWO_COLUMNS, sum(heights) + 0.9))
        column = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
        for axes, (name, check) in zip(column, history.tracked.items(), strict=False):
            axes.set_title(wrapped(f"{name.capitalize()}: {check.eval}", TWO_COLUMNS - NAME_WIDTH, lines=1))
            _draw(axes, dated, name, check)
        if len(failures):
            _draw_failures(column[-1], failures)
        _set_time_axis(column[-1], dated["created"], undated=len(history.table) - len(dated))
        figure.align_ylabels(column[: len(history.tracked)])
        return marks.finish(figure, _title(history), {})


def _failures(history: History) -> pd.DataFrame:
    """A row for each thing that failed on each finished night. It may be any metric at any setting."""
    rows = [
        (created, night.outcome, name)
        for created, night in zip(history.table["created"], history.comparisons, strict=True)
        if pd.notna(created) and night.outcome != "pass"
        for name in night.failed or ["not comparable"]
    ]
    return pd.DataFrame(rows, columns=["created", "outcome", "name"])


def _draw_failures(axes: Axes, failures: pd.DataFrame) -> None:
    rows, names = pd.factorize(failures["name"])
    axes.set_title("What failed")
    axes.set_yticks(range(len(names)), [wrapped(name, NAME_WIDTH, lines=1) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(axis="y", color=marks.ZERO["color"], linewidth=0.3)
    for outcome, style in OUTCOMES.items():
        has_outcome = failures["outcome"] == outcome
        mark(axes, failures["created"][has_outcome], rows[has_outcome], style)


def _title(history: History) -> str:
    return one_line(f"Against {history.baseline}, at {setting_text(next(iter(history.tracked.values())))}")


def _draw(axes: Axes, table: pd.DataFrame, name: str, pinned: Check) -> None:
    is_ratio = pinned.kind == "loss"
    scale, unit = (100, "points") if pinned.kind == "yes-no" else (1, pinned.unit)
    shown = np.expm1 if is_ratio else partial(np.multiply, scale)
    times, values = table["created"], shown(table[name].to_numpy(float))
    bounds = shown(pinned.baseline + table[[f"{name}_low", f"{name}_high"]].to_numpy(float))
    level, limit = shown([pinned.baseline, pinned.baseline + pinned.worse * pinned.tolerance])
    set_limits(axes.yaxis, [0, level, limit, *values, *bounds.ravel()], margin=0.15)
    axes.set_ylabel(wrapped(f"Δ {pinned.metric}" + ("" if is_ratio else f" ({unit})"), ROW))
    if is_ratio:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.axhline(0, **marks.ZERO)
    axes.axhline(level, color=GREY, linestyle="--", linewidth=0.9, label="baseline")
    axes.axhspan(level, limit, **TOLERANCE)
    axes.plot(times, values, label="run", **LINES["run"])
    axes.vlines(times, *clipped(axes.yaxis, bounds).T, **BOUND)


def _set_time_axis(axes: Axes, times: pd.Series, undated: int) -> None:
    if len(times):
        margin = max((times.max() - times.min()) * 0.03, pd.Timedelta(minutes=1))
        axes.set_xlim(times.min() - margin, times.max() + margin)
    locator = AutoDateLocator(minticks=3)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    axes.set_xlabel("Time (UTC)" + (f"; {undated} unfinished not shown" if undated else ""))
