"""Decoding with one copy of the keys and values that several rows' prompts have in common.

On a CPU, a step's attention takes as long as reading the cache does. In a block that no setting has changed, the rows
of one prompt share all of it. In any block, the rows of one setting share the start that all prompts have, such as a
system prompt or few-shot examples. Each block shares in the way that saves more.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import AttentionInterface, DynamicCache

from steercurve.core.requests import Generate, shared_length
from steercurve.engine.batching import span_of
from steercurve.engine.caches import ReservedLayer
from steercurve.engine.model import LanguageModel
from steercurve.engine.prefill import Prefill

IMPLEMENTATION = "steercurve_prompt_keys"


class _Groups:
    """Rows in groups that each share some keys and values, in some of the blocks."""

    def __init__(self, of_row: NDArray[np.intp], mask: Tensor, length: int) -> None:
        self.mask, self.length = mask, length  # [rows, 1, 1, span], over so many shared keys and then a row's own
        self.shared: dict[int, list[Tensor]] = {}  # block -> keys and values, each [groups, heads, length, head size]
        self._count = int(of_row.max()) + 1
        self._seat(of_row)

    def keep(self, rows: Tensor) -> None:
        self.mask, of_row = self.mask[rows], self._of_row[rows.numpy()]
        left, renumbered = np.unique(of_row, return_inverse=True)
        if 2 * len(left) <= self._count:  # seldom, since it copies
            self.shared = {block: [part[left] for part in parts] for block, parts in self.shared.items()}
            self._count, of_row = len(left), renumbered
        self._seat(of_row)

    def times(self, of_rows: Tensor, of_groups: Tensor) -> Tensor:
        """Each row's [heads, queries, n] times its group's [heads, n, m], in one product for each group and head."""
        seated = of_rows[self._members].transpose(1, 2)  # [groups, heads, seats, queries, n]
        product: Tensor = (seated.flatten(2, 3) @ of_groups).unflatten(2, seated.shape[2:4])
        return product[torch.from_numpy(self._of_row), :, self._seats]

    def _seat(self, of_row: NDArray[np.intp]) -> None:
        seats = np.tril(of_row[:, None] == of_row, -1).sum(axis=1)
        members = np.zeros((self._count, seats.max() + 1), dtype=np.intp)  # an empty seat repeats the first row
        members[of_row, seats] = np.arange(len(of_row))
        self._of_row, self._seats, self._members = of_row, torch.from_numpy(seats), torch.from_numpy(members)


class PromptKeysCache(DynamicCache):  # type: ignore[misc]
    """Its layers hold what each row has alone. Only attention of the kind `IMPLEMENTATION` finds the rest."""

    def __init__(self, model: LanguageModel, prefill: Prefill, requests: Sequence[Generate]) -> None:
        super().__init__()
        paths, settings, span = prefill.paths, prefill.settings, span_of(requests)
        width, start = max(map(len, paths)), shared_length([one.context[:-1] for one in requests])
        setting, prompt = np.divmod(np.arange(settings * len(paths)), len(paths))
        padding, columns = np.array([[width - len(path)] for path in paths])[prompt], np.arange(span)

        def mask(padded_from: int) -> Tensor:
            visible = (columns < padded_from) | (columns >= padded_from + padding)
            return model.additive_mask(model.tensor(visible))[:, None, None]

        by_prompt, by_setting = _Groups(prompt, mask(0), width), _Groups(setting, mask(start), start)
        prefers_prompts = len(paths) * width * (settings - 1) >= settings * start * (len(paths) - 1)
        self._groups: dict[int, _Groups] = {}
        self.layers = [ReservedLayer(0) for _ in range(max(prefill.blocks) + 1)]
        for block in prefill.blocks:
            groups = self._groups[block] = by_prompt if prefers_prompts and prefill.is_clean(block) else by_setting
            self.layers[block] = ReservedLayer(span - groups.length)
            if groups is by_prompt:
                shared = prefill.keys_values(block, paths, 1)
            else:
                shared = prefill.keys_values(block, [paths[0][:start]], settings)
                self.layers[block].update(*prefill.keys_values(block, [path[start:] for path in paths], settings))
            groups.shared[block] = [part.contiguous() for part in shared]
            prefill.forget(block)

    def update(self, keys: Tensor, values: Tensor, layer_idx: int, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        keys, values = self.layers[layer_idx].update(keys, values)
        vars(keys)["before"] = self._groups[layer_idx], layer_idx
        return keys, values

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return int(self._groups[layer_idx].length + self.layers[layer_idx].get_seq_length())

    def reorder_cache(self, beam_idx: Tensor) -> None:
        for groups in set(self._groups.values()):
            groups.keep(beam_idx)


def _attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> Any:
    """transformers' attention interface, for a query [rows, heads, 1, head size]."""
    groups, block = vars(key)["before"]
    shared_keys, shared_values = groups.shared[block]
    rows, heads, _, size = query.shape
    # The heads that share their keys become the queries of one head.
    queries = query.reshape(rows, key.shape[1], -1, size) * (options.get("scaling") or size**-0.5)
    scores = torch.cat([groups.times(queries, shared_keys.mT), queries @ key.mT], dim=-1)
    weights = scores.add_(groups.mask[..., : scores.shape[-1]]).softmax(-1)
    on_shared, on_own = weights.split([groups.length, key.shape[2]], dim=-1)
    return (on_own @ value).add_(groups.times(on_shared, shared_values)).view(rows, 1, heads, -1), None


AttentionInterface.register(IMPLEMENTATION, _attend)
