"""The `.pt` file of lm-evaluation-harness's `steered` model: hook point -> vector, coefficient and action."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from steercurve.core.errors import InputError
from steercurve.core.vector import Floats, SteeringVector
from steercurve.formats.vector_file import VectorFile, as_array, as_row, numbered_rows, steering_vector

BLOCK_HOOK = re.compile(r"((?:(?:model|language_model|decoder|transformer|gpt_neox)\.)*(?:layers|h|blocks))\.\d+")


def read_lm_eval(hooks: dict[Any, dict[str, Any]], path: Path) -> VectorFile:
    hook_paths = {_check_hook(str(hook), entry) for hook, entry in hooks.items()}
    actions = {entry["action"] for entry in hooks.values()}
    if len(hook_paths) > 1 or len(actions) > 1:
        raise InputError("its hook points differ in action or module path, and a sweep has one; split the file")
    hook_path, clamp = hook_paths.pop(), actions == {"clamp"}
    rows = numbered_rows({hook: entry["steering_vector"] for hook, entry in hooks.items()}, f"{hook_path}.")
    entries = {block: hooks[f"{hook_path}.{block}"] for block in rows}
    coefficients = {block: _coefficient(entry) for block, entry in entries.items()}
    if clamp:
        levels = {block: coefficients[block] + _bias_along(row, entries[block]) for block, row in rows.items()}
        # Clamping u to -c is clamping -u to c, which keeps the raw norm a length.
        vector, blocks = steering_vector({block: -row if levels[block] < 0 else row for block, row in rows.items()})
        vector = replace(vector, raw_norms={block: abs(levels[block]) for block in vector.layers})
    else:
        vector, blocks = steering_vector({block: coefficients[block] * row for block, row in rows.items()})
    listed = ", ".join(dict.fromkeys(f"{coefficient:g}" for coefficient in coefficients.values()))
    scale = f"raw alpha 1 {'clamps to' if clamp else 'applies'} the file's steering_coefficient ({listed})"
    note = f"{blocks} ({hook_path}.N is block N); {scale}"
    return VectorFile(vector, "lm-eval", note, clamp=clamp, hook_path=hook_path)


def _check_hook(hook: str, entry: dict[str, Any]) -> str:
    """The hook point's module path, if what the entry does there can be reproduced."""
    if not (match := BLOCK_HOOK.fullmatch(hook)):
        raise InputError(f"the hook point {hook!r} is not a decoder block; steercurve steers those, such as layers.3")
    if entry.get("head_index") is not None:
        raise InputError(f"{hook} steers one attention head (head_index); steercurve steers whole blocks' outputs")
    if entry.get("action") not in ("add", "clamp"):
        raise InputError(f"{hook} has no known 'action'; set it to add or clamp")
    if entry["action"] == "add" and entry.get("bias") is not None:
        raise InputError(f"{hook} has a bias, which lm-eval refuses with the action add; set it to None")
    return match[1]


def _coefficient(entry: dict[str, Any]) -> float:
    value = as_array(entry.get("steering_coefficient", 1.0), "steering_coefficient")
    if value.size != 1:
        raise InputError("steering_coefficient holds several numbers; give one")
    return float(value.item())


def _bias_along(row: Floats, entry: dict[str, Any]) -> float:
    """lm-eval clamps h - bias, which moves the level by the bias's own projection."""
    if not row.any():
        raise InputError("a steering_vector is zero, so there is no direction to clamp; use another")
    if entry.get("bias") is None:
        return 0.0
    bias = as_row(entry["bias"], "bias")
    if len(bias) != len(row):
        raise InputError(f"a bias has width {len(bias)} and its vector {len(row)}; save the vector again")
    return float(bias @ row / np.linalg.norm(row))


def write_lm_eval(vector: SteeringVector, path: Path, hook_path: str, clamp: bool) -> None:
    import torch

    hooks = {
        f"{hook_path}.{block}": {
            "steering_vector": torch.tensor(unit),
            "steering_coefficient": vector.raw_norms[block],
            "action": "clamp" if clamp else "add",
            "bias": None,
            "head_index": None,
        }
        for block, unit in vector.directions.items()
    }
    torch.save(hooks, path)
