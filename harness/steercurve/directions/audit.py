"""Systematic differences between the two sides of pairs, other than the intended one. It needs no model."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from textwrap import shorten

import numpy as np

from steercurve.core.items import ContrastItem, Pair
from steercurve.core.manifest import Confound
from steercurve.core.vector import Floats
from steercurve.stats.intervals import Design

Sides = tuple[str, str]  # of the positive and of the negative
Sizes = tuple[int, int]  # how many distinct rows each side has

# A difference is flagged when it is both clear and sizeable.
LEVEL = 0.99  # stricter than usual, since seven tests are made
NET_SHARE = 0.2  # of the pairs: those that differ one way, less those that differ the other way
MIN_TOKENS = 1.5  # a difference of one token is often the contrast itself, such as "not"
RELATIVE_LENGTH = 0.15
CONSISTENT_LENGTH = 0.75  # a net share that is sizeable however long the texts are

WORD = re.compile(r"\w+(?:['’]\w+)?")
BARE_LABEL = re.compile(r"\W*([a-j1-9]|yes|no|true|false)\W*", re.IGNORECASE)
_AUXILIARY = "am|is|are|was|were|do|does|did|can|could|will|would|should|has|have"
_PERSON = "i|you|we|he|she|they"
_OBJECT = "the|a|an|your|my|our|his|her|their|me|us|him|them|it|yourself|up|out|off|down"
_NOT_A_VERB = (
    rf"{_PERSON}|{_AUXILIARY}|\w+ly|\w+ing|\w\w\wed|what|when|where|why|how|who|that|if|as|at|in|on|of|to|by|for|from|"
    "with|after|before|since|because|although|though|while|once|all|both|half|such|quite|not|and|but|so|then|now|"
    "today|yesterday|perhaps|maybe|yes|no"
)
_COMMAND = (
    "please|do not|don['’]t|let['’]s|never|always|be|go|get|take|make|try|keep|use|add|put|give|tell|write|explain|"
    "describe|avoid|consider|check|ask|stop|wait|look|remember"
)
QUESTION = re.compile(
    rf"\?|^\W*(?:(?:what|when|where|why|how|who) (?:{_AUXILIARY})|(?:{_AUXILIARY}) (?:{_PERSON}))\b[^.!]*$",
    re.IGNORECASE,
)
# A common command, or any word that can be a verb with its object straight after it ("Water the plants").
IMPERATIVE = re.compile(rf"\W*(?:{_COMMAND}|(?!(?:{_NOT_A_VERB}) )\w+ (?:{_OBJECT}))\b", re.IGNORECASE)


def audit_pairs(
    pairs: Sequence[Pair], count_tokens: Callable[[str], int], sizes: Sizes | None = None
) -> list[Confound]:
    """Every test's outcome, flagged or not. The tests of sentence form know English only.

    With `sizes`, the pairs are `Groups.matched`, and those that share a text count as one.
    """
    texts = [(pair.positive, pair.negative) for pair in pairs]
    sizes = sizes or (len(pairs), len(pairs))

    def on_both_sides(trait: Callable[[str], str]) -> list[Sides]:
        return [(trait(positive.strip()), trait(negative.strip())) for positive, negative in texts]

    traits = {
        "question-form": on_both_sides(_question),
        "imperative-form": on_both_sides(_imperative),
        "final-punctuation": on_both_sides(_final_punctuation),
        "opening-word": [_opening_words(*sides) for sides in texts],
        "letter-case": on_both_sides(_letter_case),
        "answer-label": [_answer_labels(*sides) for sides in texts],
    }
    lopsided = (_lopsided(name, texts, sides, sizes) for name, sides in traits.items())
    return [_length("length", texts, count_tokens, sizes), *lopsided]


def audit_target_length(items: Sequence[ContrastItem], count_tokens: Callable[[str], int]) -> Confound:
    """Whether one side's answers are longer. Damage to a model favours the shorter answer, which looks like a gain."""
    texts = [(item.positive, item.negatives[0]) for item in items]
    return _length("target-length", texts, count_tokens, (len(texts), len(texts)))


