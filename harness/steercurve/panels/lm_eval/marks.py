"""lm-eval's metrics as per-item scores whose mean is its own aggregate."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from steercurve.core.errors import InputError, suggestion
from steercurve.core.metric import PERPLEXITY_METRICS, Metric
from steercurve.panels.lm_eval.documents import Results
from steercurve.panels.lm_eval.loading import Suite

NO_FILTER = "none"
SHARE_WORDS = {"acc", "accuracy", "em", "exact", "pass"}  # in the name of a share of right answers
LOSS = PERPLEXITY_METRICS[0]


def _exp(loss: float) -> float:
    return math.exp(loss) if not loss > 700 else math.inf


def _brier(value: Any) -> float:
    gold, probabilities = value
    return float(sum((chance - (at == gold)) ** 2 for at, chance in enumerate(probabilities)))


# By the name of the aggregating function. The weighted ones get a log-likelihood and a count of words or bytes.
PER_ITEM: dict[str, Callable[[Any], float]] = {
    "mean": float,
    "nanmean": float,
    "brier_score": _brier,
    "perplexity": lambda logprob: _exp(-logprob),
    "weighted_perplexity": lambda value: _exp(-value[0] / max(value[1], 1)),
    "bits_per_byte": lambda value: -value[0] / max(value[1], 1) / math.log(2),
}


@dataclass(frozen=True)
class Mark:
    """One metric of a task, under one filter."""

    key: str
    filter: str
    aggregation: str
    higher_is_better: bool
    is_partial: bool  # only some items have it, and lm-eval averages over those

    @property
    def name(self) -> str:
        return self.key if self.filter == NO_FILTER else f"{self.key},{self.filter}"

    @property
    def is_weighted(self) -> bool:
        return self.aggregation in ("weighted_perplexity", "bits_per_byte")

    def score(self, results: Results) -> float:
        if self.is_partial and (self.key, self.filter) not in results:
            return math.nan
        return PER_ITEM[self.aggregation](results[self.key, self.filter])

    def metric(self, is_text: bool, is_first: bool) -> Metric:
        # A text's other perplexities are its first in other units.
        about: dict[str, Any] = {"name": self.name, "role": "detail" if self.is_weighted and not is_first else "main"}
        if self.aggregation.endswith("perplexity"):
            return LOSS.model_copy(update=about)
        is_share = not SHARE_WORDS.isdisjoint(self.key.replace("@", "_").split("_"))
        return Metric(
            unit="share correct" if is_share else "score",
            kind="yes-no" if is_share else "number",
            source="text" if is_text else "likelihood",
            better="higher" if self.higher_is_better else "lower",
            can_be_missing=self.is_partial or self.aggregation == "nanmean",
            **about,
        )


def marks_of(suite: Suite, wanted: list[str] | None, trials: Sequence[Results]) -> tuple[list[Mark], list[str]]:
    """Those that all the tasks have and that can be paired by item, and the names of any that can't."""
    first, *others = (_task_marks(task, trials) for task in suite.tasks)
    marks = [mark for mark in first if all(mark in other for other in others)]
    if suite.aggregates:
        marks = [mark for mark in marks if any(_pools(aggregate, mark) for aggregate in suite.aggregates)]
    names = {mark.name: mark for mark in marks}
    for name in wanted or ():
        if name not in names:
            raise InputError(f"lm-eval task '{suite.name}' has no metric '{name}'; {suggestion(name, names)}")
    marks = [names[name] for name in dict.fromkeys(wanted or names)]
    whole = [mark.name for mark in marks if mark.aggregation not in PER_ITEM]
    if len(whole) == len(marks) or (whole and wanted):
        raise InputError(
            f"lm-eval task '{suite.name}' gives {', '.join(whole) or 'its metrics'} only for a whole corpus, so there "
            "are no items to pair across settings; use a task, or 'metrics', with a mean over items"
        )
    return [mark for mark in marks if mark.name not in whole], whole


def _pools(aggregate: Any, mark: Mark) -> bool:
    has_filter = not aggregate.filter_list or mark.filter in aggregate.filter_list
    return aggregate.aggregation == "mean" and aggregate.metric == mark.key and has_filter


def _task_marks(task: Any, trials: Sequence[Results]) -> list[Mark]:
    """A listed metric may give others in its place, as `pass_at_k` gives `pass@1`. lm-eval adds them as it marks."""
    filters = [pipeline["name"] for pipeline in task.get_config("filter_list") or ()] or [NO_FILTER]
    marks = []
    for name in filters:
        for key, function in task.aggregation().items():
            is_given = [(key, name) in results for results in trials]
            if any(is_given):
                higher_is_better = task.higher_is_better().get(key) is not False
                marks.append(Mark(key, name, getattr(function, "__name__", ""), higher_is_better, not all(is_given)))
    return marks
