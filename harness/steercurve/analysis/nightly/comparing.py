"""The regression gate: a run against a pinned baseline, item by item."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from steercurve.analysis.nightly import inputs
from steercurve.analysis.nightly.checks import MetricChecks
from steercurve.analysis.nightly.pairing import AGREEMENT, Layout, PairedScores, Pairing
from steercurve.analysis.nightly.result import BrokenSetting, Check, Comparison, MovedItem
from steercurve.analysis.nightly.tolerance import Tolerances, check_tolerances, is_judged, tolerance_of
from steercurve.analysis.run import AnalysedRun
from steercurve.analysis.table import results_table
from steercurve.core.errors import InputError, UnfinishedRunError
from steercurve.core.files import typed_path
from steercurve.core.metric import STEERED_SHARE
from steercurve.core.setting import Setting
from steercurve.core.vector import Floats
from steercurve.formats.attempts import failed_attempt
from steercurve.formats.run_folder import record_path
from steercurve.stats.intervals import ONE_SIDED

RunSource = AnalysedRun | str | Path

FAMILY_ERROR = 0.02  # the chance that noise alone makes any check clear
ROUNDING_RATIO = 3  # how much further than the unsteered scores rounding may move the steering effects
LOOP_ERRORS = 2  # standard errors by which the share of broken texts may rise on noise alone
MOVED_ITEMS = 5


class Baseline:
    """What every night needs of a pinned run, worked out once."""

    def __init__(self, run: AnalysedRun, names_items: bool = True) -> None:
        self.run, self.layout = run, Layout(run.records)
        self.names_items = names_items  # whether comparisons list the items that moved most

    @cached_property
    def settings(self) -> list[Setting]:
        """The verdict's, then the usable ranges, or all sound settings where there are none."""
        verdict, statuses = self.run.verdict, _statuses(self.run.results)
        manifest = self.run.manifest
        sound = [
            setting
            for setting in manifest.settings
            if setting.alpha and statuses[setting] == statuses[Setting(setting.layer, 0)] == "ok"
        ]
        sound.sort(key=lambda setting: -manifest.wanted_sign * setting.alpha)
        spans = [(span.layer, sorted([span.start, span.end])) for span in verdict.usable if span.start and span.end]
        usable = [
            setting
            for setting in sound
            if any(setting.layer == layer and low <= setting.alpha <= high for layer, (low, high) in spans)
        ]
        named = [Setting(verdict.judged.layer, verdict.judged.alpha)] if verdict.judged else []
        named += [setting for setting in sound if setting == (verdict.layer, verdict.alpha)]
        return list(dict.fromkeys([*named, *(usable or sound)]))


def compare(
    baseline: RunSource, run: RunSource, tolerances: Tolerances | None = None, pin_model: bool = False
) -> Comparison:
    """Judge a run, or a run folder, against a baseline.

    `tolerances` maps a panel, eval, metric or "eval.metric" to a number in the metric's unit, or to a percentage
    such as "15%". With `pin_model`, a move of the unsteered model is a regression too.
    """
    return compare_with(baseline, run, tolerances or {}, pin_model)


def compare_with(baseline: RunSource | Baseline, run: RunSource, tolerances: Tolerances, pin_model: bool) -> Comparison:
    pinned = None
    if isinstance(baseline, Baseline):
        pinned, baseline = baseline, baseline.run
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
        judge(comparison, pinned or Baseline(comparison.runs["baseline"]), tolerances, pin_model)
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


def _name(source: RunSource) -> str:
    name = (source.folder or source.manifest.name) if isinstance(source, AnalysedRun) else source
    return str(name)


