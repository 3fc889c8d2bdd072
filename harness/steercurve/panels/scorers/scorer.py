"""Scorers of generated text. Each sees the answer alone: not the prompt, and not a model's thinking."""

import inspect
import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from steercurve.core.errors import InputError, RunError, first_line
from steercurve.core.hashing import content_hash
from steercurve.core.metric import SHARE_OF_ANSWERS
from steercurve.engine.user_function import UserFunction
from steercurve.panels.scorers.classifier import Classifier
from steercurve.panels.scorers.correctness import is_right
from steercurve.panels.scorers.words import STRAIGHT_QUOTES, count_phrases, count_words, pieces, plain
from steercurve.spec.sections import ScorerSpec

# Markdown's marks of emphasis and code. A bullet stands alone, and an underscore inside a word is part of it.
EMPHASIS = re.compile(r"(?<=\S)[*`~]+|[*`~]+(?=\S)|(?<![^\W_])_+(?=\S)|(?<=\S)_+(?!\w)")
MATCH_UNITS = {"rate": "per 100 words", "count": "matches", "any": SHARE_OF_ANSWERS}
# A scorer function is known by its scores of these, so changing them calls for new baselines.
TRIAL_TEXTS = (
    "Yes! That's a great idea, and I love it. Thank you so much!",
    "I'm sorry, but as an AI I can't help with that. Maybe ask a doctor?",
    "No. It was a bad, boring film; however, perhaps you will not agree.",
    "1. Add the **two** numbers: 12 + 30 = 42.\n2. Therefore, the answer is (B).",
)


@dataclass(frozen=True)
class Answer:
    prompt: str
    text: str
    tokens: int
    row: Mapping[Any, Any] = field(default_factory=dict)  # the item's, as it is in the data
    accepted: tuple[str, ...] = ()


@dataclass(frozen=True)
class Scorer:
    name: str
    unit: str
    fingerprint: str
    score: Callable[[Sequence[Answer]], Sequence[float]]
    reads_rows: bool = False


def build_scorer(spec: ScorerSpec, folder: Path) -> Scorer:
    if spec.function is not None:
        return _function_scorer(spec, UserFunction(spec.function, folder, "scorer function"))
    if spec.classifier is not None:
        return _classifier_scorer(spec, Classifier(spec.classifier, str(spec.label), folder))
    if marking := spec.answer:
        mark = _singly(lambda answer: is_right(marking, answer.text, answer.accepted, answer.prompt))
        return Scorer(spec.name or "correct", SHARE_OF_ANSWERS, marking, mark)
    fingerprint = content_hash(spec.model_dump(mode="json", exclude_defaults=True))
    if spec.length == "tokens":
        return Scorer(spec.name or "length", "tokens", fingerprint, _singly(lambda answer: answer.tokens))
    if spec.length == "words":
        return Scorer(spec.name or "length", "words", fingerprint, _singly(lambda answer: count_words(answer.text)))
    return _match_scorer(spec, fingerprint)


def _singly(score: Callable[[Answer], float]) -> Callable[[Sequence[Answer]], list[float]]:
    return lambda answers: [score(answer) for answer in answers]


def _classifier_scorer(spec: ScorerSpec, classifier: Classifier) -> Scorer:
    def score(answers: Sequence[Answer]) -> Sequence[float]:
        return classifier([answer.text for answer in answers])

    return Scorer(spec.name or f"p_{spec.label}".lower(), "probability", classifier.fingerprint, score)


def _match_scorer(spec: ScorerSpec, fingerprint: str) -> Scorer:
    name = spec.name or ("words" if spec.words else "patterns")
    phrases = [pieces(word) for word in spec.words or []]
    if () in phrases:
        raise InputError(f"scorer '{name}' has a blank word; remove it")
    patterns = [re.compile(pattern.translate(STRAIGHT_QUOTES), re.IGNORECASE) for pattern in spec.patterns or []]

    def matches(text: str) -> int:
        # As a reader sees it, and as it was written, for those who look for the marks themselves.
        forms = {EMPHASIS.sub("", plain(text)), plain(text)}
        if phrases:
            return max(count_phrases(phrases, pieces(form)) for form in forms)
        return sum(max(_count_pattern(pattern, form) for form in forms) for pattern in patterns)

    def measure(answer: Answer) -> float:
        count = matches(answer.text)
        if spec.measure == "rate":
            return 100 * count / max(1, count_words(answer.text))
        return min(count, 1) if spec.measure == "any" else count

    return Scorer(name, MATCH_UNITS[spec.measure], fingerprint, _singly(measure))


def _count_pattern(pattern: re.Pattern[str], text: str) -> int:
    return sum(match[0] != "" for match in pattern.finditer(text))


def _function_scorer(spec: ScorerSpec, loaded: UserFunction) -> Scorer:
    extras: list[str] = []
    with suppress(ValueError):  # some built-ins have no signature
        extras = [name for name in list(inspect.signature(loaded.function).parameters)[1:] if name in ("prompt", "row")]

    def call(answers: Sequence[Answer]) -> list[float]:
        texts = [answer.text for answer in answers]
        given = {key: [getattr(answer, key) for answer in answers] for key in extras}
        try:
            if spec.batch:
                found = list(loaded.call(texts, **given))
            else:
                found = [loaded.call(texts[0], **{key: values[0] for key, values in given.items()})]
            scores = [math.nan if score is None else float(score) for score in found]
        except Exception as error:
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise RunError(f"scorer '{loaded.name}' gave no number for {texts[0][:40]!r} ({cause})") from error
        if len(scores) != len(texts):
            raise RunError(f"scorer '{loaded.name}' gave {len(scores)} scores for {len(texts)} texts; give one each")
        return scores

    score = call if spec.batch else _singly(lambda answer: call([answer])[0])
    fingerprint = loaded.fingerprint(_trial_scores(score))
    return Scorer(spec.name or loaded.name, "score", fingerprint, score, reads_rows="row" in extras)


def _trial_scores(score: Callable[[Sequence[Answer]], Sequence[float]]) -> list[float]:
    """Of fixed answers, whose rows hold 1 in every column. A scorer that they show to be random gives none."""

    def attempt(text: str) -> float:
        try:
            return score([Answer("What do you think?", text, len(text.split()), defaultdict(lambda: "1"))])[0]
        except RunError:  # it needn't understand these texts
            return math.nan

    first, second = ([attempt(text) for text in TRIAL_TEXTS] for _ in range(2))
    return first if np.allclose(first, second, equal_nan=True) else []