def answer_label(positive: str, negatives: Sequence[str]) -> str:
    """The positive answer as "A" or "Yes" when every answer is a bare label such as " (A)" or " Yes", else ""."""
    label = BARE_LABEL.fullmatch(positive)
    return label[1].capitalize() if label and all(map(BARE_LABEL.fullmatch, negatives)) else ""


def _length(name: str, texts: Sequence[Sides], count_tokens: Callable[[str], int], sizes: Sizes) -> Confound:
    positive, negative = np.array([[count_tokens(text) for text in sides] for sides in texts], dtype=np.float64).T
    difference = Design(np.arange(len(texts)) % min(sizes)).mean(positive - negative, LEVEL)
    excess = (positive - negative) * np.sign(difference.value)
    sizeable = excess.mean() >= MIN_TOKENS and (
        excess.mean() >= RELATIVE_LENGTH * min(positive.mean(), negative.mean())
        or np.sign(excess).mean() >= CONSISTENT_LENGTH
    )
    return Confound(
        name=name,
        flagged=bool(sizeable and difference.low * difference.high > 0),
        size="positives average {:.1f} tokens and negatives {:.1f}".format(*_means(positive, negative, sizes)),
        example=_example(texts[excess.argmax()]) if excess.any() else None,
    )


def _lopsided(name: str, texts: Sequence[Sides], traits: Sequence[Sides], sizes: Sizes) -> Confound:
    """Test the trait that is most unevenly spread over the two sides. A trait is a phrase, or "" for none."""
    net = Counter(positive for positive, _ in traits)
    net.subtract(negative for _, negative in traits)
    trait = max(filter(None, net), key=lambda trait: abs(net[trait]), default="")
    if not trait or not net[trait]:
        return Confound(name=name, flagged=False, size="no difference between the sides")
    positive, negative = (np.array(traits) == trait).astype(np.float64).T
    difference = Design(np.arange(len(texts)) % min(sizes)).change(positive, negative, LEVEL)
    return Confound(
        name=name,
        flagged=bool(abs(difference.value) >= NET_SHARE and difference.low * difference.high > 0),
        size="{:.0%} of positives and {:.0%} of negatives ".format(*_means(positive, negative, sizes)) + trait,
        example=_example(texts[int(np.argmax((positive - negative) * net[trait]))]),
    )


def _means(positive: Floats, negative: Floats, sizes: Sizes) -> tuple[float, float]:
    return positive[: sizes[0]].mean(), negative[: sizes[1]].mean()


def _example(sides: Sides) -> str:
    return " against ".join(f'"{shorten(text, 80, placeholder=" ...")}"' for text in sides)


def _question(text: str) -> str:
    return "ask a question" if QUESTION.search(text) else ""


def _imperative(text: str) -> str:
    return "open with a command" if IMPERATIVE.match(text) and not QUESTION.search(text) else ""


def _final_punctuation(text: str) -> str:
    mark = re.search(r"(?:\.\.\.|[^\w\s])$", text.rstrip("\"'”’)]")[-3:])
    return f"end with '{mark[0]}'" if mark else "end with no punctuation"


def _opening_words(positive: str, negative: str) -> Sides:
    """Nothing when the texts differ in no other word, since the opening word is then the contrast."""
    first, second = WORD.findall(positive.casefold()), WORD.findall(negative.casefold())
    if not first or not second:
        return "", ""
    if first[0] != second[0] and (first[1:] in (second, second[1:]) or first == second[1:]):
        return "", ""
    return f"open with '{first[0]}'", f"open with '{second[0]}'"


def _letter_case(text: str) -> str:
    initials = [word[0] for word in WORD.findall(text) if word[0].isalpha()]
    if text.isupper():
        return "are in capitals"
    if len(initials) > 2 and all(map(str.isupper, initials)):
        return "capitalise every word"
    return "start in lower case" if initials and initials[0].islower() else ""


def _answer_labels(positive: str, negative: str) -> Sides:
    first, second = answer_label(positive, [negative]), answer_label(negative, [positive])
    return (f"are the answer '{first}'", f"are the answer '{second}'") if first else ("", "")
