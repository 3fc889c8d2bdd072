"""A sweep, top to bottom: propose settings, answer, score, record."""

import time
from dataclasses import replace
from datetime import UTC, datetime

import pandas as pd

from steercurve.analysis.table import results_table
from steercurve.analysis.verdict.deciding import needed_draws
from steercurve.core.manifest import Confound, Finding, Manifest
from steercurve.core.records import Records
from steercurve.directions.extraction import Fitted
from steercurve.engine.checks import confirm_arrival
from steercurve.engine.functions import name_of
from steercurve.sweeps.answering import Answerer
from steercurve.sweeps.changed_rules import changed_rules
from steercurve.sweeps.identity import inputs_hash, versions
from steercurve.sweeps.plan import Plan
from steercurve.sweeps.reviewing import Reviewer
from steercurve.sweeps.study import Study
from steercurve.sweeps.tabulate import tabulate


def run_study(study: Study, answerer: Answerer) -> Records:
    started, recipe = time.monotonic(), study.recipe
    confirm_arrival(recipe.checkpoint.model, recipe.blocks)
    with answerer.console.status("Building the vector"):
        fitted = recipe.fit(answerer.engine)
    plan = Plan(study, fitted)
    manifest = _describe(study, fitted, plan)

    tasks = plan.main_tasks()
    workload = answerer.answer(tasks, manifest, "Scoring")
    reviewer = Reviewer(study, answerer, manifest)
    reviewer.calibrate(tasks, workload)
    reviewer.review(tasks, workload)
    items, samples = tabulate(tasks, workload, manifest)
    records = Records(manifest, items, samples, fitted.vector, fitted.parameters)

    # Only now is it known among which settings the vector chooses, and so where its rivals must be scored.
    if plan.rank_draws and (tasks := plan.rank_tasks(needed_draws(records, results_table(records)), tasks)):
        workload = answerer.answer(tasks, manifest, f"Ranking among {plan.rank_draws} random directions")
        reviewer.review(tasks, workload)
        records = replace(records, items=pd.concat([items, tabulate(tasks, workload, manifest)[0]], ignore_index=True))

    manifest.changed_rules = changed_rules(study, fitted, items, samples)
    manifest.seconds = round(time.monotonic() - started, 1)
    return records


def _describe(study: Study, fitted: Fitted, plan: Plan) -> Manifest:
    spec, source = study.recipe.spec, study.recipe.source.name
    method, encoder = study.recipe.method, study.recipe.checkpoint.encoder
    audit = fitted.info.audit + (study.target.audit() if study.target else [])
    return Manifest(
        name=spec.name or source,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        inputs=inputs_hash(study),
        spec=spec.model_dump(mode="json", exclude_unset=True, fallback=name_of),
        versions=versions(),
        model=study.recipe.checkpoint.info,
        vector=fitted.info.model_copy(update={"source": source, "audit": audit}),
        method=method.name,
        method_options=method.model_dump(mode="json", exclude_defaults=True, fallback=str),
        method_fingerprint=method.fingerprint,
        exportable=method.exportable,
        before_words=encoder.before_words(encoder.templated) if method.follows_words else None,
        settings=plan.settings,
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
        evals=[one.info for one in study.evals],
        findings=[*(_as_finding(test) for test in audit if test.flagged), *fitted.findings, *study.findings],
    )


def _as_finding(confound: Confound) -> Finding:
    message = f"The two sides differ in {confound.name}: {confound.size}. For example, {confound.example}."
    return Finding(kind="confound", name=confound.name, message=message)
