"""Choosing the next token."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from steercurve.core.requests import Generate, Generated
from steercurve.engine.model import LanguageModel


class TokenPicker:
    """Picks tokens for requests that share a temperature and a top-p.

    A request's random numbers come from its own seed. Its text therefore doesn't depend on what it is batched with,
    and every setting meets the same luck, which keeps comparisons paired.
    """

    def __init__(self, requests: Sequence[Generate]) -> None:
        self._temperature, self._top_p = requests[0].temperature, requests[0].top_p
        steps = max(request.max_new_tokens for request in requests)
        draws = [np.random.default_rng(request.seed).random(steps) for request in requests]
        self._uniforms = np.array(draws, dtype=np.float32)  # [requests, steps]

    def __call__(self, logprobs: Tensor, requests: Sequence[int], step: int) -> Tensor:
        """Tokens [rows] from `logprobs` [rows, V], whose rows answer the `requests` with those indices."""
        if self._temperature == 0:
            return logprobs.argmax(-1)
        probabilities, order = (logprobs / self._temperature).softmax(-1).sort(descending=True, stable=True)
        cumulative = probabilities.cumsum(-1)
        last_kept = (cumulative < self._top_p).sum(-1, keepdim=True).clamp(max=logprobs.shape[1] - 1)
        uniforms = torch.from_numpy(self._uniforms[list(requests), step, None]).to(logprobs.device)
        ranks = (cumulative < uniforms * cumulative.gather(1, last_kept)).sum(-1, keepdim=True)
        return order.gather(1, ranks)[:, 0]


def extended(response: Generated, token: int, logprob: float, model: LanguageModel, stops: Sequence[str]) -> Generated:
    if math.isnan(logprob):
        return Generated(response.tokens, finished=False, logprob=logprob)
    if token in model.end_tokens:
        return Generated(response.tokens, finished=True, logprob=response.logprob)
    tokens = (*response.tokens, token)
    # A token has at least one byte, and one more keeps the space that decoding drops from a text's start.
    tail = model.tokenizer.decode(tokens[-1 - max(len(stop.encode()) for stop in stops) :]) if stops else ""
    return Generated(tokens, finished=any(stop in tail for stop in stops), logprob=response.logprob + logprob)
