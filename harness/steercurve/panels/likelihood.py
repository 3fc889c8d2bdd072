"""Evals that compare the likelihood of given answers: `contrast` and `choice`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from steercurve.core.items import ChoiceItem, ContrastItem
from steercurve.core.manifest import Confound
from steercurve.core.metric import CHOICE_METRICS, CONTRAST_METRICS
from steercurve.core.requests import Request, Scored
from steercurve.data.heldout import shares_one_prompt
from steercurve.directions.audit import answer_label, audit_target_length
from steercurve.panels.base import PromptedEval

OPENING = 160  # characters of each item that a run keeps, so that `compare` can show which ones moved


class Contrast(PromptedEval[ContrastItem]):
    kind = "contrast"
    metrics = CONTRAST_METRICS

    def requests(self, instruction: str | None) -> Sequence[Request]:
        requests = []
        for item in self.items:
            answers = (item.positive, *item.negatives)
            request = self.encoder.score(self.prompt(item, instruction), answers, self.templated)
            requests.append(self.checked(item, request))
        return requests

    def audit(self) -> list[Confound]:
        return [audit_target_length(self.items, self.encoder.count)]

    def details(self) -> dict[str, Any]:
        return {"openings": _openings(self.items)}

    def label(self, item: ContrastItem) -> str:
        return answer_label(item.positive, item.negatives)

    @np.errstate(invalid="ignore")
    def scores(self, responses: Sequence[Scored]) -> Mapping[str, Sequence[float]]:
        positive = np.array([response.logprobs[0] for response in responses])
        negative = np.array([np.logaddexp.reduce(response.logprobs[1:]) for response in responses])
        return {
            "logit_diff": (positive - negative).tolist(),
            "p_match": expit(positive - negative).tolist(),
            "choice_mass": (np.exp(positive) + np.exp(negative)).tolist(),
            "logp_positive": positive.tolist(),
            "logp_negative": negative.tolist(),
        }


class Choice(PromptedEval[ChoiceItem]):
    kind = "choice"
    metrics = CHOICE_METRICS

    def requests(self, instruction: str | None) -> Sequence[Request]:
        requests = []
        for item in self.items:
            finished = [choice + item.ending for choice in item.choices if item.ending]
            request = self.encoder.score(self.prompt(item, instruction), (*item.choices, *finished), self.templated)
            requests.append(self.checked(item, replace(request, greedy=len(item.choices) == 1)))
        return requests

    def scores(self, responses: Sequence[Scored]) -> Mapping[str, Sequence[float]]:
        rows = [_choice_scores(item, response) for item, response in zip(self.items, responses, strict=True)]
        return dict(zip((metric.name for metric in self.metrics), zip(*rows, strict=True), strict=True))

    def details(self) -> dict[str, Any]:
        has_choices = len(self.items[0].choices) > 1
        chance = fmean(1 / len(set(item.choices)) for item in self.items) if has_choices else None
        return {"chance": chance, "openings": _openings(self.items)}


def _openings(items: Sequence[ContrastItem | ChoiceItem]) -> dict[int, str]:
    """Where all have one prompt, only their answers tell them apart."""
    by_answer = shares_one_prompt(items)
    texts = {item.row: item.worked_answer if by_answer else item.core or item.prompt for item in items}
    return {row: text if len(text) <= OPENING else f"{text[:OPENING]}…" for row, text in texts.items()}


def _choice_scores(item: ChoiceItem, response: Scored) -> tuple[float, float, float, float]:
    if not np.isfinite(np.max(response.logprobs)):
        return np.nan, np.nan, np.nan, np.nan
    if len(item.choices) == 1:
        [is_greedy], [logprob] = response.is_greedy, response.logprobs
        return float(is_greedy), float(is_greedy), np.exp(logprob), logprob
    # An option is scored by how likely it makes the rest of its sentence, so that a rare name is no handicap.
    scores = np.diff(np.reshape(response.logprobs, (2, -1)), axis=0)[0] if item.ending else response.logprobs
    by_text = dict(zip(item.choices, scores, strict=True))  # a repeated choice counts once
    logprobs, answer = np.array(list(by_text.values())), list(by_text).index(item.choices[item.answer])
    per_character = logprobs / [max(1, len((item.ending or choice).strip())) for choice in by_text]
    share, raw = float(softmax(logprobs)[answer]), float(logprobs[answer])
    return _credit(logprobs, answer), _credit(per_character, answer), share, raw


def _credit(scores: NDArray[np.float64], answer: int) -> float:
    """Choices that tie for the top share it, as they would on average if one were drawn."""
    is_top = scores == scores.max()
    return float(is_top[answer] / is_top.sum())
