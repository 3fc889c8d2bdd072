"""Generating from open prompts and scoring the answers."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.items import ItemSet, PromptItem
from steercurve.core.metric import HEALTH_METRICS, STILL_REASONING, scorer_metric
from steercurve.core.prompt import Prompt
from steercurve.core.requests import Generate, Generated, Tokens
from steercurve.panels.base import Placement, PromptedEval
from steercurve.panels.scorers.building import Answer, build_scorer

LOOP_NGRAM = 4
LOOP_SHARE = 0.4  # of a text's n-grams that must be repeats; one phrase said twice in a paragraph stays well under it


class Generation(PromptedEval[PromptItem]):
    kind = "generate"
    too_long = "shorten it, or lower 'max_new_tokens'"

    def __init__(self, placement: Placement, items: ItemSet[PromptItem]) -> None:
        super().__init__(placement, items)
        self._scorers = [build_scorer(spec, placement.located.folder) for spec in self.spec.scorers]
        health = [*HEALTH_METRICS, *[STILL_REASONING] * self.encoder.may_reason]
        self.metrics = [*(scorer_metric(scorer.name, scorer.unit) for scorer in self._scorers), *health]
        if len({metric.name for metric in self.metrics}) < len(self.metrics):
            taken = ", ".join(metric.name for metric in health)
            raise InputError(f"eval '{self.name}': give each scorer its own 'name', other than {taken}")
        if self.spec.span and 2 * self.spec.span > self.spec.max_new_tokens:
            raise InputError(f"eval '{self.name}': max_new_tokens must hold two spans; raise it, or lower 'span'")
        self._contexts = [self.encoder.context(item.prompt, self.templated) for item in self.items]
        # Seeds follow the prompt and not its row, so that editing the file changes no other prompt's luck.
        self._seeds: dict[int, int] = {}
        copies: Counter[str] = Counter()
        for item in self.items:
            copies[item.prompt] += 1
            self._seeds[item.row] = int(content_hash(placement.seed, item.prompt, copies[item.prompt]), 16)

    def request(self, item: PromptItem, prompt: Prompt) -> Generate:
        context, spec = self.encoder.context(prompt, self.templated), self.spec
        if spec.temperature == 0:
            return Generate(context, spec.max_new_tokens)
        return Generate(context, spec.max_new_tokens, spec.temperature, spec.top_p, self._seeds[item.row])

    def scores(self, responses: Sequence[Generated]) -> Mapping[str, Sequence[float]]:
        answers = []
        for item, context, response in zip(self.items, self._contexts, responses, strict=True):
            text, tokens = self._answer(context, response)
            answers.append(Answer(item.prompt, text, len(tokens)))
        scores = {scorer.name: scorer.score(answers) for scorer in self._scorers}
        scores["repetition"] = [loops(response.tokens) for response in responses]
        scores["empty"] = [not any(character.isalnum() for character in answer.text) for answer in answers]
        scores["truncated"] = [not response.finished for response in responses]
        if self.encoder.may_reason:
            scores[STILL_REASONING.name] = [
                not response.finished and self.encoder.answer(context, response.tokens, self.templated) is None
                for context, response in zip(self._contexts, responses, strict=True)
            ]
            scores["empty"] = [a and not b for a, b in zip(scores["empty"], scores[STILL_REASONING.name], strict=True)]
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
                "text": self.encoder.text(response.tokens),
                "tokens": len(response.tokens),
                "finished": response.finished,
                "spans": self._by_span(item, context, response),
            }
            for item, context, response in zip(self.items, self._contexts, responses, strict=True)
        ]

    def _answer(self, context: Tokens, response: Generated) -> tuple[str, Tokens]:
        text = self.encoder.answer(context, response.tokens, self.templated) or ""
        is_whole = text == self.encoder.text(response.tokens).strip()
        return text, response.tokens if is_whole else self.encoder.bare_tokens(text)

    def _by_span(self, item: PromptItem, context: Tokens, response: Generated) -> dict[str, list[float | None]] | None:
        """Each scorer's score of each whole span. Answers differ in how many they have, so these are no metrics."""
        if (span := self.spec.span) is None or math.isnan(response.logprob):
            return None
        _, tokens = self._answer(context, response)
        texts = (self.encoder.text(tokens[end - span : end]).strip() for end in range(span, len(tokens) + 1, span))
        parts = [Answer(item.prompt, text, span) for text in texts]
        scores = {scorer.name: scorer.score(parts) if parts else [] for scorer in self._scorers}
        return {name: [float(x) if math.isfinite(x) else None for x in values] for name, values in scores.items()}

    def options(self) -> object:
        spec = self.spec
        sampling = (spec.temperature, spec.top_p, self.placement.seed) if spec.temperature else None
        scorers = [(one.name, one.fingerprint) for one in self._scorers]
        return self.templated, spec.max_new_tokens, sampling, scorers, spec.span

    def details(self) -> dict[str, Any]:
        return {"span": self.spec.span}


def loops(tokens: Tokens) -> bool:
    grams = [tokens[start : start + LOOP_NGRAM] for start in range(len(tokens) - LOOP_NGRAM + 1)]
    return bool(grams) and 1 - len(set(grams)) / len(grams) >= LOOP_SHARE
