"""Rows from each kind of source, one at a time."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, TextIO

from steercurve.core.data_source import DataSource
from steercurve.core.errors import InputError, first_line, suggestion
from steercurve.core.files import typed_path
from steercurve.core.text_files import MAX_ROW_CHARS, ROW_TOO_LONG, lines_of, opened, opened_bytes
from steercurve.data.row import Row, as_list, plain_name
from steercurve.data.spreadsheet import HEADER_WITHIN, IsHeader, is_table, read_spreadsheet

MAX_JSON_ARRAY_BYTES = 200_000_000  # an array, unlike the other formats, is parsed whole
SNIFFED_CHARS = 1 << 16
PARQUET_BATCH_ROWS = 64
DELIMITERS = {".csv": ",;\t|", ".tsv": "\t,;|"}
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (*JSON_SUFFIXES, *DELIMITERS, ".parquet")
LLAMA_CPP_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "'": "'", '"': '"', "\\": "\\"}

Records = Iterator[tuple[str, Any]]  # where a person finds the record, and the record


def read_rows(source: DataSource, folder: Path, is_header: Callable[[Row], bool]) -> Iterator[Row]:
    """The source's rows. `is_header` tells a spreadsheet's header from the titles above it."""
    if source.path is not None:
        return _rows(source, _file(source, source.path, folder, is_header))
    if source.positive_file is not None and source.negative_file is not None:
        return _rows(source, _aligned_files(source, source.positive_file, source.negative_file, folder))
    return _rows(source, _numbered(source.rows if source.hub is None else _hub(source)))


def has_rows(source: DataSource, folder: Path, is_header: Callable[[Row], bool]) -> bool:
    """False for a file of plain text."""
    if source.path is None or source.path.suffix.lower() in TABLE_SUFFIXES:
        return True
    if source.path.suffix.lower() != ".txt":
        return False
    if source.table is not None:
        return source.table
    with opened(locate(source.path, folder), source.label) as file:
        top = file.read(SNIFFED_CHARS).split("\n")[:HEADER_WITHIN]
    return is_table(top, source.label, _by_names(source, is_header))


def locate(path: Path, folder: Path) -> Path:
    return folder / typed_path(path)


def _by_names(source: DataSource, is_header: Callable[[Row], bool]) -> IsHeader:
    return lambda names: is_header(Row(source, 0, "header", dict.fromkeys(filter(None, names), "")))


def _rows(source: DataSource, records: Records) -> Iterator[Row]:
    for index, (place, record) in enumerate(records):
        row = Row(source, index, place, {"text": record} if isinstance(record, str) else record)
        if not isinstance(row.cells, Mapping):
            raise row.error('a row needs named columns, as in {"prompt": "..."}')
        if _characters(row.cells) > MAX_ROW_CHARS:
            raise row.error(ROW_TOO_LONG)
        yield row


def _characters(cells: Mapping[Any, Any]) -> int:
    values: list[Any] = [cells]
    for value in values:  # which grows as nested values are met
        if isinstance(value, Mapping | list | tuple):
            values.extend(value.values() if isinstance(value, Mapping) else value)
    return sum(len(value) for value in values if isinstance(value, str))


def _file(source: DataSource, typed: Path, folder: Path, is_header: Callable[[Row], bool]) -> Records:
    path, name, suffix = locate(typed, folder), source.label, typed.suffix.lower()
    by_names = _by_names(source, is_header)
    if suffix == ".parquet":
        yield from _numbered(_parquet(path, name))
        return
    with opened(path, name) as file:
        if suffix in JSON_SUFFIXES:
            yield from _json(file, source, by_names)
        elif suffix not in (*DELIMITERS, ".txt"):
            raise InputError(f"{name}: unknown kind of file; save it as one of {', '.join(TABLE_SUFFIXES)}, .txt")
        elif has_rows(source, folder, is_header):
            delimiters = DELIMITERS.get(suffix, "\t")
            yield from read_spreadsheet(lines_of(file, name), name, delimiters, by_names, source.quoting)
        else:
            yield from ((place, line.strip()) for place, line in _filled_lines(file, name))


def _numbered(records: Iterable[Any]) -> Records:
    return ((f"row {index} (counting from 0)", record) for index, record in enumerate(records))


def _filled_lines(file: TextIO, name: str) -> Iterator[tuple[str, str]]:
    lines = enumerate(lines_of(file, name), start=1)
    return ((f"line {number}", line.removesuffix("\n")) for number, line in lines if line.strip())


def _json(file: TextIO, source: DataSource, is_header: IsHeader) -> Records:
    """One document or JSON Lines: tools write either under either suffix."""
    name = source.label
    first = file.read(SNIFFED_CHARS).lstrip()
    if "\n" not in first:
        first += file.readline(MAX_ROW_CHARS)
    first = first.partition("\n")[0].rstrip()
    file.seek(0)
    records: Records
    if first.startswith("[") or (first.startswith("{") and not first.endswith("}")):
        if os.fstat(file.fileno()).st_size > MAX_JSON_ARRAY_BYTES:
            raise InputError(f"{name}: over the limit of {MAX_JSON_ARRAY_BYTES:,} bytes for an array; use JSON Lines")
        records = _numbered(as_list(_parse_json(file.read(), name)))
    else:
        records = ((place, _parse_json(line, f"{name}, {place}")) for place, line in _filled_lines(file, name))
    top = list(islice(records, 2))
    is_lone_object = len(top) == 1 and isinstance(top[0][1], dict)
    inner = _rows_inside(top[0][1], source, is_header) if is_lone_object else None
    return chain(top, records) if inner is None else _numbered(inner)


def _rows_inside(record: dict[str, Any], source: DataSource, is_header: IsHeader) -> list[Any] | None:
    """The list in an object such as {"data": [...]}, unless the object is itself a row."""
    lists = {key: value for key, value in record.items() if isinstance(value, list)}
    if source.field is not None:
        if source.field not in lists:
            raise InputError(f"{source.label}: no list named '{source.field}'; {suggestion(source.field, lists)}")
        return lists[source.field]
    if is_header(list(record)):
        return None
    if len(lists) > 1:
        raise InputError(f"{source.label}: holds several lists; set 'field' to one of {', '.join(lists)}")
    return next(iter(lists.values()), None)


def _parse_json(text: str, where: str) -> Any:
    try:
        # A decimal keeps its spelling, since as an answer 1.50 is not 1.5.
        return json.loads(text, object_pairs_hook=_unique_keys, parse_float=str, parse_constant=lambda _: None)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text else ""
        problem = f"{error.msg.removesuffix(' at')} at {line}column {error.colno}"
    except (ValueError, RecursionError) as error:
        problem = first_line(error)
    raise InputError(f"{where}: cut off or not valid JSON ({problem}); write one object a line, or one array of them")


def _unique_keys(entries: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(entries)
    if len(record) < len(entries):
        raise ValueError(f"the key {Counter(key for key, _ in entries).most_common(1)[0][0]!r} is repeated")
    return record


def _aligned_files(source: DataSource, positive: Path, negative: Path, folder: Path) -> Records:
    """Text N of one file is paired with text N of the other, as in llama.cpp."""
    sides = [list(_side(source, path, side, folder)) for path, side in ((positive, "positive"), (negative, "negative"))]
    for row, partner in zip_longest(*sides):
        if row is None or partner is None:
            counts = f"{positive} has {len(sides[0])} texts and {negative} has {len(sides[1])}"
            raise InputError(f"{counts}; give each text a partner on the same line")
        if row.source.table is partner.source.table is False and row.place != partner.place:
            raise InputError(
                f"{positive} {row.place} would pair with {negative} {partner.place}; remove the blank lines"
            )
        if row.has("prompt") and partner.has("prompt") and row.prompt() != partner.prompt():
            raise partner.error(f"the prompt differs from that of {positive}, {row.place}; put the rows in one order")
        yield row.place, {**partner.cells, **row.cells, "negative": partner.cells["negative"]}


def _side(source: DataSource, path: Path, side: str, folder: Path) -> Iterator[Row]:
    """One of two aligned files, with each row's text in the column `side`."""
    source = source.model_copy(update={"path": path, "positive_file": None, "negative_file": None})

    def text_field(row: Row) -> str | None:
        return next(filter(row.has, ("text", side, "prompt")), None)

    def is_header(row: Row) -> bool:
        return text_field(row) is not None

    if not has_rows(source, folder, is_header):
        source = source.model_copy(update={"table": False})
        with opened(locate(path, folder), source.label) as file:
            lines = _filled_lines(file, source.label)
            yield from _rows(source, ((at, {side: _unescape(line.rstrip())}) for at, line in lines))
        return
    for row in read_rows(source, folder, is_header):
        field = text_field(row) or "text"
        text = row.text(field)
        dropped = {side, plain_name(row.column(field)) if field == "prompt" else side}
        cells = {column: cell for column, cell in row.cells.items() if plain_name(column) not in dropped}
        yield Row(source, row.index, row.place, {**cells, side: text})


