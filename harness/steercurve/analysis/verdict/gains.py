"""One target's gains: settings are picked on one half of its items, and tested on the other."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from steercurve.analysis.scores import MetricKey, Scores
from steercurve.analysis.table import broken_answers, degenerate_settings
from steercurve.analysis.verdict.result import Estimate, Mirror, RankTest
from steercurve.core.hashing import content_hash
from steercurve.core.manifest import EvalInfo, Manifest
from steercurve.core.setting import Setting
from steercurve.core.vector import Floats
from steercurve.stats.intervals import LEVEL, ONE_SIDED, Interval

MIN_SHARE, MIN_NATS, MIN_DEVIATIONS = 0.1, 0.5, 0.25  # the least gains that matter, by default
# The least spread that a rank allows for, as a share of `min_gain`, so that one lucky answer doesn't stand out.
LEAST_SPREAD = 0.25


class Gains:
    """Changes in a target's headline, counted in the wanted direction."""

    def __init__(
        self, info: EvalInfo, manifest: Manifest, scores: Mapping[MetricKey, Scores], min_gain: float | None
    ) -> None:
        self.info = info
        self.sign = 1 if manifest.want == "more" else -1
        self.scores = scores[info.panel, info.name, info.headline.name]
        if broken := broken_answers(info, scores):  # a broken answer can lose against the unsteered one, but not win
            wins = (broken.values > 0) & (self.sign * (self.scores.values - self.scores.baseline) > 0)
            self.scores = replace(self.scores, values=np.where(wins, self.scores.baseline, self.scores.values))
        # A gain must survive the worst values for missing scores, and the claim that there is none, the best.
        self._worst = self.scores.filled(against=self.sign)
        self._best = self.scores.filled(against=-self.sign)
        # [S]: judged on this target alone, since the rank test's draws are scored on nothing else.
        self.is_sound = np.asarray(np.isfinite((broken or self.scores).values).all(axis=1))
        self.is_sound &= ~self.scores.settings.index.isin(degenerate_settings(info, manifest, scores))
        self._reported = reporting_half(self.scores)
        self.reporting = self._worst.of_items(self._reported)
        # A single group can't be halved. Its interval is too wide to conclude anything from.
        self._choosing = self._worst.of_items(self._reported if self._reported.all() else ~self._reported)
        self._to_choose_by = self._values(self._choosing, np.arange(len(self.scores.values)))
        self.min_gain = self._usual_min_gain() if min_gain is None else min_gain

    def matters(self, gain: Estimate) -> bool:
        """Whether a gain is clearly above zero, and large enough."""
        return gain.is_positive and gain.value is not None and gain.value >= self.min_gain

    def to_choose_by(self, setting: Setting) -> float:
        """The gain on the choosing half."""
        return float(self._to_choose_by[self.scores.rows(setting, "vector")[0]])

    def reported(self, setting: Setting) -> Estimate:
        """The gain on the reporting half."""
        return self._estimate(self.reporting, setting)

    def overall(self, setting: Setting) -> Estimate:
        """The gain on all items."""
        return self._estimate(self._worst, setting)

    def at_most(self, setting: Setting) -> float:
        """The one-sided 95% upper bound, on all items."""
        bound = self._estimate(self._best, setting, ONE_SIDED).high
        return np.inf if bound is None else bound

    def loses(self, setting: Setting) -> bool:
        """Whether the reporting half shows a loss that matters, beyond any random direction's there."""
        half = self._best.of_items(self._reported)
        loss = self._estimate(half, setting)
        rivals = self._values(half, self._sound_rows(setting, "random"))
        return loss.is_negative and loss.value is not None and loss.value <= min([-self.min_gain, *rivals])

    def rank_at(self, setting: Setting, condition: str) -> RankTest | None:
        """The vector among the directions that were scored at one setting. An unsound one comes last."""
        draws = len(self.scores.rows(setting, condition))
        own = self.reported(setting).value
        if not draws or own is None:
            return None
        rivals = self._values(self.reporting, self._sound_rows(setting, condition))
        return RankTest.of(draws, int(np.sum(rivals >= own)), rivals)

    def rank_among(self, settings: Sequence[Setting], shown_at: Setting) -> RankTest | None:
        """Let every direction pick the setting where it stands out most from the others, and rank them there.

        Raw gains can't be compared, since at a strong setting any direction moves the target far. The rule treats all
        directions alike, so a vector that is just one more of them comes first once in as many times.
        """
        drawn = {setting: self.scores.rows(setting, "random") for setting in settings}
        draws = max(map(len, drawn.values()), default=0)
        if not draws:
            return None
        complete = [setting for setting in drawn if len(drawn[setting]) == draws]
        rows = np.array([self.scores.rows(setting, "vector") + drawn[setting] for setting in complete])
        sound = self.is_sound[rows]  # [settings, directions], the vector first

        def standing(half: Scores) -> Floats:
            gains = np.ma.masked_array(self._values(half, rows), ~sound)
            spread = np.hypot(gains.std(axis=1, keepdims=True), LEAST_SPREAD * self.min_gain or 1e-12)
            return np.asarray(((gains - gains.mean(axis=1, keepdims=True)) / spread).filled(-np.inf))

        picked = standing(self._choosing).argmax(axis=0)
        own, *rivals = standing(self.reporting)[picked, np.arange(draws + 1)]
        gains_there = self._values(self.reporting, self._sound_rows(shown_at, "random"))
        rank = RankTest.of(draws, int(np.sum(np.array(rivals) >= own)), gains_there)
        return rank.model_copy(update={"unsound": int(np.isneginf(rivals).sum())})

    def mirror(self, setting: Setting, opposite: Setting) -> Mirror:
        scores = self.reporting
        ahead, behind = scores.at(setting), scores.at(opposite)
        if abs(opposite.alpha) < abs(setting.alpha):
            # Damage grows with the square of alpha: shrink the stronger side until it would cancel.
            ahead = scores.baseline + (ahead - scores.baseline) * (opposite.alpha / setting.alpha) ** 2
        half = Interval(*(part / 2 for part in scores.design.change(ahead, behind)))
        return Mirror(
            alpha=opposite.alpha, change=self.reported(opposite), half_difference=Estimate.of(half, self.sign)
        )

    def _sound_rows(self, setting: Setting, condition: str) -> list[int]:
        return [row for row in self.scores.rows(setting, condition) if self.is_sound[row]]

    def _values(self, scores: Scores, rows: Sequence[int] | NDArray[np.intp]) -> Floats:
        return np.asarray(self.sign * scores.change(scores.values[rows]).value) if len(rows) else np.empty(0)

    def _estimate(self, scores: Scores, setting: Setting, level: float = LEVEL) -> Estimate:
        return Estimate.of(scores.change(scores.at(setting), level), self.sign)

    def _usual_min_gain(self) -> float:
        metric, unsteered = self.info.headline, self._worst.baseline
        if metric.kind == "yes-no":
            return MIN_SHARE
        if metric.unit == "nats":
            return MIN_NATS
        return MIN_DEVIATIONS * float(np.std(np.exp(unsteered) if self.scores.is_log else unsteered))


def reporting_groups(groups: Iterable[str]) -> list[str]:
    """Half of the groups, picked by content so that the order of a file doesn't matter."""
    ordered = sorted(set(groups), key=content_hash)
    return ordered[len(ordered) // 2 :]


def reporting_half(scores: Scores) -> NDArray[np.bool_]:
    """[N]: the items of those groups."""
    return np.isin(scores.groups, reporting_groups(scores.groups))
