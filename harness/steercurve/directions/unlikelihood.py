"""Training a vector against its own loops, by making their tokens unlikely (Welleck et al. 2020).

A small model that is steered into a style soon repeats itself. Written text can't show that, so the model has to write.
"""

from collections.abc import Sequence
from itertools import cycle

from torch import Tensor

from steercurve.core.loops import repeats
from steercurve.core.requests import Generate, Generated, Score
from steercurve.engine.edits import Intervention
from steercurve.engine.engine import Engine
from steercurve.engine.gradients import Shifts, gradient_passes

FEWEST_REPEATS = 8  # tokens, for a reply to count
MOST_REPEATS = 16  # of a reply that are read. By then a loop feeds itself, and says nothing of how it began
MOST_REPLIES = 6


class OwnLoops:
    """The replies that repeat themselves most under a vector. Each step of the training takes the next of them."""

    def __init__(self, engine: Engine, prompts: Sequence[Generate], steering: Intervention, first_block: int) -> None:
        texts = []
        for prompt, [reply] in zip(prompts, engine.answer(prompts, [steering]), strict=True):
            assert isinstance(reply, Generated)
            if len(places := repeats(reply.tokens)) >= FEWEST_REPEATS:
                end = places[:MOST_REPEATS][-1] + 1
                texts.append((len(places), Score(prompt.context, (reply.tokens[:end],))))
        worst = sorted(texts, key=lambda text: -text[0])[:MOST_REPLIES]
        self._passes = cycle(
            gradient_passes(engine.model, [text], first_block, steering.positions, engine.tuning)[0]
            for _, text in worst
        )

    def backward(self, shifts: Shifts) -> None:
        """Add the gradient of the next reply's loss, if any reply looped."""
        if one_pass := next(self._passes, None):
            [logprobs] = one_pass.of_targets(one_pass.logprobs(shifts))
            _unlikelihood(logprobs[repeats(one_pass.texts[0].continuations[0])]).backward()


def _unlikelihood(logprobs: Tensor) -> Tensor:
    return -(1 - logprobs.exp()).clamp(min=1e-3).log().mean()
