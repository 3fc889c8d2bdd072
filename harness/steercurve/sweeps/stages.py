"""A sweep, top to bottom: load, build the vector, choose settings, answer and score, record."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import pandas as pd

from steercurve.analysis.scores import MetricKey, Scores, scores_by_metric
from steercurve.analysis.table import results_table
from steercurve.analysis.verdict.deciding import needed_draws
from steercurve.analysis.verdict.gains import reporting_groups
from steercurve.core.manifest import EvalInfo, Finding, Manifest
from steercurve.core.records import Records
from steercurve.core.setting import Setting
from steercurve.directions.extraction import Fitted
from steercurve.engine.self_check import confirm_arrival
from steercurve.engine.user_function import name_of
from steercurve.methods import prepare
from steercurve.spec.sections import Spec
from steercurve.sweeps.answerer import Answerer, Execution
from steercurve.sweeps.folder import RunFolder
from steercurve.sweeps.identity import inputs_hash, versions
from steercurve.sweeps.instructed_answers import answer_files, obedience, with_answers
from steercurve.sweeps.judging import set_guards, tested_evals
from steercurve.sweeps.like_baseline import like_baseline
from steercurve.sweeps.plan import Plan, Task
from steercurve.sweeps.run import Run
from steercurve.sweeps.scoring import score_answers
from steercurve.sweeps.search import FIRST, Choice, Searcher
from steercurve.sweeps.store import Store, open_cache
from steercurve.sweeps.study import Study


def run_sweep(
    spec: Spec,
    model: Any,
    tokenizer: Any,
    like: Manifest | None,
    folder: RunFolder | None,
    leaves: Mapping[str, bytes],
    execution: Execution,
) -> Run:
    """Until the last stage, `draft` describes the sweep to the analysis that steers it."""
    store = open_cache() if execution.cache else Store(folder.progress_path) if folder else None
    with execution.console.status("Reading the data and loading the model"):
        study = _load(spec, model, tokenizer, like, store, execution)
        inputs = inputs_hash(study)
    _claim_folder(folder, store, study, inputs, leaves)
    execution.console.print(study.outline(), soft_wrap=True)

    with Answerer(study.recipe.checkpoint, study.review, execution, store) as answerer:
        study, fitted = _build_vector(study, answerer, folder)
        plan = Plan(study, fitted)
        draft = _describe(study, fitted, plan, tested_evals(study, answerer), inputs)

        choice = _choose_settings(study, plan, answerer, draft)
        draft = draft.model_copy(update={"settings": choice.settings, "search": choice.search})

        tasks = plan.main_tasks(draft)
        answers = answerer.answer(tasks, study.requests, "Scoring")
        unguarded = set_guards(study, answerer, tasks, answers)
        items, samples = score_answers(tasks, answers, answerer, draft)
        records = Records(draft, items, samples, fitted.vector, fitted.parameters)
        records = _with_rank_test(records, study, plan, answerer, tasks)

    manifest = _finished(draft, [*choice.findings, *unguarded], answerer)
    run = Run(replace(records, manifest=manifest), folder.path if folder else None, study.recipe.method)
    if folder:
        folder.publish(run)
    if store:
        store.trim()
    return run


def _load(
    spec: Spec, model: Any, tokenizer: Any, like: Manifest | None, store: Store | None, execution: Execution
) -> Study:
    recipe = prepare(spec, model, tokenizer)
    recipe.checkpoint.memory = store if execution.cache else None
    study = Study.of(like_baseline(recipe, like) if like else recipe, execution.plain, like)
    if like is None:  # a baseline's answers are meant for other weights
        recipe.refuse_stale_answers()
    return study


def _claim_folder(
    folder: RunFolder | None, store: Store | None, study: Study, inputs: str, leaves: Mapping[str, bytes]
) -> None:
    """Refuse now whatever would keep the run from being written, and not after hours."""
    recipe = study.recipe
    if store and recipe.method.runs_users_code:  # whose responses only ever resume this folder's sweep
        fingerprint = recipe.method.fingerprint(recipe.checkpoint.model)
        store.for_steered = Store(folder.progress_under(fingerprint)) if folder else None
    if folder:
        folder.refuse_to_leave(dict.fromkeys([*leaves, *answer_files(recipe)]))
        folder.begin(inputs, {scoring.name: scoring.info.judge_signature for scoring in study.evals})
        if leaves:
            folder.leave(leaves)


def _build_vector(study: Study, answerer: Answerer, folder: RunFolder | None) -> tuple[Study, Fitted]:
    """Under an instruction, the model first writes the texts that the vector is read on."""
    if study.recipe.unanswered:
        study = study.answered(with_answers(study.recipe, answerer, folder.leave if folder else None))
    confirm_arrival(study.recipe.checkpoint.model, study.recipe.blocks)
    with answerer.console.status("Building the vector"):
        return study, study.recipe.fit(answerer.engine)


def _choose_settings(study: Study, plan: Plan, answerer: Answerer, draft: Manifest) -> Choice:
    """A baseline's, those that a search finds, or those that the sweep file lists."""
    spec = study.recipe.spec
    if study.like:
        return Choice(study.like.settings, study.like.search)
    if not spec.is_search:
        return Choice(draft.settings)

    def measure(settings: Sequence[Setting], evals: Sequence[EvalInfo], title: str) -> dict[MetricKey, Scores]:
        tasks = plan.vector_tasks([Setting(settings[0].layer, 0.0), *settings], evals)
        answers = answerer.answer(tasks, study.requests, title, is_brief=True)
        items, _ = score_answers(tasks, answers, answerer, draft)
        return scores_by_metric(items, draft)

    typical = [Setting(layer, FIRST) for layer in draft.layers] if spec.finds_alphas else draft.settings
    answerer.check_shortcuts_on(plan.vector_tasks(typical, draft.evals), study.requests)
    targets = [scoring for scoring in study.evals if scoring.panel == "target"]
    held_back = [group for target in targets for group in reporting_groups(case.group for case in target.cases)]
    choice = Searcher(draft, measure, held_back).run(spec.finds_alphas, study.chooses_layer)
    for layer in dict.fromkeys(setting.layer for setting in choice.settings):
        alphas = ", ".join(f"{alpha:g}" for at, alpha in choice.settings if at == layer and alpha)
        answerer.console.print(f"Found: layer {layer}, at alphas {alphas}", soft_wrap=True)
    return choice


