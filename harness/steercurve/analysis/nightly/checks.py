"""Deciding, for one metric at one setting, whether it is as good as in the baseline, worse, or neither."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steercurve.analysis.nightly.pairing import AGREEMENT, PairedScores
from steercurve.analysis.nightly.result import LOG_RATIO, Check
from steercurve.analysis.nightly.tolerance import Tolerance
from steercurve.analysis.verdict.budget import allowance, budgeted
from steercurve.core.manifest import Manifest
from steercurve.core.setting import Setting
from steercurve.core.vector import Floats
from steercurve.stats.intervals import ONE_SIDED, Design, Interval

GROWTH = 0.5  # of a target's effect: with more, a chosen alpha is an overdose


@dataclass(frozen=True, eq=False)
class MetricChecks:
    pair: PairedScores
    manifest: Manifest  # the baseline's
    tolerance: Tolerance
    level: float  # of the interval that makes a change clear
    same_inputs: bool  # none that differs could explain a change in this metric
    noisy: bool  # rounding may have moved it

    def of_effect(self, setting: Setting, is_anchor: bool) -> Check | None:
        """The difference between the runs' paired differences. Rounding is no excuse for the anchor."""
        return self._check(setting, either_way=False, excusable=self.noisy and not is_anchor)

    def of_unsteered(self, pin_model: bool) -> Check | None:
        moved = self._check(None, either_way=True, excusable=self.noisy)
        if moved is None or pin_model:
            return moved
        if (self.pair.info, self.pair.metric) in budgeted(self.manifest):
            loss = self._check(None, either_way=False, excusable=self.noisy)
            if loss and loss.status != "improved":
                return loss
        if moved.status == "unconfirmed":
            moved.decided_by = "unpinned"
        return moved.model_copy(update={"status": "moved" if moved.fault else "ok", "fault": None, "needed": None})

    def _check(self, setting: Setting | None, either_way: bool, excusable: bool) -> Check | None:
        """None if the baseline has no score to compare with, or the run's setting is invalid."""
        pair, scores = self.pair, self.pair.baseline
        before, after = pair.values(setting)
        had, paired = np.isfinite(before), np.isfinite(before + after)
        if not had.any() or not (pair.is_valid(None) and pair.is_valid(setting)):
            return None
        effect = scores.of_items(had).design.mean(before[had])
        worse = 0 if either_way else self._worse(effect, setting)
        margin = self.tolerance.of(float(effect.value), _is_clear(effect)) if setting else self.tolerance.floor

        # Where the unsteered scores agree, adding them back leaves yes/no scores, which have a sounder interval.
        shift = scores.baseline if setting else np.zeros_like(before)

        def change(values: Floats, kept: NDArray[np.bool_], level: float) -> Interval:
            if not kept.any():
                return Interval(*np.full(3, np.nan))
            return scores.of_items(kept).design.change((values + shift)[kept], (before + shift)[kept], level)

        value, low, high = map(float, change(after, paired, self.level))
        bounds = [change(filled, had, ONE_SIDED) for filled in ([after] if paired.all() else pair.extremes(setting))]
        least, most = bounds[0], bounds[-1]
        shown = paired if paired.any() else had
        check = Check(
            panel=pair.info.panel,
            eval=pair.info.name,
            metric=pair.metric.name,
            unit=LOG_RATIO if scores.is_log else pair.metric.unit,
            kind=pair.metric.kind,
            layer=setting.layer if setting else None,
            alpha=setting.alpha if setting else None,
            n=int(paired.sum()),
            missing=int(np.sum(~paired)),
            baseline=np.average(before[shown], weights=scores.weights[shown]),
            run=np.average(after[shown], weights=scores.weights[shown]),
            change=value,
            low=low,
            high=high,
            bound=float(least.low if worse < 0 or (worse == 0 and -least.low > most.high) else most.high),
            tolerance=margin,
            worse=worse,
            status="unconfirmed",
        )
        hidden = max(check.worsening(float(extreme.value) - value) for extreme in bounds)
        return check.model_copy(update=self._decision(check, setting, hidden, excusable))

    def _decision(self, check: Check, setting: Setting | None, hidden: float, excusable: bool) -> dict[str, Any]:
        """The check's status and its grounds. Scores that are newly missing could make the change `hidden` worse."""
        margin, agrees, clear = check.tolerance, self._agrees(setting), check.low * check.high > 0
        is_gain = setting is not None and check.panel == "target" and self._follows_alpha
        overdose = max(GROWTH * abs(check.baseline), margin) if is_gain else math.inf
        by_growth = {"decided_by": "growth", "limit": -check.worse * overdose}
        has_grown = -check.worse * check.change > overdose

        if clear and check.worsening(check.change) > margin:
            return {"status": "regressed", "fault": "worse", "decided_by": "interval"}
        if min(-check.worse * check.low, -check.worse * check.high) > overdose:
            return {"status": "regressed", "fault": "overdose", **by_growth}
        if setting and not agrees and (clear or not self.noisy) and (crossing := self._budget_crossing(setting)):
            return {"status": "regressed", "fault": "over-budget", "decided_by": "budget", **crossing}
        if agrees and hidden <= margin:
            return {"status": "ok", "decided_by": "agreement"}
        if check.worsening(check.bound) <= margin and not has_grown:
            return {"status": "improved" if clear and abs(check.change) > margin else "ok"}
        if excusable and hidden <= margin and not clear and self._may_be_rounding(check, setting):
            return {"status": "unclear", "decided_by": "rounding"}
        needed = _items_needed(check, overdose) if hidden <= AGREEMENT else None
        return {"status": "unconfirmed", "needed": needed, **(by_growth if has_grown else {})}

    @property
    def _follows_alpha(self) -> bool:
        return self.pair.metric.better != "lower" or self.pair.metric == self.pair.info.headline

    def _worse(self, effect: Interval, setting: Setting | None) -> int:
        if self.pair.metric.role == "steered":
            return -1 if self.pair.info.panel == "target" else 1
        if self.pair.info.panel == "off_target":
            return 0
        if setting and self.pair.info.panel == "target" and self._follows_alpha:
            # An effect that isn't clear of zero has no sign of its own.
            return -int(np.sign(effect.value if _is_clear(effect) else setting.alpha * self.manifest.effect))
        return -self.pair.metric.sign

    def _agrees(self, setting: Setting | None) -> bool:
        """Whether the items that have both scores agree, but for one near tie that flipped."""
        metric, smooth = self.pair.metric, self.pair.smooth
        moved = np.abs(self.pair.changes(setting)) > AGREEMENT
        if moved.sum() != 1 or self.pair.is_continuous:
            return not moved.any()
        if smooth:
            return bool(abs(smooth.changes(setting)[moved].item()) <= (metric.tolerance or AGREEMENT))
        return self.same_inputs

    def _may_be_rounding(self, check: Check, setting: Setting | None) -> bool:
        """Rounding flips only near ties, and never takes away most of a clear gain."""
        if smooth := self.pair.smooth:
            return check.worsening(smooth.changes(setting).mean()) <= check.tolerance
        if check.panel != "target" or not setting or check.worsening(check.change) <= abs(check.baseline) / 2:
            return True
        effect = self.pair.baseline.design.mean(np.nan_to_num(self.pair.values(setting)[0]), self.level)
        return not _is_clear(effect)

    def _budget_crossing(self, setting: Setting) -> dict[str, float]:
        """The budget and the run's least cost, if the cost was inside in the baseline and is clearly outside."""
        metric, scores = self.pair.metric, self.pair.baseline
        paired = np.isfinite(np.add(*self.pair.values(setting)))
        if (self.pair.info, metric) not in budgeted(self.manifest) or not paired.any():
            return {}
        design = Design(scores.groups[paired], scores.weights[paired])
        before, after = (
            -metric.sign * np.array(design.change(side.at(setting)[0, paired], side.baseline[paired], ONE_SIDED))
            for side in (scores, self.pair.run)
        )
        unsteered = float(design.mean(scores.baseline[paired]).value)
        limit = allowance(metric, self.manifest.budget, unsteered)
        if scores.is_log:
            limit = math.log1p(limit)
        return {"limit": limit, "least_cost": float(after.min())} if before[0] - 1e-9 <= limit < after.min() else {}


def _is_clear(interval: Interval) -> bool:
    return bool(interval.low * interval.high > 0)


def _items_needed(check: Check, overdose: float) -> int | None:
    """Roughly how many would decide the check, if they changed as these did."""
    worsening, reach = check.worsening(check.change), (check.high - check.low) / 2
    if -worsening > overdose:
        room = -worsening - overdose
    elif worsening < check.tolerance:
        room, reach = check.tolerance - worsening, check.worsening(check.bound) - worsening
    else:
        room = worsening
    return max(check.n + 1, math.ceil(check.n * (reach / room) ** 2)) if room and math.isfinite(reach) else None
