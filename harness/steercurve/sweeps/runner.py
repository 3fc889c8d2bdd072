"""Running a study: the vector and its controls first, then the rank test at the settings that turn out to matter."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime

import pandas as pd
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from steercurve.analysis.table import results_table
from steercurve.analysis.verdict import contested_settings
from steercurve.engine.batching import SHORTCUTS
from steercurve.engine.checks import confirm_arrival, drop_wrong_shortcuts
from steercurve.engine.engine import Engine
from steercurve.engine.requests import Response
from steercurve.hashing import content_hash
from steercurve.manifest import Confound, Finding, Manifest
from steercurve.methods.method import Fitted
from steercurve.records import Records
from steercurve.sweeps.changed_rules import changed_rules
from steercurve.sweeps.cluster import ray_executor
from steercurve.sweeps.identity import inputs_hash, response_scope, versions
from steercurve.sweeps.plan import Plan, Task
from steercurve.sweeps.store import Store
from steercurve.sweeps.study import Study
from steercurve.sweeps.tabulate import tabulate
from steercurve.sweeps.workload import Executor, Shard, Workload


@dataclass(frozen=True)
class Execution:
    """How to compute, which changes no result."""

    plain: bool = False
    batch_tokens: int | None = None
    workers: int | None = None
    ray_address: str | None = None


class Runner:
    def __init__(self, study: Study, execution: Execution, store: Store | None, console: Console) -> None:
        self._study, self._execution, self._store, self._console = study, execution, store, console
        self._engine = Engine(
            study.recipe.checkpoint.model, execution.batch_tokens, () if execution.plain else SHORTCUTS
        )
        self._tuning = self._engine.tuning  # as asked for: shards don't follow the engine's retreats from low memory
        # A plain run is asked for to check the fast path, so it must not be served the fast path's answers.
        self._scope = content_hash(response_scope(study), execution.plain)
        self._resources = ExitStack()
        self._executor: Executor | None = None
        columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
        self._progress = Progress(
            *columns, TimeRemainingColumn(), TextColumn("left"), console=console, speed_estimate_period=3600
        )
        self._bar = self._progress.add_task("Scoring", start=False)

    def run(self) -> Records:
        started, study = time.monotonic(), self._study
        confirm_arrival(self._engine.model, study.recipe.blocks)
        with self._console.status("Building the vector"):
            fitted = study.recipe.fit(self._engine)
        plan = Plan(study, fitted)
        manifest = _describe(study, fitted, plan)
        with self._resources, self._progress:
            tasks = plan.main_tasks()
            later = Workload(plan.rank_tasks(plan.likely_contested(), tasks), study.requests, self._scope).cost
            items, samples = self._score(tasks, manifest, later)
            if plan.rank_draws:
                so_far = Records(manifest, items, samples, fitted.vector)
                tasks = plan.rank_tasks(contested_settings(so_far, results_table(so_far)), tasks)
                if any(task.settings for task in tasks):
                    items = pd.concat([items, self._score(tasks, manifest, 0)[0]], ignore_index=True)
            self._progress.update(self._bar, total=1, completed=1)
        manifest.changed_rules = changed_rules(study, fitted, items, samples)
        manifest.seconds = round(time.monotonic() - started, 1)
        return Records(manifest, items, samples, fitted.vector, fitted.parameters)

    def _score(self, tasks: list[Task], manifest: Manifest, later: float) -> tuple[pd.DataFrame, pd.DataFrame]:
        """`later` is the cost of the work that is expected after this."""
        workload = Workload(tasks, self._study.requests, self._scope)
        workload.recall(self._store)
        if shards := workload.shards(self._tuning):
            executor = self._executor = self._executor or self._start_executor(workload, manifest)
            done = self._progress.tasks[0].completed
            self._progress.update(self._bar, total=done + sum(shard.cost for shard in shards) + later)
            self._progress.start_task(self._bar)
            for shard in workload.compute(shards, executor, self._store):
                self._progress.advance(self._bar, shard.cost)
        manifest.computed += workload.computed
        manifest.reused += workload.reused
        return tabulate(tasks, workload, manifest)

    def _start_executor(self, workload: Workload, manifest: Manifest) -> Executor:
        interventions = list(next(iter(workload.needs.values())).values())
        manifest.dropped_shortcuts = drop_wrong_shortcuts(self._engine, list(workload.needs), interventions)
        manifest.shortcuts = [name for name in SHORTCUTS if self._engine.tuning.uses(name)]
        for name, reason in manifest.dropped_shortcuts.items():
            self._console.print(f"The '{name}' shortcut doesn't suit this model and is off ({reason}).")
        workers, address = self._execution.workers, self._execution.ray_address
        if workers is None and address is None:
            return self._execute_here
        return self._resources.enter_context(
            ray_executor(self._study.recipe.checkpoint, self._engine.tuning, workers, address)
        )

    def _execute_here(self, shards: Sequence[Shard]) -> Iterator[tuple[Shard, list[list[Response]]]]:
        for shard in shards:
            yield shard, self._engine.answer(shard.requests, shard.interventions)


def _describe(study: Study, fitted: Fitted, plan: Plan) -> Manifest:
    spec, source = study.recipe.spec, study.recipe.construction.source
    method, encoder = study.recipe.method, study.recipe.checkpoint.encoder
    audit = fitted.info.audit + study.audit_target()
    return Manifest(
        name=spec.name or source,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        inputs=inputs_hash(study),
        spec=spec.model_dump(mode="json", exclude_unset=True),
        versions=versions(),
        model=study.recipe.checkpoint.info,
        vector=fitted.info.model_copy(update={"source": source, "audit": audit}),
        method=method.name,
        method_options=method.model_dump(mode="json", exclude_defaults=True),
        exportable=method.exportable,
        before_words=encoder.before_words(encoder.templated) if method.follows_words else None,
        layers=list(plan.labels.values()),
        alphas=study.recipe.axis.alphas,
        alpha_unit=study.recipe.axis.unit,
        positions=study.recipe.axis.positions,
        want=study.recipe.axis.want,
        effect=study.recipe.axis.effect,
        budget=spec.budget,
        band_draws=study.controls.random,
        rank_draws=plan.rank_draws,
        shuffled_draws=len(fitted.shuffled),
        instruction=study.instruction,
        seed=spec.seed,
        evals=[one.info for one in study.evals],
        findings=[*(_as_finding(test) for test in audit if test.flagged), *fitted.findings, *study.findings],
    )


def _as_finding(confound: Confound) -> Finding:
    message = f"The two sides differ in {confound.name}: {confound.size}. For example, {confound.example}."
    return Finding(kind="confound", name=confound.name, message=message)
