"""`steercurve bake`."""

from pathlib import Path
from typing import Annotated

import typer

from steercurve.commands.sweep import OverwriteOption, SpecArgument
from steercurve.core.files import typed_path


def bake(
    spec: SpecArgument,
    out: Annotated[Path, typer.Option(help="The adapter's folder.")],
    layer: Annotated[
        int | None, typer.Option(help="The layer whose direction is removed, if there are several.")
    ] = None,
    strength: Annotated[float, typer.Option(help="The fraction of the direction to remove.")] = 1.0,
    overwrite: OverwriteOption = False,
) -> None:
    """Project the direction out of every block's output weights, and save that as a LoRA adapter."""
    from steercurve.spec.loading import load_spec

    checked = load_spec(spec)

    from steercurve.api import baking

    edit = baking.bake(checked, typed_path(out), layer=layer, strength=strength, overwrite=overwrite)
    typer.echo(f"Wrote {out}: a rank-{edit.rank} adapter for {len(edit.deltas)} weights.", err=True)
