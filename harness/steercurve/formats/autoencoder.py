"""One feature of a sparse autoencoder (SAE) as a vector. The files are gigabytes, so only its numbers are read."""

import json
import os
import pickle
import re
import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import numpy as np
from fsspec.implementations.local import LocalFileSystem
from huggingface_hub import HfFileSystem
from huggingface_hub.errors import GatedRepoError

from steercurve.core.errors import InputError, first_line
from steercurve.core.files import typed_path
from steercurve.core.vector import BareVector, Floats, SteeringVector
from steercurve.formats.containers import SAVE_PLAIN_TENSORS
from steercurve.formats.tensors import as_row
from steercurve.formats.vector_file import VectorFile

DECODERS = ("W_dec", "w_dec", "decoder.weight", "decoder_linear.weight")
FLOATS = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
# The usual names come first, since statistics and optimisers' states lie beside them.
WEIGHTS = (r"/(sae_weights|sae|params|ae|final)\.(safetensors|npz|pt)$", r"\.(safetensors|npz|pth?)$")
HOOK_KEYS = ("hook_name", "hook_point", "hook_point_in", "hf_hook_point_in", "submodule_name")
TARGET_KEYS = ("hook_name_out", "hook_point_out", "hf_hook_point_out")
HOOKS_IN_PATHS = (
    r"(gemma-scope-\w+-\w+-(?:mlp|att|transcoders))\b.*/params\.npz$",
    r"/(layer_\d+|embedding)/(?:width_[^/]+/(?:[^/]+/)?)?params\.npz$",  # Gemma Scope
    r"/(\w+/layer_\d+)_width_[^/]+/params[^/]+$",  # Gemma Scope 2
    r"/((?:\w+\.)*(?:(?:layers|h|blocks)\.\d+[\w.]*|embed_tokens|embed_in|wte))(?:/seed\d+)?/[^/]+$",  # sparsify
    r"/(layer\d+)\.sae\.pt$",  # Qwen Scope
    r"-SAE-(l\d+)\.pth?$",  # Goodfire
)
BLOCK_HOOK = re.compile(
    r"(?:(?:\w+\.)*(?:layers|h|blocks)\.|(?:resid_post(?:_all)?[_/])?layer_?|l)(?P<layer>\d+)"
    r"(?:\.hook_resid_post|\.hook_out|\.output|(?P<input>\.hook_resid_pre|\.hook_in))?"
)
USE_RESIDUAL = "steercurve steers blocks' outputs, so take an SAE of the residual stream after a block"


class Stored(NamedTuple):
    """Where a tensor's numbers lie."""

    file: IO[bytes]
    start: int  # bytes
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # numbers


def read_feature(name: str, feature: int, folder: Path) -> VectorFile:
    """`name` is a weights file or an SAE's folder: a path from `folder`, or `hf://OWNER/REPO[@REVISION]/PATH`."""
    on_hub = name.startswith("hf://")
    files = HfFileSystem() if on_hub else LocalFileSystem()
    # Links are not followed: their targets in the Hub's cache have lost the names that give the layer.
    place = name.removeprefix("hf://") if on_hub else os.path.abspath(folder / typed_path(name))  # noqa: PTH100
    try:
        path = _weights(files, place)
        config = _configuration(files, path)
        block, reason = _block(config, path)
        with files.open(path, "rb") as file:
            row = _decoder_vector(dict(_tensors(file)), feature)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except GatedRepoError as error:
        raise InputError(f"{name} is gated; accept its terms on the Hub, then run 'hf auth login'") from error
    except pickle.UnpicklingError as error:
        raise InputError(f"{name}: damaged, or opening it would run code; {SAVE_PLAIN_TENSORS}") from error
    except Exception as error:  # on damaged bytes these parsers raise almost any type
        raise InputError(f"{name}: cut off or damaged ({first_line(error)[:100]}); download it again") from error
    where = "no block is named, so the given layers decide" if block is None else f"block {block} ({reason})"
    note = f"feature {feature}, {where}; raw alpha 1 adds its decoder vector, of length {np.linalg.norm(row):.4g}"
    vector = BareVector(row) if block is None else SteeringVector.from_raw({block: row})
    model = config.get("model_name") or config.get("lm_name")
    hint = model.replace("gpt2-small", "gpt2") if isinstance(model, str) else None  # TransformerLens's own name
    return VectorFile(vector, "sae", note, hint)


def _weights(files: Any, place: str) -> str:
    try:
        if files.info(place)["type"] == "file":
            return place
        inside: list[str] = files.find(place)
    except FileNotFoundError as error:
        login = "; for a private repository run 'hf auth login'" * (not isinstance(files, LocalFileSystem))
        raise InputError(f"no such file, folder or repository; check the name (looked for {place}){login}") from error
    except Exception as error:  # the Hub's client raises its HTTP library's errors
        raise InputError(f"can't be reached ({first_line(error)[:100]}); check your access to it") from error
    for pattern in WEIGHTS:
        if len(found := [path for path in inside if re.search(pattern, path)]) > 1:
            raise InputError(f"holds {len(found)} SAEs; name one, such as {os.path.relpath(found[0], place)}")
        if found:
            return found[0]
    raise InputError("holds no .safetensors, .npz, .pt or .pth file; give an SAE's weights or their folder")


