"""Recognising a vector file's format, and reading it."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from steercurve.core.errors import InputError, suggestion
from steercurve.core.files import typed_path
from steercurve.core.layers import Layers
from steercurve.core.setting import AlphaUnit
from steercurve.core.vector import BareVector, SteeringVector
from steercurve.formats import native, readers
from steercurve.formats.autoencoder_block import RESIDUAL_FORMAT
from steercurve.formats.containers import NAME_A_FEATURE, SAVE_PLAIN_TENSORS, Gguf, NativeFile, unpack
from steercurve.formats.control_vector import read_gguf
from steercurve.formats.lm_eval import read_lm_eval
from steercurve.formats.vector_file import VectorFile, is_tensor

SVEC_FORMATS = ("svec", "svec-input", "svec-output")
READERS: dict[str, Callable[[Any, Path], VectorFile]] = {
    "tensor": readers.read_tensor,
    "caa": readers.read_caa,
    "gguf": read_gguf,
    "lm-eval": read_lm_eval,
    "steering-vectors": readers.read_steering_vectors,
    "persona": partial(readers.read_rows, format="persona", first_block=-1, positions="response"),
    "blocks": partial(readers.read_rows, format="blocks", first_block=0, positions="all"),
    "refusal-direction": readers.read_refusal_direction,
    **{name: partial(readers.read_svec, format=name) for name in SVEC_FORMATS},
}
FORMATS = ("steercurve", *READERS)
WITH_STRENGTH = ("gguf", "lm-eval")  # their tools apply them as they are stored, so that alpha 1 means that
ONE_LAYER_AT_A_TIME = ("persona", "blocks", *SVEC_FORMATS)  # they hold every layer, of which their tools steer a few


def read_vector(path: Path, format: str | None = None) -> VectorFile:
    """Read a vector file. `format` is needed only where the file itself leaves a doubt."""
    if format == RESIDUAL_FORMAT:
        raise InputError(f"{path}: the format '{format}' is a sparse autoencoder's; {NAME_A_FEATURE}")
    if format is not None and format not in FORMATS:
        raise InputError(f"{path}: unknown format '{format}'; {suggestion(format, FORMATS)}")
    if path.is_dir():
        raise InputError(f"{path} is a folder; give a vector file's path, or for a sparse autoencoder {NAME_A_FEATURE}")
    if not path.is_file():
        raise InputError(f"{path} does not exist; give a vector file's path")
    content = unpack(path)
    try:
        fitting = _fitting_formats(content)
        if format is not None and format not in fitting:
            raise InputError(f"not a {format} file; leave the format out, or choose from {', '.join(fitting)}")
        format = format or (_tensor_format(content, path) if is_tensor(content) else fitting[0])
        if format in READERS:
            return READERS[format](content, path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    vector = native.load_vector(path)
    if not vector.layers or not all(0 <= norm < math.inf for norm in vector.raw_norms.values()):
        raise InputError(f"{path}: its raw norms are not lengths, so the file is damaged; save it again")
    note = f"{Layers(vector.layers)}; raw alpha 1 adds the vector at its stored length"
    return VectorFile(vector, "steercurve", note, vector.model)


def load_vector(path: str | Path, format: str | None = None) -> SteeringVector | BareVector:
    """The vector in a file of any known format. A `BareVector` names no block: place it with `.at(layers)`."""
    file = read_vector(typed_path(path), format)
    if file.clamp:
        raise InputError(f"{path} clamps its direction, which adding a vector can't reproduce; sweep the file instead")
    if isinstance(file.vector, BareVector):
        return file.vector
    together = file.vector.together and file.format not in ONE_LAYER_AT_A_TIME
    unit: AlphaUnit = "raw" if file.format in WITH_STRENGTH else file.vector.unit
    return replace(file.vector, together=together, unit=unit, positions=file.positions)


def _fitting_formats(content: Any) -> tuple[str, ...]:
    if isinstance(content, NativeFile):
        return ("steercurve",)
    if isinstance(content, Gguf):
        return ("gguf",)
    if is_tensor(content):
        return ("tensor", "caa", "refusal-direction", "persona", "blocks")
    if isinstance(content, dict) and content:
        if "directions" in content:
            return SVEC_FORMATS
        if "layer_activations" in content or all(type(key) is int for key in content):
            return ("steering-vectors",)
        if all(isinstance(entry, dict) and "steering_vector" in entry for entry in content.values()):
            return ("lm-eval",)
    keys = f" with the keys {[str(key) for key in content][:4]}" if isinstance(content, dict) else ""
    raise InputError(f"holds a {type(content).__name__}{keys}, which is no known vector format; {SAVE_PLAIN_TENSORS}")


def _tensor_format(tensor: Any, path: Path) -> str:
    if len(tensor.shape) == 2 and tensor.shape[0] > 1:
        raise InputError(
            f"a {list(tensor.shape)} tensor doesn't say what its rows are; set format to persona (row 0 is the "
            "embeddings) or blocks (row 0 is block 0), or save the one row you want"
        )
    if readers.CAA_NAME.fullmatch(path.stem):
        return "caa"
    if path.stem == "direction" and path.with_name(readers.REFUSAL_METADATA).exists():
        return "refusal-direction"
    return "tensor"
