"""Reading the prompts of a generation batch as trees, so that prompts and interventions share what they can."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import torch
from torch import Tensor
from transformers import DynamicCache

from steercurve.core.requests import Generate
from steercurve.engine.batching import Tuning, greedily, is_within, span_of
from steercurve.engine.caches import KeysValues, reserve
from steercurve.engine.edits import Intervention, Site
from steercurve.engine.forward import PackRunner
from steercurve.engine.model import LanguageModel
from steercurve.engine.packing import TokenSequence, pack_tree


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
                for row, index in enumerate(run.indices):
                    self._steered[index].append(({} if run.hidden is runner.unsteered.hidden else run.keys_values, row))
        self.blocks = list(self._unsteered[0])  # those that have keys and values

    @classmethod
    def of(
        cls, model: LanguageModel, requests: Sequence[Generate], interventions: Sequence[Intervention], tuning: Tuning
    ) -> Self | None:
        """None where trees can't hold the prompts. The requests are in order of context."""
        if not tuning.uses("tree") or model.rotary_scale(span_of(requests)) > 0:
            return None
        prompts = [Generate(request.context, 0) for request in requests]
        largest = tuning.largest_tree(model.horizon)
        if not all(0 < prompt.size <= largest for prompt in prompts):
            return None
        batches = greedily(prompts, lambda batch: is_within(batch, tuning.tree_tokens, largest))
        return cls(model, batches, interventions, tuning)

    def output_of(self, block: int) -> Tensor:
        """[nodes, H] of the unsteered model, for the last clean block of some intervention."""
        return torch.cat([outputs[Site(block)][0] for outputs in self._outputs])

    def is_clean(self, block: int) -> bool:
        """Whether its keys and values are the same under all interventions."""
        return not any(block in own for trees in self._steered for own, _ in trees)

    def take(self, block: int) -> tuple[Tensor, Tensor]:
        """Keys and values, each [settings, heads, nodes, head size]. The trees let go of them as a cache fills."""
        keys, values = (torch.stack([self._nodes(block, part, at) for at in range(self.settings)]) for part in (0, 1))
        for held in (*self._unsteered, *(own for trees in self._steered for own, _ in trees)):
            held.pop(block, None)
        return keys, values

    def copied_to_rows(self, span: int) -> Any:
        """A cache with room for `span` tokens, in which every row has its whole prompt, padded on the left."""
        width = max(map(len, self.paths))
        places = self._model.tensor([left_padded(path, width) for path in self.paths])
        cache = DynamicCache(config=self._model.module.config)
        reserve(cache, span)
        for block in self.blocks:
            by_row = (part[:, :, places.to(part.device)].transpose(1, 2).flatten(0, 1) for part in self.take(block))
            cache.update(*by_row, block)
        return cache

    def _nodes(self, block: int, part: int, index: int) -> Tensor:
        """[heads, nodes, head size], where `part` is 0 for keys and 1 for values."""
        trees = zip(self._steered[index], self._unsteered, strict=True)
        return torch.cat(
            [own[block][part][row] if block in own else clean[block][part][0] for (own, row), clean in trees], 1
        )


def left_padded(values: Sequence[int], width: int) -> list[int]:
    return [0] * (width - len(values)) + list(values)
