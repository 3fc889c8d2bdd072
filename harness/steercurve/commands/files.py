"""The commands on vector files and finished runs, and what there is to start from."""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

import steercurve
from steercurve.core.errors import InputError


def report(
    runs: Annotated[list[Path], typer.Argument(help="Finished run folders. Several are overlaid.")],
    out: Annotated[
        Path | None, typer.Option(help="The folder to write. Default: RUN/report, or ./report for several runs.")
    ] = None,
    format: Annotated[list[str] | None, typer.Option(help="png, svg or pdf; repeatable. Default: all.")] = None,
    columns: Annotated[list[int] | None, typer.Option(help="Figures 1 or 2 columns wide. Default: both.")] = None,
    title: Annotated[str | None, typer.Option(help='Of every figure and the page. "" for figures with none.')] = None,
    label: Annotated[list[str] | None, typer.Option(help="A run's name in legends and tables; once for each.")] = None,
    layer: Annotated[
        list[str] | None, typer.Option(help="The layer to show; once, or once for each run. Default: the verdict's.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that a report didn't write.")] = False,
) -> None:
    """Redraw figures, tables and the HTML page from finished runs, with no model."""
    from steercurve.reporting.style import FIGURE_FORMATS

    formats, widths = format or FIGURE_FORMATS, columns or (1, 2)
    written = steercurve.report(
        runs, out, formats=formats, columns=widths, title=title, labels=label, layer=layer or None, overwrite=overwrite
    )
    typer.echo(f"Wrote {len(written)} files; open {written[0].with_name('report.html')}", err=True)


def inspect(
    file: Annotated[Path, typer.Argument(help="A vector file, or a run folder.")],
    format: Annotated[str | None, typer.Option(help="Needed only where the file leaves it in doubt.")] = None,
) -> None:
    """Show what a vector file holds: layers, width, norms and provenance."""
    print(steercurve.inspect(file, format))


def convert(
    source: Annotated[Path, typer.Argument(help="A vector file, or a run folder for its recommended setting.")],
    to: Annotated[str, typer.Option(help="checkpoint (a model's folder), gguf (llama.cpp, repeng) or lm-eval.")],
    out: Annotated[Path, typer.Option(help="The file to write, or a checkpoint's folder.")],
    format: Annotated[str | None, typer.Option(help="The source's format, where the file leaves it in doubt.")] = None,
    layers: Annotated[str | None, typer.Option(help="Blocks to steer together, as in 15 or 3,4 or 10-20.")] = None,
    alpha: Annotated[float | None, typer.Option(help="A file's multiplier, or any alpha in a run's unit.")] = None,
    hook_path: Annotated[str | None, typer.Option(help="lm-eval's name for the blocks, such as layers or h.")] = None,
    model: Annotated[str | None, typer.Option(help="A checkpoint's model. Default: the run's.")] = None,
    trust_remote_code: Annotated[bool, typer.Option("--trust-remote-code", help="Run a model's own code.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing file or checkpoint.")] = False,
) -> None:
    """Write a steered model that servers load, or a vector for llama.cpp, repeng or lm-eval, at one strength."""
    blocks = None if layers is None else _parse_blocks(layers)
    written = steercurve.convert(
        source,
        to,
        out,
        format=format,
        layers=blocks,
        alpha=alpha,
        hook_path=hook_path,
        model=model,
        trust_remote_code=trust_remote_code,
        overwrite=overwrite,
    )
    typer.echo(written, err=True)


def _parse_blocks(text: str) -> list[int]:
    blocks: set[int] = set()
    for part in re.split("[,+]", text):
        ends = re.fullmatch(r"\s*(\d{1,4})(?:-(\d{1,4}))?\s*", part)
        if not ends or not (span := range(int(ends[1]), int(ends[2] or ends[1]) + 1)):
            raise InputError(f"--layers '{text}' is not a list of blocks from 0 up; write it as 15 or 3,4 or 10-20")
        blocks.update(span)
    return sorted(blocks)


def init(folder: Annotated[Path, typer.Argument(help="Where to write.")] = Path()) -> None:
    """Write a commented sweep file with sample data."""
    names = ", ".join(path.name for path in steercurve.init(folder))
    command = shlex.join(["steercurve", "sweep", str(folder / "sweep.yaml"), "--out", str(folder / "runs" / "first")])
    typer.echo(f"Wrote {names}. Next: {command}", err=True)


def list_library() -> None:
    """Show the built-in behaviours, capability sets and probes."""
    from steercurve.spec.library import built_in, find_entry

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
            kinds = ", ".join(str(spec.kind) for spec in entry.contents.evals)
            table.add_row(f"  {entry.name}", kinds, entry.contents.description)
    Console().print(table)
