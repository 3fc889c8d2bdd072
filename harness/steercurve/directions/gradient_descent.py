"""Learning a vector by gradient descent, with the model frozen."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from steercurve.core.errors import InputError
from steercurve.core.items import ItemSet, Pair
from steercurve.core.requests import Score
from steercurve.core.setting import Positions
from steercurve.core.vector import Float32Array
from steercurve.engine.activations import residual_norms
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.edits import Site, intercepting, is_steered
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
            raise InputError(f"{pairs.source}: an optimised vector learns from completions, and these are prompts")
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

    def sentence(self, request: Score, steps: int | None) -> tuple[Float32Array, bool]:
        """A vector under which the model says the continuation (Subramani et al. 2022), and whether it surely does."""
        steps = steps or SENTENCE_STEPS
        with self._learning(SENTENCE_STEP_LENGTH) as (vector, optimiser):
            for step in range(steps + 1):
                [logprobs] = self._logprobs(request, vector)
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
        # The backward pass of the fused attention kernels isn't deterministic.
        with torch.inference_mode(False), torch.enable_grad(), sdpa_kernel(SDPBackend.MATH), ExitStack() as stack:
            vector = torch.zeros(self.model.width, device=self.model.device, requires_grad=True)
            rate = step_length * self.residual_norm / math.sqrt(self.model.width)  # Adam moves each coordinate by this
            for weight in self.model.module.parameters():
                stack.callback(weight.requires_grad_, weight.requires_grad)
                weight.requires_grad_(False)
            yield vector, torch.optim.Adam([vector], lr=rate)

    def _lead(self, request: Score, vector: Tensor) -> Tensor:
        positive, negative = self._logprobs(request, vector)
        return positive.sum() - negative.sum()

    def _logprobs(self, request: Score, vector: Tensor) -> list[Tensor]:
        """Of each token of each continuation. Padding is on the right, where no scored position can see it."""
        model, start = self.model, len(request.context) - 1
        rows = [
            (request.context + answer + (0,) * request.length)[: request.length] for answer in request.continuations
        ]
        steered = is_steered(self.positions, torch.arange(request.length), len(request.context))

        def shift(hidden: Tensor) -> Tensor:
            return (hidden.float() + steered.to(hidden.device)[:, None] * vector.to(hidden.device)).to(hidden.dtype)

        with intercepting(model.blocks, {Site(self.layer): shift}):
            logprobs = model(model.tensor(rows)).logits[:, start:].float().log_softmax(-1)
        return [logprobs[row, range(len(answer)), list(answer)] for row, answer in enumerate(request.continuations)]


def learners(checkpoint: Checkpoint, blocks: Sequence[int], positions: Positions) -> list[Learner]:
    norms = residual_norms(checkpoint.model, checkpoint.encoder, blocks)
    return [Learner(checkpoint.model, block, positions, norms[block]) for block in blocks]
