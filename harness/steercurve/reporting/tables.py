"""Tables for people to read, as plain text cells that the terminal, HTML, Markdown and LaTeX all lay out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, Literal

import numpy as np
import pandas as pd

from steercurve.analysis.run import AnalysedRun
from steercurve.analysis.verdict import phrases
from steercurve.core.layers import LayerLabel
from steercurve.core.setting import Setting
from steercurve.reporting.escaping import escape_latex, escape_markdown, one_line
from steercurve.reporting.measures import (
    Measure,
    alpha_text,
    costs,
    is_at,
    is_chosen,
    measures,
    metric_rows,
    ranked_gain,
    shown_layer,
)
from steercurve.reporting.views import View

Detail = Literal["estimate", "interval", "band"]  # how much is said of each change; each adds to the one before
COST_WORDS = {"inside": "", "outside": "over budget", "unresolved": "cost unresolved"}
PRINTED_WIDTH = 80  # characters that fit across a page, with room left for the columns of faults and status
LIMITS = {
    "budget": "",
    "grid": "never reaches the budget",
    "breakdown": "breaks down first",
    "unmeasured": "cost not measured",
}


@dataclass(frozen=True)
class Column:
    heading: str  # may have two lines
    cells: list[str]
    numeric: bool = True
    starts_group: bool = False  # in print, a wide table may be folded before it


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[Column]

    @classmethod
    def of_text(cls, title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> "Table":
        cells = [[one_line(row[index]) for row in rows] for index in range(len(headings))]
        return cls(title, [Column(*column, numeric=False) for column in zip(headings, cells, strict=True)])

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))

    @property
    def width(self) -> int:
        """In characters, with two between columns."""
        return sum(max(map(len, [*column.heading.splitlines(), *column.cells])) + 2 for column in self.columns) - 2

    def without_blank_columns(self) -> "Table":
        return Table(self.title, [column for column in self.columns if any(column.cells)])

    def markdown(self) -> str:
        headings = [escape_markdown(column.heading) for column in self.columns]
        rule = ["--:" if column.numeric else ":--" for column in self.columns]
        rows = [headings, rule, *(map(escape_markdown, row) for row in self.rows)]
        return f"**{escape_markdown(self.title)}**\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)

    def latex(self) -> str:
        """A `tabular` for the booktabs package."""
        parts = [part._tabular() for part in self._folded()]
        stacked = "\\begin{tabular}{@{}l@{}}\n" + "\\\\ \\addlinespace\n".join(parts) + "\\end{tabular}\n"
        return f"% {escape_latex(self.title)}\n{stacked if len(parts) > 1 else parts[0]}"

    def _folded(self) -> list["Table"]:
        parts = [self.columns[:2]]
        for column in self.columns[2:]:
            if column.starts_group and Table("", [*parts[-1], column]).width > PRINTED_WIDTH:
                parts.append(self.columns[:1])
            parts[-1].append(column)
        return [Table(self.title, part) for part in parts]

    def _tabular(self) -> str:
        headings = [[*column.heading.split("\n"), ""][:2] for column in self.columns]
        head, body = (
            "".join(" & ".join(map(escape_latex, row)) + " \\\\\n" for row in rows if any(row))
            for rows in (zip(*headings, strict=True), self.rows)
        )
        alignment = "".join("r" if column.numeric else "l" for column in self.columns)
        opening = f"\\begin{{tabular}}{{{alignment}}}\n\\toprule\n"
        return f"{opening}{head}\\midrule\n{body}\\bottomrule\n\\end{{tabular}}\n"


def status_words(run: AnalysedRun, layer: LayerLabel) -> dict[float, str]:
    """What to say beside each alpha, in order: that it is broken, chosen or over budget, or else nothing."""
    rows = run.results[is_at(run.results, layer)]
    words, judged = {}, run.verdict.judged
    for row in rows.drop_duplicates("alpha").sort_values("alpha").itertuples():
        setting = Setting(row.layer, row.alpha)
        word = COST_WORDS[run.spending.status(setting)] if row.alpha and run.spending.can_see else ""
        if run.spending.breaks_in_talk(setting):
            word = "breaks in longer talk"
        if judged and (judged.layer, judged.alpha) == setting and not word:
            word = "recommended" if run.verdict.recommends else "judged"
        words[row.alpha] = word if row.status == "ok" else row.status
    return words


def alpha_table(
    run: AnalysedRun, layer: LayerLabel, shown: Sequence[Measure], title: str, detail: Detail = "band"
) -> Table:
    """A row for each alpha, and one for the prompt baseline."""
    words = {alpha_text(alpha): word for alpha, word in status_words(run, layer).items()}
    prompt = run.results.status[run.results.condition == "prompt"]
    if any(len(measure.prompt) for measure in shown):
        words["prompt"] = "" if prompt.iloc[0] == "ok" else prompt.iloc[0]
    columns = [Column("α", list(words))]
    for measure, following in zip(shown, [*shown[1:], None], strict=False):
        rows = pd.concat([measure.at("vector", layer), measure.prompt])
        columns += _change_columns(measure, rows, layer, detail)
        if detail == "band" and measure.budget is not None:
            columns.append(Column("budget's\nbound", [_bound_cell(run, measure, row) for row in rows.itertuples()]))
        if following is None or following.info is not measure.info:
            columns.append(Column(_broken_heading([measure]), _broken_cells(run, measure, rows)))
    # The instruction isn't scored on bare text, which leaves those columns without its row.
    columns = [replace(column, cells=[*column.cells, ""][: len(words)]) for column in columns]
    return Table(title, [*columns, Column("", list(words.values()), numeric=False)]).without_blank_columns()


def _change_columns(measure: Measure, rows: pd.DataFrame, layer: LayerLabel, detail: Detail) -> list[Column]:
    if detail == "estimate":
        return [Column(f"{measure.name}\nΔ {measure.unit}", list(map(measure.text, rows.change)))]
    unsteered = f"unsteered: {measure.unsteered_text}"
    cells = [unsteered if row.alpha == 0 else measure.cell(row) for row in rows.itertuples()]
    band = _band_cells(measure, layer) if detail == "band" else {}
    forced = {row.alpha: measure.cell(row) for row in measure.at("forced", layer).itertuples()}
    return [
        Column(f"{measure.name}\n{measure.label}", cells, starts_group=True),
        Column("forced\non", [forced.get(alpha, "") for alpha in rows.alpha]),
        Column("random\nrange", [band.get(alpha, "") for alpha in rows.alpha]),
    ]


def _bound_cell(run: AnalysedRun, measure: Measure, row: Any) -> str:
    """The budget is judged by one-sided bounds, which are nearer than the ends of the interval beside them."""
    if row.alpha == 0 or row.status != "ok":
        return ""
    costs = run.spending.costs(None if row.condition == "prompt" else Setting(row.layer, row.alpha))
    [cost] = (cost for cost in costs if (cost.eval, cost.metric) == (measure.info.name, measure.metric.name))
    return phrases.deciding_bound(cost).replace("-", "−")


def _probe_cell(run: AnalysedRun, probe: Measure, row: Any) -> str:
    """With the interval by which the verdict says that it moved or didn't."""
    for shift in run.verdict.probes:
        if (shift.eval, shift.metric) == (probe.info.name, probe.metric.name):
            bounds = [
                -np.inf if shift.change.low is None else shift.change.low,
                np.inf if shift.change.high is None else shift.change.high,
            ]
            row = row.copy()
            row[["low", "high"]] = probe.in_display_units(bounds)
    return probe.cell(row)


