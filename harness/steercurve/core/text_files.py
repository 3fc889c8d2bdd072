"""Opening the files that people supply."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader, TextIOWrapper
from pathlib import Path
from typing import TextIO

from steercurve.core.errors import InputError, first_line

MAX_ROW_CHARS = 4_000_000
ROW_TOO_LONG = f"over the limit of {MAX_ROW_CHARS:,} characters; shorten the row"


@contextmanager
def opened_bytes(path: Path, name: str) -> Iterator[BufferedReader]:
    """`name` is for messages."""
    try:
        with path.open("rb") as file:
            if file.peek().startswith(b"version https://git-lfs."):
                raise InputError(f"{name}: this is a Git LFS pointer, not the file itself; run 'git lfs pull'")
            yield file
    except FileNotFoundError:
        raise InputError(f"{name}: no such file; check the path (looked for {path.absolute()})") from None
    except OSError as error:
        raise InputError(
            f"{name}: can't be read ({error.strerror or first_line(error)}); give a readable file"
        ) from None


@contextmanager
def opened(path: Path, name: str) -> Iterator[TextIO]:
    """The file as text, with no byte-order mark and `\\n` for every line ending."""
    try:
        with opened_bytes(path, name) as raw, TextIOWrapper(raw, encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise not_text(name) from None


def lines_of(file: TextIO, name: str) -> Iterator[str]:
    """Lines with their endings, never holding more than the limit on a row."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARS + 1), ""), start=1):
        if len(line) > MAX_ROW_CHARS:
            raise InputError(f"{name}, line {number}: {ROW_TOO_LONG}")
        if "\0" in line:
            raise not_text(name)
        yield line.removeprefix("\ufeff")  # files joined end to end keep their byte-order marks


def not_text(name: str) -> InputError:
    return InputError(f"{name}: not UTF-8 text (another encoding, null bytes, or cut off); save it as UTF-8")
