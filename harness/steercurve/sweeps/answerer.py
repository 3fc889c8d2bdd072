"""Answering tasks: from the cache where it can, and otherwise here or on Ray, with a progress bar."""

import json
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import cast

from rich.console import Console
from rich.progress import Progress

from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.manifest import SCORING_RULES
from steercurve.core.requests import Generate, Generated, Response, Score, Scored
from steercurve.core.signature import Signature, is_same_judge
from steercurve.engine.batching import SHORTCUTS
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.edits import UNSTEERED
from steercurve.engine.engine import Engine
from steercurve.engine.self_check import drop_wrong_shortcuts
from steercurve.panels.judges.judge import Question, signature_of
from steercurve.panels.review import Review
from steercurve.sweeps.cluster import ray_executor, require_ray
from steercurve.sweeps.identity import response_scope
from steercurve.sweeps.plan import Task
from steercurve.sweeps.store import Store
from steercurve.sweeps.workload import Executor, Requests, Shard, Workload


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


class Answerer(ExitStack):
    def __init__(self, checkpoint: Checkpoint, review: Review, execution: Execution, store: Store | None) -> None:
        super().__init__()
        self.checkpoint, self.review, self.console = checkpoint, review, execution.console
        self._execution, self._store = execution, store
        self.engine = Engine(checkpoint.model, execution.batch_tokens, () if execution.plain else SHORTCUTS)
        self._tuning = self.engine.tuning  # as asked for: shards don't follow the engine's retreats from low memory
        # A plain run is asked for to check the fast path, so it must not be served the fast path's answers.
        self._scope = content_hash(response_scope(checkpoint.info), execution.plain)
        self._known: dict[str, Response] = {}
        self._executor: Executor | None = None
        self._trial: Workload | None = None  # on which the shortcuts have yet to be checked
        self._has_trial = False
        self.started, self.computed, self.reused = time.monotonic(), 0, 0
        self.shortcuts: list[str] = []
        self.dropped_shortcuts: dict[str, str] = {}

    def check_shortcuts_on(self, tasks: Sequence[Task], requests: Requests) -> None:
        """Before anything more is computed. The tasks must have every kind of request and setting that is to come."""
        self._trial, self._has_trial = Workload(tasks, requests, self._scope), True

    def answer(self, tasks: Sequence[Task], requests: Requests, title: str, is_brief: bool = False) -> Workload:
        """A brief step leaves no progress bar behind."""
        if not self._has_trial:
            self.check_shortcuts_on(tasks, requests)
        workload = Workload(tasks, requests, self._scope)
        self._complete(workload, title, is_brief)
        while workload.go_on():
            self._complete(workload, "Answering the next turn", is_brief)
        self.computed += workload.computed
        self.reused += workload.reused
        return workload

    def generate(self, requests: Sequence[Generate], title: str) -> list[Generated]:
        """By the unsteered model."""
        workload = Workload.unsteered(requests, self._scope)
        self._complete(workload, title, is_brief=True)
        return [cast(Generated, workload.response(one, UNSTEERED)) for one in requests]

    def find_likelihoods(self, answers: Iterable[Score], title: str) -> None:
        """Put the unsteered model's log-probability of each answer into the review."""
        known = self.review.logprobs
        new = [one for one in dict.fromkeys(answers) if one not in known]
        workload = Workload.unsteered(new, self._scope)
        self._complete(workload, title)
        known.update({one: cast(Scored, workload.response(one, UNSTEERED)).logprobs[0] for one in new})

    def judge(self, questions: Iterable[Question], title: str, is_brief: bool = False) -> None:
        """Put each question's score into the review. Each is saved as it comes, so a failure loses none.

        A missing one isn't saved: the judge may have been mended by the next sweep.
        """
        review = self.review
        new = [question for question in dict.fromkeys(questions) if question.answer and question not in review.scores]
        keys = {question: content_hash(self._judge_scope, question) for question in new}
        kept = self._store.get_values(keys.values()) if self._store and keys else {}
        review.scores.update({question: kept[key] for question, key in keys.items() if key in kept})
        unasked = [question for question in new if question not in review.scores]
        if not unasked:
            return
        with self._progress(is_brief) as progress:
            for question, score in progress.track(review.judge.score(unasked), len(unasked), description=title):
                review.scores[question] = math.nan if score is None else score
                if self._store and score is not None:
                    self._store.put_value(keys[question], score)

    @cached_property
    def _judge_scope(self) -> str:
        """All that decides a score, apart from the question."""
        judge = self.review.judge
        scope = content_hash(judge.fingerprint, version("steercurve"), SCORING_RULES)
        if self._store and (signature := signature_of(judge)):
            return content_hash(scope, _as_first_seen(signature, self._store, scope))
        return content_hash(scope, self._execution.plain)

    def _progress(self, is_brief: bool) -> Progress:
        is_hidden = is_brief and not self.console.is_interactive
        return Progress(console=self.console, speed_estimate_period=3600, transient=is_brief, disable=is_hidden)

    def _complete(self, workload: Workload, title: str, is_brief: bool = False) -> None:
        workload.recall(self._known, self._store)
        if shards := workload.shards(self._tuning):
            executor = self._checked_executor(workload)
            with self._progress(is_brief) as progress:
                bar = progress.add_task(title, total=sum(shard.cost for shard in shards))
                for shard in workload.compute(shards, executor, self._store):
                    progress.advance(bar, shard.cost)

    def _checked_executor(self, workload: Workload) -> Executor:
        if self._executor and not self._trial:
            return self._executor
        needs, self._trial = (self._trial or workload).needs, None
        with self.console.status("Checking the fast path against the plain one"):
            dropped = drop_wrong_shortcuts(self.engine, list(needs), list(next(iter(needs.values())).values()))
        self.dropped_shortcuts |= dropped
        self.shortcuts = [name for name in SHORTCUTS if self.engine.tuning.uses(name)]
        for name, reason in dropped.items():
            self.console.print(f"The '{name}' shortcut doesn't suit this model and is off ({reason}).")
        workers, address = self._execution.workers, self._execution.ray_address
        if workers is None and address is None:
            self._executor = self._execute_here
        elif dropped or not self._executor:
            self.close()  # workers that were started with other shortcuts
            self._executor = self.enter_context(ray_executor(self.checkpoint, self.engine, workers, address))
        return self._executor

    def _execute_here(self, shards: Sequence[Shard]) -> Iterator[tuple[Shard, list[list[Response]]]]:
        for shard in shards:
            yield shard, self.engine.answer(shard.requests, shard.interventions)


def _as_first_seen(signature: Signature, store: Store, key: str) -> Signature:
    """The stored signature of the same judge, which unlike tonight's is the same every night."""
    seen: list[Signature] = json.loads(store.get_values([key]).get(key, "[]"))
    for earlier in seen:
        if is_same_judge(earlier, signature):
            return earlier
    store.put_value(key, json.dumps([*seen, signature]))
    return signature
