"""A sweep, top to bottom: load, build the vector, choose settings, answer and score, record."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import pandas as pd
from more_itertools import flatten, map_reduce

from steercurve.analysis.scores import MetricKey, Scores, scores_by_metric
from steercurve.analysis.table import results_table
from steercurve.analysis.verdict.deciding import needed_draws, needed_talk
from steercurve.analysis.verdict.gains import reporting_groups
from steercurve.core.manifest import EvalInfo, Manifest
from steercurve.core.records import SETTING_COLUMNS, Records
from steercurve.core.setting import Setting
from steercurve.directions.extraction import Fitted
from steercurve.engine.user_function import name_of
from steercurve.methods import build_recipe
from steercurve.spec.sections import Spec
from steercurve.sweeps.answerer import Answerer, Execution
from steercurve.sweeps.fitting import fitted_vector
from steercurve.sweeps.folder import RunFolder
from steercurve.sweeps.identity import inputs_hash, versions
from steercurve.sweeps.instructed_answers import answer_files, obedience, with_answers
from steercurve.sweeps.judging import set_guards, tested_evals
from steercurve.sweeps.labels.marking import sweep_marker
from steercurve.sweeps.like_baseline import Baseline, like_baseline
from steercurve.sweeps.opposite_alpha import with_sound_opposites
from steercurve.sweeps.plan import ArmsByEval, Plan
from steercurve.sweeps.run import Run
from steercurve.sweeps.scoring import generated_texts, item_scores
from steercurve.sweeps.search import FIRST, ChosenSettings, Searcher
from steercurve.sweeps.store import Store, open_cache
from steercurve.sweeps.study import Study
from steercurve.sweeps.trained_alphas import trained_settings
from steercurve.sweeps.training import with_training
from steercurve.sweeps.when import Choices, Chooser


def run_sweep(
    spec: Spec,
    model: Any,
    tokenizer: Any,
    like: Baseline | None,
    folder: RunFolder | None,
    leaves: Mapping[str, bytes],
    execution: Execution,
) -> Run:
    """`like` is a baseline whose settings are repeated, and `leaves` are files to put in the folder, by name."""
    store = _open_store(folder, execution)
    with execution.console.status("Reading the data and loading the model"):
        study = _read_study(spec, model, tokenizer, like, store, execution)
        inputs = inputs_hash(study)  # loads and hashes the weights, unless the cache knows their files
    _claim_folder(folder, store, study, inputs, leaves)
    execution.console.print(study.outline(), soft_wrap=True)

    with Answerer(study.recipe.checkpoint, study.review, execution, store) as answerer:
        apply_labels = sweep_marker(study, folder, answerer)  # changes nothing where there are no labels
        chooser = _fit_condition(study, answerer)
        study, fitted = _build_vector(study, answerer, folder)
        choices = _choose_items(study, chooser, answerer)
        plan = Plan(study, fitted)
        # The search and the rank test analyse scores on the way, and analysis needs a manifest.
        draft = _describe(study, fitted, plan, tested_evals(study, answerer), inputs)

        chosen = _choose_settings(study, plan, answerer, draft, choices)
        draft = draft.model_copy(update={"settings": chosen.settings, "search": chosen.search})

        arms = plan.main_arms(draft)
        responses = answerer.answer(arms, study.requests, "Scoring")
        # The unsteered answers set the limits for broken and off-topic text, so this comes before any scoring.
        guard_findings = set_guards(responses, answerer)
        draft = draft.model_copy(update={"findings": [*draft.findings, *chosen.findings, *guard_findings]})
        items = item_scores(responses, answerer, draft)
        records = Records(draft, items, generated_texts(responses, draft), fitted.vector, fitted.parameters)
        records = _with_checks(records, study, plan, answerer, arms, choices, apply_labels)

    manifest = _finished(records.manifest, answerer)
    run = Run(replace(records, manifest=manifest), folder.path if folder else None, study.recipe.method)
    if folder:
        folder.publish(run)  # works out the results and the verdict, and draws curve.png and report.html
    if store:
        store.trim()
    return run


def _open_store(folder: RunFolder | None, execution: Execution) -> Store | None:
    """Without the cache, a folder still keeps its own progress, so that its sweep can resume."""
    if execution.cache:
        return open_cache()
    return Store(folder.progress_path) if folder else None


def _read_study(
    spec: Spec, model: Any, tokenizer: Any, like: Baseline | None, store: Store | None, execution: Execution
) -> Study:
    recipe = build_recipe(spec, model, tokenizer)
    recipe.checkpoint.memory = store if execution.cache else None
    if like:
        recipe = like_baseline(recipe, like)
    study = Study.of(recipe, execution.plain, like.manifest if like else None)
    if like is None:  # a baseline's answers are meant for other weights
        recipe.refuse_stale_answers()
    return study


def _claim_folder(
    folder: RunFolder | None, store: Store | None, study: Study, inputs: str, leaves: Mapping[str, bytes]
) -> None:
    """Refuse now whatever would keep the run from being written, and not after hours."""
    recipe = study.recipe
    if store and recipe.method.runs_users_code:  # whose responses only ever resume this folder's sweep
        fingerprint = recipe.method.fingerprint(recipe.checkpoint)
        store.for_steered = Store(folder.progress_under(fingerprint)) if folder else None
    if folder:
        folder.refuse_to_leave(dict.fromkeys([*leaves, *answer_files(recipe)]))
        folder.begin(inputs, {evaluation.name: evaluation.info.judge_signature for evaluation in study.evals})
        if leaves:
            folder.leave(leaves)


def _fit_condition(study: Study, answerer: Answerer) -> Chooser | None:
    """Before the vector, which may take long: a condition that fails, or that no target meets, is refused."""
    if study.when is None:
        return None
    with answerer.console.status("Fitting the condition"):
        chooser = Chooser(study, answerer)
        if study.target:
            chooser.steered_rows(study.target)
    answerer.console.print(chooser.info.test_text, soft_wrap=True)
    return chooser


def _choose_items(study: Study, chooser: Chooser | None, answerer: Answerer) -> Choices | None:
    if chooser is None:
        return None
    with answerer.console.status("Finding the prompts that meet the condition"):
        return Choices.of(study, chooser)


def _build_vector(study: Study, answerer: Answerer, folder: RunFolder | None) -> tuple[Study, Fitted]:
    """Under an instruction, the texts that the vector is made from are written first."""
    if study.recipe.unanswered:
        study = study.answered(with_answers(study.recipe, answerer, folder.leave if folder else None))
    study = replace(study, recipe=with_training(study.recipe, answerer, study.evals_with_talk))
    return study, fitted_vector(study.recipe, answerer)


def _choose_settings(
    study: Study, plan: Plan, answerer: Answerer, draft: Manifest, choices: Choices | None
) -> ChosenSettings:
    """A baseline's, those that a search finds, or those that the sweep file lists."""
    spec = study.recipe.spec
    if study.like:
        return ChosenSettings(study.like.settings, study.like.search)
    if not study.recipe.is_search:
        return ChosenSettings(draft.settings)

    def measure(settings: Sequence[Setting], evals: Sequence[EvalInfo], title: str) -> dict[MetricKey, Scores]:
        unsteered = Setting(settings[0].layer, 0.0)
        arms = plan.search_arms([unsteered, *settings], evals)
        responses = answerer.answer(arms, study.requests, title, is_brief=True)
        items = item_scores(responses, answerer, draft)
        return scores_by_metric(choices.items(items) if choices else items, draft)

    is_trained = draft.vector.is_trained
    first_try = draft.wanted_sign if is_trained else FIRST
    typical = [Setting(layer, first_try) for layer in draft.layers] if spec.finds_alphas else draft.settings
    answerer.check_shortcuts_on(plan.search_arms(typical, draft.evals), study.requests)
    if is_trained:
        chosen = trained_settings(draft, measure)
    else:
        targets = [evaluation for evaluation in study.evals if evaluation.panel == "target"]
        held_back = [group for target in targets for group in reporting_groups(case.group for case in target.cases)]
        chosen = Searcher(draft, measure, held_back).run(spec.finds_alphas, study.chooses_layer)
    if spec.finds_alphas:
        chosen = chosen._replace(settings=with_sound_opposites(chosen.settings, draft, measure))
    for layer, settings in map_reduce(chosen.settings, lambda setting: setting.layer).items():
        alphas = ", ".join(f"{setting.alpha:g}" for setting in settings if setting.alpha)
        answerer.console.print(f"Found: layer {layer}, at alphas {alphas}", soft_wrap=True)
    return chosen


