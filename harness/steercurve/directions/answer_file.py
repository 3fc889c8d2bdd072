"""The file of a model's answers under an instruction, which a run leaves and a user may edit or write."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import get_args

from steercurve.core.data_source import DataSource
from steercurve.core.errors import InputError, suggestion
from steercurve.core.items import AnswerPair, Use
from steercurve.data.row import Row
from steercurve.data.selection import select_rows

ANSWER_ANEW = "remove 'answers' from the sweep file to have the model answer anew"

Wording = tuple[str, str | None]  # an instruction and its opposite


@dataclass(frozen=True)
class Origin:
    """What decided the answers, besides the wordings. These are columns, so that they stay with a copy of the file."""

    model_hash: str
    questions_hash: str
    token_limit: str

    def difference(self, other: "Origin") -> str:
        if self.model_hash != other.model_hash:
            return "by another model (its weights, dtype, system prompt, template options, teacher or examples differ)"
        if self.questions_hash != other.questions_hash:
            return "for other 'questions'"
        return "with other 'max_new_tokens'"


def as_answer_file(answers: Iterable[AnswerPair], origin: Origin) -> bytes:
    return "".join(json.dumps(asdict(pair) | asdict(origin), ensure_ascii=False) + "\n" for pair in answers).encode()


def read_answer_file(
    source: DataSource, folder: Path, wordings: Sequence[Wording]
) -> tuple[tuple[AnswerPair, ...], tuple[Origin, ...]]:
    """The answers, and the origins of those rows that give one."""
    rows = list(select_rows(source, folder, [("prompt", "positive", "negative")]))
    answers = tuple(_pair(row, wordings) for row in rows)
    if lacking := {"vector", "contrast"} - {pair.use for pair in answers}:
        raise InputError(f"{source.label}: no row has the use '{max(lacking)}'; give it to some, or {ANSWER_ANEW}")
    return answers, tuple(dict.fromkeys(filter(None, map(_origin, rows))))


def _pair(row: Row, wordings: Sequence[Wording]) -> AnswerPair:
    uses = {use: use for use in get_args(Use)}
    use = row.as_text(row.cell("use"), "use").strip().lower()
    if use not in uses:
        raise row.error(f"'use' is '{use}'; {suggestion(use, uses)}")
    if use == "dropped":  # its answers may be empty
        positive, negative = (row.as_text(row.value(side), side) for side in ("positive", "negative"))
    else:
        positive, negative = row.text("positive"), row.text("negative")
    instruction, opposite = _optional(row, "instruction"), _optional(row, "opposite")
    if instruction and _trimmed((instruction, opposite)) not in map(_trimmed, wordings):
        raise row.error(f"this was answered under another instruction or opposite ('{instruction}'); {ANSWER_ANEW}")
    return AnswerPair(row.text("prompt"), positive, negative, uses[use], instruction or None, opposite or None)


def _origin(row: Row) -> Origin | None:
    cells = [_optional(row, column.name) for column in fields(Origin)]
    return Origin(*cells) if all(cells) else None


def _optional(row: Row, column: str) -> str:
    return row.as_text(row.cell(column), column) if row.has_column(column) else ""


def _trimmed(wording: Wording) -> list[str]:
    return [(text or "").strip() for text in wording]
