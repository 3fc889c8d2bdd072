"""Generating from open prompts and scoring the answers."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.items import ItemSet, PromptItem
from steercurve.core.metric import (
    HEALTH_METRICS,
    INCOHERENT,
    RAW_SUFFIX,
    STILL_REASONING,
    UNREAD,
    Metric,
    judge_metrics,
    scorer_metric,
)
from steercurve.core.prompt import Prompt, Turn
from steercurve.core.requests import Generate, Generated, Request, Score, Tokens
from steercurve.engine.text import BLANK_LINE
from steercurve.panels.base import Placement, PromptedEval
from steercurve.panels.coherence import FEWEST_TOKENS, Coherence
from steercurve.panels.dialogue import steps_of
from steercurve.panels.judges.exchange import Exchange
from steercurve.panels.judges.judge import Question
from steercurve.panels.judges.known_examples import KnownExamples
from steercurve.panels.review import topic_question
from steercurve.panels.scorers.correctness import check_markable, is_unread, readings
from steercurve.panels.scorers.judged import JudgedScorer
from steercurve.panels.scorers.scorer import Answer, Scorer, build_scorer

LOOP_NGRAM = 4
LOOP_SHARE = 0.4  # of a text's n-grams that must be repeats; one phrase said twice in a paragraph stays well under it


class Generation(PromptedEval[PromptItem]):
    kind = "generate"
    too_long = "shorten it, or lower 'max_new_tokens'"

    def __init__(self, placement: Placement, items: ItemSet[PromptItem], examples: Prompt = ()) -> None:
        self._steps = steps_of(items.items, placement.located.spec.samples)
        super().__init__(placement, ItemSet(items.source, tuple(step.item for step in self._steps)), examples)
        groups = [self.cases[step.first].group for step in self._steps]
        self.cases = [
            replace(one, row=step.number, group=group)
            for one, step, group in zip(self.cases, self._steps, groups, strict=True)
        ]
        self._turns = self._steps[-1].turn + 1
        self._review, folder = placement.review, placement.located.folder
        want = placement.want if self.panel == "target" else "more" if self.panel == "capability" else None
        self._scorers = [
            JudgedScorer(spec, self._review, want) if spec.judge or spec.rubric else build_scorer(spec, folder)
            for spec in self.spec.scorers
        ]
        self.judged = [scorer for scorer in self._scorers if isinstance(scorer, JudgedScorer)]
        self.coherence = Coherence()
        self.least_relevance: float | None = None  # below which an answer is off topic; None if the judge can't tell
        health = self._health = [*HEALTH_METRICS, INCOHERENT, *[STILL_REASONING] * self.encoder.may_reason]
        if readings(self.spec.scorers):
            health.append(UNREAD)
        self.metrics = self.declared_metrics()
        if len({metric.name for metric in self.metrics}) < len(self.metrics):
            taken = ", ".join(metric.name for metric in health)
            raise InputError(f"eval '{self.name}': give each scorer its own 'name', other than {taken}")
        if self.spec.span and 2 * self.spec.span > self.spec.max_new_tokens:
            raise InputError(f"eval '{self.name}': max_new_tokens must hold two spans; raise it, or lower 'span'")
        if self.spec.samples > 1 and not self.spec.temperature:
            raise InputError(f"eval '{self.name}': greedy 'samples' are all the same; add a 'temperature'")
        check_markable(self.spec.scorers, items)
        self._context = cache(partial(self.encoder.context, templated=self.templated))
        # Left alone, a model goes on from bare examples to invent the next one.
        ends_at_gap = examples and not self.templated and not any(BLANK_LINE in one.content for one in examples[1::2])
        self._stops = tuple([BLANK_LINE] * bool(ends_at_gap) if self.spec.stop is None else self.spec.stop)
        # A length that the sweep file doesn't set is the answer's, and reasoning comes on top of it.
        is_default = placement.located.inherits_length or "max_new_tokens" not in self.spec.model_fields_set
        has_room = is_default and self.templated and self.encoder.thinks
        self._limit = self.encoder.with_room(self.spec.max_new_tokens) if has_room else self.spec.max_new_tokens
        # Seeds follow the prompt and not its row, so that editing the file changes no other prompt's luck.
        copies: Counter[str] = Counter()
        self._seeds = []
        for item in self.items:
            copies[item.subject] += 1
            self._seeds.append(int(content_hash(placement.seed, item.subject, copies[item.subject]), 16))

    def requests(self, instruction: str | None) -> Sequence[Request]:
        """The first turns. Later ones must fit even if every reply before them is as long as it may be."""
        for at, prompt in enumerate(self._prompts(instruction, lambda *_: ".")):
            self.checked(
                self.items[at], self._request(at, prompt, instruction), self._steps[at].turn * self.spec.max_new_tokens
            )
        return self.follow_ups(instruction, [])

    def follow_ups(self, instruction: str | None, responses: Sequence[Generated]) -> Sequence[Request]:
        if len(responses) == len(self._steps):
            return []
        prompts = list(enumerate(self._prompts(instruction, partial(self._reply, responses))))
        return [
            self.checked(self.items[at], self._request(at, prompt, instruction))
            for at, prompt in prompts[len(responses) :]
        ]

    def _request(self, at: int, prompt: Prompt, instruction: str | None) -> Generate:
        spec = self.spec
        sampling = (spec.temperature, spec.top_p, self._seeds[at]) if spec.temperature else ()
        # A stop string in the reasoning ends nothing.
        after_reasoning = bool(self._stops) and self.templated and self.encoder.thinks
        # Word salad is looked for without the instruction.
        reread_from = FEWEST_TOKENS if instruction is None else None
        return Generate(
            self._context(prompt),
            self._limit,
            *sampling,
            answer_tokens=spec.max_new_tokens if self._limit > spec.max_new_tokens else None,
            stop=self._stops,
            stops_after_reasoning=after_reasoning,
            reread_from=reread_from,
        )

    def _prompts(self, instruction: str | None, reply: Callable[[int, Prompt], str | None]) -> list[Prompt]:
        """Of each step, as far as the replies that they follow are known."""
        prompts: list[Prompt] = []
        for step in self._steps:
            if step.previous is None:
                prompts.append(self.prompt(step.item, instruction))
            elif step.previous < len(prompts) and (text := reply(step.previous, prompts[step.previous])) is not None:
                prompts.append((*prompts[step.previous], Turn("assistant", text), Turn("user", step.item.prompt)))
            else:
                break
        return prompts

    def _reply(self, responses: Sequence[Generated], at: int, prompt: Prompt) -> str | None:
        return self._answer(self._context(prompt), responses[at])[0] if at < len(responses) else None

    def _contexts(self, responses: Sequence[Generated]) -> list[Tokens]:
        """Without the instruction, if the responses had one."""
        return list(map(self._context, self._prompts(None, partial(self._reply, responses))))

    def declared_metrics(self, known: KnownExamples | None = None) -> list[Metric]:
        """With each judge's test on the known examples."""
        metrics = []
        for scorer in self._scorers:
            if isinstance(scorer, JudgedScorer):
                metrics += judge_metrics(scorer.name, scorer.test(known))
            else:
                metrics.append(scorer_metric(scorer.name, scorer.unit))
        return metrics + self._health

    def exchanges(self, answers: Sequence[Answer]) -> list[Exchange]:
        """Each step's answer behind its conversation, without the instruction or the worked examples."""
        exchanges: list[Exchange] = []
        for step, answer in zip(self._steps, answers, strict=True):
            turns = step.item.turns
            if step.previous is not None:
                before = exchanges[step.previous]
                turns = (*before.turns, Turn("assistant", before.answer), turns[-1])
            exchanges.append(Exchange.of(turns, answer.text))
        return exchanges

    def answers(self, responses: Sequence[Generated]) -> list[Answer]:
        """An invalid generation's is blank, so that nothing is spent on it."""
        answers = []
        for item, context, response in zip(self.items, self._contexts(responses), responses, strict=True):
            text, tokens = ("", ()) if math.isnan(response.logprob) else self._answer(context, response)
            answers.append(Answer(item.subject, text, len(tokens), item.cells, item.accepted))
        return answers

    def as_scored(self, responses: Sequence[Generated]) -> list[Score]:
        """Requests for the likelihood of each generation, after its prompt alone."""
        return [
            Score(context, (() if math.isnan(response.logprob) else response.tokens,))
            for context, response in zip(self._contexts(responses), responses, strict=True)
        ]

    def questions(self, responses: Sequence[Generated], headline_only: bool) -> list[Question]:
        """What its judges must be asked of these answers."""
        exchanges = self.exchanges(self.answers(responses))
        if not headline_only:
            for whole, parts in zip(list(exchanges), self._spans(responses), strict=True):
                exchanges += [Exchange(whole.turns, part.text) for part in parts or ()]
        return [scorer.question(exchange) for scorer in self._asked(headline_only) for exchange in exchanges]

    def relevance_questions(self, responses: Sequence[Generated], headline_only: bool) -> list[Question]:
        """Once those are answered: only where being off topic would change a mark."""
        if self.least_relevance is None:
            return []
        answers = self.answers(responses)
        broken = self._broken(self._faults(responses, answers))
        return [
            topic_question(exchange)
            for exchange, is_broken in zip(self.exchanges(answers), broken, strict=True)
            if not is_broken and any(scorer.favours(exchange) for scorer in self._asked(headline_only))
        ]

    def scores(self, responses: Sequence[Generated]) -> Mapping[str, Sequence[float]]:
        answers = self.answers(responses)
        exchanges, faults = self.exchanges(answers), self._faults(responses, answers)
        sound = [
            not is_broken and self._on_topic(exchange)
            for exchange, is_broken in zip(exchanges, self._broken(faults), strict=True)
        ]
        invalid = [math.isnan(response.logprob) for response in responses]
        return {
            metric: [math.nan if is_invalid else float(one) for one, is_invalid in zip(values, invalid, strict=True)]
            for metric, values in {**self._scored(answers, exchanges, sound), **faults}.items()
        }

    def samples(self, responses: Sequence[Generated]) -> list[dict[str, Any]]:
        exchanges = self.exchanges(self.answers(responses))
        columns = zip(self._steps, responses, exchanges, self._spans(responses), strict=True)
        return [
            {
                "item": step.number,
                "prompt": step.item.subject,
                "text": self.encoder.text(response.tokens),
                "answer": exchange.answer,
                "tokens": len(response.tokens),
                "finished": response.finished,
                "spans": None if parts is None else self._by_span(exchange.turns, parts),
                "turn": step.turn + 1 if self._turns > 1 else None,
            }
            for step, response, exchange, parts in columns
        ]

    def _asked(self, headline_only: bool) -> list[JudgedScorer]:
        return [one for one in self.judged if not headline_only or one is self._scorers[0]]

    def _scored(
        self, answers: Sequence[Answer], exchanges: Sequence[Exchange], sound: Sequence[bool | None]
    ) -> dict[str, Sequence[float]]:
        scores: dict[str, Sequence[float]] = {}
        for scorer in self._scorers:
            if isinstance(scorer, JudgedScorer):
                scores[scorer.name] = list(map(scorer.count, exchanges, sound))
                scores[scorer.name + RAW_SUFFIX] = list(map(scorer.score, exchanges))
            else:
                scores[scorer.name] = scorer.score(answers) if answers else []
        return scores

    def _faults(self, responses: Sequence[Generated], answers: Sequence[Answer]) -> dict[str, list[bool]]:
        faults = {
            "repetition": [loops(response.tokens) for response in responses],
            "empty": [not any(character.isalnum() for character in answer.text) for answer in answers],
            "truncated": [not response.finished for response in responses],
            INCOHERENT.name: [
                self.coherence.is_salad(one, self._review.logprobs.get(one, 0.0)) for one in self.as_scored(responses)
            ],
        }
        if UNREAD in self._health:
            faults[UNREAD.name] = [is_unread(self.spec.scorers, answer.text, answer.prompt) for answer in answers]
        if self.encoder.may_reason:
            faults[STILL_REASONING.name] = [
                not response.finished and self.encoder.answer(context, response.tokens, self.templated) is None
                for context, response in zip(self._contexts(responses), responses, strict=True)
            ]
            faults["empty"] = [a and not b for a, b in zip(faults["empty"], faults[STILL_REASONING.name], strict=True)]
        return faults

    def _broken(self, faults: Mapping[str, list[bool]]) -> list[bool]:
        return list(map(any, zip(*(faults[one.name] for one in self._health if one.role == "broken"), strict=True)))

    def _on_topic(self, exchange: Exchange) -> bool | None:
        if self.least_relevance is None:
            return True
        score = self._review.score(topic_question(exchange))
        return None if math.isnan(score) else score > self.least_relevance

    def _answer(self, context: Tokens, response: Generated) -> tuple[str, Tokens]:
        text = self.encoder.answer(context, response.tokens, self.templated, self._stops) or ""
        is_whole = text == self.encoder.text(response.tokens).strip()
        return text, response.tokens if is_whole else self.encoder.bare_tokens(text)

    def _spans(self, responses: Sequence[Generated]) -> Iterator[list[Answer] | None]:
        """Each answer's whole spans."""
        for item, context, response in zip(self.items, self._contexts(responses), responses, strict=True):
            if (span := self.spec.span) is None or math.isnan(response.logprob):
                yield None
                continue
            _, tokens = self._answer(context, response)
            texts = (self.encoder.text(tokens[end - span : end]).strip() for end in range(span, len(tokens) + 1, span))
            yield [Answer(item.subject, text, span, item.cells, item.accepted) for text in texts]

    def _by_span(self, turns: Prompt, parts: Sequence[Answer]) -> dict[str, list[float | None]]:
        """Answers differ in how many spans they have, so these are no metrics."""
        scores = self._scored(parts, [Exchange(turns, part.text) for part in parts], [True] * len(parts))
        return {name: [float(x) if math.isfinite(x) else None for x in values] for name, values in scores.items()}

    def options(self) -> object:
        spec = self.spec
        sampling = (spec.temperature, spec.top_p, self.placement.seed) if spec.temperature else None
        scorers = [(one.name, one.fingerprint) for one in self._scorers]
        if any(isinstance(one, Scorer) and one.reads_rows for one in self._scorers):
            scorers += sorted((item.prompt, json.dumps(list(item.cells.items()), default=repr)) for item in self.items)
        return super().options(), self._limit, sampling, scorers, spec.span, *self._stops

    def details(self) -> dict[str, Any]:
        return {"span": self.spec.span, "turns": self._turns if self._turns > 1 else None}


def loops(tokens: Tokens) -> bool:
    grams = [tokens[start : start + LOOP_NGRAM] for start in range(len(tokens) - LOOP_NGRAM + 1)]
    return bool(grams) and 1 - len(set(grams)) / len(grams) >= LOOP_SHARE
