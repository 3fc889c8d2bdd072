"""Scoring continuations under many interventions at once."""

from collections.abc import Iterator, Sequence

from steercurve.core.requests import Score, Scored, shared_length
from steercurve.engine.batching import Tuning, greedily
from steercurve.engine.edits import Intervention
from steercurve.engine.forward import PackRunner
from steercurve.engine.model import LanguageModel
from steercurve.engine.packing import Pack, TokenSequence, pack_rows, pack_tree
from steercurve.engine.readout import Readout


def score(
    model: LanguageModel, requests: Sequence[Score], interventions: Sequence[Intervention], tuning: Tuning
) -> dict[Score, list[Scored]]:
    """Answer requests that all have a reference or all have none, under interventions with one position mode."""
    responses = {}
    for batch, pack in _packs(model, requests, interventions, tuning):
        readout = Readout(model, batch, pack, len(interventions), tuning.head_rows)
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
    # A tree's mask knows nothing of sliding windows, so a tree must be too small for one to matter.
    largest_tree = min(model.horizon, tuning.batch_tokens) if tuning.uses("tree") else 0
    for_trees = sorted((r for r in requests if _tree_size([r]) <= largest_tree), key=lambda r: r.context)
    for batch in greedily(for_trees, lambda batch: _tree_size(batch) <= min(largest_tree, tuning.tree_tokens)):
        yield batch, pack_tree([sequence for request in batch for sequence in _sequences(request)], mode)

    def rows_fit(batch: list[Score]) -> bool:
        rows = sum(len(set(_sequences(request))) for request in batch)
        same_rule = (batch[0].length > model.horizon) == (batch[-1].length > model.horizon)
        return same_rule and rows * batch[0].length <= tuning.batch_tokens

    for_rows = sorted((r for r in requests if _tree_size([r]) > largest_tree), key=lambda r: -r.length)
    for batch in greedily(for_rows, rows_fit):
        yield batch, pack_rows([sequence for request in batch for sequence in _sequences(request)], mode)


def _tree_size(requests: Sequence[Score]) -> int:
    """An upper bound on the tokens in these requests' tree."""
    shared = shared_length([request.context[:-1] for request in requests])
    references = (request.size for request in requests if request.reference not in (None, request.context))
    return shared + sum(request.size - shared for request in requests) + sum(references)
