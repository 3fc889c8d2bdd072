"""What a sweep learns of its answers from models: the sweep fills it in, and the evals read it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from steercurve.core.requests import Score
from steercurve.panels.judges.exchange import Exchange
from steercurve.panels.judges.judge import Judge, Question

ON_TOPIC = "on the topic of the question"  # a criterion like any other


def topic_question(exchange: Exchange) -> Question:
    return Question(exchange.prompt, exchange.answer, ON_TOPIC)


@dataclass
class Review:
    choose_judge: Callable[[], Judge]
    scores: dict[Question, float] = field(default_factory=dict)  # NaN where the judge gave none
    logprobs: dict[Score, float] = field(default_factory=dict)  # of answers, under the unsteered model

    @cached_property
    def judge(self) -> Judge:
        """A sweep with no judge scorer never looks for one."""
        return self.choose_judge()

    def score(self, question: Question) -> float:
        """There is nothing to judge in a blank answer."""
        return self.scores.get(question, math.nan) if question.answer else 0.0
