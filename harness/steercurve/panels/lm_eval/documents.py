"""A task's items, and the task's own marking of their answers."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from steercurve.core.hashing import content_hash
from steercurve.panels.lm_eval.loading import seed_generators

Results = dict[tuple[str, str], Any]  # what `process_results` gives for one document, by metric and filter

WRONG_ANSWER = "I don't know."
SURE, UNLIKELY = -0.001, -100.0  # log-probabilities, so far apart that dividing by a length keeps their order


@dataclass(frozen=True)
class Document:
    task: Any
    instances: list[Any]

    @property
    def fields(self) -> Any:
        return self.instances[0].doc

    @property
    def targets(self) -> list[str]:
        """Sorted, since a task may list them from a set."""
        target = self.task.doc_to_target(self.fields)
        return sorted(map(str, target)) if isinstance(target, list) else [str(target)]

    @property
    def answers(self) -> list[str]:
        return [result for instance in self.instances for result in instance.resps if isinstance(result, str)]

    @cached_property
    def seed(self) -> int:
        return int(_hash_of(self.fields)[:8], 16)

    def digest(self) -> str:
        """Of what is asked and what is right. In tasks such as WinoGrande, `doc_to_text` gives the right option."""
        asked = [instance.args for instance in self.instances]
        return _hash_of([self.fields, asked, self.task.doc_to_text(self.fields), self.targets])[:16]

    def trial_responses(self) -> list[list[Any]]:
        """[trials, instances]: a right and a wrong answer, or each option chosen in turn."""
        is_choice = self.task.OUTPUT_TYPE == "multiple_choice"
        trials = len(self.task.doc_to_choice(self.fields)) if is_choice else 2
        return [
            [self._trial_response(instance, place == chosen) for place, instance in enumerate(self.instances)]
            for chosen in range(trials)
        ]

    def _trial_response(self, instance: Any, is_chosen: bool) -> list[Any]:
        if instance.request_type == "generate_until":
            return [min(self.targets, default="") if is_chosen else WRONG_ANSWER] * int(instance.repeats)
        logprob = SURE if is_chosen else UNLIKELY
        return [(logprob, is_chosen) if instance.request_type == "loglikelihood" else logprob]


def marked(documents: Sequence[Document]) -> list[Results]:
    """Every instance of their tasks needs its `resps`. Call it within `as_lm_eval_runs`."""
    for task in dict.fromkeys(document.task for document in documents):
        task.apply_filters()
    return [_results(document) for document in documents]


def marked_on_trial(documents: Sequence[Document]) -> list[list[Results]]:
    """[documents, trials]: the marks of fixed responses, which show how a task marks before any model has answered."""
    trials = [document.trial_responses() for document in documents]
    results: list[list[Results]] = [[] for _ in documents]
    for trial in range(max(map(len, trials))):
        rows = [row for row, responses in enumerate(trials) if trial < len(responses)]
        for row in rows:
            for instance, response in zip(documents[row].instances, trials[row][trial], strict=True):
                instance.resps = response
        for row, found in zip(rows, marked([documents[row] for row in rows]), strict=True):
            results[row].append(found)
    return results


def _results(document: Document) -> Results:
    results = {}
    for name in document.instances[0].filtered_resps:
        # A task that marks at random then gives an item the same luck under every setting, whatever the other items.
        seed_generators(document.seed, document.seed)
        responses = [instance.filtered_resps[name] for instance in document.instances]
        for key, value in document.task.process_results(document.fields, responses).items():
            results[key, name] = value
    return results


def _hash_of(value: Any) -> str:
    return content_hash(json.dumps(value, default=str))
