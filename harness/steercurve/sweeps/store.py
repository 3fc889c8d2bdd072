"""Responses kept on disk under a hash of all that decides them: the cache, and an unfinished run's progress."""

import json
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import astuple
from pathlib import Path
from typing import TypeVar

from platformdirs import user_cache_path

from steercurve.core.errors import RunError
from steercurve.core.files import typed_path
from steercurve.core.requests import Generated, Response, Scored

T = TypeVar("T")
BUSY_SECONDS = 120  # how long to wait for another sweep's write
# A changed byte in the header or the schema shows as any of these, while a full or busy disk shows as none.
DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_READONLY)


def cache_path() -> Path:
    return typed_path(os.environ.get("STEERCURVE_CACHE") or user_cache_path("steercurve")) / "responses.sqlite"


class Store:
    """SQLite makes each write all or nothing, whatever kills the process, and lets sweeps share one file."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def get(self, keys: Iterable[str]) -> dict[str, Response]:
        """The responses that are there and whole."""
        return {key: _decoded(body) for key, body in self._read(keys).items()}

    def put(self, responses: Mapping[str, Response]) -> None:
        self._write({key: json.dumps(astuple(response)).encode() for key, response in responses.items()})

    def get_scores(self, keys: Iterable[str]) -> dict[str, float]:
        """A judge's. NaN is a score that it was asked for and didn't give."""
        return {key: json.loads(body) for key, body in self._read(keys).items()}

    def put_score(self, key: str, score: float) -> None:
        self._write({key: json.dumps(score).encode()})

    def _read(self, keys: Iterable[str]) -> dict[str, bytes]:
        query = "SELECT key, CAST(body AS BLOB), checksum FROM responses WHERE key IN (SELECT value FROM json_each(?))"
        wanted = json.dumps(list(keys))
        rows = self._transact(lambda database: database.execute(query, [wanted]).fetchall())
        return {key: body for key, body, checksum in rows if _checksum(key, body or b"") == checksum}

    def _write(self, bodies: Mapping[str, bytes]) -> None:
        rows = [(key, body, _checksum(key, body)) for key, body in bodies.items()]
        self._transact(lambda database: database.executemany("REPLACE INTO responses VALUES (?, ?, ?)", rows))

    def clear(self) -> None:
        for suffix in ("", "-journal"):
            self.path.with_name(self.path.name + suffix).unlink(missing_ok=True)

    def _transact(self, work: Callable[[sqlite3.Connection], T], may_start_afresh: bool = True) -> T:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=BUSY_SECONDS)) as database, database:
                database.text_factory = lambda stored: stored.decode(errors="replace")
                database.execute("CREATE TABLE IF NOT EXISTS responses (key PRIMARY KEY, body, checksum) WITHOUT ROWID")
                return work(database)
        except OSError as error:
            raise self._failure(error.strerror) from error
        except (sqlite3.Error, UnicodeDecodeError) as error:  # the second from a message that quotes a damaged schema
            is_damaged = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in DAMAGE
            if (
                may_start_afresh
                and is_damaged
                and all(os.access(one, os.W_OK) for one in (self.path, self.path.parent))
            ):
                self.clear()
                return self._transact(work, may_start_afresh=False)
            raise self._failure(error) from error

    def _failure(self, cause: object) -> RunError:
        elsewhere = ", set STEERCURVE_CACHE to another folder or pass --no-cache" if self.path == cache_path() else ""
        return RunError(
            f"{self.path} can't be written ({cause}); finished work is kept, so mend that{elsewhere}, and run again"
        )


def _checksum(key: str, body: bytes) -> int:
    return zlib.crc32(key.encode() + body)


def _decoded(body: bytes) -> Response:
    first, *rest = json.loads(body)
    return Generated(tuple(first), *rest) if isinstance(rest[0], bool) else Scored(tuple(first), *map(tuple, rest))
