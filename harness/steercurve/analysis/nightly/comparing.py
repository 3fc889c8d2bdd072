"""The regression gate: a run against a pinned baseline, item by item."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from steercurve.analysis.nightly import pairing
from steercurve.analysis.nightly.checks import MetricChecks, standard_error
from steercurve.analysis.nightly.pairing import PairedScores
from steercurve.analysis.nightly.result import BrokenSetting, Check, Comparison, MovedItem
from steercurve.analysis.nightly.tolerance import Tolerances, check_tolerances, is_judged
from steercurve.analysis.run import AnalysedRun
from steercurve.analysis.table import results_table
from steercurve.analysis.verdict.result import UsableRange
from steercurve.core.errors import InputError, UnfinishedRunError
from steercurve.core.files import typed_path
from steercurve.core.layers import LayerLabel
from steercurve.core.manifest import EvalInfo, Manifest
from steercurve.core.metric import Metric
from steercurve.core.records import Records
from steercurve.core.setting import Setting
from steercurve.core.vector import Floats
from steercurve.formats.attempts import failed_attempt
from steercurve.formats.run_folder import record_path

RunSource = AnalysedRun | str | Path

# The chance that noise alone makes any check clear. It leaves as much for "can't tell", within one night in a hundred.
FAMILY_ERROR = 0.005
AGREEMENT = 1e-3  # between two computations of a score in float32
LOOP_ERRORS = 2  # standard errors by which the share of broken texts may rise on noise alone
MOVED_ITEMS = 5


def compare(
    baseline: RunSource, run: RunSource, tolerances: Tolerances | None = None, pin_model: bool = False
) -> Comparison:
    """Judge a run, or a run folder, against a baseline.

    `tolerances` maps a panel, eval, metric or "eval.metric" to a number in the metric's unit, or to a percentage
    such as "15%". With `pin_model`, a move of the unsteered model is a regression too.
    """
    comparison = Comparison(outcome="cannot-tell", baseline=_name(baseline), run=_name(run), runs={})
    for role, source in (("baseline", baseline), ("run", run)):
        try:
            finished = finished_run(source)
            if finished.folder and (attempt := failed_attempt(finished.folder)):
                raise UnfinishedRunError(attempt)
            comparison.runs[role] = finished
        except UnfinishedRunError as error:
            comparison.obstacles.append(str(error))
    if not comparison.obstacles:
        check_tolerances(tolerances or {}, comparison.runs["baseline"].manifest)
        _compare_finished(comparison, tolerances or {}, pin_model)
        if comparison.outcome != "pass" and (obstacle := pairing.other_rules(comparison)):
            kept = {name: getattr(comparison, name) for name in ("baseline", "run", "runs", "differences", "cosines")}
            return Comparison(outcome="cannot-tell", obstacles=[*comparison.obstacles, obstacle], **kept)
    return comparison


def finished_run(source: RunSource) -> AnalysedRun:
    if isinstance(source, AnalysedRun):
        return source
    folder = typed_path(source)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; give the folder that a sweep wrote with --out")
    if not all(record_path(folder, name).exists() for name in ("manifest.json", "items.parquet")):
        raise UnfinishedRunError(f"{folder} holds no finished run; repeat its sweep command")
    return AnalysedRun.load(folder)


def judged_settings(baseline: AnalysedRun) -> list[Setting]:
    """The baseline's usable ranges, or all its sound settings where it has none."""
    statuses = _statuses(baseline.results)
    sound = [
        Setting(layer, alpha)
        for (layer, alpha), status in statuses.items()
        if alpha and status == "ok" and statuses[Setting(layer, 0)] == "ok"
    ]
    usable = [setting for setting in sound if any(_covers(span, *setting) for span in baseline.verdict.usable)]
    return usable or sound


def _covers(span: UsableRange, layer: LayerLabel, alpha: float) -> bool:
    if span.layer != layer or span.start is None or span.end is None:
        return False
    return min(span.start, span.end) <= alpha <= max(span.start, span.end)


def _name(source: RunSource) -> str:
    name = (source.folder or source.manifest.name) if isinstance(source, AnalysedRun) else source
    return str(name)


def _compare_finished(comparison: Comparison, tolerances: Tolerances, pin_model: bool) -> None:
    baseline, run = comparison.runs["baseline"], comparison.runs["run"]
    comparison.differences = pairing.differences(baseline.manifest, run.manifest)
    comparison.cosines = pairing.cosines(baseline.records, run.records)
    before, after = (pairing.common_part(each.records, baseline.manifest) for each in (baseline, run))
    comparison.obstacles = [*pairing.obstacles(baseline.records, run.records)] or [*pairing.unpaired(before, after)]
    settings = judged_settings(baseline)
    if not settings:
        comparison.obstacles.append("every setting of the baseline is invalid or degenerate; pin another baseline")
    if comparison.obstacles:
        return

    pairs = pairing.pair_scores(before, after)
    comparison.noisy = _is_noisy(baseline.manifest, run.manifest, pairs)
    comparison.broken = list(_newly_broken(after, pairs, settings, comparison.noisy))
    judged = [pair for pair in pairs if is_judged(pair.info, pair.metric, tolerances)]
    pair_of = {(pair.info.name, pair.metric.name): pair for pair in pairs}
    for pair, share in zip(judged, _error_shares(judged, baseline.manifest), strict=True):
        level = 1 - FAMILY_ERROR * share / (len(settings) + pin_model)
        steady = pair_of[pair.info.name, pair.metric.smooth or pair.metric.name]
        is_headline = _is_headline(pair.info, pair.metric, baseline.manifest, comparison.noisy)
        effect = baseline.manifest.effect
        checks = MetricChecks(pair, steady, settings, tolerances, level, is_headline, comparison.noisy, effect)
        comparison.effects += checks.of_effects()
        comparison.unsteered += checks.of_unsteered("regressed" if pin_model else "moved")

    statuses = {check.status for check in comparison.failures}
    if comparison.broken or "regressed" in statuses:
        comparison.outcome = "regressed"
    elif not statuses:
        comparison.outcome = "pass"
    for check in _worst_checks(comparison):
        comparison.moved_items += _moved_items(check, pair_of[check.eval, check.metric], baseline, run)


