"""The mark that a sweep leaves on an earlier run until it has replaced it, so that no check passes on the old run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from steercurve.core.errors import first_line
from steercurve.core.writing import writing_to

ATTEMPT = ".attempt"  # a file that says which sweep began, and why it stopped
UNFINISHED = ".unfinished"  # a folder with a sweep's work in hand


@contextmanager
def attempting(folder: Path, spec: object) -> Iterator[None]:
    """Mark the folder before anything can go wrong. Only a sweep that has put its run there takes the mark away."""
    source = f" of {spec}" if isinstance(spec, str | Path) else ""
    began = f"the sweep{source} that began at {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"
    mark_attempt(folder, f"{began} was killed or is still running")
    try:
        yield
    except BaseException as error:
        if os.path.exists(folder / ATTEMPT):  # noqa: PTH110 (Path.exists raises if the folder can't be entered)
            mark_attempt(folder, f"{began} failed ({first_line(error)})")
        raise


def mark_attempt(folder: Path, account: str) -> None:
    with writing_to(folder):
        if all((folder / name).is_file() for name in ("manifest.json", "items.parquet")):
            (folder / ATTEMPT).touch()
            with suppress(OSError):  # a full disk still takes an empty file
                (folder / ATTEMPT).write_text(account, encoding="utf-8", errors="replace")


def failed_attempt(folder: Path) -> str | None:
    """Why the run in this folder is not the result of the last sweep into it, if it isn't."""
    marks = [name for name in (ATTEMPT, UNFINISHED) if (folder / name).exists()]
    if not marks:
        return None
    account = (folder / ATTEMPT).read_text(encoding="utf-8", errors="replace") if ATTEMPT in marks else ""
    return (
        f"{folder} holds an earlier finished run, since {account or 'a later sweep has not finished'}; "
        f"repeat the sweep, or accept the earlier run by deleting {' and '.join(marks)} from that folder"
    )
