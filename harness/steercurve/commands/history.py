"""`steercurve history`."""

from pathlib import Path
from typing import Annotated

import typer

from steercurve.commands.compare import (
    PinModelOption,
    ToleranceOption,
    check_figure_path,
    parse_tolerances,
    show,
    write_text,
)
from steercurve.core.errors import InputError

DEFAULT_FIGURE = Path("history.png")


def history(
    runs: Annotated[list[Path], typer.Argument(help="Run folders.")],
    baseline: Annotated[Path | None, typer.Option(help="The pinned run folder.", show_default="the first")] = None,
    tolerance: ToleranceOption = None,
    pin_model: PinModelOption = False,
    figure: Annotated[Path | None, typer.Option(help="A .png, .svg or .pdf.", show_default=str(DEFAULT_FIGURE))] = None,
    csv: Annotated[Path | None, typer.Option(help="Write the table as CSV.")] = None,
) -> None:
    """Plot gain and cost over time, against a pinned baseline."""
    from steercurve.analysis.nightly.history import history
    from steercurve.reporting.escaping import csv_text
    from steercurve.reporting.nightly.history import history_figure, history_text
    from steercurve.reporting.style import save_figure

    if figure is None and DEFAULT_FIGURE.exists():
        raise InputError(f"{DEFAULT_FIGURE} exists; replace it with --figure {DEFAULT_FIGURE}, or name another file")
    check_figure_path(figure)
    result = history(runs, baseline, parse_tolerances(tolerance), pin_model)
    write_text(csv, csv_text(result.table))
    save_figure(history_figure(result), figure or DEFAULT_FIGURE)
    show(history_text(result))
    typer.echo(f"wrote {figure or DEFAULT_FIGURE}", err=True)
