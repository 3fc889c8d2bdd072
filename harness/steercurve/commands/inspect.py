"""`steercurve inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from steercurve.core.files import typed_path


def inspect(
    file: Annotated[Path, typer.Argument(help="A vector file, or a run folder.")],
    format: Annotated[str | None, typer.Option(help="Needed only where the file leaves it in doubt.")] = None,
) -> None:
    """Show what a vector file holds: layers, width, norms and provenance."""
    from steercurve.api import inspecting

    print(inspecting.inspect(typed_path(file), format))
