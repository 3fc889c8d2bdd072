"""Word salad: an answer that the unsteered model finds far less likely than anything it would write itself."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from steercurve.core.requests import Score

# In nats a token. reports/judge has the answers that these were set on.
LEAST_LIMIT = 3.0
MARGIN = 1.5  # over the unsteered model's own answers, which cost more when they are sampled or instructed
OPENING = 10.0  # nats in all that an answer may spend on beginning in an unexpected style
FEWEST_TOKENS = 16  # a shorter answer is all opening
GUESSING = 1 / 3  # of a blind guess's cost; a model whose own answers cost more can't tell sense from nonsense


@dataclass(frozen=True)
class Coherence:
    limit: float = math.inf  # nats a token

    @classmethod
    def of(cls, own: Sequence[Mapping[Score, float]], vocabulary: int) -> Self:
        """From the log-probabilities of each set of answers that the model wrote unsteered."""
        costs = [-sum(found.values()) / sum(map(_length, found)) for found in own if found]
        if not costs or not max(costs) < GUESSING * math.log(vocabulary):
            return cls()
        return cls(max(LEAST_LIMIT, max(costs) + MARGIN))

    def can_tell(self, answer: Score) -> bool:
        return math.isfinite(self.limit) and _length(answer) >= FEWEST_TOKENS

    def is_salad(self, answer: Score, logprob: float) -> bool:
        return self.can_tell(answer) and -logprob > OPENING + self.limit * _length(answer)


def _length(answer: Score) -> int:
    return len(answer.continuations[0])
