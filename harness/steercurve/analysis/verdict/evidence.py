"""The evidence at the chosen setting: its answers, other targets, probes, controls and single items."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steercurve.analysis.scores import Scores
from steercurve.analysis.table import degenerate_settings
from steercurve.analysis.targets import judge_failed
from steercurve.analysis.verdict.budget import budgeted
from steercurve.analysis.verdict.gains import Gains, reporting_half
from steercurve.analysis.verdict.result import (
    Advantage,
    Estimate,
    Example,
    Level,
    ProbeShift,
    PromptComparison,
    RankTest,
    Reliability,
    Slopes,
    Tally,
    TargetShift,
)
from steercurve.analysis.verdict.selection import Selection, nearest
from steercurve.core.layers import LayerLabel
from steercurve.core.setting import Setting
from steercurve.core.vector import Floats
from steercurve.stats.intervals import LEVEL, Design

EXAMPLES = 3  # the target's first prompts, whatever became of them
Contender = Literal["vector", "prompt"]


def tally(gains: Gains, setting: Setting) -> Tally | None:
    """The plain count or mean behind a gain in text."""
    metric, scores = gains.info.headline, gains.scores
    if metric.source != "text":
        return None
    return Tally(
        layer=setting.layer,
        alpha=setting.alpha,
        metric=metric.name,
        unit=metric.unit,
        is_count=metric.kind == "yes-no",
        steered=_level(scores.at(setting)),
        unsteered=_level(scores.baseline),
        instructed=_level(scores.instructed) if len(scores.instructed) else None,
    )


def examples(gains: Gains, setting: Setting, samples: pd.DataFrame) -> list[Example]:
    rows = samples[(samples["eval"] == gains.info.name) & (samples["condition"] == "vector")]
    rows = rows[rows["layer"].astype(str) == str(setting.layer)].sort_values("item", kind="stable")
    unsteered, steered = (rows[rows["alpha"] == alpha].head(EXAMPLES).itertuples() for alpha in (0, setting.alpha))
    scores = zip(gains.scores.baseline, gains.scores.at(setting)[0], strict=True)
    return [
        Example(prompt=before.prompt, unsteered=_answer_text(before), steered=_answer_text(after), scores=both)
        for before, after, both in zip(unsteered, steered, scores, strict=False)
    ]


def _answer_text(sample: Any) -> str:
    return str(sample.answer if sample.finished else f"{sample.answer} […]")


def _level(values: Floats) -> Level:
    known = values[np.isfinite(values)]
    return Level(mean=known.mean() if len(known) else None, scored=len(known), missing=values.size - len(known))


def target_shifts(selection: Selection, setting: Setting) -> list[TargetShift]:
    shifts = []
    for info in selection.manifest.panel("target"):
        if not judge_failed(info.headline):
            scores = selection.scores[info.panel, info.name, info.headline.name].filled(against=0)
            change = Estimate.of(scores.change(scores.at(setting)))
            against = change.is_negative if selection.manifest.want == "more" else change.is_positive
            shifts.append(TargetShift(eval=info.name, unit=info.headline.unit, change=change, against=against))
    return shifts


def probe_shifts(selection: Selection, setting: Setting, condition: str = "vector") -> list[ProbeShift]:
    """The change in each probe's headline metric, or in each of its scorers, on all of its items."""
    evals = selection.manifest.panel("off_target")
    probes = [(info, metric) for info in evals for metric in info.metrics_for("main") if not judge_failed(metric)]
    matrices = [selection.scores[info.panel, info.name, metric.name].filled(against=0) for info, metric in probes]
    changes = _holm(matrices, setting, condition)
    shifts = []
    for (info, metric), scores, change in zip(probes, matrices, changes, strict=True):
        moved = change.is_positive or change.is_negative
        shift = ProbeShift(eval=info.name, metric=metric.name, unit=metric.unit, change=change, moved=moved)
        if condition == "vector" and (drawn := _nearest_drawn(selection, setting, scores, "random")):
            vector, band = (np.abs(scores.change(scores.at(drawn, name)).value) for name in ("vector", "random"))
            degenerate = degenerate_settings(info, selection.manifest, selection.scores)
            is_sound = ~scores.settings.index[scores.rows(drawn, "random")].isin(degenerate)
            is_beyond = not np.any(band[is_sound] >= vector)
            if is_beyond or abs(drawn.alpha) >= abs(setting.alpha):  # a weaker push can't excuse a stronger one
                shift.band_alpha, shift.beyond_random = drawn.alpha, is_beyond
        shifts.append(shift)
    return shifts


def shuffled_rank(selection: Selection, setting: Setting) -> RankTest | None:
    """The vector among those from half-flipped labels, at the chosen setting or the nearest where they were scored."""
    drawn = _nearest_drawn(selection, setting, selection.ranked.scores, "shuffled")
    return selection.ranked.rank_at(drawn, "shuffled") if drawn else None


