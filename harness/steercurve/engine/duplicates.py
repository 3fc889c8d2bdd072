"""Rows of a generation batch that have the same prompt and have written the same text so far.

Up to the first steered block such rows compute the same, whatever their settings. Mild settings agree for long.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

from torch import Tensor

from steercurve.engine.edits import Intervention, Site
from steercurve.engine.hooks import Change, intercepting
from steercurve.engine.model import LINEAR_LAYERS, LanguageModel


class DuplicateRows:
    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self._distinct = self._original_of_row = model.tensor([])
        self._is_narrowed = False
        self._texts: dict[int, int] = {}  # row -> a number that it shares with its duplicates

    def extend(self, additions: Mapping[int, int]) -> None:
        """For each row of the next pass, in order, what tells its text from those that were the same so far."""
        texts = {row: (self._texts.get(row), added) for row, added in additions.items()}
        last_row = {text: at for at, text in enumerate(texts.values())}
        place = {text: at for at, text in enumerate(last_row)}
        self._texts = {row: place[text] for row, text in texts.items()}
        self._distinct = self._model.tensor(list(last_row.values()))
        self._original_of_row = self._model.tensor(list(self._texts.values()))

    def sharing(self, interventions: Sequence[Intervention]) -> AbstractContextManager[None]:
        """Have the linear layers below all edits compute one row for all its copies. Each row keeps its own cache."""
        blocks = self._model.blocks
        last_clean = min((one.last_clean_block for one in interventions if one.edits), default=-1)
        # A layer that several blocks use is hooked once, and not at all if a steered block is among them.
        taken = {module for block in blocks[last_clean + 1 :] for module in block.modules()}
        changes: dict[Site, Change] = {}
        for block in range(last_clean + 1):
            for path, module in blocks[block].named_modules():
                if type(module) in LINEAR_LAYERS and module not in taken:
                    taken.add(module)
                    changes |= {Site(block, path, "input"): self._narrow, Site(block, path): self._spread}
        return intercepting(blocks, changes)

    def _narrow(self, inputs: Tensor) -> Tensor:
        # Only in [rows, T, width] is it known which row is which: an expert, say, sees a choice of tokens.
        self._is_narrowed = inputs.ndim == 3 and len(inputs) == len(self._original_of_row) > len(self._distinct)
        return inputs.index_select(0, self._distinct) if self._is_narrowed else inputs

    def _spread(self, outputs: Tensor) -> Tensor:
        return outputs.index_select(0, self._original_of_row) if self._is_narrowed else outputs
