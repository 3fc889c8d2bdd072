"""`steercurve report`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def report(
    runs: Annotated[list[Path], typer.Argument(help="Finished run folders. Several are overlaid.")],
    out: Annotated[
        Path | None, typer.Option(help="The folder to write. Default: RUN/report, or ./report for several runs.")
    ] = None,
    format: Annotated[list[str] | None, typer.Option(help="png, svg or pdf; repeatable. Default: all.")] = None,
    columns: Annotated[list[int] | None, typer.Option(help="Figures 1 or 2 columns wide. Default: both.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that a report didn't write.")] = False,
) -> None:
    """Redraw figures, tables and the HTML page from finished runs, with no model."""
    from steercurve.reporting import paper
    from steercurve.reporting.style import FIGURE_FORMATS

    formats, widths = format or FIGURE_FORMATS, columns or list(paper.WIDTHS)
    written = paper.report(runs, out, formats=formats, columns=widths, overwrite=overwrite)
    print(f"Wrote {len(written)} files; open {written[0].with_name('report.html')}", file=sys.stderr)
