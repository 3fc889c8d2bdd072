"""A corrected judge is a logistic regression from the default judge's hidden states to labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from steercurve.core.hashing import content_hash
from steercurve.core.labels import FEWEST_LABELS, Label, canonical
from steercurve.core.metric import JudgeTest
from steercurve.directions.classifier import LinearClassifier, Marks, held_out_marks
from steercurve.sweeps.asker import DefaultJudge


@dataclass(frozen=True, eq=False)
class Correction:
    """What labels show of the plain judge and of a corrected one.

    Each array has an entry for every label whose answer the plain judge has scored.
    """

    labels: Marks
    plain: Marks
    held_out: Marks | None = None  # by a corrected judge, if there are enough labels to try one
    judge: LinearClassifier | None = None  # if it tests better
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
        return cls(known, plain, held_out, LinearClassifier.fit(states, truth), fingerprint)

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
