"""Texts whose side is known, and what they say of a judge."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from steercurve.core.items import ContrastItem, Pair
from steercurve.data.selection import sample
from steercurve.directions.audit import answer_label

FEWEST, MOST = 8, 32  # texts of each side
TYPICAL = 0.75  # of the way from the median text without the behaviour to the median text with it
SUREST = 1e-3  # a score nearer to 0 or 1 says no more than this one

Exchange = tuple[str, str]  # a prompt and its answer


@dataclass(frozen=True)
class Sides:
    origin: str  # completes "64 texts of ..."
    showing: tuple[Exchange, ...]
    lacking: tuple[Exchange, ...]
    lacking_is_neutral: bool = False  # plain answers, and not the behaviour's opposite

    @property
    def texts(self) -> tuple[Exchange, ...]:
        return self.showing + self.lacking


def sides_of(
    origin: str, couples: Iterable[tuple[Exchange, Exchange]], lacking_is_neutral: bool = False
) -> Sides | None:
    """A bounded sample that no seed changes, or None if there are too few."""
    kept = sample([couple for couple in dict.fromkeys(couples) if couple[0][1] and couple[1][1]], MOST, 0)
    showing, lacking = (tuple(couple[side] for couple in kept) for side in (0, 1))
    return Sides(origin, showing, lacking, lacking_is_neutral) if len(kept) >= FEWEST else None


def paired_sides(origin: str, items: Sequence[Pair | ContrastItem]) -> Sides | None:
    """A prompt, or a bare label such as "(A)", is no answer in which a behaviour could be seen."""
    couples = []
    for item in items:
        negative, prompt = item.negative if isinstance(item, Pair) else item.negatives[0], item.subject
        if not answer_label(item.positive, [negative]) and not (isinstance(item, Pair) and item.are_prompts):
            couples.append(((prompt, item.positive.strip()), (prompt, negative.strip())))
    return sides_of(origin, couples)


def mismatched_sides(exchanges: Sequence[Exchange]) -> Sides | None:
    """Answers under their own prompts, and under another's."""
    own = sample(list(dict(exchanges).items()), MOST // 2, 0)
    half = len(own) // 2  # neighbouring rows often share a topic
    others = [(other, answer) for (other, _), (_, answer) in zip(own[half:] + own[:half], own, strict=True)]
    return sides_of("matched and mismatched prompts", zip(own, others, strict=True))


def auc(showing: Sequence[float], lacking: Sequence[float]) -> float:
    """A missing score orders nothing, so it counts as a tie."""
    lead = np.subtract.outer(showing, lacking)
    return float((np.sign(np.nan_to_num(lead)).mean() + 1) / 2)


def threshold(showing: Sequence[float], lacking: Sequence[float], lacking_is_neutral: bool = False) -> float:
    """The cut that parts the sides best, raised towards a typical text with the behaviour, but not past a half.

    Pairs' negatives are the opposite of the behaviour, so the best cut alone would count every neutral answer. Beside
    neutral texts, half way is enough. That is taken in log-odds, since a judge may give plain pirate speech 0.1, thirty
    times a neutral answer's score and yet far below an instructed "Ahoy, matey!".
    """
    scores = np.unique([score for score in (*showing, *lacking) if not math.isnan(score)])
    if len(scores) < 2:
        return 0.5
    cuts = (scores[1:] + scores[:-1]) / 2
    parted = np.less.outer(cuts, showing).mean(axis=1) - np.less.outer(cuts, lacking).mean(axis=1)
    best = min(cuts[np.isclose(parted, parted.max())], key=lambda cut: abs(cut - 0.5))
    low, high = (np.median([score for score in side if not math.isnan(score)] or [0]) for side in (lacking, showing))
    halfway = expit(logit(np.clip([low, high], SUREST, 1 - SUREST)).mean())
    return float(max(best, min(0.5, halfway if lacking_is_neutral else low + TYPICAL * (high - low))))


def relevance_threshold(own: Sequence[float], others: Sequence[float]) -> float:
    """Lenient: an answer is off topic only if it fits its prompt no better than a typical answer to another does."""
    return float(np.nanmedian(others))
