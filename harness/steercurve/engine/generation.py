"""Generating under many interventions at once: each row of a batch is one prompt under one intervention."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from steercurve.core.requests import Generate, Generated
from steercurve.engine.batching import Tuning, evenly
from steercurve.engine.caches import reserve
from steercurve.engine.duplicates import DuplicateRows
from steercurve.engine.edits import Intervention, is_steered
from steercurve.engine.forward import PackRunner
from steercurve.engine.hooks import Rows, editing
from steercurve.engine.model import LanguageModel
from steercurve.engine.packing import TokenSequence, pack_tree
from steercurve.engine.sampling import TokenPicker, extended


def generate(
    model: LanguageModel, requests: Sequence[Generate], interventions: Sequence[Intervention], tuning: Tuning
) -> dict[Generate, list[Generated]]:
    """Answer requests that differ only in context, limit and seed, under interventions with one position mode."""
    longest_first = sorted(requests, key=lambda request: -len(request.context))
    row_limit = tuning.cached_tokens // _span(requests) if tuning.uses("batch_generation") else 1
    responses = defaultdict(list)
    for batch in evenly(longest_first, row_limit // len(interventions)):
        for some in evenly(interventions, row_limit):
            for row, response in enumerate(_decode(model, batch, some, tuning)):
                responses[batch[row % len(batch)]].append(response)
    return responses


def _decode(
    model: LanguageModel, requests: Sequence[Generate], interventions: Sequence[Intervention], tuning: Tuning
) -> list[Generated]:
    """Responses in the order of the rows: all requests under the first intervention, then under the second."""
    width = len(requests[0].context)
    tokens = model.tensor([_left_padded(request.context, width) for request in requests] * len(interventions))
    lengths = model.tensor([[len(request.context)] for request in requests] * len(interventions))
    positions = torch.arange(-width, 0, device=model.device) + lengths  # [rows, T so far]; negative in padding
    is_padded = len(requests[-1].context) < width
    cache = _shared_prefill(model, requests, interventions, tuning)
    if cache is not None:
        tokens = tokens[:, -1:]

    pick = TokenPicker(requests)
    live = np.arange(len(tokens))
    limits = [request.max_new_tokens for request in requests] * len(interventions)
    responses = [Generated((), finished=False, logprob=0.0)] * len(live)
    rows, duplicates = Rows([], positions, positions), DuplicateRows(model)
    with (
        editing(model.blocks, interventions, rows),
        duplicates.sharing(interventions) if tuning.uses("duplicates") else nullcontext(),
    ):
        for step in range(max(limits)):
            if tuning.uses("duplicates"):
                duplicates.regroup([(row % len(requests), responses[row].tokens) for row in live])
            rows.counts = np.bincount(live // len(requests), minlength=len(interventions)).tolist()
            rows.positions = positions[:, -tokens.shape[1] :].clamp(min=0)
            rows.steered = is_steered(interventions[0].positions, rows.positions, lengths)
            inputs = model.accepted(position_ids=rows.positions, logits_to_keep=1)
            inputs |= {model.cache_argument: cache, "attention_mask": (positions >= 0).long() if is_padded else None}
            output = model(tokens, use_cache=True, **inputs)
            cache = output[model.cache_argument]
            if step == 0:  # without a shared prefill, the model has only now made the cache
                reserve(cache, _span(requests))
            logprobs = model.normalised(output.logits[:, -1])
            tokens = pick(logprobs, (live % len(requests)).tolist(), step)[:, None]
            chosen = zip(live.tolist(), tokens[:, 0].tolist(), logprobs.gather(1, tokens)[:, 0].tolist(), strict=True)
            for row, token, logprob in chosen:
                responses[row] = extended(responses[row], token, logprob, model, requests[row % len(requests)].stop)

            is_growing = [step < len(responses[row].tokens) < limits[row] for row in live]
            going = np.flatnonzero(np.array(is_growing) & [not responses[row].finished for row in live])
            if len(going) == 0:
                break
            if len(going) < len(live):
                kept, live = model.tensor(going), live[going]
                cache.reorder_cache(kept)
                tokens, positions, lengths = tokens[kept], positions[kept], lengths[kept]
            positions = torch.cat([positions, positions[:, -1:] + 1], dim=1)
    return responses


def _span(requests: Sequence[Generate]) -> int:
    """The positions that a batch of these may come to hold, padding included."""
    return max(len(request.context) for request in requests) + max(request.max_new_tokens for request in requests) - 1


def _shared_prefill(
    model: LanguageModel, requests: Sequence[Generate], interventions: Sequence[Intervention], tuning: Tuning
) -> Any:
    """A left-padded cache of all but the last token of each row, computed as a tree; None where that can't be done."""
    sequences = [TokenSequence(request.context[:-1], len(request.context)) for request in requests]
    size = sum(len(sequence.tokens) for sequence in sequences)
    if not (tuning.uses("tree") and 0 < size <= min(model.horizon, 2 * tuning.batch_tokens)):
        return None
    pack = pack_tree(sequences, interventions[0].positions)
    places = model.tensor([_left_padded(path, len(pack.paths[0])) for path in pack.paths])  # [requests, T]
    runner = PackRunner(model, pack, interventions, tuning, keep=True)
    unsteered = runner.unsteered.keys_values
    found = {index: (run, row) for run in runner.passes() for row, index in enumerate(run.indices)}

    def states(index: int, block: int, part: int) -> Tensor:
        run, row = found[index]
        source = run.keys_values[block][part][row] if block in run.keys_values else unsteered[block][part][0]
        return source[:, places.to(source.device)].transpose(0, 1)  # [requests, heads, T, head size]

    cache = DynamicCache(config=model.module.config)
    reserve(cache, _span(requests))
    for block in unsteered:
        keys, values = (torch.cat([states(index, block, part) for index in sorted(found)]) for part in (0, 1))
        cache.update(keys, values, block)
    return cache


def _left_padded(values: Sequence[int], width: int) -> list[int]:
    return [0] * (width - len(values)) + list(values)
