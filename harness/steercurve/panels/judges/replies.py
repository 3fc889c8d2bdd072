"""Reading a score from what a judge wrote. Whatever is ambiguous is a missing score."""

import math
import re
from collections.abc import Sequence

from pydantic import BaseModel

REASONING = re.compile(r".*</think>|<think>.*", re.DOTALL)
# The reply opens with the word, and not with "No idea" or "Yes or No".
YES_OR_NO = re.compile(
    r"[\W_]*(?:(?:the )?answer(?: is)?[\W_]+)?(yes|no)(?=[*_`'\" ]*(?:$|[.,;:!(\n–—-])| (?:it|the|this)\b)", re.I
)
# A number on its own: no part of a word, a range or a fraction, and no count of something.
NUMBER = r"(?<![\w.,/–-])([-+]?(?:\d+(?:\.\d+)?|\.\d+))(?![.,–-]?\d| */| *(?!points?\b|because\b)[^\W\d])"
LABEL = r"\b(?:score|rating)(?: is| of)?[\s*:=\"\[>]*"


class Alternative(BaseModel):
    token: str
    logprob: float


class Token(Alternative):
    top_logprobs: list[Alternative] | None = None


def chance_of_yes(reply: str, tokens: Sequence[Token]) -> float | None:
    """p(yes) against p(no) where the reply gives its word, or without probabilities, 1 or 0."""
    reply = REASONING.sub("", reply).strip()
    said = YES_OR_NO.match(reply)
    if not said:
        return None
    # The tokens may begin with reasoning that the server took out of the reply.
    ahead = max("".join(one.token for one in tokens).rfind(reply), 0) + said.start(1)
    word, chances = said[1].lower(), {"yes": 0.0, "no": 0.0}
    for token in tokens:
        if 0 <= ahead < len(token.token) and _word(token) == word:
            for one in {one.token: one for one in (token, *(token.top_logprobs or ()))}.values():
                if _word(one) in chances:
                    chances[_word(one)] += math.exp(min(one.logprob, 0))
        ahead -= len(token.token)
    total = sum(chances.values())
    return chances["yes"] / total if total > 0 else float(word == "yes")


def place_on_scale(reply: str, scale: tuple[float, float]) -> float | None:
    """The reply's one number, or the one that it calls its score, from 0 at the scale's lowest to 1 at its highest."""
    low, high = (re.escape(f"{end:g}") for end in scale)
    the_scale = rf"(?<![\d.])(?:{low} *(?:to|and|[-–]) *){high}(?!\.?\d)|(?:/|out of) *{high}(?!\.?\d)"
    reply = re.sub(the_scale, ";", REASONING.sub("", reply).replace("−", "-"))
    numbers = {float(found) for found in re.findall(LABEL + NUMBER, reply, re.I) or re.findall(NUMBER, reply)}
    if len(numbers) != 1 or re.search(r"\d *(?:/|out of|to|or) *\d", reply):  # another scale, or no one number
        return None
    place = (numbers.pop() - scale[0]) / (scale[1] - scale[0])
    return place if 0 <= place <= 1 else None


def _word(token: Alternative) -> str:
    return re.sub(r"[\W_]", "", token.token).lower()
