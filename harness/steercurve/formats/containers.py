"""From a file's bytes to plain data, without running anything that the file names."""

import io
import json
import pickle
import stat
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGUFReader
from safetensors import safe_open

from steercurve.core.errors import InputError, first_line
from steercurve.core.text_files import opened_bytes
from steercurve.formats import pickled_numpy
from steercurve.formats.native import METADATA_KEY

LEGACY_TORCH_MAGIC = b"\x80\x02\x8a\n"
STEERING_VECTORS_CLASS = "steering_vectors.steering_vector.SteeringVector"
SAVE_PLAIN_TENSORS = "save plain torch tensors with torch.save, or an array with numpy.save"
DECODERS = ("W_dec", "w_dec", "decoder.weight", "decoder_linear.weight")  # of sparse autoencoders
NAME_A_FEATURE = "name one of its features in a sweep file, as in vector: {file: PATH, feature: N}"


class NativeFile:
    """Marks a file that `formats.native` reads."""


@dataclass(frozen=True)
class Gguf:
    fields: dict[str, Any]
    tensors: dict[str, Any]


def first_bytes(path: Path, name: str) -> bytes:
    """Enough to tell the containers apart. `name` is for messages."""
    with opened_bytes(path, name) as file:
        return file.read(9)


def unpack(path: Path) -> Any:
    """A `NativeFile`, a `Gguf`, an array or tensor, or a dict."""
    head = first_bytes(path, str(path))
    try:
        return _unpack(path, head)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}: not valid JSON at line {error.lineno} ({error.msg}); correct it, or save it again"
        ) from error
    except Exception as error:  # on damaged bytes these parsers raise almost any type
        raise InputError(f"{path}: cut off or damaged ({first_line(error)[:100]}); copy or save it again") from error


def _unpack(path: Path, head: bytes) -> Any:
    """The first bytes decide, since suffixes vary by tool."""
    if head.startswith(b"GGUF"):
        return _unpack_gguf(path)
    if head.startswith(b"\x93NUMPY"):
        return np.load(path, allow_pickle=False)
    if head[4:] == b"\0\0\0\0{":
        return _unpack_safetensors(path)
    if head.startswith(b"PK") and (array := _unpack_npz(path)) is not None:
        return array
    if head.startswith((b"PK", b"\x80")):
        return _unpack_torch(path, plain_pickle=not head.startswith((b"PK", LEGACY_TORCH_MAGIC)))
    if path.suffix.lower() in (".svec", ".json"):
        return json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    raise InputError("empty, damaged or not a vector file; give a .safetensors, .gguf, .pt, .npy, .npz or .svec file")


def _without_repeats(entries: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [key for key, count in Counter(key for key, _ in entries).items() if count > 1]:
        raise InputError(f"the key {repeated[0]!r} is there twice; keep one")
    return dict(entries)


def _refuse_autoencoder(names: Iterable[Any]) -> None:
    if any(name in DECODERS for name in names):
        raise InputError(f"this is a sparse autoencoder; {NAME_A_FEATURE}")


def _only(names: list[str]) -> str:
    _refuse_autoencoder(names)
    if len(names) != 1:
        raise InputError(f"holds {len(names)} tensors, and nothing says which blocks they steer; save one alone")
    return names[0]


def _unpack_npz(path: Path) -> Any:
    """None if the archive is not NumPy's."""
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        is_numpys = all(name.endswith(".npy") for name in archive.zip.namelist())
        return archive[_only(archive.files)] if is_numpys else None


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
        metadata = file.metadata() or {}
        # With its key damaged, our file of one block would pass for a bare tensor, at the wrong length.
        if METADATA_KEY in metadata or any('"raw_norms"' in value for value in metadata.values()):
            return NativeFile()
        name = _only(file.keys())
        if file.get_slice(name).get_dtype() != "BF16":
            return file.get_tensor(name)
    with safe_open(path, framework="pt") as file:  # numpy has no bfloat16
        return file.get_tensor(name)


class _Attributes:
    """Stands in for steering-vectors' class, so that its pickles open without that package."""


def _unpack_torch(path: Path, plain_pickle: bool) -> Any:
    if plain_pickle:
        with path.open("rb") as file:
            content = _TensorUnpickler(file).load()
    else:
        content = _load_weights(path.read_bytes())
    if isinstance(content, dict):
        _refuse_autoencoder(content)
    return vars(content) if isinstance(content, _Attributes) else content


def _check_archive(archive: zipfile.ZipFile) -> None:
    """torch.load skips the checksums, and fills a tensor that is flagged as a folder with stray memory."""
    if damaged := archive.testzip():
        raise ValueError(f"wrong checksum for {damaged!r}")
    for entry in archive.infolist():
        if entry.file_size and entry.external_attr & stat.FILE_ATTRIBUTE_DIRECTORY:
            raise ValueError(f"{entry.filename!r} is flagged as a folder")


def _load_weights(data: bytes) -> Any:
    import torch

    stand_ins = {STEERING_VECTORS_CLASS: _Attributes, **pickled_numpy.stand_ins()}
    with torch.serialization.safe_globals([(stand_in, name) for name, stand_in in stand_ins.items()]):
        if data.startswith(b"PK"):
            _check_archive(zipfile.ZipFile(io.BytesIO(data)))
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
            "_codecs.encode": lambda text, _: text.encode("latin-1"),  # how protocol 2 spells bytes
            **pickled_numpy.stand_ins(),
        }
        if f"{module}.{name}" not in allowed:
            raise _would_run_code(f"{module}.{name}")
        return allowed[f"{module}.{name}"]


def _would_run_code(name: str) -> InputError:
    return InputError(f"opening it would run {name!r}, and a vector file may run no code; {SAVE_PLAIN_TENSORS}")
