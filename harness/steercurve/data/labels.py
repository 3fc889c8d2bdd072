"""Labels from any data file with the columns prompt, answer and label."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from steercurve.core.data_source import DataSource
from steercurve.core.labels import ANSWER_ID, Label, answer_id, printable, unguarded
from steercurve.data.readers import read_rows
from steercurve.data.row import Row

YES, NO = ("yes", "y", "1", "1.0", "true"), ("no", "n", "0", "0.0", "false")

Texts = Mapping[str, tuple[str, str]]  # a run's prompts and answers, by their id


def label_rows(source: DataSource, folder: Path) -> Iterator[Row]:
    return read_rows(source, folder, lambda row: row.has("label") and (row.has("answer") or row.has("id")))


def label_in(row: Row, texts: Texts) -> Label | None:
    """None where the label is blank. An `id` names the answer, whatever a spreadsheet has made of its text."""
    if not row.has("label"):
        raise row.lacks("label", "add one, with yes or no in each row")
    if not (written := cell(row, "label")):
        return None
    if written.casefold() not in YES + NO:
        raise row.error(f"the label is {written[:40]!r}; write yes or no, 1 or 0, true or false, or leave it blank")
    name = cell(row, "id")
    if not ANSWER_ID.fullmatch(name):  # as a column of the user's own would be
        name = answer_id(*_exchange(row))
    prompt, answer = texts.get(name) or _exchange(row)
    by = cell(row, "by") or (row.source.path.name if row.source.path else row.source.label)
    return Label(id=name, prompt=prompt, answer=answer, label=written.casefold() in YES, by=by)


def cell(row: Row, field: str) -> str:
    """Blank where there is no such column."""
    return unguarded(printable(row.as_text(row.value(field), field)).strip()) if row.has(field) else ""


def _exchange(row: Row) -> tuple[str, str]:
    for field in ("prompt", "answer"):
        if not row.has(field):
            raise row.lacks(field, "add one, or give the 'id' of one of this run's answers")
    return cell(row, "prompt"), cell(row, "answer")
