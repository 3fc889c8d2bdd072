"""The conclusion of a sweep: which of the six claims its evidence supports, and at which setting."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from steercurve.analysis.scores import scores_by_metric
from steercurve.analysis.targets import deciding_target
from steercurve.analysis.verdict import evidence
from steercurve.analysis.verdict.findings import findings, not_measured
from steercurve.analysis.verdict.result import (
    RECOMMENDING,
    FailedTest,
    JudgedSetting,
    Outcome,
    RankTest,
    Reason,
    UsableRange,
    Verdict,
)
from steercurve.analysis.verdict.selection import Pick, Selection
from steercurve.analysis.verdict.summary import summarise
from steercurve.core.layers import Layers
from steercurve.core.records import Records
from steercurve.core.setting import Setting
from steercurve.stats.gate import MIN_PAIRS

SIGNIFICANT = 0.05
NEAR_MISS = 0.10  # a p value that more random directions might yet bring down
RANK_ROUNDS = 4  # the most rounds of random directions; the test may stop after any of them
DETECTABLE = 1 + ndtri(0.8) / ndtri(0.975)  # half-widths of a 95% interval, for a power of 80%


class Draws(NamedTuple):
    """Random directions that a verdict needs scored on one eval."""

    eval: str
    draws: int
    settings: list[Setting]


def needed_draws(records: Records, results: pd.DataFrame) -> list[Draws]:
    """The next round of them. They could only count against a claim, so none are needed once there is none to make."""
    manifest = records.manifest
    if not deciding_target(manifest):
        return []
    selection = Selection(manifest, scores_by_metric(records.items, manifest), results)
    picks = [pick for pick in selection.picks() if pick.is_gain]
    if not picks:
        return []
    rank = selection.rank(picks[0].setting)
    total = manifest.rank_draws
    drawn = rank.draws if rank and rank.draws > manifest.band_draws else 0
    if rank and drawn and (rank.matched + 1) / (total + 1) > NEAR_MISS:  # no further draw could save the vector
        return []
    more = min(total, max(drawn, manifest.band_draws) + math.ceil(total / RANK_ROUNDS))
    ranking = [Draws(selection.ranked.info.name, more, selection.candidates)]
    band = [Draws(pick.gains.info.name, selection.band_draws, [pick.setting]) for pick in picks]
    if manifest.band_draws >= total:  # the band has every direction, so there is one round
        return ranking + band
    return ranking if drawn < total else band


def needed_talk(records: Records, results: pd.DataFrame) -> Setting | None:
    """The setting that would be recommended if it held up in longer talk, unless that is known already."""
    manifest = records.manifest
    if not manifest.talk or not deciding_target(manifest):
        return None
    selection = Selection(manifest, scores_by_metric(records.items, manifest), results)
    if not selection.wanted:
        return None
    _, reason, pick = _decide(selection)
    return pick.setting if reason == "no-talk" else None


def conclude(records: Records, results: pd.DataFrame) -> Verdict:
    manifest = records.manifest
    scores = scores_by_metric(records.items, manifest)
    verdict = Verdict(verdict="inconclusive", reason="judge-failed" if manifest.panel("target") else "no-target")
    if deciding_target(manifest):
        selection = Selection(manifest, scores, results)
        if selection.wanted:
            verdict = _with_evidence(selection, *_decide(selection), records)
        elif not any(alpha * manifest.wanted_sign > 0 for alpha in manifest.alphas):
            verdict.reason = "no-wanted-alpha"
        else:
            verdict.reason = "nothing-sound" if selection.unsteered_is_valid else "invalid-baseline"
    verdict.not_measured = not_measured(manifest)
    verdict.findings = findings(manifest, scores, results, verdict)
    verdict.summary = summarise(verdict, manifest)
    return verdict


def _decide(selection: Selection) -> tuple[Outcome, Reason, Pick]:
    """A chat model's setting is recommended only once it has been tried in longer talk."""
    outcome, reason, pick = _first_claim(selection)
    talk = selection.spending.talk
    if reason in RECOMMENDING and selection.manifest.talk and not (talk and talk.at(pick.setting)):
        return "inconclusive", "no-talk", pick
    return outcome, reason, pick


