"""Writing into folders that are the user's: telling our files from theirs, and explaining a refusal to write."""

import errno
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from steercurve.core.errors import InputError
from steercurve.core.files import replacing

UNWRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.EEXIST)


@contextmanager
def writing_to(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in UNWRITABLE:
            raise
        remedy = "name a place that you can write to, or change its permissions"
        raise InputError(f"{place} can't be written ({error.strerror}); {remedy}") from error


def write_file(path: Path, content: bytes) -> None:
    with writing_to(path), replacing(path) as scratch:
        scratch.write_bytes(content)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class Ledger:
    """The name and hash of each file that we wrote in a folder. Any other, or one edited since, is the user's."""

    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, path.parent
        try:
            self.hashes: dict[str, str] = dict(json.loads(path.read_bytes()))
        except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
            self.hashes = {}

    def found(self, name: str) -> str | None:
        """The hash of the file that has this name now."""
        path = self.folder / name
        return digest(path.read_bytes()) if path.is_file() else None

    def refuse_to_replace(self, planned: Mapping[str, str | None]) -> None:
        """`planned` has the hash of each file that is to be written, where that is known yet."""
        for name, new in planned.items():
            if self.found(name) not in (None, new, self.hashes.get(name)):
                raise InputError(
                    f"{self.folder / name} was edited, or is not known to be steercurve's; "
                    "move it, choose another --out, or replace it with --overwrite"
                )

    def remove_all_but(self, kept: Iterable[str] = ()) -> None:
        for path in self.folder.iterdir():
            if path.name in self.hashes and path.name not in kept and self.found(path.name) == self.hashes[path.name]:
                path.unlink()

    def save(self, hashes: Mapping[str, str]) -> None:
        write_file(self.path, json.dumps(hashes, indent=2, sort_keys=True).encode())
