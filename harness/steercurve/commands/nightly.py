"""`steercurve compare` and `history`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

import steercurve
from steercurve.core.errors import InputError
from steercurve.core.files import typed_path
from steercurve.core.writing import write_file

DEFAULT_FIGURE = Path("history.png")

ToleranceOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=VALUE", help="For a panel, eval, metric or EVAL.METRIC: a number or a percentage."),
]
PinModelOption = Annotated[bool, typer.Option("--pin-model", help="Fail when the unsteered model moves, too.")]


def compare(
    baseline: Annotated[Path, typer.Argument(help="The pinned run folder.")],
    run: Annotated[Path, typer.Argument(help="The run folder to judge.")],
    tolerance: ToleranceOption = None,
    pin_model: PinModelOption = False,
    json: Annotated[Path | None, typer.Option(help="Write every check as JSON.")] = None,
    markdown: Annotated[Path | None, typer.Option(help="Write a summary for CI.")] = None,
    junit: Annotated[Path | None, typer.Option(help="Write JUnit XML.")] = None,
    figure: Annotated[Path | None, typer.Option(help="Draw the two runs' curves: .png, .svg or .pdf.")] = None,
) -> None:
    """Judge a run against a baseline. Exits 0 (pass), 1 (regressed) or 3 (can't tell)."""
    from steercurve.reporting.nightly.text import comparison_junit, comparison_markdown, comparison_text

    if figure:
        from steercurve.reporting.nightly.figure import comparison_figure
        from steercurve.reporting.style import figure_format, save_figure

        figure_format(figure)
    result = steercurve.compare(baseline, run, parse_tolerances(tolerance), pin_model)
    write_text(json, result.model_dump_json(indent=2) + "\n")
    write_text(markdown, comparison_markdown(result))
    write_text(junit, comparison_junit(result))
    if figure:
        save_figure(comparison_figure(result), figure)
    show(comparison_text(result))
    raise typer.Exit(result.exit_status)


def history(
    runs: Annotated[list[Path], typer.Argument(help="Run folders.")],
    baseline: Annotated[Path | None, typer.Option(help="The pinned run folder.", show_default="the first")] = None,
    tolerance: ToleranceOption = None,
    pin_model: PinModelOption = False,
    figure: Annotated[Path | None, typer.Option(help="A .png, .svg or .pdf.", show_default=str(DEFAULT_FIGURE))] = None,
    csv: Annotated[Path | None, typer.Option(help="Write the table as CSV.")] = None,
) -> None:
    """Plot gain and cost over time, against a pinned baseline."""
    from steercurve.reporting.escaping import csv_text
    from steercurve.reporting.nightly.history import history_figure, history_text
    from steercurve.reporting.style import figure_format, save_figure

    if figure is None and DEFAULT_FIGURE.exists():
        raise InputError(f"{DEFAULT_FIGURE} exists; replace it with --figure {DEFAULT_FIGURE}, or name another file")
    figure = figure or DEFAULT_FIGURE
    figure_format(figure)
    result = steercurve.history(runs, baseline, parse_tolerances(tolerance), pin_model)
    write_text(csv, csv_text(result.table))
    save_figure(history_figure(result), figure)
    show(history_text(result))
    typer.echo(f"wrote {figure}", err=True)


def parse_tolerances(options: list[str] | None) -> dict[str, str]:
    tolerances = {}
    for option in options or []:
        name, _, value = option.rpartition("=")
        if not name:
            raise InputError(f"--tolerance {option} needs a name and a value, as in --tolerance target=15%")
        tolerances[name.strip()] = value
    return tolerances


def write_text(path: Path | None, text: str) -> None:
    if path:
        write_file(typed_path(path), text.encode())


def show(text: str) -> None:
    try:
        print(text, end="", flush=True)
    except BrokenPipeError:
        # As under `| head`. Left to typer, this would exit 1, which means "regressed".
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
