"""The labels for one behaviour, and the file in which a run folder keeps them."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from steercurve.core.data_source import DataSource
from steercurve.core.errors import InputError
from steercurve.core.labels import ANSWER_ID, LABELS_FILE, Label, answer_id, canonical, printable, unguarded
from steercurve.core.writing import write_file
from steercurve.data.readers import read_rows
from steercurve.data.row import Row, plain_name
from steercurve.reporting.escaping import csv_text

COLUMNS = ["id", "prompt", "answer", "label", "by", "behaviour"]
YES, NO = ("yes", "y", "1", "1.0", "true"), ("no", "n", "0", "0.0", "false")

Texts = Mapping[str, tuple[str, str]]  # a run's prompts and answers, by their id


class LabelBook:
    """Each change is saved at once. The file's other columns, and its rows for other behaviours, stay."""

    def __init__(self, folder: Path | None, behaviour: str, texts: Texts, earlier: Iterable[Label] = ()) -> None:
        self.path = folder / LABELS_FILE if folder else None
        self.behaviour, self._texts = behaviour, texts
        self.labels = {label.id: label for label in earlier}
        self._notes: dict[str, dict[str, Any]] = {}  # the user's own cells, by id
        self._other_rows: list[dict[str, Any]] = []
        if self.path and self.path.exists():
            rows = _read_rows(DataSource(path=self.path), Path())
            self.labels |= self._labels_in(rows)
            for row in rows:
                cells = {_column(name): text for name, text in row.cells.items()}
                if label := self._label_in(row):
                    self._notes[label.id] = cells
                else:
                    self._other_rows.append(cells)

    def read(self, source: DataSource, folder: Path) -> list[Label]:
        """Another file's labels for this behaviour."""
        rows = _read_rows(source, folder)
        labels = self._labels_in(rows)
        if not labels and (other := next((row for row in rows if not self._is_about_it(row)), None)):
            raise other.error(
                f"these labels say whether an answer is {_cell(other, 'behaviour')[:80]!r}, and the judge looks for "
                f"{self.behaviour[:80]!r}; if the two are the same, remove the column 'behaviour'"
            )
        if not labels:
            raise InputError(f"{source.label}: no row has a label; write yes or no in the column 'label'")
        return list(labels.values())

    def add(self, labels: Iterable[Label]) -> None:
        self.labels |= {label.id: label for label in labels}
        self._save()

    def remove(self, name: str) -> None:
        self.labels.pop(name, None)
        self._save()

    def write_sheet(self, answer_ids: Iterable[str], path: Path) -> None:
        """For someone to fill in."""
        rows = [self._row(name, *self._texts[name]) | {"label": ""} for name in answer_ids]
        _write_table(pd.DataFrame(rows, columns=[name for name in COLUMNS if name != "by"]), path)

    def _labels_in(self, rows: Iterable[Row]) -> dict[str, Label]:
        labels: dict[str, Label] = {}
        places: dict[str, str] = {}
        for row in rows:
            if label := self._label_in(row):
                if labels.setdefault(label.id, label).label != label.label:
                    raise row.error(f"the same answer has the other label in {places[label.id]}; keep one of them")
                places[label.id] = row.place
        return labels

    def _label_in(self, row: Row) -> Label | None:
        """None if it is blank or for another behaviour. An `id` names the answer, whatever became of its text."""
        if not row.has("label"):
            raise row.lacks("label", "add one, with yes or no in each row")
        written = _cell(row, "label")
        if not written or not self._is_about_it(row):
            return None
        if written.casefold() not in YES + NO:
            raise row.error(f"the label is {written[:40]!r}; write yes or no, 1 or 0, true or false, or nothing")
        name = _cell(row, "id")
        if not ANSWER_ID.fullmatch(name):  # as a column of the user's own would be
            name = answer_id(*_exchange(row))
        prompt, answer = self._texts.get(name) or _exchange(row)
        by = _cell(row, "by") or (row.source.path.name if row.source.path else row.source.label)
        return Label(id=name, prompt=prompt, answer=answer, label=written.casefold() in YES, by=by)

    def _is_about_it(self, row: Row) -> bool:
        return canonical(_cell(row, "behaviour")) in ("", canonical(self.behaviour))

    def _row(self, name: str, prompt: str, answer: str) -> dict[str, str]:
        texts = {"prompt": prompt, "answer": answer, "behaviour": self.behaviour}
        return {"id": name, **{column: printable(text) for column, text in texts.items()}}

    def _save(self) -> None:
        if self.path is None:
            return
        rows = [
            self._notes.get(label.id, {})
            | self._row(label.id, label.prompt, label.answer)
            | {"label": "yes" if label.label else "no", "by": label.by}
            for label in self.labels.values()
        ]
        table = pd.DataFrame([*self._other_rows, *rows])
        _write_table(table.reindex(columns=list(dict.fromkeys([*COLUMNS, *table.columns]))), self.path)


def _read_rows(source: DataSource, folder: Path) -> list[Row]:
    return list(read_rows(source, folder, lambda row: row.has("label") and (row.has("answer") or row.has("id"))))


def _cell(row: Row, field: str) -> str:
    """Blank where there is no such column."""
    return unguarded(printable(row.as_text(row.value(field), field)).strip()) if row.has(field) else ""


def _exchange(row: Row) -> tuple[str, str]:
    for field in ("prompt", "answer"):
        if not row.has(field):
            raise row.lacks(field, "add one, or give the 'id' of one of this run's answers")
    return _cell(row, "prompt"), _cell(row, "answer")


def _column(name: str) -> str:
    """Ours as we spell them, and the user's as they are."""
    return plain_name(name) if plain_name(name) in COLUMNS else name


def _write_table(table: pd.DataFrame, path: Path) -> None:
    write_file(path, csv_text(table).encode("utf-8-sig"))  # Excel needs the mark to read UTF-8
