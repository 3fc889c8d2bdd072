"""Knowing that a model's files are unchanged without reading them, so that their weights are hashed once."""

import time
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol

from steercurve.core.hashing import content_hash

SETTLED_SECONDS = 2  # a file system's clock may tick this slowly, and a second write within a tick wouldn't show


class Memory(Protocol):
    def get_values(self, keys: Iterable[str]) -> dict[str, Any]: ...

    def put_value(self, key: str, value: str) -> None: ...


def stamp_of(folder: Path) -> str | None:
    """A copy may keep a file's size and modification time, but not its inode's change time. None if it can't tell."""
    files = {str(path.resolve()): path.stat() for path in folder.iterdir() if path.is_file()}
    if any(stat.st_ctime > time.time() - SETTLED_SECONDS for stat in files.values()):
        return None
    facts = {name: (stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in files.items()}
    return content_hash(facts, version("torch"), version("transformers"))
