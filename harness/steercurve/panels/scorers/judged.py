"""A judge as a scorer: its raw score of an answer, and whether the answer counts as showing the behaviour."""

import math
from typing import Literal

from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.metric import JudgeTest
from steercurve.panels.judges.entailment import EntailmentJudge
from steercurve.panels.judges.judge import Question, signature_of
from steercurve.panels.judges.sides import Exchange, Sides, auc, threshold
from steercurve.panels.review import Review
from steercurve.spec.sections import ScorerSpec


class JudgedScorer:
    def __init__(self, spec: ScorerSpec, review: Review, want: Literal["more", "less"] | None) -> None:
        """`want` is what would count for the vector: None in a probe, where nothing does."""
        self.name = spec.name or ("judge" if spec.judge else "rubric")
        if spec.rubric and isinstance(review.judge, EntailmentJudge):
            raise InputError(
                f"scorer '{self.name}' has a rubric, which the entailment judge '{review.judge.name}' can't follow; "
                "name a chat model, as in judge: {model: ID}, or replace the rubric with {judge: a few words}"
            )
        self._spec, self._review, self._want = spec, review, want
        self.fingerprint = content_hash(review.judge.fingerprint, spec.judge, spec.rubric, spec.scale, want)
        self.test = JudgeTest(judge=review.judge.name, signature=tuple(signature_of(review.judge)))

    def question(self, exchange: Exchange) -> Question:
        return Question(*exchange, self._spec.judge, self._spec.rubric, self._spec.scale or (0, 1))

    def score(self, exchange: Exchange) -> float:
        return self._review.score(self.question(exchange))

    def take_test(self, sides: Sides) -> None:
        showing, lacking = ([self.score(one) for one in side] for side in (sides.showing, sides.lacking))
        self.test = JudgeTest(
            judge=self.test.judge,
            signature=self.test.signature,
            texts=f"{len(showing) + len(lacking)} texts of {sides.origin}",
            auc=auc(showing, lacking),
            threshold=threshold(showing, lacking, sides.lacking_is_neutral),
        )

    def shows(self, exchange: Exchange) -> float:
        score = self.score(exchange)
        return score if math.isnan(score) else float(score > self.test.threshold)

    def favours(self, exchange: Exchange) -> bool:
        """Whether the answer would count for the vector, if it is sound."""
        return self._want is not None and self.shows(exchange) == (self._want == "more")

    def mark(self, exchange: Exchange, sound: bool | None) -> float:
        """`sound` says that the answer is whole and on topic, and is None where the judge wouldn't tell."""
        if sound is False and self._want == "more":
            return 0.0
        return math.nan if not sound and self.favours(exchange) else self.shows(exchange)