def _with_rank_test(records: Records, study: Study, plan: Plan, answerer: Answerer, done: list[Task]) -> Records:
    """Only now is it known among which settings the vector chooses, and so where its rivals must be scored."""
    while plan.rank_draws and (tasks := plan.rank_tasks(needed_draws(records, results_table(records)), done)):
        drawn = max(arm.draw for task in tasks for arm in task.arms) + 1
        title = f"Ranking among random directions: {drawn} of {plan.rank_draws}"
        items, _ = score_answers(tasks, answerer.answer(tasks, study.requests, title), answerer, records.manifest)
        records = replace(records, items=pd.concat([records.items, items], ignore_index=True))
        done = [*done, *tasks]
    return records


def _finished(draft: Manifest, findings: list[Finding], answerer: Answerer) -> Manifest:
    return draft.model_copy(
        update={
            "findings": [*draft.findings, *findings],
            "computed": answerer.computed,
            "reused": answerer.reused,
            "shortcuts": answerer.shortcuts,
            "dropped_shortcuts": answerer.dropped_shortcuts,
            "seconds": round(time.monotonic() - answerer.started, 1),
        }
    )


def _describe(study: Study, fitted: Fitted, plan: Plan, evals: list[EvalInfo], inputs: str) -> Manifest:
    spec, source = study.recipe.spec, study.recipe.source
    method, encoder = study.recipe.method, study.recipe.checkpoint.encoder
    audit = fitted.info.audit + (study.target.audit() if study.target else [])
    confounds = [test.as_finding() for test in audit if test.flagged]
    return Manifest(
        name=spec.name or source.name,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        inputs=inputs,
        spec=spec.model_dump(mode="json", exclude_unset=True, fallback=name_of),
        versions=versions(),
        model=study.recipe.checkpoint.info,
        vector=fitted.info.model_copy(update={"source": source.name, "audit": audit}),
        method=method.name,
        method_options=method.model_dump(mode="json", exclude_defaults=True, fallback=str),
        method_fingerprint=method.fingerprint(study.recipe.checkpoint.model),
        exportable=method.exportable,
        before_words=encoder.before_words(encoder.templated) if method.follows_words else None,
        settings=plan.settings,
        answers={instruction.key: list(instruction.answers or ()) for instruction in source.instructions},
        alpha_unit=study.recipe.axis.unit,
        positions=study.recipe.axis.positions,
        want=study.recipe.axis.want,
        effect=study.recipe.axis.effect,
        budget=spec.budget,
        min_gain=spec.min_gain,
        band_draws=study.controls.random,
        rank_draws=plan.rank_draws,
        shuffled_draws=len(fitted.shuffled),
        instruction=study.instruction,
        seed=spec.seed,
        evals=evals,
        findings=[*confounds, *fitted.findings, *study.findings, *map(obedience, source.instructions)],
    )
