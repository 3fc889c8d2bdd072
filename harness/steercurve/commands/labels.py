"""The command `label`."""

from pathlib import Path
from typing import Annotated

import typer

import steercurve
from steercurve.commands.studies import CacheOption, VerboseOption, show


def label(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    export: Annotated[Path | None, typer.Option(help="Write the answers as a CSV sheet to fill in.")] = None,
    source: Annotated[Path | None, typer.Option("--from", help="A data file with prompt, answer and label.")] = None,
    by: Annotated[str | None, typer.Option(help="A stronger model gives the labels: a Hub id or a folder.")] = None,
    url: Annotated[str | None, typer.Option(help="The OpenAI-compatible server on which that model runs.")] = None,
    key_env: Annotated[str | None, typer.Option(help="The environment variable that holds the server's key.")] = None,
    cache: CacheOption = True,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace tables and figures that you edited.")] = False,
    verbose: VerboseOption = False,
) -> None:
    """Say yes or no to a run's answers, to correct its judge and its verdict."""
    labelled = steercurve.label(
        run, source, export=export, by=by, url=url, key_env=key_env, cache=cache, overwrite=overwrite
    )
    if export is None:
        show(labelled, verbose)
