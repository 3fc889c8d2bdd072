"""Many runs over time, each against one pinned baseline."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from steercurve.analysis.nightly.comparing import RunSource, compare, finished_run
from steercurve.analysis.nightly.result import Check, Comparison
from steercurve.analysis.nightly.tolerance import Tolerances
from steercurve.analysis.run import AnalysedRun
from steercurve.core.errors import InputError
from steercurve.core.layers import LayerLabel, Layers
from steercurve.core.manifest import EvalInfo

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
    pinned = finished_run(sources[0] if baseline is None else baseline)
    title = str(pinned.folder or pinned.manifest.name)
    bare = AnalysedRun(pinned.records)  # a failed attempt in the baseline's folder is told in each row
    itself = compare(bare, bare, tolerances)
    if itself.obstacles:
        raise InputError(f"{title}: {itself.obstacles[0]}")
    tracked = _tracked(pinned, itself.effects)
    rows = [_row(compare(pinned, source, tolerances, pin_model), tracked) for source in sources]
    table = pd.DataFrame(rows, columns=COLUMNS + [name + suffix for name in tracked for suffix in FIGURES])
    table["created"] = pd.to_datetime(table["created"], utc=True, format="ISO8601")
    return History(title, tracked, table.sort_values("created", kind="stable", ignore_index=True))


def _tracked(baseline: AnalysedRun, checks: list[Check]) -> dict[str, Check]:
    """At the recommended setting, or else at the judged one with the largest effect in the wanted direction."""
    manifest, verdict = baseline.manifest, baseline.verdict
    costs = sorted(manifest.panel("capability"), key=lambda info: info.headline.kind != "loss")
    evals = {name: infos[0] for name, infos in (("gain", manifest.panel("target")), ("cost", costs)) if infos}
    if not evals:
        raise InputError(f"{manifest.name} has no target or capability eval, so it has no gain or cost to follow")
    listed = {name: _headline_checks(info, checks) for name, info in evals.items()}
    first, sign = next(iter(listed.values())), manifest.wanted_sign
    setting = (verdict.layer, verdict.alpha)
    if setting not in first:
        setting = max(first, key=lambda each: (sign * (each[1] or 0) > 0, abs(first[each].baseline)))
    return {name: at[setting] for name, at in listed.items()}


def _headline_checks(info: EvalInfo, checks: list[Check]) -> dict[tuple[LayerLabel | None, float | None], Check]:
    key = info.name, info.headline.name
    return {(each.layer, each.alpha): each for each in checks if (each.eval, each.metric) == key}


def _row(comparison: Comparison, tracked: dict[str, Check]) -> dict[str, Any]:
    run = comparison.runs.get("run")
    blocks = Layers.of(str(next(iter(tracked.values())).layer))
    row = {
        "run": comparison.run,
        "created": run.manifest.created if run else None,
        "outcome": comparison.outcome,
        "cosine": min((value for block, value in comparison.cosines.items() if block in blocks), default=None),
        "model_moved": any(check.status != "ok" for check in comparison.unsteered),
        "changed": ", ".join(difference.name for difference in comparison.differences),
        "obstacle": "; ".join(comparison.obstacles),
    }
    for name, pinned in tracked.items():
        for check in comparison.effects:
            if all(getattr(check, key) == getattr(pinned, key) for key in ("eval", "metric", "layer", "alpha")):
                row |= {name + suffix: getattr(check, field) for suffix, field in FIGURES.items()}
    return row
