"""`label`: correcting a run's marks, and so its verdict, with no swept model."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rich.console import Console

from steercurve.analysis.nightly.comparing import finished_run
from steercurve.analysis.run import AnalysedRun
from steercurve.core.data_source import DataSource
from steercurve.core.errors import InputError
from steercurve.core.files import typed_path
from steercurve.panels.judges.from_spec import named_judge
from steercurve.spec.loading import validate
from steercurve.spec.sections import JudgeSpec
from steercurve.sweeps.answerer import Execution
from steercurve.sweeps.asker import DefaultJudge
from steercurve.sweeps.folder import RunFolder
from steercurve.sweeps.labels.session import LabelSession
from steercurve.sweeps.run import Run
from steercurve.sweeps.store import open_cache


def label(
    run: AnalysedRun | str | Path,
    labels: Any = None,
    *,
    export: str | Path | None = None,
    by: str | Path | Callable[[str, str], bool | None] | None = None,
    url: str | None = None,
    key_env: str | None = None,
    cache: bool = True,
    overwrite: bool = False,
    quiet: bool = False,
) -> Run:
    """Label a run's answers in the terminal, and remake its verdict, table and figures.

    Or take `labels`, a data file or rows with prompt, answer and label. Or have them given `by` a model (on a server,
    with `url` and `key_env`), or by a function of the prompt and the answer. `export` only writes a sheet to fill in.
    `overwrite` replaces tables and figures that were edited, and never labels.
    """
    if sum(way is not None for way in (labels, export, by)) > 1:
        raise InputError("give only one of --from, --export and --by")
    if (url or key_env) and not isinstance(by, str):
        raise InputError("--url and --key-env are for a model on a server; name it with --by")
    console = Execution(quiet=quiet).console
    default = DefaultJudge(open_cache() if cache else None, console)
    loaded = finished_run(run)
    if export is not None:
        return _export(LabelSession(loaded, default), typed_path(export), console)
    with ExitStack() as stack:
        folder = RunFolder(loaded.folder, overwrite) if loaded.folder else None
        if folder:
            stack.enter_context(folder.locked())
            loaded = finished_run(folder.path)  # as it is now: a run in memory may be out of date
            folder.refuse_edited_outputs(loaded.manifest)
        session = LabelSession(loaded, default)
        if labels is not None:
            _take(session, validate(labels, DataSource, "the labels"), console)
        elif callable(by):
            session.ask_function(by)
        elif by is not None:
            spec = validate({"model": str(by), "url": url, "key_env": key_env}, JudgeSpec, "--by")
            session.ask_model(named_judge(spec, Path()))
        elif sys.stdin.isatty():
            session.ask_person(Console())
        else:
            raise InputError("there is no terminal to ask in; use --export and --from, or --by")
        if folder and session.run.manifest != loaded.manifest:
            with console.status("Remaking the verdict, the table and the figures"):
                folder.remake(session.run)
    return session.run


def _export(session: LabelSession, path: Path, console: Console) -> Run:
    if path.suffix.lower() != ".csv":
        raise InputError(f"{path}: the sheet is written as CSV; give a name that ends in .csv")
    if path.exists():
        raise InputError(f"{path} exists, and may hold labels; choose another name")
    unchanged = session.run
    if not (wanted := session.wanted_now()):
        console.print("Every answer on which the verdict rests has a label, so no sheet was written.")
        return unchanged
    session.book.write_sheet(wanted, path)
    console.print(
        f"Wrote {path} with {len(wanted)} answers. Write yes or no under 'label', from the top down and as far as you "
        "like, and read it back with --from.",
        soft_wrap=True,
    )
    return unchanged


def _take(session: LabelSession, source: DataSource, console: Console) -> None:
    labels, earlier = session.book.read(source, Path()), session.book.labels
    foreign = sum(label.id not in session.texts for label in labels)
    if foreign == len(labels):
        raise InputError(
            f"{source.label}: none of its answers is in this run; give the run that they came from, "
            "or carry them to a sweep with judge: {labels: FILE}"
        )
    changed = sum(label.id in earlier and earlier[label.id].label != label.label for label in labels)
    session.book.add(labels)
    notes = [f"Read {len(labels)} labels."]
    if changed:
        notes.append(f"{changed} of them changed an earlier label.")
    if foreign:
        notes.append(f"{foreign} are of answers that this run doesn't have, and serve only to correct the judge.")
    console.print(" ".join(notes), soft_wrap=True)
    session.remark()
