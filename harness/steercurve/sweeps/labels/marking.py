"""Marking a run's answers anew by labels, with no swept model. `label` and a sweep both do it this way."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from steercurve.analysis.ruler import Comparisons, labelled_target, target_answers
from steercurve.analysis.verdict.phrases import listed
from steercurve.core.data_source import DataSource
from steercurve.core.errors import InputError
from steercurve.core.labels import FEWEST_LABELS, Label, Labelling
from steercurve.core.manifest import EvalInfo, Finding, Manifest
from steercurve.core.marks import ANSWER_KEY, MARK_TYPES, OFF_TOPIC, TOPIC_UNKNOWN, counted, marked_samples
from steercurve.core.metric import JudgeTest
from steercurve.core.records import Records
from steercurve.panels.judges.exchange import Exchange
from steercurve.panels.judges.judge import Question
from steercurve.panels.review import topic_question
from steercurve.sweeps.answerer import Answerer
from steercurve.sweeps.asker import Asker, DefaultJudge
from steercurve.sweeps.folder import RunFolder
from steercurve.sweeps.judging import RELEVANCE, least_relevance
from steercurve.sweeps.labels.book import LabelBook
from steercurve.sweeps.labels.correction import Correction
from steercurve.sweeps.labels.queue import deciding_answers
from steercurve.sweeps.study import Study

FINDING = "labels"  # the kind of the finding that says what came of them


def sweep_marker(study: Study, folder: RunFolder | None, answerer: Answerer) -> Callable[[Records], Records]:
    """Marks a sweep's records by the labels of its baseline, then of `judge.labels`, then of its own folder."""
    spec = study.recipe.spec
    file = spec.judge.labels if spec.judge else None
    info = next((each.info for each in study.evals if each.panel == "target" and each.info.headline.judge), None)
    if info is None or info.headline.judge is None:
        if file:
            raise InputError("judge.labels: no target is marked by a judge; add 'describe', or remove 'labels'")
        return lambda records: records
    test = info.headline.judge
    carried = _baseline_labels(study.like, info, test)
    if file:
        carried += LabelBook(None, test.looks_for, {}).read(DataSource(path=Path(file)), spec.folder)
    book = LabelBook(folder.path if folder else None, test.looks_for, {}, carried)
    labels = scored(book.labels.values(), test, answerer)
    default = DefaultJudge(answerer.store, answerer.console, spec.model.device if spec.model else None, answerer.plain)
    return lambda records: with_labels(records, labels, {label.id for label in carried}, default)


def scored(labels: Collection[Label], test: JudgeTest, asker: Asker) -> list[Label]:
    """With the plain judge's scores, where it gives any."""
    questions = {label.id: question_for(test, label.prompt, label.answer) for label in labels if label.score is None}
    asker.judge(questions.values(), "Testing the judge on the labels", is_brief=True)
    found = {name: score for name, asked in questions.items() if not math.isnan(score := asker.review.score(asked))}
    return [label.model_copy(update={"score": found.get(label.id, label.score)}) for label in labels]


def question_for(test: JudgeTest, prompt: str, answer: str) -> Question:
    return Question(prompt, answer, test.description, test.rubric, test.scale)


def with_labels(records: Records, labels: Sequence[Label], carried: Collection[str], default: DefaultJudge) -> Records:
    """Marked by these labels alone, whichever the records had before."""
    records = _without_labels(records)
    manifest, info = records.manifest, labelled_target(records.manifest)
    if not labels or info is None or (plain_test := info.headline.judge) is None:
        return records
    correction = Correction.of(labels, plain_test, default)
    answers = target_answers(records, info)
    answers = answers.assign(plain_mark=answers["judge_mark"])
    if correction.judge:
        unsettled = answers.index[~answers["is_settled"]]
        marks = correction.judge.marks(default.states(list(answers["answer"][unsettled]), plain_test.description))
        answers.loc[unsettled, "judge_mark"] = marks
        answers.loc[unsettled, "marked_by"] = "corrected judge"

    given = {label.id: label.label for label in labels}
    comparisons = Comparisons(answers)
    waiting = comparisons.waiting(given)
    answers["label_mark"] = answers["id"].map(given).astype("boolean")
    is_label = answers["label_mark"].notna() & ~waiting
    answers["mark"] = answers["label_mark"].where(is_label, answers["judge_mark"])
    answers.loc[is_label, "marked_by"] = "label"
    _check_topics(answers, manifest, info, default)
    answers["counted"] = counted(answers["mark"], answers["fault"], manifest)

    labelling = Labelling(
        eval=info.name,
        labels=list(labels),
        carried=sorted(carried),
        plain_test=plain_test,
        compared=len(correction.labels),
        agreed=correction.agreed(correction.plain),
        corrected_agreed=None if correction.held_out is None else correction.agreed(correction.held_out),
        corrected_judge=correction.fingerprint,
        waiting=answers["id"][waiting].nunique(),
    )
    is_replaced = not comparisons.needed(deciding_answers(answers), given).any()
    test = correction.test(plain_test).model_copy(update={"is_replaced": is_replaced}).graded(manifest.want)
    account = Finding(kind=FINDING, name=info.name, message=" ".join(_account(labelling)))
    manifest = _with_test(manifest, info, test)
    manifest = manifest.model_copy(update={"labelling": labelling, "findings": [*manifest.findings, account]})
    samples = marked_samples(records).copy()
    samples.loc[answers.index, list(MARK_TYPES)] = answers[list(MARK_TYPES)]
    return replace(records, manifest=manifest, items=_with_counts(records.items, answers, info), samples=samples)


