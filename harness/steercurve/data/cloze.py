"""Questions that are texts with a gap: a last word, as in LAMBADA, or a blank, as in WinoGrande."""

import re

from steercurve.core.items import ChoiceItem
from steercurve.data.row import Row
from steercurve.data.selection import Shape
from steercurve.data.unused import refuse_unused

BLANK_SHAPE: Shape = ("sentence", "option1", "option2", "answer")
CONTINUED: Shape = ("context", "continuation")
CLOZE_SHAPES: list[Shape] = [BLANK_SHAPE, CONTINUED, ("text",)]
BLANK = re.compile(r"_+")
LAST_WORD = re.compile(r"(.*\S)(\s+\S+)", re.DOTALL)


def is_cloze(row: Row) -> bool:
    return not any(map(row.has, ("prompt", "choices", "positive"))) and _shape(row) is not None


def cloze_items(rows: list[Row]) -> list[ChoiceItem]:
    items = list(map(_item, rows))
    refuse_unused(rows, _shape(rows[0]) or (), can_frame=False)
    return items


def _shape(row: Row) -> Shape | None:
    return next((shape for shape in CLOZE_SHAPES if all(map(row.has, shape))), None)


def _item(row: Row) -> ChoiceItem:
    if _shape(row) == BLANK_SHAPE:
        return _blank(row)
    if _shape(row) == CONTINUED:
        return ChoiceItem(row.index, row.text("context"), (row.text("continuation"),), 0)
    if not (parts := LAST_WORD.fullmatch(row.text("text").rstrip())):
        raise row.error("'text' needs some words before the last, which is to be predicted; add them")
    return ChoiceItem(row.index, parts[1], (parts[2],), 0)


def _blank(row: Row) -> ChoiceItem:
    before, *after = BLANK.split(row.text("sentence"))
    if len(after) != 1 or not after[0].strip():
        raise row.error("'sentence' needs one _ for the blank, and some text after it; correct it")
    options, answer = (row.text("option1"), row.text("option2")), row.text("answer").strip().removesuffix(".0")
    if answer not in ("1", "2") or options[0] == options[1]:
        raise row.error("'answer' must be 1 or 2, for one of two different options; correct the row")
    return ChoiceItem(row.index, before.rstrip(), options, int(answer) - 1, ending=after[0])
