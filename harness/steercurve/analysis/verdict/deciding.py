"""The conclusion of a sweep: whether the vector works, at which setting, and why or why not."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from steercurve.analysis.verdict.budget import budgeted
from steercurve.analysis.verdict.controls import compare_prompt, probe_shifts, shuffled_rank
from steercurve.analysis.verdict.findings import findings, has_nothing_to_lose, not_measured
from steercurve.analysis.verdict.reliability import reliability
from steercurve.analysis.verdict.result import Estimate, JudgedSetting, Outcome, Reason, UsableRange, Verdict
from steercurve.analysis.verdict.selection import Selection
from steercurve.analysis.verdict.summary import summarise
from steercurve.core.layers import Layers
from steercurve.core.records import Records
from steercurve.core.setting import Setting
from steercurve.stats.gate import MIN_PAIRS
from steercurve.stats.intervals import is_yes_no

SIGNIFICANT = 0.05
NEAR_MISS = 0.10
# Independent items in the reporting half.
MIN_GROUPS = 5
MIN_GROUPS_TO_DISMISS = 10
SMALL_GAIN = 0.5  # standard deviations of the unsteered scores
DETECTABLE = 1 + ndtri(0.8) / ndtri(0.975)  # half-widths of a 95% interval, for a power of 80%

OUTCOMES: dict[Reason, Outcome] = {
    "passed": "works",
    "over-budget": "too-costly",
    "no-gain": "no-effect",
    "like-random": "no-effect",
    "damage": "no-effect",
}


def candidate_settings(records: Records, results: pd.DataFrame) -> list[Setting]:
    """The (layer, alpha) among which directions choose, and so at which the rank test's draws must be scored."""
    if not records.manifest.panel("target"):
        return []
    selection = Selection(records, results)
    return selection.settings + selection.forfeited if selection.settings else []


def conclude(records: Records, results: pd.DataFrame) -> Verdict:
    manifest = records.manifest
    if manifest.panel("target"):
        selection = Selection(records, results)
        verdict = _judge_chosen(selection, results) if selection.settings else _nothing_to_choose(selection)
        verdict.usable = _usable(selection, verdict.verdict)
    else:
        verdict = Verdict(verdict="inconclusive", reason="no-target")
    verdict.not_measured = not_measured(manifest)
    verdict.findings = findings(manifest, results, verdict)
    verdict.summary = summarise(verdict, manifest)
    return verdict


def _nothing_to_choose(selection: Selection) -> Verdict:
    reason: Reason = "nothing-sound" if selection.unsteered_is_valid else "invalid-baseline"
    if not any(alpha * selection.manifest.wanted_sign > 0 for alpha in selection.manifest.alphas):
        reason = "no-wanted-alpha"
    return Verdict(verdict="inconclusive", reason=reason)


def _judge_chosen(selection: Selection, results: pd.DataFrame) -> Verdict:
    layer, alpha = selection.chosen
    gain = selection.gain(selection.chosen)
    verdict = Verdict(
        verdict="inconclusive",
        reason="too-few-items",
        judged=JudgedSetting(layer=layer, alpha=alpha),
        gain=gain,
        reported_items=len(selection.reporting.groups),
        detectable=None if gain.low is None or gain.high is None else DETECTABLE * (gain.high - gain.low) / 2,
        costs=selection.costs(selection.chosen),
        random=selection.rank("random", selection.settings, selection.forfeited),
        shuffled=shuffled_rank(selection),
        mirror=selection.mirror(),
        probes=probe_shifts(selection),
        reliability=reliability(selection),
    )
    groups = selection.reporting.design.groups
    reason = _against(selection, verdict, gain) or _doubt(selection, verdict, results) or "passed"
    outcome = OUTCOMES.get(reason, "inconclusive")
    if groups >= (MIN_GROUPS_TO_DISMISS if outcome == "no-effect" else MIN_GROUPS):
        verdict.verdict, verdict.reason = outcome, reason
    if verdict.reason in ("passed", "no-random"):
        verdict.layer, verdict.alpha = layer, alpha
    dismissed = verdict.verdict == "no-effect" or selection.chosen in selection.over_budget
    verdict.prompt = compare_prompt(selection, vector_gains=gain.is_positive and not dismissed)
    return verdict


def _against(selection: Selection, verdict: Verdict, gain: Estimate) -> Reason | None:
    """Evidence against the chosen setting."""
    rank, mirror = verdict.random, verdict.mirror
    if not gain.is_positive:
        promising = selection.chosen in selection.clear and (rank is None or not rank.matched)
        small = gain.high is not None and gain.high <= max(_small_gain(selection), (rank and rank.best) or 0)
        return "no-gain" if small and not promising else "too-few-items"
    if rank and rank.matched and rank.p > SIGNIFICANT:
        return "near-random" if rank.p <= NEAR_MISS else "like-random"
    if mirror and mirror.change.is_positive and not mirror.half_difference.is_positive:
        return "damage"
    return "over-budget" if selection.chosen in selection.over_budget else None


def _doubt(selection: Selection, verdict: Verdict, results: pd.DataFrame) -> Reason | None:
    """The first thing that `works` needs and the sweep doesn't show."""
    manifest, mirror = selection.manifest, verdict.mirror
    doubts: dict[Reason, bool] = {
        "sign-unclear": mirror is not None and not mirror.half_difference.is_positive,
        "no-sound-mirror": mirror is None and min(manifest.alphas) < 0 < max(manifest.alphas),
        "unstable": not _is_stable(selection),
        "like-shuffled": verdict.shuffled is not None
        and verdict.shuffled.matched > 0
        and verdict.shuffled.p > SIGNIFICANT,
        "no-budget": all(has_nothing_to_lose(info, metric, results) for info, metric in budgeted(manifest)),
        "no-random": verdict.random is None or verdict.random.p > SIGNIFICANT,
    }
    return next((reason for reason, holds in doubts.items() if holds), None)


def _small_gain(selection: Selection) -> float:
    """A gain that is small beside the differences between items. A yes/no score's spread is taken as a fair coin's."""
    target = selection.target
    if is_yes_no(target.values[np.isfinite(target.values)]):
        return SMALL_GAIN * 0.5
    return SMALL_GAIN * float(np.std(np.exp(target.baseline) if target.is_log else target.baseline))


def _is_stable(selection: Selection) -> bool:
    """Whether the chosen blocks passed the gate. A vector whose pairs aren't known has none to pass."""
    vector, blocks = selection.manifest.vector, Layers.of(selection.chosen.layer)
    if vector.pairs is not None and vector.pairs < MIN_PAIRS:
        return False
    return all(gate.passed for block, gate in vector.gates.items() if block in blocks)


def _usable(selection: Selection, outcome: Outcome) -> list[UsableRange]:
    """Each layer's ranges. Where the verdict is against the wanted direction, a clear gain there is not usable."""
    dismissed, wanted = outcome in ("no-effect", "too-costly"), selection.manifest.wanted_sign
    return [
        UsableRange(layer=layer, sign=sign) if dismissed and sign == wanted else selection.usable(layer, sign)
        for layer in selection.manifest.layers
        for sign in (wanted, -wanted)
    ]
