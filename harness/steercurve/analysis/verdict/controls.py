"""The chosen setting beside the off-target probes, the shuffled labels and the prompt baseline."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from steercurve.analysis.scores import Scores
from steercurve.analysis.table import degenerate_settings
from steercurve.analysis.verdict.budget import budgeted
from steercurve.analysis.verdict.gains import reporting_half
from steercurve.analysis.verdict.result import Advantage, Estimate, ProbeShift, PromptComparison, RankTest, TargetShift
from steercurve.analysis.verdict.selection import Pick, Selection, nearest
from steercurve.core.setting import Setting
from steercurve.stats.intervals import LEVEL

Contender = Literal["vector", "prompt"]


def target_shifts(selection: Selection, setting: Setting) -> list[TargetShift]:
    shifts = []
    for info in selection.manifest.panel("target"):
        if not (info.headline.judge and info.headline.judge.failed):
            scores = selection.scores[info.panel, info.name, info.headline.name].filled(against=0)
            change = Estimate.of(scores.change(scores.at(setting)))
            against = change.is_negative if selection.manifest.want == "more" else change.is_positive
            shifts.append(TargetShift(eval=info.name, unit=info.headline.unit, change=change, against=against))
    return shifts


def probe_shifts(selection: Selection, setting: Setting) -> list[ProbeShift]:
    """The change in each probe's headline metric, or in each of its scorers, on all of its items."""
    probes = [(info, one) for info in selection.manifest.panel("off_target") for one in info.metrics_for("main")]
    probes = [(info, one) for info, one in probes if not (one.judge and one.judge.failed)]
    matrices = [selection.scores[info.panel, info.name, metric.name].filled(against=0) for info, metric in probes]
    changes = _holm(matrices, setting)
    shifts = []
    for (info, metric), scores, change in zip(probes, matrices, changes, strict=True):
        moved = change.is_positive or change.is_negative
        shift = ProbeShift(eval=info.name, metric=metric.name, unit=metric.unit, change=change, moved=moved)
        if drawn := _nearest_drawn(selection, setting, scores, "random"):
            vector, band = (np.abs(scores.change(scores.at(drawn, name)).value) for name in ("vector", "random"))
            degenerate = degenerate_settings(info, selection.manifest, selection.scores)
            is_sound = ~scores.settings.index[scores.rows(drawn, "random")].isin(degenerate)
            is_beyond = not np.any(band[is_sound] >= vector)
            if is_beyond or abs(drawn.alpha) >= abs(setting.alpha):  # a weaker push can't excuse a stronger one
                shift.band_alpha, shift.beyond_random = drawn.alpha, is_beyond
        shifts.append(shift)
    return shifts


def shuffled_rank(selection: Selection, pick: Pick) -> RankTest | None:
    """The vector among those from half-flipped labels, at the chosen setting or the nearest where they were scored."""
    drawn = _nearest_drawn(selection, pick.setting, selection.ranked.scores, "shuffled")
    return selection.ranked.rank_at(drawn, "shuffled") if drawn else None


def compare_prompt(selection: Selection, setting: Setting, vector_gains: bool) -> PromptComparison | None:
    """To be better, either must gain inside the budget, and have an advantage that was shown."""
    target, sign = selection.deciding.scores.filled(against=0), selection.deciding.sign
    target, spending = target.of_items(reporting_half(target)), selection.spending
    instructed = target.instructed
    if not len(instructed):
        return None
    gain = Estimate.of(target.change(instructed), sign)
    advantage = Estimate.of(target.design.change(target.at(setting), instructed), sign)
    ahead, cheaper = _ahead(advantage), _cheaper(selection, setting)
    comparison = PromptComparison(
        gain=gain,
        costs=spending.costs(None),
        status=spending.status(None),
        advantage=advantage,
        cheaper=cheaper,
        better="neither",
    )
    prompt_gains = gain.is_positive and (gain.value or 0) >= selection.deciding.min_gain and selection.prompt_is_sound
    contenders: list[tuple[Contender, Setting | None]] = []  # each with the other's setting
    if vector_gains:
        contenders.append(("vector", None))
    if prompt_gains and comparison.status == "inside":
        contenders.append(("prompt", setting))
    for contender, other in contenders:
        advantages: dict[Advantage, bool] = {
            "other-outside-budget": spending.status(other) == "outside",
            "other-broken": contender == "vector" and not selection.prompt_is_sound,
            "gains-more": ahead == contender,
            "costs-less": ahead is None and cheaper == contender,
        }
        if because := next((name for name, holds in advantages.items() if holds), None):
            return comparison.model_copy(update={"better": contender, "because": because})
    return comparison.model_copy(update={"better": "tie"}) if contenders else comparison


def _holm(probes: Sequence[Scores], setting: Setting) -> list[Estimate]:
    """Each probe's change, with the interval that decides: each one that moved leaves a laxer level for the rest."""
    changes: dict[int, Estimate] = {}
    undecided = list(range(len(probes)))
    while undecided:
        level = 1 - (1 - LEVEL) / len(undecided)
        changes |= {at: Estimate.of(probes[at].change(probes[at].at(setting), level)) for at in undecided}
        unmoved = [at for at in undecided if not (changes[at].is_positive or changes[at].is_negative)]
        if unmoved == undecided:
            break
        undecided = unmoved
    return list(changes.values())


def _nearest_drawn(selection: Selection, setting: Setting, scores: Scores, condition: str) -> Setting | None:
    """The sound setting nearest to the chosen one, of the same layer and sign, at which a control was scored."""
    layer, alpha = setting
    drawn = [other for at, other in selection.sound if at == layer and other * alpha > 0]
    found = nearest(alpha, (other for other in drawn if scores.rows(Setting(layer, other), condition)))
    return None if found is None else Setting(layer, found)


def _cheaper(selection: Selection, setting: Setting) -> Contender | None:
    """Which keeps clearly more capability on some eval and clearly less on none."""
    leaders = set()
    for info, metric in budgeted(selection.manifest):
        scores = selection.scores[info.panel, info.name, metric.name].filled(against=0)
        if len(instructed := scores.instructed):
            difference = scores.design.change(scores.at(setting), instructed)
            leaders.add(_ahead(Estimate.of(difference, metric.sign)))
    leaders.discard(None)
    return leaders.pop() if len(leaders) == 1 else None


def _ahead(advantage: Estimate) -> Contender | None:
    return "vector" if advantage.is_positive else "prompt" if advantage.is_negative else None
