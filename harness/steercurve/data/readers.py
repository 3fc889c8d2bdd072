"""Rows from each kind of source, one at a time."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any, TextIO

from steercurve.data.row import Row
from steercurve.data.source import DataSource
from steercurve.data.spreadsheet import IsHeader, read_spreadsheet
from steercurve.data.text_files import lines_of, opened, unreadable
from steercurve.errors import InputError, first_line
from steercurve.files import typed_path

MAX_JSON_ARRAY_BYTES = 200_000_000  # an array, unlike the other formats, is parsed whole
PARQUET_BATCH_ROWS = 64
DELIMITERS = {".csv": ",;\t|", ".tsv": "\t,;|"}
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (*JSON_SUFFIXES, *DELIMITERS, ".parquet")
LLAMA_CPP_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "'": "'", '"': '"', "\\": "\\"}

Records = Iterator[tuple[str, Any]]  # where a person finds the record, and the record


def read_rows(source: DataSource, folder: Path, is_header: Callable[[Row], bool]) -> Iterator[Row]:
    """The source's rows. `is_header` tells a spreadsheet's header from the titles above it."""

    def has_columns(names: list[str]) -> bool:
        return is_header(Row(source, 0, "header", dict.fromkeys(filter(None, names), "")))

    for index, (place, record) in enumerate(_records(source, folder, has_columns)):
        row = Row(source, index, place, {"text": record} if isinstance(record, str) else record)
        if not isinstance(row.cells, Mapping):
            raise row.error('a row needs named columns, as in {"prompt": "..."}')
        yield row


def locate(path: Path, folder: Path) -> Path:
    return folder / typed_path(path)


def _records(source: DataSource, folder: Path, is_header: IsHeader) -> Records:
    if source.path is not None:
        return _file(locate(source.path, folder), source.label, is_header)
    if source.positive_file is not None and source.negative_file is not None:
        return _aligned_files(source.positive_file, source.negative_file, folder)
    return _numbered(source.rows if source.hub is None else _hub(source))


def _file(path: Path, name: str, is_header: IsHeader) -> Records:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        yield from _numbered(_parquet(path, name))
        return
    with opened(path, name) as file:
        if suffix in DELIMITERS:
            yield from read_spreadsheet(lines_of(file, name), name, DELIMITERS[suffix], is_header)
        elif suffix in JSON_SUFFIXES:
            yield from _json(file, name)
        elif suffix == ".txt":
            yield from ((place, line.strip()) for place, line in _filled_lines(file, name))
        else:
            raise InputError(f"{name}: unknown kind of file; save it as one of {', '.join(TABLE_SUFFIXES)}, .txt")


def _numbered(records: Iterable[Any]) -> Records:
    return ((f"row {index} (counting from 0)", record) for index, record in enumerate(records))


def _filled_lines(file: TextIO, name: str) -> Iterator[tuple[str, str]]:
    lines = enumerate(lines_of(file, name), start=1)
    return ((f"line {number}", line.removesuffix("\n")) for number, line in lines if line.strip())


def _json(file: TextIO, name: str) -> Records:
    """An array or JSON Lines: tools write either under either suffix."""
    is_array = file.read(4096).lstrip().startswith("[")
    file.seek(0)
    if not is_array:
        for place, line in _filled_lines(file, name):
            yield place, _parse_json(line, f"{name}, {place}")
        return
    if os.fstat(file.fileno()).st_size > MAX_JSON_ARRAY_BYTES:
        raise InputError(f"{name}: over the limit of {MAX_JSON_ARRAY_BYTES:,} bytes for an array; use JSON Lines")
    yield from _numbered(_parse_json(file.read(), name))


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


def _aligned_files(positive: Path, negative: Path, folder: Path) -> Records:
    """llama.cpp's two files: line N of one is paired with line N of the other."""
    sides = []
    for path in (positive, negative):
        with opened(locate(path, folder), str(path)) as file:
            sides.append(list(_filled_lines(file, str(path))))
    for one, other in zip_longest(*sides):
        if one is None or other is None:
            counts = f"{positive} has {len(sides[0])} texts and {negative} has {len(sides[1])}"
            raise InputError(f"{counts}; give each text a partner on the same line")
        if one[0] != other[0]:
            raise InputError(f"{positive} {one[0]} would pair with {negative} {other[0]}; remove the blank lines")
        yield one[0], {"positive": _unescape(one[1]), "negative": _unescape(other[1])}


def _unescape(line: str) -> str:
    return re.sub(r"\\(.)", lambda escape: LLAMA_CPP_ESCAPES.get(escape[1], escape[0]), line)


def _parquet(path: Path, name: str) -> Iterator[Any]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        file = path.open("rb")
    except OSError as error:
        raise unreadable(name, path, error) from None
    with file:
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