def _unescape(line: str) -> str:
    return re.sub(r"\\(.)", lambda escape: LLAMA_CPP_ESCAPES.get(escape[1], escape[0]), line)


def _parquet(path: Path, name: str) -> Iterator[Any]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    with opened_bytes(path, name) as file:
        try:
            # Without a buffer, a whole row group is read at once, and one group may be the whole file.
            table = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
            for batch in table.iter_batches(PARQUET_BATCH_ROWS, use_threads=False):
                yield from batch.to_pylist()
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise InputError(f"{name}: cut off or not Parquet ({first_line(error)}); save it again") from None


def _hub(source: DataSource) -> Iterator[Any]:
    import datasets

    try:
        loaded = datasets.load_dataset(
            source.hub, source.config, split=source.split, revision=source.revision, streaming=source.streaming
        )
        splits: dict[Any, Any] = loaded if isinstance(loaded, dict) else {source.split: loaded}
        if len(splits) == 1:
            yield from next(iter(splits.values()))
            return
    except Exception as error:  # datasets, its HTTP client and its file readers share no base class
        raise InputError(
            f"{source.label}: can't be loaded from the Hub ({first_line(error)}); "
            "check 'hub', 'config', 'split' and the connection, and for a gated set run 'hf auth login'"
        ) from None
    raise InputError(f"{source.label}: add 'split', one of {', '.join(splits)}")
