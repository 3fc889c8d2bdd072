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
from steercurve.core.metric import SHARE_OF_ANSWERS

BARE_UNITS = ("share", "probability", "score", "")


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def number(value: float | None, unit: str = "") -> str:
    """Two significant figures, as in "0.43 nats"."""
    if value is not None and unit == SHARE_OF_ANSWERS:
        return f"{100 * value:.0f} points"
    return "an unknown amount" if value is None else f"{value:.{_decimals(value)}f}{_suffix(unit)}"


def amount(estimate: Estimate, unit: str) -> str:
    """As in "+2.6 nats [+1.6, +3.6]", to the precision that the interval supports."""
    if unit == SHARE_OF_ANSWERS:
        return _with_bounds(estimate, "+.0f", " points", scale=100)
    value, low, high = estimate.value, estimate.low, estimate.high
    decimals = _decimals(value or 0 if low is None or high is None else high - low)
    return _with_bounds(estimate, f"+.{decimals}f", _suffix(unit))


def setting(judged: JudgedSetting) -> str:
    return f"layer {judged.layer} at alpha {judged.alpha:+g}"


def level(found: Level, tally: Tally) -> str:
    """A number of answers, or their mean score."""
    return str(round((found.mean or 0) * found.scored)) if tally.is_count else number(found.mean, tally.unit)


def costs(costs: Sequence[Cost]) -> str:
    """As in "perplexity on prose by +8.1% [+6.0%, +10.3%] and accuracy on science by -1.0 points [-4.2, +2.2]"."""
    parts = []
    for cost in costs:
        if cost.kind == "loss":
            change = _with_bounds(cost.change, "+.1%")
        elif cost.kind == "yes-no":
            change = _with_bounds(cost.change, "+.1f", " points", scale=100)
        else:
            change = amount(cost.change, "")
        parts.append(f"{cost.metric} on {cost.eval} by {change}")
    return listed(parts)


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
        return number(None)
    value = f"{estimate.value * scale + 0:{style}}{suffix}"
    if estimate.low is None or estimate.high is None:
        return f"{value} [unbounded]"
    return f"{value} [{estimate.low * scale:{style}}, {estimate.high * scale:{style}}]"


def _decimals(size: float) -> int:
    return min(max(1 - math.floor(math.log10(abs(size))), 0), 6) if size else 2


def _suffix(unit: str) -> str:
    return "" if unit in BARE_UNITS else f" {unit}"
