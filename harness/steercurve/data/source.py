"""Where rows come from, as a sweep file states it."""

from pathlib import Path
from typing import Any

from steercurve.schema import Section


class DataSource(Section):
    """A file, relative to the sweep file."""

    path: Path

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return {"path": value}
