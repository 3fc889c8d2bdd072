"""What labels show of a judge, and the corrected judge that they give."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from rich.console import Console

from steercurve.core.hashing import content_hash
from steercurve.core.labels import Label, canonical
from steercurve.core.manifest import SCORING_RULES
from steercurve.core.metric import JudgeTest
from steercurve.core.vector import Floats
from steercurve.panels.judges.corrected import CorrectedJudge, Marks, has_enough, held_out_marks
from steercurve.panels.judges.entailment import EntailmentJudge
from steercurve.panels.judges.from_spec import default_judge
from steercurve.panels.judges.judge import Question
from steercurve.panels.review import Review
from steercurve.sweeps.asker import Asker
from steercurve.sweeps.store import Store


class DefaultJudge(Asker):
    """Its scores, and its hidden states. It is loaded only for what the store lacks."""

    def __init__(self, store: Store | None, console: Console, device: str | None = None, plain: bool = False) -> None:
        super().__init__(Review(lambda: self.model), store, console, plain)
        self._device = device
        self._states: dict[Question, str] = {}  # float32, in base 64

    @cached_property
    def model(self) -> EntailmentJudge:
        return default_judge(self._device, self.plain)

    def states(self, answers: Sequence[str], description: str | None) -> Floats:
        """[answers, features]. An answer is read as it would be after a spreadsheet has saved it."""
        questions = [Question("", canonical(answer), description) for answer in answers]
        scope = content_hash("states", self.model.fingerprint, SCORING_RULES, self.plain)
        keys = {question: content_hash(scope, question) for question in questions if question not in self._states}
        kept = self.store.get_values(keys.values()) if self.store else {}
        self._states |= {question: kept[key] for question, key in keys.items() if key in kept}
        if unread := [question for question in keys if question not in self._states]:
            with self.progress(is_brief=True) as progress:
                title = "Reading the answers for the corrected judge"
                for question, state in progress.track(self.model.states(unread), len(unread), description=title):
                    self._states[question] = base64.b64encode(state.astype("<f4").tobytes()).decode()
                    if self.store:
                        self.store.put_value(keys[question], self._states[question])
        return np.array([np.frombuffer(base64.b64decode(self._states[asked]), "<f4") for asked in questions], float)


@dataclass(frozen=True, eq=False)
class Correction:
    """Each array has an entry for every label whose answer the plain judge has scored."""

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
        if not has_enough(truth):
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
