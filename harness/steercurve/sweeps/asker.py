"""Getting a judge's scores: from the cache where it has them, and otherwise from the judge."""

import base64
import json
import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from importlib.metadata import version

import numpy as np
from rich.console import Console
from rich.progress import Progress

from steercurve.core.hashing import content_hash
from steercurve.core.labels import canonical
from steercurve.core.manifest import SCORING_RULES
from steercurve.core.signature import Signature, is_same_judge
from steercurve.core.vector import Floats
from steercurve.panels.judges.entailment import EntailmentJudge
from steercurve.panels.judges.from_spec import default_judge
from steercurve.panels.judges.judge import Question, signature_of
from steercurve.panels.review import Review
from steercurve.sweeps.store import Store


class Asker:
    """Asks the judge, and never for the same thing twice."""

    def __init__(self, review: Review, store: Store | None, console: Console, plain: bool = False) -> None:
        self.review, self.store, self.console, self.plain = review, store, console, plain

    def judge(self, questions: Iterable[Question], title: str, is_brief: bool = False) -> None:
        """Put each question's score into the review. Each is saved as it comes, so a failure loses none.

        A missing one isn't saved: the judge may have been mended by the next sweep.
        """
        review = self.review
        new = [question for question in dict.fromkeys(questions) if question.answer and question not in review.scores]
        keys = {question: content_hash(self._judge_scope, question) for question in new}
        kept = self.store.get_values(keys.values()) if self.store and keys else {}
        review.scores.update({question: kept[key] for question, key in keys.items() if key in kept})
        unasked = [question for question in new if question not in review.scores]
        if not unasked:
            return
        with self.progress(is_brief) as progress:
            for question, score in progress.track(review.judge.score(unasked), len(unasked), description=title):
                review.scores[question] = math.nan if score is None else score
                if self.store and score is not None:
                    self.store.put_value(keys[question], score)

    @cached_property
    def _judge_scope(self) -> str:
        """All that decides a score, apart from the question."""
        judge = self.review.judge
        scope = content_hash(judge.fingerprint, version("steercurve"), SCORING_RULES)
        if self.store and (signature := signature_of(judge)):
            return content_hash(scope, _as_first_seen(signature, self.store, scope))
        return content_hash(scope, self.plain)

    def progress(self, is_brief: bool) -> Progress:
        is_hidden = is_brief and not self.console.is_interactive
        return Progress(console=self.console, speed_estimate_period=3600, transient=is_brief, disable=is_hidden)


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


def _as_first_seen(signature: Signature, store: Store, key: str) -> Signature:
    """The stored signature of the same judge, which unlike tonight's is the same every night."""
    seen: list[Signature] = json.loads(store.get_values([key]).get(key, "[]"))
    for earlier in seen:
        if is_same_judge(earlier, signature):
            return earlier
    store.put_value(key, json.dumps([*seen, signature]))
    return signature
