"""The chosen setting beside the off-target probes, the shuffled labels and the prompt baseline."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from steercurve.analysis.scores import Scores
from steercurve.analysis.table import degenerate_settings
from steercurve.analysis.verdict.budget import budgeted
from steercurve.analysis.verdict.gains import reporting_half
from steercurve.analysis.verdict.result import Estimate, ProbeShift, PromptComparison, RankTest, TargetShift
from steercurve.analysis.verdict.selection import Pick, Selection, nearest
from steercurve.core.setting import Setting
from steercurve.stats.intervals import LEVEL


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
    moved = _holm(matrices, setting)
    shifts = []
    for position, ((info, metric), scores) in enumerate(zip(probes, matrices, strict=True)):
        change = Estimate.of(scores.change(scores.at(setting)))
        shift = ProbeShift(eval=info.name, metric=metric.name, unit=metric.unit, change=change, moved=position in moved)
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
    """Hold the instruction to the vector's budget. Inside it the clearly larger gain wins, then the clearly cheaper."""
    target, sign = selection.deciding.scores.filled(against=0), selection.deciding.sign
    target = target.of_items(reporting_half(target))
    instructed = target.instructed
    if not len(instructed):
        return None
    gain, costs = Estimate.of(target.change(instructed), sign), selection.spending.costs(None)
    advantage = Estimate.of(target.design.change(target.at(setting), instructed), sign)
    cheaper = _cheaper(selection, setting)
    prompt_gains = gain.is_positive and selection.prompt_is_sound and selection.spending.status(None) != "outside"
    better: Literal["vector", "prompt", "tie", "neither"] = "neither"
    if vector_gains and prompt_gains:
        better = _ahead(advantage) or cheaper or "tie"
    elif vector_gains or prompt_gains:
        better = "vector" if vector_gains else "prompt"
    return PromptComparison(gain=gain, costs=costs, advantage=advantage, cheaper=cheaper, better=better)


def _holm(probes: Sequence[Scores], setting: Setting) -> set[int]:
    """The positions of the probes that moved: each one found leaves a laxer level for the rest."""
    moved: set[int] = set()
    while rest := set(range(len(probes))) - moved:
        level = 1 - (1 - LEVEL) / len(rest)
        changes = {position: probes[position].change(probes[position].at(setting), level) for position in rest}
        found = {position for position, change in changes.items() if change.low > 0 or change.high < 0}
        if not found:
            break
        moved |= found
    return moved


def _nearest_drawn(selection: Selection, setting: Setting, scores: Scores, condition: str) -> Setting | None:
    """The sound setting nearest to the chosen one, of the same layer and sign, at which a control was scored."""
    layer, alpha = setting
    drawn = [other for at, other in selection.sound if at == layer and other * alpha > 0]
    found = nearest(alpha, (other for other in drawn if scores.rows(Setting(layer, other), condition)))
    return None if found is None else Setting(layer, found)


def _cheaper(selection: Selection, setting: Setting) -> Literal["vector", "prompt"] | None:
    """Which keeps clearly more capability on some eval and clearly less on none."""
    leaders = set()
    for info, metric in budgeted(selection.manifest):
        scores = selection.scores[info.panel, info.name, metric.name].filled(against=0)
        if len(instructed := scores.instructed):
            difference = scores.design.change(scores.at(setting), instructed)
            leaders.add(_ahead(Estimate.of(difference, metric.sign)))
    leaders.discard(None)
    return leaders.pop() if len(leaders) == 1 else None


def _ahead(advantage: Estimate) -> Literal["vector", "prompt"] | None:
    return "vector" if advantage.is_positive else "prompt" if advantage.is_negative else None
