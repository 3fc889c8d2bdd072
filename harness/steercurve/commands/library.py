"""`steercurve init` and `list`: what there is to start from."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

import steercurve
from steercurve.spec.library import built_in, find_entry


def init(folder: Annotated[Path, typer.Argument(help="Where to write.")] = Path()) -> None:
    """Write a commented sweep file with sample data."""
    names = ", ".join(path.name for path in steercurve.init(folder))
    command = shlex.join(["steercurve", "sweep", str(folder / "sweep.yaml"), "--out", str(folder / "runs" / "first")])
    typer.echo(f"Wrote {names}. Next: {command}", err=True)


def list_library() -> None:
    """Show the built-in behaviours, capability sets and probes."""
    evals = [find_entry(name, Path()) for name in built_in("evals")]
    sections = {
        "Behaviours": [entry for entry in evals if entry.contents.pairs],
        "Capability sets": [entry for entry in evals if not entry.contents.pairs],
        "Probes": [find_entry(name, Path(), prefer="probes") for name in built_in("probes")],
    }
    table = Table("Name", "Kinds", "Description", box=None)
    for title, entries in sections.items():
        table.add_row(f"\n[bold]{title}")
        for entry in entries:
            kinds = ", ".join(str(one.kind) for one in entry.contents.evals)
            table.add_row(f"  {entry.name}", kinds, entry.contents.description)
    Console().print(table)
