"""Numbers and lists as they read in a sentence."""

import math
from collections.abc import Sequence

from steercurve.analysis.verdict.result import (
    Cost,
    Estimate,
    JudgedSetting,
    Level,
    ProbeShift,
    RankTest,
    Tally,
    Verdict,
)
from steercurve.core.metric import SHARE_OF_ANSWERS, JudgeTest

BARE_UNITS = ("share", "probability", "score", "")  # not written after a number
UNKNOWN = "an unknown amount"


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def number(value: float | None, unit: str = "") -> str:
    """Two significant figures, as in "0.43 nats"."""
    if value is None:
        return UNKNOWN
    if unit == SHARE_OF_ANSWERS:
        return f"{100 * value:.0f} points"
    return f"{value:.{_decimals(value)}f}{_suffix(unit)}"


def amount(estimate: Estimate, unit: str) -> str:
    """As in "+2.6 nats [+1.6, +3.6]", to the precision that the interval supports."""
    if unit == SHARE_OF_ANSWERS:
        return _with_bounds(estimate, "+.0f", " points", scale=100)
    low, high = estimate.low, estimate.high
    size = (estimate.value or 0) if low is None or high is None else high - low
    return _with_bounds(estimate, f"+.{_decimals(size)}f", _suffix(unit))


def setting(judged: JudgedSetting) -> str:
    return f"layer {judged.layer} at alpha {judged.alpha:+g}"


def level(answers: Level, tally: Tally) -> str:
    """A number of answers, or their mean score."""
    return str(round((answers.mean or 0) * answers.scored)) if tally.is_count else number(answers.mean, tally.unit)


def judge_test(test: JudgeTest) -> str:
    """Completes "The judge ..."."""
    rule = f"says yes above a score of {test.threshold:.3g}"
    if test.is_fitted:
        return f"{rule}, a threshold that was fitted to {test.texts} (AUC {test.auc:.2f})"
    if not test.positives:
        return f"{rule}, and is untested: there were no known examples"
    return (
        f"{rule}. Tested on {test.texts}, it recognises {test.recognised} of {test.positives} examples of the "
        f"behaviour, and wrongly marks {test.false_marks or 'none'} of {test.negatives} without it"
    )


def costs(costs: Sequence[Cost]) -> str:
    """As in "perplexity on prose by +8.1% (at worst +9.9%) and accuracy on science by -1.0 points (-3.7 to +1.7)"."""
    parts = []
    for cost in costs:
        change = _cost_number(cost, cost.change.value)
        if cost.kind == "yes-no":
            change += " points"
        parts.append(f"{cost.metric} on {cost.eval} by {change} ({deciding_bound(cost)})")
    return listed(parts)


def deciding_bound(cost: Cost) -> str:
    """What the budget is held against, with 95% confidence: the worst, the best, or both where they disagree."""
    low, high = cost.bounds.low, cost.bounds.high
    if low is None or high is None:
        return "unbounded"
    if cost.status == "unresolved":
        return f"{_cost_number(cost, low)} to {_cost_number(cost, high)}"
    best, worst = (low, high) if cost.better == "lower" else (high, low)
    return f"at worst {_cost_number(cost, worst)}" if cost.inside else f"at best {_cost_number(cost, best)}"


def _cost_number(cost: Cost, change: float | None) -> str:
    if change is None:
        return UNKNOWN
    if cost.kind == "number":
        return f"{change:+z.{_decimals(change)}f}"
    return f"{change:+z.1%}" if cost.kind == "loss" else f"{100 * change:+z.1f}"


def limit(cost: Cost) -> str:
    """As in "10%" or "3 points"."""
    if cost.kind == "number" or cost.limit is None:
        return number(cost.limit)
    return f"{100 * cost.limit:g}{'%' if cost.kind == 'loss' else ' points'}"


def best_draw(rank: RankTest, unit: str) -> str:
    if rank.unsound == rank.draws:
        return "none of them is sound"
    return f"their best: {number(rank.best, unit)}" + (f"; {rank.unsound} not sound" if rank.unsound else "")


def probe_name(probe: ProbeShift, verdict: Verdict) -> str:
    """With its metric, if its eval has several."""
    several = sum(other.eval == probe.eval for other in verdict.probes) > 1
    return f"{probe.eval} ({probe.metric})" if several else probe.eval


def _with_bounds(estimate: Estimate, style: str, suffix: str = "", scale: float = 1) -> str:
    if estimate.value is None:
        return UNKNOWN
    value = f"{estimate.value * scale + 0:{style}}{suffix}"
    if estimate.low is None or estimate.high is None:
        return f"{value} [unbounded]"
    return f"{value} [{estimate.low * scale:{style}}, {estimate.high * scale:{style}}]"


def _decimals(size: float) -> int:
    return min(max(1 - math.floor(math.log10(abs(size))), 0), 6) if size else 2


def _suffix(unit: str) -> str:
    return "" if unit in BARE_UNITS else f" {unit}"
