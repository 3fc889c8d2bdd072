"""Low-rank edits of weights, saved as a LoRA adapter. It needs numpy and no model.

Every weight here is [out, in], as `nn.Linear` keeps it. GPT-2's `Conv1D` keeps [in, out]: pass `weight.T`.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from more_itertools import map_reduce
from numpy.typing import ArrayLike
from safetensors.numpy import save

from steercurve.core.errors import InputError
from steercurve.core.files import replacing, typed_path
from steercurve.core.vector import Floats

WEIGHTS_FILE, CONFIG_FILE = "adapter_model.safetensors", "adapter_config.json"


@dataclass(frozen=True, eq=False)
class LowRankDelta:
    """W = W0 + B @ A for the module at a dotted path, such as "model.layers.3.mlp.down_proj"."""

    module: str
    A: Floats  # [rank, in]
    B: Floats  # [out, rank]

    def __post_init__(self) -> None:
        if self.A.ndim != 2 or self.B.ndim != 2 or self.B.shape[1] != len(self.A):
            shapes = f"{list(self.A.shape)} and {list(self.B.shape)}"
            raise InputError(f"{self.module}: A must be [rank, in] and B [out, rank], not {shapes}")
        if not (np.isfinite(self.A).all() and np.isfinite(self.B).all()):
            raise InputError(f"{self.module}: the delta holds NaN or infinite values; give finite weights and factors")

    @property
    def rank(self) -> int:
        return len(self.A)

    def dense(self) -> Floats:
        """W - W0."""
        return self.B @ self.A


def project_out(module: str, W0: ArrayLike, v: ArrayLike, strength: float = 1.0) -> LowRankDelta:
    """W = W0 - strength * outer(v̂, v̂ @ W0), which at strength 1 writes nothing along v."""
    weight, direction = _matrix(module, W0), np.asarray(v, dtype=np.float64)
    if direction.shape != weight.shape[:1]:
        raise InputError(
            f"{module}: v has shape {list(direction.shape)}, and the weight {len(weight)} rows; "
            "give a weight [out, in] that writes to v's space"
        )
    if not 0 < (length := np.linalg.norm(direction)) < np.inf:
        raise InputError(f"{module}: v is zero or not finite, so it has no direction; use another")
    unit = direction / length
    return LowRankDelta(module, (unit @ weight)[None], -strength * unit[:, None])


def scale_column(module: str, W0: ArrayLike, column: int, factor: float) -> LowRankDelta:
    """Multiply what one input, such as an MLP's neuron, writes."""
    return _scale_columns(module, _matrix(module, W0), "column", column, 1, factor)


def scale_head(module: str, W0: ArrayLike, head: int, head_size: int, factor: float) -> LowRankDelta:
    """Multiply what one head writes through an attention output weight. The rank is the head size."""
    return _scale_columns(module, _matrix(module, W0), "head", head, head_size, factor)


def zero_head(module: str, W0: ArrayLike, head: int, head_size: int) -> LowRankDelta:
    return scale_head(module, W0, head, head_size, 0.0)


@dataclass(frozen=True, eq=False)
class Edit:
    """One delta for each of some modules, all of one rank."""

    deltas: dict[str, LowRankDelta]

    @classmethod
    def from_deltas(cls, deltas: Iterable[LowRankDelta]) -> Self:
        """Deltas of one module add up, and each module's is padded with zeros to the largest rank."""
        by_module = map_reduce(deltas, lambda delta: delta.module)
        if not by_module:
            raise InputError("an edit needs at least one delta")
        rank = max(sum(delta.rank for delta in parts) for parts in by_module.values())
        padded = {}
        for module, parts in by_module.items():
            if len({(len(part.B), part.A.shape[1]) for part in parts}) > 1:
                raise InputError(f"{module}: its deltas differ in shape; make them from the same weight")
            down, up = np.vstack([part.A for part in parts]), np.hstack([part.B for part in parts])
            spare = (0, rank - len(down))
            padded[module] = LowRankDelta(module, np.pad(down, (spare, (0, 0))), np.pad(up, ((0, 0), spare)))
        return cls(padded)

    @property
    def rank(self) -> int:
        return next(iter(self.deltas.values())).rank

    def save(
        self, folder: str | Path, *, base_model: str | None = None, transposed: bool = False, overwrite: bool = False
    ) -> Path:
        """Write a PEFT adapter. `transposed` tells it that the model keeps these weights as [in, out]."""
        folder = adapter_folder(folder, overwrite)
        tensors = {
            f"base_model.model.{module}.lora_{name}.weight": np.ascontiguousarray(factor, dtype=np.float32)
            for module, delta in self.deltas.items()
            for name, factor in (("A", delta.A), ("B", delta.B))
        }
        config = {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": base_model,
            "target_modules": list(self.deltas),
            "r": self.rank,
            "lora_alpha": self.rank,  # peft scales B @ A by lora_alpha / r
            "fan_in_fan_out": transposed,
            "inference_mode": True,
        }
        with replacing(folder / CONFIG_FILE) as config_path, replacing(folder / WEIGHTS_FILE) as weights_path:
            weights_path.write_bytes(save(tensors, metadata={"format": "pt"}))
            config_path.write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
        return folder


def adapter_folder(folder: str | Path, overwrite: bool) -> Path:
    """The folder, if an adapter may be written there."""
    path = typed_path(folder)
    if path.is_file():
        raise InputError(f"{path} is a file; give a folder for the adapter")
    if (path / "config.json").exists():  # transformers would apply the adapter whenever that model is loaded
        raise InputError(f"{path} holds a model; give the adapter a folder of its own")
    if not overwrite and any((path / name).exists() for name in (WEIGHTS_FILE, CONFIG_FILE)):
        raise InputError(f"{path} holds an adapter; choose another folder, or pass --overwrite")
    return path


def _matrix(module: str, values: ArrayLike) -> Floats:
    weight = np.asarray(values, dtype=np.float64)
    if weight.ndim != 2:
        raise InputError(f"{module}: the weight has shape {list(weight.shape)}; give a matrix [out, in]")
    return weight


def _scale_columns(module: str, weight: Floats, what: str, index: int, size: int, factor: float) -> LowRankDelta:
    inputs = weight.shape[1]
    if size < 1 or inputs % size:
        raise InputError(f"{module}: {inputs} columns don't split into heads of size {size}; give the model's size")
    if not 0 <= index < inputs // size:
        raise InputError(f"{module}: there is no {what} {index}; choose from 0 to {inputs // size - 1}")
    start = index * size
    return LowRankDelta(module, np.eye(size, inputs, k=start), (factor - 1) * weight[:, start : start + size])
