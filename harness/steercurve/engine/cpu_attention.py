"""Two faster kinds of attention for a CPU.

`tiles` reads a tree without the keys that a token can't see. `pages` decodes without copying the cache, since on a CPU
a step's attention takes as long as reading the cache does.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import AttentionInterface, DynamicCache
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from steercurve.engine.batching import PAGE
from steercurve.engine.model import LanguageModel

TILED_ATTENTION = "steercurve_tiles"
# Another tile costs about as much as scoring this many pairs of a query and a key that it doesn't see.
WASTED_PAIRS = 4096
MOST_QUERIES = 256
# Some queries, the indices of the tokens that any of them sees, and the mask [queries, keys] that is added to scores.
Tile = tuple[slice, Tensor, Tensor]

PAGED_ATTENTION = "steercurve_pages"


def attending_in_tiles(model: LanguageModel, mask: Tensor, visible: NDArray[np.bool_]) -> AbstractContextManager[None]:
    """Tile the attention of every block that is handed this very `mask` [rows, 1, queries, keys].

    A token sees a small part of a tree, so each run of tokens reads only the keys that it can see. Attention then grows
    with a tree's size and not with its square, and trees can be as large as matrix products like them.
    """
    tiles = []
    for queries in _runs(visible, WASTED_PAIRS // len(mask)):
        keys = torch.from_numpy(np.flatnonzero(visible[queries].any(axis=0)))
        tiles.append((queries, keys, mask[0, 0, queries][:, keys]))
    vars(mask)["tiles"] = tiles
    return model.attending_with(TILED_ATTENTION)


def _runs(visible: NDArray[np.bool_], most_wasted: int) -> Iterator[slice]:
    """Consecutive queries, for as long as they see much the same keys."""
    start = 0
    while start < len(visible):
        ahead = visible[start : start + MOST_QUERIES]
        pairs = np.logical_or.accumulate(ahead).sum(axis=1) * np.arange(1, len(ahead) + 1)
        wasted = pairs - ahead.sum(axis=1).cumsum()  # 0 for the first query alone, and never falling
        end = start + int((wasted <= most_wasted).sum())
        yield slice(start, end)
        start = end


def _tiled_attention(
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


AttentionInterface.register(TILED_ATTENTION, _tiled_attention)


class _PageTable:
    """Which pages each row has, in the blocks that no setting has changed or else in the others."""

    def __init__(self, paths: list[list[int]], settings: int, span: int, is_clean: bool) -> None:
        numbers: dict[Hashable, int] = {}
        sources = {}  # for a page with prompt tokens: its setting, then their nodes
        self._pages = np.empty((settings * len(paths), math.ceil(span / PAGE)), dtype=np.int32)
        for row, (index, path) in enumerate(product(range(settings), paths)):
            setting = 0 if is_clean else index
            for at in range(self._pages.shape[1]):
                nodes = path[at * PAGE : (at + 1) * PAGE]
                name = (setting, nodes[-1]) if len(nodes) == PAGE else ("own", row, at)
                self._pages[row, at] = number = numbers.setdefault(name, len(numbers))
                if nodes:
                    sources[number] = [setting, *nodes, *[0] * (PAGE - len(nodes))]
        self._count, self._filled = len(numbers), torch.tensor(list(sources))
        self._sources = torch.tensor(list(sources.values()))

    def filled(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """From [settings, heads, nodes, size] to keys [pages, heads, size, PAGE] and values [..., PAGE, size]."""
        keys, values = (part[self._sources[:, :1], :, self._sources[:, 1:]].transpose(1, 2) for part in (keys, values))
        keys, values = (
            part.new_empty(self._count, *part.shape[1:]).index_copy_(0, self._filled, part)
            for part in (keys.mT, values)
        )
        return keys, values

    def turn_to(self, rows: NDArray[np.intp], positions: NDArray[np.intp]) -> None:
        """Get ready for a step in which these rows write at these positions."""
        # A row that is shorter than others repeats its last token, hidden, so that no unwritten value is read.
        read = np.minimum(np.arange(positions.max() + 1), positions[:, None])
        pages = torch.from_numpy(self._pages[rows[:, None], read // PAGE])
        slots = torch.from_numpy(read % PAGE).int()
        self.written = pages[:, -1].long(), slots[:, -1].long()
        self.is_hidden = torch.from_numpy(np.arange(read.shape[1]) > positions[:, None])[:, None]  # [rows, 1, T]
        self.places = cache(partial(_places, pages, slots))


def _places(pages: Tensor, slots: Tensor, heads: int, key_heads: int, size: int) -> tuple[Tensor, Tensor]:
    """The table rows that each query head sums: of keys [rows, heads, pages, size], and of values [rows, heads, T]."""
    own_head = (torch.arange(heads, dtype=torch.int32) // (heads // key_heads))[:, None]
    tables = pages[:, None] * key_heads + own_head
    return tables[..., ::PAGE, None] * size + torch.arange(size, dtype=torch.int32), tables * PAGE + slots[:, None]


class PagedCache(DynamicCache):  # type: ignore[misc]
    """The cache of the `pages` shortcut, which only `PAGED_ATTENTION` can read.

    Keys and values lie in pages of some tokens each. Rows share a page of their prompts if all up to its end is equal
    and is steered alike, and a row that leaves moves nothing. Both of attention's products are weighted sums of a
    table's rows, which `embedding_bag` reads in place, at about twice the speed of as many small matrix products.
    """

    def __init__(
        self,
        paths: list[list[int]],
        settings: int,
        span: int,
        is_clean: Mapping[int, bool],
        take: Callable[[int], tuple[Tensor, Tensor]],
    ) -> None:
        """`paths` has each prompt's nodes. `take` gives a block's keys and values [settings, heads, nodes, size]."""
        super().__init__()
        table_for = cache(partial(_PageTable, paths, settings, span))
        self._tables = {block: table_for(clean) for block, clean in is_clean.items()}
        self._pages = {block: table.filled(*take(block)) for block, table in self._tables.items()}
        self._lengths = np.tile([len(path) for path in paths], settings)
        self._step = 0

    def turn_to(self, rows: NDArray[np.intp], step: int) -> None:
        self._step = step
        for table in set(self._tables.values()):
            table.turn_to(rows, self._lengths[rows] + step)

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return int(self._lengths.max()) + self._step

    def update(self, keys: Tensor, values: Tensor, layer_idx: int, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        table, (key_pages, value_pages) = self._tables[layer_idx], self._pages[layer_idx]
        page, slot = table.written
        key_pages[page, :, :, slot], value_pages[page, :, slot] = keys[:, :, 0], values[:, :, 0]
        vars(keys)["attend"] = partial(_attend_to_pages, table, key_pages, value_pages)
        return keys, values


def _attend_to_pages(table: _PageTable, key_pages: Tensor, value_pages: Tensor, queries: Tensor) -> Tensor:
    """From scaled queries [rows, heads, 1, size] to [rows, heads, size]."""
    key_places, value_places = table.places(queries.shape[1], *key_pages.shape[1:3])
    scores = _weighted_sums(key_pages, key_places, queries.expand_as(key_places)).flatten(2)
    weights = scores[..., : value_places.shape[-1]].masked_fill_(table.is_hidden, -torch.inf).softmax(-1)
    return _weighted_sums(value_pages, value_places, weights)


def _weighted_sums(pages: Tensor, places: Tensor, weights: Tensor) -> Tensor:
    """Sum over the last axis of `places`, which index the last but one of `pages` and all before it."""
    sums = nn.functional.embedding_bag(
        places.flatten(0, -2), pages.flatten(0, -2), mode="sum", per_sample_weights=weights.flatten(0, -2).contiguous()
    )
    return sums.view(*places.shape[:-1], -1)


def _paged_attention(
    module: nn.Module, query: Tensor, key: Tensor, *_: Any, scaling: float | None = None, **__: Any
) -> Any:
    """transformers' attention interface. The cache has left the way to its pages on the key."""
    attend: Callable[[Tensor], Tensor] = vars(key)["attend"]
    return attend(query * (scaling or query.shape[-1] ** -0.5))[:, None], None


AttentionInterface.register(PAGED_ATTENTION, _paged_attention)
