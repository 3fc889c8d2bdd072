"""Scoring continuations under many interventions at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
import torch
from more_itertools import partition
from numpy.typing import NDArray
from torch import Tensor

from steercurve.core.requests import Score, Scored
from steercurve.engine.batching import Tuning, evenly, greedily, is_within
from steercurve.engine.edits import Intervention
from steercurve.engine.model import LanguageModel
from steercurve.engine.packing import Pack, PackRunner, Pass, TokenSequence, pack_rows, pack_tree

# Hidden states wait until they fill this many runs of the head. For KL, the reference is recomputed once a wait.
HEAD_RUNS_HELD = 32
LOWEST_LOGPROB = -1e30  # stands in for a suppressed token's -inf, since 0 * inf is NaN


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


class Readout:
    """The output head, run on the positions of a pack that predict a scored token, a few at a time.

    The pack holds a sequence for each continuation, followed by one for its reference if the requests have them.
    """

    def __init__(self, model: LanguageModel, requests: list[Score], pack: Pack, settings: int, head_rows: int) -> None:
        self._model, self._requests, self._head_rows = model, requests, head_rows
        self._with_kl = requests[0].reference is not None
        answers = [answer for request in requests for answer in request.continuations]
        self._starts = np.cumsum([0, *map(len, answers[:-1])])
        self._targets = np.concatenate(answers)
        step = 2 if self._with_kl else 1
        own, reference = (
            [node for path, answer in zip(paths, answers, strict=True) for node in path[-len(answer) :]]
            for paths in (pack.paths[::step], pack.paths[step - 1 :: step])
        )
        # Options that begin alike are predicted by the same positions.
        nodes, self._node_of_token = np.unique(np.array([own, reference]), axis=1, return_inverse=True)
        self._nodes, self._reference_nodes = nodes
        self._logprobs = torch.zeros(settings, len(own), device=model.device)
        self._with_greedy = any(request.greedy for request in requests)
        self._is_top = torch.zeros_like(self._logprobs, dtype=torch.bool)
        self._kl = torch.zeros(settings, len(self._nodes), device=model.device)

    def read(self, passes: Iterable[Pass], unsteered: Pass) -> None:
        own = self._at(unsteered, self._nodes)[0]
        is_own_reference = np.array_equal(self._nodes, self._reference_nodes)
        reference = own if is_own_reference else self._at(unsteered, self._reference_nodes)[0]
        read_held = partial(self._read_against, reference=reference) if self._with_kl else self._read_together
        held: dict[int, Tensor] = {}  # intervention -> the last block's output at the nodes, [nodes, H]
        for run in passes:
            rows = [own] if run.hidden is unsteered.hidden else self._at(run, self._nodes)
            held.update(zip(run.indices, rows, strict=True))
            if len(held) * len(self._nodes) >= HEAD_RUNS_HELD * self._head_rows:
                read_held(held)
                held.clear()
        if held:
            read_held(held)

    def responses(self) -> dict[Score, list[Scored]]:
        per_token = self._logprobs.cpu().numpy(), self._kl.cpu().numpy()[:, self._node_of_token]
        logprobs, kl = (np.add.reduceat(values.astype(np.float64), self._starts, axis=1) for values in per_token)
        is_greedy = np.logical_and.reduceat(self._is_top.cpu().numpy(), self._starts, axis=1)
        responses, first = {}, 0
        for request in self._requests:
            columns = slice(first, first + len(request.continuations))
            first = columns.stop
            by_setting = zip(*(part[:, columns].tolist() for part in (logprobs, kl, is_greedy)), strict=True)
            responses[request] = [
                Scored(tuple(scores), tuple(kls) if self._with_kl else (), tuple(greedy) if request.greedy else ())
                for scores, kls, greedy in by_setting
            ]
        return responses

    def _at(self, run: Pass, nodes: NDArray[np.int64]) -> Tensor:
        return run.hidden[:, self._model.tensor(nodes - run.start).to(run.hidden.device)]

    def _read_together(self, held: dict[int, Tensor]) -> None:
        hidden = torch.cat(list(held.values()))
        picked = torch.empty(len(held) * len(self._targets), device=self._model.device)
        is_top = torch.zeros_like(picked, dtype=torch.bool)
        indices = self._model.tensor(list(held))
        for span, tokens, rows, targets in self._chunks(len(held)):
            logprobs = self._model.logprobs_of(hidden[span])
            picked[tokens] = logprobs[rows, targets]
            if self._with_greedy:
                is_top[tokens] = logprobs.argmax(-1)[rows] == targets
            del logprobs  # or the next ones would need fresh memory
        self._logprobs[indices] = picked.view(len(held), -1)
        self._is_top[indices] = is_top.view(len(held), -1)

    def _read_against(self, held: dict[int, Tensor], reference: Tensor) -> None:
        for span, tokens, rows, targets in self._chunks(1):
            expected = self._model.logprobs_of(reference[span]).clamp_(min=LOWEST_LOGPROB)
            weights = expected.exp()
            for index, hidden in held.items():
                logprobs = expected if hidden is reference else self._model.logprobs_of(hidden[span])
                self._logprobs[index, tokens] = logprobs[rows, targets]
                if hidden is not reference:
                    total = logprobs.clamp_(min=LOWEST_LOGPROB).sub_(expected).mul_(weights).sum(-1)
                    self._kl[index, span] = total.neg().clamp(min=0)
                del logprobs

    def _chunks(self, copies: int) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
        """Runs of nodes, from `copies` of them end to end: with the tokens that each predicts, their rows and ids."""
        row_of_token = (np.arange(copies)[:, None] * len(self._nodes) + self._node_of_token).ravel()
        targets = np.tile(self._targets, copies)
        for rows in evenly(range(copies * len(self._nodes)), self._head_rows):
            tokens = np.flatnonzero((row_of_token >= rows[0]) & (row_of_token <= rows[-1]))
            indices = self._model.tensor(np.stack([tokens, row_of_token[tokens] - rows[0], targets[tokens]]))
            yield slice(rows[0], rows[-1] + 1), indices[0], indices[1], indices[2]
