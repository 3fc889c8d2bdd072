"""A corrected judge: a logistic regression from the default judge's hidden states to labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from steercurve.core.hashing import content_hash
from steercurve.core.labels import FEWEST_LABELS
from steercurve.core.vector import Floats

INVERSE_PENALTY = 0.01  # scikit-learn's C. It is small, since a few dozen labels meet thousands of features
FOLDS = 8

Marks = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class CorrectedJudge:
    weights: Floats  # [features]
    bias: float

    @classmethod
    def fit(cls, states: Floats, labels: Marks) -> Self:
        """`states` are [labels, features]. They are standardised, and the two sides weigh the same."""
        if labels.all() or not labels.any():
            return cls(np.zeros(states.shape[1]), 1.0 if labels.any() else -1.0)
        centre, spread = states.mean(axis=0), states.std(axis=0)
        spread[spread == 0] = 1
        inputs = (states - centre) / spread
        shares = INVERSE_PENALTY / np.where(labels, 2 * labels.mean(), 2 * (1 - labels.mean()))

        def loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
            weights, bias = parameters[:-1], parameters[-1]
            logits = inputs @ weights + bias
            errors = shares * (expit(logits) - labels)
            loss = shares @ (np.logaddexp(0, logits) - labels * logits) + weights @ weights / 2
            return loss, np.append(errors @ inputs + weights, errors.sum())

        found = minimize(loss_and_gradient, np.zeros(len(centre) + 1), jac=True, method="L-BFGS-B", tol=1e-10).x
        weights = found[:-1] / spread
        return cls(weights, found[-1] - centre @ weights)

    def marks(self, states: Floats) -> Marks:
        return np.asarray(states @ self.weights + self.bias > 0)


def has_enough(labels: Marks) -> bool:
    return bool(min(labels.sum(), (~labels).sum()) >= FEWEST_LABELS)


def held_out_marks(states: Floats, labels: Marks, prompts: Sequence[str]) -> Marks:
    """Each answer's mark by a judge that was fitted without any answer to its prompt."""
    order = {prompt: place for place, prompt in enumerate(sorted(set(prompts), key=content_hash))}
    folds = np.array([order[prompt] % FOLDS for prompt in prompts])
    marks = np.zeros(len(labels), dtype=bool)
    for fold in np.unique(folds):
        held = folds == fold
        marks[held] = CorrectedJudge.fit(states[~held], labels[~held]).marks(states[held])
    return marks
