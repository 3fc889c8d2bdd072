"""Getting the model's responses: from the cache where it has them, and otherwise here or on Ray."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

from rich.console import Console

from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.requests import Generate, Generated, Request, Response, Score
from steercurve.engine.batching import SHORTCUTS
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.edits import UNSTEERED, Intervention
from steercurve.engine.engine import Engine
from steercurve.engine.self_check import drop_wrong_shortcuts, kind_of_work
from steercurve.panels.base import Eval
from steercurve.panels.review import Review
from steercurve.sweeps.asker import Asker
from steercurve.sweeps.cluster import ray_executor, require_ray
from steercurve.sweeps.identity import response_scope
from steercurve.sweeps.plan import Arm, ArmsByEval
from steercurve.sweeps.shards import Executor, Needs, Shard, missing_shards
from steercurve.sweeps.store import Store

Requests = Mapping[tuple[str, str | None], Sequence[Request]]  # by eval's name and instruction
Responses = dict[Eval, dict[Arm, list[Any]]]  # in the order of the eval's requests


@dataclass(frozen=True)
class Execution:
    """How to compute, which changes no result."""

    cache: bool = True
    plain: bool = False
    batch_tokens: int | None = None
    workers: int | None = None
    ray_address: str | None = None
    quiet: bool = False

    def __post_init__(self) -> None:
        for name, value in (("batch_tokens", self.batch_tokens), ("workers", self.workers)):
            if value is not None and value < 1:
                raise InputError(f"{name} is {value}; give 1 or more")
        if self.workers or self.ray_address:
            require_ray()

    @cached_property
    def console(self) -> Console:
        return Console(stderr=True, quiet=self.quiet, markup=False, highlight=False, emoji=False)


class Answerer(Asker, ExitStack):
    """Asks the model and the judge, and never for the same thing twice. Leaving it stops any Ray workers."""

    def __init__(self, checkpoint: Checkpoint, review: Review, execution: Execution, store: Store | None) -> None:
        Asker.__init__(self, review, store, execution.console, execution.plain)
        ExitStack.__init__(self)
        self.checkpoint, self.execution = checkpoint, execution
        # A plain run is asked for to check the fast path, so it must not be served the fast path's answers.
        self.scope = content_hash(response_scope(checkpoint.info), execution.plain)
        self._request_hash = cache(partial(content_hash, self.scope))
        self._responses: dict[str, Response] = {}  # by `_key`
        self._executor: Executor | None = None
        self._trial: Needs | None = None  # on which the shortcuts have yet to be checked
        self._has_trial = False
        # For the manifest.
        self.started = time.monotonic()
        self.computed = self.reused = 0  # responses to the evals' requests
        self.shortcuts: list[str] = []
        self.dropped_shortcuts: dict[str, str] = {}

    @cached_property
    def engine(self) -> Engine:
        """It loads the weights, which a sweep that the cache can answer never needs."""
        execution = self.execution
        return Engine(self.checkpoint.model, execution.batch_tokens, () if execution.plain else SHORTCUTS)

    def check_shortcuts_on(self, arms: ArmsByEval, requests: Requests) -> None:
        """Before anything more is computed. The arms must have every kind of request and setting that is to come."""
        self._trial = _needs(_first_turns(arms, requests))
        self._has_trial = True

    def answer(self, arms: ArmsByEval, requests: Requests, title: str, is_brief: bool = False) -> Responses:
        """A conversation is answered turn by turn. A brief step leaves no progress bar behind."""
        if not self._has_trial:
            self.check_shortcuts_on(arms, requests)
        responses: Responses = {evaluation: {arm: [] for arm in arms[evaluation]} for evaluation in arms}
        turn = _first_turns(arms, requests)
        while any(turn.values()):
            computed, reused = self._complete(_needs(turn), title, is_brief)
            self.computed += computed
            self.reused += reused
            for (evaluation, arm), asked in turn.items():
                so_far = responses[evaluation][arm]
                so_far += [self._responses[self._key(request, arm.intervention)] for request in asked]
                turn[evaluation, arm] = evaluation.follow_ups(arm.instruction, so_far)
            title = "Answering the next turn"
        return responses

    def generate(self, requests: Sequence[Generate], title: str) -> list[Generated]:
        """By the unsteered model."""
        return self._answer_unsteered(requests, title, is_brief=True)

    def find_likelihoods(self, answers: Iterable[Score], title: str) -> None:
        """Put the unsteered model's log-probability of each answer into the review."""
        new = [answer for answer in dict.fromkeys(answers) if answer not in self.review.logprobs]
        for answer, scored in zip(new, self._answer_unsteered(new, title, is_brief=False), strict=True):
            self.review.logprobs[answer] = scored.logprobs[0]

    def _key(self, request: Request, intervention: Intervention) -> str:
        """A hash of all that decides the response."""
        return self._request_hash(request) + intervention.fingerprint

    def _is_answered(self, request: Request, intervention: Intervention) -> bool:
        return self._key(request, intervention) in self._responses

    def _answer_unsteered(self, requests: Sequence[Request], title: str, is_brief: bool) -> list[Any]:
        self._complete({request: {UNSTEERED.fingerprint: UNSTEERED} for request in requests}, title, is_brief)
        return [self._responses[self._key(request, UNSTEERED)] for request in requests]

    def _complete(self, needs: Needs, title: str, is_brief: bool) -> tuple[int, int]:
        """Get every response that is needed. Returns how many were computed, and how many came from the store."""
        computed, reused = 0, self._recall(needs)
        if all(self._is_answered(request, needed) for request in needs for needed in needs[request].values()):
            return computed, reused
        # Shards don't follow the engine's retreats from low memory, so that a resumed run cuts the same ones.
        shards = missing_shards(needs, self.engine.first_tuning, self._is_answered)
        executor = self._checked_executor(needs)
        with self.progress(is_brief) as progress:
            bar = progress.add_task(title, total=sum(shard.cost for shard in shards))
            for shard, responses in executor(shards):
                self._keep(shard, responses)
                computed += len(shard.requests) * len(shard.interventions)
                progress.advance(bar, shard.cost)
        return computed, reused

    def _recall(self, needs: Needs) -> int:
        """Read what the store has of these responses, and count them."""
        wanted: dict[Store, list[str]] = defaultdict(list)
        for request, interventions in needs.items():
            for intervention in interventions.values():
                store = self._store_for(intervention)
                if store and not self._is_answered(request, intervention):
                    wanted[store].append(self._key(request, intervention))
        found: dict[str, Response] = {}
        for store, keys in wanted.items():
            found |= store.get(keys)
        self._responses |= found
        return len(found)

    def _keep(self, shard: Shard, responses: list[list[Response]]) -> None:
        """`responses` are by request, then by intervention."""
        by_store: dict[Store | None, dict[str, Response]] = defaultdict(dict)
        for request, row in zip(shard.requests, responses, strict=True):
            for intervention, response in zip(shard.interventions, row, strict=True):
                by_store[self._store_for(intervention)][self._key(request, intervention)] = response
        for store, by_key in by_store.items():
            if store:
                store.put(by_key)
            self._responses |= by_key

    def _store_for(self, intervention: Intervention) -> Store | None:
        return self.store.for_steered if self.store and intervention.edits else self.store

    def _checked_executor(self, needs: Needs) -> Executor:
        """What computes shards, here or on Ray, once the engine's shortcuts have been checked."""
        if self._trial or not self._executor:
            trial, self._trial = self._trial or needs, None
            requests = list(trial)
            self.check_shortcuts(requests, list(trial[requests[0]].values()))
        workers, address = self.execution.workers, self.execution.ray_address
        if workers is None and address is None:
            self._executor = self._execute_here
        elif not self._executor:
            self._executor = self.enter_context(ray_executor(self.checkpoint, self.engine, workers, address))
        return self._executor

    def check_shortcuts(self, requests: Sequence[Request], interventions: Sequence[Intervention]) -> None:
        """Drop the engine's wrong shortcuts. A check that dropped none isn't repeated for the same kind of work."""
        key = content_hash(self.scope, kind_of_work(self.engine, requests, interventions))
        store = self.store.for_steered if self.store else None
        dropped = {}
        if not (store and store.get_values([key])):
            with self.console.status("Checking the fast path against the plain one"):
                dropped = drop_wrong_shortcuts(self.engine, requests, interventions)
            if store and not dropped:
                store.put_value(key, "passed")
        self.dropped_shortcuts |= dropped
        self.shortcuts = [name for name in SHORTCUTS if self.engine.tuning.uses(name)]
        for name, reason in dropped.items():
            self.console.print(f"The '{name}' shortcut doesn't suit this model and is off ({reason}).")
        if dropped:
            self.close()  # any workers, which were started with other shortcuts
            self._executor = None

    def _execute_here(self, shards: Sequence[Shard]) -> Iterator[tuple[Shard, list[list[Response]]]]:
        for shard in shards:
            yield shard, self.engine.answer(shard.requests, shard.interventions)


def _first_turns(arms: ArmsByEval, requests: Requests) -> dict[tuple[Eval, Arm], Sequence[Request]]:
    return {
        (evaluation, arm): requests[evaluation.name, arm.instruction] for evaluation in arms for arm in arms[evaluation]
    }


def _needs(turn: Mapping[tuple[Eval, Arm], Sequence[Request]]) -> Needs:
    """Evals that ask the same thing, such as probes of the same generations, meet here and ask it once."""
    needs: Needs = defaultdict(dict)
    for (_, arm), requests in turn.items():
        for request in requests:
            needs[request][arm.intervention.fingerprint] = arm.intervention
    return needs
