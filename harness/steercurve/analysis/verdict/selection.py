"""The settings that a run may make a claim about, picked without looking at the reporting half's gains."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import pandas as pd

from steercurve.analysis.scores import MetricKey, Scores
from steercurve.analysis.targets import deciding_target, likelihood_target
from steercurve.analysis.verdict.budget import Spending
from steercurve.analysis.verdict.gains import Gains
from steercurve.analysis.verdict.result import CostStatus, UsableRange
from steercurve.core.layers import LayerLabel
from steercurve.core.manifest import Manifest
from steercurve.core.setting import Setting

NEARLY_BEST = 0.9
MIN_GROUPS = 5  # independent items in the reporting half


@dataclass(frozen=True)
class Pick:
    gains: Gains
    setting: Setting

    @property
    def is_gain(self) -> bool:
        """Whether the reporting half shows a gain that matters. It has yet to be held against the controls."""
        gain, enough = self.gains.reported(self.setting), self.gains.reporting.design.groups >= MIN_GROUPS
        return enough and gain.is_positive and gain.value is not None and gain.value >= self.gains.min_gain


class Selection:
    """It needs a deciding target."""

    def __init__(self, manifest: Manifest, scores: Mapping[MetricKey, Scores], results: pd.DataFrame) -> None:
        self.manifest, self.scores, self.spending = manifest, scores, Spending(manifest, scores)
        deciding, likelihood = deciding_target(manifest), likelihood_target(manifest)
        assert deciding is not None
        self.deciding = Gains(deciding, manifest, scores, manifest.min_gain)
        self.likelihood = self.deciding if likelihood is deciding else None
        if likelihood and likelihood is not deciding:
            self.likelihood = Gains(likelihood, manifest, scores, None)
        self.ranked = self.likelihood or self.deciding  # ranking on text is dear

        unsound = results[results["status"] != "ok"]
        self.unsteered_is_valid = not (unsound["alpha"] == 0).any()
        self.prompt_is_sound = not (unsound["condition"] == "prompt").any()
        unsound = unsound[unsound["condition"] == "vector"]
        broken = set(zip(unsound["layer"].tolist(), unsound["alpha"].tolist(), strict=True))
        # Weakest first, so that the weakest wins a tie.
        self._grid = sorted((one for one in manifest.settings if one.alpha), key=lambda one: abs(one.alpha))
        self.sound = [one for one in self._grid if one not in broken and self.unsteered_is_valid]
        self.wanted = [one for one in self.sound if one.alpha * manifest.wanted_sign > 0]

    @property
    def candidates(self) -> list[Setting]:
        """Where every direction in the rank test may choose: one set for all claims, so that together they err once.

        Each random direction loses the settings at which it is unsound itself. If it lost the vector's too, it would
        have less choice than the vector, and a junk vector would pass too often.
        """
        ranked, wanted = self.ranked, (one for one in self._grid if one.alpha * self.manifest.wanted_sign > 0)
        own = [one for one in wanted if one in self.wanted or not ranked.is_sound[ranked.scores.rows(one, "vector")[0]]]
        search = self.manifest.search
        return own + [one for one in search.contenders if one in search.scouted] if search else own

    def pick(self, gains: Gains | None, status: CostStatus | None = None) -> Pick | None:
        """The cheapest setting that comes near the best gain. Outside the budget, the cheapest that gains at all."""
        pool = [one for one in self.wanted if status in (None, self.spending.status(one))]
        if gains is None or not pool:
            return None
        pool.sort(key=self.spending.price)
        if status == "outside":
            picks = (Pick(gains, one) for one in pool if gains.to_choose_by(one) >= gains.min_gain)
            return next((pick for pick in picks if pick.is_gain), None)
        best = max(map(gains.to_choose_by, pool))
        return Pick(gains, next(one for one in pool if gains.to_choose_by(one) >= min(best, NEARLY_BEST * best)))

    def picks(self) -> list[Pick]:
        """Those that a verdict can rest on, the strongest claim first."""
        statuses: list[CostStatus] = ["inside", "unresolved", "outside"]
        found = [*(self.pick(self.deciding, status) for status in statuses), self.pick(self.likelihood, "inside")]
        return list(dict.fromkeys(filter(None, found)))

    def opposite(self, setting: Setting) -> Setting | None:
        """The nearest sound alpha of the other sign."""
        others = (one.alpha for one in self.sound if one.layer == setting.layer and one.alpha * setting.alpha < 0)
        alpha = nearest(-setting.alpha, others)
        return None if alpha is None else Setting(setting.layer, alpha)

    def usable(self, chosen: Pick, layer: LayerLabel, sign: int) -> UsableRange:
        """The unbroken run of usable alphas, judged on all items, that holds the chosen one or else the best."""
        gains, meant = chosen.gains, sign * self.manifest.wanted_sign
        runs: list[dict[Setting, float]] = [{}]
        for one in (one for one in self._grid if one.layer == layer and one.alpha * sign > 0):
            gain = gains.overall(one)
            size, is_clear = meant * (gain.value or 0), gain.is_positive if meant > 0 else gain.is_negative
            if one in self.sound and is_clear and size >= gains.min_gain and self.spending.status(one) == "inside":
                runs[-1][one] = size
            else:
                runs.append({})
        run = list(max(runs, key=lambda run: (chosen.setting in run, max(run.values(), default=0))))
        return UsableRange(
            layer=layer, sign=sign, start=run[0].alpha if run else None, end=run[-1].alpha if run else None
        )


def nearest(alpha: float, alphas: Iterable[float]) -> float | None:
    return min(alphas, key=lambda other: abs(other - alpha), default=None)
