"""Running the blocks over a pack: once unsteered, then for each setting only the part that the setting changes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from steercurve.engine.batching import Tuning, evenly
from steercurve.engine.caches import KeysValues, SharedPrefix
from steercurve.engine.edits import Intervention, Site
from steercurve.engine.hooks import Rows, editing, recording
from steercurve.engine.model import LanguageModel
from steercurve.engine.packing import Pack
from steercurve.engine.tiles import attending_in_tiles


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
        clean = self.unsteered.keys_values.items() if start else ()
        cache = SharedPrefix({block: (k[:, :, :start], v[:, :, :start]) for block, (k, v) in clean}, self._keep)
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