def judge(comparison: Comparison, pinned: Baseline, tolerances: Tolerances, pin_model: bool) -> None:
    """Fill in a comparison of two finished runs."""
    baseline, run, settings = pinned.run, comparison.runs["run"], pinned.settings
    check_tolerances(tolerances, baseline.manifest)
    comparison.differences = inputs.differences(baseline.manifest, run.manifest)
    comparison.cosines = inputs.cosines(baseline.vector, run.vector)
    pairing = Pairing(pinned.layout, run.records)
    comparison.obstacles = [*inputs.obstacles(baseline.manifest, run.manifest)] or [*pairing.obstacles()]
    if not settings:
        comparison.obstacles.append("every setting of the baseline is invalid or degenerate; pin another baseline")
    pairs = [] if comparison.obstacles else pairing.pairs()
    if baseline.manifest.scoring_rules != run.manifest.scoring_rules:
        comparison.obstacles += _disagreements(pairs, settings)
    if comparison.obstacles:
        comparison.obstacles += inputs.remedies(baseline.manifest, run.manifest)
        return

    judged = [pair for pair in pairs if is_judged(pair.info, pair.metric, tolerances)]
    comparison.skipped = [
        f"{pair.info.name}.{pair.metric.name} decides nothing, as its judge failed its test"
        for pair in judged
        if not inputs.decides(pair.metric)
    ]
    judged = [pair for pair in judged if inputs.decides(pair.metric)]
    same_steering = inputs.same_steering(comparison.differences, comparison.cosines)
    # No likelihood shows what a changed input did to decoding, so text gets the benefit of the doubt less readily.
    same_inputs = {"likelihood": same_steering, "text": same_steering and inputs.only_device(comparison.differences)}
    # [1 + S, N] for each metric. A window's mean is rounded less than its tokens are.
    moves = [
        np.array([pair.changes(setting) for setting in (None, *settings)]) * np.sqrt(pair.baseline.weights)
        for pair in judged
        if pair.is_continuous
    ]
    in_half_precision = {baseline.manifest.model.dtype, run.manifest.model.dtype} != {"float32"}
    comparison.noisy = same_steering and _is_rounding(moves, in_half_precision)
    # Noise reaches every likelihood. Where one is untouched, a change in another metric isn't the luck of many tests.
    is_confined = any(np.abs(move).max() <= AGREEMENT for move in moves)
    level = ONE_SIDED if is_confined else 1 - FAMILY_ERROR / max(len(judged) * len(settings), 1)
    targets = [pair for pair in judged if pair.info.panel == "target"]
    anchor = max(targets, key=lambda pair: pair.is_continuous, default=None)

    for pair in judged:
        scores = np.vstack([pair.baseline.baseline, *map(pair.baseline.at, settings)])
        tolerance = tolerance_of(pair.info, pair.metric, scores, tolerances)
        is_same = same_inputs[pair.metric.source]
        checks = MetricChecks(pair, baseline.manifest, tolerance, level, is_same, comparison.noisy and is_same)
        found = (checks.of_effect(setting, is_anchor=pair is anchor and setting == settings[0]) for setting in settings)
        comparison.effects += filter(None, found)
        comparison.unsteered += filter(None, [checks.of_unsteered(pin_model)])
    comparison.broken = list(_newly_broken(pairing, pairs, settings, same_inputs["text"], comparison.noisy))

    statuses = {check.status for check in comparison.failures}
    if comparison.broken or "regressed" in statuses:
        comparison.outcome = "regressed"
    elif not comparison.effects:
        comparison.obstacles.append("the baseline has no score that can decide; renew it with a judge that works")
    elif not statuses:
        comparison.outcome = "pass"
    if pinned.names_items:
        pair_of = {(pair.info.name, pair.metric.name): pair for pair in pairs}
        for check in _worst_checks(comparison):
            comparison.moved_items += _moved_items(check, pair_of[check.eval, check.metric], baseline, run)


def _disagreements(pairs: list[PairedScores], settings: list[Setting]) -> Iterator[str]:
    """Under other rules of scoring, no margin or near tie tells a change in the rules from one in the steering."""
    names = [f"{pair.info.name}.{pair.metric.name}" for pair in pairs if not all(map(pair.agrees, (None, *settings)))]
    if names:
        yield f"some scores differ from the baseline's: {', '.join(names)}"


def _is_rounding(moves: list[Floats], in_half_precision: bool) -> bool:
    """Whether the likelihoods moved, and the steering effects about as far as the unsteered scores."""
    if not moves:
        return False
    sizes = np.sqrt(np.mean(np.hstack(moves) ** 2, axis=1))
    # The cache may serve the same unsteered scores again, and then they don't show the rounding.
    explained = sizes.max() <= ROUNDING_RATIO * sizes[0] if sizes[0] else in_half_precision
    return bool(explained and sizes.max() > AGREEMENT)


