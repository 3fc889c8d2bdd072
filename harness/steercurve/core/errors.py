"""The errors that steercurve raises on purpose, and the exit status of each."""

from collections.abc import Iterable
from difflib import get_close_matches

EXIT_REGRESSED = 1
EXIT_BAD_INPUT = 2
EXIT_CANNOT_TELL = 3
EXIT_RUN_FAILED = 4


class InputError(ValueError):
    """Something the user supplied is wrong. The message names the cause and the remedy, as a rule in one line."""


class UnfinishedRunError(InputError):
    """A run folder whose sweep has not finished."""


class RunError(RuntimeError):
    """The input was fine, but the run could not be completed."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The remedy for a mistyped name: the nearest known one, or else all of them."""
    names = list(known)
    nearest = get_close_matches(word.lower(), names, n=1)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(names)}"


def first_line(error: BaseException) -> str:
    """A library's error, cut down to fit inside a one-line message."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