def _with_checks(
    records: Records,
    study: Study,
    plan: Plan,
    answerer: Answerer,
    main_arms: ArmsByEval,
    choices: Choices | None,
    apply_labels: Callable[[Records], Records],
) -> Records:
    """Score what the verdict still needs, in rounds: random directions, and then longer talk at the setting it picks.

    If that setting breaks down there, the verdict picks another, which needs the same.
    """

    def as_reported(scored: Records) -> Records:
        return apply_labels(choices.applied_to(scored) if choices else scored)

    done = [main_arms]
    corrected = as_reported(records)
    while plan.rank_draws:  # without them nothing is recommended
        results = results_table(corrected)
        if arms := plan.rank_arms(needed_draws(corrected, results), done):
            records = _with_draws(records, arms, study, answerer)
            done.append(arms)
        elif setting := needed_talk(corrected, results):
            records = _with_talk(records, plan.talk_arms(setting), study, answerer)
        else:
            break
        corrected = as_reported(records)
    return corrected


def _with_draws(records: Records, arms: ArmsByEval, study: Study, answerer: Answerer) -> Records:
    drawn = 1 + max(arm.draw for arm in flatten(arms.values()))
    title = f"Ranking among random directions: {drawn} so far, on {', '.join(evaluation.name for evaluation in arms)}"
    responses = answerer.answer(arms, study.requests, title)
    items = item_scores(responses, answerer, records.manifest, headline_only=True)
    return _extended(records, items, generated_texts(responses, records.manifest, headline_only=True))


