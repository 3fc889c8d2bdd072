"""Reading the prompts of a generation batch as trees, so that prompts and interventions share what they can."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from steercurve.core.requests import Generate
from steercurve.engine.batching import Tuning, greedily, is_within, span_of
from steercurve.engine.caches import reserve
from steercurve.engine.edits import Intervention
from steercurve.engine.forward import PackRunner
from steercurve.engine.model import LanguageModel
from steercurve.engine.packing import TokenSequence, pack_tree

# For an intervention, a block, and 0 for keys or 1 for values: [requests, heads, T, head size].
States = Callable[[int, int, int], Tensor]


def shared_prefill(
    model: LanguageModel, requests: Sequence[Generate], interventions: Sequence[Intervention], tuning: Tuning
) -> Any:
    """A left-padded cache of all but the last token of each row; None where trees can't make one.

    The requests are in order of context.
    """
    prompts, largest = [Generate(one.context, 0) for one in requests], min(model.horizon, tuning.largest_tree)
    if not tuning.uses("tree") or not all(0 < one.size <= largest for one in prompts):
        return None
    width = max(one.size for one in prompts)
    batches = greedily(prompts, lambda batch: is_within(batch, tuning.tree_tokens, largest))
    trees = [_read(model, batch, interventions, tuning, width) for batch in batches]
    cache = DynamicCache(config=model.module.config)
    reserve(cache, span_of(requests))
    for block in trees[0][0]:
        keys, values = (
            torch.cat([states(index, block, part) for index in range(len(interventions)) for _, states in trees])
            for part in (0, 1)
        )
        cache.update(keys, values, block)
    return cache


def _read(
    model: LanguageModel, prompts: list[Generate], interventions: Sequence[Intervention], tuning: Tuning, width: int
) -> tuple[list[int], States]:
    """The blocks that have keys and values, and those."""
    pack = pack_tree([TokenSequence(one.context[:-1], len(one.context)) for one in prompts], interventions[0].positions)
    places = model.tensor([left_padded(path, width) for path in pack.paths])  # [requests, T]
    runner = PackRunner(model, pack, interventions, tuning, keep=True)
    unsteered = runner.unsteered.keys_values
    found = {index: (run.keys_values, row) for run in runner.passes() for row, index in enumerate(run.indices)}

    def states(index: int, block: int, part: int) -> Tensor:
        own, row = found[index]
        source = own[block][part][row] if block in own else unsteered[block][part][0]
        return source.transpose(0, 1)[places.to(source.device)].transpose(1, 2)

    return list(unsteered), states


def left_padded(values: Sequence[int], width: int) -> list[int]:
    return [0] * (width - len(values)) + list(values)
