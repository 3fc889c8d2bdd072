"""Deciding, for one metric at one setting, whether it is as good as in the baseline, worse, or neither."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from steercurve.analysis.nightly.pairing import AGREEMENT, PairedScores
from steercurve.analysis.nightly.result import LOG_RATIO, Check, Fault, Status
from steercurve.analysis.nightly.tolerance import Tolerance
from steercurve.analysis.verdict.budget import allowance, budgeted
from steercurve.core.manifest import Manifest
from steercurve.core.setting import Setting
from steercurve.core.vector import Floats
from steercurve.stats.intervals import Design, Interval

ONE_SIDED = 0.90  # the level of an interval whose ends are one-sided 95% bounds
GROWTH = 0.5  # of a target's effect: with more, a chosen alpha is an overdose


@dataclass(frozen=True, eq=False)
class MetricChecks:
    pair: PairedScores
    manifest: Manifest  # the baseline's
    tolerance: Tolerance
    level: float  # of the interval that makes a change clear
    same_inputs: bool  # the model and the vector
    noisy: bool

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
        margin = self.tolerance.of(float(effect.value) if setting else 0)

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
            status="ok",
        )
        agrees, clear = self._agrees(setting), low * high > 0
        is_gain = setting is not None and pair.info.panel == "target" and self._follows_alpha
        overdose = max(GROWTH * abs(check.baseline), margin) if is_gain else math.inf
        fault: Fault | None = None
        if clear and check.worsening(value) > margin:
            fault = "worse"
        elif min(-worse * low, -worse * high) > overdose:
            fault = "overdose"
        elif setting and not agrees and (clear or not self.noisy) and self._crosses_budget(setting, paired):
            fault = "over-budget"

        # How much worse the scores that are newly missing could make the change.
        hidden = max(check.worsening(float(each.value) - value) for each in (least, most))
        status: Status = "unconfirmed"
        if fault:
            status = "regressed"
        elif check.worsening(check.bound) <= margin and -worse * value <= overdose:
            status = "improved" if clear and abs(value) > margin else "ok"
        elif hidden <= margin and (agrees or (excusable and not clear and self._may_be_rounding(check, setting))):
            status = "ok" if agrees else "unclear"
        elif hidden <= AGREEMENT:
            check.needed = _items_needed(check, overdose)
        check.status, check.fault = status, fault
        return check

    @property
    def _follows_alpha(self) -> bool:
        return self.pair.metric.better != "lower" or self.pair.metric == self.pair.info.headline

    def _worse(self, effect: Interval, setting: Setting | None) -> int:
        if self.pair.info.panel == "off_target":
            return 0
        if setting and self.pair.info.panel == "target" and self._follows_alpha:
            # An effect that isn't clear of zero has no sign of its own.
            return -int(np.sign(effect.value if effect.low * effect.high > 0 else setting.alpha * self.manifest.effect))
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
        return bool(effect.low * effect.high <= 0)

    def _crosses_budget(self, setting: Setting, paired: NDArray[np.bool_]) -> bool:
        metric, scores = self.pair.metric, self.pair.baseline
        if (self.pair.info, metric) not in budgeted(self.manifest) or not paired.any():
            return False
        design = Design(scores.groups[paired], scores.weights[paired])
        before, after = (
            -metric.sign * np.array(design.change(each.at(setting)[0, paired], each.baseline[paired], ONE_SIDED))
            for each in (scores, self.pair.run)
        )
        unsteered = float(design.mean(scores.baseline[paired]).value)
        limit = allowance(metric, self.manifest.budget, math.exp(unsteered) if scores.is_log else unsteered)
        return bool(before[0] - 1e-9 <= (math.log1p(limit) if scores.is_log else limit) < after.min())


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
