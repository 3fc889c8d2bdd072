"""A corrected judge is a logistic regression from the default judge's hidden states to labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from steercurve.core.hashing import content_hash
from steercurve.core.labels import FEWEST_LABELS, Label, canonical
from steercurve.core.metric import JudgeTest
from steercurve.core.vector import Floats
from steercurve.directions.estimators import logistic_regression
from steercurve.sweeps.asker import DefaultJudge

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
        shares = INVERSE_PENALTY / np.where(labels, 2 * labels.mean(), 2 * (1 - labels.mean()))
        weights, bias = logistic_regression((states - centre) / spread, labels, shares)
        return cls(weights / spread, bias - centre @ (weights / spread))

    def marks(self, states: Floats) -> Marks:
        return np.asarray(states @ self.weights + self.bias > 0)


@dataclass(frozen=True, eq=False)
class Correction:
    """What labels show of the plain judge and of a corrected one.

    Each array has an entry for every label whose answer the plain judge has scored.
    """

    labels: Marks
    plain: Marks
    held_out: Marks | None = None  # by a corrected judge, if there are enough labels to try one
    judge: CorrectedJudge | None = None  # if it tests better
    fingerprint: str | None = None  # of that judge

    @classmethod
    def of(cls, labels: Sequence[Label], test: JudgeTest, default: DefaultJudge) -> Self:
        """The labels' order doesn't matter."""
        labels = sorted(labels, key=lambda label: label.id)
        truth = np.array([label.label for label in labels], dtype=bool)
        scores = np.array([label.score for label in labels], dtype=float)
        is_scored = np.isfinite(scores)
        known, plain = truth[is_scored], scores[is_scored] > test.threshold
        if min(truth.sum(), (~truth).sum()) < FEWEST_LABELS:
            return cls(known, plain)
        states = default.states([label.answer for label in labels], test.description)
        held_out = held_out_marks(states, truth, [canonical(label.prompt) for label in labels])[is_scored]
        if np.sum(held_out == known) <= np.sum(plain == known):
            return cls(known, plain, held_out)
        fitted_to = [(label.id, label.label) for label in labels]
        fingerprint = content_hash(default.model.fingerprint, test.description, fitted_to)
        return cls(known, plain, held_out, CorrectedJudge.fit(states, truth), fingerprint)

    def agreed(self, marks: Marks) -> int:
        return int(np.sum(marks == self.labels))

    def test(self, plain: JudgeTest) -> JudgeTest:
        """Of the judge in use. Labels join the plain judge's known examples, and are a corrected one's only ones."""
        if self.judge and self.held_out is not None:
            marks, texts = self.held_out, "labels that were held out of its fit"
            looks_for = plain.model_dump(include={"description", "rubric", "scale", "signature", "threshold"})
            test = JudgeTest(judge=f"{plain.judge} as labels corrected it", **looks_for)
        else:
            marks, texts, test = self.plain, f"{plain.texts} and labels" if plain.positives else "labels", plain
        counts = {
            "positives": test.positives + int(self.labels.sum()),
            "recognised": test.recognised + int(marks[self.labels].sum()),
            "negatives": test.negatives + int((~self.labels).sum()),
            "false_marks": test.false_marks + int(marks[~self.labels].sum()),
        }
        return test.model_copy(update={"texts": texts, "auc": None, **counts})


def held_out_marks(states: Floats, labels: Marks, prompts: Sequence[str]) -> Marks:
    """Each answer's mark by a judge that was fitted without any answer to its prompt."""
    order = {prompt: place for place, prompt in enumerate(sorted(set(prompts), key=content_hash))}
    folds = np.array([order[prompt] % FOLDS for prompt in prompts])
    marks = np.zeros(len(labels), dtype=bool)
    for fold in np.unique(folds):
        held = folds == fold
        marks[held] = CorrectedJudge.fit(states[~held], labels[~held]).marks(states[held])
    return marks