def _statuses(results: pd.DataFrame) -> dict[Setting, str]:
    rows = results[results["condition"] == "vector"]
    return dict(zip(map(Setting, rows["layer"].tolist(), rows["alpha"].tolist()), rows["status"], strict=True))


def _newly_broken(
    pairing: Pairing, pairs: list[PairedScores], settings: list[Setting], same_inputs: bool, noisy: bool
) -> Iterator[BrokenSetting]:
    statuses: dict[Setting, str] = {}
    faults = [pair for pair in pairs if pair.metric.role == "broken"]
    for setting in [Setting(settings[0].layer, 0.0), *settings]:
        rises = [np.nan_to_num(pair.run.at(setting) - pair.baseline.at(setting))[0] for pair in faults]
        if not all(pair.is_valid(setting) for pair in pairs):
            yield BrokenSetting(layer=setting.layer, alpha=setting.alpha, status="invalid")
        elif any(_is_beyond_chance(rise, same_inputs, noisy) for rise in rises):
            statuses = statuses or _statuses(results_table(pairing.records()))
            if statuses[setting] == "degenerate":
                yield BrokenSetting(layer=setting.layer, alpha=setting.alpha, status="degenerate")


def _is_beyond_chance(rise: Floats, same_inputs: bool, noisy: bool) -> bool:
    """One more loop can tip a setting over the line, and a near tie or rounding can cause one. `rise` is by item."""
    if not same_inputs:
        return bool(rise.any())
    return bool(rise.sum() > (LOOP_ERRORS * rise.std() * np.sqrt(len(rise)) if noisy else 1))


def _worst_checks(comparison: Comparison) -> list[Check]:
    """The largest change of each eval that the outcome is due to, or else of the first eval."""
    failures = [check for check in comparison.failures if check.alpha is not None]
    checks = [check for check in failures if check.status == failures[0].status]
    checks = checks or [check for check in comparison.effects if check.eval == comparison.effects[0].eval]
    return [
        max((check for check in checks if check.eval == name), key=lambda check: abs(check.change))
        for name in dict.fromkeys(check.eval for check in checks)
    ]


def _moved_items(check: Check, pair: PairedScores, baseline: AnalysedRun, run: AnalysedRun) -> Iterator[MovedItem]:
    """Those that moved the way the check did come first, since they explain it."""
    assert check.layer is not None and check.alpha is not None
    setting = Setting(check.layer, check.alpha)
    (before, after), changes = pair.values(setting), pair.changes(setting)
    old, new = _generations(baseline, check), _generations(run, check)
    # The night's, since a baseline from an earlier release has none.
    openings = next(info.openings for info in run.manifest.evals if info.name == check.eval)
    moved = np.flatnonzero(np.abs(changes) > AGREEMENT)
    for column in sorted(moved, key=lambda at: (changes[at] * check.change < 0, -abs(changes[at])))[:MOVED_ITEMS]:
        item, item_in_run = pair.rows[column].tolist()
        yield MovedItem(
            **check.model_dump(include={"eval", "metric", "unit", "kind", "layer", "alpha"}),
            item=item,
            baseline=before[column],
            run=after[column],
            baseline_scores=(pair.baseline.baseline[column], pair.baseline.at(setting)[0, column]),
            run_scores=(pair.run.baseline[column], pair.run.at(setting)[0, column]),
            prompt=old["prompt"].get(item, openings.get(item_in_run)),
            baseline_text=old["text"].get(item),
            run_text=new["text"].get(item_in_run),
        )


def _generations(run: AnalysedRun, check: Check) -> pd.DataFrame:
    """The samples of a check's eval and setting, by item."""
    is_forced = run.manifest.when and check.panel == "capability" and check.metric != STEERED_SHARE.name
    rows = run.samples[run.samples["condition"] == ("forced" if is_forced else "vector")]
    rows = rows[(rows["eval"] == check.eval) & (rows["alpha"] == check.alpha)]
    return rows[rows["layer"].astype(str) == str(check.layer)].set_index("item")
