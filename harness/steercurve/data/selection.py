"""Which of a source's rows are used."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

from steercurve.core.errors import InputError
from steercurve.core.source import DataSource
from steercurve.data.readers import has_rows, read_rows
from steercurve.data.row import PLACEHOLDER, Row, as_list

T = TypeVar("T")
Shape = tuple[str, ...]  # the fields that together make an item
LABELLED: Shape = ("text", "label", "pair")


def select_rows(source: DataSource, folder: Path, shapes: Sequence[Shape]) -> Iterator[Row]:
    """The rows that pass `where` and `max_chars`, from `skip` on, up to `first` of them. Never none."""
    rows = _with_named_columns(read_rows(source, folder, lambda header: _is_header(header, shapes)))
    rows = filter(_passes_where, rows)
    if LABELLED in shapes:
        rows = _paired_if_labelled(rows)
    if (max_chars := source.max_chars) is not None:
        rows = (row for row in rows if _longest_text(row, shapes) <= max_chars)
    rows = islice(islice(rows, source.skip, None), source.first)

    first = next(rows, None)
    if first is None:
        keys = [f"'{key}'" for key in ("where", "max_chars", "skip") if getattr(source, key)]
        remedy = f" are left; loosen {' or '.join(keys)}" if keys else "; add some (a spreadsheet needs a header too)"
        raise InputError(f"{source.label}: no rows{remedy}")
    return chain([first], rows)


def is_plain_text(source: DataSource, folder: Path) -> bool:
    return not has_rows(source, folder, lambda header: _is_header(header, [("text",)]))


def sample(items: Sequence[T], limit: int | None, seed: int) -> tuple[T, ...]:
    """A seeded sample in row order. A larger limit holds the smaller one's items."""
    generator = random.Random(seed)
    tickets = [generator.random() for _ in items]
    drawn = sorted(range(len(items)), key=tickets.__getitem__)[:limit]
    return tuple(items[position] for position in sorted(drawn))


def _is_header(header: Row, shapes: Sequence[Shape]) -> bool:
    in_template = filter(None, PLACEHOLDER.findall(header.source.template or ""))
    return all(map(header.has_column, in_template)) and any(all(map(header.has, shape)) for shape in shapes)


def _with_named_columns(rows: Iterator[Row]) -> Iterator[Row]:
    """A column that the spec names must exist, even where its field is optional."""
    for first in islice(rows, 1):
        for field in first.source.columns.model_dump(exclude_none=True):
            first.value(field)
        yield first
    yield from rows


def _passes_where(row: Row) -> bool:
    return all(
        _plain(row.as_text(row.cell(column), column)) in map(_plain, as_list(wanted))
        for column, wanted in row.source.where.items()
    )


def _longest_text(row: Row, shapes: Sequence[Shape]) -> int:
    fields = {field for shape in shapes for field in shape} - {"prompt", "answer", "label", "pair"}
    texts = [text for field in fields if row.has(field) for text in row.texts(field)]
    return max(map(len, [row.prompt() or "", *texts]))


def _paired_if_labelled(rows: Iterator[Row]) -> Iterator[Row]:
    first = next(rows, None)
    if first is None:
        return rows
    has_sides = first.has("positive") or first.has("positive_prompt")
    is_labelled = not has_sides and any(map(first.has, LABELLED))
    return _paired(chain([first], rows)) if is_labelled else chain([first], rows)


def _paired(rows: Iterable[Row]) -> Iterator[Row]:
    """Rows of one text each, joined by pair id. A pair takes the place of its first row."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.text("pair").strip()].append(row)
    for pair, group in groups.items():
        first, source = group[0], group[0].source
        labels = [row.text("label") for row in group]
        is_positive = [_plain(label) == _plain(source.positive_label) for label in labels]
        if sorted(is_positive) != [False, True]:
            raise first.error(
                f"the pair {pair!r} has the labels {', '.join(labels[:5])}, but needs two rows, one of them "
                f"'{source.positive_label}'; correct the rows or set 'positive_label'"
            )
        positive, negative = group if is_positive[0] else reversed(group)
        if positive.prompt() != negative.prompt():
            raise first.error(f"the two rows of the pair {pair!r} have different prompts; give both the same")
        yield replace(
            first, cells={**first.cells, "positive": positive.text("text"), "negative": negative.text("text")}
        )


def _plain(value: str) -> str:
    return value.strip().casefold()
