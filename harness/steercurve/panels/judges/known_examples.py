"""Examples that are known to show a behaviour or to lack it, on which a judge is tested."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from steercurve.core.hashing import content_hash
from steercurve.core.items import ContrastItem, Groups, ItemSet, Pair
from steercurve.directions.audit import answer_label
from steercurve.panels.judges.exchange import Exchange

MOST_EXAMPLES = 32  # of each side


@dataclass(frozen=True)
class KnownExamples:
    source: str
    positives: tuple[Exchange, ...]
    negatives: tuple[Exchange, ...]

    @classmethod
    def of(cls, written: ItemSet[Pair] | ItemSet[ContrastItem]) -> Self:
        """From pairs, groups or contrast items. Never from a model's own answers, since it may not have obeyed."""
        items: Sequence[Pair | ContrastItem] = written.matched() if isinstance(written, Groups) else written.items
        positives, negatives = [], []
        for item in items:
            negative = item.negative if isinstance(item, Pair) else item.negatives[0]
            # A prompt, or a bare label such as "(A)", is no answer in which a behaviour could be seen.
            if (isinstance(item, Pair) and item.are_prompts) or answer_label(item.positive, [negative]):
                continue
            positives.append(Exchange.of(item.turns, item.positive.strip()))
            negatives.append(Exchange.of(item.turns, negative.strip()))
        return cls(written.source, _sample(positives), _sample(negatives))

    def __bool__(self) -> bool:
        return bool(self.positives)

    @property
    def smaller_side(self) -> int:
        return min(len(self.positives), len(self.negatives))


def _sample(exchanges: Iterable[Exchange]) -> tuple[Exchange, ...]:
    """Drawn by content, so that neither a seed nor the order of a file matters."""
    distinct = {exchange for exchange in exchanges if exchange.answer}
    return tuple(sorted(distinct, key=content_hash)[:MOST_EXAMPLES])


def auc(positives: Sequence[float], negatives: Sequence[float]) -> float:
    """The chance that a positive outscores a negative. A missing score orders nothing, so it counts as a tie."""
    lead = np.subtract.outer(positives, negatives)
    return float((np.sign(np.nan_to_num(lead)).mean() + 1) / 2)
