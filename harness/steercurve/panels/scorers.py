"""Scorers of generated text. Each sees the answer alone: not the prompt, and not a model's thinking."""

import inspect
import pkgutil
import re
import runpy
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from steercurve.errors import InputError, RunError, first_line, suggestion
from steercurve.hashing import content_hash
from steercurve.panels.classifier import Classifier
from steercurve.spec import ScorerSpec

STRAIGHT_QUOTES = str.maketrans("‘’ʼ´“”", "''''\"\"")
# Thai, kana and Han are written without spaces, so their letters don't continue a word.
LETTER = r"[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]"
MATCH_UNITS = {"rate": "per 100 words", "count": "matches", "any": "share of answers"}


@dataclass(frozen=True)
class Answer:
    prompt: str
    text: str
    tokens: int


@dataclass(frozen=True)
class Scorer:
    name: str
    unit: str
    fingerprint: str
    score: Callable[[Sequence[Answer]], Sequence[float]]


def build_scorer(spec: ScorerSpec, folder: Path) -> Scorer:
    if spec.function is not None:
        return _function_scorer(spec.name, spec.function, folder)
    if spec.classifier is not None:
        classifier = Classifier(spec.classifier, str(spec.label), folder)
        name = spec.name or f"p_{spec.label}".lower()
        return Scorer(name, "probability", classifier.fingerprint, lambda found: classifier([a.text for a in found]))
    fingerprint = content_hash(spec.model_dump(mode="json"))
    if spec.length == "tokens":
        return Scorer(spec.name or "length", "tokens", fingerprint, lambda found: [a.tokens for a in found])
    if spec.length == "words":
        return Scorer(spec.name or "length", "words", fingerprint, lambda found: [len(a.text.split()) for a in found])
    return _match_scorer(spec, fingerprint)


def _match_scorer(spec: ScorerSpec, fingerprint: str) -> Scorer:
    if spec.words:
        words = sorted((_plain(word).strip() for word in spec.words), key=len, reverse=True)
        if "" in words:
            raise InputError(f"scorer '{spec.name or 'words'}' has a blank word; remove it")
        alternatives = "|".join(r"\s+".join(map(re.escape, word.split())) for word in words)
        expressions = [rf"(?<!{LETTER})(?:{alternatives})(?!{LETTER}|'t\b)"]  # "can" is not in "can't"
    else:
        expressions = [pattern.translate(STRAIGHT_QUOTES) for pattern in spec.patterns or []]
    patterns = [re.compile(expression, re.IGNORECASE) for expression in expressions]

    def measure(text: str) -> float:
        count = sum(bool(match[0]) for pattern in patterns for match in pattern.finditer(_plain(text)))
        return {"count": count, "any": min(count, 1), "rate": 100 * count / max(1, len(text.split()))}[spec.measure]

    name = spec.name or ("words" if spec.words else "patterns")
    return Scorer(name, MATCH_UNITS[spec.measure], fingerprint, lambda found: [measure(a.text) for a in found])


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text.translate(STRAIGHT_QUOTES))


def _function_scorer(name: str | None, given: str | Callable[..., Any], folder: Path) -> Scorer:
    function = given if callable(given) else _import_function(given, folder)
    own_name = getattr(function, "__name__", type(function).__name__)
    takes_prompt = False
    with suppress(ValueError):  # some built-ins have no signature
        takes_prompt = "prompt" in list(inspect.signature(function).parameters)[1:]

    def score(answer: Answer) -> float:
        try:
            return float(function(answer.text, **({"prompt": answer.prompt} if takes_prompt else {})))
        except Exception as error:
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise RunError(f"scorer '{own_name}' gave no number for {answer.text[:40]!r} ({cause})") from error

    fingerprint = content_hash(own_name, _definition(function, whole_file=not callable(given)))
    return Scorer(name or own_name, "score", fingerprint, lambda found: list(map(score, found)))


def _definition(function: Callable[..., Any], whole_file: bool) -> object:
    """A function's source and the values bound to it. A file's helpers and word lists decide the score too."""
    if isinstance(function, partial):
        return _definition(function.func, whole_file), _plain_data([function.args, function.keywords])
    source = None
    with suppress(OSError, TypeError):
        source = "".join(inspect.findsource(function)[0]) if whole_file else inspect.getsource(function)
    if not inspect.isfunction(function):
        return source
    return source, _plain_data([function.__defaults__, inspect.getclosurevars(function).nonlocals])


def _plain_data(value: object) -> object:
    """Texts, numbers and collections of them. Of anything else only the type is the same in every process."""
    if isinstance(value, dict | set | frozenset):
        return sorted(map(_plain_data, value.items() if isinstance(value, dict) else value), key=repr)
    if isinstance(value, list | tuple):
        return [_plain_data(part) for part in value]
    return value if isinstance(value, str | int | float) else type(value).__name__


def _import_function(reference: str, folder: Path) -> Callable[..., Any]:
    place, _, name = reference.rpartition(":")
    if not place:
        raise InputError(f"scorer function '{reference}': write it as file.py:name or module:name")
    try:
        found = runpy.run_path(str(folder / place)) if place.endswith(".py") else vars(pkgutil.resolve_name(place))
    except Exception as error:
        raise InputError(f"scorer function '{reference}' can't be loaded ({first_line(error)}); correct it") from error
    functions: dict[str, Callable[..., Any]] = {key: value for key, value in found.items() if callable(value)}
    if name not in functions:
        raise InputError(f"{place} has no function '{name}'; {suggestion(name, functions)}")
    return functions[name]
