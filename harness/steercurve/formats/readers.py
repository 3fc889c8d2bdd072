"""The formats that are only read. Each reader turns its tool's layer numbers into blocks whose output is steered."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from steercurve.core.errors import InputError, first_line
from steercurve.core.setting import Positions
from steercurve.core.vector import BareVector
from steercurve.formats.containers import unpack
from steercurve.formats.vector_file import VectorFile, as_array, as_row, numbered_rows, steering_vector

CAA_NAME = re.compile(r"vec_layer_([0-9]+)(?:_(.+))?")
REFUSAL_METADATA = "direction_metadata.json"


def read_tensor(tensor: Any, path: Path) -> VectorFile:
    row = as_row(tensor, "the tensor")
    if not row.any():
        raise InputError("the vector is zero, so it has no direction; use another")
    note = f"no block is named, so the given layers decide; raw alpha 1 adds its length, {np.linalg.norm(row):.4g}"
    return VectorFile(BareVector(row), "tensor", note)


def read_caa(tensor: Any, path: Path) -> VectorFile:
    if not (name := CAA_NAME.fullmatch(path.stem)):
        raise InputError("CAA keeps the layer in the name vec_layer_N_MODEL.pt; restore that, or use format tensor")
    vector, blocks = steering_vector({int(name[1]): as_row(tensor, "the tensor")})
    note = f"{blocks} (from the file's name); raw alpha is CAA's multiplier"
    return VectorFile(vector, "caa", note, name[2], positions="response")


def read_refusal_direction(tensor: Any, path: Path) -> VectorFile:
    try:
        layer = unpack(path.with_name(REFUSAL_METADATA))["layer"]
        if not (whole := re.fullmatch(r"([0-9]{1,6})(\.0)?", str(layer))):
            raise ValueError(f"layer is {layer!r}")
        layer = int(whole[1])
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"no 'layer' number in {REFUSAL_METADATA} beside it ({first_line(error)}); restore it, or use format tensor"
        ) from error
    vector, blocks = steering_vector({layer - 1: as_row(tensor, "the tensor")})
    note = f"{blocks} (its layer {layer} is that block's input); raw alpha is the activation-addition coefficient"
    return VectorFile(vector, "refusal-direction", note)


def read_rows(tensor: Any, path: Path, format: str, first_block: int, positions: Positions) -> VectorFile:
    rows = as_array(tensor, "the tensor")
    if rows.ndim != 2:
        raise InputError(f"format {format} is a [layers, width] tensor, not {list(rows.shape)}; leave 'format' out")
    vector, blocks = steering_vector(dict(enumerate(rows, first_block)))
    rule = "row N is block N - 1" if first_block else "row N is block N"
    return VectorFile(vector, format, f"{blocks} ({rule}); raw alpha multiplies the row as stored", positions=positions)


def read_steering_vectors(content: dict[Any, Any], path: Path) -> VectorFile:
    if (layer_type := str(content.get("layer_type", "decoder_block"))) != "decoder_block":
        raise InputError(f"its layer_type is {layer_type!r}; steercurve steers blocks, so train it on decoder_block")
    vector, blocks = steering_vector(numbered_rows(content.get("layer_activations", content)))
    note = f"{blocks} (layer N is block N); raw alpha is steering-vectors' multiplier"
    return VectorFile(vector, "steering-vectors", note)


def read_svec(content: dict[str, Any], path: Path, format: str) -> VectorFile:
    rows = numbered_rows(content["directions"])
    # activation-steering saves its directions as [H]. AISteer360 saves [1][H], whichever of its methods made them.
    if format == "svec" and any(np.ndim(direction) > 1 for direction in content["directions"].values()):
        raise InputError(
            "this looks like an AISteer360 file, which doesn't say where it is added; set format to svec-input or "
            "svec-output: the first for its CAST (a block's input), and the second for its CAA (a block's output)"
        )
    at_output = format == "svec-output"
    vector, blocks = steering_vector({layer if at_output else layer - 1: row for layer, row in rows.items()})
    rule = "N, as in AISteer360's CAA" if at_output else "N - 1, as conditional steering adds at the input"
    note = f"{blocks} (layer N is block {rule}); raw alpha is the tool's strength"
    hint = content.get("model_type")
    positions: Positions = "response" if at_output else "all"
    return VectorFile(vector, format, note, hint if isinstance(hint, str) else None, positions=positions)
