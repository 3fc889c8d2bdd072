"""What each setting costs in capability, and whether the budget allows it."""

import math
from collections.abc import Mapping

import numpy as np

from steercurve.analysis.scores import MetricKey, Scores
from steercurve.analysis.targets import judge_failed
from steercurve.analysis.verdict.result import BudgetKey, Cost, CostStatus, Estimate
from steercurve.analysis.verdict.talk import talk_of
from steercurve.core.manifest import Budget, EvalInfo, Manifest
from steercurve.core.metric import Metric
from steercurve.core.setting import Setting
from steercurve.core.vector import Floats
from steercurve.stats.intervals import LEVEL, ONE_SIDED, Interval

WHOLE_BUDGET = Budget(perplexity=1.0, accuracy=1.0, chat=1.0)  # converts a change back to a budget's unit


def budgeted(manifest: Manifest) -> list[tuple[EvalInfo, Metric]]:
    """The capability metrics that the budget applies to."""
    evals = manifest.panel("capability")
    metrics = [(info, metric) for info in evals for metric in info.metrics_for("main")]
    return [(info, metric) for info, metric in metrics if metric.better and not judge_failed(metric)]


def budget_key(metric: Metric) -> BudgetKey:
    if metric.kind == "loss":
        return "perplexity"
    return "chat" if metric.in_chat else "accuracy"


def allowance(metric: Metric, budget: Budget, unsteered: float) -> float:
    """How much worse a metric may get: a loss by a ratio, and anything else in its own unit."""
    if metric.kind == "loss":
        return budget.perplexity
    # A score up to 1 is taken as a share. One on a larger scale, which is unknown, may lose that part of itself.
    return (budget.chat if metric.in_chat else budget.accuracy) * max(1.0, abs(unsteered))


def has_nothing_to_lose(info: EvalInfo, scores: Scores) -> bool:
    """Whether the unsteered model scores 0 or can't be told from guessing, which leaves steering nothing to damage."""
    unsteered = scores.design.score(np.nan_to_num(scores.baseline))
    return bool(unsteered.value == 0 if info.chance is None else unsteered.low <= info.chance)


class Spending:
    """Each setting's costs, held against the budget."""

    def __init__(self, manifest: Manifest, scores: Mapping[MetricKey, Scores]) -> None:
        self._manifest = manifest
        self._budgeted = [
            (info, metric, scores[info.panel, info.name, metric.name].filled(against=metric.sign))
            for info, metric in budgeted(manifest)
        ]
        # Where only the response is steered, a short option has few steered tokens, and accuracy misses most damage.
        is_blunt = manifest.positions == "response"
        self._seeing = {
            (info.name, metric.name)
            for info, metric, matrix in self._budgeted
            if not has_nothing_to_lose(info, matrix) and not (is_blunt and info.chance is not None)
        }
        self.talk = talk_of(manifest, scores)
        self._known: dict[Setting | None, list[Cost]] = {}

    @property
    def can_see(self) -> bool:
        """Whether any capability eval could show damage."""
        return bool(self._seeing)

    def costs(self, setting: Setting | None) -> list[Cost]:
        """Of the vector at a setting, or with None, of the prompt baseline on the evals where it was scored.

        Steering is forced on: a vector isn't cheap only because no cost eval met the condition of `when`.
        """
        if setting not in self._known:
            self._known[setting] = [
                self._cost(info, metric, scores, scores.forced(setting) if setting else scores.instructed)
                for info, metric, scores in self._budgeted
                if setting or len(scores.instructed)
            ]
        return self._known[setting]

    def conditional_costs(self, setting: Setting) -> list[Cost]:
        """With only the items that meet the condition steered. They decide nothing."""
        budgeted = self._budgeted if self._manifest.when else []
        return [self._cost(info, metric, scores, scores.at(setting)) for info, metric, scores in budgeted]

    def breaks_in_talk(self, setting: Setting | None) -> bool:
        """False where the longer conversations weren't held."""
        if self.talk is None:
            return False
        if setting is None:
            return self.talk.instruction_holds is False
        result = self.talk.at(setting)
        return result is not None and not result.holds

    def status(self, setting: Setting | None) -> CostStatus:
        """To be inside, every loss must be, no cost may be outside, and some eval must be able to show damage.

        No budget allows for breaking down in longer talk.
        """
        costs = self.costs(setting)
        if any(cost.status == "outside" for cost in costs) or self.breaks_in_talk(setting):
            return "outside"
        is_seen = any(cost.inside and (cost.eval, cost.metric) in self._seeing for cost in costs)
        return "inside" if is_seen and all(cost.inside for cost in costs if cost.kind == "loss") else "unresolved"

    def price(self, setting: Setting) -> tuple[float, float]:
        """A key that sorts settings from the cheapest: by the rise in the first loss, and then by strength."""
        rises = [cost.change.value for cost in self.costs(setting) if cost.kind == "loss"]
        rise = rises[0] if rises else 0.0
        return math.inf if rise is None else rise, abs(setting.alpha)

    @np.errstate(over="ignore", invalid="ignore")
    def _cost(self, info: EvalInfo, metric: Metric, scores: Scores, values: Floats) -> Cost:
        def change(confidence: float) -> Interval:
            interval = scores.design.change(values, scores.baseline, confidence)
            return Interval(*np.expm1(interval)) if scores.is_log else interval

        def level(values: Floats) -> float:
            mean = scores.design.mean(values).value.item()
            return float(np.exp(mean) if scores.is_log else mean)

        unsteered = level(scores.baseline)
        limit = allowance(metric, self._manifest.budget, unsteered)
        bounds = change(ONE_SIDED)
        if metric.in_chat:
            # Any steering rewrites answers, and flips some each way. A bound would fail a harmless setting for that.
            bounds = Interval(*[bounds.value.round(9)] * 3)
        harm = Estimate.of(bounds, -metric.sign)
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
            items=info.items,
            unsteered=unsteered,
            steered=level(values),
            change=Estimate.of(change(LEVEL)),
            bounds=Estimate.of(bounds),
            kind=metric.kind,
            better=metric.better,
            budget=budget_key(metric),
            limit=limit,
            status=status,
            items_needed=items_needed,
            budget_needed=harm.high and harm.high / allowance(metric, WHOLE_BUDGET, unsteered),
        )
