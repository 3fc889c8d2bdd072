"""Who writes a vector's examples: the swept model, or a teacher, which is local or on a server."""

import gc
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from textwrap import shorten
from typing import Protocol

import torch

from steercurve.core.errors import InputError
from steercurve.core.loops import loops
from steercurve.core.model_spec import ModelSpec
from steercurve.core.prompt import Prompt
from steercurve.core.requests import Generate, Generated
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.devices import is_fast_in_bfloat16, pick_device
from steercurve.panels.judges.from_spec import WITHOUT_THINKING
from steercurve.panels.review import Review
from steercurve.spec.sections import TeacherSpec
from steercurve.sweeps.answerer import Answerer, Execution
from steercurve.sweeps.asker import Asker
from steercurve.sweeps.store import Store


class Writer(Protocol):
    def write(self, prompts: Sequence[Prompt], tokens: int, title: str) -> list[str]:
        """Greedy answers of at most so many tokens, besides any reasoning. A broken one is blank."""
        ...


class LocalWriter:
    """With `counts_reasoning`, the limit on tokens is for reasoning and answer together."""

    def __init__(self, answerer: Answerer, counts_reasoning: bool = False) -> None:
        self._answerer, self._encoder = answerer, answerer.checkpoint.encoder
        self._counts_reasoning = counts_reasoning

    def write(self, prompts: Sequence[Prompt], tokens: int, title: str) -> list[str]:
        limit = tokens if self._counts_reasoning else self._encoder.with_room(tokens)
        requests = [Generate(self._encoder.context(prompt, True), limit) for prompt in prompts]
        for prompt, request in zip(prompts, requests, strict=True):
            where = f"the question {shorten(prompt[-1].content, 60)!r} with its instruction"
            self._encoder.check_fits(request.length, where)
        return list(map(self._whole_answer, requests, self._answerer.generate(requests, title)))

    def _whole_answer(self, request: Generate, response: Generated) -> str:
        if math.isnan(response.logprob) or loops(response.tokens):
            return ""
        return self._encoder.answer(request.context, response.tokens, True) or ""

    def unload(self) -> None:
        del self._answerer
        gc.collect()
        torch.cuda.empty_cache()


@contextmanager
def teaching(
    teacher: TeacherSpec, swept: Checkpoint, review: Review, execution: Execution, store: Store | None
) -> Iterator[Writer]:
    """The teacher answers under the swept model's system prompt. A local one is unloaded afterwards."""
    if teacher.url:
        from steercurve.sweeps.server_writer import ServerWriter  # which imports openai

        yield ServerWriter(teacher, swept, Asker(review, store, execution.console))
        return
    spec = ModelSpec(
        name=teacher.model,
        device=swept.spec.device,
        # No score rests on a teacher's rounding, and this halves its time and memory.
        dtype="bfloat16" if is_fast_in_bfloat16(pick_device(swept.spec.device)) else None,
        system=swept.spec.system,
        template_options=WITHOUT_THINKING,
    )
    checkpoint = Checkpoint(spec, swept.folder)
    if not checkpoint.encoder.templated:
        raise InputError(f"teacher '{teacher.model}' has no chat template; name a chat model (often called Instruct)")
    checkpoint.memory = swept.memory
    with execution.console.status("Loading the teacher"):
        writer = LocalWriter(Answerer(checkpoint, review, replace(execution, workers=None, ray_address=None), store))
    del checkpoint
    try:
        yield writer
    finally:
        writer.unload()
