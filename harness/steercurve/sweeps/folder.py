"""The run folder while a sweep owns it."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from steercurve.errors import InputError
from steercurve.records import UNFINISHED
from steercurve.reporting.outputs import OUTPUT_FILES, write_run_outputs
from steercurve.run import Run

LOCK = ".steercurve.lock"
INPUTS_PREFIX = "inputs-"  # an empty file's name can't be half written
LITTER = {LOCK, ".DS_Store", "Thumbs.db"}


class RunFolder:
    """Results are staged under `.unfinished`, whose presence tells readers that the folder isn't whole."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path, self._overwrite = path, overwrite
        self._unfinished = path / UNFINISHED
        self.progress_path = self._unfinished / "progress.sqlite"

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file; give a folder for the run")
        is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / LOCK, blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"another sweep is writing to {self.path}; wait for it, or use another folder") from None
        was_unfinished = self._unfinished.exists()
        try:
            self._refuse_strangers()
            yield
        except InputError:
            # These inputs can never finish, so they must not keep the corrected ones out of the folder.
            if not was_unfinished:
                shutil.rmtree(self._unfinished, ignore_errors=True)
            raise
        finally:
            with suppress(OSError):
                (self.path / LOCK).unlink()
                if is_new:
                    self.path.rmdir()  # only if nothing was written
            lock.release()

    def begin(self, inputs: str) -> None:
        if self._recorded_inputs() not in (None, inputs) and not self._overwrite:
            raise InputError(
                f"{self.path} holds a run with other inputs (sweep file, data, vector, model or library versions); "
                "use another folder, or pass --overwrite"
            )
        self._unfinished.mkdir(exist_ok=True)
        for marker in self._unfinished.glob(f"{INPUTS_PREFIX}*"):
            marker.unlink()
        (self._unfinished / f"{INPUTS_PREFIX}{inputs}").touch()

    def publish(self, run: Run) -> None:
        staged = self._unfinished / "staged"
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir()
        run.records.save(staged)
        write_run_outputs(run, staged)
        for name in OUTPUT_FILES:  # some describe only an earlier run
            (self.path / name).unlink(missing_ok=True)
        for file in staged.iterdir():
            with file.open("rb+") as written:
                os.fsync(written.fileno())
            file.replace(self.path / file.name)
        shutil.rmtree(self._unfinished)

    def _refuse_strangers(self) -> None:
        names = sorted({entry.name for entry in self.path.iterdir()} - LITTER)
        if names and UNFINISHED not in names and self._recorded_inputs() is None and not self._overwrite:
            raise InputError(
                f"{self.path} holds other files, such as {names[0]}; use an empty folder, or pass --overwrite"
            )

    def _recorded_inputs(self) -> str | None:
        for marker in self._unfinished.glob(f"{INPUTS_PREFIX}*"):
            return marker.name.removeprefix(INPUTS_PREFIX)
        with suppress(OSError, ValueError, KeyError, TypeError):
            return str(json.loads((self.path / "manifest.json").read_bytes())["inputs"])
        return None
