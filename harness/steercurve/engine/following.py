"""Applying an intervention to forward passes and `generate` calls that someone else makes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from steercurve.core.requests import Tokens
from steercurve.engine.edits import Intervention, is_steered
from steercurve.engine.hooks import Rows, editing, overriding
from steercurve.engine.model import PROBE_TOKENS, LanguageModel

HEADER_TOKENS = 3  # the end of a template's opening, such as "<|im_start|>user\n", which any system prompt leaves as is


@contextmanager
def following_calls(
    model: LanguageModel, intervention: Intervention, prompt_length: int | None, before_words: Tokens | None
) -> Iterator[None]:
    """Each call's positions are worked out from its cache. With `before_words`, they count from the user's words."""
    rows = Rows([], torch.empty(0), torch.empty(0))
    prompt_end, origin, generating = None, torch.empty(0), False
    own_generate = model.module.generate

    def generate(*args: Any, **kwargs: Any) -> Any:
        nonlocal prompt_end, generating
        prompt_end, generating = None, True
        try:
            return own_generate(*args, **kwargs)
        finally:
            generating = False

    def locate(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        nonlocal prompt_end, origin
        given = (*args[:1], kwargs.get("input_ids"), kwargs.get("inputs_embeds"))
        inputs = next(inputs for inputs in given if inputs is not None)
        count, length = inputs.shape[:2]
        cache = kwargs.get(model.cache_argument, kwargs.get("past_key_values"))
        past = 0 if cache is None else int(cache.get_seq_length())
        if prompt_end is None or (past == 0 and not generating):
            mask = kwargs.get("attention_mask")
            is_text = torch.ones(count, past + length, dtype=torch.long)
            if isinstance(mask, Tensor) and mask.ndim == 2:  # padding, on either side, is no part of a prompt
                is_text = mask.cpu().long()
            prompt_end, origin = is_text.cumsum(-1).argmax(-1, keepdim=True) + 1, is_text.argmax(-1, keepdim=True)
            if before_words is not None:
                origin = _words_at(inputs, before_words, past, origin + 1)
        places = torch.arange(past, past + length).expand(count, -1)
        if count != len(rows.owners):
            rows.assign([0] * count)
        rows.positions = places - origin
        rows.steered = is_steered(intervention.positions, places, prompt_length or prompt_end)

    with (
        _entrance(model).register_forward_pre_hook(locate, with_kwargs=True),
        overriding([(model.module, generate)], "generate"),
        editing(model.blocks, [intervention], rows),
    ):
        yield


def _words_at(inputs: Tensor, before_words: Tokens, past: int, otherwise: Tensor) -> Tensor:
    """[rows, 1]: where the last user turn's words begin, in the rows that have a template's header."""
    header = torch.tensor(before_words[-HEADER_TOKENS:])
    if inputs.ndim != 2 or len(before_words) == 1 or inputs.shape[1] < len(header):
        return otherwise
    found = (inputs.cpu().unfold(1, len(header), 1) == header).all(-1)
    last = found.cumsum(-1).argmax(-1, keepdim=True)
    return torch.where(found.any(-1, keepdim=True), past + last + len(header), otherwise)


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
