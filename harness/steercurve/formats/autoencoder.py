"""One feature of a sparse autoencoder (SAE) as a vector."""

import json
import os
import pickle
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from fsspec.implementations.local import LocalFileSystem
from huggingface_hub import HfFileSystem, hf_hub_download
from huggingface_hub.errors import GatedRepoError

from steercurve.core.errors import InputError, first_line
from steercurve.core.files import typed_path
from steercurve.core.vector import BareVector, Floats, SteeringVector
from steercurve.formats.autoencoder_block import IS_TRANSCODER, RESIDUAL_FORMAT, trained_block
from steercurve.formats.containers import DECODERS, SAVE_PLAIN_TENSORS, first_bytes
from steercurve.formats.vector_file import VectorFile, as_row

HUB = "hf://"
# The usual names come first, since statistics and optimisers' states lie beside them.
WEIGHTS = (r"/(sae_weights|sae|params|ae|final)\.(safetensors|npz|pt)$", r"\.(safetensors|npz|pth?)$")


def read_feature(name: str, feature: int, folder: Path, format: str | None = None) -> VectorFile:
    """`name` is a weights file or an SAE's folder: a path from `folder`, or `hf://OWNER/REPO[@REVISION]/PATH`."""
    if format not in (None, RESIDUAL_FORMAT):
        raise InputError(f"{name}: the format '{format}' doesn't apply to a 'feature'; remove it")
    on_hub = name.startswith(HUB)
    files = HfFileSystem() if on_hub else LocalFileSystem()
    # Links are not followed: their targets in the Hub's cache have lost the names that give the layer.
    place = name.removeprefix(HUB) if on_hub else os.path.abspath(folder / typed_path(name))  # noqa: PTH100
    with _explaining(name, "can't be reached ({}); check your access to it"):
        path = _weights(files, place)
        config = _configuration(files, PurePosixPath(path))
        block, reason = trained_block(config, path, is_residual=format == RESIDUAL_FORMAT)
        local = Path(_download(files, path) if on_hub else path)
    first_bytes(local, name)  # which refuses a Git LFS pointer
    with _explaining(name, "cut off or damaged ({}); download it again"):
        row = _read_row(local, feature)
    where = "no block is named, so the given layers decide" if block is None else f"block {block} ({reason})"
    note = f"feature {feature}, {where}; raw alpha 1 adds its decoder vector, of length {np.linalg.norm(row):.4g}"
    vector = BareVector(row) if block is None else SteeringVector.from_raw({block: row})
    model = config.get("model_name") or config.get("lm_name")
    hint = model.replace("gpt2-small", "gpt2") if isinstance(model, str) else None  # TransformerLens's own name
    return VectorFile(vector, "sae", note, hint)


@contextmanager
def _explaining(name: str, otherwise: str) -> Iterator[None]:
    """`otherwise` has a {} for the error's own words."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except GatedRepoError as error:
        raise InputError(f"{name} is gated; accept its terms on the Hub, then run 'hf auth login'") from error
    except pickle.UnpicklingError as error:
        raise InputError(f"{name}: damaged, or opening it would run code; {SAVE_PLAIN_TENSORS}") from error
    except Exception as error:  # the Hub's client, and parsers of damaged bytes, raise almost any type
        raise InputError(f"{name}: {otherwise.format(first_line(error)[:100])}") from error


def _weights(files: Any, place: str) -> str:
    try:
        if files.info(place)["type"] == "file":
            return place
    except FileNotFoundError as error:
        login = "" if isinstance(files, LocalFileSystem) else "; for a private repository run 'hf auth login'"
        raise InputError(f"no such file, folder or repository; check the name (looked for {place}){login}") from error
    inside: list[str] = files.find(place)
    for pattern in WEIGHTS:
        found = [path for path in inside if re.search(pattern, path)]
        if len(found) > 1:
            raise InputError(f"holds {len(found)} SAEs; name one, such as {os.path.relpath(found[0], place)}")
        if found:
            return found[0]
    raise InputError("holds no .safetensors, .npz, .pt or .pth file; give an SAE's weights or their folder")


def _configuration(files: Any, weights: PurePosixPath) -> dict[str, Any]:
    """The settings that lie beside the weights, with their sections flattened."""

    def load(file: PurePosixPath) -> dict[str, Any]:
        try:
            return {**json.loads(files.cat_file(str(file)))} if files.isfile(str(file)) else {}
        except (ValueError, TypeError) as error:
            raise InputError(f"{file} is not a JSON object ({first_line(error)}); download it again") from error

    folder = weights.parent
    config = load(folder / f"{weights.stem}_cfg.json") or load(folder / "cfg.json") or load(folder / "config.json")
    if folder.name == "checkpoints":  # Llama Scope, or dictionary_learning
        config |= load(folder.parent / "hyperparams.json") or load(folder.parent / "config.json")
    if "num_latents" in config:  # sparsify names the model once for the whole run
        config["model_name"] = load(folder.parent / "config.json").get("model")
    for section in ("metadata", "buffer", "trainer"):
        if isinstance(config.get(section), dict):
            config |= config[section]
    return config


def _download(hub: Any, path: str) -> str:
    """Into the Hub's cache, where the next feature finds it."""
    file = hub.resolve_path(path)
    return hf_hub_download(file.repo_id, file.path_in_repo, repo_type=file.repo_type, revision=file.revision)


def _read_row(path: Path, feature: int) -> Floats:
    """The files are gigabytes, so they are mapped. NumPy can't map an archive, but reads only the arrays asked for."""
    import torch
    from safetensors.torch import load_file

    if path.suffix == ".safetensors":
        return _decoder_vector(load_file(path), feature)
    if path.suffix == ".npz":
        with path.open("rb") as file, np.load(file) as archive:
            return _decoder_vector(archive, feature)
    content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    return _decoder_vector(content if isinstance(content, dict) else {}, feature)


def _decoder_vector(tensors: Mapping[str, Any], feature: int) -> Floats:
    import torch

    if "W_skip" in tensors:
        raise InputError(IS_TRANSCODER)
    name = next((name for name in DECODERS if name in tensors), None)
    if name is None:
        raise InputError(f"holds no decoder ({', '.join(DECODERS)}), only {list(tensors)[:4]}; give an SAE's weights")
    decoder = torch.as_tensor(tensors[name])
    if decoder.ndim != 2 or not decoder.is_floating_point() or decoder.itemsize < 2:
        raise InputError(
            f"{name} is {decoder.dtype} {list(decoder.shape)}, not a matrix of floats; "
            "take an unquantised one-layer SAE"
        )
    # Qwen Scope's W_dec is the others' transposed, which shows in the bias: that has the model's width.
    if name.endswith(".weight") or ("b_dec" in tensors and tensors["b_dec"].shape[-1] != decoder.shape[1]):
        decoder = decoder.T
    if not 0 <= feature < len(decoder):
        raise InputError(f"there is no feature {feature}; choose from 0 to {len(decoder) - 1}")
    row = as_row(decoder[feature], f"feature {feature}")
    if not row.any():
        raise InputError(f"feature {feature} is dead: its decoder vector is zero; choose another")
    return row
