"""A label is a person's or a stronger model's yes or no for one answer."""

import re
import unicodedata

from pydantic import BaseModel, ConfigDict

from steercurve.core.hashing import content_hash
from steercurve.core.metric import JudgeTest

LABELS_FILE = "labels.csv"  # in a run folder. It is the user's, so no ledger lists it
FEWEST_LABELS = 6  # of each side, to try a corrected judge
ANSWER_ID = re.compile(r"x[0-9a-f]{12}")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_FORMULA_GUARD = re.compile(r"^'+\s*(?=[=+\-@])")


class Label(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str  # the `answer_id` of its prompt and answer
    prompt: str
    answer: str
    label: bool
    by: str  # "terminal", a model's name, or the name of the file that it came in
    score: float | None = None  # the plain judge's, once that is known


FIRST_LABELS = 32  # asked for first, and enough to say whether the labeller agrees with the judge


class Labelling(BaseModel):
    """The labels by which a run's text target is marked, and what came of them."""

    eval: str
    labels: list[Label]
    carried: list[str]  # the ids of those that came from `judge.labels` or `--like`
    plain_test: JudgeTest  # the judge's test, as it was without labels
    compared: int  # labels whose answer the plain judge scored
    agreed: int  # those of them with which it agrees
    corrected_agreed: int | None = None  # the same for a corrected judge, on prompts held out of its fit
    corrected_judge: str | None = None  # its fingerprint, if it is in use
    waiting: int = 0  # labels that replace no mark yet, since an answer that theirs is compared with has none
    sweep_command: str | None = None  # which supplies the controls that the verdict now needs, if the run lacks any


def printable(text: str) -> str:
    """Without the control characters that a terminal would obey, or a spreadsheet drop. Lines and tabs stay."""
    return _CONTROLS.sub("\ufffd", re.sub(r"\r\n?", "\n", text))


def unguarded(text: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running a cell."""
    return _FORMULA_GUARD.sub("", text)


def canonical(text: str) -> str:
    """What is left of a text whichever program has saved it."""
    return unguarded(" ".join(unicodedata.normalize("NFC", printable(text)).split()))


def answer_id(prompt: str, answer: str) -> str:
    """It starts with a letter, so that no spreadsheet takes it for a number."""
    return "x" + content_hash(canonical(prompt), canonical(answer))[:12]