def probe_table(run: AnalysedRun, probes: Sequence[Measure], layer: LayerLabel, alpha: float) -> Table:
    """A row for each probe, at one setting."""
    rows = [probe.at("vector", layer).query("alpha == @alpha", local_dict={"alpha": alpha}) for probe in probes]
    broken = [_broken_cells(run, probe, row)[0] for probe, row in zip(probes, rows, strict=True)]
    columns = [
        Column("probe", [f"{probe.name} ({probe.unit})" for probe in probes], numeric=False),
        Column("change", [_probe_cell(run, probe, row.iloc[0]) for probe, row in zip(probes, rows, strict=True)]),
        Column("random\nrange", [_band_cells(probe, layer).get(alpha, "") for probe in probes]),
        Column("prompt", ["".join(map(probe.text, probe.prompt.change)) for probe in probes]),
        Column(_broken_heading(probes), broken),
    ]
    title = f"Off-target at layer {layer}, α = {alpha_text(alpha)}, with intervals widened for the number of probes"
    return Table(title, columns).without_blank_columns()


def ranking_table(run: AnalysedRun, ranking: pd.DataFrame) -> Table:
    """Rows of one sign from `rank_layers`."""
    gain = ranked_gain(run)
    rows = list(ranking.itertuples())
    intervals = [gain.in_display_units([row.gain, row.gain_low, row.gain_high]) for row in rows]
    columns = [
        Column("rank", [str(row.rank) for row in rows]),
        Column("layer", [str(row.layer) for row in rows]),
        Column(f"gain ({gain.unit})", [gain.interval_text(*interval) for interval in intervals]),
        Column("at α", [alpha_text(float(f"{row.alpha:.2g}")) for row in rows]),
        Column("d′", [decimal_text(row.d_prime, missing="") for row in rows]),
        Column("ties with\nthe best", [_tie_text(row) for row in rows], numeric=False),
        Column("", [LIMITS[row.limit] for row in rows], numeric=False),
    ]
    return Table(f"Layers by {ranking_basis(run, ranking)}", columns).without_blank_columns()


