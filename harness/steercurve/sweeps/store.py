"""Responses kept on disk under a hash of all that decides them: the cache, and an unfinished run's progress."""

import json
import math
import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any, TypeVar

from platformdirs import user_cache_path

from steercurve.core.errors import InputError, RunError
from steercurve.core.files import typed_path
from steercurve.core.requests import Generated, Response, Scored

T = TypeVar("T")
SCHEMA = "CREATE TABLE IF NOT EXISTS responses (key PRIMARY KEY, body, checksum, used) WITHOUT ROWID"
USUAL_GIGABYTES = 2.0
TRIMMED_TO = 0.75  # of the limit, so that trimming is rare
BUSY_SECONDS = 120  # how long to wait for another sweep's write
# A changed byte in the header or the schema shows as any of these, while a full or busy disk shows as none.
DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_READONLY)


def cache_path() -> Path:
    return typed_path(os.environ.get("STEERCURVE_CACHE") or user_cache_path("steercurve")) / "responses.sqlite"


def open_cache() -> "Store":
    given = os.environ.get("STEERCURVE_CACHE_GB") or str(USUAL_GIGABYTES)
    with suppress(ValueError):
        if float(given) > 0:
            return Store(cache_path(), float(given) * 1e9)
    raise InputError(f"STEERCURVE_CACHE_GB is '{given}'; set it to a number of gigabytes above 0, such as 0.5")


class Store:
    """SQLite makes each write all or nothing, whatever kills the process, and lets sweeps share one file."""

    def __init__(self, path: Path, most_bytes: float = math.inf) -> None:
        self.path, self.most_bytes = path, most_bytes
        self.for_steered: Store | None = self  # where the steered model's responses are kept

    def get(self, keys: Iterable[str]) -> dict[str, Response]:
        """The responses that are there and whole."""
        return {key: _decoded(body) for key, body in self._read(keys).items()}

    def put(self, responses: Mapping[str, Response]) -> None:
        self._write({key: json.dumps(astuple(response)).encode() for key, response in responses.items()})

    def get_values(self, keys: Iterable[str]) -> dict[str, Any]:
        """A judge's scores, and hashes of weights."""
        return {key: json.loads(body) for key, body in self._read(keys).items()}

    def put_value(self, key: str, value: float | str) -> None:
        self._write({key: json.dumps(value).encode()})

    def trim(self) -> None:
        """Once over the limit, drop what has gone unused longest. For a finished sweep, whose work is safe."""
        if not self.path.exists() or (size := self.path.stat().st_size) <= self.most_bytes:
            return

        def drop_oldest(database: sqlite3.Connection) -> None:
            [count] = database.execute("SELECT count(*) FROM responses").fetchone()
            oldest = "SELECT key FROM responses ORDER BY used LIMIT ?"
            dropped = math.ceil(count * (1 - TRIMMED_TO * self.most_bytes / size))
            database.execute(f"DELETE FROM responses WHERE key IN ({oldest})", [dropped])
            database.commit()
            database.execute("VACUUM")

        with suppress(RunError):  # the sweep has succeeded, and the next one trims again
            self._transact(drop_oldest)

    def _read(self, keys: Iterable[str]) -> dict[str, bytes]:
        among, wanted = "key IN (SELECT value FROM json_each(?))", json.dumps(list(keys))

        def read(database: sqlite3.Connection) -> list[Any]:
            rows = database.execute(f"SELECT key, CAST(body AS BLOB), checksum FROM responses WHERE {among}", [wanted])
            found = rows.fetchall()
            with suppress(sqlite3.OperationalError):  # a full or read-only disk can still be read
                database.execute(
                    f"UPDATE responses SET used = ? WHERE used < ? AND {among}", [_hour(), _hour(), wanted]
                )
                database.commit()
            return found

        return {key: body for key, body, checksum in self._transact(read) if _checksum(key, body or b"") == checksum}

    def _write(self, bodies: Mapping[str, bytes]) -> None:
        rows = [(key, body, _checksum(key, body), _hour()) for key, body in bodies.items()]
        self._transact(lambda database: database.executemany("REPLACE INTO responses VALUES (?, ?, ?, ?)", rows))

    def clear(self) -> None:
        for suffix in ("", "-journal"):
            self.path.with_name(self.path.name + suffix).unlink(missing_ok=True)

    def _transact(self, work: Callable[[sqlite3.Connection], T], may_start_afresh: bool = True) -> T:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=BUSY_SECONDS)) as database, database:
                database.text_factory = lambda stored: stored.decode(errors="replace")
                database.execute(SCHEMA)
                return work(database)
        except OSError as error:
            raise self._failure(error.strerror) from error
        except (sqlite3.Error, UnicodeDecodeError) as error:  # the second from a message that quotes a damaged schema
            is_damaged = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in DAMAGE
            is_writable = os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)
            if may_start_afresh and is_damaged and is_writable:
                self.clear()
                return self._transact(work, may_start_afresh=False)
            raise self._failure(error) from error

    def _failure(self, cause: object) -> RunError:
        elsewhere = ", set STEERCURVE_CACHE to another folder or pass --no-cache" if self.path == cache_path() else ""
        return RunError(
            f"{self.path} can't be written ({cause}); finished work is kept, so mend that{elsewhere}, and run again"
        )


def _hour() -> int:
    return int(time.time() // 3600)


def _checksum(key: str, body: bytes) -> int:
    return zlib.crc32(str(key).encode() + body)  # damage can give a key any type


def _decoded(body: bytes) -> Response:
    first, *rest = json.loads(body)
    return Generated(tuple(first), *rest) if isinstance(rest[0], bool) else Scored(tuple(first), *map(tuple, rest))
