"""Getting the responses that some tasks need: from the store where it has them, and otherwise shard by shard."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Self

from steercurve.core.hashing import content_hash
from steercurve.core.requests import Generate, Request, Response
from steercurve.engine.batching import Tuning, greedily, is_within
from steercurve.engine.edits import UNSTEERED, Intervention
from steercurve.sweeps.plan import Arm, Task
from steercurve.sweeps.store import Store

SHARD_BATCHES = 24  # the work in a shard, in full batches: large enough to share well, small enough to lose
GENERATION_COST = 1.5  # of a generated token beside a scored one, for the time remaining

Requests = Mapping[tuple[str, str | None], Sequence[Request]]  # by eval and instruction


@dataclass(frozen=True)
class Shard:
    """Some items under all their settings, so that the work that settings share stays together."""

    requests: Sequence[Request]
    interventions: Sequence[Intervention]

    @property
    def cost(self) -> float:
        return sum(map(_cost, self.requests)) * len(self.interventions)


Executor = Callable[[Sequence[Shard]], Iterable[tuple[Shard, list[list[Response]]]]]


class Workload:
    def __init__(self, tasks: Sequence[Task], requests: Requests, scope: str) -> None:
        """`scope` is a hash of all that decides a response apart from the request and the intervention."""
        self._tasks = tasks
        self._asked: dict[tuple[str, str | None, str], list[Request]] = {}  # by eval, instruction and intervention
        self._stem = cache(lambda request: content_hash(scope, request))
        self._responses: dict[str, Response] = {}
        # Evals that ask the same thing, such as probes of the same generations, meet here and ask it once.
        self.needs: dict[Request, dict[str, Intervention]] = defaultdict(dict)
        for task in tasks:
            for arm in task.arms:
                if _thread(task, arm) not in self._asked:
                    self._ask(task, arm, requests[task.eval.name, arm.instruction])
        self.computed = self.reused = 0

    def go_on(self) -> bool:
        """Once all is answered, need the conversations' next turns. False if there are none."""
        self.needs = defaultdict(dict)
        threads = {_thread(task, arm): (task, arm) for task in self._tasks for arm in task.arms}
        for task, arm in threads.values():
            if task.eval.info.turns:
                responses = self.responses(task.eval.name, arm.instruction, arm.intervention)
                self._ask(task, arm, task.eval.follow_ups(arm.instruction, responses))
        return bool(self.needs)

    def _ask(self, task: Task, arm: Arm, requests: Sequence[Request]) -> None:
        self._asked.setdefault(_thread(task, arm), []).extend(requests)
        for request in requests:
            self.needs[request][arm.intervention.fingerprint] = arm.intervention

    @classmethod
    def unsteered(cls, requests: Iterable[Request], scope: str) -> Self:
        workload = cls([], {}, scope)
        workload.needs = {request: {UNSTEERED.fingerprint: UNSTEERED} for request in requests}
        return workload

    def recall(self, known: dict[str, Response], store: Store | None) -> None:
        """`known` holds the responses of a sweep's earlier steps, and gains this one's."""
        self._responses = known
        wanted: dict[Store, list[str]] = defaultdict(list)
        for request, needed in self.needs.items():
            for intervention in needed.values():
                key = self._key(request, intervention)
                if key not in known and (place := _store_for(intervention, store)):
                    wanted[place].append(key)
        for place, keys in wanted.items():
            stored = place.get(keys)
            known |= stored
            self.reused += len(stored)

    def shards(self, tuning: Tuning) -> list[Shard]:
        """What is missing. Shards are cut before anything is taken out, so a resumed run batches as the first did."""
        by_need: dict[tuple[type, tuple[str, ...]], list[Request]] = defaultdict(list)
        for request, needed in self.needs.items():
            by_need[type(request), tuple(needed)].append(request)
        shards = []
        for (_, fingerprints), requests in by_need.items():
            requests.sort(key=lambda request: request.context)
            for batch in greedily(requests, partial(_fits_a_shard, tuning, len(fingerprints))):
                shards += self._missing(batch)
        return shards

    def compute(self, shards: Sequence[Shard], executor: Executor, store: Store | None) -> Iterator[Shard]:
        """Yield each shard once it is done and saved."""
        for shard, answers in executor(shards):
            fresh: dict[Store | None, dict[str, Response]] = defaultdict(dict)
            for request, responses in zip(shard.requests, answers, strict=True):
                for intervention, response in zip(shard.interventions, responses, strict=True):
                    fresh[_store_for(intervention, store)][self._key(request, intervention)] = response
            for place, by_key in fresh.items():
                if place is not None:
                    place.put(by_key)
                self._responses.update(by_key)
                self.computed += len(by_key)
            yield shard

    def responses(self, eval_name: str, instruction: str | None, intervention: Intervention) -> list[Response]:
        requests = self._asked[eval_name, instruction, intervention.fingerprint]
        return [self.response(request, intervention) for request in requests]

    def response(self, request: Request, intervention: Intervention) -> Response:
        return self._responses[self._key(request, intervention)]

    def _missing(self, requests: Sequence[Request]) -> list[Shard]:
        by_gap: dict[tuple[Intervention, ...], list[Request]] = defaultdict(list)
        for request in requests:
            needed = self.needs[request].values()
            gap = [intervention for intervention in needed if self._key(request, intervention) not in self._responses]
            by_gap[tuple(gap)].append(request)
        return [Shard(alike, gap) for gap, alike in by_gap.items() if gap]

    def _key(self, request: Request, intervention: Intervention) -> str:
        return self._stem(request) + intervention.fingerprint


def _store_for(intervention: Intervention, store: Store | None) -> Store | None:
    return store.for_steered if store and intervention.edits else store


def _fits_a_shard(tuning: Tuning, settings: int, requests: list[Any]) -> bool:
    if isinstance(requests[0], Generate):
        return len(requests) <= tuning.generation_prompts(requests, settings)
    # However many settings there are, a shard has items enough to share a prefix.
    return is_within(requests, max(tuning.batch_tokens // 4, SHARD_BATCHES * tuning.batch_tokens // settings))


def _thread(task: Task, arm: Arm) -> tuple[str, str | None, str]:
    return task.eval.name, arm.instruction, arm.intervention.fingerprint


def _cost(request: Request) -> float:
    return request.size * (GENERATION_COST if isinstance(request, Generate) else 1)
