"""Generating under many interventions at once: each row of a batch is one prompt under one intervention."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from steercurve.core.requests import Generate, Generated
from steercurve.engine import pages
from steercurve.engine.batching import Tuning, evenly, span_of
from steercurve.engine.caches import keep_rows, reserve
from steercurve.engine.edits import Intervention, is_steered
from steercurve.engine.hooks import Rows, editing
from steercurve.engine.model import LanguageModel
from steercurve.engine.prefill import Prefill, left_padded
from steercurve.engine.sampling import Draft, TokenPicker
from steercurve.engine.unsteered_logprobs import Rereader


def generate(
    model: LanguageModel, requests: Sequence[Generate], interventions: Sequence[Intervention], tuning: Tuning
) -> dict[Generate, list[Generated]]:
    """Answer requests that sample alike and change rotary scale at the same step if at all, under one position mode."""
    longest_first = sorted(requests, key=lambda request: -len(request.context))
    rows = tuning.generation_rows(requests) if tuning.uses("batch_generation") else 1
    steers_prompts = interventions[0].positions != "response"
    prompts = tuning.generation_prompts(requests, len(interventions)) if steers_prompts else rows // len(interventions)
    responses: dict[Generate, list[Generated]] = {request: [] for request in requests}
    for unsorted in evenly(longest_first, min(rows, prompts)):
        batch = sorted(unsorted, key=lambda request: request.context)
        for some in evenly(interventions, rows // len(batch)):
            for row, response in enumerate(_answer(model, batch, some, tuning)):
                responses[batch[row % len(batch)]].append(response)
    return responses


def _answer(
    model: LanguageModel, requests: Sequence[Generate], interventions: Sequence[Intervention], tuning: Tuning
) -> list[Generated]:
    """Responses in the order of the rows: all requests under the first intervention, then under the second."""
    prefill = Prefill.of(model, requests, interventions, tuning)
    rereader = Rereader.of(model, prefill, requests, interventions, tuning) if prefill else None
    responses = _decode(model, requests, interventions, tuning, prefill, rereader)
    return rereader.reread(responses) if rereader else responses


def _decode(
    model: LanguageModel,
    requests: Sequence[Generate],
    interventions: Sequence[Intervention],
    tuning: Tuning,
    prefill: Prefill | None,
    rereader: Rereader | None,
) -> list[Generated]:
    """A step reads from the device once, and writes to it only when rows leave."""
    width, span = max(len(request.context) for request in requests), span_of(requests)
    live = np.arange(len(requests) * len(interventions))
    asked = model.tensor(live % len(requests))
    tokens = model.tensor([left_padded(request.context, width) for request in requests])[asked]
    lengths = model.tensor([[len(request.context)] for request in requests])[asked]
    positions = torch.arange(-width, span - width, device=model.device) + lengths  # [rows, span]; negative in padding
    is_padded = any(len(request.context) < width for request in requests)
    sees_all = prefill is not None and span <= model.horizon
    mask, start = _mask(model, positions, is_final=sees_all), width - 1 if prefill else 0

    pick = TokenPicker(model, requests)
    drafts = [Draft(model, request) for _ in interventions for request in requests]
    rows = Rows(live // len(requests), positions, positions)
    tokens = tokens[:, start:]
    with ExitStack() as stack:
        if prefill and sees_all and tuning.uses("pages"):
            cache: Any = pages.PagedCache(prefill, span)
            stack.enter_context(model.attending_with(pages.IMPLEMENTATION))
        else:
            cache = prefill.copied_to_rows(span) if prefill else None
        if rereader:
            stack.enter_context(rereader.keeping())
        stack.enter_context(editing(model.blocks, interventions, rows))
        for step, end in enumerate(range(width, span + 1)):
            if model.rotary_scale(end) != model.rotary_scale(end - 1):
                # The cached keys have the old frequencies, so the whole text is read again.
                cache, start = None, 0
                tokens = model.tensor([left_padded(drafts[row].whole_text, end) for row in live])
            if isinstance(cache, pages.PagedCache):
                cache.turn_to(live, step)
            if rereader:
                rereader.extend(live)
            rows.positions = positions[:, start:end].clamp(min=0)
            rows.steered = is_steered(interventions[0].positions, rows.positions, lengths)
            inputs: dict[str, Any] = model.accepted(position_ids=rows.positions, logits_to_keep=1)
            inputs |= {model.cache_argument: cache, "attention_mask": mask[..., :end] if is_padded else None}
            output = model(tokens, use_cache=True, **inputs)
            if cache is None:
                reserve(output[model.cache_argument], span)
            cache, start = output[model.cache_argument], end
            logprobs = model.normalised(output.logits[:, -1])
            tokens = pick(logprobs, asked, step)[:, None]
            # float32 holds a token's id exactly, up to 16 million.
            chosen = torch.cat([tokens.float(), logprobs.gather(1, tokens)], dim=1).tolist()
            del output, logprobs  # or the next logits would need fresh memory
            for row, (token, logprob) in zip(live, chosen, strict=True):
                drafts[row].add(int(token), logprob)

            is_going = np.array([not drafts[row].is_over for row in live])
            if not is_going.any():
                break
            if not is_going.all():
                order = _closing_gaps(is_going)
                kept, live = keep_rows(cache, order, model.tensor), live[order]
                tokens, asked, lengths, positions, mask = (x[kept] for x in (tokens, asked, lengths, positions, mask))
                rows.assign(live // len(requests))
    return [draft.response() for draft in drafts]


def _mask(model: LanguageModel, positions: Tensor, is_final: bool) -> Tensor:
    """From one of [rows, span] the model makes its own at each step, and waits for the device to do so."""
    if not is_final:
        return (positions >= 0).long()
    return model.additive_mask(positions >= 0)[:, None, None]


def _closing_gaps(is_going: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The rows that go on. The last take the places of those that leave, so that the others' caches stay put."""
    order = np.arange(count := is_going.sum())
    order[~is_going[:count]] = count + np.flatnonzero(is_going[count:])
    return order