def _baseline_labels(baseline: Manifest | None, info: EvalInfo, test: JudgeTest) -> list[Label]:
    """They keep their scores under the same judge, so that no noise in it can choose another ruler."""
    if not baseline or not baseline.labelling or baseline.labelling.plain_test.looks_for != test.looks_for:
        return []
    if any(theirs.fingerprint == info.fingerprint for theirs in baseline.evals):
        return list(baseline.labelling.labels)
    return [label.model_copy(update={"score": None}) for label in baseline.labelling.labels]


def _without_labels(records: Records) -> Records:
    """As the plain judge marked them. Its scores are always kept."""
    manifest, info = records.manifest, labelled_target(records.manifest)
    if manifest.labelling is None or info is None:
        return records
    test, answers = manifest.labelling.plain_test, target_answers(records, info)
    marks = (answers["score"] > test.threshold).astype("boolean").mask(answers["score"].isna())
    faults = answers["fault"].mask(marks.isna() & ~answers["is_settled"])
    items = _with_counts(records.items, answers.assign(counted=counted(marks, faults, manifest)), info)
    findings = [finding for finding in manifest.findings if finding.kind != FINDING]
    manifest = _with_test(manifest, info, test).model_copy(update={"labelling": None, "findings": findings})
    return replace(records, manifest=manifest, items=items, samples=records.samples.drop(columns=list(MARK_TYPES)))


def _check_topics(answers: pd.DataFrame, manifest: Manifest, info: EvalInfo, default: DefaultJudge) -> None:
    """The sweep's judge checked only the answers that it would count for the vector. The default one does the rest."""
    favours = answers[["mark", "judge_mark", "plain_mark"]].eq(manifest.want == "more").fillna(False)
    new = answers[favours.any(axis="columns") & ~favours["plain_mark"] & answers["fault"].isna()]
    if new.empty or any(finding.name == RELEVANCE.format(info.name) for finding in manifest.findings):
        return
    least, _ = least_relevance(default, _exchanges(answers[answers["alpha"] == 0]))
    if least is None:
        return
    questions = list(map(topic_question, _exchanges(new)))
    default.judge(questions, "Checking that answers are on topic", is_brief=True)
    scores = pd.Series(map(default.review.score, questions), index=new.index)
    answers.loc[scores.index[scores <= least], "fault"] = OFF_TOPIC
    answers.loc[scores.index[scores.isna()], "fault"] = TOPIC_UNKNOWN


def _exchanges(answers: pd.DataFrame) -> list[Exchange]:
    return list(map(Exchange.of, answers["prompt"], answers["answer"]))


def _with_counts(items: pd.DataFrame, answers: pd.DataFrame, info: EvalInfo) -> pd.DataFrame:
    is_mark = (items["eval"] == info.name) & (items["metric"] == info.headline.name)
    items = items.copy()
    counts = items.loc[is_mark, ANSWER_KEY].merge(answers[[*ANSWER_KEY, "counted"]], how="left", validate="1:1")
    items.loc[is_mark, "value"] = counts["counted"].to_numpy()
    return items


def _with_test(manifest: Manifest, info: EvalInfo, test: JudgeTest) -> Manifest:
    tested = info.model_copy(update={"metrics": [info.headline.model_copy(update={"judge": test}), *info.metrics[1:]]})
    return manifest.model_copy(update={"evals": [tested if each is info else each for each in manifest.evals]})


def _account(labelling: Labelling) -> Iterator[str]:
    sources = listed(sorted({label.by for label in labelling.labels}))
    yield f"The judge agreed with {labelling.agreed} of {labelling.compared} labels (from {sources})."
    if labelling.corrected_agreed is None:
        yes = sum(label.label for label in labelling.labels)
        counts = {"yes": yes, "no": len(labelling.labels) - yes}
        more = [f"{FEWEST_LABELS - count} more '{side}'" for side, count in counts.items() if count < FEWEST_LABELS]
        yield f"Correcting it takes {FEWEST_LABELS} labels of each side, so {listed(more)}."
    else:
        outcome = "so the correction is used" if labelling.corrected_judge else "which is no better, so it is not used"
        yield f"Corrected by them, it agreed with {labelling.corrected_agreed} on prompts it hadn't seen, {outcome}."
    if labelling.waiting:
        yield f"{labelling.waiting} of the labels can't replace a mark until the answers beside theirs have labels too."