def _error_shares(judged: list[PairedScores], manifest: Manifest) -> Floats:
    """The gain has as much as all other metrics together, so that adding probes doesn't blunt its check."""
    gains = [(info, info.headline) for info in manifest.panel("target")[:1]]
    weights = np.array([max(len(judged) - 1, 1) if (pair.info, pair.metric) in gains else 1 for pair in judged])
    return np.asarray(weights / weights.sum())


def _statuses(results: pd.DataFrame) -> dict[Setting, str]:
    rows = results[results["condition"] == "vector"]
    return dict(zip(map(Setting, rows["layer"].tolist(), rows["alpha"].tolist()), rows["status"], strict=True))


def _is_headline(info: EvalInfo, metric: Metric, manifest: Manifest, noisy: bool) -> bool:
    """Whether a change that can't be confirmed withholds a pass."""
    if metric.source == "text":
        # The least change rewrites greedy texts, so their scores count only where they define the gain.
        return metric == info.headline and [info] == manifest.panel("target")[:1]
    # Probes are many, short and two-sided, so noise often takes one of them past its tolerance.
    return metric == info.headline and not (noisy and info.panel == "off_target")


def _is_noisy(baseline: Manifest, run: Manifest, pairs: list[PairedScores]) -> bool:
    """Whether the same model gives other scores when the batches change, as it does in half precision."""
    same_model = (baseline.model.weights, baseline.model.tokenizer) == (run.model.weights, run.model.tokenizer)
    # The cache serves the same unsteered scores again, so these alone don't show the steered ones' rounding.
    rounds = {baseline.model.dtype, run.model.dtype} != {"float32"}
    moved = any(np.any(np.abs(pair.run.baseline - pair.baseline.baseline) > AGREEMENT) for pair in pairs)
    differ = any(not np.array_equal(pair.run.values, pair.baseline.values, equal_nan=True) for pair in pairs)
    return same_model and (moved or (rounds and differ))


def _newly_broken(
    run: Records, pairs: list[PairedScores], settings: list[Setting], noisy: bool
) -> Iterator[BrokenSetting]:
    faults = [(pair.info.name, pair.metric.name) for pair in pairs if pair.metric.role == "broken"]
    flags = run.items[pd.MultiIndex.from_frame(run.items[["eval", "metric"]]).isin(faults)] if faults else []
    statuses = _statuses(results_table(replace(run, items=flags))) if faults else {}
    for layer, alpha in [Setting(settings[0][0], 0.0), *settings]:
        if not all(np.isfinite(pair.run.at(Setting(layer, alpha))).all() for pair in pairs):
            yield BrokenSetting(layer=layer, alpha=alpha, status="invalid")
        elif statuses.get(Setting(layer, alpha)) == "degenerate" and (
            not noisy or _broke_clearly(pairs, Setting(layer, alpha))
        ):
            yield BrokenSetting(layer=layer, alpha=alpha, status="degenerate")


def _broke_clearly(pairs: list[PairedScores], setting: Setting) -> bool:
    """One more loop can tip a setting over the line, and noise can cause one."""
    flags = [pair for pair in pairs if pair.metric.role == "broken"]
    rises = [(pair.run.at(setting) - pair.baseline.at(setting))[0] for pair in flags]
    return any(rise.mean() > LOOP_ERRORS * standard_error(rise) for rise in rises)


def _worst_checks(comparison: Comparison) -> list[Check]:
    """The largest change of each eval that withholds a pass, or else of the first eval."""
    failures = [check for check in comparison.failures if check.alpha is not None]
    checks = failures or [check for check in comparison.effects if check.eval == comparison.effects[0].eval]
    return [
        max((check for check in checks if check.eval == name), key=lambda check: abs(check.change))
        for name in dict.fromkeys(check.eval for check in checks)
    ]


def _moved_items(check: Check, pair: PairedScores, baseline: AnalysedRun, run: AnalysedRun) -> Iterator[MovedItem]:
    assert check.layer is not None and check.alpha is not None
    [before], [after] = pair.effects([Setting(check.layer, check.alpha)])
    sizes = np.abs(after - before)
    old, new = _generations(baseline, check), _generations(run, check)
    for column in np.argsort(-sizes, kind="stable")[: min(MOVED_ITEMS, int(np.sum(sizes > AGREEMENT)))]:
        item, item_in_run = pair.rows[column].tolist()
        yield MovedItem(
            **check.model_dump(include={"eval", "metric", "unit", "layer", "alpha"}),
            item=item,
            baseline=before[column],
            run=after[column],
            prompt=old["prompt"].get(item),
            baseline_text=old["text"].get(item),
            run_text=new["text"].get(item_in_run),
        )


def _generations(run: AnalysedRun, check: Check) -> pd.DataFrame:
    """The samples of a check's eval and setting, by item."""
    rows = run.samples
    rows = rows[(rows["condition"] == "vector") & (rows["eval"] == check.eval) & (rows["alpha"] == check.alpha)]
    return rows[rows["layer"].astype(str) == str(check.layer)].set_index("item")
