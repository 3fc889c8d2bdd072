"""The run folder while a sweep or `label` owns it."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from steercurve.analysis.run import AnalysedRun
from steercurve.core.errors import InputError
from steercurve.core.manifest import Manifest
from steercurve.core.signature import Signature, is_same_judge
from steercurve.core.writing import Ledger, digest, write_file, writing_to
from steercurve.formats.attempts import ATTEMPT, UNFINISHED, attempting
from steercurve.formats.run_folder import READY, RECORD_FILES, read_manifest, save_records
from steercurve.reporting.outputs import output_names, write_run_outputs
from steercurve.reporting.paper import remove_reports

LOCK = ".steercurve.lock"
LEDGER = ".steercurve-run.json"  # the hashes of a run's files, which tell them from files that the user edited
MADE = ".steercurve-made.json"  # a second ledger, of files that are left for the user to edit and sweep again
LITTER = {LOCK, MADE, ATTEMPT, ".DS_Store", "Thumbs.db"}


class RunFolder:
    """A run is staged under `.unfinished`, and one rename makes it the folder's. Until then the earlier one is."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path, self._overwrite = path, overwrite
        self._unfinished = path / UNFINISHED
        self._staged = self._unfinished / "staged"  # a run that is being written
        self._ready = path / READY  # a whole run that has yet to be moved into place
        self.progress_path = self._unfinished / "progress.sqlite"

    def progress_under(self, method_fingerprint: str) -> Path:
        """For responses to a user's function, which only resume this folder's sweep."""
        return self._unfinished / f"progress-{method_fingerprint}.sqlite"

    @contextmanager
    def locked(self) -> Iterator[None]:
        with writing_to(self.path):
            is_new = not self.path.exists()
            if not is_new and not self.path.is_dir():
                raise InputError(f"{self.path} is a file; give a folder for the run")
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / LOCK, blocking=False)
            try:
                lock.acquire()
            except Timeout:
                message = f"another sweep is writing to {self.path}, or it is being labelled; wait for that to end"
                raise InputError(message) from None
        was_unfinished = self._unfinished.exists()
        try:
            if self._ready.exists():
                self._move_into_place()
            self._refuse_other_files()
            yield
        except InputError:
            if not was_unfinished and not self._staged.exists() and not self._ready.exists():
                shutil.rmtree(self._unfinished, ignore_errors=True)  # these inputs can never finish
            raise
        finally:
            with suppress(OSError):
                (self.path / LOCK).unlink()
                if is_new:
                    self.path.rmdir()  # only if nothing was written
            lock.release()

    def begin(self, inputs: str, signatures: Mapping[str, Signature]) -> None:
        """An unfinished sweep bars no other: its progress is kept by content, so it serves whichever can use it."""
        earlier = self._manifest()
        if earlier and not self._overwrite:
            same_judge = all(
                is_same_judge(info.judge_signature, signatures.get(info.name, ())) for info in earlier.evals
            )
            if earlier.inputs != inputs or not same_judge:
                raise InputError(
                    f"{self.path} holds a run with other inputs (sweep file, data, vector, model, judge or "
                    "library versions); use another folder, or pass --overwrite"
                )
            self.refuse_edited_outputs(earlier)
        with writing_to(self.path):
            self._unfinished.mkdir(exist_ok=True)

    def refuse_to_leave(self, planned: Mapping[str, str | None]) -> None:
        if not self._overwrite:
            Ledger(self.path / MADE).refuse_to_replace(planned)

    def leave(self, files: Mapping[str, bytes]) -> None:
        """These may be the next sweep's inputs, so no run removes them, and one that was edited is kept aside."""
        hashes = {name: digest(content) for name, content in files.items()}
        ledger = Ledger(self.path / MADE)
        self.refuse_to_leave(hashes)
        for name in files:
            found = ledger.found(name)
            if found and found not in (hashes[name], ledger.hashes.get(name)):
                aside = Path(name).with_suffix(f".edited-{found[:8]}{Path(name).suffix}")
                write_file(self.path / aside, (self.path / name).read_bytes())
                hashes[str(aside)] = found
        ledger.save(ledger.hashes | hashes)
        for name, content in files.items():
            write_file(self.path / name, content)

    def publish(self, run: AnalysedRun) -> None:
        self._stage_and_install(run)
        shutil.rmtree(self._unfinished)
        (self.path / ATTEMPT).unlink(missing_ok=True)

    def remake(self, run: AnalysedRun) -> None:
        """Replace the run with itself, marked anew. A later sweep that failed keeps its mark and its progress."""
        try:
            self._stage_and_install(run)
        finally:
            shutil.rmtree(self._staged, ignore_errors=True)
            with suppress(OSError):
                self._unfinished.rmdir()  # only if it is empty

    def refuse_edited_outputs(self, manifest: Manifest) -> None:
        """Now, and not after hours."""
        if not self._overwrite:
            self._ledger().refuse_to_replace(dict.fromkeys(output_names(manifest)))

    def _stage_and_install(self, run: AnalysedRun) -> None:
        staged = self._staged
        shutil.rmtree(staged, ignore_errors=True)
        staged.mkdir(parents=True)
        save_records(run.records, staged)
        write_run_outputs(run, staged)
        hashes = {file.name: digest(file.read_bytes()) for file in staged.iterdir()}
        if not self._overwrite:
            self._ledger().refuse_to_replace(hashes)
        Ledger(staged / LEDGER).save(hashes)
        for file in staged.iterdir():
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        staged.rename(self._ready)
        with writing_to(self.path):
            self._move_into_place()

    def _move_into_place(self) -> None:
        """This needs no free space, and may be cut short and repeated. The ledger goes last, as the sign of the end."""
        if (self._ready / LEDGER).exists():
            remove_reports(self.path)
            self._ledger().remove_all_but(Ledger(self._ready / LEDGER).hashes)
            for file in sorted(self._ready.iterdir(), key=lambda file: file.name == LEDGER):
                file.replace(self.path / file.name)
        self._ready.rmdir()

    def _ledger(self) -> Ledger:
        ledger, earlier = Ledger(self.path / LEDGER), self._manifest()
        if earlier:
            # A run with no ledger can't show which of its outputs were edited, so only --overwrite may take them.
            unproven = output_names(earlier) if self._overwrite and not ledger.hashes else []
            ledger.hashes |= {name: found for name in (*RECORD_FILES, *unproven) if (found := ledger.found(name))}
        return ledger

    def _refuse_other_files(self) -> None:
        ours = {*LITTER, *Ledger(self.path / MADE).hashes}
        names = sorted(entry.name for entry in self.path.iterdir() if entry.name not in ours)
        if names and UNFINISHED not in names and self._manifest() is None and not self._overwrite:
            raise InputError(
                f"{self.path} holds other files, such as {names[0]}; use an empty folder, or pass --overwrite"
            )

    def _manifest(self) -> Manifest | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            return read_manifest(self.path / "manifest.json")
        return None


@contextmanager
def claimed(path: Path, spec: object, overwrite: bool) -> Iterator[RunFolder]:
    """The folder, locked. An earlier run in it is marked as out of date before anything can go wrong."""
    folder = RunFolder(path, overwrite)
    with attempting(path, spec), folder.locked():
        yield folder