def _configuration(files: Any, path: str) -> dict[str, Any]:
    def load(file: PurePosixPath) -> dict[str, Any]:
        try:
            return {**json.loads(files.cat_file(str(file)))} if files.isfile(str(file)) else {}
        except (ValueError, TypeError) as error:
            raise InputError(f"{file} is not a JSON object ({first_line(error)}); download it again") from error

    folder = PurePosixPath(path).parent
    config = load(folder / "cfg.json") or load(folder / "config.json")
    if folder.name == "checkpoints":  # Llama Scope
        config |= load(folder.parent / "hyperparams.json")
    if "num_latents" in config:  # sparsify names the model once for the whole run
        config["model_name"] = load(folder.parent / "config.json").get("model")
    return config | (config.get("metadata") or {}) | (config.get("trainer") or {})


def _block(config: dict[str, Any], path: str) -> tuple[int | None, str]:
    """The block whose output the SAE reconstructs, and what says so."""
    named = [str(config[key]) for key in HOOK_KEYS if config.get(key)]
    hooks = named or [match[1] for pattern in HOOKS_IN_PATHS if (match := re.search(pattern, path))]
    kind = f"{config.get('architecture')} {config.get('type')} {hooks}"
    if config.get("transcode") or "transcoder" in kind or {config.get(key) for key in TARGET_KEYS} - {None, *hooks}:
        raise InputError(f"this is a transcoder, which predicts one place from another; {USE_RESIDUAL}")
    if config.get("normalize_activations") == "covariance_whitening":  # sae-lens's other scalings change only lengths
        raise InputError("its decoder is in whitened coordinates; take the SAE that sae-lens saves when training ends")
    if not hooks:
        return None, ""
    match = BLOCK_HOOK.fullmatch(hook := hooks[0])
    if match and (block := int(match["layer"]) - bool(match["input"])) >= 0:
        return block, f"its {'configuration' if named else 'path'} says {hook}"
    what = "the embeddings" if match or re.search("embed|wte", hook) else "no block's output"
    raise InputError(f"it was trained on {hook}, which is {what}; {USE_RESIDUAL}")


def _tensors(file: IO[bytes]) -> Iterator[tuple[str, Stored]]:
    """From the headers alone: the libraries' own partial reads need a local file."""
    head = file.read(9)
    if head.startswith(b"version h"):
        raise InputError("this is a Git LFS pointer, not the file itself; run 'git lfs pull'")
    if head[4:] == b"\0\0\0\0{":
        start = 8 + int.from_bytes(head[:8], "little")
        header = json.loads(b"{" + file.read(start - 9))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            (first, end), shape = entry["data_offsets"], tuple(entry["shape"])
            if start + end > file.seek(0, os.SEEK_END):
                raise EOFError("the file ends early")
            yield name, Stored(file, start + first, FLOATS.get(entry["dtype"], entry["dtype"]), shape, (*shape[1:], 1))
    elif not head.startswith(b"PK"):
        raise InputError("empty, damaged or not an SAE's weights; give a .safetensors, .npz, .pt or .pth file")
    elif all(name.endswith(".npy") for name in zipfile.ZipFile(file).namelist()):
        archive = zipfile.ZipFile(file)
        for member in archive.infolist():
            if member.compress_type == zipfile.ZIP_STORED:  # zipfile seeks by reading all that comes before
                file.seek(member.header_offset + 26)
                file.seek(sum(struct.unpack("<HH", file.read(4))), os.SEEK_CUR)  # past its name and extra field
            source = file if member.compress_type == zipfile.ZIP_STORED else archive.open(member)
            np.lib.format.read_magic(source)
            shape, by_column, dtype = np.lib.format.read_array_header_1_0(source)
            strides = (1, *shape[:1]) if by_column else (*shape[1:], 1)
            yield member.filename.removesuffix(".npy"), Stored(source, source.tell(), str(dtype), shape, strides)
    else:
        import torch

        file.seek(0)
        content = torch.load(file, map_location="meta", weights_only=True)  # reads no numbers, and notes their places
        for name, tensor in content.items() if isinstance(content, dict) else ():
            if torch.is_tensor(tensor):
                start = vars(tensor.untyped_storage())["_checkpoint_offset"] + tensor.storage_offset() * tensor.itemsize
                yield name, Stored(file, start, str(tensor.dtype).removeprefix("torch."), tensor.shape, tensor.stride())


def _decoder_vector(tensors: dict[str, Stored], feature: int) -> Floats:
    if not (name := next((name for name in DECODERS if name in tensors), None)):
        raise InputError(f"holds no decoder ({', '.join(DECODERS)}), only {list(tensors)[:4]}; give an SAE's weights")
    file, start, dtype, shape, strides = tensors[name]
    if len(shape) != 2 or dtype not in FLOATS.values():
        raise InputError(f"{name} is {dtype} {list(shape)}, not a matrix of floats; take an unquantised one-layer SAE")
    # Qwen Scope's W_dec is the others' transposed, which shows in the bias: that has the model's width.
    by_column = name.endswith(".weight") or ("b_dec" in tensors and tensors["b_dec"].shape[-1] != shape[1])
    (count, width), (between, within) = (pair[::-1] if by_column else pair for pair in (shape, strides))
    if not 0 <= feature < count:
        raise InputError(f"there is no feature {feature}; choose from 0 to {count - 1}")
    size, padding = (2, b"\0\0") if dtype == "bfloat16" else (np.dtype(dtype).itemsize, b"")  # a float32's upper half
    numbers = []
    for index in range(width):
        file.seek(start + (feature * between + index * within) * size)
        numbers.append(padding + file.read(size))
    row = as_row(np.frombuffer(b"".join(numbers), "float32" if padding else dtype, width), f"feature {feature}")
    if not row.any():
        raise InputError(f"feature {feature} is dead: its decoder vector is zero; choose another")
    return row
