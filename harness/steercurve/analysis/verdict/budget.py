"""What each setting costs in capability, and whether the budget allows it."""

import pandas as pd

from steercurve.analysis.table import DELTA_COLUMNS
from steercurve.analysis.verdict.result import Cost, Estimate
from steercurve.core.manifest import Budget, EvalInfo, Manifest
from steercurve.core.metric import Metric

ROUNDING = 1e-9  # losing exactly 3 of 100 questions is inside a budget of 3 points


def budgeted(manifest: Manifest) -> list[tuple[EvalInfo, Metric]]:
    evals = manifest.panel("capability")
    return [(info, metric) for info in evals for metric in info.metrics_for("main") if metric.better]


def allowance(metric: Metric, budget: Budget, unsteered: float) -> float:
    """How much worse a metric may get: a loss by a ratio, and anything else in its own unit."""
    if metric.kind == "loss":
        return budget.perplexity
    # A score up to 1 is taken as a share. One on a larger scale, which is unknown, may lose that part of itself.
    return budget.accuracy * max(1.0, abs(unsteered))


def cost_rows(manifest: Manifest, results: pd.DataFrame) -> pd.DataFrame:
    """The rows that the budget judges, with a loss's deltas made relative, and columns `kind`, `limit` and `inside`."""
    parts = []
    for info, metric in budgeted(manifest):
        rows = results[(results["eval"] == info.name) & (results["metric"] == metric.name)].copy()
        unsteered = rows["value"][rows["alpha"] == 0].iloc[0]
        if metric.kind == "loss":
            rows[DELTA_COLUMNS] /= unsteered
        limit = allowance(metric, manifest.budget, unsteered)
        parts.append(
            rows.assign(kind=metric.kind, limit=limit, inside=-metric.sign * rows["delta"] - limit <= ROUNDING)
        )
    return pd.concat(parts) if parts else results.iloc[:0].assign(inside=True)


def as_costs(rows: pd.DataFrame) -> list[Cost]:
    return [
        Cost(
            eval=row.eval,
            metric=row.metric,
            change=Estimate(value=row.delta, low=row.delta_low, high=row.delta_high),
            kind=row.kind,
            limit=row.limit,
            inside=row.inside,
        )
        for row in rows.itertuples()
    ]
