"""Under `when`: how much of each eval was steered, and its score as deployed beside that with steering forced on."""

import pandas as pd

from steercurve.analysis.run import AnalysedRun
from steercurve.analysis.verdict import phrases
from steercurve.reporting.measures import PANEL_NAMES, Measure, is_chosen, measures
from steercurve.reporting.tables import Column, Table


def when_table(run: AnalysedRun) -> Table:
    """Empty for a run without `when`. With no setting to judge, it has only the shares."""
    when, judged = run.manifest.when, run.verdict.judged
    if when is None:
        return Table("", [])
    shown = [measure for panel in PANEL_NAMES for measure in measures(run, panel)]
    shares = [f"{when.steered[measure.info.name]} of {measure.info.items}" for measure in shown]
    columns = [Column("", [measure.name for measure in shown], numeric=False), Column("prompts steered", shares)]
    if judged is None:
        return Table("With 'when'", columns)
    columns.append(Column("unsteered", [_unsteered_text(measure) for measure in shown]))
    for condition, heading in (("vector", "with 'when'"), ("forced", "forced on")):
        cells = [_score_text(measure, measure.rows[is_chosen(run, measure.rows, condition)]) for measure in shown]
        columns.append(Column(heading, cells))
    return Table(f"With 'when' and with steering forced on, at {phrases.setting(judged)}", columns)


def _unsteered_text(measure: Measure) -> str:
    return _score_text(measure, measure.rows[measure.rows.alpha == 0]) if measure.in_points else measure.unsteered_text


def _score_text(measure: Measure, rows: pd.DataFrame) -> str:
    """A count of items, or else the change."""
    row = rows.iloc[0]
    if measure.in_points and pd.notna(row.change):
        return f"{round(row.value * row.n)} of {row.n}"
    return measure.text(row.change) + ("" if measure.is_ratio else f" {measure.unit}")
