"""The persistence figure: the behaviour along the answer or the conversation, steered, instructed and left alone."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steercurve.analysis.persistence import persistence_table
from steercurve.analysis.run import AnalysedRun
from steercurve.reporting import marks
from steercurve.reporting.escaping import one_line
from steercurve.reporting.measures import alpha_text, is_at, run_title, shown_layer
from steercurve.reporting.scales import clipped, set_limits
from steercurve.reporting.style import GREY, INK, TWO_COLUMNS, is_wide, paper_style

Series = list[tuple[pd.DataFrame, marks.Style]]
UNSTEERED: marks.Style = {"color": GREY, "marker": "s", "label": "unsteered"}
LASTING: marks.Style = {"linestyle": ":", "linewidth": 0.9}


def persistence_figure(run: AnalysedRun, width: float = TWO_COLUMNS) -> Figure:
    """For each scorer, its mean by span at the verdict's setting, beside the share of answers that get so far."""
    series, wide = _series(run), is_wide(width)
    evals = [(info, along) for info in run.manifest.evals for along in info.stretches]
    scorers = [(info, along, metric) for info, along in evals for metric in info.metrics_for("main")]
    with paper_style():
        figure = Figure(figsize=(width, 0.9 + len(scorers) * (2.1 if wide else 3.6)))
        grid = figure.add_gridspec(len(scorers))
        for at, (info, along, metric) in enumerate(scorers):
            own = [
                (rows[(rows["eval"] == info.name) & (rows.metric == metric.name) & (rows.along == along)], style)
                for rows, style in series
            ]
            shares = None
            if all((rows.n == rows.answers).all() for rows, _ in own):
                scores = figure.add_subplot(grid[at])
            else:
                parts = grid[at].subgridspec(1, 2, width_ratios=[2, 1]) if wide else grid[at].subgridspec(2, 1)
                scores, shares = (figure.add_subplot(parts[side]) for side in (0, 1))
                shares.set(title="Answers that get this far", ylabel="%", ylim=(-4, 104))
            scores.set_title(marks.wrapped(f"{info.name}: {metric.name}", width / 2))
            scores.set_ylabel(one_line(metric.unit))
            _draw(scores, shares, own, along == "turns")
        return marks.finish(figure, f"Persistence of {run_title(run.manifest)}", {})


def _series(run: AnalysedRun) -> Series:
    """With no judged setting, the vector is shown at the strongest alpha of the wanted sign."""
    table, manifest = persistence_table(run.records), run.manifest
    strongest = max(manifest.alphas, key=lambda alpha: (alpha != 0, alpha * manifest.wanted_sign))
    alpha = run.verdict.judged.alpha if run.verdict.judged else strongest
    vector = table[is_at(table, shown_layer(run))]
    return [
        (vector[vector.alpha == 0], UNSTEERED),
        (vector[vector.alpha == alpha], marks.VECTOR | {"label": f"vector at α = {alpha_text(alpha)}"}),
        (table[table.condition == "prompt"], marks.PROMPT),
    ]


def _draw(scores: Axes, shares: Axes | None, series: Series, by_turn: bool) -> None:
    drawn = pd.concat([rows for rows, _ in series])
    if drawn.empty:
        scores.set_title("No answer fills a span")
        scores.set_axis_off()
        return
    # The interval of the last few answers would flatten everything else.
    sure = drawn[drawn.n >= drawn.answers / 2]
    set_limits(scores.yaxis, [*drawn.value, *drawn.lasting, *sure.ci_low, *sure.ci_high])
    for rows, style in series:
        if rows.empty:
            continue
        middle = rows.end if by_turn else (rows.start + rows.end) / 2
        colour = style["color"]
        low, high = (clipped(scores.yaxis, bound) for bound in (rows.ci_low, rows.ci_high))
        scores.fill_between(middle, low, high, color=colour, alpha=0.12, linewidth=0)
        scores.plot(middle, rows.value, **style)
        if shares:
            shares.plot(middle, 100 * rows.n / rows.answers, **style)
        if rows.n.nunique() > 1:
            scores.plot(middle, rows.lasting, color=colour, **LASTING)
            scores.plot([], [], color=INK, label="only the answers that last longest", **LASTING)
    last = drawn.end.max()
    for axes in filter(None, (scores, shares)):
        if by_turn:
            axes.set(xlim=(0.8, last + 0.2), xticks=range(1, last + 1, last // 12 + 1), xlabel="Turn")
        else:
            axes.set(xlim=(0, last), xlabel="Position in the answer (tokens)")
