"""A sweep, top to bottom: propose settings, answer, score, record."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import pandas as pd

from steercurve.analysis.scores import MetricKey, Scores, scores_by_metric
from steercurve.analysis.table import results_table
from steercurve.analysis.verdict.deciding import needed_draws
from steercurve.analysis.verdict.gains import reporting_groups
from steercurve.core.manifest import EvalInfo, Manifest
from steercurve.core.records import Records
from steercurve.core.setting import Setting
from steercurve.directions.extraction import Fitted
from steercurve.engine.checks import confirm_arrival
from steercurve.engine.functions import name_of
from steercurve.sweeps.answering import Answerer
from steercurve.sweeps.eliciting import obedience
from steercurve.sweeps.identity import versions
from steercurve.sweeps.plan import Plan
from steercurve.sweeps.reviewing import Reviewer, tested_evals
from steercurve.sweeps.search import FIRST, Searcher
from steercurve.sweeps.study import Study
from steercurve.sweeps.tabulate import tabulate


def run_study(study: Study, answerer: Answerer, inputs: str) -> Records:
    recipe = study.recipe
    confirm_arrival(recipe.checkpoint.model, recipe.blocks)
    with answerer.console.status("Building the vector"):
        fitted = recipe.fit(answerer.engine)
    plan = Plan(study, fitted)
    manifest = _describe(study, fitted, plan, tested_evals(study, answerer), inputs)
    if study.like:
        manifest.settings, manifest.search = study.like.settings, study.like.search
    elif recipe.spec.is_search:
        _search(study, plan, answerer, manifest)

    tasks = plan.main_tasks(manifest)
    workload = answerer.answer(tasks, study.requests, "Scoring")
    reviewer = Reviewer(study, answerer)
    manifest.findings += reviewer.set_guards(tasks, workload)
    reviewer.review(tasks, workload)
    items, samples = tabulate(tasks, workload, manifest)
    records = Records(manifest, items, samples, fitted.vector, fitted.parameters)

    # Only now is it known among which settings the vector chooses, and so where its rivals must be scored.
    while plan.rank_draws and (new := plan.rank_tasks(needed_draws(records, results_table(records)), tasks)):
        drawn = max(arm.draw for task in new for arm in task.arms) + 1
        workload = answerer.answer(
            new, study.requests, f"Ranking among random directions: {drawn} of {plan.rank_draws}"
        )
        reviewer.review(new, workload)
        scores = pd.concat([records.items, tabulate(new, workload, manifest)[0]], ignore_index=True)
        records, tasks = replace(records, items=scores), [*tasks, *new]

    manifest.computed, manifest.reused = answerer.computed, answerer.reused
    manifest.shortcuts, manifest.dropped_shortcuts = answerer.shortcuts, answerer.dropped_shortcuts
    manifest.seconds = round(time.monotonic() - answerer.started, 1)
    return records


def _search(study: Study, plan: Plan, answerer: Answerer, manifest: Manifest) -> None:
    def measure(settings: Sequence[Setting], evals: Sequence[EvalInfo], title: str) -> dict[MetricKey, Scores]:
        tasks = plan.vector_tasks([Setting(settings[0].layer, 0.0), *settings], evals)
        workload = answerer.answer(tasks, study.requests, title, is_brief=True)
        Reviewer(study, answerer).review(tasks, workload)
        return scores_by_metric(tabulate(tasks, workload, manifest)[0], manifest)

    spec = study.recipe.spec
    typical = [Setting(layer, FIRST) for layer in manifest.layers] if spec.finds_alphas else manifest.settings
    answerer.check_shortcuts_on(plan.vector_tasks(typical, manifest.evals), study.requests)
    targets = (one.cases for one in study.evals if one.panel == "target")
    held_back = [group for cases in targets for group in reporting_groups(case.group for case in cases)]
    Searcher(manifest, measure, held_back).run(spec.finds_alphas, study.chooses_layer)
    for layer in manifest.layers:
        alphas = ", ".join(f"{alpha:g}" for at, alpha in manifest.settings if at == layer and alpha)
        answerer.console.print(f"Found: layer {layer}, at alphas {alphas}", soft_wrap=True)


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
        answers={one.key: list(one.answers or ()) for one in source.instructions},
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
