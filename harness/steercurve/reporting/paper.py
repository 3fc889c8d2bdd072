"""`report`: figures and tables for a paper, redrawn from the records of one run or several."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from steercurve.analysis.run import AnalysedRun
from steercurve.core.errors import InputError, suggestion
from steercurve.core.files import typed_path
from steercurve.core.writing import Ledger, digest, writing_to
from steercurve.reporting.escaping import csv_text
from steercurve.reporting.measures import measures, run_names, shown_layer
from steercurve.reporting.outputs import run_figures, run_numbers, write_files
from steercurve.reporting.page import RunSection, render_page
from steercurve.reporting.style import FIGURE_FORMATS, ONE_COLUMN, TWO_COLUMNS, figure_bytes
from steercurve.reporting.tables import Table, alpha_table, summary_numbers, summary_table
from steercurve.reporting.tradeoff import tradeoff_figure

RunLike = AnalysedRun | str | Path
REPORT_FOLDER = "report"
LEDGER = ".steercurve-report.json"
WIDTHS = {1: ONE_COLUMN, 2: TWO_COLUMNS}


def report(
    runs: RunLike | Sequence[RunLike],
    out: str | Path | None = None,
    *,
    formats: Sequence[str] = FIGURE_FORMATS,
    columns: Sequence[int] = (1, 2),
    overwrite: bool = False,
) -> list[Path]:
    """Write figures, tables and `report.html`, and return their paths.

    `out` defaults to `report` inside a single run's folder, or else in the working directory. `columns` picks the
    figures' widths. A file there that a report didn't write, or that was edited since, needs `overwrite`.
    What an earlier report of other runs wrote there is removed.
    """
    formats = [name.lower() for name in ([formats] if isinstance(formats, str) else formats)]
    for name in set(formats) - set(FIGURE_FORMATS):
        raise InputError(f"unknown figure format '{name}'; {suggestion(name, FIGURE_FORMATS)}")
    for count in set(columns) - set(WIDTHS):
        raise InputError(f"a figure can't be {count} columns wide; choose 1 or 2")
    listed = [runs] if isinstance(runs, RunLike) else runs
    loaded = [run if isinstance(run, AnalysedRun) else AnalysedRun.load(run) for run in listed]
    if not loaded:
        raise InputError("there is nothing to report on; name at least one run folder")
    home = loaded[0].folder if len(loaded) == 1 else None
    folder = typed_path(out) if out is not None else (home or Path()) / REPORT_FOLDER
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; give --out a folder")

    files: dict[str, bytes] = {}
    for count in columns:
        for name, figure in _figures(loaded, WIDTHS[count]).items():
            stem = name if count == 2 else f"{name}-1col"
            files |= {f"{stem}.{suffix}": figure_bytes(figure, suffix) for suffix in formats}
    files["report.html"] = _page(loaded, files).encode()
    files |= {f"{name}.csv": csv_text(table).encode() for name, table in _numbers(loaded).items()}
    for name, table in _tables(loaded).items():
        files |= {f"{name}.md": table.markdown().encode(), f"{name}.tex": table.latex().encode()}
    with writing_to(folder):
        _write_sparing_others(files, folder, overwrite)
    return [folder / name for name in sorted(files)]


def _figures(runs: list[AnalysedRun], width: float) -> dict[str, Figure]:
    return {"tradeoff": tradeoff_figure(runs, width)} | (run_figures(runs[0], width) if len(runs) == 1 else {})


def _page(runs: list[AnalysedRun], drawn: dict[str, bytes]) -> str:
    """Figures that are in `drawn` already aren't drawn again."""
    svgs = {name.removesuffix(".svg"): content for name, content in drawn.items() if name.endswith(".svg")}
    if len(runs) > 1:
        overlay = svgs.get("tradeoff") or figure_bytes(tradeoff_figure(runs), "svg")
        return render_page([RunSection(run, _svgs(run)) for run in runs], overlay)
    return render_page([RunSection(runs[0], svgs if "curve" in svgs else _svgs(runs[0]))])


def _svgs(run: AnalysedRun) -> dict[str, bytes]:
    return {name: figure_bytes(figure, "svg") for name, figure in run_figures(run).items()}


def _numbers(runs: list[AnalysedRun]) -> dict[str, pd.DataFrame]:
    if len(runs) == 1:
        return {"summary": summary_numbers(runs)} | run_numbers(runs[0])
    results = pd.concat([run.results for run in runs], keys=run_names(runs), names=["run"]).reset_index("run")
    return {"summary": summary_numbers(runs), "results": results}


def _tables(runs: list[AnalysedRun]) -> dict[str, Table]:
    tables = {"summary": summary_table(runs)}
    if len(runs) == 1:
        run, layer = runs[0], shown_layer(runs[0])
        shown = measures(run, "target")[:1] + measures(run, "capability")
        title = f"Changes from the unsteered model at layer {layer}, with 95% intervals"
        tables["results"] = alpha_table(run, layer, shown, title, "interval")
        section = RunSection(run, {})
        tables |= dict(zip(["probes"], section.probe_tables(), strict=False))
        tables |= dict(zip(["layers", "layers-opposite"], section.ranking_tables(), strict=False))
    return tables


def _write_sparing_others(files: dict[str, bytes], folder: Path, overwrite: bool) -> None:
    ledger, hashes = Ledger(folder / LEDGER), {name: digest(content) for name, content in files.items()}
    if not overwrite:
        ledger.refuse_to_replace(hashes)
    # The page shows all there is to the runs. While it is the same, figures in other formats are still true.
    kept = ledger.hashes if ledger.hashes.get("report.html") == hashes["report.html"] else {}
    # A file that is there already as someone else's, such as a run folder's own, stays theirs.
    own = {name: new for name, new in hashes.items() if name in ledger.hashes or ledger.found(name) != new}
    ledger.save(own | ledger.hashes)  # in case the writing is cut short
    write_files(files, folder)
    ledger.remove_all_but(kept | hashes)
    ledger.save(kept | own)


def remove_reports(run_folder: Path) -> None:
    """Remove what `report` wrote inside a run folder, except files that were edited since."""
    for path in (run_folder / LEDGER, run_folder / REPORT_FOLDER / LEDGER):
        if path.exists():
            Ledger(path).remove_all_but()
            path.unlink()
    with suppress(OSError):
        (run_folder / REPORT_FOLDER).rmdir()  # only if it is empty
