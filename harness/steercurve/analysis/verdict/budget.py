"""What each setting costs in capability, and whether the budget allows it."""

import math
from collections.abc import Mapping

import numpy as np

from steercurve.analysis.scores import MetricKey, Scores
from steercurve.analysis.verdict.result import Cost, CostStatus, Estimate
from steercurve.core.manifest import Budget, EvalInfo, Manifest
from steercurve.core.metric import Metric
from steercurve.core.setting import Setting
from steercurve.stats.intervals import LEVEL, ONE_SIDED, Interval


def budgeted(manifest: Manifest) -> list[tuple[EvalInfo, Metric]]:
    evals = manifest.panel("capability")
    metrics = [(info, metric) for info in evals for metric in info.metrics_for("main") if metric.better]
    return [(info, metric) for info, metric in metrics if not (metric.judge and metric.judge.failed)]


def allowance(metric: Metric, budget: Budget, unsteered: float) -> float:
    """How much worse a metric may get: a loss by a ratio, and anything else in its own unit."""
    if metric.kind == "loss":
        return budget.perplexity
    # A score up to 1 is taken as a share. One on a larger scale, which is unknown, may lose that part of itself.
    return budget.accuracy * max(1.0, abs(unsteered))


def has_nothing_to_lose(info: EvalInfo, scores: Scores) -> bool:
    """Whether the unsteered model scores 0 or can't be told from guessing, which leaves steering nothing to damage."""
    unsteered = scores.design.score(np.nan_to_num(scores.baseline))
    return bool(unsteered.value == 0 if info.chance is None else unsteered.low <= info.chance)


class Spending:
    def __init__(self, manifest: Manifest, scores: Mapping[MetricKey, Scores]) -> None:
        self._manifest = manifest
        self._budgeted = [
            (info, metric, scores[info.panel, info.name, metric.name].filled(against=metric.sign))
            for info, metric in budgeted(manifest)
        ]
        # Where only the response is steered, a short option has few steered tokens, and accuracy misses most damage.
        is_blunt = manifest.positions == "response"
        self._sees = [
            not has_nothing_to_lose(info, matrix) and not (is_blunt and info.chance is not None)
            for info, _, matrix in self._budgeted
        ]
        self._known: dict[Setting | None, list[Cost]] = {}

    @property
    def can_see(self) -> bool:
        return any(self._sees)

    def costs(self, setting: Setting | None) -> list[Cost]:
        """Of the vector at a setting, or with None, of the prompt baseline."""
        if setting not in self._known:
            self._known[setting] = [self._cost(*one, setting) for one in self._budgeted]
        return self._known[setting]

    def status(self, setting: Setting | None) -> CostStatus:
        """Inside takes every loss inside, nothing outside, and an eval that could have shown the damage."""
        costs = self.costs(setting)
        if any(cost.status == "outside" for cost in costs):
            return "outside"
        is_seen = any(sees and cost.inside for sees, cost in zip(self._sees, costs, strict=True))
        return "inside" if is_seen and all(cost.inside for cost in costs if cost.kind == "loss") else "unresolved"

    def price(self, setting: Setting) -> tuple[float, float]:
        """What orders settings from the cheapest: the rise in the first loss, and with none, the strength."""
        rises = [cost.change.value for cost in self.costs(setting) if cost.kind == "loss"]
        return (math.inf if rises[0] is None else rises[0]) if rises else 0.0, abs(setting.alpha)

    @np.errstate(over="ignore", invalid="ignore")
    def _cost(self, info: EvalInfo, metric: Metric, scores: Scores, setting: Setting | None) -> Cost:
        values = scores.instructed if setting is None else scores.at(setting)

        def change(level: float) -> Interval:
            found = scores.design.change(values, scores.baseline, level)
            return Interval(*np.expm1(found)) if scores.is_log else found

        unsteered = float(np.mean(scores.baseline))
        limit, harm = allowance(metric, self._manifest.budget, unsteered), Estimate.of(change(ONE_SIDED), -metric.sign)
        status: CostStatus = "unresolved"
        if harm.high is not None and harm.high <= limit:
            status = "inside"
        elif harm.low is not None and harm.low > limit:
            status = "outside"
        items_needed = None
        if status == "unresolved" and harm.high is not None and harm.value is not None and harm.value < limit:
            items_needed = math.ceil(info.items * ((harm.high - harm.value) / (limit - harm.value)) ** 2)
        return Cost(
            eval=info.name,
            metric=metric.name,
            change=Estimate.of(change(LEVEL)),
            bounds=Estimate.of(change(ONE_SIDED)),
            kind=metric.kind,
            better=metric.better,
            limit=limit,
            status=status,
            items_needed=items_needed,
            budget_needed=harm.high and harm.high / allowance(metric, WHOLE_BUDGET, unsteered),
        )


WHOLE_BUDGET = Budget.model_construct(perplexity=1.0, accuracy=1.0)
