"""Steering a user's own forward passes and `generate` calls."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch

from steercurve.engine.activations import residual_norms
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.edits import Intervention, is_steered
from steercurve.engine.hooks import Rows, editing, overriding
from steercurve.engine.model import PROBE_TOKENS, LanguageModel, evaluating
from steercurve.errors import InputError, suggestion
from steercurve.methods.addition import Addition
from steercurve.spec import AlphaUnit, Positions
from steercurve.vectors.formats import load_vector
from steercurve.vectors.placing import layer_groups, place
from steercurve.vectors.vector import BareVector, SteeringVector


@contextmanager
def steer(
    model: Any,
    vector: Any,
    *,
    alpha: float,
    layer: int | Sequence[int] | None = None,
    alpha_unit: AlphaUnit = "residual",
    positions: Positions = "all",
    tokenizer: Any = None,
    prompt_length: int | None = None,
) -> Iterator[None]:
    """Add `vector` (a SteeringVector, a file or a bare array) to the model's residual stream inside the block.

    Several layers, or by default all of the vector's, are steered together. With a `tokenizer` the residual norm is
    measured on this model, as in a sweep; without one, the vector's recorded norm is used. The prompt is the input of
    `generate`, or of a forward pass that starts a sequence, unless `prompt_length` (left padding included) is less.
    """
    for value, known in ((alpha_unit, get_args(AlphaUnit)), (positions, get_args(Positions))):
        if value not in known:
            raise InputError(f"'{value}' is unknown; {suggestion(value, known)}")
    if not math.isfinite(alpha):
        raise InputError(f"alpha is {alpha}; give a finite number")
    if isinstance(vector, str | Path):
        vector = load_vector(vector)
    elif not isinstance(vector, SteeringVector | BareVector):
        vector = BareVector(torch.as_tensor(vector).detach().cpu().double().numpy())
    own_layers = vector.layers if isinstance(vector, SteeringVector) else []
    if not (chosen := own_layers if layer is None else np.ravel(layer).tolist()):
        raise InputError("this call names no layer to steer; pass layer= with one or more")
    with evaluating(model):
        wrapped = LanguageModel(model)
        [layers] = layer_groups([chosen], len(wrapped.blocks))
        placed = place(vector, layers, wrapped.width, "the vector")
        norms = placed.residual_norms
        if alpha_unit == "residual" and tokenizer is not None:
            norms = residual_norms(wrapped, Checkpoint(None, Path.cwd(), model, tokenizer).encoder, layers)
    if alpha_unit == "residual" and not set(layers) <= set(norms):
        raise InputError("the vector records no residual norm; pass tokenizer=, or alpha_unit='absolute' or 'raw'")
    edits = Addition.of(placed, alpha_unit, norms).edits(layers, alpha)
    with _following_calls(wrapped, Intervention(edits, positions), prompt_length):
        yield


@contextmanager
def _following_calls(model: LanguageModel, intervention: Intervention, prompt_length: int | None) -> Iterator[None]:
    """Apply an intervention to calls that someone else makes, working out each call's positions from its cache."""
    rows = Rows([], torch.empty(0), torch.empty(0))
    prompt_end, generating = None, False
    own_generate = model.module.generate

    def generate(*args: Any, **kwargs: Any) -> Any:
        nonlocal prompt_end, generating
        prompt_end, generating = None, True
        try:
            return own_generate(*args, **kwargs)
        finally:
            generating = False

    def locate(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        nonlocal prompt_end
        given = (*args[:1], kwargs.get("input_ids"), kwargs.get("inputs_embeds"))
        count, length = next(inputs for inputs in given if inputs is not None).shape[:2]
        cache = kwargs.get(model.cache_argument, kwargs.get("past_key_values"))
        past = 0 if cache is None else int(cache.get_seq_length())
        if prompt_end is None or (past == 0 and not generating):
            prompt_end, mask = torch.full((count, 1), past + length), kwargs.get("attention_mask")
            if isinstance(mask, torch.Tensor) and mask.ndim == 2:  # right padding is no part of a prompt
                prompt_end = mask.cpu().long().cumsum(-1).argmax(-1, keepdim=True) + 1
        rows.counts, rows.positions = [count], torch.arange(past, past + length).expand(count, -1)
        rows.steered = is_steered(intervention.positions, rows.positions, prompt_length or prompt_end)

    with (
        _entrance(model).register_forward_pre_hook(locate, with_kwargs=True),
        overriding([(model.module, generate)], "generate"),
        editing(model.blocks, [intervention], rows),
    ):
        yield


@torch.no_grad()
def _entrance(model: LanguageModel) -> Any:
    """The first module on the way to the blocks that a forward pass calls. It isn't always the base model."""
    steps = model.blocks_path.split(".")
    called: list[Any] = []
    with ExitStack() as stack:
        for depth in range(1, len(steps)):
            part = model.module.get_submodule(".".join(steps[:depth]))
            stack.enter_context(part.register_forward_pre_hook(lambda module, _: called.append(module)))
        model(model.tensor([PROBE_TOKENS]))
    return called[0] if called else model.module
