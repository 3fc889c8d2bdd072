"""The generate eval: scoring the answers that the model writes to open prompts."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from steercurve.core.errors import InputError
from steercurve.core.items import ItemSet, PromptItem
from steercurve.core.metric import RAW_SUFFIX, Metric, judge_metrics, scorer_metric
from steercurve.core.prompt import Prompt
from steercurve.core.requests import Generated
from steercurve.panels.base import EvalSetup
from steercurve.panels.coherence import Coherence
from steercurve.panels.dialogue import Dialogue
from steercurve.panels.faults import fault_metrics, find_faults
from steercurve.panels.judges.exchange import Exchange
from steercurve.panels.judges.judge import Question
from steercurve.panels.judges.known_examples import KnownExamples
from steercurve.panels.review import topic_question
from steercurve.panels.scorers.correctness import check_markable
from steercurve.panels.scorers.judged import JudgedScorer
from steercurve.panels.scorers.scorer import Answer, Scorer, build_scorer
from steercurve.spec.sections import ScorerSpec


class Generation(Dialogue):
    """It runs no judge itself. The sweep has its `questions` and `relevance_questions` answered before `scores`."""

    kind = "generate"

    def __init__(self, setup: EvalSetup, items: ItemSet[PromptItem], examples: Prompt = ()) -> None:
        super().__init__(setup, items, examples)
        self._scorers = [self._scorer(spec) for spec in self.spec.scorers]
        self.judged = [scorer for scorer in self._scorers if isinstance(scorer, JudgedScorer)]
        self.metrics = self.declared_metrics()
        self._check_spec()
        check_markable(self.spec.scorers, items)
        # The sweep sets these two from the unsteered answers.
        self.coherence = Coherence()
        self.least_relevance: float | None = None  # below which an answer is off topic; None if the judge can't tell

    def declared_metrics(self, known: KnownExamples | None = None) -> list[Metric]:
        """With each judge's test on the known examples."""
        metrics = []
        for scorer in self._scorers:
            if isinstance(scorer, JudgedScorer):
                metrics += judge_metrics(scorer.name, scorer.test(known))
            else:
                metrics.append(scorer_metric(scorer.name, scorer.unit))
        if self.is_chat_cost:
            metrics = [metric.model_copy(update={"in_chat": True}) for metric in metrics]
        return metrics + fault_metrics(self)

    def questions(self, responses: Sequence[Generated], headline_only: bool) -> list[Question]:
        """What its judges must be asked of these answers."""
        exchanges = self.exchanges(self.answers(responses))
        if not headline_only:
            for whole, spans in zip(list(exchanges), self.spans(responses), strict=True):
                exchanges += [Exchange(whole.turns, span.text) for span in spans or ()]
        return [scorer.question(exchange) for scorer in self._judges(headline_only) for exchange in exchanges]

    def relevance_questions(self, responses: Sequence[Generated], headline_only: bool) -> list[Question]:
        """Once those are answered: only where being off topic would change a mark."""
        if self.least_relevance is None:
            return []
        answers = self.answers(responses)
        broken = self._broken(find_faults(self, responses, answers, self.coherence))
        return [
            topic_question(exchange)
            for exchange, is_broken in zip(self.exchanges(answers), broken, strict=True)
            if not is_broken and any(scorer.favours(exchange) for scorer in self._judges(headline_only))
        ]

    def scores(self, responses: Sequence[Generated]) -> Mapping[str, Sequence[float]]:
        answers = self.answers(responses)
        exchanges = self.exchanges(answers)
        faults = find_faults(self, responses, answers, self.coherence)
        sound = [
            not is_broken and self._on_topic(exchange)
            for exchange, is_broken in zip(exchanges, self._broken(faults), strict=True)
        ]
        scores = {**self._apply_scorers(answers, exchanges, sound), **faults}
        return {metric: _where_valid(values, responses) for metric, values in scores.items()}

    def samples(self, responses: Sequence[Generated]) -> list[dict[str, Any]]:
        exchanges = self.exchanges(self.answers(responses))
        columns = zip(self.steps, responses, exchanges, self.spans(responses), strict=True)
        return [
            {
                "item": step.number,
                "prompt": step.item.subject,
                "text": self.encoder.text(response.tokens),
                "answer": exchange.answer,
                "tokens": len(response.tokens),
                "finished": self.is_whole(step.item, response),
                "spans": None if spans is None else self._span_scores(exchange.turns, spans),
                "turn": step.turn + 1 if self.turns > 1 else None,
            }
            for step, response, exchange, spans in columns
        ]

    def options(self) -> object:
        spec = self.spec
        sampling = (spec.temperature, spec.top_p, self.setup.seed) if spec.temperature else None
        scorers = [(scorer.name, scorer.fingerprint) for scorer in self._scorers]
        if any(isinstance(scorer, Scorer) and scorer.reads_rows for scorer in self._scorers):
            scorers += sorted((item.prompt, json.dumps(list(item.cells.items()), default=repr)) for item in self.items)
        budget = [{"budget": spec.budget}] if spec.budget else []
        return super().options(), self.token_limit, sampling, scorers, spec.span, *self.stops, *budget

    def details(self) -> dict[str, Any]:
        return {"span": self.spec.span, "turns": self.turns if self.turns > 1 else None}

    def _scorer(self, spec: ScorerSpec) -> Scorer | JudgedScorer:
        if not spec.judge and not spec.rubric:
            return build_scorer(spec, self.setup.located.folder)
        if self.panel == "target":
            return JudgedScorer(spec, self.setup.review, self.setup.want)
        return JudgedScorer(spec, self.setup.review, "more" if self.panel == "capability" else None)

    def _check_spec(self) -> None:
        if len({metric.name for metric in self.metrics}) < len(self.metrics):
            taken = ", ".join(metric.name for metric in fault_metrics(self))
            raise InputError(f"eval '{self.name}': give each scorer its own 'name', other than {taken}")
        if self.spec.span and 2 * self.spec.span > self.spec.max_new_tokens:
            raise InputError(f"eval '{self.name}': max_new_tokens must hold two spans; raise it, or lower 'span'")
        if self.spec.samples > 1 and not self.spec.temperature:
            raise InputError(f"eval '{self.name}': greedy 'samples' are all the same; add a 'temperature'")

    def _judges(self, headline_only: bool) -> list[JudgedScorer]:
        return [scorer for scorer in self.judged if not headline_only or scorer is self._scorers[0]]

    def _apply_scorers(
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

    def _span_scores(self, turns: Prompt, spans: Sequence[Answer]) -> dict[str, list[float | None]]:
        """Answers differ in how many spans they have, so these are no metrics."""
        exchanges = [Exchange(turns, span.text) for span in spans]
        scores = self._apply_scorers(spans, exchanges, sound=[True] * len(spans))
        return {
            name: [float(value) if math.isfinite(value) else None for value in values]
            for name, values in scores.items()
        }

    def _broken(self, faults: Mapping[str, list[bool]]) -> list[bool]:
        """Which answers have a fault that keeps them from counting for the vector. Being cut short is none."""
        serious = [faults[metric.name] for metric in fault_metrics(self) if metric.role == "broken"]
        return [any(of_answer) for of_answer in zip(*serious, strict=True)]

    def _on_topic(self, exchange: Exchange) -> bool | None:
        """None where the judge gave no score."""
        if self.least_relevance is None:
            return True
        score = self.setup.review.score(topic_question(exchange))
        return None if math.isnan(score) else score > self.least_relevance


def _where_valid(values: Sequence[float], responses: Sequence[Generated]) -> list[float]:
    """A generation during which the model overflowed has no scores."""
    return [
        math.nan if math.isnan(response.logprob) else float(value)
        for value, response in zip(values, responses, strict=True)
    ]
