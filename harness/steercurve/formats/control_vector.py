"""The GGUF control vector of llama.cpp, repeng and EasySteer."""

from pathlib import Path

import numpy as np
from gguf import GGUFWriter

from steercurve.core.errors import InputError
from steercurve.core.vector import SteeringVector
from steercurve.formats.containers import Gguf
from steercurve.formats.vector_file import VectorFile, numbered_rows, steering_vector

ARCHITECTURE = "controlvector"
HINT_KEY = f"{ARCHITECTURE}.model_hint"
PROVENANCE_KEYS = {"model": "steercurve.model", "revision": "steercurve.revision"}


def read_gguf(content: Gguf, path: Path) -> VectorFile:
    texts = {key: value for key, value in content.fields.items() if isinstance(value, str) and value}
    if (architecture := texts.get("general.architecture")) != ARCHITECTURE:
        raise InputError(f"its GGUF architecture is {architecture!r}, not '{ARCHITECTURE}'; give a control vector")
    for name, tensor in content.tensors.items():
        if tensor.dtype.kind != "f":
            raise InputError(f"{name!r} is quantised or damaged; save the control vector in float32")
    provenance = {name: texts.get(key) for name, key in PROVENANCE_KEYS.items()}
    vector, blocks = steering_vector(numbered_rows(content.tensors, "direction."), **provenance)
    note = f"{blocks} (direction.N is block N); raw alpha is repeng's coefficient and llama.cpp's scale"
    return VectorFile(vector, "gguf", note, texts.get(HINT_KEY))


def write_gguf(vector: SteeringVector, path: Path, model_hint: str | None) -> None:
    writer = GGUFWriter(path, ARCHITECTURE)
    writer.add_string(HINT_KEY, model_hint or "unknown")  # repeng refuses a file without one
    writer.add_uint32(f"{ARCHITECTURE}.layer_count", len(vector.layers))
    for name, key in PROVENANCE_KEYS.items():
        if value := getattr(vector, name):
            writer.add_string(key, value)
    for block, unit in vector.directions.items():
        writer.add_tensor(f"direction.{block}", (vector.raw_norms[block] * unit).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
