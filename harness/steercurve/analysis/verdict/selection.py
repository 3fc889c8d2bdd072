"""Choosing a setting on one half of the target's items, and testing it on the other."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steercurve.analysis.scores import Scores, scores_by_metric
from steercurve.analysis.table import degenerate_settings
from steercurve.analysis.verdict.budget import as_costs, cost_rows
from steercurve.analysis.verdict.result import Cost, Estimate, Mirror, RankTest, UsableRange
from steercurve.core.hashing import content_hash
from steercurve.core.layers import LayerLabel
from steercurve.core.manifest import EvalInfo
from steercurve.core.records import Records
from steercurve.core.setting import Setting
from steercurve.core.vector import Floats
from steercurve.stats.intervals import Interval


class Selection:
    """The choice of settings that the vector gets, and that each random direction gets too. It needs a target."""

    def __init__(self, records: Records, results: pd.DataFrame) -> None:
        self.manifest = records.manifest
        self.sign = 1 if self.manifest.want == "more" else -1  # of the wanted change in the target
        self.info = self.manifest.panel("target")[0]
        self.scores = scores_by_metric(records.items, self.manifest)
        self.target = self.scores["target", self.info.name, self.info.headline.name]
        # [S]: judged on the target alone, since the rank test's draws are scored on nothing else.
        self._is_sound = np.isfinite(self.target.values).all(axis=1) & ~self.is_degenerate(self.info, self.target)
        reporting = reporting_half(self.target)
        self.reporting = self.target.of_items(reporting)
        # A single group can't be halved. Its interval is too wide to conclude anything from.
        self.choosing = self.reporting if reporting.all() else self.target.of_items(~reporting)

        rows = results[(results["condition"] == "vector") & (results["panel"] == "target")]
        rows = rows[(rows["eval"] == self.info.name) & (rows["metric"] == self.info.headline.name)]
        self.unsteered_is_valid = bool((rows["status"][rows["alpha"] == 0] == "ok").all())
        self.prompt_is_sound = bool((results["status"][results["condition"] == "prompt"] == "ok").all())
        # Weakest first, so that the weakest wins a tie.
        rows = rows[rows["alpha"] != 0].sort_values("alpha", key=abs, kind="stable")
        self._grid = _settings(rows)
        self.sound = _settings(rows[rows["status"] == "ok"])
        meant = self.manifest.effect * np.sign(rows["alpha"])
        self._gains = dict(zip(self._grid, rows["delta"] * meant, strict=True))
        self.clear = set(_settings(rows[np.where(meant > 0, rows["delta_low"], -rows["delta_high"]) > 0]))
        self._costs = cost_rows(self.manifest, results)
        self.over_budget = set(_settings(self._costs[(self._costs["condition"] == "vector") & ~self._costs["inside"]]))

    @cached_property
    def settings(self) -> list[Setting]:
        """The sound settings of the wanted sign inside the budget, or all of them if only one outside it gains.

        It reads no random direction's score, and the wider choice can never end in `works`. So `works` needs first
        place in a selection whose rules were fixed without looking at the target.
        """
        sign = self.manifest.wanted_sign
        wanted = [setting for setting in self.sound if setting[1] * sign > 0 and self.unsteered_is_valid]
        inside = [setting for setting in wanted if setting not in self.over_budget]
        if not inside:
            return wanted
        best = self._best(inside)
        if best in self.clear or self.gain(best).is_positive:
            return inside
        return wanted if self.gain(self._best(wanted)).is_positive else inside

    @cached_property
    def forfeited(self) -> list[Setting]:
        """The settings that would be candidates if the vector's own target scores were sound there.

        Each random direction loses the settings at which it is unsound itself. If it lost the vector's too, it would
        have less choice than the vector, and a junk vector would pass too often.
        """
        wanted = (setting for setting in self._grid if setting[1] * self.manifest.wanted_sign > 0)
        inside = (setting for setting in wanted if setting not in self.over_budget)
        return [setting for setting in inside if not self._is_sound[self.target.rows(setting, "vector")].all()]

    @cached_property
    def chosen(self) -> Setting:
        return self._best(self.settings)

    def gain(self, setting: Setting) -> Estimate:
        """The vector's change on the reporting half, counted in the wanted direction."""
        return Estimate.of(self.reporting.change(self.reporting.at(setting)), self.sign)

    def costs(self, setting: Setting | None) -> list[Cost]:
        """Of the vector at a setting, or with None, of the prompt baseline."""
        rows = self._costs[self._costs["condition"] == ("prompt" if setting is None else "vector")]
        return as_costs(rows if setting is None else rows[[found == setting for found in _settings(rows)]])

    def is_degenerate(self, info: EvalInfo, scores: Scores) -> NDArray[np.bool_]:
        """[S]: the rows of one of an eval's metrics at which that eval's answers are broken."""
        return np.asarray(scores.settings.index.isin(degenerate_settings(info, self.manifest, self.scores)))

    def rank(self, condition: str, settings: Sequence[Setting], extra: Sequence[Setting] = ()) -> RankTest | None:
        """Let each direction that was scored at all `settings` choose its best, and rank the vector among them.

        They may also choose any of `extra` at which they were scored.
        """
        rivals = self._reported_gains(condition, settings, extra)
        if not len(rivals):
            return None
        draws, unsound = len(rivals), int(np.isneginf(rivals).sum())
        matched = int(np.sum(rivals >= self._reported_gains("vector", settings)))
        return RankTest(draws=draws, matched=matched, p=(matched + 1) / (draws + 1), best=rivals.max(), unsound=unsound)

    def mirror(self) -> Mirror | None:
        """Set the chosen setting against the nearest sound alpha of the other sign, if there is one."""
        layer, alpha = self.chosen
        opposite = nearest(-alpha, (other for at, other in self.sound if at == layer and other * alpha < 0))
        if opposite is None:
            return None
        scores = self.reporting
        ahead, behind = scores.at(self.chosen), scores.at(Setting(layer, opposite))
        if abs(opposite) < abs(alpha):
            # Damage grows with the square of alpha: shrink the stronger side until it would cancel.
            ahead = scores.baseline + (ahead - scores.baseline) * (opposite / alpha) ** 2
        difference = scores.design.change(ahead, behind)
        return Mirror(
            alpha=opposite,
            change=self.gain(Setting(layer, opposite)),
            half_difference=Estimate.of(Interval(*(part / 2 for part in difference)), self.sign),
        )

    def usable(self, layer: LayerLabel, sign: int) -> UsableRange:
        """The unbroken run of usable alphas, judged on all items, that holds the chosen one or else the best."""
        side = [setting for setting in self._grid if setting[0] == layer and setting[1] * sign > 0]
        good = self.clear.intersection(self.sound).difference(self.over_budget).intersection(side)
        if not good or not self.unsteered_is_valid:
            return UsableRange(layer=layer, sign=sign)
        anchor = (
            self.chosen if self.settings and self.chosen in good else max(sorted(good), key=self._gains.__getitem__)
        )
        runs = (list(run) for _, run in groupby(side, key=good.__contains__))
        run = next(run for run in runs if anchor in run)
        return UsableRange(layer=layer, sign=sign, start=run[0][1], end=run[-1][1])

    def _best(self, settings: Sequence[Setting]) -> Setting:
        return settings[int(self._choices(self._rows("vector", settings))[0])]

    def _rows(self, condition: str, settings: Sequence[Setting], extra: Sequence[Setting] = ()) -> NDArray[np.intp]:
        """[draws, settings + extra]: the target's rows, for the directions that were scored at every one of `settings`.

        Where one wasn't scored at an extra setting, its first row is repeated, which adds no choice.
        """
        draws = self.target.settings["draw"].to_numpy()
        row_of = [{draws[row]: row for row in self.target.rows(one, condition)} for one in (*settings, *extra)]
        whole = [draw for draw in row_of[0] if all(draw in rows for rows in row_of[: len(settings)])]
        table = [[rows.get(draw, row_of[0][draw]) for rows in row_of] for draw in whole]
        return np.array(table, dtype=np.intp).reshape(-1, len(row_of))

    def _choices(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        """[draws]: the position of each direction's best sound setting on the choosing half."""
        gains = self.sign * self.choosing.change(self.choosing.values[rows]).value
        return np.asarray(np.where(self._is_sound[rows], gains, -np.inf).argmax(axis=1))

    def _reported_gains(self, condition: str, settings: Sequence[Setting], extra: Sequence[Setting] = ()) -> Floats:
        """A direction with no sound setting still counts as a draw, and comes last."""
        rows = self._rows(condition, settings, extra)
        picked = rows[np.arange(len(rows)), self._choices(rows)]
        gains = self.sign * self.reporting.change(self.reporting.values[picked]).value
        return np.where(self._is_sound[picked], gains, -np.inf)


def reporting_half(scores: Scores) -> NDArray[np.bool_]:
    """[N]: the items of half the groups, picked by content so that the order of a file doesn't matter."""
    groups = sorted(set(scores.groups), key=content_hash)
    return np.isin(scores.groups, groups[len(groups) // 2 :])


def nearest(alpha: float, alphas: Iterable[float]) -> float | None:
    """The closest of `alphas`, taking one of the same sign if there is any."""
    return min(alphas, key=lambda other: (other * alpha < 0, abs(other - alpha)), default=None)


def _settings(rows: pd.DataFrame) -> list[Setting]:
    return list(map(Setting, rows["layer"].tolist(), rows["alpha"].tolist()))
