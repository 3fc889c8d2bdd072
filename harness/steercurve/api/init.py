"""Two ways to begin: a finished study to watch, and a sweep file to edit."""

import shutil
from pathlib import Path

from steercurve.core.errors import InputError
from steercurve.core.files import typed_path

DEMO_SPEC = Path(__file__).parent / "starters" / "demo.yaml"
SAMPLE = Path(__file__).parent / "starters" / "sample"


def init(folder: str | Path = ".") -> list[Path]:
    """Write a commented sweep file and its sample data, and return their paths."""
    folder = typed_path(folder)
    copies = {source: folder / source.name for source in sorted(SAMPLE.iterdir())}
    if folder.is_file():
        raise InputError(f"{folder} is a file; give a folder")
    for copy in copies.values():
        if copy.exists():
            raise InputError(f"{copy} exists, so nothing was written; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    return [shutil.copyfile(source, copy) for source, copy in copies.items()]
