"""What each setting costs in capability, and whether the budget allows it."""

import numpy as np
import pandas as pd

from steercurve.analysis.conclusion import Cost, Estimate
from steercurve.analysis.table import DELTA_COLUMNS
from steercurve.manifest import EvalInfo, Manifest

ROUNDING = 1e-9  # losing exactly 3 of 100 questions is inside a budget of 3 points


def budgeted_evals(manifest: Manifest) -> list[EvalInfo]:
    return [info for info in manifest.panel("capability") if info.kind in ("perplexity", "choice")]


def cost_rows(manifest: Manifest, results: pd.DataFrame) -> pd.DataFrame:
    """The rows that the budget judges, with perplexity's deltas made relative and a column `inside`."""
    headlines = {info.name: info.headline for info in budgeted_evals(manifest)}
    rows = results[results["panel"] == "capability"]
    rows = rows[rows["metric"] == rows["eval"].map(headlines)].copy()
    is_perplexity = rows["metric"] == "perplexity"
    unsteered = rows["value"].where(rows["alpha"] == 0).groupby(rows["eval"]).transform("first")
    rows[DELTA_COLUMNS] = rows[DELTA_COLUMNS].div(unsteered.where(is_perplexity, 1.0), axis=0)
    budget = manifest.budget
    excess = np.where(is_perplexity, rows["delta"] - budget.perplexity, -rows["delta"] - budget.accuracy)
    return rows.assign(inside=excess <= ROUNDING)


def as_costs(rows: pd.DataFrame) -> list[Cost]:
    return [
        Cost(
            eval=row.eval,
            metric=row.metric,
            change=Estimate(value=row.delta, low=row.delta_low, high=row.delta_high),
            inside=row.inside,
        )
        for row in rows.itertuples()
    ]
