"""A yes or no from hidden states, fitted to a few dozen examples, and its test on examples that it hasn't seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from steercurve.core.hashing import content_hash
from steercurve.core.vector import Floats
from steercurve.directions.estimators import logistic_regression

INVERSE_PENALTY = 0.01  # scikit-learn's C. It is small, since a few dozen labels meet thousands of features
FOLDS = 8

Marks = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class LinearClassifier:
    weights: Floats  # [features]
    bias: float

    @classmethod
    def fit(cls, states: Floats, labels: Marks) -> Self:
        """`states` are [labels, features]. They are standardised, and the two sides weigh the same."""
        if labels.all() or not labels.any():
            return cls(np.zeros(states.shape[1]), 1.0 if labels.any() else -1.0)
        centre, spread = states.mean(axis=0), states.std(axis=0)
        spread[spread == 0] = 1
        shares = INVERSE_PENALTY / np.where(labels, 2 * labels.mean(), 2 * (1 - labels.mean()))
        weights, bias = logistic_regression((states - centre) / spread, labels, shares)
        return cls(weights / spread, bias - centre @ (weights / spread))

    def marks(self, states: Floats) -> Marks:
        return np.asarray(states @ self.weights + self.bias > 0)


def held_out_marks(states: Floats, labels: Marks, prompts: Sequence[str]) -> Marks:
    """Each example's mark by a classifier that was fitted without any example of its prompt."""
    order = {prompt: place for place, prompt in enumerate(sorted(set(prompts), key=content_hash))}
    folds = np.array([order[prompt] % FOLDS for prompt in prompts])
    marks = np.zeros(len(labels), dtype=bool)
    for fold in np.unique(folds):
        held = folds == fold
        marks[held] = LinearClassifier.fit(states[~held], labels[~held]).marks(states[held])
    return marks
