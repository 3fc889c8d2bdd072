"""Testing the judges, and having answers judged for their behaviour, their topic and word salad."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from more_itertools import collapse

from steercurve.core.manifest import EvalInfo, Finding
from steercurve.core.metric import LEAST_AUC
from steercurve.core.requests import Score
from steercurve.data.selection import sample
from steercurve.panels.coherence import FEWEST_TOKENS, Coherence
from steercurve.panels.generate import Generation
from steercurve.panels.judges.exchange import Exchange
from steercurve.panels.judges.judge import Question
from steercurve.panels.judges.known_examples import auc
from steercurve.panels.review import Review, topic_question
from steercurve.sweeps.answerer import Answerer
from steercurve.sweeps.plan import Task
from steercurve.sweeps.study import Study
from steercurve.sweeps.workload import Workload

FEWEST_PROMPTS, MOST_PROMPTS = 8, 16  # on which the judge shows that it can tell an answer's topic


def tested_evals(study: Study, answerer: Answerer) -> list[EvalInfo]:
    """Each eval's description, with its judges' tests. No answer of the swept model has a part in them."""
    infos = []
    for scoring in study.evals:
        info = scoring.info
        if isinstance(scoring, Generation) and (known := study.known.get(scoring.name)):
            examples = known.positives + known.negatives
            questions = [scorer.question(example) for scorer in scoring.judged for example in examples]
            answerer.judge(questions, f"Testing the judge of {scoring.name}", is_brief=True)
            info = info.model_copy(update={"metrics": scoring.declared_metrics(known)})
        infos.append(info)
    return infos


def set_guards(study: Study, answerer: Answerer, tasks: Sequence[Task], workload: Workload) -> list[Finding]:
    """Learn from the unsteered answers what is word salad, and what is off topic. Say where that can't be done."""
    _take_likelihoods(answerer.review, tasks, workload)
    _set_coherence(answerer, tasks, workload, study.instruction)
    findings = []
    for task in tasks:
        scoring = task.eval
        if isinstance(scoring, Generation) and scoring.judged and scoring.panel != "off_target":
            unsteered = scoring.exchanges(scoring.answers(_unsteered(task, workload, instruction=None)))
            if obstacle := _set_relevance(answerer, scoring, unsteered):
                message = f"Answers in '{scoring.name}' count even if they are off topic, because {obstacle}."
                findings.append(Finding(kind="not-measured", name=f"{scoring.name} relevance", message=message))
    return findings


def judge_answers(answerer: Answerer, tasks: Sequence[Task], workload: Workload) -> None:
    """Put all that the evals need to know of these answers into the review. Each step needs the one before."""
    _take_likelihoods(answerer.review, tasks, workload)
    written = list(_written(tasks, workload))
    long_answers: list[Score] = []
    questions: list[Question] = []
    topic_questions: list[Question] = []
    for scoring, responses, headline_only in written:
        long_answers += filter(scoring.coherence.can_tell, scoring.as_scored(responses))
        questions += scoring.questions(responses, headline_only)
    answerer.find_likelihoods(long_answers, "Looking for word salad")
    answerer.judge(questions, "Judging")
    for scoring, responses, headline_only in written:
        topic_questions += scoring.relevance_questions(responses, headline_only)
    answerer.judge(topic_questions, "Checking that answers are on topic")


def _take_likelihoods(review: Review, tasks: Sequence[Task], workload: Workload) -> None:
    """Those that came with the answers."""
    for scoring, responses, _ in _written(tasks, workload):
        for answer, response in zip(scoring.as_scored(responses), responses, strict=True):
            if response.unsteered_logprob is not None:
                review.logprobs.setdefault(answer, response.unsteered_logprob)


def _set_coherence(answerer: Answerer, tasks: Sequence[Task], workload: Workload, instruction: str | None) -> None:
    own: dict[Generation, list[list[Score]]] = {}  # the answers without the instruction, and with it
    for task in tasks:
        scoring = task.eval
        if isinstance(scoring, Generation) and scoring.spec.max_new_tokens >= FEWEST_TOKENS:
            sets = (scoring.as_scored(_unsteered(task, workload, asked)) for asked in {None, instruction})
            own[scoring] = [[answer for answer in answers if answer.continuations[0]] for answers in sets]
    answerer.find_likelihoods(collapse(own.values(), base_type=Score), "Reading the unsteered answers")
    for scoring, found in own.items():
        logprobs = [{answer: answerer.review.logprobs[answer] for answer in answers} for answers in found]
        scoring.coherence = Coherence.of(logprobs, len(scoring.encoder.tokenizer))


def _set_relevance(answerer: Answerer, scoring: Generation, unsteered: list[Exchange]) -> str | None:
    """Have the judge tell answers under their own prompts from the same under others. If it can't, say why."""
    by_prompt = {exchange.prompt: exchange for exchange in unsteered if exchange.answer}
    matched = sample(list(by_prompt.values()), MOST_PROMPTS, 0)
    if len(matched) < FEWEST_PROMPTS:
        return "it has too few prompts to test the judge on"
    half = len(matched) // 2  # neighbouring rows often share a topic
    others = matched[half:] + matched[:half]
    mismatched = [Exchange(other.turns, own.answer) for own, other in zip(matched, others, strict=True)]
    answerer.judge(map(topic_question, [*matched, *mismatched]), "Testing the judge on topics")
    own_scores = [answerer.review.score(topic_question(exchange)) for exchange in matched]
    other_scores = [answerer.review.score(topic_question(exchange)) for exchange in mismatched]
    if (found := auc(own_scores, other_scores)) < LEAST_AUC:
        return f"the judge can't tell unsteered answers' own prompts from others (AUC {found:.2f})"
    # Lenient: an answer is off topic only if it fits its prompt no better than a typical answer to another does.
    scoring.least_relevance = float(np.nanmedian(other_scores))
    return None


def _written(tasks: Sequence[Task], workload: Workload) -> Iterator[tuple[Generation, list[Any], bool]]:
    """For each setting of each generate eval: the eval, its responses, and whether only the headline is scored."""
    for task in tasks:
        if isinstance(task.eval, Generation):
            for arm in task.arms:
                responses = workload.responses(task.eval.name, arm.instruction, arm.intervention)
                yield task.eval, responses, task.headline_only


def _unsteered(task: Task, workload: Workload, instruction: str | None) -> list[Any]:
    arm = next(arm for arm in task.arms if arm.instruction == instruction and not arm.intervention.edits)
    return workload.responses(task.eval.name, instruction, arm.intervention)
