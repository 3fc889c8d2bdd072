"""What a vector file holds, without a model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from steercurve.core.files import typed_path
from steercurve.core.layers import Layers
from steercurve.core.vector import BareVector, SteeringVector
from steercurve.formats.read import read_vector
from steercurve.formats.vector_file import VectorFile
from steercurve.reporting.escaping import one_line


@dataclass(frozen=True, repr=False)
class Inspection:
    """A file as it was read. It prints as a short table."""

    path: Path
    file: VectorFile

    def __repr__(self) -> str:
        vector = self.file.vector
        facts = {"file": self.path, "format": self.file.format, "read as": self.file.note}
        if isinstance(vector, BareVector):
            return _listed(facts | {"width": len(vector.values), "norm": f"{np.linalg.norm(vector.values):.6g}"})
        facts |= {
            "layers": f"{len(vector.layers)} ({Layers(vector.layers)})",
            "width": vector.width,
            "action": "clamp" if self.file.clamp else None,
            "positions": None if self.file.positions == "all" else self.file.positions,
            "model": vector.model or self.file.model_hint or "not recorded",
            "revision": vector.revision,
            "read rule": vector.read,
            "built from": f"{vector.text_count} texts" if vector.text_count else None,
        }
        return f"{_listed(facts)}\n\n{_norms(vector)}"


def inspect(path: str | Path, format: str | None = None) -> Inspection:
    """The layers, width, norms and provenance of a vector file, or of a run folder's vector."""
    path = typed_path(path)
    if (path / "vector.safetensors").is_file():
        path /= "vector.safetensors"
    return Inspection(path, read_vector(path, format))


def _listed(facts: dict[str, object]) -> str:
    return "\n".join(f"{name:<12}{one_line(str(fact))}" for name, fact in facts.items() if fact is not None)


def _norms(vector: SteeringVector) -> str:
    lines = [f"block{'raw norm':>12}" + (f"{'residual norm':>16}" if vector.residual_norms else "")]
    for block in vector.layers:
        residual = f"{vector.residual_norms[block]:>16.6g}" if block in vector.residual_norms else ""
        lines.append(f"{block:>5}{vector.raw_norms[block]:>12.6g}{residual}")
    return "\n".join(lines)
