"""Answering tasks: from the cache where it can, and otherwise here or on Ray, with a progress bar."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from typing import cast

from rich.console import Console
from rich.progress import Progress

from steercurve.core.hashing import content_hash
from steercurve.core.manifest import Manifest
from steercurve.core.requests import Response, Score, Scored
from steercurve.engine.batching import SHORTCUTS
from steercurve.engine.checks import drop_wrong_shortcuts
from steercurve.engine.edits import UNSTEERED
from steercurve.engine.engine import Engine
from steercurve.panels.judges.judge import Question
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
        self._first: Workload | None = None  # it has every kind of request and setting, so shortcuts are checked on it

    def answer(self, tasks: Sequence[Task], manifest: Manifest, title: str) -> Workload:
        """The manifest is told how much was computed, and with which shortcuts."""
        workload = Workload(tasks, self._study.requests, self._scope)
        self._first = self._first or workload
        self._complete(workload, manifest, title)
        manifest.computed += workload.computed
        manifest.reused += workload.reused
        return workload

    def find_likelihoods(self, answers: Iterable[Score], manifest: Manifest, title: str) -> None:
        """Put the unsteered model's log-probability of each answer into the study's review."""
        known = self._study.review.logprobs
        new = [one for one in dict.fromkeys(answers) if one not in known]
        workload = Workload.unsteered(new, self._scope)
        self._complete(workload, manifest, title)
        known.update({one: cast(Scored, workload.response(one, UNSTEERED)).logprobs[0] for one in new})

    def judge(self, questions: Iterable[Question], title: str) -> None:
        """Put each question's score into the study's review. Each is saved as it comes, so a failure loses none."""
        review = self._study.review
        new = [one for one in dict.fromkeys(questions) if one.answer and one not in review.scores]
        if not new:
            return
        scope = content_hash(review.judge.fingerprint, version("steercurve"))
        keys = {question: content_hash(scope, question) for question in new}
        kept = self._store.get_scores(keys.values()) if self._store else {}
        review.scores.update({question: kept[key] for question, key in keys.items() if key in kept})
        if missing := [question for question in new if question not in review.scores]:
            with Progress(console=self.console, speed_estimate_period=3600) as progress:
                for question, score in progress.track(review.judge.score(missing), len(missing), description=title):
                    review.scores[question] = math.nan if score is None else score
                    if self._store:
                        self._store.put_score(keys[question], review.scores[question])

    def _complete(self, workload: Workload, manifest: Manifest, title: str) -> None:
        workload.recall(self._store)
        if shards := workload.shards(self._tuning):
            executor = self._executor = self._executor or self._start_executor(self._first or workload, manifest)
            with Progress(console=self.console, speed_estimate_period=3600) as progress:
                bar = progress.add_task(title, total=sum(shard.cost for shard in shards))
                for shard in workload.compute(shards, executor, self._store):
                    progress.advance(bar, shard.cost)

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
