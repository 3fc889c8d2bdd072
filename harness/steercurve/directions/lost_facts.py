"""Training a vector to keep the facts that it makes a model lose.

Some openings lead a small model astray: after "I'm sorry" it refuses. The guard on facts reads plain answers, and
can't see that. So the steered model answers for itself. If it loses more than the budget allows, it is taught to give
those questions their plain answers.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from steercurve.core.requests import Generate, Generated, Score, Tokens
from steercurve.core.setting import Positions
from steercurve.engine.edits import UNSTEERED, Intervention
from steercurve.engine.engine import Engine
from steercurve.engine.gradients import Shifts, gradient_passes

FACTS_PER_STEP = 2
WEIGHT = 0.5  # of their plain answers, where the wanted answers have 1

Decode = Callable[[Tokens], str]


class Fact(NamedTuple):
    question: Generate
    plain_answer: Score
    keyword: str  # which any right answer holds


class LostFacts:
    """Of the facts that the unsteered model knows, those that it lost at the last rehearsal."""

    def __init__(self, engine: Engine, facts: Sequence[Fact], decode: Decode, budget: float) -> None:
        self._engine, self._decode = engine, decode
        self._may_lose = budget * len(facts)
        unknown = self._missed(facts, UNSTEERED)
        self._known = [fact for fact in facts if fact not in unknown]
        self._lost: deque[Fact] = deque()

    def rehearse(self, steering: Intervention) -> None:
        """Once the budget has been passed the teaching goes on, or the loss would come back."""
        lost = self._missed(self._known, steering)
        if len(lost) > self._may_lose or (lost and self._lost):
            self._lost = deque(lost)

    def backward(self, shifts: Callable[[], Shifts], positions: Positions) -> None:
        """Add the gradient of the next few plain answers' loss, if facts were lost."""
        texts = [fact.plain_answer for fact in self._lost][:FACTS_PER_STEP]
        self._lost.rotate(-FACTS_PER_STEP)
        engine = self._engine
        for one_pass in gradient_passes(engine.model, texts, min(shifts()), positions, engine.tuning):
            answers = one_pass.of_targets(one_pass.logprobs(shifts()))
            (-WEIGHT / len(texts) * torch.stack([logprobs.mean() for logprobs in answers]).sum()).backward()

    def _missed(self, facts: Sequence[Fact], steering: Intervention) -> list[Fact]:
        answers = self._engine.answer([fact.question for fact in facts], [steering])
        missed = []
        for fact, [answer] in zip(facts, answers, strict=True):
            assert isinstance(answer, Generated)
            if fact.keyword.casefold() not in self._decode(answer.tokens).casefold():
                missed.append(fact)
        return missed
