"""The condition of `when`: a classifier of the unsteered model's reading of a prompt (after Lee et al., 2024).

It reads the user's first message alone, so that neither a system prompt nor a later turn changes its decision.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from steercurve.core.records import Records
from steercurve.core.requests import Tokens
from steercurve.core.vector import Parameters
from steercurve.directions.classifier import LinearClassifier
from steercurve.engine.activations import Reading, read_text
from steercurve.engine.model import LanguageModel
from steercurve.engine.text import Encoder

PARAMETER = "when"  # among a run's parameters: the classifier's weights, and then its bias


@dataclass(frozen=True, eq=False)
class Condition:
    block: int
    classifier: LinearClassifier

    @classmethod
    def of(cls, records: Records) -> Self | None:
        """None for a run without `when`."""
        if (when := records.manifest.when) is None:
            return None
        stored = records.parameters[PARAMETER][when.block].astype(np.float64)
        return cls(when.block, LinearClassifier(stored[:-1], stored[-1]))

    @property
    def parameters(self) -> Parameters:
        return {PARAMETER: {self.block: np.append(self.classifier.weights, self.classifier.bias).astype(np.float32)}}

    def is_met(self, model: LanguageModel, encoder: Encoder, context: Tokens) -> bool:
        """For a prompt or a whole conversation, as the model is given it."""
        tokens, averaged = reading_of(encoder.first_message(context), encoder)
        [hidden] = read_text(model, tokens, [self.block])
        return bool(self.classifier.marks(hidden[-averaged:].mean(axis=0)))


def reading_of(message: str, encoder: Encoder) -> Reading:
    """The mean leaves out the first position, an attention sink whose huge norm would drown the words."""
    tokens = (encoder.start_token, *encoder.bare_tokens(message))[: encoder.context_limit]
    return tokens, max(1, len(tokens) - 1)
