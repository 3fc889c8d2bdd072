"""The engine: given requests and all the interventions together, it answers every request under each."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import torch
from more_itertools import map_reduce
from torch import nn

from steercurve.core.errors import RunError
from steercurve.core.requests import BRIEF_GENERATION, Request, Response, Score
from steercurve.core.vector import Float32Array
from steercurve.engine import generation, onednn, plain, scoring
from steercurve.engine.activations import Reading, read_means
from steercurve.engine.batching import (
    LESS_MEMORY,
    SHORTCUTS,
    Tuning,
    cache_bytes,
    default_batch_tokens,
    is_out_of_memory,
)
from steercurve.engine.edits import UNSTEERED, Intervention, Site, overriding
from steercurve.engine.model import LanguageModel

T = TypeVar("T")


class Engine:
    def __init__(self, model: LanguageModel, batch_tokens: int | None = None, shortcuts: Iterable[str] = SHORTCUTS):
        self.model = model
        # On a GPU, one large fused call costs less than many small ones.
        splits_attention = model.is_on_cpu and model.has_replaceable_attention
        applies = {
            "tree": model.takes_any_mask,
            "tiles": splits_attention,
            # Unlike the fused call, it would round attention's scores to half precision.
            "pages": splits_attention and model.dtype == torch.float32,
            "onednn": onednn.applies_to(model.module),
        }
        usable = frozenset(name for name in shortcuts if applies.get(name, True))
        usual = default_batch_tokens(model.device.type)
        cached = cache_bytes(model.device) / model.cached_bytes_per_token
        self.first_tuning = Tuning(batch_tokens or usual, usable, cached / usual)
        self.tuning = self.first_tuning  # which loses wrong shortcuts, and shrinks where memory runs out

    def answer(self, requests: Sequence[Request], interventions: Sequence[Intervention]) -> list[list[Response]]:
        """Responses by request, then by intervention."""
        return self.redo_overflows(requests, interventions, self.answer_together(requests, interventions))

    def answer_together(
        self, requests: Sequence[Request], interventions: Sequence[Intervention]
    ) -> list[list[Response]]:
        """A token that overflows makes NaN of its whole row or tree here: a mask weighs it by 0, and 0 * inf is NaN."""
        return self._within_memory(lambda: self._answer(requests, interventions, self.tuning))

    def redo_overflows(
        self, requests: Sequence[Request], interventions: Sequence[Intervention], responses: list[list[Response]]
    ) -> list[list[Response]]:
        """Answer alone whatever is NaN, so that it stays so only if its own tokens overflow."""

        def alone(request: Request, intervention: Intervention) -> Response:
            tuning = replace(self.tuning, shortcuts=self.tuning.shortcuts & {"kv_cache"})
            return self._within_memory(lambda: self._answer([request], [intervention], tuning))[0][0]

        return [
            [
                alone(request, intervention) if response.has_nan else response
                for intervention, response in zip(interventions, answers, strict=True)
            ]
            for request, answers in zip(requests, responses, strict=True)
        ]

    def read(self, readings: Sequence[Reading], sites: Sequence[Site]) -> Float32Array:
        """The unsteered model's activations [readings, sites, width]."""
        return self._within_memory(lambda: read_means(self.model, readings, sites, self.tuning))

    def fastest_products(self) -> AbstractContextManager[None]:
        return overriding(self._linears if self.tuning.uses("onednn") else [])

    def _within_memory(self, work: Callable[[], T]) -> T:
        """Running out of device memory halves the batch and goes on."""
        while True:
            try:
                with torch.inference_mode(), self.fastest_products():
                    return work()
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if self.tuning.batch_tokens == 1:
                    raise RunError(f"out of memory on a single sequence; {LESS_MEMORY}") from None
            # Outside the handler, whose traceback would keep the failed batch's tensors alive.
            self.tuning = replace(self.tuning, batch_tokens=self.tuning.batch_tokens // 2)
            torch.cuda.empty_cache()

    @cached_property
    def _linears(self) -> list[tuple[nn.Module, Callable[..., Any]]]:
        return onednn.linear_forwards(self.model.module)

    def _answer(
        self, requests: Sequence[Request], interventions: Sequence[Intervention], tuning: Tuning
    ) -> list[list[Response]]:
        # The unsteered model has no position mode of its own, and rides with the first intervention that has.
        usual = next((steering for steering in interventions if steering.edits), UNSTEERED).positions
        with_modes = [steering if steering.edits else replace(steering, positions=usual) for steering in interventions]
        responses: dict[tuple[Request, int], Response] = {}
        for indices in map_reduce(range(len(with_modes)), lambda index: with_modes[index].positions).values():
            same_mode = [with_modes[index] for index in indices]
            for alike in map_reduce(dict.fromkeys(requests), self._batch_key).values():
                for request, answers in self._answer_alike(alike, same_mode, tuning).items():
                    responses.update(zip(((request, index) for index in indices), answers, strict=True))
        return [[responses[request, index] for index in range(len(with_modes))] for request in requests]

    def _answer_alike(
        self, requests: list[Any], interventions: list[Intervention], tuning: Tuning
    ) -> Mapping[Any, Sequence[Response]]:
        is_scoring = isinstance(requests[0], Score)
        if is_scoring and tuning.uses("batch") and len(self._rotary_scales(requests[0])) == 1:
            return scoring.score(self.model, requests, interventions, tuning)
        if not is_scoring and tuning.uses("kv_cache"):
            return generation.generate(self.model, requests, interventions, tuning)
        answer: Callable[..., Response] = plain.score if is_scoring else plain.generate
        return {request: [answer(self.model, request, steering) for steering in interventions] for request in requests}

    def _batch_key(self, request: Request) -> Hashable:
        scales = self._rotary_scales(request)
        if isinstance(request, Score):
            return request.reference is None, scales
        # Answers that change scale must do so at the same step.
        start = len(request.context) if len(scales) > 1 else None
        # Only brief limits mix: a long prompt that is padded beside a long answer could pass the model's context.
        return max(request.max_new_tokens, BRIEF_GENERATION), request.temperature, request.top_p, scales, start

    def _rotary_scales(self, request: Request) -> frozenset[int]:
        return frozenset(map(self.model.rotary_scale, request.pass_lengths))
