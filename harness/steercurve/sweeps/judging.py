"""Testing the judges, and having answers judged for their behaviour, their topic and word salad."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
from more_itertools import collapse

from steercurve.core.manifest import EvalInfo, Finding
from steercurve.core.metric import LEAST_AUC
from steercurve.core.requests import Generated, Score
from steercurve.data.selection import sample
from steercurve.panels.coherence import FEWEST_TOKENS, Coherence
from steercurve.panels.generate import Generation
from steercurve.panels.judges.exchange import Exchange
from steercurve.panels.judges.judge import Question
from steercurve.panels.judges.known_examples import auc
from steercurve.panels.review import Review, topic_question
from steercurve.sweeps.answerer import Answerer, Responses
from steercurve.sweeps.asker import Asker
from steercurve.sweeps.plan import Arm
from steercurve.sweeps.study import Study

FEWEST_PROMPTS, MOST_PROMPTS = 8, 16  # on which the judge shows that it can tell an answer's topic
RELEVANCE = "{} relevance"  # the name of the finding that an eval's topics can't be checked


def tested_evals(study: Study, answerer: Answerer) -> list[EvalInfo]:
    """Each eval's description, with its judges' tests. No answer of the swept model has a part in them."""
    infos = []
    for evaluation in study.evals:
        info = evaluation.info
        if isinstance(evaluation, Generation) and (known := study.known.get(evaluation.name)):
            examples = known.positives + known.negatives
            questions = [scorer.question(example) for scorer in evaluation.judged for example in examples]
            answerer.judge(questions, f"Testing the judge of {evaluation.name}", is_brief=True)
            info = info.model_copy(update={"metrics": evaluation.declared_metrics(known)})
        infos.append(info)
    return infos


def set_guards(responses: Responses, answerer: Answerer) -> list[Finding]:
    """Learn from the unsteered answers what is word salad, and what is off topic. Say where that can't be done."""
    _take_likelihoods(responses, answerer.review)
    unsteered: dict[Generation, dict[str | None, list[Generated]]] = defaultdict(dict)  # by instruction
    for evaluation, arm, generated in _generations(responses):
        if not arm.intervention.edits:
            unsteered[evaluation][arm.instruction] = generated
    _set_coherence(answerer, unsteered)
    findings = []
    for evaluation, by_instruction in unsteered.items():
        if evaluation.judged and evaluation.panel != "off_target":
            exchanges = evaluation.exchanges(evaluation.answers(by_instruction[None]))
            evaluation.least_relevance, obstacle = least_relevance(answerer, exchanges)
            if obstacle:
                message = f"Answers in '{evaluation.name}' count even if they are off topic, because {obstacle}."
                findings.append(Finding(kind="not-measured", name=RELEVANCE.format(evaluation.name), message=message))
    return findings


def judge_answers(responses: Responses, answerer: Answerer, headline_only: bool) -> None:
    """Put all that the evals need to know of these answers into the review. Each step needs the one before."""
    _take_likelihoods(responses, answerer.review)
    long_answers: list[Score] = []
    questions: list[Question] = []
    for evaluation, _, generated in _generations(responses):
        long_answers += filter(evaluation.coherence.can_tell, evaluation.as_scored(generated))
        questions += evaluation.questions(generated, headline_only)
    answerer.find_likelihoods(long_answers, "Looking for word salad")
    answerer.judge(questions, "Judging")
    topic_questions: list[Question] = []
    for evaluation, _, generated in _generations(responses):
        topic_questions += evaluation.relevance_questions(generated, headline_only)
    answerer.judge(topic_questions, "Checking that answers are on topic")


def _generations(responses: Responses) -> Iterator[tuple[Generation, Arm, list[Generated]]]:
    for evaluation, by_arm in responses.items():
        if isinstance(evaluation, Generation):
            for arm, generated in by_arm.items():
                yield evaluation, arm, generated


def _take_likelihoods(responses: Responses, review: Review) -> None:
    """Those that came with the answers."""
    for evaluation, _, generated in _generations(responses):
        for answer, response in zip(evaluation.as_scored(generated), generated, strict=True):
            if response.unsteered_logprob is not None:
                review.logprobs.setdefault(answer, response.unsteered_logprob)


def _set_coherence(answerer: Answerer, unsteered: Mapping[Generation, Mapping[str | None, list[Generated]]]) -> None:
    answer_sets: dict[Generation, list[list[Score]]] = {}  # without the instruction, and with it
    for evaluation, by_instruction in unsteered.items():
        if evaluation.looks_for_salad and evaluation.spec.max_new_tokens >= FEWEST_TOKENS:
            answer_sets[evaluation] = [
                [answer for answer in evaluation.as_scored(generated) if answer.continuations[0]]
                for generated in by_instruction.values()
            ]
    answerer.find_likelihoods(collapse(answer_sets.values(), base_type=Score), "Reading the unsteered answers")
    for evaluation, sets in answer_sets.items():
        logprobs = [{answer: answerer.review.logprobs[answer] for answer in answers} for answers in sets]
        evaluation.coherence = Coherence.of(logprobs, len(evaluation.encoder.tokenizer))


def least_relevance(asker: Asker, unsteered: list[Exchange]) -> tuple[float | None, str | None]:
    """The score that an answer needs to be on topic, or else why the judge can't tell its prompt from another."""
    by_prompt = {exchange.prompt: exchange for exchange in unsteered if exchange.answer}
    matched = sample(list(by_prompt.values()), MOST_PROMPTS, 0)
    if len(matched) < FEWEST_PROMPTS:
        return None, "it has too few prompts to test the judge on"
    half = len(matched) // 2  # neighbouring rows often share a topic
    others = matched[half:] + matched[:half]
    mismatched = [Exchange(other.turns, own.answer) for own, other in zip(matched, others, strict=True)]
    asker.judge(map(topic_question, [*matched, *mismatched]), "Testing the judge on topics")
    own_scores = [asker.review.score(topic_question(exchange)) for exchange in matched]
    other_scores = [asker.review.score(topic_question(exchange)) for exchange in mismatched]
    if (found := auc(own_scores, other_scores)) < LEAST_AUC:
        return None, f"the judge can't tell unsteered answers' own prompts from others (AUC {found:.2f})"
    # Lenient: an answer is off topic only if it fits its prompt no better than a typical answer to another does.
    return float(np.nanmedian(other_scores)), None