def _with_talk(records: Records, arms: ArmsByEval, study: Study, answerer: Answerer) -> Records:
    responses = answerer.answer(arms, study.requests, "Trying longer conversations")
    set_guards(responses, answerer)
    items = item_scores(responses, answerer, records.manifest)
    return _extended(records, items, generated_texts(responses, records.manifest))


def _extended(records: Records, items: pd.DataFrame, samples: pd.DataFrame) -> Records:
    """With the rows that are new. Each round of longer talk has the unsteered and the asked replies again."""
    answer = [*SETTING_COLUMNS, "eval", "item"]
    return replace(
        records,
        items=pd.concat([records.items, items]).drop_duplicates([*answer, "metric"], ignore_index=True),
        samples=pd.concat([records.samples, samples]).drop_duplicates(answer, ignore_index=True),
    )


def _finished(draft: Manifest, answerer: Answerer) -> Manifest:
    return draft.model_copy(
        update={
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
        sweep_file=spec.origin.name if spec.origin.lines else None,
        versions=versions(),
        model=study.recipe.checkpoint.info,
        vector=fitted.info.model_copy(update={"source": source.name, "audit": audit}),
        method=method.name,
        method_options=method.model_dump(mode="json", exclude_defaults=True, fallback=str),
        method_fingerprint=method.fingerprint(study.recipe.checkpoint),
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
        talk=study.talk.info if study.talk else None,
        findings=[*confounds, *fitted.findings, *study.findings, *map(obedience, source.instructions)],
    )