def compare_prompt(selection: Selection, setting: Setting, vector_gains: bool) -> PromptComparison | None:
    """The vector against the instruction. The better must gain inside the budget, and have a clear advantage."""
    deciding, spending = selection.deciding, selection.spending
    target = deciding.scores.filled(against=0)
    target = target.of_items(reporting_half(target))
    instructed = target.instructed
    if not len(instructed):
        return None
    gain = Estimate.of(target.change(instructed), deciding.sign)
    advantage = Estimate.of(target.design.change(target.at(setting), instructed), deciding.sign)
    ahead, cheaper = _ahead(advantage), _cheaper(selection, setting)
    comparison = PromptComparison(
        gain=gain,
        costs=spending.costs(None),
        status=spending.status(None),
        advantage=advantage,
        cheaper=cheaper,
        better="neither",
    )
    contenders: list[tuple[Contender, Setting | None]] = []  # each with the other's setting
    if vector_gains:
        contenders.append(("vector", None))
    # A chat model's instruction isn't scored on bare text, so a budget that covers nothing else can't rule it out.
    is_exempt = bool(spending.costs(setting)) and not comparison.costs and comparison.status != "outside"
    is_usable = selection.prompt_is_sound and not selection.manifest.when  # an instruction acts on every prompt
    if deciding.matters(gain) and is_usable and (comparison.status == "inside" or is_exempt):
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


def _holm(probes: Sequence[Scores], setting: Setting, condition: str) -> list[Estimate]:
    """Each probe's change, with the interval that decides: each one that moved leaves a laxer level for the rest."""
    changes: dict[int, Estimate] = {}
    undecided = list(range(len(probes)))
    while undecided:
        level = 1 - (1 - LEVEL) / len(undecided)
        changes |= {at: Estimate.of(probes[at].change(probes[at].at(setting, condition), level)) for at in undecided}
        unmoved = [at for at in undecided if not (changes[at].is_positive or changes[at].is_negative)]
        if unmoved == undecided:
            break
        undecided = unmoved
    return list(changes.values())


def _nearest_drawn(selection: Selection, setting: Setting, scores: Scores, condition: str) -> Setting | None:
    """The sound setting nearest to the chosen one, of the same layer and sign, at which a control was scored."""
    return nearest(setting, [other for other in selection.sound if scores.rows(other, condition)])


def _cheaper(selection: Selection, setting: Setting) -> Contender | None:
    """Which keeps clearly more capability on some eval and clearly less on none."""
    leaders = set()
    for info, metric in budgeted(selection.manifest):
        scores = selection.scores[info.panel, info.name, metric.name].filled(against=0)
        if len(instructed := scores.instructed):
            difference = scores.design.change(scores.forced(setting), instructed)
            leaders.add(_ahead(Estimate.of(difference, metric.sign)))
    leaders.discard(None)
    return leaders.pop() if len(leaders) == 1 else None


def _ahead(advantage: Estimate) -> Contender | None:
    if advantage.is_positive:
        return "vector"
    return "prompt" if advantage.is_negative else None


def reliability(selection: Selection, layer: LayerLabel) -> Reliability | None:
    """Each item's least-squares slope over the chosen layer's sound alphas and 0.

    It is taken in the first target whose scores are smooth enough to have one: numbers from likelihoods.
    """
    targets = selection.manifest.panel("target")
    smooth = [info for info in targets if info.headline.source == "likelihood" and info.headline.kind == "number"]
    if not smooth:
        return None
    info = smooth[0]
    scores = selection.scores[info.panel, info.name, info.headline.name]
    alphas = np.array([0.0, *(alpha for at, alpha in selection.sound if at == layer)])
    changes = np.vstack([scores.at(Setting(layer, alpha)) for alpha in alphas]) - scores.baseline  # [alphas, N]
    centred = alphas - alphas.mean()
    slopes = centred @ changes / (centred @ centred)

    def summarised(kept: NDArray[np.bool_]) -> Slopes:
        design = Design(scores.groups[kept])
        wrong_way = design.score((selection.manifest.effect * slopes[kept] < 0).astype(np.float64))
        return Slopes(
            items=int(kept.sum()), mean=Estimate.of(design.mean(slopes[kept])), wrong_way=Estimate.of(wrong_way)
        )

    return Reliability(
        eval=info.name,
        unit=info.headline.unit,
        layer=layer,
        overall=summarised(np.ones(len(slopes), dtype=bool)),
        by_label={label: summarised(scores.labels == label) for label in sorted(set(scores.labels) - {""})},
        slopes=slopes.tolist(),
    )
