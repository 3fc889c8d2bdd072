"""Which of a source's rows are used."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TypeVar

from more_itertools import map_reduce, spy, take

from steercurve.core.data_source import DataSource
from steercurve.core.errors import InputError
from steercurve.data.conversations import unfolded
from steercurve.data.readers import has_rows, read_rows
from steercurve.data.row import Row, as_list

T = TypeVar("T")
Shape = tuple[str, ...]  # the fields that together make an item
LABELLED: Shape = ("text", "label", "pair")
UNPAIRED: Sequence[Shape] = (("text", "label"), ("prompt", "label"))


def select_rows(source: DataSource, folder: Path, shapes: Sequence[Shape], has_replies: bool = False) -> Iterator[Row]:
    """The rows that pass `where` and `max_chars`, from `skip` on, up to `first` of them. Never none.

    Only where the model replies may a prompt be a list of the user's turns.
    """
    top, rows = spy(read_rows(source, folder, lambda header: _is_header(header, shapes)))
    # A column that the spec names must exist, even where its field is optional.
    if top:
        for field in source.columns.model_dump(exclude_none=True):
            top[0].value(field)
    rows = filter(_passes_where, rows)
    if any(shape != ("text",) for shape in shapes):
        rows = map(unfolded if has_replies else _with_one_prompt, rows)
    top, rows = spy(rows)
    if LABELLED in shapes and top and _is_labelled(top[0]):
        rows = _paired(rows)
    if (max_chars := source.max_chars) is not None:
        rows = (row for row in rows if _longest_text(row, shapes) <= max_chars)
    top, rows = spy(islice(islice(rows, source.skip, None), source.first))
    if not top:
        keys = [f"'{key}'" for key in ("where", "max_chars", "skip") if getattr(source, key)]
        remedy = f" are left; loosen {' or '.join(keys)}" if keys else "; add some (a spreadsheet needs a header too)"
        raise InputError(f"{source.label}: no rows{remedy}")
    return rows


def is_unpaired(source: DataSource, folder: Path, shapes: Sequence[Shape]) -> bool:
    """Whether the rows have a text or a label each, and none of the `shapes`."""
    top = take(1, read_rows(source, folder, lambda header: _is_header(header, [*shapes, *UNPAIRED])))
    if not top or source.columns.pair or _is_header(top[0], shapes):
        return False
    return top[0].has("label") or top[0].has("text")


def is_plain_text(source: DataSource, folder: Path) -> bool:
    return not has_rows(source, folder, lambda header: _is_header(header, [("text",)]))


def sample(items: Sequence[T], limit: int | None, seed: int) -> tuple[T, ...]:
    """A seeded sample in row order. A larger limit holds the smaller one's items."""
    generator = random.Random(seed)
    tickets = [generator.random() for _ in items]
    drawn = sorted(range(len(items)), key=tickets.__getitem__)[:limit]
    return tuple(items[position] for position in sorted(drawn))


def _with_one_prompt(row: Row) -> Row:
    if (row := unfolded(row)).later:
        raise row.error("a list of the user's turns suits only a generate eval; give each turn its role and content")
    return row


def _is_header(header: Row, shapes: Sequence[Shape]) -> bool:
    has_shape = any(all(map(header.has, shape)) for shape in shapes)
    return has_shape and all(map(header.has_column, header.template_columns))


def _passes_where(row: Row) -> bool:
    return all(
        _plain(row.as_text(row.cell(column), column)) in map(_plain, as_list(wanted))
        for column, wanted in row.source.where.items()
    )


def _longest_text(row: Row, shapes: Sequence[Shape]) -> int:
    fields = {field for shape in shapes for field in shape} - {"prompt", "answer", "label", "pair"}
    texts = [text for field in fields if row.has(field) for text in row.texts(field)]
    turns = [turn.content for earlier in row.earlier.values() for turn in earlier]
    return max(map(len, [row.prompt() or "", *texts, *turns, *row.later]))


def _is_labelled(row: Row) -> bool:
    return not (row.has("positive") or row.has("positive_prompt")) and any(map(row.has, LABELLED))


def _paired(rows: Iterable[Row]) -> Iterator[Row]:
    """Rows of one text each, joined by pair id. A pair takes the place of its first row."""
    for pair, group in map_reduce(rows, _pair_id).items():
        first, source = group[0], group[0].source
        labels = [row.text("label") for row in group]
        is_positive = [_plain(label) == _plain(source.positive_label) for label in labels]
        if sorted(is_positive) != [False, True]:
            raise first.error(
                f"the pair {pair!r} has the labels {', '.join(labels[:5])}, but needs two rows, one of them "
                f"'{source.positive_label}'; correct the rows or set 'positive_label'"
            )
        positive, negative = group if is_positive[0] else reversed(group)
        if (positive.prompt(), positive.earlier) != (negative.prompt(), negative.earlier):
            raise first.error(f"the two rows of the pair {pair!r} have different prompts; give both the same")
        yield replace(
            first, cells={**first.cells, "positive": positive.text("text"), "negative": negative.text("text")}
        )


def _pair_id(row: Row) -> str:
    if not row.has("pair"):
        raise row.lacks(
            "pair",
            "name the column of the rows' pair ids, as in columns: {pair: NAME}. "
            "If they have none, give each row a 'positive' and a 'negative'",
        )
    return row.text("pair").strip()


def _plain(value: str) -> str:
    return value.strip().casefold()
