"""Attention over a tree, a run of tokens at a time, each run reading only the keys that it can see.

A token sees a small part of a tree. Without the rest, attention grows with a tree's size and not with its square, so
trees can be as large as matrix products like them.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from steercurve.engine.model import LanguageModel

IMPLEMENTATION = "steercurve_tiles"
# Another tile costs about as much as scoring this many pairs of a query and a key that it doesn't see.
WASTED_PAIRS = 4096
MOST_QUERIES = 256
# Some queries, the indices of the tokens that any of them sees, and the mask [queries, keys] that is added to scores.
Tile = tuple[slice, Tensor, Tensor]


def attending_in_tiles(model: LanguageModel, mask: Tensor, visible: NDArray[np.bool_]) -> AbstractContextManager[None]:
    """Tile the attention of every block that is handed this very `mask` [rows, 1, queries, keys]."""
    tiles = []
    for queries in _runs(visible, WASTED_PAIRS // len(mask)):
        keys = torch.from_numpy(np.flatnonzero(visible[queries].any(axis=0)))
        tiles.append((queries, keys, mask[0, 0, queries][:, keys]))
    vars(mask)["tiles"] = tiles
    return model.attending_with(IMPLEMENTATION)


def _runs(visible: NDArray[np.bool_], most_wasted: int) -> Iterator[slice]:
    """Consecutive queries, for as long as they see much the same keys."""
    start = 0
    while start < len(visible):
        ahead = visible[start : start + MOST_QUERIES]
        pairs = np.logical_or.accumulate(ahead).sum(axis=1) * np.arange(1, len(ahead) + 1)
        wasted = pairs - ahead.sum(axis=1).cumsum()  # 0 for the first query alone, and never falling
        yield slice(start, start := start + int((wasted <= most_wasted).sum()))


def _attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> Any:
    """transformers' attention interface: inputs are [rows, heads, T, head size], the output [rows, T, heads, size]."""
    tiles: list[Tile] | None = getattr(attention_mask, "tiles", None)
    if tiles is None:  # the block has made a mask of its own
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    outputs = [
        nn.functional.scaled_dot_product_attention(
            query[:, :, queries],
            key.index_select(2, keys),
            value.index_select(2, keys),
            mask,
            scale=options.get("scaling"),
            enable_gqa=True,
        ).transpose(1, 2)
        for queries, keys, mask in tiles
    ]
    return torch.cat(outputs, dim=1), None


AttentionInterface.register(IMPLEMENTATION, _attend)
