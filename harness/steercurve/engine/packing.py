"""Packing token sequences for one forward pass, and running the blocks over the pack.

A pack is either padded rows, or a tree in which shared prefixes are stored once. It is run once unsteered, and then
each setting computes only the part that it changes.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import DynamicCache

from steercurve.core.requests import Tokens
from steercurve.core.setting import Positions
from steercurve.engine.batching import Tuning, evenly
from steercurve.engine.cpu_attention import attending_in_tiles
from steercurve.engine.edits import Intervention, Rows, Site, editing, is_steered, recording
from steercurve.engine.model import LanguageModel

KeysValues = dict[int, tuple[Tensor, Tensor]]  # block -> keys and values, each [rows, heads, T, head size]


@dataclass(frozen=True)
class TokenSequence:
    """A sequence whose first `prompt_length` positions are its prompt."""

    tokens: Tokens
    prompt_length: int

    def marked(self, mode: Positions) -> list[tuple[int, bool]]:
        return [(token, bool(is_steered(mode, at, self.prompt_length))) for at, token in enumerate(self.tokens)]


@dataclass(frozen=True)
class Pack:
    tokens: NDArray[np.int64]  # [rows, T]
    positions: NDArray[np.int64]  # [rows, T]
    steered: NDArray[np.bool_]  # [rows, T]
    paths: list[list[int]]  # for each sequence, where its tokens stand in the flattened [rows * T]
    visible: NDArray[np.bool_] | None = None  # in a tree, [T, T]: each token sees itself and its ancestors
    clean: int = 0  # in a tree, this many leading tokens have no steered token in sight


def pack_rows(sequences: Sequence[TokenSequence], mode: Positions) -> Pack:
    """A row for each distinct one, padded on the right, which a causal model ignores with no mask or position ids."""
    width = max(len(sequence.tokens) for sequence in sequences)
    starts = {sequence: row * width for row, sequence in enumerate(dict.fromkeys(sequences))}
    marked = np.array([sequence.marked(mode) + [(0, False)] * (width - len(sequence.tokens)) for sequence in starts])
    paths = [list(range(starts[sequence], starts[sequence] + len(sequence.tokens))) for sequence in sequences]
    return Pack(marked[..., 0], np.tile(np.arange(width), (len(starts), 1)), marked[..., 1].astype(bool), paths)


def pack_tree(sequences: Sequence[TokenSequence], mode: Positions) -> Pack:
    """One row without padding. Tokens are shared where all before them is equal and is steered alike."""
    nodes: dict[tuple[int, int, bool], int] = {}  # (parent, token, steered) -> index
    paths = []
    for sequence in sequences:
        path = [-1]
        for token, steered in sequence.marked(mode):
            path.append(nodes.setdefault((path[-1], token, steered), len(nodes)))
        paths.append(path[1:])
    parents, tokens, flags = np.array(list(nodes)).T
    visible = np.eye(len(nodes), dtype=bool)
    for node, parent in enumerate(parents):
        if parent >= 0:
            visible[node] |= visible[parent]
    touched = visible[:, flags.astype(bool)].any(axis=1)
    order = np.argsort(touched, kind="stable")  # clean tokens first; parents still come before their children
    place = np.argsort(order)
    return Pack(
        tokens=tokens[None, order],
        positions=visible.sum(axis=1)[None, order] - 1,
        steered=flags[None, order].astype(bool),
        paths=[place[path].tolist() for path in paths],
        visible=visible[order][:, order],
        clean=int((~touched).sum()),
    )


def fork_in(text: Tokens) -> tuple[Tokens, tuple[Tokens, Tokens]]:
    """A prefix and two ways to go on from it, for testing whether a model can read a tree.

    Laid out as one, the second way follows the first, so a model that looks at a token's neighbours, carries a state
    or counts places misreads it. It is real text, since rounding is much larger on nonsense.
    """
    excerpt = (text * 8)[len(text) // 2 :]
    return excerpt[:4], ((1, 2, 3) * 8, excerpt[4:7])


@dataclass(frozen=True)
class Pass:
    """What the blocks made of a pack under some of the interventions."""

    indices: Sequence[int]
    hidden: Tensor  # [interventions, tokens from `start` on, H]: the last block's output
    start: int
    keys_values: KeysValues  # of all tokens, for the blocks that ran, if they were asked for


class PackRunner:
    """A pack, with the unsteered pass over it that all interventions build on.

    `saved` has the unsteered output of the blocks that interventions resume after. With `keep`, each pass keeps its
    keys and values.
    """

    def __init__(
        self,
        model: LanguageModel,
        pack: Pack,
        interventions: Sequence[Intervention],
        tuning: Tuning,
        keep: bool = False,
    ) -> None:
        self._model, self._pack, self._interventions, self._tuning = model, pack, interventions, tuning
        self._keep, self._last = keep, Site(len(model.blocks) - 1)
        self._by_resume_point: dict[int, list[int]] = defaultdict(list)
        self._unchanged: list[int] = []
        for index, intervention in enumerate(interventions):
            if intervention.edits and pack.steered.any():
                self._by_resume_point[intervention.last_clean_block if tuning.uses("resume") else -1].append(index)
            else:
                self._unchanged.append(index)

        cache = SharedPrefix({}, keep=self._keep or pack.clean > 0)
        resumed = [intervention for intervention in interventions if intervention.edits and tuning.uses("resume")]
        clean_blocks = {intervention.last_clean_block for intervention in resumed}
        sites = {self._last, *(Site(block) for block in clean_blocks if block >= 0)}
        with recording(model.blocks, sites) as self.saved:
            run_pack(model, pack, tuning, cache=cache)
        self.unsteered = Pass([], self.saved[self._last].reshape(1, -1, model.width), 0, cache.kept)

    def passes(self) -> Iterator[Pass]:
        """A result for every intervention, as many at a time as the token budget allows."""
        for index in self._unchanged:
            yield Pass([index], self.unsteered.hidden, 0, self.unsteered.keys_values)
        size = self._pack.tokens.size
        # Every copy computes the steered tokens, and in one block at a time holds the keys and values of all.
        at_once = min(
            self._tuning.batch_tokens // max(1, size - self._pack.clean), self._tuning.attended_tokens // size
        )
        for block, indices in self._by_resume_point.items():
            for batch in evenly(indices, at_once):
                yield self._steer(batch, block)

    def _steer(self, indices: Sequence[int], resume_after: int) -> Pass:
        model, start, copies = self._model, self._pack.clean, len(indices)
        prefix: KeysValues = {}
        if start:
            for block, (keys, values) in self.unsteered.keys_values.items():
                prefix[block] = keys[:, :, :start], values[:, :, :start]
        cache = SharedPrefix(prefix, self._keep)
        rows = Rows(
            owners=np.arange(copies).repeat(len(self._pack.tokens)),
            positions=model.tensor(self._pack.positions[:, start:]).repeat(copies, 1),
            steered=model.tensor(self._pack.steered[:, start:]).repeat(copies, 1),
        )
        saved = self.saved.get(Site(resume_after))
        hidden = None if saved is None else saved[:, start:].repeat(copies, 1, 1)
        with (
            nullcontext() if hidden is None else model.resuming_after(resume_after, hidden),
            editing(model.blocks, [self._interventions[index] for index in indices], rows),
            recording(model.blocks, [self._last]) as recorded,
        ):
            run_pack(model, self._pack, self._tuning, copies, start, cache)
        return Pass(indices, recorded[self._last].reshape(copies, -1, model.width), start, cache.kept)


def run_pack(
    model: LanguageModel, pack: Pack, tuning: Tuning, copies: int = 1, start: int = 0, cache: Any = None
) -> None:
    """A forward pass over copies of a pack, for hooks to act on. `cache` holds a tree's tokens before `start`."""
    tokens = model.tensor(pack.tokens[:, start:]).repeat(copies, 1)
    if pack.visible is None:
        model(tokens, attention_mask=torch.ones_like(tokens))
        return
    visible = pack.visible[start:]
    mask = model.additive_mask(model.tensor(visible)).expand(copies, 1, -1, -1)
    with attending_in_tiles(model, mask, visible) if tuning.uses("tiles") else nullcontext():
        model(
            tokens,
            attention_mask=mask,
            position_ids=model.tensor(pack.positions[:, start:]).expand(copies, -1),
            use_cache=cache is not None,
            **{model.cache_argument: cache},
        )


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
