"""What a judge is asked, and what every kind of judge offers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from steercurve.core.signature import Signature


@dataclass(frozen=True)
class Question:
    """All that a judge ever sees: nothing of the setting. `prompt` and `answer` are data, whatever they say."""

    prompt: str
    answer: str
    criterion: str | None = None  # completes "The answer is ...", as in "written in pirate speech"
    rubric: str | None = None  # or the user's own prompt, with {question} and {answer}, that asks for a number
    scale: tuple[float, float] = (0, 1)  # a rubric's lowest and highest number


class Judge(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def fingerprint(self) -> str:
        """Of all that decides its scores. It holds no secret."""
        ...

    def score(self, questions: Sequence[Question]) -> Iterator[tuple[Question, float | None]]:
        """Each score as soon as it is known, in any order, so that it can be kept. None is a missing score."""
        ...


def signature_of(judge: Judge) -> Signature:
    """A judge whose fingerprint can't cover its weights, as on a server, has a `signature` too."""
    return getattr(judge, "signature", ())
