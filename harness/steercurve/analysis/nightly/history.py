"""Many runs over time, each against one pinned baseline."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from steercurve.analysis.nightly.comparing import Baseline, RunSource, compare_with, finished_run, judge
from steercurve.analysis.nightly.result import LOG_RATIO, Check, Comparison
from steercurve.analysis.nightly.tolerance import Tolerances
from steercurve.analysis.run import AnalysedRun
from steercurve.core.errors import InputError
from steercurve.core.layers import Layers

FIGURES = {"": "run", "_change": "change", "_low": "low", "_high": "high"}  # column suffix -> field of a check
COLUMNS = ["run", "created", "outcome", "cosine", "model_moved", "changed", "obstacle"]


@dataclass(frozen=True, eq=False)
class History:
    """`table` has a row for each run, oldest first, and then those that didn't finish.

    Its `gain` and `cost` are the steering effects at the baseline's setting. `_change` is from the baseline's,
    with the interval `_low` to `_high` that `compare` judged. They are missing where runs can't be compared.
    """

    baseline: str
    tracked: dict[str, Check]  # "gain" and "cost", where measured: the baseline against itself
    table: pd.DataFrame


def history(
    runs: RunSource | Iterable[RunSource],
    baseline: RunSource | None = None,
    tolerances: Tolerances | None = None,
    pin_model: bool = False,
) -> History:
    """Compare each run with the baseline, which by default is the first one given."""
    sources = [runs] if isinstance(runs, AnalysedRun | str | Path) else list(runs)
    if not sources:
        raise InputError("no runs were given; list at least one run folder")
    pinned = Baseline(finished_run(sources[0] if baseline is None else baseline), names_items=False)
    title = str(pinned.run.folder or pinned.run.manifest.name)
    itself = Comparison(outcome="cannot-tell", baseline=title, run=title, runs={"run": pinned.run})
    judge(itself, pinned, tolerances or {}, pin_model=False)
    if itself.obstacles:
        raise InputError(f"{title}: {itself.obstacles[0]}")
    tracked = _tracked(pinned, itself.effects)
    rows = [_row(compare_with(pinned, source, tolerances or {}, pin_model), tracked) for source in sources]
    table = pd.DataFrame(rows, columns=COLUMNS + [name + suffix for name in tracked for suffix in FIGURES])
    table["created"] = pd.to_datetime(table["created"], utc=True, format="ISO8601")
    return History(title, tracked, table.sort_values("created", kind="stable", ignore_index=True))


def _tracked(baseline: Baseline, checks: list[Check]) -> dict[str, Check]:
    """At the verdict's setting: the first target, in text if there is any, and the first cost, a loss if any."""
    manifest, tracked = baseline.run.manifest, {}
    metrics = {(info.name, one.name): one for info in manifest.evals for one in info.metrics_for("main")}
    there = [
        one for one in checks if (one.layer, one.alpha) == baseline.settings[0] and (one.eval, one.metric) in metrics
    ]
    if gains := [one for one in there if one.panel == "target"]:
        tracked["gain"] = max(gains, key=lambda one: metrics[one.eval, one.metric].source == "text")
    if costs := [one for one in there if one.panel == "capability"]:
        tracked["cost"] = max(costs, key=lambda one: one.unit == LOG_RATIO)
    if not tracked:
        raise InputError(f"{manifest.name} has no target or capability eval, so it has no gain or cost to follow")
    return tracked


def _row(comparison: Comparison, tracked: dict[str, Check]) -> dict[str, Any]:
    run = comparison.runs.get("run")
    blocks = Layers.of(str(next(iter(tracked.values())).layer))
    row = {
        "run": comparison.run,
        "created": run.manifest.created if run else None,
        "outcome": comparison.outcome,
        "cosine": min((value for block, value in comparison.cosines.items() if block in blocks), default=None),
        "model_moved": any(check.status not in ("ok", "unclear") for check in comparison.unsteered),
        "changed": ", ".join(difference.name for difference in comparison.differences),
        "obstacle": "; ".join(comparison.obstacles),
    }
    for name, pinned in tracked.items():
        for check in comparison.effects:
            if all(getattr(check, key) == getattr(pinned, key) for key in ("eval", "metric", "layer", "alpha")):
                row |= {name + suffix: getattr(check, field) for suffix, field in FIGURES.items()}
    return row
