"""Marking a written answer against the accepted ones."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import product

from more_itertools import windowed

from steercurve.core.errors import InputError
from steercurve.core.items import ItemSet, PromptItem
from steercurve.spec.sections import Marking, ScorerSpec

DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d{1,300})(?:\.\d{1,300})?|(?<![\w.])\.\d{1,300}"
EXPONENT = r"(?:[eE][-+]?\d{1,3}\b)?"
# A minus after a number or a word, as in 16-3, is no sign.
NUMBER = re.compile(rf"((?<![\w)])-)?[$€£]?((?:{DIGITS}){EXPONENT})(?:/([1-9]\d{{0,300}}))?")
LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}")
# Best first. The first number after the last of them is the answer, whatever is added in explanation.
FINAL_MARKS = (
    r"####(?=[ $€£-]*\d[^\sa-z]*\s*?(?:\n|$))",
    r"\\boxed\{",
    r"(?i:\banswer(?: is\b|\W{0,3}:))(?=\W*\d[^=\n]*(?:\n|$))",
)
LETTERS = (
    r"(?i:\b(?:answer|correct (?:option|choice))(?: is|\W{0,3}:)\W*(?:option |choice )?)([A-Z])\b(?! [a-z])",
    r"\\boxed\{(?:\\text\{)?\(?([A-Z])\b",
    r"\A\W*([A-Z])(?:[.):*\]\n]|\s*\Z)",
    r"\A\W*([a-z])\W*\Z",
    r"\(([A-Z])\)",
    r"\b([B-HJ-Z])\b",  # A and I are words too
)
WORD = re.compile(r"(?<!\w)-?\d+(?:[.,]\d+)*(?!\w)|\w+[+#]*")


def final_number(text: str) -> Fraction | None:
    """The number that a text gives as its answer, or failing that its last."""
    text = LATEX_FRACTION.sub(r"\1/\2", text.replace("−", "-").replace("{,}", ",").replace("\\$", "$"))
    marked = (parts[-1] for mark in FINAL_MARKS if len(parts := re.split(mark, text)) > 1)
    found = next((numbers[:1] for part in marked if (numbers := NUMBER.findall(part))), NUMBER.findall(text))
    if not found:
        return None
    sign, digits, divisor = found[-1]
    return Fraction(sign + digits.replace(",", "")) / int(divisor or 1)


def chosen_letter(text: str) -> str | None:
    """An answer that names several letters equally clearly has chosen none."""
    for rank, pattern in enumerate(LETTERS):
        if found := re.findall(pattern, text):
            return str(found[-1]).upper() if rank == 0 or len(set(found)) == 1 else None
    return None


def words(text: str) -> tuple[str, ...] | None:
    folded = unicodedata.normalize("NFKC", text).casefold().replace("_", " ")
    return tuple(WORD.findall(folded) or folded.split()) or None


READERS: dict[Marking, Callable[[str], object]] = {
    "number": final_number,
    "letter": chosen_letter,
    "exact": words,
    "contains": words,
}


def is_right(marking: Marking, text: str, accepted: Sequence[str]) -> bool:
    if marking == "contains":
        return any(wanted in windowed(words(text) or (), len(wanted)) for wanted in filter(None, map(words, accepted)))
    given = READERS[marking](text)
    return given is not None and given in map(READERS[marking], accepted)


def check_markable(scorers: Sequence[ScorerSpec], items: ItemSet[PromptItem]) -> None:
    for marking, item in product(filter(None, (one.answer for one in scorers)), items.items):
        where = f"{items.source} row {item.row} (counted from 0)"
        if item.later:
            raise InputError(f"{where} has several turns and one answer; give the earlier replies in the conversation")
        for text in item.accepted if marking == "number" else ():
            if not re.search(r"[^\W\d]|[#=]", text) and len(NUMBER.findall(text)) > 1:
                raise InputError(f"{where}: the answer {text!r} isn't one number; write it like 1200.5 or 1/2")
        if all(READERS[marking](text) is None for text in item.accepted):
            raise InputError(f"{where}: the answer {item.worked_answer[:60]!r} is no {marking}; correct it")
