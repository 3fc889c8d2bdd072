"""CSV and TSV as spreadsheets save them. Every cell is text."""

import csv
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, tee

from steercurve.core.errors import InputError
from steercurve.core.text_files import MAX_ROW_CHARS
from steercurve.data.row import plain_name

HEADER_WITHIN = 20  # lines; titles and notes may stand above the header
NO_DELIMITER = "\0"  # which no text holds
PADDING = " \t\xa0"

IsHeader = Callable[[list[str]], bool]


def read_spreadsheet(
    lines: Iterator[str], name: str, delimiters: str, is_header: IsHeader, quoting: bool | None
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place and cells. The header is the first line that has the wanted columns."""
    top = list(islice(lines, HEADER_WITHIN))
    above, delimiter, header = _find_header(top, delimiters, is_header)
    for column, count in Counter(filter(None, header)).items():
        if count > 1:
            raise InputError(f"{name}, line {above + 1}: two columns are named '{column}'; rename one")

    named = _width(header)
    names = {plain_name(column): column for column in header if column}
    body, as_typed = tee(chain(top[above + 1 :], lines))
    reader = csv.reader(
        body,
        delimiter=delimiter if len(header) > 1 else NO_DELIMITER,
        quoting=csv.QUOTE_NONE if quoting is False else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    place, lines_read = f"line {above + 2}", 0
    try:
        while (record := _next_record(reader)) is not None:
            spanned = list(islice(as_typed, reader.line_num - lines_read))
            lines_read = reader.line_num
            # Many programs write TSV with no quoting, so lines that are each a whole row may be just that.
            are_rows = delimiter == "\t" and all(line.count("\t") >= named - 1 for line in spanned if line.strip())
            if quoting is None and len(spanned) > 1 and are_rows:
                raise InputError(
                    f"{name}, {place}: a quote joins {len(spanned)} lines that each look like a row; "
                    "add quoting: false if they are rows, or quoting: true if they are one"
                )
            cells = _trimmed(record)
            if sorted(map(plain_name, filter(None, cells))) == sorted(names):  # joined files each bring a header
                header = [names.get(plain_name(cell), "") for cell in cells]
                named = _width(header)
            elif any(cells):
                if len(cells) < named or any(cells[named:]):
                    raise InputError(
                        f"{name}, {place}: the header has {named} cells and this row {len(cells)}; complete the row, "
                        f"or put quotes around a cell that holds {delimiter!r} or a line break"
                    )
                yield place, {column: cell for column, cell in zip(header, cells, strict=False) if column}
            place = f"line {above + 2 + reader.line_num}"
    except csv.Error as error:
        raise InputError(
            f"{name}, {place}: a quoted cell is cut off or malformed ({str(error).expandtabs(1)}); "
            'put quotes around the whole cell and write each quote inside it as "", or add quoting: false'
        ) from None


def is_table(top: list[str], name: str, is_header: IsHeader) -> bool:
    """Whether a text file that starts with these lines is a spreadsheet, saved with tabs."""
    filled = [line.strip() for line in top if line.strip()]
    tabbed = [line for line in filled if "\t" in line]
    if any(is_header(_split(line, "\t")) for line in filled[:1] + tabbed):
        return True
    if len(tabbed) == len(filled) > 1:
        raise InputError(
            f"{name}: every line has a tab, as in a table, but no header names a known column; add a header, "
            "name the column as in columns: {text: NAME}, or add table: false for plain text"
        )
    return False


def _next_record(reader: Iterator[list[str]]) -> list[str] | None:
    """The csv module has one limit on a cell for the whole process, so ours holds only during the call."""
    theirs = csv.field_size_limit(MAX_ROW_CHARS)
    try:
        return next(reader, None)
    finally:
        csv.field_size_limit(theirs)


def _width(header: list[str]) -> int:
    return max((position for position, column in enumerate(header, start=1) if column), default=0)


def _find_header(top: list[str], delimiters: str, is_header: IsHeader) -> tuple[int, str, list[str]]:
    """How many lines stand above the header, the delimiter, and the column names."""
    candidates = []
    for above, line in enumerate(top):
        splits = [(above, delimiter, _split(line, delimiter)) for delimiter in delimiters]
        candidates += sorted(splits, key=lambda split: -len(split[2]))
    # With no such line, the first that looks like a header lets the message list the columns that are there.
    return max(
        candidates,
        key=lambda split: (is_header(split[2]), is_header(split[2]) or min(2, sum(map(bool, split[2])))),
        default=(0, delimiters[0], []),
    )


def _split(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        return _trimmed(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
    return []


def _trimmed(cells: Iterable[str]) -> list[str]:
    return [cell.strip(PADDING) if cell.strip() else "" for cell in cells]
