"""Deciding, for one metric, whether a change between two runs is large, clear, and more than arithmetic noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from steercurve.analysis.nightly.pairing import PairedScores
from steercurve.analysis.nightly.result import LOG_RATIO, Check, Status
from steercurve.analysis.nightly.tolerance import Tolerance, Tolerances, tolerance_of
from steercurve.core.setting import Setting
from steercurve.core.vector import Floats

JUMP_ERRORS = 3  # standard errors by which the score of generated texts may move on noise alone
NOISE_CAP = 5  # tolerances, at the setting that has the widest, beyond which nothing is put down to noise


@dataclass(frozen=True, eq=False)
class MetricChecks:
    pair: PairedScores
    steady: PairedScores  # what shows whether a change is noise: the pair itself, or a smooth metric of its eval
    settings: list[Setting]
    tolerances: Tolerances
    level: float  # of each interval
    is_headline: bool
    noisy: bool
    effect: int  # the sign of the change that positive alpha is meant to make

    def of_effects(self) -> list[Check]:
        """The difference between the runs' paired differences, at each setting."""
        before, after = self.pair.effects(self.settings)
        effect = self.pair.baseline.design.mean(before)
        cap = NOISE_CAP * self._tolerance.of(np.abs(effect.value).max())
        checks = []
        for row, (layer, alpha) in enumerate(self.settings):
            if np.isfinite(after[row]).all():
                # An effect that isn't clear of zero has no sign of its own.
                direction = effect.value[row] if effect.low[row] * effect.high[row] > 0 else alpha * self.effect
                fields = {"layer": layer, "alpha": alpha, "worse": self._worse(direction)}
                check = self._check(before[row], after[row], self._tolerance.of(effect.value[row]), **fields)
                check.status = self._status(check, Setting(layer, alpha), cap)
                checks.append(check)
        return checks

    def of_unsteered(self, status_if_moved: Status) -> list[Check]:
        before, after = self.pair.baseline.baseline, self.pair.run.baseline
        if not np.isfinite(after).all():
            return []
        check = self._check(before, after, self._tolerance.floor, worse=0)
        if check.excess > 0 and check.low * check.high > 0:
            check.status = status_if_moved
        return [check]

    @cached_property
    def _tolerance(self) -> Tolerance:
        scores = self.pair.baseline
        judged = np.vstack([scores.baseline, *(scores.at(setting) for setting in self.settings)])
        return tolerance_of(self.pair.info, self.pair.metric, judged, self.tolerances)

    def _worse(self, direction: float) -> int:
        panel, rises = self.pair.info.panel, self.pair.metric.better == "lower"
        if panel == "off_target":
            return 0
        if panel == "target" and (not rises or self.pair.metric == self.pair.info.headline):
            return -int(np.sign(direction))
        return 1 if rises else -1

    def _check(self, before: Floats, after: Floats, tolerance: float, **fields: Any) -> Check:
        info, metric, scores = self.pair.info, self.pair.metric, self.pair.baseline
        change = scores.design.change(after, before, self.level)
        return Check(
            panel=info.panel,
            eval=info.name,
            metric=metric.name,
            unit=LOG_RATIO if scores.is_log else metric.unit,
            n=len(before),
            baseline=np.average(before, weights=scores.weights),
            run=np.average(after, weights=scores.weights),
            change=float(change.value),
            low=float(change.low),
            high=float(change.high),
            tolerance=tolerance,
            status="ok",
            **fields,
        )

    def _status(self, check: Check, setting: Setting, cap: float) -> Status:
        clear = check.low * check.high > 0
        if check.excess <= 0:
            return "improved" if clear and abs(check.change) > check.tolerance else "ok"
        if clear:
            return "regressed"
        excused = not self.is_headline or (self.noisy and self._is_noise(setting, check.tolerance, cap))
        return "unclear" if excused else "unconfirmed"

    def _is_noise(self, setting: Setting, tolerance: float, cap: float) -> bool:
        """Whether a change needs no explaining, given that the same model gives other scores from run to run."""
        steady = self.steady
        [before], [after] = steady.effects([setting])
        if steady.metric.source == "text":
            # Few texts change, so the unsteered ones say little about the noise at this setting.
            noise = JUMP_ERRORS * standard_error(after - before)
        else:
            noise = np.std(steady.run.baseline - steady.baseline.baseline) / np.sqrt(2)  # of one score
        return bool(abs(np.average(after - before, weights=steady.baseline.weights)) <= max(tolerance, min(noise, cap)))


def standard_error(values: Floats) -> float:
    return float(np.std(values) / np.sqrt(max(len(values) - 1, 1)))
