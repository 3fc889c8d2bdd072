"""A text that is too long for a model is scored whole, as the mean over pieces that fit."""

import re
from collections.abc import Callable, Sequence
from statistics import fmean


def pieces_of(text: str, fits: Callable[[str], bool]) -> list[str]:
    """The text, halved until each piece fits. No pieces at all if a single character doesn't."""
    if fits(text):
        return [text]
    if len(text) < 2:
        return []
    middle = len(text) // 2
    # At the space nearest to the middle, where there is one in the middle half: some scripts have none.
    spaces = [space.span() for space in re.finditer(r"\s", text) if abs(space.start() - middle) < len(text) // 4]
    end, start = min(spaces, key=lambda span: abs(span[0] - middle), default=(middle, middle))
    first, second = pieces_of(text[:end], fits), pieces_of(text[start:], fits)
    return first + second if first and second else []


def mean_over(pieces: Sequence[str], scores: Sequence[float]) -> float:
    """By length. Unlike the highest score, the mean doesn't rise just because an answer is longer."""
    return scores[0] if len(pieces) == 1 else fmean(scores, weights=[len(piece) for piece in pieces])