def _first_claim(selection: Selection) -> tuple[Outcome, Reason, Pick]:
    deciding, status = selection.deciding, selection.spending.status
    doubts = {pick: _doubt(selection, pick) for pick in selection.picks() if pick.is_gain}
    shown = {(pick.gains, status(pick.setting)): pick for pick, doubt in doubts.items() if doubt is None}
    inside, unresolved, outside = (shown.get((deciding, cost)) for cost in ("inside", "unresolved", "outside"))
    if inside and deciding is not selection.likelihood:
        return "works", "passed", inside
    labelling = selection.manifest.labelling
    if labelling and labelling.sweep_command and (unchecked := next(iter(doubts), None)) and doubts[unchecked]:
        return "inconclusive", "no-random", unchecked  # labels showed a gain whose controls were never scored
    if outside and not inside:
        breaks = selection.spending.breaks_in_talk(outside.setting)
        # An unresolved cost leaves hope, but not at a stronger push than one that has broken down already.
        if not unresolved or (breaks and _is_stronger(unresolved.setting, outside.setting)):
            return "too-costly", "breaks-in-talk" if breaks else "over-budget", outside
    worst = Pick(deciding, min(selection.wanted, key=deciding.to_choose_by))
    gains = map(deciding.overall, selection.wanted)
    if deciding.loses(worst.setting) and not any(map(deciding.matters, gains)):
        return "wrong-way", "loss", worst
    likely = selection.likelihood_pick
    if likely and likely in shown.values():
        return "likelihood-only", "text-unmeasured" if likely.gains is deciding else "text-unconfirmed", likely
    # More items could only ever recommend a setting that the budget allows.
    best = selection.pick(deciding, "inside") or selection.pick(deciding)
    assert best is not None
    can_rule_out = _sees_behaviour(selection) and not _is_rarely_steered(selection)
    if can_rule_out and max(map(deciding.at_most, selection.wanted)) < deciding.min_gain:
        return "no-effect", "no-gain", best
    closest = next(iter(doubts), best)
    return "inconclusive", _shortfall(selection, closest), closest


def _is_stronger(setting: Setting, other: Setting) -> bool:
    return setting.layer == other.layer and abs(setting.alpha) > abs(other.alpha)


def _sees_behaviour(selection: Selection) -> bool:
    """That a judge marks no answer shows nothing, unless it has recognised known examples."""
    test = selection.deciding.info.headline.judge
    return test is None or test.can_rule_out


def _is_rarely_steered(selection: Selection) -> bool:
    """Whether `when` leaves most of the target alone, which dilutes any gain."""
    when, info = selection.manifest.when, selection.deciding.info
    return when is not None and 2 * when.steered[info.name] < info.items


def _shortfall(selection: Selection, pick: Pick) -> Reason:
    """The first test that a pick fails, where it supports no claim."""
    if not pick.is_gain and _is_rarely_steered(selection):
        return "rarely-steered"
    if not pick.is_gain:
        return "too-few-items" if _sees_behaviour(selection) else "judge-unproven"
    return _doubt(selection, pick) or ("cost-unresolved" if selection.spending.can_see else "no-budget")


def _text_test(selection: Selection) -> FailedTest:
    """The test that the text's strongest claim fails. It has a claim, since the likelihood has a setting."""
    picks = [pick for pick in selection.picks() if pick.gains is selection.deciding]
    pick = next((pick for pick in picks if pick.is_gain), picks[0])
    return FailedTest(
        layer=pick.setting.layer,
        alpha=pick.setting.alpha,
        reason=_shortfall(selection, pick),
        gain=pick.gains.reported(pick.setting),
        groups=pick.gains.reporting.design.groups,
    )


