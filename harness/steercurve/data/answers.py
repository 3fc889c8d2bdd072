"""Which choice is the right one, however the data says it."""

import ast
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral

from steercurve.data.row import Row, as_list

STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
ENTRY = re.compile(rf"{STRING}|-?[0-9][0-9.]*+")
LISTED = re.compile(rf"\[\s*(?:(?:{ENTRY.pattern})[\s,]*+)++\]")


@dataclass(frozen=True)
class Question:
    row: Row
    choices: list[str]
    answer: str
    style: str | None  # known from the spec or from the row; otherwise all rows decide together
    is_integer: bool = False


def read_question(row: Row) -> Question:
    if not row.has("choices") and row.has("positive") and row.has("negative"):
        # In alphabetical order, so that the right answer has no fixed place.
        right = row.text("positive")
        choices = sorted({right, *negatives_of(row, right)})
        return Question(row, choices, str(choices.index(right)), "index")

    choices, answer, style = _choices(row), row.value("answer"), row.source.answers
    if len(marks := as_list(answer)) > 1:
        if sorted(map(str, marks)) != ["0"] * (len(choices) - 1) + ["1"]:
            raise row.error("a list as 'answer' marks the right choice with 1 and each other with 0; correct it")
        return Question(row, choices, str(list(map(str, marks)).index("1")), "index")
    text = row.text("answer").strip()
    if style is None and row.has("choice_labels"):
        labels = row.texts("choice_labels")
        if text not in labels or len(labels) != len(choices):
            raise row.error(f"the answer {text!r} is not the label of one choice ({', '.join(labels)}); correct it")
        return Question(row, choices, str(labels.index(text)), "index")
    is_integer = isinstance(answer, Integral) and not isinstance(answer, bool)
    return Question(row, choices, text, style, is_integer)


def negatives_of(row: Row, positive: str) -> tuple[str, ...]:
    # Where the positive answer is a list too, lists are what the model is to write.
    texts = _entries(row, "negative") if list_in_cell(positive) is None else row.texts("negative")
    negatives = tuple(dict.fromkeys(text for text in texts if text.strip()))
    if not negatives:
        raise row.error("'negative' is empty; fill it in or remove the row")
    if positive in negatives:
        raise row.error("'positive' and 'negative' are the same text; change one or remove the row")
    return negatives


def accepted_answers(row: Row) -> tuple[str, ...]:
    accepted = tuple(text for text in _entries(row, "answer") if text.strip())
    if not accepted:
        raise row.error("'answer' is empty; fill it in or remove the row")
    return accepted


def right_choices(questions: Sequence[Question]) -> list[int]:
    """Each answer as an index. One style must fit every row, and styles that do must agree."""
    all_integers = all(question.is_integer for question in questions if question.style is None)

    def read(question: Question, style: str) -> int | None:
        if question.is_integer and not all_integers and style in ("letter", "text"):
            style = "index"  # a whole number among letters or texts
        return STYLES[question.style or style](question.answer, question.choices)

    readings = {style: [read(question, style) for question in questions] for style in STYLES}
    best = min(("index", "letter", "text"), key=lambda style: readings[style].count(None))
    indices = []
    for position, question in enumerate(questions):
        index = readings[best][position]
        if index is None or not question.choices[index].strip():
            raise question.row.error(
                f"the answer {question.answer[:60]!r}, read as {question.style or best}, names none of the "
                f"{len(question.choices)} choices; correct it, or set 'answers' to index (from 0), "
                "number (from 1), letter or text"
            )
        indices.append(index)
    for style, reading in readings.items():
        if None not in reading and reading != indices:
            question = next(questions[at] for at, index in enumerate(indices) if reading[at] != index)
            raise question.row.error(
                f"the answer {question.answer!r} could be {best} or {style}; set 'answers' to one "
                "(index counts from 0, number from 1, and text is the choice itself)"
            )
    return indices


def _choices(row: Row) -> list[str]:
    choices = _entries(row, "choices")
    if sum(bool(choice.strip()) for choice in choices) < 2:
        raise row.error("'choices' needs two or more; give a list, set 'separator', or list columns in columns.choices")
    return choices


def _entries(row: Row, field: str) -> list[str]:
    value = row.value(field)
    listed = list_in_cell(value) if isinstance(value, str) and row.source.separator is None else None
    return row.texts(field) if listed is None else [row.as_text(entry, field) for entry in listed]


def list_in_cell(cell: str) -> list[object] | None:
    """A list as JSON, pandas or NumPy writes it into a spreadsheet."""
    if not cell.startswith("["):
        return None
    with suppress(ValueError, RecursionError):
        return as_list(json.loads(cell, parse_float=str))
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if LISTED.fullmatch(cell):  # entry by entry, since to Python NumPy's ['a' 'b'] means ['ab']
            return [ast.literal_eval(entry) if entry[0] in "'\"" else entry for entry in ENTRY.findall(cell)]
        if repr(value := ast.literal_eval(cell)) == cell:
            return as_list(value)
    return None


def _counted_from(start: int) -> Callable[[str, list[str]], int | None]:
    def read(answer: str, choices: list[str]) -> int | None:
        match = re.fullmatch(r"(\d{1,6})(?:\.0+)?", answer)
        return _within(int(match[1]) - start, choices) if match else None

    return read


def _by_letter(answer: str, choices: list[str]) -> int | None:
    match = re.fullmatch(r"\(?([A-Za-z])[).]?", answer)
    return _within(ord(match[1].upper()) - ord("A"), choices) if match else None


def _by_text(answer: str, choices: list[str]) -> int | None:
    texts = [choice.strip() for choice in choices]
    if answer in texts:
        return texts.index(answer)
    alike = [index for index, text in enumerate(texts) if text.casefold() == answer.casefold()]
    return alike[0] if len(alike) == 1 else None


def _within(index: int, choices: list[str]) -> int | None:
    return index if 0 <= index < len(choices) else None


STYLES = {"index": _counted_from(0), "letter": _by_letter, "text": _by_text, "number": _counted_from(1)}
