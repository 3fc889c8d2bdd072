"""Generating from open prompts and scoring the answers."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from steercurve.data.items import ItemSet, PromptItem
from steercurve.engine.requests import Generate, Generated, Tokens
from steercurve.errors import InputError
from steercurve.hashing import content_hash
from steercurve.panels.base import Placement, PromptedEval
from steercurve.panels.scorers import Answer, build_scorer

HEALTH_METRICS = ("repetition", "empty", "truncated")
LOOP_NGRAM = 4
LOOP_SHARE = 0.4  # of a text's n-grams that must be repeats; one phrase said twice in a paragraph stays well under it


class Generation(PromptedEval[PromptItem]):
    kind = "generate"

    def __init__(self, placement: Placement, items: ItemSet[PromptItem]) -> None:
        super().__init__(placement, items)
        self._scorers = [build_scorer(spec, placement.located.folder) for spec in self.spec.scorers]
        self.units = {scorer.name: scorer.unit for scorer in self._scorers}
        self.units |= dict.fromkeys(HEALTH_METRICS, "share of answers")
        if len(self.units) < len(self._scorers) + len(HEALTH_METRICS):
            taken = ", ".join(HEALTH_METRICS)
            raise InputError(f"eval '{self.name}': give each scorer its own 'name', other than {taken}")
        self._contexts = [self.encoder.context(item.prompt, self.templated) for item in self.items]

    def request(self, item: PromptItem, instruction: str | None) -> Generate:
        context, spec = self.encoder.context(item.prompt, self.templated, instruction), self.spec
        if spec.temperature == 0:
            return Generate(context, spec.max_new_tokens)
        seed = int(content_hash(self.placement.seed, item.prompt, item.row), 16)
        return Generate(context, spec.max_new_tokens, spec.temperature, spec.top_p, seed)

    def scores(self, responses: Sequence[Generated]) -> Mapping[str, Sequence[float]]:
        answers = []
        for item, context, response in zip(self.items, self._contexts, responses, strict=True):
            whole, answer = self.encoder.answer(context, response.tokens)
            length = len(response.tokens) if answer == whole.strip() else self.encoder.count(answer)
            answers.append(Answer(item.prompt, answer, length))
        scores = {scorer.name: scorer.score(answers) for scorer in self._scorers}
        scores["repetition"] = [loops(response.tokens) for response in responses]
        scores["empty"] = [not any(character.isalnum() for character in answer.text) for answer in answers]
        scores["truncated"] = [not response.finished for response in responses]
        broken = [math.isnan(response.logprob) for response in responses]
        return {
            metric: [math.nan if is_broken else float(value) for value, is_broken in zip(values, broken, strict=True)]
            for metric, values in scores.items()
        }

    def samples(self, responses: Sequence[Generated]) -> list[dict[str, Any]]:
        return [
            {
                "item": item.row,
                "prompt": item.prompt,
                "text": self.encoder.answer(context, response.tokens)[0],
                "tokens": len(response.tokens),
                "finished": response.finished,
            }
            for item, context, response in zip(self.items, self._contexts, responses, strict=True)
        ]

    def options(self) -> object:
        spec = self.spec
        sampling = (spec.temperature, spec.top_p, self.placement.seed) if spec.temperature else None
        return self.templated, spec.max_new_tokens, sampling, [(one.name, one.fingerprint) for one in self._scorers]

    def details(self) -> dict[str, Any]:
        return {"scorers": [scorer.name for scorer in self._scorers]}


def loops(tokens: Tokens) -> bool:
    grams = [tokens[start : start + LOOP_NGRAM] for start in range(len(tokens) - LOOP_NGRAM + 1)]
    return bool(grams) and 1 - len(set(grams)) / len(grams) >= LOOP_SHARE
