"""CSV and TSV as spreadsheets save them. Every cell is text."""

import csv
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from steercurve.data.text_files import MAX_ROW_CHARS
from steercurve.errors import InputError

HEADER_WITHIN = 20  # lines; titles and notes may stand above the header
PADDING = " \t\xa0"

IsHeader = Callable[[list[str]], bool]


def read_spreadsheet(
    lines: Iterator[str], name: str, delimiters: str, is_header: IsHeader
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place and cells. The header is the first line that has the wanted columns."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    top = list(islice(lines, HEADER_WITHIN))
    above, delimiter, header = _find_header(top, delimiters, is_header)
    for column, count in Counter(filter(None, header)).items():
        if count > 1:
            raise InputError(f"{name}, line {above + 1}: two columns are named '{column}'; rename one")

    named = max((position for position, column in enumerate(header, start=1) if column), default=0)
    reader = csv.reader(chain(top[above + 1 :], lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    place = f"line {above + 2}"
    try:
        for record in reader:
            cells = _trimmed(record)
            if any(cells) and cells != header:  # files joined end to end repeat their header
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
            'put quotes around the whole cell and write each quote inside it as ""'
        ) from None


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
