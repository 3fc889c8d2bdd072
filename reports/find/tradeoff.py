"""Trained, difference of means and asking on one plot: python tradeoff.py RUNS OUT BEHAVIOUR...

Each behaviour has the runs RUNS/BEHAVIOUR and RUNS/BEHAVIOUR-mean.
"""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import steercurve
from steercurve.reporting import marks
from steercurve.reporting.style import BLUE, PURPLE, TWO_COLUMNS, paper_style, save_figure

TRAINED = {"color": BLUE, "marker": "o", "label": "trained"}
MEAN = {"color": PURPLE, "marker": "s", "label": "difference of means"}
ASKING = marks.PROMPT | {"label": "asking, which has no cost on prose to measure"}


def points(run, condition):
    """By alpha: the answers that show the behaviour, the rise in perplexity, and the chat questions lost."""
    rows = run.results[run.results.condition == condition].fillna({"alpha": 0})
    if condition == "vector":
        rows = rows[(rows.layer.astype(str) == str(run.verdict.judged.layer)) & (rows.alpha >= 0)]

    def of(name, metric):
        return rows[(rows["eval"] == name) & (rows.metric == metric)].set_index("alpha")

    shown, prose, facts = of("answers", "behaviour"), of("prose", "perplexity"), of("chat-facts", "correct")
    costs = {"prose": 100 * prose.delta / (prose.value - prose.delta), "chat": -100 * facts.delta}
    return shown.assign(shown=100 * shown.value, **costs).sort_index()


def draw(panels, runs, behaviour):
    trained, mean = (steercurve.Run.load(runs / f"{behaviour}{suffix}") for suffix in ("", "-mean"))
    for run, style in ((trained, TRAINED), (mean, MEAN)):
        curve = points(run, "vector")
        broken = curve[curve.status == "degenerate"]
        chosen = curve[(curve.index == run.verdict.alpha) & (run.verdict.verdict == "works")]
        for cost, axes in panels.items():
            axes.plot(curve[cost], curve.shown, **style)
            axes.plot(broken[cost], broken.shown, **marks.DEGENERATE)
            axes.plot(chosen[cost], chosen.shown, **marks.RECOMMENDED)
    [asked] = points(trained, "prompt").itertuples()
    panels["chat"].plot(asked.chat, asked.shown, **ASKING)
    panels["prose"].axhline(asked.shown, **ASKING | {"marker": ""})
    panels["prose"].set_title(trained.manifest.name, loc="left")
    panels["prose"].set_xscale("symlog", linthresh=10)
    panels["prose"].set_xticks([0, 5, 10, 30, 100, 200], ["0", "5", "10", "30", "100", "200"])
    panels["prose"].set_xlabel("Rise in perplexity on prose (%)")
    panels["chat"].set_xlabel("Chat facts lost (points)")
    for axes in panels.values():
        axes.axvline(10, **marks.BUDGET)


if __name__ == "__main__":
    runs, out, *behaviours = sys.argv[1:]
    with paper_style():
        figure = Figure(figsize=(TWO_COLUMNS, 4.8))
        grid = figure.subplots(2, len(behaviours), sharex="row", sharey=True)
        for (prose, chat), behaviour in zip(grid.T, behaviours, strict=True):
            draw({"prose": prose, "chat": chat}, Path(runs), behaviour)
        figure.supylabel("Answers that show the behaviour (%)", size="medium")
        handles, labels = grid[1, 0].get_legend_handles_labels()
        legend = dict(zip(labels, handles, strict=True))
        figure.legend(legend.values(), legend, loc="outside lower center", ncols=3)
        save_figure(figure, out)
