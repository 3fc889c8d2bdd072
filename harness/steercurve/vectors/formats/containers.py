"""From a file's bytes to plain data, without running anything that the file names."""

import io
import json
import pickle
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGUFReader
from safetensors import safe_open

from steercurve.errors import InputError, first_line
from steercurve.vectors.native import METADATA_KEY

LEGACY_TORCH_MAGIC = b"\x80\x02\x8a\n"
STEERING_VECTORS_CLASS = "steering_vectors.steering_vector.SteeringVector"
SAVE_PLAIN_TENSORS = "save plain torch tensors with torch.save, or an array with numpy.save"


class NativeFile:
    """Marks a file that `vectors.native` reads."""


@dataclass(frozen=True)
class Gguf:
    fields: dict[str, Any]
    tensors: dict[str, Any]


def unpack(path: Path) -> Any:
    """A `NativeFile`, a `Gguf`, an array or tensor, or a dict. The first bytes decide, since suffixes vary by tool."""
    try:
        with path.open("rb") as file:
            head = file.read(9)
        if head.startswith(b"GGUF"):
            return _unpack_gguf(path)
        if head.startswith(b"\x93NUMPY"):
            return np.load(path, allow_pickle=False)
        if head[4:] == b"\0\0\0\0{":
            return _unpack_safetensors(path)
        if head.startswith((b"PK", b"\x80")):
            return _unpack_torch(path, plain_pickle=not head.startswith((b"PK", LEGACY_TORCH_MAGIC)))
        if path.suffix.lower() in (".svec", ".json"):
            return json.loads(path.read_bytes())
    except InputError:
        raise
    except Exception as error:  # on damaged bytes these parsers raise almost any type
        raise InputError(f"cut off or damaged ({first_line(error)[:100]}); copy or save it again") from error
    if head.startswith(b"version h"):
        raise InputError("this is a Git LFS pointer, not the vector; run 'git lfs pull'")
    raise InputError("empty, damaged or not a vector file; give a .safetensors, .gguf, .pt, .npy or .svec file")


class _BoundedGgufReader(GGUFReader):
    """The library reads nothing past the end without complaint, and so loops for ever on a damaged array length."""

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
        values = super()._get(offset, dtype, count, override_order)
        if len(values) < count:
            raise EOFError("the file ends early")
        return values


def _unpack_gguf(path: Path) -> Gguf:
    reader = _BoundedGgufReader(path)
    end = reader.data_offset
    for tensor in reader.tensors:
        if not 0 <= tensor.data_offset - end < reader.alignment or tensor.data_offset % reader.alignment:
            raise ValueError(f"{tensor.name!r} is out of place")
        end = tensor.data_offset + tensor.n_bytes
    if len(reader.data) - end >= reader.alignment:
        raise ValueError("there is more data than the header lists")
    fields = {name: field.contents() for name, field in reader.fields.items()}
    return Gguf(fields, {tensor.name: tensor.data for tensor in reader.tensors})


def _unpack_safetensors(path: Path) -> Any:
    with safe_open(path, framework="numpy") as file:
        if METADATA_KEY in (file.metadata() or {}):
            return NativeFile()
        names = file.keys()
        if len(names) != 1:
            raise InputError(f"holds {len(names)} tensors, and nothing says which blocks they steer; save one alone")
        if file.get_slice(names[0]).get_dtype() != "BF16":
            return file.get_tensor(names[0])
    with safe_open(path, framework="pt") as file:  # numpy has no bfloat16
        return file.get_tensor(names[0])


class _Attributes:
    """Stands in for steering-vectors' class, so that its pickles open without that package."""


def _unpack_torch(path: Path, plain_pickle: bool) -> Any:
    if plain_pickle:
        with path.open("rb") as file:
            content = _TensorUnpickler(file).load()
    else:
        content = _load_weights(path.read_bytes())
    return vars(content) if isinstance(content, _Attributes) else content


def _load_weights(data: bytes) -> Any:
    import torch

    with torch.serialization.safe_globals([(_Attributes, STEERING_VECTORS_CLASS)]):
        if data.startswith(b"PK"):
            if damaged := zipfile.ZipFile(io.BytesIO(data)).testzip():  # torch.load skips the checksums
                raise ValueError(f"wrong checksum for {damaged!r}")
            if foreign := torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data)):
                raise _would_run_code(min(foreign))
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


class _TensorUnpickler(pickle._Unpickler):  # the C unpickler would allocate gigabytes for a damaged memo index
    """Reads what `pickle.dump` writes for tensors, which `torch.load` does not."""

    def find_class(self, module: str, name: str) -> Any:
        import torch

        # The functions are wrapped because a pickle can set attributes on whatever it is handed.
        allowed = {
            STEERING_VECTORS_CLASS: _Attributes,
            "collections.OrderedDict": OrderedDict,
            "torch._utils._rebuild_tensor_v2": lambda *parts: torch._utils._rebuild_tensor_v2(*parts),
            "torch.storage._load_from_bytes": lambda data: _load_weights(data),
        }
        if f"{module}.{name}" not in allowed:
            raise _would_run_code(f"{module}.{name}")
        return allowed[f"{module}.{name}"]


def _would_run_code(name: str) -> InputError:
    return InputError(f"opening it would run {name!r}, and a vector file may run no code; {SAVE_PLAIN_TENSORS}")