def _tie_text(row: Any) -> str:
    if row.limit == "grid" and row.rank > 1:
        return "unresolved"
    return "yes" if row.tied else "no"


def ranking_basis(run: AnalysedRun, ranking: pd.DataFrame) -> str:
    side = "α > 0" if ranking.sign.iloc[0] > 0 else "α < 0"
    if ranking.cost.isna().all():
        return f"gain at the last sound {side}"
    return f"gain at {100 * run.manifest.budget.perplexity:+g}% perplexity, {side}"


def summary_table(views: Sequence[View]) -> Table:
    """Each run at the setting that its verdict names, with a row for each target and capability score."""
    targets = _summary_cells(views, [measures(view.run, "target") for view in views])
    capabilities = _summary_cells(views, [costs(view.run) for view in views])
    rows = []
    for view, own_targets, own_capabilities in zip(views, targets, capabilities, strict=True):
        verdict = view.run.verdict
        alpha = alpha_text(verdict.judged.alpha) if verdict.judged else ""
        about = [view.name, verdict.verdict, str(shown_layer(view.run)), alpha]
        for target, capability in zip_longest(own_targets, own_capabilities, fillvalue=("", "")):
            rows.append([*about, *target, *capability])
            about = [""] * len(about)  # only a run's first row names it
    headings = ["run", "verdict", "layer", "α", "target", "target change", "capability", "capability cost"]
    title = "Each run at the setting that its verdict is about, on all items"
    return Table.of_text(title, headings, rows).without_blank_columns()


def _summary_cells(views: Sequence[View], shown: Sequence[list[Measure]]) -> list[list[tuple[str, str]]]:
    """For each run, its measures' names and changes. Where all have one name, it is left out."""
    names_differ = len({measure.name for own in shown for measure in own}) > 1
    cells = []
    for view, own in zip(views, shown, strict=True):
        changes = [(measure.name if names_differ else "", _chosen_cell(view.run, measure)) for measure in own]
        cells.append(changes or [("", "not measured")])
    return cells


def _chosen_cell(run: AnalysedRun, measure: Measure) -> str:
    if run.verdict.judged is None:
        return ""
    chosen, forced = (measure.rows[is_chosen(run, measure.rows, condition)] for condition in ("vector", "forced"))
    cell = measure.cell(chosen.iloc[0]) + ("" if measure.is_ratio else f" {measure.unit}")
    return f"{cell} (forced on: {measure.text(forced.change.iloc[0])})" if len(forced) else cell


def summary_numbers(views: Sequence[View]) -> pd.DataFrame:
    """Each run's rows of the results table at the setting that its verdict names."""
    chosen = {}
    for view in views:
        rows = view.run.results
        forced = rows[is_chosen(view.run, rows, "forced")].set_index(["eval", "metric"])["delta"]
        rows = rows[is_chosen(view.run, rows)]
        if len(forced):
            rows = rows.join(forced.rename("forced_delta"), on=["eval", "metric"])
        chosen[view.name] = rows.assign(verdict=view.run.verdict.verdict)
    return pd.concat(chosen, names=["run"]).reset_index("run").drop(columns=["condition", "draw"])


def _band_cells(measure: Measure, layer: LayerLabel) -> dict[float, str]:
    return {
        alpha: f"{measure.text(low)} to {measure.text(high)}" for alpha, low, high in measure.band(layer).itertuples()
    }


def _broken_heading(shown: Sequence[Measure]) -> str:
    faults = (fault for measure in shown for fault in measure.info.metrics_for("broken"))
    return ",\n".join(dict.fromkeys(fault.label or fault.name for fault in faults))


def _broken_cells(run: AnalysedRun, measure: Measure, rows: pd.DataFrame) -> list[str]:
    """For each row, the shares of answers that are broken in each way; blank for an eval with no answers."""
    settings = rows[["condition", "draw", "layer", "alpha"]]
    faults = measure.info.metrics_for("broken")
    shares = [settings.merge(metric_rows(run, measure.info, fault), how="left").value for fault in faults]
    return [", ".join(decimal_text(share[row], form=".0%") for share in shares) for row in range(len(rows))]


def decimal_text(number: float | None, missing: str = "n/a", form: str = "z.2f") -> str:
    return missing if pd.isna(number) else format(number, form).replace("-", "−")
