"""Key and value caches that copy less than transformers' own."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import DynamicCache, DynamicLayer

KeysValues = dict[int, tuple[Tensor, Tensor]]  # block -> keys and values, each [rows, heads, T, head size]


class SharedPrefix(DynamicCache):  # type: ignore[misc]
    """Puts one set of keys and values in front of those of every row."""

    def __init__(self, prefix: KeysValues, keep: bool) -> None:
        super().__init__()
        self._prefix, self._keep = prefix, keep
        self.kept: KeysValues = {}

    def update(self, keys: Tensor, values: Tensor, layer_idx: int, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if self._prefix:
            shared_keys, shared_values = (part.expand(len(keys), -1, -1, -1) for part in self._prefix[layer_idx])
            keys, values = torch.cat([shared_keys, keys], dim=2), torch.cat([shared_values, values], dim=2)
        if self._keep:
            self.kept[layer_idx] = keys, values
        return keys, values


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
