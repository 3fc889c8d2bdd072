"""steercurve's own vector file: safetensors with a unit tensor `block.N` per layer and JSON metadata."""

import json
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from steercurve.core.errors import InputError, first_line
from steercurve.core.hashing import content_hash
from steercurve.core.vector import SteeringVector
from steercurve.core.writing import write_file

FORMAT_VERSION = 1
METADATA_KEY = "steercurve"
PROVENANCE = ("model", "revision", "blocks_path", "read")


def save_vector(vector: SteeringVector, path: Path) -> None:
    metadata = {
        "format_version": FORMAT_VERSION,
        "raw_norms": vector.raw_norms,
        "residual_norms": vector.residual_norms,
        **{name: getattr(vector, name) for name in PROVENANCE},
        "text_hashes": sorted(vector.text_hashes),
        "text_count": vector.text_count,
        "together": vector.together,
        "unit": vector.unit,
    }
    tensors = {f"block.{layer}": np.ascontiguousarray(unit) for layer, unit in vector.directions.items()}
    metadata["checksum"] = content_hash(json.loads(json.dumps(metadata)), tensors)  # as read: JSON's keys are text
    write_file(path, save(tensors, metadata={METADATA_KEY: json.dumps(metadata)}))


def load_vector(path: Path) -> SteeringVector:
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = json.loads(file.metadata()[METADATA_KEY])
            if metadata["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has vector format {metadata['format_version']}, and this release reads up to "
                    f"{FORMAT_VERSION}; upgrade steercurve"
                )
            tensors = {f"block.{layer}": file.get_tensor(f"block.{layer}") for layer in metadata["raw_norms"]}
            if "checksum" in metadata and metadata.pop("checksum") != content_hash(metadata, tensors):
                raise ValueError("wrong checksum")
            vector = SteeringVector(
                directions={int(layer): tensors[f"block.{layer}"] for layer in metadata["raw_norms"]},
                raw_norms={int(layer): float(norm) for layer, norm in metadata["raw_norms"].items()},
                residual_norms={int(layer): float(norm) for layer, norm in metadata["residual_norms"].items()},
                **{name: metadata[name] for name in PROVENANCE},
                text_hashes=frozenset(metadata["text_hashes"]),
                text_count=metadata.get("text_count"),
                together=metadata.get("together", False),
                unit=metadata.get("unit", "residual"),
            )
    except InputError:
        raise
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not a whole steercurve vector file ({first_line(error)}); save it again"
        ) from error
    for layer, unit in vector.directions.items():
        if not np.isclose(np.linalg.norm(unit), 1, atol=1e-3):
            raise InputError(f"{path}: block.{layer} is not a unit vector, so the file is damaged; save it again")
    return vector
