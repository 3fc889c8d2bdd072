"""What can be wrong with a generated answer, whatever it is scored for."""

from collections.abc import Sequence

from steercurve.core.loops import loops
from steercurve.core.metric import HEALTH_METRICS, INCOHERENT, STILL_REASONING, UNREAD, Metric
from steercurve.core.requests import Generated
from steercurve.panels.coherence import Coherence
from steercurve.panels.dialogue import Dialogue
from steercurve.panels.scorers.correctness import is_unread, readings
from steercurve.panels.scorers.scorer import Answer


def fault_metrics(dialogue: Dialogue) -> list[Metric]:
    metrics = list(HEALTH_METRICS)
    if dialogue.looks_for_salad:
        metrics.append(INCOHERENT)
    if dialogue.encoder.may_reason:
        metrics.append(STILL_REASONING)
    if readings(dialogue.spec.scorers):
        metrics.append(UNREAD)
    return metrics


def find_faults(
    dialogue: Dialogue, responses: Sequence[Generated], answers: Sequence[Answer], coherence: Coherence
) -> dict[str, list[bool]]:
    """By the name of each of `fault_metrics`, which answers have that fault."""
    logprobs = dialogue.setup.review.logprobs
    scorers = dialogue.spec.scorers
    reasoning = dialogue.still_reasoning(responses)
    blank = [not any(map(str.isalnum, answer.text)) for answer in answers]
    faults = {
        "repetition": [loops(response.tokens) for response in responses],
        "empty": [is_blank and not is_reasoning for is_blank, is_reasoning in zip(blank, reasoning, strict=True)],
        "truncated": [not response.finished for response in responses],
        INCOHERENT.name: [coherence.is_salad(text, logprobs.get(text, 0.0)) for text in dialogue.as_scored(responses)],
        STILL_REASONING.name: reasoning,
        UNREAD.name: [is_unread(scorers, answer.text, answer.prompt) for answer in answers],
    }
    return {metric.name: faults[metric.name] for metric in fault_metrics(dialogue)}
