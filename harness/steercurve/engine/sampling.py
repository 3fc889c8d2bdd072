"""Choosing the next token, and knowing when an answer is over."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from steercurve.core.requests import Generate, Generated, Tokens
from steercurve.engine.model import LanguageModel

CACHED_ROWS = 16  # whose probabilities stay in a CPU's cache from one operation to the next


class TokenPicker:
    """Picks tokens for requests that share a temperature and a top-p.

    A request's random numbers come from its own seed. Its text therefore doesn't depend on what it is batched with,
    and every setting meets the same luck, which keeps comparisons paired.
    """

    def __init__(self, model: LanguageModel, requests: Sequence[Generate]) -> None:
        self._temperature, self._top_p = requests[0].temperature, requests[0].top_p
        steps = max(request.max_new_tokens for request in requests)
        draws = [np.random.default_rng(request.seed).random(steps) for request in requests]
        self._uniforms = model.tensor(np.array(draws, dtype=np.float32))  # [requests, steps]

    def __call__(self, logprobs: Tensor, requests: Tensor, step: int) -> Tensor:
        """Tokens [rows] from `logprobs` [rows, V], whose rows answer the `requests` with those indices."""
        if self._temperature == 0:
            return logprobs.argmax(-1)
        uniforms = self._uniforms[:, step, None][requests]
        if not logprobs.is_cpu:
            return self._sampled(logprobs, uniforms)
        runs = zip(logprobs.split(CACHED_ROWS), uniforms.split(CACHED_ROWS), strict=True)
        return torch.cat([self._sampled(*run) for run in runs])

    def _sampled(self, logprobs: Tensor, uniforms: Tensor) -> Tensor:
        """Tokens are lined up from the likeliest down, and equally likely ones by id."""
        probabilities, last = (logprobs / self._temperature).softmax(-1), logprobs.shape[1] - 1
        # On a CPU, PyTorch's sort takes longer than the model's whole step, and NumPy's a fifteenth of that.
        ranked = (
            torch.from_numpy(np.sort(-probabilities.numpy())) if logprobs.is_cpu else (-probabilities).sort().values
        )
        cumulative = ranked.cumsum(-1).neg_()
        last_kept = torch.searchsorted(cumulative, torch.full_like(uniforms, self._top_p)).clamp_(max=last)
        ranks = torch.searchsorted(cumulative, uniforms * cumulative.gather(1, last_kept)).clamp_(max=last)
        drawn = ranked.gather(1, ranks)
        equals_before = ranks - torch.searchsorted(ranked, drawn)
        return torch.searchsorted((probabilities == -drawn).cumsum(-1), equals_before + 1).clamp_(max=last)[:, 0]


class Draft:
    """An answer that is being written."""

    def __init__(self, model: LanguageModel, request: Generate) -> None:
        self._encoder, self._request = model.encoder, request
        self._end_tokens = set(model.end_tokens)
        if request.stop and model.encoder:
            # A special token is never part of prose, so as a stop it ends reasoning too.
            special = model.encoder.special_tokens
            self._end_tokens.update(special[stop] for stop in request.stop if stop in special)
        # A token has at least one byte, and one more keeps the space that decoding drops from a text's start.
        self._tail = 1 + max((len(stop.encode()) for stop in request.stop), default=0)
        self._logprob, self._finished = 0.0, False
        self._limit = request.answer_tokens or request.max_new_tokens
        self.tokens: list[int] = []

    def add(self, token: int, logprob: float) -> None:
        if math.isnan(logprob):
            self._logprob = logprob
        elif token in self._end_tokens:
            self._finished = True
        else:
            self._logprob += logprob
            self.tokens.append(token)
            self._finished = self._has_reached_stop()
            if self._request.answer_tokens and len(self.tokens) == self._limit:
                self._extend_past_reasoning(self._request.answer_tokens)

    def _extend_past_reasoning(self, answer_tokens: int) -> None:
        """By as many tokens as the answer still lacks."""
        assert self._encoder is not None
        written = self._encoder.answer_length(self._request.context, tuple(self.tokens))
        self._limit = min(self._limit + answer_tokens - written, self._request.max_new_tokens)

    def _has_reached_stop(self) -> bool:
        request, encoder = self._request, self._encoder
        if not request.stop:
            return False
        assert encoder is not None
        tail = encoder.tokenizer.decode(self.tokens[-self._tail :])
        if not any(stop in tail for stop in request.stop):
            return False
        if not request.stops_after_reasoning:
            return True
        answer = encoder.after_reasoning(request.context, tuple(self.tokens), templated=True) or ""
        return any(stop in answer for stop in request.stop)

    @property
    def whole_text(self) -> Tokens:
        return self._request.context + tuple(self.tokens)

    @property
    def is_over(self) -> bool:
        return self._finished or math.isnan(self._logprob) or len(self.tokens) >= self._limit

    def response(self) -> Generated:
        return Generated(tuple(self.tokens), self._finished, self._logprob)
