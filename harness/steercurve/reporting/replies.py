"""Replies side by side in the terminal, shown as they are written."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.live import Live
from rich.segment import SegmentLines
from rich.table import Table
from rich.text import Text

from steercurve.core.labels import printable


class Side(NamedTuple):
    heading: str
    text: str


def print_sides(sides: Sequence[Side], console: Console) -> None:
    console.print(_table(sides))


@contextmanager
def showing_progress(console: Console) -> Iterator[Callable[[Sequence[Side]], None]]:
    """Yield a function that draws unfinished replies. They are wiped at the end, and never drawn into a pipe."""
    if not console.is_interactive:
        yield lambda _: None
        return
    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield lambda sides: live.update(_last_screenful(sides, console), refresh=True)


def _last_screenful(sides: Sequence[Side], console: Console) -> SegmentLines:
    """Lines that have scrolled off the screen can't be redrawn, so the text scrolls under its headings."""
    lines = console.render_lines(_table(sides), pad=False)
    headings = len(console.render_lines(_table([side._replace(text="") for side in sides]))) - 1
    room = max(1, console.height - headings - 2)
    return SegmentLines(lines[:headings] + lines[headings:][-room:], new_lines=True)


def _table(sides: Sequence[Side]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, expand=True)
    for side in sides:
        table.add_column(Text(printable(side.heading)), overflow="fold", ratio=1)
    table.add_row(*(Text(printable(side.text).expandtabs(4)) for side in sides))
    return table
