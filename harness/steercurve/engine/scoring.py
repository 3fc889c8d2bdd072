"""Scoring continuations under many interventions at once."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from steercurve.engine.batching import Tuning, evenly, greedily
from steercurve.engine.edits import Intervention
from steercurve.engine.model import LanguageModel
from steercurve.engine.packing import Pack, Strand, pack_rows, pack_tree
from steercurve.engine.requests import Score, Scored, shared_length
from steercurve.engine.trunk import Trunk

# The unsteered distribution is recomputed for each group of this many passes, so that few are held at a time.
PASSES_PER_REFERENCE = 16
LOWEST_LOGPROB = -1e30  # stands in for a suppressed token's -inf, since 0 * inf is NaN


def score(
    model: LanguageModel, requests: Sequence[Score], interventions: Sequence[Intervention], tuning: Tuning
) -> dict[Score, list[Scored]]:
    """Answer requests that all have a reference or all have none, under interventions with one position mode."""
    responses = {}
    for batch, pack in _packs(model, requests, interventions, tuning):
        readout = _Readout(model, batch, pack, len(interventions), tuning.head_rows)
        trunk = Trunk(model, pack, interventions, tuning, keep=False)
        passes = trunk.passes()
        while group := list(islice(passes, PASSES_PER_REFERENCE if readout.with_kl else 1)):
            hidden = {
                index: (row, run.start) for run in group for index, row in zip(run.indices, run.hidden, strict=True)
            }
            readout.read(hidden, trunk.unsteered.hidden[0])
        responses.update(readout.responses())
    return responses


def _strands(request: Score) -> list[Strand]:
    """For each continuation, the sequence that predicts it, and then the one that the reference predicts it from."""
    contexts = [request.context] if request.reference is None else [request.context, request.reference]
    return [Strand(context + answer[:-1], len(context)) for answer in request.continuations for context in contexts]


def _packs(
    model: LanguageModel, requests: Sequence[Score], interventions: Sequence[Intervention], tuning: Tuning
) -> Iterator[tuple[list[Score], Pack]]:
    mode = interventions[0].positions
    # A tree's mask knows nothing of sliding windows, so a tree must be too small for one to matter.
    largest_tree = min(model.horizon, tuning.batch_tokens) if tuning.uses("tree") else 0
    for_trees = sorted((r for r in requests if _tree_size([r]) <= largest_tree), key=lambda r: r.context)
    for batch in greedily(for_trees, lambda batch: _tree_size(batch) <= min(largest_tree, tuning.tree_tokens)):
        yield batch, pack_tree([strand for request in batch for strand in _strands(request)], mode)

    def rows_fit(batch: list[Score]) -> bool:
        rows = sum(len(set(_strands(request))) for request in batch)
        same_rule = (batch[0].length > model.horizon) == (batch[-1].length > model.horizon)
        return same_rule and rows * batch[0].length <= tuning.batch_tokens

    for_rows = sorted((r for r in requests if _tree_size([r]) > largest_tree), key=lambda r: -r.length)
    for batch in greedily(for_rows, rows_fit):
        yield batch, pack_rows([strand for request in batch for strand in _strands(request)], mode)


def _tree_size(requests: Sequence[Score]) -> int:
    """An upper bound on the tokens in these requests' tree."""
    shared = shared_length([request.context[:-1] for request in requests])
    references = (request.size for request in requests if request.reference not in (None, request.context))
    return shared + sum(request.size - shared for request in requests) + sum(references)


class _Readout:
    """Runs the output head on the positions of a pack that predict a scored token, a few at a time."""

    def __init__(self, model: LanguageModel, requests: list[Score], pack: Pack, settings: int, head_rows: int) -> None:
        self._model, self._requests, self._head_rows = model, requests, head_rows
        self.with_kl = requests[0].reference is not None
        answers = [answer for request in requests for answer in request.continuations]
        self._starts = np.cumsum([0, *map(len, answers[:-1])])
        step = 2 if self.with_kl else 1
        own, reference = (
            [node for path, answer in zip(paths, answers, strict=True) for node in path[-len(answer) :]]
            for paths in (pack.paths[::step], pack.paths[step - 1 :: step])
        )
        self._is_own_reference = all(request.reference == request.context for request in requests)
        # Options that begin alike are predicted by the same positions.
        nodes, self._node_of_token = np.unique(np.array([own, reference]), axis=1, return_inverse=True)
        self._nodes, self._reference_nodes = model.tensor(nodes)
        self._targets = np.concatenate(answers)
        self._logprobs = torch.zeros(settings, len(own), device=model.device)
        self._kl = torch.zeros(settings, nodes.shape[1], device=model.device)

    def read(self, hidden: dict[int, tuple[Tensor, int]], unsteered: Tensor) -> None:
        """`hidden` gives for some interventions the last block's output [tokens, H] and the first token in it."""
        model = self._model
        for nodes in evenly(range(len(self._nodes)), self._head_rows):
            span = slice(nodes[0], nodes[-1] + 1)
            scored = np.flatnonzero((self._node_of_token >= span.start) & (self._node_of_token < span.stop))
            tokens, rows, targets = model.tensor(
                np.stack([scored, self._node_of_token[scored] - span.start, self._targets[scored]])
            )
            if self.with_kl:
                reference = model.logprobs_of(_take(unsteered, self._reference_nodes[span])).clamp_(min=LOWEST_LOGPROB)
                weights = reference.exp()
                negative_entropy = torch.einsum("nv,nv->n", weights, reference)
            for indices in evenly(list(hidden), 1 if self.with_kl else self._head_rows // len(nodes)):
                if self._is_own_reference and hidden[indices[0]][0].data_ptr() == unsteered.data_ptr():
                    self._logprobs[indices[0], tokens] = reference[rows, targets]
                    continue
                inputs = torch.cat([_take(hidden[index][0], self._nodes[span] - hidden[index][1]) for index in indices])
                logprobs = model.logprobs_of(inputs).view(len(indices), len(nodes), -1)
                self._logprobs[model.tensor(indices)[:, None], tokens] = logprobs[:, rows, targets]
                if self.with_kl:
                    cross = torch.einsum("nv,nv->n", weights, logprobs[0].clamp_(min=LOWEST_LOGPROB))
                    self._kl[indices[0], span] = (negative_entropy - cross).clamp(min=0)

    def responses(self) -> dict[Score, list[Scored]]:
        per_token = self._logprobs.cpu().numpy(), self._kl.cpu().numpy()[:, self._node_of_token]
        logprobs, kl = (np.add.reduceat(values.astype(np.float64), self._starts, axis=1) for values in per_token)
        responses, first = {}, 0
        for request in self._requests:
            own = slice(first, first := first + len(request.continuations))
            by_setting = zip(logprobs[:, own].tolist(), kl[:, own].tolist(), strict=True)
            responses[request] = [Scored(tuple(sums), tuple(kls) if self.with_kl else ()) for sums, kls in by_setting]
        return responses


def _take(hidden: Tensor, indices: Tensor) -> Tensor:
    return hidden[indices.to(hidden.device)]
