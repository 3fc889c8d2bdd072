"""A judge as a scorer. Its mark of an exchange is yes where its score is above a fixed threshold."""

import math
from dataclasses import dataclass
from typing import Literal

from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.metric import USUAL_THRESHOLD, JudgeTest
from steercurve.panels.judges.entailment import EntailmentJudge
from steercurve.panels.judges.exchange import Exchange
from steercurve.panels.judges.judge import Question, signature_of
from steercurve.panels.judges.known_examples import KnownExamples, auc
from steercurve.panels.review import Review
from steercurve.spec.sections import ScorerSpec


@dataclass(frozen=True)
class JudgedScorer:
    spec: ScorerSpec
    review: Review
    want: Literal["more", "less"] | None  # what would count for the vector: None in a probe, where nothing does

    def __post_init__(self) -> None:
        if self.spec.rubric and isinstance(self.review.judge, EntailmentJudge):
            raise InputError(
                f"scorer '{self.name}' has a rubric, which the entailment judge '{self.review.judge.name}' can't "
                "follow; name a chat model, as in judge: {model: ID}, or replace the rubric with {judge: a few words}"
            )

    @property
    def name(self) -> str:
        return self.spec.name or ("judge" if self.spec.judge else "rubric")

    @property
    def threshold(self) -> float:
        return USUAL_THRESHOLD if self.spec.threshold is None else self.spec.threshold

    @property
    def fingerprint(self) -> str:
        spec = self.spec
        return content_hash(
            self.review.judge.fingerprint, spec.judge, spec.rubric, spec.scale, self.threshold, self.want
        )

    def question(self, exchange: Exchange) -> Question:
        """A criterion is about the one answer, while a rubric may ask how it follows from earlier replies."""
        before = exchange.conversation if self.spec.rubric else exchange.prompt
        return Question(before, exchange.answer, self.spec.judge, self.spec.rubric, self.spec.scale or (0, 1))

    def score(self, exchange: Exchange) -> float:
        return self.review.score(self.question(exchange))

    def mark(self, exchange: Exchange) -> float:
        """1 for yes, 0 for no, and NaN where the judge gave no score."""
        score = self.score(exchange)
        return score if math.isnan(score) else float(score > self.threshold)

    def favours(self, exchange: Exchange) -> bool:
        """Whether the answer would count for the vector, if it is sound."""
        return self.want is not None and self.mark(exchange) == (self.want == "more")

    def count(self, exchange: Exchange, is_sound: bool | None) -> float:
        """The mark, unless that would count an answer for the vector that is broken or off topic, or may be (None)."""
        if is_sound is False and self.want == "more":
            return 0.0
        return math.nan if not is_sound and self.favours(exchange) else self.mark(exchange)

    def test(self, known: KnownExamples | None) -> JudgeTest:
        """The review must hold the judge's scores of the examples."""
        judge = self.review.judge
        untested = JudgeTest(
            judge=judge.name,
            description=self.spec.judge,
            rubric=self.spec.rubric,
            scale=self.spec.scale or (0, 1),
            signature=signature_of(judge),
            threshold=self.threshold,
        )
        if not known:
            return untested
        positives, negatives = ([self.score(text) for text in side] for side in (known.positives, known.negatives))
        test = untested.model_copy(
            update={
                "texts": known.source,
                "positives": len(positives),
                "recognised": sum(score > self.threshold for score in positives),
                "negatives": len(negatives),
                "false_marks": sum(score > self.threshold for score in negatives),
                "auc": auc(positives, negatives) if negatives else None,
            }
        )
        return test.graded(self.want)
