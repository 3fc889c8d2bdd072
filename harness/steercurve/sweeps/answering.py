"""Answering tasks: from the cache where it can, and otherwise here or on Ray, with a progress bar."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from rich.console import Console
from rich.progress import Progress

from steercurve.core.hashing import content_hash
from steercurve.core.manifest import Manifest
from steercurve.core.requests import Response
from steercurve.engine.batching import SHORTCUTS
from steercurve.engine.checks import drop_wrong_shortcuts
from steercurve.engine.engine import Engine
from steercurve.sweeps.cluster import ray_executor
from steercurve.sweeps.identity import response_scope
from steercurve.sweeps.plan import Task
from steercurve.sweeps.store import Store
from steercurve.sweeps.study import Study
from steercurve.sweeps.workload import Executor, Shard, Workload


@dataclass(frozen=True)
class Execution:
    """How to compute, which changes no result."""

    plain: bool = False
    batch_tokens: int | None = None
    workers: int | None = None
    ray_address: str | None = None


class Answerer(ExitStack):
    def __init__(self, study: Study, execution: Execution, store: Store | None, console: Console) -> None:
        super().__init__()
        self._study, self._execution, self._store, self.console = study, execution, store, console
        self.engine = Engine(
            study.recipe.checkpoint.model, execution.batch_tokens, () if execution.plain else SHORTCUTS
        )
        self._tuning = self.engine.tuning  # as asked for: shards don't follow the engine's retreats from low memory
        # A plain run is asked for to check the fast path, so it must not be served the fast path's answers.
        self._scope = content_hash(response_scope(study), execution.plain)
        self._executor: Executor | None = None

    def answer(self, tasks: Sequence[Task], manifest: Manifest, title: str) -> Workload:
        """The manifest is told how much was computed, and with which shortcuts."""
        workload = Workload(tasks, self._study.requests, self._scope)
        workload.recall(self._store)
        if shards := workload.shards(self._tuning):
            executor = self._executor = self._executor or self._start_executor(workload, manifest)
            with Progress(console=self.console, speed_estimate_period=3600) as progress:
                bar = progress.add_task(title, total=sum(shard.cost for shard in shards))
                for shard in workload.compute(shards, executor, self._store):
                    progress.advance(bar, shard.cost)
        manifest.computed += workload.computed
        manifest.reused += workload.reused
        return workload

    def _start_executor(self, workload: Workload, manifest: Manifest) -> Executor:
        interventions = list(next(iter(workload.needs.values())).values())
        manifest.dropped_shortcuts = drop_wrong_shortcuts(self.engine, list(workload.needs), interventions)
        manifest.shortcuts = [name for name in SHORTCUTS if self.engine.tuning.uses(name)]
        for name, reason in manifest.dropped_shortcuts.items():
            self.console.print(f"The '{name}' shortcut doesn't suit this model and is off ({reason}).")
        workers, address = self._execution.workers, self._execution.ray_address
        if workers is None and address is None:
            return self._execute_here
        return self.enter_context(ray_executor(self._study.recipe.checkpoint, self.engine.tuning, workers, address))

    def _execute_here(self, shards: Sequence[Shard]) -> Iterator[tuple[Shard, list[list[Response]]]]:
        for shard in shards:
            yield shard, self.engine.answer(shard.requests, shard.interventions)
