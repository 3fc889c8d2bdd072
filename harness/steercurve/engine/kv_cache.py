"""The keys and values of a generation batch.

The prompts are read as trees, so that prompts and interventions share what they can. Their keys and values then go into
a cache that copies less than transformers' own.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import DynamicCache, DynamicLayer

from steercurve.core.requests import Generate
from steercurve.engine.batching import Tuning, greedily, is_within, span_of
from steercurve.engine.cpu_attention import PagedCache
from steercurve.engine.edits import Intervention, Site
from steercurve.engine.model import LanguageModel
from steercurve.engine.packing import KeysValues, PackRunner, TokenSequence, pack_tree


def can_split_prompts(model: LanguageModel, requests: Sequence[Generate], tuning: Tuning) -> bool:
    """Whether prompts can be read in parts. A model that reads trees carries no state but its keys and values."""
    return tuning.uses("tree") and model.rotary_scale(span_of(requests)) == 0


def prompt_trees(model: LanguageModel, requests: Sequence[Generate], tuning: Tuning) -> list[list[Generate]]:
    """The prompts of each tree, or none where trees can't hold them all. The requests are in order of context."""
    prompts = [Generate(request.context, 0) for request in requests]
    largest = tuning.largest_tree(model.horizon)
    if not can_split_prompts(model, requests, tuning) or not all(0 < prompt.size <= largest for prompt in prompts):
        return []
    return list(greedily(prompts, lambda batch: is_within(batch, tuning.tree_tokens, largest)))


class Prefill:
    """All but the last token of each prompt, under each intervention. Nodes are numbered through all the trees."""

    def __init__(
        self,
        model: LanguageModel,
        batches: Iterable[list[Generate]],
        interventions: Sequence[Intervention],
        tuning: Tuning,
    ) -> None:
        self._model, self.settings = model, len(interventions)
        self.paths: list[list[int]] = []
        self._unsteered: list[KeysValues] = []  # by tree
        self._steered: list[list[tuple[KeysValues, int]]] = [[] for _ in interventions]  # by tree, with the row
        self._outputs: list[dict[Site, Tensor]] = []
        nodes = 0
        for batch in batches:
            sequences = [TokenSequence(request.context[:-1], len(request.context)) for request in batch]
            pack = pack_tree(sequences, interventions[0].positions)
            runner = PackRunner(model, pack, interventions, tuning, keep=True)
            self.paths += [[nodes + node for node in path] for path in pack.paths]
            nodes += pack.tokens.size
            self._unsteered.append(runner.unsteered.keys_values)
            self._outputs.append(runner.saved)
            for run in runner.passes():
                changed = {} if run.hidden is runner.unsteered.hidden else run.keys_values
                for row, index in enumerate(run.indices):
                    self._steered[index].append((changed, row))
        self.blocks = list(self._unsteered[0])  # those that have keys and values

    def output_of(self, block: int) -> Tensor:
        """[nodes, H] of the unsteered model, for the last clean block of some intervention."""
        return torch.cat([outputs[Site(block)][0] for outputs in self._outputs])

    def copied_to_rows(self, span: int) -> Any:
        """A cache with room for `span` tokens, in which every row has its whole prompt, padded on the left."""
        width = max(map(len, self.paths))
        places = self._model.tensor([left_padded(path, width) for path in self.paths])
        cache = DynamicCache(config=self._model.module.config)
        reserve(cache, span)
        for block in self.blocks:
            by_row = (part[:, :, places.to(part.device)].transpose(1, 2).flatten(0, 1) for part in self._take(block))
            cache.update(*by_row, block)
        return cache

    def in_pages(self, span: int) -> PagedCache:
        """A cache with room for `span` tokens, in which rows share the pages that their prompts have in common."""
        is_clean = {block: self._is_clean(block) for block in self.blocks}
        return PagedCache(self.paths, self.settings, span, is_clean, self._take)

    def _is_clean(self, block: int) -> bool:
        """Whether its keys and values are the same under all interventions."""
        return not any(block in own for trees in self._steered for own, _ in trees)

    def _take(self, block: int) -> tuple[Tensor, Tensor]:
        """Keys and values, each [settings, heads, nodes, head size]. The trees let go of them as a cache fills."""
        keys, values = (torch.stack([self._nodes(block, part, at) for at in range(self.settings)]) for part in (0, 1))
        for held in (*self._unsteered, *(own for trees in self._steered for own, _ in trees)):
            held.pop(block, None)
        return keys, values

    def _nodes(self, block: int, part: int, index: int) -> Tensor:
        """[heads, nodes, head size], where `part` is 0 for keys and 1 for values."""
        by_tree = []
        for (steered, row), unsteered in zip(self._steered[index], self._unsteered, strict=True):
            by_tree.append(steered[block][part][row] if block in steered else unsteered[block][part][0])
        return torch.cat(by_tree, dim=1)


def left_padded(values: Sequence[int], width: int) -> list[int]:
    return [0] * (width - len(values)) + list(values)


class _ReservedLayer(DynamicLayer):  # type: ignore[misc]
    """Has room for `length` tokens from the start, so that a step writes its own token and doesn't copy all others."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self._length = length
        self._rooms: list[Tensor] = []  # for keys and for values, each [rows, heads, length, head size]

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if not self._rooms:
            self.lazy_initialization(keys, values)
            self._rooms = [part.new_empty(*part.shape[:2], self._length, part.shape[3]) for part in (keys, values)]
        start = self.get_seq_length()
        end = start + keys.shape[2]
        for room, part in zip(self._rooms, (keys, values), strict=True):
            room[: len(part), :, start:end] = part
        return self._expose(len(keys), end)

    def move_rows(self, sources: Tensor, targets: Tensor, rows: int) -> None:
        """Copy some rows over others, and keep so many."""
        end = self.get_seq_length()
        for room in self._rooms:
            room[targets.to(room.device), :, :end] = room[sources.to(room.device), :, :end]
        if self._rooms:
            self._expose(rows, end)

    def reorder_cache(self, beam_idx: Tensor) -> None:
        """`keep_rows` has moved them."""

    def _expose(self, rows: int, tokens: int) -> tuple[Tensor, Tensor]:
        self.keys, self.values = (room[:rows, :, :tokens] for room in self._rooms)
        return self.keys, self.values


def reserve(cache: Any, length: int) -> None:
    """Give a cache room for `length` tokens in its layers that only ever grow. Sliding and recurrent ones don't."""
    for index, layer in enumerate(getattr(cache, "layers", ())):
        if type(layer) is DynamicLayer:
            cache.layers[index] = _ReservedLayer(length)
            if layer.get_seq_length():
                cache.layers[index].update(layer.keys, layer.values)


def keep_rows(cache: Any, order: NDArray[np.intp], to_device: Callable[[Any], Tensor]) -> Tensor:
    """Leave a cache with these rows, in this order, which is returned on the device."""
    moved = np.flatnonzero(order != np.arange(len(order)))
    sent = to_device(np.concatenate([order, order[moved], moved]))
    kept, (sources, targets) = sent[: len(order)], sent[len(order) :].view(2, len(moved))
    for layer in getattr(cache, "layers", ()):
        if isinstance(layer, _ReservedLayer):
            layer.move_rows(sources, targets, len(order))
    cache.reorder_cache(kept)
    return kept
