"""Generating under many interventions at once: each row of a batch is one prompt under one intervention."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from itertools import product
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from steercurve.core.requests import Generate, Generated, Score, Tokens
from steercurve.engine import scoring
from steercurve.engine.batching import Tuning, evenly, shared_start, span_of
from steercurve.engine.cpu_attention import PAGED_ATTENTION, PagedCache
from steercurve.engine.edits import UNSTEERED, Intervention, Rows, Site, editing, intercepting, is_steered
from steercurve.engine.kv_cache import Prefill, can_split_prompts, keep_rows, left_padded, prompt_trees, reserve
from steercurve.engine.model import LanguageModel
from steercurve.engine.packing import Pack

CACHED_ROWS = 16  # whose probabilities stay in a CPU's cache from one operation to the next


def generate(
    model: LanguageModel, requests: Sequence[Generate], interventions: Sequence[Intervention], tuning: Tuning
) -> dict[Generate, list[Generated]]:
    """Answer requests that sample alike and change rotary scale at the same step if at all, under one position mode."""
    longest_first = sorted(requests, key=lambda request: -len(request.context))
    rows = _most_rows(model, requests, tuning)
    steers_prompts = interventions[0].positions != "response"
    prompts = tuning.generation_prompts(requests, len(interventions)) if steers_prompts else rows // len(interventions)
    responses: dict[Generate, list[Generated]] = {request: [] for request in requests}
    for unsorted in evenly(longest_first, min(rows, prompts)):
        batch = sorted(unsorted, key=lambda request: request.context)
        settings = _most_rows(model, batch, tuning, _shared_in_pages(model, batch, tuning)) // len(batch)
        for batch_interventions in evenly(interventions, settings):
            for row, response in enumerate(_answer(model, batch, batch_interventions, tuning)):
                responses[batch[row % len(batch)]].append(response)
    return responses


def generate_side_by_side(
    model: LanguageModel,
    requests: Sequence[Generate],
    interventions: Sequence[Intervention],
    tuning: Tuning,
    watch: Callable[[list[Generated]], None],
) -> None:
    """Answer each request under its own intervention alone. `watch` gets the responses so far after every token."""
    diagonal = np.arange(len(requests)) * (len(requests) + 1)
    batch = Batch(model, requests, interventions, tuning, diagonal)
    batch.write(None, lambda _: watch(batch.responses()))


def _most_rows(model: LanguageModel, requests: Sequence[Generate], tuning: Tuning, shared: int = 0) -> int:
    """`shared` is how many tokens a setting holds only once for all these prompts."""
    if not tuning.uses("batch_generation"):
        return 1
    rows = tuning.generation_rows(requests, shared)
    if can_split_prompts(model, requests, tuning):
        return rows
    # One pass then reads every row's whole prompt, or its whole text where the rotary scale changes.
    width, span = max(len(request.context) for request in requests), span_of(requests)
    read = width if model.rotary_scale(width) == model.rotary_scale(span) else span
    return max(1, min(rows, tuning.batch_tokens // read))


def _shared_in_pages(model: LanguageModel, requests: Sequence[Generate], tuning: Tuning) -> int:
    """The tokens at the start of these prompts that lie in shared pages. Only the prompts of one tree share any."""
    is_one_tree = len(prompt_trees(model, requests, tuning)) == 1
    return shared_start(requests) if is_one_tree and _suits_pages(model, requests, tuning) else 0


def _suits_pages(model: LanguageModel, requests: Sequence[Generate], tuning: Tuning) -> bool:
    return tuning.uses("pages") and span_of(requests) <= model.horizon


def _answer(
    model: LanguageModel, requests: Sequence[Generate], interventions: Sequence[Intervention], tuning: Tuning
) -> list[Generated]:
    """Responses in the order of the rows: all requests under the first intervention, then under the second."""
    trees = prompt_trees(model, requests, tuning)
    prefill = Prefill(model, trees, interventions, tuning) if trees else None
    rescorer = Rescorer.of(model, prefill, requests, interventions, tuning) if prefill else None
    batch = Batch(model, requests, interventions, tuning, np.arange(len(requests) * len(interventions)))
    if rescorer is None:
        batch.write(prefill)
        return batch.responses()
    with rescorer.keeping():
        batch.write(prefill, rescorer.extend)
    return rescorer.rescore(batch.responses())


class Batch:
    """Rows that are written together, a token at each step, with their prompts padded on the left.

    Row `n` is request `n % len(requests)` under intervention `n // len(requests)`. The tensors hold the rows that are
    still being written. A step reads from the device once, and writes to it only when rows leave.
    """

    def __init__(
        self,
        model: LanguageModel,
        requests: Sequence[Generate],
        interventions: Sequence[Intervention],
        tuning: Tuning,
        rows: NDArray[np.intp],
    ) -> None:
        self._model, self._requests, self._interventions, self._tuning = model, requests, interventions, tuning
        self._width, self._span = max(len(request.context) for request in requests), span_of(requests)
        self._is_padded = any(len(request.context) < self._width for request in requests)
        self._drafts = {row: Draft(model, requests[row % len(requests)]) for row in rows.tolist()}
        self._pick = TokenPicker(model, requests)
        self._live = rows
        self._asked = model.tensor(rows % len(requests))  # the index of each row's request
        self._lengths = model.tensor([[len(request.context)] for request in requests])[self._asked]
        places = torch.arange(-self._width, self._span - self._width, device=model.device)
        self._positions = places + self._lengths  # [rows, span]; negative in padding
        self._mask = (self._positions >= 0).long()
        self._edited = Rows(rows // len(requests), self._positions, self._positions)
        self._cache: Any = None

    def responses(self) -> list[Generated]:
        return [draft.response() for draft in self._drafts.values()]

    def write(self, prefill: Prefill | None, after_step: Callable[[NDArray[np.intp]], None] = lambda _: None) -> None:
        """`after_step` is told which rows have just got a token."""
        model = self._model
        with self._caching(prefill), editing(model.blocks, self._interventions, self._edited):
            tokens = self._texts(1) if prefill else self._read_in_chunks(self._texts(self._width))
            for step, end in enumerate(range(self._width, self._span + 1)):
                if model.rotary_scale(end) != model.rotary_scale(end - 1):
                    # The cached keys have the old frequencies, so the whole text is read again.
                    self._cache, tokens = None, self._texts(end)
                if isinstance(self._cache, PagedCache):
                    self._cache.turn_to(self._live, step)
                tokens = self._add_tokens(self._forward(tokens, end), step)
                after_step(self._live)
                is_going = np.array([not self._drafts[row].is_over for row in self._live])
                if not is_going.any():
                    break
                if not is_going.all():
                    tokens = tokens[self._keep(_closing_gaps(is_going))]

    @contextmanager
    def _caching(self, prefill: Prefill | None) -> Iterator[None]:
        """Start from the prefill's keys and values, and let go of the cache at the end."""
        model = self._model
        is_paged = prefill is not None and _suits_pages(model, self._requests, self._tuning)
        if prefill:
            self._cache = prefill.in_pages(self._span) if is_paged else prefill.copied_to_rows(self._span)
        if prefill and self._span <= model.horizon:
            # From a mask of [rows, span] the model makes its own at each step, and waits for the device to do so.
            self._mask = model.additive_mask(self._positions >= 0)[:, None, None]
        with model.attending_with(PAGED_ATTENTION) if is_paged else nullcontext():
            yield
        self._cache = None

    def _texts(self, width: int) -> Tensor:
        """[rows, width]: the end of each prompt, with what has been written behind it."""
        return self._model.tensor([left_padded(self._drafts[row].whole_text[-width:], width) for row in self._live])

    def _read_in_chunks(self, prompts: Tensor) -> Tensor:
        """Read all but the last chunk that `batch_tokens` allows, and return that one."""
        if not can_split_prompts(self._model, self._requests, self._tuning):
            return prompts
        size = max(1, self._tuning.batch_tokens // len(prompts))
        start = 0
        for end in range(size, self._width, size):
            self._forward(prompts[:, start:end], end)
            start = end
        return prompts[:, start:]

    def _forward(self, tokens: Tensor, end: int) -> Tensor:
        """The last logits [rows, V] after `tokens` [rows, T], which fill the places up to `end`."""
        model, edited = self._model, self._edited
        edited.positions = self._positions[:, end - tokens.shape[1] : end].clamp(min=0)
        edited.steered = is_steered(self._interventions[0].positions, edited.positions, self._lengths)
        inputs = model.accepted(position_ids=edited.positions, logits_to_keep=1)
        inputs[model.cache_argument] = self._cache
        inputs["attention_mask"] = self._mask[..., :end] if self._is_padded else None
        output = model(tokens, use_cache=True, **inputs)
        if self._cache is None:
            reserve(output[model.cache_argument], self._span)
        self._cache = output[model.cache_argument]
        logits: Tensor = output.logits[:, -1]
        return logits

    def _add_tokens(self, logits: Tensor, step: int) -> Tensor:
        """Add a token to each row's draft, and return those [rows, 1]."""
        logprobs = self._model.normalised(logits)
        tokens = self._pick(logprobs, self._asked, step)[:, None]
        # float32 holds a token's id exactly, up to 16 million.
        chosen = torch.cat([tokens.float(), logprobs.gather(1, tokens)], dim=1).tolist()
        for row, (token, logprob) in zip(self._live, chosen, strict=True):
            self._drafts[row].add(int(token), logprob)
        return tokens

    def _keep(self, order: NDArray[np.intp]) -> Tensor:
        """Go on with these of the live rows, which are returned on the device."""
        kept = keep_rows(self._cache, order, self._model.tensor)
        self._live = self._live[order]
        self._asked, self._lengths = self._asked[kept], self._lengths[kept]
        self._positions, self._mask = self._positions[kept], self._mask[kept]
        self._edited.assign(self._live // len(self._requests))
        return kept


def _closing_gaps(is_going: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The rows that go on. The last take the places of those that leave, so that the others' caches stay put."""
    count = is_going.sum()
    order = np.arange(count)
    order[~is_going[:count]] = count + np.flatnonzero(is_going[count:])
    return order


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
        probabilities = (logprobs / self._temperature).softmax(-1)
        last = logprobs.shape[1] - 1
        # On a CPU, PyTorch's sort takes longer than the model's whole step, and NumPy's a fifteenth of that.
        if logprobs.is_cpu:
            ranked = torch.from_numpy(np.sort(-probabilities.numpy()))
        else:
            ranked = (-probabilities).sort().values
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


class Rescorer:
    """The `rescore` shortcut, which finds the unsteered model's log-probability of steered text.

    It keeps what the last clean block put out while a batch was written, so the blocks up to that one don't run again.
    """

    def __init__(
        self,
        model: LanguageModel,
        prefill: Prefill,
        rows: list[tuple[Intervention, Generate]],
        block: int,
        tuning: Tuning,
    ) -> None:
        self._model, self._rows, self._block, self._tuning = model, rows, block, tuning
        self._outputs = [prefill.output_of(block)]  # each [tokens, H]
        self._count = len(self._outputs[0])
        self._places = [list(path) for _ in range(prefill.settings) for path in prefill.paths]  # of each row's tokens

    @classmethod
    def of(
        cls,
        model: LanguageModel,
        prefill: Prefill,
        requests: Sequence[Generate],
        interventions: Sequence[Intervention],
        tuning: Tuning,
    ) -> Self | None:
        """None where nothing is asked for, or nothing would be saved."""
        block = min((steering.last_clean_block for steering in interventions if steering.edits), default=-1)
        is_asked = any(request.rescore_from for request in requests)
        if block < 0 or not (is_asked and tuning.uses("rescore") and tuning.uses("resume")):
            return None
        return cls(model, prefill, list(product(interventions, requests)), block, tuning)

    def keeping(self) -> AbstractContextManager[None]:
        """To be entered before the edits, which may change this very output."""

        def keep(hidden: Tensor) -> Tensor:
            self._outputs.append(hidden[:, -1].clone())
            return hidden

        return intercepting(self._model.blocks, {Site(self._block): keep})

    def extend(self, rows: NDArray[np.intp]) -> None:
        """Say which rows the last pass had."""
        for place, row in enumerate(rows.tolist(), self._count):
            self._places[row].append(place)
        self._count += len(rows)

    def rescore(self, responses: Sequence[Generated]) -> list[Generated]:
        """The rows' responses, with `unsteered_logprob` where it is asked for."""
        asked = {
            row: Score(request.context, (responses[row].tokens,))
            for row, (_, request) in enumerate(self._rows)
            if request.rescores(responses[row])
        }
        known = {score: responses[row].logprob for row, score in asked.items() if not self._rows[row][0].edits}
        places = {score: self._places[row][: score.length] for row, score in asked.items() if score not in known}
        outputs = torch.cat(self._outputs)

        def resuming(batch: list[Score], pack: Pack) -> AbstractContextManager[None]:
            sources = np.zeros(pack.tokens.shape, dtype=np.int64)
            for request, path in zip(batch, pack.paths, strict=True):
                sources.flat[path] = places[request]
            return self._model.resuming_after(self._block, outputs[self._model.tensor(sources).to(outputs.device)])

        scored = scoring.score(self._model, list(places), [UNSTEERED], self._tuning, resuming)
        known |= {score: answer.logprobs[0] for score, [answer] in scored.items()}
        return [
            replace(response, unsteered_logprob=known[asked[row]]) if row in asked else response
            for row, response in enumerate(responses)
        ]
