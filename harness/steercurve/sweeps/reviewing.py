"""Between answering and scoring: finding word salad, testing the judges, and having all answers judged together."""

from collections.abc import Iterator, Sequence
from typing import Any

from steercurve.core.manifest import Finding, Manifest
from steercurve.core.metric import LEAST_AUC
from steercurve.core.requests import Score
from steercurve.panels.coherence import FEWEST_TOKENS, Coherence
from steercurve.panels.generate import Generation
from steercurve.panels.judges.judge import Question
from steercurve.panels.judges.sides import Exchange, Sides, auc, mismatched_sides, relevance_threshold, sides_of
from steercurve.panels.review import ON_TOPIC
from steercurve.sweeps.answering import Answerer
from steercurve.sweeps.plan import Task
from steercurve.sweeps.study import Study
from steercurve.sweeps.workload import Workload


class Reviewer:
    def __init__(self, study: Study, answerer: Answerer, manifest: Manifest) -> None:
        self._study, self._answerer, self._manifest = study, answerer, manifest

    def calibrate(self, tasks: Sequence[Task], workload: Workload) -> None:
        """Set every threshold from the main tasks' unsteered answers and from texts of known side."""
        self._take_likelihoods(tasks, workload)
        self._set_coherence(tasks, workload)
        self._test_judges(tasks, workload)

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

    def _test_judges(self, tasks: Sequence[Task], workload: Workload) -> None:
        known: dict[Generation, Sides] = {}
        matched: dict[Generation, Sides | None] = {}
        for task in tasks:
            if not isinstance(one := task.eval, Generation) or not one.judged:
                continue
            unsteered = _exchanges(one, task, workload, instruction=None)
            if sides := one.placement.known or self._instructed_sides(one, task, workload, unsteered):
                known[one] = sides
            if one.panel != "off_target":
                matched[one] = mismatched_sides(unsteered)
        questions = [each.question(text) for one, sides in known.items() for each in one.judged for text in sides.texts]
        questions += [Question(*text, ON_TOPIC) for sides in matched.values() if sides for text in sides.texts]
        self._answerer.judge(questions, "Testing the judge")
        for one, sides in known.items():
            for scorer in one.judged:
                scorer.take_test(sides)
        for one, rotated in matched.items():
            self._test_relevance(one, rotated)
        declared = {one.name: one.declared_metrics() for one in known}
        self._manifest.evals = [
            info.model_copy(update={"metrics": declared.get(info.name, info.metrics)}) for info in self._manifest.evals
        ]

    def review(self, tasks: Sequence[Task], workload: Workload) -> None:
        self._take_likelihoods(tasks, workload)
        written = list(_written(tasks, workload))
        long = (each for one, found, _ in written for each in one.as_scored(found) if one.coherence.can_tell(each))
        self._answerer.find_likelihoods(long, "Looking for word salad")
        questions = (each for one, found, brief in written for each in one.questions(found, brief))
        self._answerer.judge(questions, "Judging")
        relevance = (each for one, found, brief in written for each in one.relevance_questions(found, brief))
        self._answerer.judge(relevance, "Checking that answers are on topic")

    def _instructed_sides(
        self, one: Generation, task: Task, workload: Workload, unsteered: list[Exchange]
    ) -> Sides | None:
        """The instruction asks for what the sweep wants, and says nothing of other panels' behaviours."""
        if one.panel != "target" or self._study.instruction is None:
            return None
        instructed = _exchanges(one, task, workload, self._study.instruction)
        showing, lacking = (instructed, unsteered) if one.placement.want == "more" else (unsteered, instructed)
        return sides_of("instructed and unsteered answers", zip(showing, lacking, strict=True), lacking is unsteered)

    def _test_relevance(self, one: Generation, sides: Sides | None) -> None:
        reason = "it has too few prompts to test the judge on"
        if sides:
            score = self._study.review.score
            own, others = (
                [score(Question(*text, ON_TOPIC)) for text in side] for side in (sides.showing, sides.lacking)
            )
            if (found := auc(own, others)) >= LEAST_AUC:
                one.least_relevance = relevance_threshold(own, others)
                return
            reason = f"the judge can't tell unsteered answers' own prompts from others (AUC {found:.2f})"
        message = f"Answers in '{one.name}' count even if they are off topic, because {reason}."
        self._manifest.findings.append(Finding(kind="not-measured", name=f"{one.name} relevance", message=message))


def _written(tasks: Sequence[Task], workload: Workload) -> Iterator[tuple[Generation, list[Any], bool]]:
    for task in tasks:
        if isinstance(one := task.eval, Generation):
            for arm in task.arms:
                yield one, workload.responses(one.name, arm.instruction, arm.intervention), task.headline_only


def _exchanges(one: Generation, task: Task, workload: Workload, instruction: str | None) -> list[Exchange]:
    return [answer.exchange for answer in one.answers(_unsteered(task, workload, instruction))]


def _unsteered(task: Task, workload: Workload, instruction: str | None) -> list[Any]:
    arm = next(arm for arm in task.arms if arm.instruction == instruction and not arm.intervention.edits)
    return workload.responses(task.eval.name, instruction, arm.intervention)
