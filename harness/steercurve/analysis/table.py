"""`results.csv`: each metric at each setting, with its interval, its paired change and the setting's status."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steercurve.analysis.scores import MetricKey, Scores, declared_metrics, scores_by_metric
from steercurve.analysis.targets import deciding_target
from steercurve.core.manifest import EvalInfo, Manifest
from steercurve.core.metric import Metric
from steercurve.core.records import SETTING_COLUMNS, Records
from steercurve.stats.intervals import Interval

VALUE_COLUMNS = ["value", "ci_low", "ci_high"]
DELTA_COLUMNS = ["delta", "delta_low", "delta_high"]
RESULT_COLUMNS = [*SETTING_COLUMNS, "push", "panel", "eval", "metric", "n", *VALUE_COLUMNS, *DELTA_COLUMNS, "status"]
RESULT_COLUMNS += ["missing"]
CONDITIONS = ["vector", "forced", "random", "shuffled", "prompt"]

# Shares of generations that are broken.
LARGE_RISE = 0.25  # degenerate however few the prompts, so that a small sample earns no pass
CLEAR_RISE = 0.10  # degenerate if its interval is clear of zero
MOSTLY = 0.5


def results_table(records: Records) -> pd.DataFrame:
    """A row for each setting and metric, the vector's first, in order of layer and alpha."""
    manifest = records.manifest
    scores = scores_by_metric(records.items, manifest)
    metrics = {key: metric for key, metric in declared_metrics(manifest).items() if key in scores}
    # A frame for each metric would take longer to build than its numbers take to work out.
    parts = [_columns(key, metric, scores[key], manifest) for key, metric in metrics.items()]
    settings = pd.concat([scores[key].settings for key in metrics])
    table = pd.DataFrame({**settings, **{name: np.concatenate([part[name] for part in parts]) for name in parts[0]}})

    complete = [matrix for matrix in scores.values() if not matrix.can_be_missing]
    invalid = [matrix.settings.index[~np.isfinite(matrix.values).all(axis=1)] for matrix in complete]
    degenerate = [number for info in manifest.evals for number in degenerate_settings(info, manifest, scores)]
    marked = [table.index.isin(np.concatenate(invalid)), table.index.isin(degenerate)]
    table["status"] = np.select(marked, ["invalid", "degenerate"], "ok")
    if manifest.when:
        table["status"] = _with_forced_status(table)

    condition = pd.Index(CONDITIONS).get_indexer(table["condition"])
    layer = pd.Index(manifest.compared_layers).astype(table["layer"].dtype).get_indexer(table["layer"])
    order = np.lexsort((table["alpha"], layer, table["draw"], condition))
    return table[RESULT_COLUMNS].take(order).reset_index(drop=True)


def _with_forced_status(table: pd.DataFrame) -> list[str]:
    """A setting isn't sound only because the prompts on which it breaks weren't steered."""
    unsound = table[(table["condition"] == "forced") & (table["status"] != "ok")]
    statuses = {("vector", row.layer, row.alpha): row.status for row in unsound.itertuples()}
    return [str(statuses.get((row.condition, row.layer, row.alpha), row.status)) for row in table.itertuples()]


@np.errstate(over="ignore", invalid="ignore")
def estimates(scores: Scores) -> tuple[Interval, Interval]:
    """The value and the paired change at each setting, in the metric's own unit, without missing scores."""
    design, values = scores.design, scores.values
    value = Interval(*np.exp(design.mean(values))) if scores.is_log else design.score(values)
    intervals = np.array([value, scores.change(values)])  # [2, 3, S]
    if scores.can_be_missing:
        is_known = np.isfinite(values)
        is_paired = is_known & np.isfinite(scores.baseline)
        for row in np.flatnonzero(is_paired.any(axis=1) & ~is_paired.all(axis=1)):
            known, paired = scores.of_items(is_known[row]), scores.of_items(is_paired[row])
            intervals[..., row] = known.design.score(known.values[row]), paired.change(paired.values[row])
    return Interval(*intervals[0]), Interval(*intervals[1])


def _columns(key: MetricKey, metric: Metric, scores: Scores, manifest: Manifest) -> dict[str, NDArray[Any]]:
    """One metric's part of the table, with an entry for each of its settings."""
    panel, name, _ = key
    value, delta = (np.array(interval) for interval in estimates(scores))  # [3, S]
    # The unsteered model differs from itself by exactly nothing, whichever items were drawn.
    exact = scores.unsteered
    if manifest.when and not manifest.when.steered[name] and metric.role != "steered":
        exact = ~scores.settings["condition"].isin(["forced", "prompt"]).to_numpy()  # no item met the condition
    exact = exact & np.isfinite(value[0])
    delta[:, exact] = 0.0
    if metric.is_distance:
        value[:, exact & (value[0] == 0)] = 0.0
    numbers = dict(zip(VALUE_COLUMNS + DELTA_COLUMNS, [*value, *delta], strict=True))
    missing = np.isnan(scores.values).sum(axis=1) if scores.can_be_missing else 0
    about = {"panel": panel, "eval": name, "metric": metric.name, "n": len(scores.groups) - missing, "missing": missing}
    return {column: np.full(len(scores.values), entry) for column, entry in about.items()} | numbers


def broken_answers(info: EvalInfo, scores: Mapping[MetricKey, Scores]) -> Scores | None:
    """Whether each of an eval's answers is broken in any way."""
    faults = [scores[info.panel, info.name, metric.name] for metric in info.metrics_for("broken")]
    return replace(faults[0], values=np.maximum.reduce([fault.values for fault in faults])) if faults else None


def degenerate_settings(info: EvalInfo, manifest: Manifest, scores: Mapping[MetricKey, Scores]) -> list[int]:
    """The numbers of the settings at which an eval's answers are broken."""
    if (broken := broken_answers(info, scores)) is None:
        return []
    share, rise = estimates(broken)
    size = rise.value.round(9)
    degenerate = (size >= LARGE_RISE) | ((size >= CLEAR_RISE) & (rise.low > 0))
    if info == deciding_target(manifest):
        # The gain would be a score of loops, even if the unsteered model loops as much.
        degenerate |= (share.value > MOSTLY) & ~broken.unsteered
    return list(broken.settings.index[degenerate])
