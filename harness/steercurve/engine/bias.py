"""Moving a shift of a block's output into the bias of its MLP, where running the model shows the two to be equal."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from steercurve.core.vector import Float32Array
from steercurve.engine.anatomy import SMALLEST_WRITE, Anatomy
from steercurve.engine.edits import Site, intercepting, recording
from steercurve.engine.model import PROBE_TOKENS, LanguageModel


class NoSuchBias(Exception):
    """No bias of this model equals the shift. The message is the cause, as a clause."""


def fold_into_biases(model: LanguageModel, shifts: Mapping[int, Float32Array]) -> str | None:
    """Change the model's weights so that it adds each block's shift [H] by itself.

    Returns the key of its configuration that had to be turned on for those biases to exist, if any.
    """
    anatomy = Anatomy(model)
    sites = [_mlp_output(model, anatomy, block) for block in shifts]
    multipliers = [_multiplier(model, site) for site in sites]
    projections = [_module(model, site) for site in sites]
    switch = None
    if any(projection.bias is None for projection in projections):
        switch = _add_zero_biases(model, {f"{model.blocks_path}.{site.block}.{site.module}.bias" for site in sites})
    for projection, shift, multiplier in zip(projections, shifts.values(), multipliers, strict=True):
        bias = (projection.bias.detach().float() + model.tensor(shift) / multiplier).to(model.dtype)
        if not bias.isfinite().all():
            raise NoSuchBias(f"so strong a bias overflows in {model.dtype}")
        projection.bias = nn.Parameter(bias)
    return switch


def _module(model: LanguageModel, site: Site) -> Any:
    return model.blocks[site.block].get_submodule(site.module)


def _mlp_output(model: LanguageModel, anatomy: Anatomy, block: int) -> Site:
    site = anatomy.mlp_output(block)
    if site is None:
        raise NoSuchBias(f"block {block} has no single MLP output to add it to, as in a mixture of experts")
    if not isinstance(_module(model, site), nn.Linear | Conv1D):
        raise NoSuchBias(f"block {block}'s {site.module} is quantised or carries an adapter")
    return site


@torch.inference_mode()
def _multiplier(model: LanguageModel, site: Site) -> float:
    """What the block multiplies an addition at this site by, if it does nothing else to it."""
    usual = _block_output(model, site, torch.zeros(model.width))
    # As long as the stream, so that rounding can't hide what becomes of it.
    probe = torch.randn(model.width, generator=torch.Generator().manual_seed(0))
    probe *= usual[-1].norm() / probe.norm()
    rounding = max(1e-4, 4 * torch.finfo(model.dtype).eps) * (usual.norm(dim=-1) + probe.norm())  # [T]
    measured = float((_block_output(model, site, probe) - usual)[-1] @ probe / (probe @ probe))
    for multiplier in (1.0, max(measured, SMALLEST_WRITE)):
        moved = _block_output(model, site, probe / multiplier) - usual
        if ((moved - probe).norm(dim=-1) <= rounding).all():
            return multiplier
    raise NoSuchBias(f"block {site.block} changes its MLP's output, as a norm does, and would change a bias with it")


def _block_output(model: LanguageModel, site: Site, added: Tensor) -> Tensor:
    """[T, H] in float32, for a short text, with something added at a site of that block."""
    with (
        intercepting(model.blocks, {site: lambda output: output + added.to(output)}),
        recording(model.blocks, [Site(site.block)]) as recorded,
    ):
        model(model.tensor([PROBE_TOKENS]))
    return recorded[Site(site.block)][0].float().cpu()


def _add_zero_biases(model: LanguageModel, needed: set[str]) -> str:
    """Turn on the key of the configuration that brings the needed biases with the fewest others, and return it."""
    keys: list[str] = [key for key, value in model.config.to_dict().items() if value is False and "bias" in key]
    brought = {key: _parameters_brought_by(model, key) for key in keys}
    fitting = [key for key in keys if needed <= brought[key].keys() and all(map(_is_bias, brought[key]))]
    if not fitting:
        kind = model.config.model_type
        raise NoSuchBias(f"{kind} models have no bias on their MLP's output, and no setting that adds one")
    switch = min(fitting, key=lambda key: len(brought[key]))
    setattr(model.config, switch, True)
    for path, shape in brought[switch].items():
        owner, _, name = path.rpartition(".")
        zeros = torch.zeros(shape, dtype=model.dtype, device=model.device)
        setattr(model.module.get_submodule(owner), name, nn.Parameter(zeros))
    return switch


def _parameters_brought_by(model: LanguageModel, key: str) -> dict[str, torch.Size]:
    """The shapes of those that the model would have besides its own, had it been built with that key on."""
    config = copy.deepcopy(model.module.config)
    setattr(config.get_text_config(decoder=True), key, True)
    with torch.device("meta"):
        built = type(model.module)(config)
    own = dict(model.module.named_parameters(remove_duplicate=False))
    return {path: parameter.shape for path, parameter in built.named_parameters() if path not in own}


def _is_bias(path: str) -> bool:
    return path.endswith("bias")
