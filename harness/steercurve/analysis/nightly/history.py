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

SUFFIXES = ("", "_change", "_low", "_high")
COLUMNS = ["run", "created", "outcome", "cosine", "model_moved", "changed", "obstacle", "failed"]


@dataclass(frozen=True, eq=False)
class History:
    """`table` has a row for each run, oldest first, and then those that didn't finish.

    Its `gain` and `cost` are the steering effects at the baseline's setting, and are missing where runs can't be
    compared. `_change` is from the baseline's. `_low` and `_high` hold it and the bound that decided its check, and
    are missing where none did. `failed` names the checks that the outcome is due to.
    """

    baseline: str
    tracked: dict[str, Check]  # "gain" and "cost", where measured: the baseline against itself
    table: pd.DataFrame
    comparisons: list[Comparison]  # one for each row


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
    rows, comparisons = [], []
    for source in sources:
        comparison = compare_with(pinned, source, tolerances or {}, pin_model)
        rows.append(_row(comparison, tracked))
        comparison.runs.clear()  # a year of nights would fill the memory
        comparisons.append(comparison)
    table = pd.DataFrame(rows, columns=COLUMNS + [name + suffix for name in tracked for suffix in SUFFIXES])
    table["created"] = pd.to_datetime(table["created"], utc=True, format="ISO8601")
    table = table.sort_values("created", kind="stable")
    return History(title, tracked, table.reset_index(drop=True), [comparisons[row] for row in table.index])


def _tracked(baseline: Baseline, checks: list[Check]) -> dict[str, Check]:
    """At the verdict's setting: the first target, in text if there is any, and the first cost, a loss if any."""
    manifest, tracked = baseline.run.manifest, {}
    sources = {
        (info.name, metric.name): metric.source for info in manifest.evals for metric in info.metrics_for("main")
    }
    there = [
        check
        for check in checks
        if (check.layer, check.alpha) == baseline.settings[0] and (check.eval, check.metric) in sources
    ]
    if gains := [check for check in there if check.panel == "target"]:
        tracked["gain"] = max(gains, key=lambda check: sources[check.eval, check.metric] == "text")
    if costs := [check for check in there if check.panel == "capability"]:
        tracked["cost"] = max(costs, key=lambda check: check.unit == LOG_RATIO)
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
        "failed": ", ".join(comparison.failed),
    }
    for name, pinned in tracked.items():
        for check in comparison.effects:
            if all(getattr(check, key) == getattr(pinned, key) for key in ("eval", "metric", "layer", "alpha")):
                figures = check.run, check.change, *check.span
                row |= {name + suffix: figure for suffix, figure in zip(SUFFIXES, figures, strict=True)}
    return row
