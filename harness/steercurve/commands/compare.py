"""`steercurve compare`, and the options that `history` shares with it."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from steercurve.core.errors import InputError
from steercurve.core.files import typed_path
from steercurve.core.writing import write_file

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
    from steercurve.analysis.nightly import comparing
    from steercurve.reporting.nightly.text import comparison_junit, comparison_markdown, comparison_text

    check_figure_path(figure)
    result = comparing.compare(baseline, run, parse_tolerances(tolerance), pin_model)
    write_text(json, result.model_dump_json(indent=2) + "\n")
    write_text(markdown, comparison_markdown(result))
    write_text(junit, comparison_junit(result))
    if figure:
        from steercurve.reporting.nightly.figure import comparison_figure
        from steercurve.reporting.style import save_figure

        save_figure(comparison_figure(result), figure)
    show(comparison_text(result))
    raise typer.Exit(result.exit_status)


def parse_tolerances(options: list[str] | None) -> dict[str, str]:
    tolerances = {}
    for option in options or []:
        name, _, value = option.rpartition("=")
        if not name:
            raise InputError(f"--tolerance {option} needs a name and a value, as in --tolerance target=15%")
        tolerances[name.strip()] = value
    return tolerances


def check_figure_path(path: Path | None) -> None:
    if path:
        from steercurve.reporting.style import figure_format

        figure_format(path)


def write_text(path: Path | None, text: str) -> None:
    if path:
        write_file(typed_path(path), text.encode())


def show(text: str) -> None:
    try:
        print(text, end="", flush=True)
    except BrokenPipeError:
        # As under `| head`. Left to typer, this would exit 1, which means "regressed".
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
