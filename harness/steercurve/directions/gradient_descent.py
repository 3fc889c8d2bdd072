"""Learning a vector for one block by gradient descent: from a sentence, or from a preference between pairs' sides."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from steercurve.core.errors import InputError
from steercurve.core.items import ItemSet, Pair
from steercurve.core.requests import Score
from steercurve.core.setting import Positions
from steercurve.core.vector import Float32Array
from steercurve.engine.activations import residual_norms
from steercurve.engine.batching import Tuning
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.engine import Engine
from steercurve.engine.gradients import frozen, gradient_passes
from steercurve.engine.model import LanguageModel
from steercurve.engine.text import Encoder

SENTENCE_STEPS = 500
LEARNT = 0.6  # a token's probability; above one half, greedy decoding must pick it
PREFERENCE_STEPS = 48
PAIRS_PER_STEP = 4
BETA = 0.1  # per nat: how soon a pair that has moved stops counting
# In residual norms.
SENTENCE_STEP_LENGTH = 0.1
PREFERENCE_STEP_LENGTH = 0.04
PREFERENCE_LENGTH = 0.2


def requests_of(pairs: ItemSet[Pair], encoder: Encoder) -> list[Score]:
    """Each pair's completions, the positive first. A sentence is a pair with no negative."""
    requests = []
    for pair in pairs.items:
        if pair.are_prompts:
            raise InputError(f"{pairs.source}: this direction learns from completions, and these are prompts")
        completions = [text for text in (pair.positive, pair.negative) if text]
        requests.append(encoder.score(pair.turns, completions, encoder.templated and pair.prompt is not None))
        encoder.check_fits(requests[-1].length, f"{pairs.source} row {pair.row} (counted from 0)")
    return requests


@dataclass(frozen=True)
class Learner:
    """Learns a vector to add at one layer, starting from zero."""

    model: LanguageModel
    layer: int
    positions: Positions
    residual_norm: float
    tuning: Tuning

    def sentence(self, request: Score, steps: int | None) -> tuple[Float32Array, bool]:
        """A vector under which the model says the continuation (Subramani et al. 2022), and whether it surely does."""
        steps = steps or SENTENCE_STEPS
        with self._learning(SENTENCE_STEP_LENGTH) as (vector, optimiser):
            logprobs_under = self._scorer(request)
            for step in range(steps + 1):
                [logprobs] = logprobs_under(vector)
                learnt = bool(logprobs.min() > math.log(LEARNT))
                if (learnt and step > 0) or step == steps:
                    break
                optimiser.zero_grad()
                (-logprobs.mean()).backward()
                optimiser.step()
        return vector.detach().cpu().numpy(), learnt

    def preference(self, requests: Sequence[Score], steps: int | None, seed: tuple[int, ...]) -> Float32Array:
        """A vector of bounded length that favours the positive completions, and subtracted, the negative ones.

        Asking both of it leaves nothing to gain from damage, which would favour the same side under either sign.
        """
        steps = steps or PREFERENCE_STEPS
        rng = np.random.default_rng(seed)
        epochs = math.ceil(steps * PAIRS_PER_STEP / len(requests))
        order = np.concatenate([rng.permutation(len(requests)) for _ in range(epochs)])

        @cache
        def unsteered(index: int) -> Tensor:
            return self._lead(requests[index], torch.zeros(self.model.width))

        with self._learning(PREFERENCE_STEP_LENGTH) as (vector, optimiser):
            schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, steps)
            for batch in order[: steps * PAIRS_PER_STEP].reshape(steps, -1).tolist():
                optimiser.zero_grad()
                for turn, index in enumerate(batch):
                    sign = (-1) ** turn
                    gain = sign * (self._lead(requests[index], sign * vector) - unsteered(index))
                    torch.nn.functional.softplus(-BETA * gain).backward()
                optimiser.step()
                schedule.step()
                with torch.no_grad():
                    vector *= (PREFERENCE_LENGTH * self.residual_norm / vector.norm()).clamp(max=1)
        return vector.detach().cpu().numpy()

    @contextmanager
    def _learning(self, step_length: float) -> Iterator[tuple[Tensor, torch.optim.Optimizer]]:
        with frozen(self.model):
            vector = torch.zeros(self.model.width, device=self.model.device, requires_grad=True)
            rate = step_length * self.residual_norm / math.sqrt(self.model.width)  # Adam moves each coordinate by this
            yield vector, torch.optim.Adam([vector], lr=rate)

    def _lead(self, request: Score, vector: Tensor) -> Tensor:
        positive, negative = self._scorer(request)(vector)
        return positive.sum() - negative.sum()

    def _scorer(self, request: Score) -> Callable[[Tensor], list[Tensor]]:
        """From a vector to the log-probability of each token of each continuation."""
        [texts] = gradient_passes(self.model, [request], self.layer, self.positions, self.tuning)
        return lambda vector: texts.of_targets(texts.logprobs({self.layer: vector}))


def learners(checkpoint: Checkpoint, engine: Engine, blocks: Sequence[int], positions: Positions) -> list[Learner]:
    norms = residual_norms(checkpoint.model, checkpoint.encoder, blocks)
    plain = replace(engine.tuning, shortcuts=frozenset())  # no shortcut has been checked yet
    return [Learner(checkpoint.model, block, positions, norms[block], plain) for block in blocks]
