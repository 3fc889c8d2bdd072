"""Which block's output a sparse autoencoder (SAE) was trained on. Its weights don't show that, so names must."""

import re
from pathlib import PurePosixPath
from typing import Any

from steercurve.core.errors import InputError

RESIDUAL_FORMAT = "residual-sae"  # the user's word that an SAE is of blocks' outputs
USE_RESIDUAL = "steercurve steers blocks' outputs, so take an SAE of the residual stream after a block"
IS_TRANSCODER = f"this is a transcoder, which predicts one place from another; {USE_RESIDUAL}"
HOOK_KEYS = ("hook_name", "hook_point", "hook_point_in", "hf_hook_point_in", "act_name", "submodule_name")
TARGET_KEYS = ("hook_name_out", "hook_point_out", "hf_hook_point_out")
HOOKS_IN_PATHS = (
    r"(gemma-scope-\w+-\w+-(?:mlp|att|transcoders))\b.*/params\.npz$",
    r"gemma-scope-\w+-\w+-res\b.*/(layer_\d+)/.*params\.npz$",
    r"/(embedding)/width_.*/params\.npz$",  # Gemma Scope
    r"/(\w+/layer_\d+)_width_[^/]+/params[^/]+$",  # Gemma Scope 2
    r"/((?:\w+\.)*(?:(?:layers|h|blocks)\.\d+[\w.]*|embed_tokens|embed_in|wte))(?:/seed\d+)?/[^/]+$",  # sparsify
    r"/(layer\d+)\.sae\.pt$",  # Qwen Scope
    r"-SAE-(l\d+)\.pth?$",  # Goodfire
)
BLOCK_HOOK = re.compile(
    r"(?:(?:\w+\.)*(?:layers|h|blocks)\.|(?:resid(?:ual|_post|_out)?(?:_all)?[_/])?layer_?|l)(?P<layer>\d+)"
    r"(?:\.hook_resid_post|\.hook_out|\.output|(?P<input>\.hook_resid_pre|\.hook_in))?"
)
GEMMA_SCOPE_LAYER = re.compile(r"/layer_(\d+)/(?:width_[^/]+/(?:[^/]+/)?)?params\.npz$")
# A layer's number, a part of a block, or Gemma Scope's name for the weights of all its kinds of SAE.
DOUBTFUL_NAME = re.compile(r"(?<![a-z])(?:l(?:ayers?[_.-]?)?\d+|mlp|attn|attention|transcoder|params\.npz)", re.I)


def trained_block(config: dict[str, Any], path: str, is_residual: bool) -> tuple[int | None, str]:
    """The block, if one is named, and what names it. `is_residual` is the user's word, where nothing else says."""
    configured = _configured_hook(config)
    hook = configured or next((match[1] for pattern in HOOKS_IN_PATHS if (match := re.search(pattern, path))), None)
    if _is_transcoder(config, hook):
        raise InputError(IS_TRANSCODER)
    if config.get("normalize_activations") == "covariance_whitening":  # sae-lens's other scalings change only lengths
        raise InputError("its decoder is in whitened coordinates; take the SAE that sae-lens saves when training ends")
    if hook:
        return _block(hook, config), f"its {'configuration' if configured else 'path'} says {hook}"

    gemma_layer = GEMMA_SCOPE_LAYER.search(path)
    layer = gemma_layer[1] if gemma_layer else _configured_layer(config)
    last_names = "/".join(PurePosixPath(path).parts[-3:])
    if not is_residual and (layer or DOUBTFUL_NAME.search(last_names)):
        raise InputError(
            "nothing says that this is an SAE of the residual stream, and transcoders and SAEs of an MLP or of "
            f"attention look the same; if it is one, add 'format: {RESIDUAL_FORMAT}' beside 'feature'"
        )
    if layer is None:
        return None, ""
    return _block(f"layer_{layer}", config), f"its {'path' if gemma_layer else 'configuration'} says layer {layer}"


def _configured_layer(config: dict[str, Any]) -> str | None:
    layer = str(config.get("layer"))
    return layer if layer.isdecimal() else None


def _configured_hook(config: dict[str, Any]) -> str | None:
    hook = next((str(config[key]) for key in HOOK_KEYS if config.get(key)), None)
    layer = _configured_layer(config)
    if hook and layer and not re.search(r"\d", hook):  # dictionary_learning may keep the number apart
        return f"{hook}_layer_{layer}"
    return hook


def _is_transcoder(config: dict[str, Any], hook: str | None) -> bool:
    return (
        bool(config.get("transcode"))
        or config.get("io") == "in_and_out"
        or "transcoder" in f"{config.get('architecture')} {config.get('type')} {hook}"
        or any(config.get(key) not in (None, hook) for key in TARGET_KEYS)
    )


def _block(hook: str, config: dict[str, Any]) -> int:
    match = BLOCK_HOOK.fullmatch(hook)
    if match is None:
        what = "the embeddings" if re.search("embed|wte", hook) else "no block's output"
        raise InputError(f"it was trained on {hook}, which is {what}; {USE_RESIDUAL}")
    layer = int(match["layer"])
    if not match["input"] and config.get("io") != "in":
        return layer
    if layer == 0:
        raise InputError(f"it was trained on the input of block 0, which is the embeddings; {USE_RESIDUAL}")
    return layer - 1
