"""`steercurve convert`."""

import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from steercurve.core.errors import InputError
from steercurve.core.files import typed_path


def convert(
    source: Annotated[Path, typer.Argument(help="A vector file, or a run folder for its recommended setting.")],
    to: Annotated[str, typer.Option(help="gguf (llama.cpp, repeng) or lm-eval.")],
    out: Annotated[Path, typer.Option(help="The file to write.")],
    format: Annotated[str | None, typer.Option(help="The source's format, where the file leaves it in doubt.")] = None,
    layers: Annotated[str | None, typer.Option(help="Blocks to steer together, as in 15 or 3,4 or 10-20.")] = None,
    alpha: Annotated[float | None, typer.Option(help="A file's multiplier, or an alpha that the run measured.")] = None,
    hook_path: Annotated[str | None, typer.Option(help="lm-eval's name for the blocks, such as layers or h.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing file.")] = False,
) -> None:
    """Write a vector for llama.cpp, repeng or lm-eval, with its strength baked in."""
    from steercurve.api import converting

    blocks = None if layers is None else _parse_blocks(layers)
    written = converting.convert(
        typed_path(source),
        to,
        typed_path(out),
        format=format,
        layers=blocks,
        alpha=alpha,
        hook_path=hook_path,
        overwrite=overwrite,
    )
    print(written, file=sys.stderr)


def _parse_blocks(text: str) -> list[int]:
    blocks: set[int] = set()
    for part in re.split("[,+]", text):
        ends = re.fullmatch(r"\s*(\d{1,4})(?:-(\d{1,4}))?\s*", part)
        if not ends or not (span := range(int(ends[1]), int(ends[2] or ends[1]) + 1)):
            raise InputError(f"--layers '{text}' is not a list of blocks from 0 up; write it as 15 or 3,4 or 10-20")
        blocks.update(span)
    return sorted(blocks)
