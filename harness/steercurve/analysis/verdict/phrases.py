"""Numbers and lists as they read in a sentence."""

import math
from collections.abc import Sequence

from steercurve.analysis.verdict.result import (
    Cost,
    Estimate,
    JudgedSetting,
    Level,
    ProbeShift,
    Tally,
    Verdict,
)
from steercurve.core.manifest import Manifest
from steercurve.core.metric import BEHAVIOUR, SHARE_OF_ANSWERS, JudgeTest, Metric

BARE_UNITS = ("share", "probability", "score", "")  # not written after a number
UNKNOWN = "an unknown amount"
STANDINGS = {"inside": "inside", "outside": "over", "unresolved": "not shown to be inside"}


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


def odds(nats: float) -> str:
    """A change in log odds, which few people can read, as in "7.6 times"."""
    return f"{math.exp(min(nats, 700)):.3g} times"


def setting(judged: JudgedSetting) -> str:
    return f"layer {judged.layer}, alpha {judged.alpha:+g}"


def behaviour(metric: Metric, manifest: Manifest) -> str:
    """Completes "answers that ...". Runs from earlier releases have a description only in their sweep file's keys."""
    if metric.judge and (description := metric.judge.description or manifest.spec.get("describe")):
        return f'are "{description}"'
    if metric.name == BEHAVIOUR:
        return f'show the behaviour in "{manifest.vector.source}"'
    return f'count as "{metric.name}"'


def level(answers: Level, tally: Tally) -> str:
    """As in "7 of 32", or the answers' mean score."""
    return _count(answers.mean or 0, answers.scored) if tally.is_count else number(answers.mean, tally.unit)


def judge_test(test: JudgeTest) -> str:
    """Completes "The judge ..."."""
    rule = f"says yes above a score of {test.threshold:.3g}"
    if test.is_fitted:
        return f"{rule}, a threshold that was fitted to {test.texts} (AUC {test.auc:.2f})"
    if not test.positives:
        return f"{rule}, and is untested: there were no known examples"
    tested = f"{rule}. Tested on {test.texts}, it recognises {test.recognised} of {test.positives} examples"
    if not test.negatives:
        return f"{tested} of the behaviour"
    return f"{tested} of the behaviour, and wrongly marks {test.false_marks or 'none'} of {test.negatives} without it"


def cost(cost: Cost) -> str:
    """As in "6 fewer right answers to 128 chat questions (from 110 right to 104), inside the budget of 12"."""
    if _is_harmless(cost) and (cost.inside or cost.kind != "loss"):
        return cost_alone(cost)
    return f"{cost_alone(cost)}, {STANDINGS[cost.status]} the budget of {_limit(cost)}"


def _is_harmless(cost: Cost) -> bool:
    change = cost.change.value
    return change is not None and (change <= 0 if cost.better == "lower" else change >= 0)


def cost_alone(cost: Cost) -> str:
    """Without the budget's say."""
    change, is_harmless = cost.change.value, _is_harmless(cost)
    if cost.kind == "loss":
        size = UNKNOWN if change is None else f"{change:.1%}"
        text = f"{'no' if is_harmless else size} worse prediction of plain text (perplexity on {cost.eval})"
    elif cost.kind == "yes-no" and cost.unsteered is not None and cost.steered is not None:
        before, after = round(cost.unsteered * cost.items), round(cost.steered * cost.items)
        if cost.is_chat and cost.metric not in ("correct", "accuracy"):
            lost = "no" if is_harmless else before - after
            return f'{lost} fewer of the {cost.items} in "{cost.eval}" are "{cost.metric}" (from {before} to {after})'
        lost = f"{before - after} fewer right {'answer' if before - after == 1 else 'answers'} to"
        questions = "chat questions" if cost.is_chat else f'questions in "{cost.eval}"'
        text = f"{'no loss on' if is_harmless else lost} {cost.items} {questions} (from {before} right to {after})"
    else:
        levels = f"from {cost_level(cost, cost.unsteered)} to {cost_level(cost, cost.steered)}"
        text = f'{"no" if is_harmless else "a"} worse score on "{cost.eval}" ({levels})'
    return text


def cost_level(cost: Cost, score: float | None) -> str:
    if score is None:
        return UNKNOWN
    return _count(score, cost.items) if cost.kind == "yes-no" else f"{score:.3g}"


def cost_change(cost: Cost, change: float | None) -> str:
    if change is None:
        return UNKNOWN
    if cost.kind == "number":
        return f"{change:+z.{_decimals(change)}f}"
    return f"{change:+z.1%}" if cost.kind == "loss" else f"{100 * change:+z.1f}"


def deciding_bound(cost: Cost) -> str:
    """What the budget is held against, with 95% confidence: the worst, the best, or both where they disagree."""
    low, high = cost.bounds.low, cost.bounds.high
    if cost.is_chat:  # whose estimate decides
        return ""
    if low is None or high is None:
        return "unbounded"
    if cost.status == "unresolved":
        return f"{cost_change(cost, low)} to {cost_change(cost, high)}"
    best, worst = (low, high) if cost.better == "lower" else (high, low)
    return f"at worst {cost_change(cost, worst)}" if cost.inside else f"at best {cost_change(cost, best)}"


def allowed(cost: Cost) -> str:
    """As in "10% worse" or "12 fewer"."""
    return f"{_limit(cost)} {'fewer' if cost.kind == 'yes-no' else 'worse'}"


def _limit(cost: Cost) -> str:
    """The budget, as a count of items where it comes to at least one."""
    if cost.kind == "number" or cost.limit is None:
        return number(cost.limit)
    if cost.kind == "loss":
        return f"{100 * cost.limit:g}%"
    return str(math.floor(round(cost.limit * cost.items, 9)) or f"{100 * cost.limit:g} in 100")


def side_effects(verdict: Verdict) -> list[ProbeShift]:
    """The probes that moved, unless random directions move them as far."""
    return [probe for probe in verdict.probes if probe.moved and probe.beyond_random is not False]


def moves(probes: Sequence[ProbeShift], verdict: Verdict) -> str:
    """As in 'raises "hedging" and lowers "formality"'."""
    verbs = ["raises" if probe.change.is_positive else "lowers" for probe in probes]
    return listed([f'{verb} "{probe_name(probe, verdict)}"' for verb, probe in zip(verbs, probes, strict=True)])


def probe_name(probe: ProbeShift, verdict: Verdict) -> str:
    """With its metric, if its eval has several."""
    several = sum(other.eval == probe.eval for other in verdict.probes) > 1
    return f"{probe.eval} ({probe.metric})" if several else probe.eval


def _count(share: float, items: int) -> str:
    return f"{round(share * items)} of {items}"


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
