"""Between answering and scoring: finding word salad, testing the judges, and having all answers judged together."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from steercurve.core.manifest import EvalInfo, Finding
from steercurve.core.metric import LEAST_AUC
from steercurve.core.requests import Score
from steercurve.data.selection import sample
from steercurve.panels.coherence import FEWEST_TOKENS, Coherence
from steercurve.panels.generate import Generation
from steercurve.panels.judges.exchange import Exchange
from steercurve.panels.judges.known_examples import auc
from steercurve.panels.review import topic_question
from steercurve.sweeps.answering import Answerer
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


class Reviewer:
    def __init__(self, study: Study, answerer: Answerer) -> None:
        self._study, self._answerer = study, answerer

    def set_guards(self, tasks: Sequence[Task], workload: Workload) -> list[Finding]:
        """Learn from the unsteered answers what is word salad, and what is off topic."""
        self._take_likelihoods(tasks, workload)
        self._set_coherence(tasks, workload)
        findings = []
        for task in tasks:
            scoring = task.eval
            if isinstance(scoring, Generation) and scoring.judged and scoring.panel != "off_target":
                unsteered = scoring.exchanges(scoring.answers(_unsteered(task, workload, instruction=None)))
                if obstacle := self._set_relevance(scoring, unsteered):
                    message = f"Answers in '{scoring.name}' count even if they are off topic, because {obstacle}."
                    findings.append(Finding(kind="not-measured", name=f"{scoring.name} relevance", message=message))
        return findings

    def _take_likelihoods(self, tasks: Sequence[Task], workload: Workload) -> None:
        """Those that came with the answers."""
        for one, responses, _ in _written(tasks, workload):
            for answer, response in zip(one.as_scored(responses), responses, strict=True):
                if response.unsteered_logprob is not None:
                    self._study.review.logprobs.setdefault(answer, response.unsteered_logprob)

    def _set_coherence(self, tasks: Sequence[Task], workload: Workload) -> None:
        own: dict[Generation, list[list[Score]]] = {}
        for task in tasks:
            if isinstance(one := task.eval, Generation) and one.spec.max_new_tokens >= FEWEST_TOKENS:
                sets = (one.as_scored(_unsteered(task, workload, text)) for text in {None, self._study.instruction})
                own[one] = [[answer for answer in answers if answer.continuations[0]] for answers in sets]
        everything = (answer for sets in own.values() for answers in sets for answer in answers)
        self._answerer.find_likelihoods(everything, "Reading the unsteered answers")
        for one, found in own.items():
            logprobs = [{answer: self._study.review.logprobs[answer] for answer in answers} for answers in found]
            one.coherence = Coherence.of(logprobs, len(one.encoder.tokenizer))

    def review(self, tasks: Sequence[Task], workload: Workload) -> None:
        self._take_likelihoods(tasks, workload)
        written = list(_written(tasks, workload))
        long = (each for one, found, _ in written for each in one.as_scored(found) if one.coherence.can_tell(each))
        self._answerer.find_likelihoods(long, "Looking for word salad")
        questions = (each for one, found, brief in written for each in one.questions(found, brief))
        self._answerer.judge(questions, "Judging")
        relevance = (each for one, found, brief in written for each in one.relevance_questions(found, brief))
        self._answerer.judge(relevance, "Checking that answers are on topic")

    def _set_relevance(self, scoring: Generation, unsteered: list[Exchange]) -> str | None:
        """Have the judge tell answers under their own prompts from the same under others. If it can't, say why."""
        by_prompt = {exchange.prompt: exchange for exchange in unsteered if exchange.answer}
        matched = sample(list(by_prompt.values()), MOST_PROMPTS, 0)
        if len(matched) < FEWEST_PROMPTS:
            return "it has too few prompts to test the judge on"
        half = len(matched) // 2  # neighbouring rows often share a topic
        others = matched[half:] + matched[:half]
        mismatched = [Exchange(other.turns, own.answer) for own, other in zip(matched, others, strict=True)]
        self._answerer.judge(map(topic_question, [*matched, *mismatched]), "Testing the judge on topics")
        own_scores, other_scores = (
            [self._study.review.score(topic_question(exchange)) for exchange in side] for side in (matched, mismatched)
        )
        if (found := auc(own_scores, other_scores)) < LEAST_AUC:
            return f"the judge can't tell unsteered answers' own prompts from others (AUC {found:.2f})"
        # Lenient: an answer is off topic only if it fits its prompt no better than a typical answer to another does.
        scoring.least_relevance = float(np.nanmedian(other_scores))
        return None


def _written(tasks: Sequence[Task], workload: Workload) -> Iterator[tuple[Generation, list[Any], bool]]:
    for task in tasks:
        if isinstance(one := task.eval, Generation):
            for arm in task.arms:
                yield one, workload.responses(one.name, arm.instruction, arm.intervention), task.headline_only


def _unsteered(task: Task, workload: Workload, instruction: str | None) -> list[Any]:
    arm = next(arm for arm in task.arms if arm.instruction == instruction and not arm.intervention.edits)
    return workload.responses(task.eval.name, instruction, arm.intervention)
