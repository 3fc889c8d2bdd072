"""Scoring continuations under many interventions at once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

from more_itertools import partition

from steercurve.core.requests import Score, Scored
from steercurve.engine.batching import Tuning, greedily, is_within
from steercurve.engine.edits import Intervention
from steercurve.engine.forward import PackRunner
from steercurve.engine.model import LanguageModel
from steercurve.engine.packing import Pack, TokenSequence, pack_rows, pack_tree
from steercurve.engine.readout import Readout


def score(
    model: LanguageModel,
    requests: Sequence[Score],
    interventions: Sequence[Intervention],
    tuning: Tuning,
    resuming: Callable[[list[Score], Pack], AbstractContextManager[None]] = lambda *_: nullcontext(),
) -> dict[Score, list[Scored]]:
    """Answer requests of one rotary scale, all with a reference or all without, under one position mode.

    `resuming` is put around the unsteered pass over each pack, by a caller who knows a part of it.
    """
    responses = {}
    for batch, pack in _packs(model, requests, interventions, tuning):
        readout = Readout(model, batch, pack, len(interventions), tuning.head_rows)
        with resuming(batch, pack):
            runner = PackRunner(model, pack, interventions, tuning)
        readout.read(runner.passes(), runner.unsteered)
        responses.update(readout.responses())
    return responses


def _sequences(request: Score) -> list[TokenSequence]:
    """For each continuation, the sequence that predicts it, and then the one that the reference predicts it from."""
    contexts = [request.context] if request.reference is None else [request.context, request.reference]
    return [
        TokenSequence(context + answer[:-1], len(context)) for answer in request.continuations for context in contexts
    ]


def _packs(
    model: LanguageModel, requests: Sequence[Score], interventions: Sequence[Intervention], tuning: Tuning
) -> Iterator[tuple[list[Score], Pack]]:
    mode = interventions[0].positions
    largest_tree = tuning.largest_tree(model.horizon) if tuning.uses("tree") else 0
    for_rows, for_trees = partition(lambda request: is_within([request], tuning.batch_tokens, largest_tree), requests)
    in_order = sorted(for_trees, key=lambda request: (request.context, request.continuations))
    for batch in greedily(in_order, lambda batch: is_within(batch, tuning.tree_tokens, largest_tree)):
        yield batch, pack_tree([sequence for request in batch for sequence in _sequences(request)], mode)

    def rows_fit(batch: list[Score]) -> bool:
        rows = sum(len(set(_sequences(request))) for request in batch)
        return rows * batch[0].length <= tuning.batch_tokens

    for batch in greedily(sorted(for_rows, key=lambda request: -request.length), rows_fit):
        yield batch, pack_rows([sequence for request in batch for sequence in _sequences(request)], mode)
