"""Reading a score from what a judge wrote. Whatever is ambiguous is a missing score."""

import math
import re
from collections.abc import Sequence

from pydantic import BaseModel

from steercurve.engine.text import without_thinking

# The reply opens with the word, and not with "No idea" or "Yes or No".
YES_OR_NO = re.compile(
    r"[\W_]*(?:(?:the )?answer(?: is)?[\W_]+)?(yes|no)(?=[*_`'\" ]*(?:$|[.,;:!(<\n–—-])| (?:it|the|this)\b)", re.I
)
# What goes on after a number that is part of a range, or on another scale. The brackets and stars are markup.
RANGE_OR_FRACTION = r"[\]*]* *(?:/|out of|to|or|[-–]) *[\[*]*\d"
# A number on its own: no part of a word, a range or a fraction, and no count of something.
NUMBER = re.compile(
    r"(?<![\w.,/–-])[-+]?(?:\d+(?:\.\d+)?|\.\d+)"
    rf"(?![.,]?\d|{RANGE_OR_FRACTION}| */| *(?!points?\b|because\b)[^\W\d])"
)
LABEL = r"\b(?:score|rating)(?: is| of| \(;\))?[\s*:=\">]*"  # `;` stands for the scale, as in "Score (0-100): 70"
# What comes just before a rating, the surest first. Where a reply has one of these, its other numbers don't matter.
ANNOUNCEMENTS = (rf"{LABEL}\[\[ *", rf"{LABEL}\[? *|\[\[ *")


class Alternative(BaseModel):
    token: str
    logprob: float


class Token(Alternative):
    top_logprobs: list[Alternative] | None = None


def chance_of_yes(reply: str, tokens: Sequence[Token]) -> float | None:
    """p(yes) against p(no) where the reply gives its word, or without probabilities, 1 or 0."""
    reply = _answer_in(reply)
    said = YES_OR_NO.match(reply)
    if not said:
        return None
    # The tokens may begin with reasoning that the server took out of the reply.
    ahead = max("".join(token.token for token in tokens).rfind(reply), 0) + said.start(1)
    word, chances = said[1].lower(), {"yes": 0.0, "no": 0.0}
    for token in tokens:
        if 0 <= ahead < len(token.token) and _word(token) == word:
            alternatives = {other.token: other for other in (token, *(token.top_logprobs or ()))}
            for alternative in alternatives.values():
                if _word(alternative) in chances:
                    chances[_word(alternative)] += math.exp(min(alternative.logprob, 0))
        ahead -= len(token.token)
    total = sum(chances.values())
    return chances["yes"] / total if total > 0 else float(word == "yes")


def place_on_scale(reply: str, scale: tuple[float, float]) -> float | None:
    """The reply's rating, from 0 at the scale's lowest to 1 at its highest."""
    low, high = (re.escape(f"{end:g}") for end in scale)
    the_scale = rf"(?<![\d.])(?:{low} *(?:to|and|[-–]) *){high}(?!\.?\d)|(?:/|out of) *{high}(?!\.?\d)"
    answer = _answer_in(reply).replace("−", "-")
    ratings = _ratings_in(re.sub(the_scale, ";", answer))
    if len(ratings) != 1:
        return None
    place = (ratings.pop() - scale[0]) / (scale[1] - scale[0])
    return place if 0 <= place <= 1 else None


def _ratings_in(answer: str) -> set[float]:
    """The numbers that it announces as ratings, or else all its numbers. None at all if one of them isn't plain."""
    for announcement in ANNOUNCEMENTS:
        if announced := list(re.finditer(rf"(?:{announcement})(?=[-+]?\.?\d)", answer, re.I)):
            numbers = [NUMBER.match(answer, found.end()) for found in announced]
            return {float(number[0]) for number in numbers if number} if all(numbers) else set()
    return set() if re.search(rf"\d{RANGE_OR_FRACTION}", answer) else set(map(float, NUMBER.findall(answer)))


def _answer_in(reply: str) -> str:
    # Where a server leaves out special tokens, one word remains of the header of gpt-oss's final channel.
    return (without_thinking(reply) or "").rpartition("assistantfinal")[2].strip()


def _word(token: Alternative) -> str:
    return re.sub(r"[\W_]", "", token.token).lower()