def _doubt(selection: Selection, pick: Pick) -> Reason | None:
    """The first control that a gain doesn't pass."""
    setting = pick.setting
    rank = selection.rank(setting)
    band = pick.gains.rank_at(setting, "random")
    shuffled = evidence.shuffled_rank(selection, setting)
    failed_p_values = [test.p for test in (rank, band) if test and test.matched and test.p > SIGNIFICANT]
    opposite = selection.opposite(setting)
    mirrors = [gains.mirror(setting, opposite) for gains in (selection.ranked, pick.gains)] if opposite else []
    swept = selection.manifest.settings
    has_both_signs = any(layer == setting.layer and alpha * setting.alpha < 0 for layer, alpha in swept)
    doubts: dict[Reason, bool] = {
        "like-random": max(failed_p_values, default=0) > NEAR_MISS,
        "near-random": bool(failed_p_values),
        "damage": any(mirror.change.is_positive and not mirror.half_difference.is_positive for mirror in mirrors),
        "sign-unclear": bool(mirrors) and not mirrors[0].half_difference.is_positive,
        "no-sound-mirror": has_both_signs and not mirrors,
        "unstable": not _is_stable(selection, Layers.of(setting.layer)),
        "like-shuffled": shuffled is not None and shuffled.matched > 0 and shuffled.p > SIGNIFICANT,
        "no-random": rank is None or rank.p > SIGNIFICANT or band is None or _lacks_draws(selection, band),
    }
    return next((reason for reason, holds in doubts.items() if holds), None)


def _lacks_draws(selection: Selection, band: RankTest) -> bool:
    return selection.manifest.vector.is_trained and band.draws < selection.band_draws


def _is_stable(selection: Selection, blocks: Layers) -> bool:
    """Whether the blocks passed the gate. A vector whose pairs aren't known has none to pass."""
    vector = selection.manifest.vector
    enough_pairs = vector.pairs is None or vector.pairs >= MIN_PAIRS
    return enough_pairs and all(gate.passed for block, gate in vector.gates.items() if block in blocks)


def _with_evidence(selection: Selection, outcome: Outcome, reason: Reason, pick: Pick, records: Records) -> Verdict:
    manifest, deciding = selection.manifest, selection.deciding
    gains, setting = pick.gains, pick.setting
    gain = gains.reported(setting)
    opposite = selection.opposite(setting)
    is_inside = selection.spending.status(setting) == "inside"
    is_recommended = outcome in ("works", "likelihood-only") or (reason == "no-random" and is_inside)
    best = selection.pick(deciding, "inside" if outcome == "too-costly" else None)
    return Verdict(
        verdict=outcome,
        reason=reason,
        layer=setting.layer if is_recommended else None,
        alpha=setting.alpha if is_recommended else None,
        judged=JudgedSetting(layer=setting.layer, alpha=setting.alpha),
        eval=gains.info.name,
        unit=gains.info.headline.unit,
        gain=gain,
        min_gain=deciding.min_gain,
        at_most=max(map(deciding.at_most, selection.wanted)),
        reported_items=len(gains.reporting.groups),
        detectable=np.inf if gain.low is None or gain.high is None else DETECTABLE * (gain.high - gain.low) / 2,
        answers=evidence.tally(deciding, setting),
        answers_elsewhere=evidence.tally(deciding, best.setting) if best and best.setting != setting else None,
        text_test=_text_test(selection) if reason == "text-unconfirmed" else None,
        examples=evidence.examples(deciding, setting, records.samples),
        targets=evidence.target_shifts(selection, setting),
        costs=selection.spending.costs(setting),
        conditional_costs=selection.spending.conditional_costs(setting),
        talk=selection.spending.talk,
        random=selection.rank(setting) if pick.is_gain else None,
        ranked_on=selection.ranked.info.name,
        band=gains.rank_at(setting, "random"),
        shuffled=evidence.shuffled_rank(selection, setting),
        mirror=selection.ranked.mirror(setting, opposite) if opposite else None,
        probes=evidence.probe_shifts(selection, setting),
        forced_probes=evidence.probe_shifts(selection, setting, "forced") if manifest.when else [],
        prompt=evidence.compare_prompt(selection, setting, vector_gains=is_recommended and gains is deciding),
        reliability=evidence.reliability(selection, setting.layer),
        usable=[
            # Where the verdict is against the wanted direction, a clear gain there is not usable.
            selection.usable(pick, layer, sign)
            if is_recommended or sign != manifest.wanted_sign
            else UsableRange(layer=layer, sign=sign)
            for layer in manifest.layers
            for sign in (manifest.wanted_sign, -manifest.wanted_sign)
        ],
    )
