"""The chosen setting beside the off-target probes, the shuffled labels and the prompt baseline."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from steercurve.analysis.scores import Scores
from steercurve.analysis.verdict.budget import budgeted
from steercurve.analysis.verdict.result import Estimate, ProbeShift, PromptComparison, RankTest
from steercurve.analysis.verdict.selection import Selection, nearest
from steercurve.core.setting import Setting
from steercurve.core.vector import Floats
from steercurve.stats.intervals import LEVEL


def probe_shifts(selection: Selection) -> list[ProbeShift]:
    """The change in each probe's headline metric, or in each of its scorers, on all of its items."""
    probes = [(info, one) for info in selection.manifest.panel("off_target") for one in info.metrics_for("main")]
    matrices = [selection.scores[info.panel, info.name, metric.name] for info, metric in probes]
    moved = _holm(matrices, selection.chosen)
    shifts = []
    for position, ((info, metric), scores) in enumerate(zip(probes, matrices, strict=True)):
        change = Estimate.of(scores.change(scores.at(selection.chosen)))
        shift = ProbeShift(eval=info.name, metric=metric.name, unit=metric.unit, change=change, moved=position in moved)
        if drawn := _nearest_drawn(selection, scores, "random"):
            vector, band = (np.abs(scores.change(scores.at(drawn, name)).value) for name in ("vector", "random"))
            is_sound = ~selection.is_degenerate(info, scores)[scores.rows(drawn, "random")]
            shift.band_alpha, shift.beyond_random = drawn[1], not np.any(band[is_sound] >= vector)
        shifts.append(shift)
    return shifts


def shuffled_rank(selection: Selection) -> RankTest | None:
    """The vector among those from half-flipped labels, at the chosen setting or the nearest where they were scored."""
    drawn = _nearest_drawn(selection, selection.target, "shuffled")
    return selection.rank("shuffled", [drawn]) if drawn else None


def compare_prompt(selection: Selection, vector_gains: bool) -> PromptComparison | None:
    """Hold the instruction to the vector's budget. Inside it the clearly larger gain wins, then the clearly cheaper."""
    target = selection.reporting
    instructed = _instructed(target)
    if not len(instructed):
        return None
    gain, costs = Estimate.of(target.change(instructed), selection.sign), selection.costs(None)
    advantage = Estimate.of(target.design.change(target.at(selection.chosen), instructed), selection.sign)
    cheaper = _cheaper(selection)
    prompt_gains = gain.is_positive and selection.prompt_is_sound and all(cost.inside for cost in costs)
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


def _nearest_drawn(selection: Selection, scores: Scores, condition: str) -> Setting | None:
    """The sound setting nearest to the chosen one, of the same layer and sign, at which a control was scored."""
    layer, alpha = selection.chosen
    drawn = [other for at, other in selection.sound if at == layer and other * alpha > 0]
    found = nearest(alpha, (other for other in drawn if scores.rows(Setting(layer, other), condition)))
    return None if found is None else Setting(layer, found)


def _instructed(scores: Scores) -> Floats:
    return np.asarray(scores.values[scores.settings["condition"] == "prompt"])


def _cheaper(selection: Selection) -> Literal["vector", "prompt"] | None:
    """Which keeps clearly more capability on some eval and clearly less on none."""
    leaders = set()
    for info, metric in budgeted(selection.manifest):
        scores = selection.scores[info.panel, info.name, metric.name]
        if len(instructed := _instructed(scores)):
            difference = scores.design.change(scores.at(selection.chosen), instructed)
            leaders.add(_ahead(Estimate.of(difference, metric.sign)))
    leaders.discard(None)
    return leaders.pop() if len(leaders) == 1 else None


def _ahead(advantage: Estimate) -> Literal["vector", "prompt"] | None:
    return "vector" if advantage.is_positive else "prompt" if advantage.is_negative else None
