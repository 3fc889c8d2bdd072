"""Cutting the work into shards. A shard is computed in one place and saved at once, so a crash loses little."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from steercurve.core.requests import Generate, Request, Response
from steercurve.engine.batching import Tuning, greedily, is_within
from steercurve.engine.edits import Intervention

SHARD_BATCHES = 24  # the work in a shard, in full batches: large enough to share well, small enough to lose
GENERATION_COST = 1.5  # of a generated token beside a scored one, for the time remaining

Needs = dict[Request, dict[str, Intervention]]  # the interventions to answer a request under, by their fingerprints


@dataclass(frozen=True)
class Shard:
    """Some items under all their settings, so that the work that settings share stays together."""

    requests: Sequence[Request]
    interventions: Sequence[Intervention]

    @property
    def cost(self) -> float:
        return sum(map(_cost, self.requests)) * len(self.interventions)


Executor = Callable[[Sequence[Shard]], Iterable[tuple[Shard, list[list[Response]]]]]


def missing_shards(needs: Needs, tuning: Tuning, is_answered: Callable[[Request, Intervention], bool]) -> list[Shard]:
    """Shards are cut before the answered work is taken out, so a resumed run batches as the first did."""
    by_need: dict[tuple[type, tuple[str, ...]], list[Request]] = defaultdict(list)
    for request, interventions in needs.items():
        by_need[type(request), tuple(interventions)].append(request)
    shards = []
    for (_, fingerprints), requests in by_need.items():
        requests.sort(key=lambda request: request.context)
        for batch in greedily(requests, partial(_fits_a_shard, tuning, len(fingerprints))):
            by_missing: dict[tuple[Intervention, ...], list[Request]] = defaultdict(list)
            for request in batch:
                missing = tuple(needed for needed in needs[request].values() if not is_answered(request, needed))
                by_missing[missing].append(request)
            shards += [Shard(alike, missing) for missing, alike in by_missing.items() if missing]
    return shards


def _fits_a_shard(tuning: Tuning, settings: int, requests: list[Any]) -> bool:
    if isinstance(requests[0], Generate):
        return len(requests) <= tuning.generation_prompts(requests, settings)
    # However many settings there are, a shard has items enough to share a prefix.
    return is_within(requests, max(tuning.batch_tokens // 4, SHARD_BATCHES * tuning.batch_tokens // settings))


def _cost(request: Request) -> float:
    return request.size * (GENERATION_COST if isinstance(request, Generate) else 1)
