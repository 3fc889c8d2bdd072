"""`report`: figures and tables for a paper, redrawn from the records of one run or several."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from steercurve.analysis.run import AnalysedRun
from steercurve.core.errors import InputError, suggestion
from steercurve.core.files import typed_path
from steercurve.core.layers import LayerLabel
from steercurve.core.writing import Ledger, digest, writing_to
from steercurve.reporting.curve import overlay_figure
from steercurve.reporting.escaping import csv_text
from steercurve.reporting.marks import retitle
from steercurve.reporting.measures import measures
from steercurve.reporting.outputs import run_figures, run_numbers, write_files
from steercurve.reporting.page import RunSection, render_page
from steercurve.reporting.style import FIGURE_FORMATS, ONE_COLUMN, TWO_COLUMNS, figure_bytes
from steercurve.reporting.tables import Table, alpha_table, summary_numbers, summary_table
from steercurve.reporting.tradeoff import tradeoff_figure
from steercurve.reporting.views import View, views_of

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
    title: str | None = None,
    labels: str | Sequence[str] | None = None,
    layer: LayerLabel | Sequence[LayerLabel] | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write figures, tables and `report.html`, and return their paths.

    `out` defaults to `report` inside a single run's folder, or else in the working directory. `columns` picks the
    figures' widths. A file there that a report didn't write, or that was edited since, needs `overwrite`.
    What an earlier report of other runs wrote there is removed.

    `title` heads every figure and the page, and "" leaves the figures without one. `labels` name the runs, in order.
    `layer` is drawn in place of the verdict's: one for all runs, or one for each.
    """
    formats = [name.lower() for name in ([formats] if isinstance(formats, str) else formats)]
    for name in formats:
        if name not in FIGURE_FORMATS:
            raise InputError(f"unknown figure format '{name}'; {suggestion(name, FIGURE_FORMATS)}")
    for count in columns:
        if count not in WIDTHS:
            raise InputError(f"a figure can't be {count} columns wide; choose 1 or 2")
    listed = [runs] if isinstance(runs, RunLike) else runs
    loaded = [run if isinstance(run, AnalysedRun) else AnalysedRun.load(run) for run in listed]
    if not loaded:
        raise InputError("there is nothing to report on; name at least one run folder")
    views = views_of(loaded, labels, layer)
    home = loaded[0].folder if len(loaded) == 1 else None
    folder = typed_path(out) if out is not None else (home or Path()) / REPORT_FOLDER
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; give --out a folder")

    files: dict[str, bytes] = {}
    for count in columns:
        for name, figure in _figures(views, WIDTHS[count], title).items():
            stem = name if count == 2 else f"{name}-1col"
            files |= {f"{stem}.{suffix}": figure_bytes(figure, suffix) for suffix in formats}
    files["report.html"] = _page(views, files, title).encode()
    files |= {f"{name}.csv": csv_text(table).encode() for name, table in _numbers(views).items()}
    for name, table in _tables(views).items():
        files |= {f"{name}.md": table.markdown().encode(), f"{name}.tex": table.latex().encode()}
    with writing_to(folder):
        _write_sparing_others(files, folder, overwrite)
    return [folder / name for name in sorted(files)]


def _figures(views: list[View], width: float, title: str | None) -> dict[str, Figure]:
    figures = _own_figures(views[0], width) if len(views) == 1 else {"curve": overlay_figure(views, width)}
    figures["tradeoff"] = tradeoff_figure(views, width)
    if title is not None:
        for figure in figures.values():
            retitle(figure, title)
    return figures


def _own_figures(view: View, width: float) -> dict[str, Figure]:
    return run_figures(view.run, width, view.layer, view.title)


def _page(views: list[View], drawn: dict[str, bytes], title: str | None) -> str:
    """Figures that are in `drawn` already aren't drawn again."""
    svgs = {name.removesuffix(".svg"): content for name, content in drawn.items() if name.endswith(".svg")}
    svgs = {name: content for name, content in svgs.items() if not name.endswith("-1col")}
    svgs = svgs or _svgs(_figures(views, TWO_COLUMNS, title))
    if len(views) == 1:
        del svgs["tradeoff"]  # which is part of the curve
        return render_page([RunSection(views[0], svgs)], title=title)
    return render_page([RunSection(view, _svgs(_own_figures(view, TWO_COLUMNS))) for view in views], svgs, title)


def _svgs(figures: dict[str, Figure]) -> dict[str, bytes]:
    return {name: figure_bytes(figure, "svg") for name, figure in figures.items()}


def _numbers(views: list[View]) -> dict[str, pd.DataFrame]:
    if len(views) == 1:
        return {"summary": summary_numbers(views)} | run_numbers(views[0].run)
    results = pd.concat({view.name: view.run.results for view in views}, names=["run"]).reset_index("run")
    return {"summary": summary_numbers(views), "results": results}


def _tables(views: list[View]) -> dict[str, Table]:
    tables = {"summary": summary_table(views)}
    if len(views) == 1:
        run, layer = views[0].run, views[0].layer
        shown = measures(run, "target") + measures(run, "capability")
        title = f"Changes from the unsteered model at layer {layer}, with 95% intervals"
        tables["results"] = alpha_table(run, layer, shown, title, "interval")
        section = RunSection(views[0], {})
        if probes := section.probe_tables():
            tables["probes"] = probes[0]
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
