"""Writing a few answers at once, each with its own prompt and intervention, for a person who reads along."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import torch
from more_itertools import map_reduce

from steercurve.core.errors import RunError
from steercurve.core.requests import Generate, Generated
from steercurve.engine.batching import LESS_MEMORY, is_out_of_memory
from steercurve.engine.edits import Intervention
from steercurve.engine.engine import Engine
from steercurve.engine.generation import generate_side_by_side
from steercurve.engine.model import LanguageModel

Batching = Literal["none", "unpadded", "padded"]  # which answers may share a forward pass
NOTHING_YET = Generated((), finished=False, logprob=0.0)


@torch.inference_mode()
def write_answers(
    model: LanguageModel,
    requests: Sequence[Generate],
    interventions: Sequence[Intervention],
    batching: Batching,
    watch: Callable[[list[Generated]], None],
) -> list[Generated]:
    """The response to each request under its own intervention. `watch` gets them all after every token."""
    responses = [NOTHING_YET] * len(requests)

    def update(rows: list[int], written: list[Generated]) -> None:
        for row, response in zip(rows, written, strict=True):
            responses[row] = response
        watch(list(responses))

    # A few rows are too little to check the other shortcuts on, or to gain from them.
    tuning = Engine(model, shortcuts=["kv_cache"]).tuning
    try:
        for rows in _batches(model, requests, batching):
            batch = [requests[row] for row in rows]
            generate_side_by_side(model, batch, [interventions[row] for row in rows], tuning, partial(update, rows))
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise RunError(f"out of memory; give fewer alphas, or {LESS_MEMORY}") from None
        raise
    return responses


def _batches(model: LanguageModel, requests: Sequence[Generate], batching: Batching) -> list[list[int]]:
    """The rows of each batch. Where rotary frequencies depend on the length, padding would change them."""
    rows = range(len(requests))
    if batching == "none":
        return [[row] for row in rows]
    if batching == "padded" and not model.rotary_switches:
        return [list(rows)]
    return list(map_reduce(rows, lambda row: len(requests[row].context)).values())
