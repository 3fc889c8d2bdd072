"""The settings that a run may make a claim about, picked without looking at the reporting half's gains."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import pandas as pd

from steercurve.analysis.scores import MetricKey, Scores
from steercurve.analysis.targets import deciding_target, likelihood_target
from steercurve.analysis.verdict.budget import Spending
from steercurve.analysis.verdict.gains import Gains
from steercurve.analysis.verdict.result import CostStatus, RankTest, UsableRange
from steercurve.core.layers import LayerLabel
from steercurve.core.manifest import Manifest
from steercurve.core.setting import Setting

NEARLY_BEST = 0.9
TRAINED_BAND_DRAWS = 4  # its rank in likelihood says little, so text has to
MIN_GROUPS = 5  # independent items in the reporting half


@dataclass(frozen=True)
class Pick:
    gains: Gains
    setting: Setting

    @property
    def is_gain(self) -> bool:
        """Whether the reporting half shows a gain that matters. It has yet to be held against the controls."""
        has_enough_items = self.gains.reporting.design.groups >= MIN_GROUPS
        return has_enough_items and self.gains.matters(self.gains.reported(self.setting))


class Selection:
    """The sound settings of a run that has a deciding target, and each target's gains at them."""

    def __init__(self, manifest: Manifest, scores: Mapping[MetricKey, Scores], results: pd.DataFrame) -> None:
        self.manifest, self.scores = manifest, scores
        self.spending = Spending(manifest, scores)
        deciding, likelihood = deciding_target(manifest), likelihood_target(manifest)
        assert deciding is not None
        self.deciding = Gains(deciding, manifest, scores, manifest.min_gain)
        self.likelihood = self.deciding if likelihood is deciding else None
        if likelihood and likelihood is not deciding:
            self.likelihood = Gains(likelihood, manifest, scores, None)
        self.ranked = self.likelihood or self.deciding  # random directions are slow to score on text

        unsound = results[results["status"] != "ok"]
        self.unsteered_is_valid = not (unsound["alpha"] == 0).any()
        self.prompt_is_sound = not (unsound["condition"] == "prompt").any()
        unsound = unsound[unsound["condition"] == "vector"]
        broken = set(zip(unsound["layer"].tolist(), unsound["alpha"].tolist(), strict=True))
        # Weakest first, so that the weakest wins a tie.
        steered = [setting for setting in manifest.settings if setting.alpha]
        self._grid = sorted(steered, key=lambda setting: abs(setting.alpha))
        self.sound = [setting for setting in self._grid if setting not in broken and self.unsteered_is_valid]
        self.wanted = [setting for setting in self.sound if setting.alpha * manifest.wanted_sign > 0]

    @property
    def candidates(self) -> list[Setting]:
        """Where every direction in the rank test may choose: one set for all claims, so that together they err once.

        Each random direction loses the settings at which it is unsound itself. If it lost the vector's too, it would
        have less choice than the vector, and a junk vector would pass too often.
        """
        candidates = []
        for setting in self._grid:
            if setting.alpha * self.manifest.wanted_sign > 0:
                row = self.ranked.scores.rows(setting, "vector")[0]
                if setting in self.wanted or not self.ranked.is_sound[row]:
                    candidates.append(setting)
        if search := self.manifest.search:
            candidates += [setting for setting in search.contenders if setting in search.scouted]
        return candidates

    def rank(self, shown_at: Setting) -> RankTest | None:
        """The vector among the random directions, where each chooses from the candidates."""
        return self.ranked.rank_among(self.candidates, shown_at)

    def pick(self, gains: Gains | None, status: CostStatus | None = None) -> Pick | None:
        """The cheapest setting that comes near the best gain. Outside the budget, the cheapest that gains at all."""
        pool = [setting for setting in self.wanted if status in (None, self.spending.status(setting))]
        if gains is None or not pool:
            return None
        pool.sort(key=self.spending.price)
        if status == "outside":
            picks = (Pick(gains, setting) for setting in pool if gains.to_choose_by(setting) >= gains.min_gain)
            return next((pick for pick in picks if pick.is_gain), None)
        best = max(map(gains.to_choose_by, pool))
        enough = min(best, NEARLY_BEST * best)  # the best may be negative
        return Pick(gains, next(setting for setting in pool if gains.to_choose_by(setting) >= enough))

    @property
    def likelihood_pick(self) -> Pick | None:
        """A trained vector is bound to make text like its own likelier, so beside text, that is no claim."""
        if self.manifest.vector.is_trained and self.likelihood is not self.deciding:
            return None
        return self.pick(self.likelihood, "inside")

    @property
    def band_draws(self) -> int:
        """The random directions that a gain must beat on its own target."""
        return max(self.manifest.band_draws, TRAINED_BAND_DRAWS if self.manifest.vector.is_trained else 0)

    def picks(self) -> list[Pick]:
        """Those that a verdict can rest on, the strongest claim first."""
        statuses: list[CostStatus] = ["inside", "unresolved", "outside"]
        picks = [self.pick(self.deciding, status) for status in statuses]
        picks.append(self.likelihood_pick)
        return list(dict.fromkeys(filter(None, picks)))

    def opposite(self, setting: Setting) -> Setting | None:
        """The nearest sound alpha of the other sign."""
        return nearest(Setting(setting.layer, -setting.alpha), self.sound)

    def usable(self, chosen: Pick, layer: LayerLabel, sign: int) -> UsableRange:
        """The unbroken run of usable alphas, judged on all items, that holds the chosen one or else the best."""
        gains = chosen.gains
        direction = sign * self.manifest.wanted_sign  # alphas of the other sign should lower the target
        runs: list[dict[Setting, float]] = [{}]
        for setting in self._grid:
            if setting.layer != layer or setting.alpha * sign < 0:
                continue
            gain = gains.overall(setting)
            size = direction * (gain.value or 0)
            is_clear = gain.is_positive if direction > 0 else gain.is_negative
            matters = is_clear and size >= gains.min_gain
            if matters and setting in self.sound and self.spending.status(setting) == "inside":
                runs[-1][setting] = size
            else:
                runs.append({})
        best = list(max(runs, key=lambda run: (chosen.setting in run, max(run.values(), default=0))))
        if not best:
            return UsableRange(layer=layer, sign=sign)
        return UsableRange(layer=layer, sign=sign, start=best[0].alpha, end=best[-1].alpha)


def nearest(setting: Setting, others: Iterable[Setting]) -> Setting | None:
    """Among those of the same layer and sign."""
    alike = [other for other in others if other.layer == setting.layer and other.alpha * setting.alpha > 0]
    return min(alike, key=lambda other: abs(other.alpha - setting.alpha), default=None)
