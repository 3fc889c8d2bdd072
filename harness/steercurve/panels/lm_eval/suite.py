"""A task, or a group of tasks, as one eval."""

import inspect
import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from more_itertools import collapse, flatten

from steercurve.core.errors import InputError, RunError
from steercurve.core.loops import loops
from steercurve.core.manifest import Finding
from steercurve.core.metric import HEALTH_METRICS
from steercurve.core.requests import Generate, Generated, Request
from steercurve.data.heldout import LABEL_WORDS
from steercurve.panels.base import Case, Eval, EvalSetup
from steercurve.panels.lm_eval.decoding import decoding_of
from steercurve.panels.lm_eval.documents import Document, marked, marked_on_trial
from steercurve.panels.lm_eval.loading import Suite, as_lm_eval_runs, load_suites
from steercurve.panels.lm_eval.marks import marks_of
from steercurve.panels.lm_eval.requests import Query, RequestBuilder

MARKING_KEYS = ("metric_list", "filter_list", "process_results", "repeats", "doc_to_choice")
# Whose trial marks are part of the identity. They are few, since marking with a time limit may differ between runs.
IDENTIFYING_ITEMS = 8


def lm_eval_evals(setup: EvalSetup) -> list[Eval]:
    located = setup.located
    suites = load_suites(located.spec, located.folder)
    prefix = f"{located.spec.name}-" if located.spec.name else ""
    names = [located.name] if len(suites) == 1 else [prefix + suite.name for suite in suites]
    return [
        TaskSuite(replace(setup, located=replace(located, name=name)), suite)
        for name, suite in zip(names, suites, strict=True)
    ]


class TaskSuite(Eval):
    kind = "lm_eval"

    def __init__(self, setup: EvalSetup, suite: Suite) -> None:
        super().__init__(setup)
        self._suite = suite
        self.source = f"lm-eval's {suite.name}"
        self.templated = self.uses_template
        limit = self.spec.max_new_tokens if "max_new_tokens" in self.spec.model_fields_set else None
        self._builder = RequestBuilder(self.encoder, self.templated, self.spec.limit, limit, setup.seed)

        # Items are known by their text without the template, which is the model's and may differ between nights.
        plain = self._read(replace(self._builder, templated=False), None)
        self._documents = self._read(self._builder, None) if self.templated else plain
        instances = [instance for document in plain for instance in document.instances]
        if setup.positions == "prompt" and any(asked.request_type.endswith("rolling") for asked in instances):
            raise InputError(f"{self.source} has no prompt to steer; use a perplexity eval, or other 'positions'")

        with self._running():
            self._decodings = [decoding_of(asked) for asked in instances if asked.request_type == "generate_until"]
            self._queries = [list(self._builder.queries(document, None)) for document in self._documents]
            self.cases = self._cases(plain)
            self._trials = marked_on_trial(plain)
        self._marks, self._left_out = marks_of(suite, self.spec.metrics, list(flatten(self._trials)))
        self.metrics = [mark.metric(bool(self._decodings), place == 0) for place, mark in enumerate(self._marks)]
        if self._decodings:
            self.metrics += HEALTH_METRICS

    def _running(self) -> AbstractContextManager[None]:
        return as_lm_eval_runs(self._suite.name, self.setup.located.folder)

    def _read(self, builder: RequestBuilder, instruction: str | None) -> list[Document]:
        """Each reading has its own copies of the tasks, since a task holds the instances that it last built."""
        with self._running():
            return [document for task in self._suite.tasks for document in builder.documents(copy(task), instruction)]

    def _cases(self, documents: Sequence[Document]) -> list[Case]:
        sizes = Counter(document.task for document in documents)
        by_size = not self._suite.aggregates or self._suite.aggregates[0].weight_by_size
        cases = []
        for row, document in enumerate(documents):
            weight = 1 if by_size else len(documents) / len(sizes) / sizes[document.task]
            digest = document.digest()
            cases.append(Case(row, digest, digest, weight))
        return cases

    def requests(self, instruction: str | None) -> Sequence[Request]:
        queries: Sequence[Iterable[Query]] = self._queries
        if instruction:
            documents = self._read(self._builder, instruction)
            queries = [self._builder.queries(document, instruction) for document in documents]
        requests: list[Request] = []
        for query in flatten(queries):
            instance = query.instances[0]
            where = f"item {instance.doc_id} (counted from 0) of lm-eval's {instance.task_name}"
            for request in query.requests:
                self.encoder.check_fits(request.length, where, "lower 'fewshot' or 'max_new_tokens'")
                requests.append(request)
        return requests

    def first_requests(self) -> Sequence[Request]:
        """An empty text has no request, and nothing to read."""
        nothing = Generate((self.encoder.start_token,), 1)
        return [next(flatten(query.requests for query in queries), nothing) for queries in self._queries]

    def scores(self, responses: Sequence[Any]) -> Mapping[str, Sequence[float]]:
        by_row = self._hand_out(responses)
        valid = [row for row, own in enumerate(by_row) if _is_valid(own)]
        scores = {metric.name: [math.nan] * len(by_row) for metric in self.metrics}
        try:
            with self._running():
                for row, results in zip(valid, marked([self._documents[row] for row in valid]), strict=True):
                    for mark in self._marks:
                        scores[mark.name][row] = mark.score(results)
        except InputError as error:
            raise RunError(f"{error} while marking an answer; the answers are kept") from error
        if self._decodings:
            for row in valid:
                written = [response for response in by_row[row] if isinstance(response, Generated)]
                scores["repetition"][row] = float(any(loops(response.tokens) for response in written))
                scores["empty"][row] = float(not all(text.strip() for text in self._documents[row].answers))
                scores["truncated"][row] = float(not all(response.finished for response in written))
        return scores

    def weights(self, metric: str) -> Sequence[float]:
        """A text counts by its words or bytes, which a task gives beside any log-likelihood."""
        for mark in self._marks:
            if mark.name == metric and mark.is_weighted:
                return [trials[0][mark.key, mark.filter][1] for trials in self._trials]
        return super().weights(metric)

    def samples(self, responses: Sequence[Any]) -> list[dict[str, Any]]:
        samples = []
        for row, (document, own) in enumerate(zip(self._documents, self._hand_out(responses), strict=True)):
            if first := next((response for response in own if isinstance(response, Generated)), None):
                samples.append(
                    {
                        "item": row,
                        "prompt": str(document.task.doc_to_text(document.fields)),
                        "answer": document.answers[0].strip(),
                        "finished": first.finished,
                        "text": self.encoder.text(first.tokens),
                        "tokens": len(first.tokens),
                    }
                )
        return samples

    def texts(self) -> Iterable[tuple[int, list[str]]]:
        for row, document in enumerate(self._documents):
            cells = collapse(document.fields.values())
            yield row, [cell for cell in cells if isinstance(cell, str) and len(cell.split()) > LABEL_WORDS]

    def findings(self) -> list[Finding]:
        findings = []
        if names := ", ".join(self._left_out):
            message = (
                f"{self.source} gives {names} only for a whole corpus. That can't be paired by item, and is left out."
            )
            findings.append(Finding(kind="not-measured", name=f"{self.name} corpus metrics", message=message))
        if self._decodings:
            offered = self.setup.generation_config()
            inherited = dict(flatten(decoding.inherited(offered).items() for decoding in self._decodings))
            if options := ", ".join(f"{name}={value}" for name, value in inherited.items()):
                message = (
                    f"For {self._suite.name}, lm-eval would also use {options}, from the model's generation config. "
                    "steercurve uses the task's options alone, so its answers may differ from lm-eval's."
                )
                findings.append(Finding(kind="note", name=f"{self.name} decoding", message=message))
        return findings

    def options(self) -> object:
        """A task's marking is known by its configuration, the files of its code, and its marks of fixed responses."""
        marking = [[type(task).process_results, *map(task.get_config, MARKING_KEYS)] for task in self._suite.tasks]
        cases = sorted(self.cases, key=lambda case: case.hash)
        tried = flatten(self._trials[case.row] for case in cases[:IDENTIFYING_ITEMS])
        # Last digits may differ between machines.
        trial_marks = [f"{mark.score(results):.4g}" for results in tried for mark in self._marks]
        is_sampled = any(decoding.temperature for decoding in self._decodings)
        asking = self.templated, self._builder.max_new_tokens, self.setup.seed if is_sampled else None
        weights = [case.weight for case in cases]
        return version("lm_eval"), asking, self._marks, json.dumps(marking, default=_as_code), trial_marks, weights

    def details(self) -> dict[str, Any]:
        """A guess is each option as often as any other, as the trials were."""
        is_choice = all(task.OUTPUT_TYPE == "multiple_choice" for task in self._suite.tasks)
        if not is_choice or self.metrics[0].kind != "yes-no":
            return {}
        guesses = [fmean(map(self._marks[0].score, trials)) for trials in self._trials]
        known = [case for case in self.cases if not math.isnan(guesses[case.row])]
        return (
            {"chance": fmean([guesses[case.row] for case in known], [case.weight for case in known])} if known else {}
        )

    def _hand_out(self, responses: Sequence[Any]) -> list[list[Any]]:
        """Give each document's instances their `resps`, and return the responses by document."""
        waiting = iter(responses)
        by_row = []
        for queries in self._queries:
            own: list[Any] = []
            for query in queries:
                found = list(islice(waiting, len(query.requests)))
                for instance, results in zip(query.instances, query.read(found), strict=True):
                    instance.resps = results
                own += found
            by_row.append(own)
        return by_row


def _is_valid(responses: Sequence[Any]) -> bool:
    logprobs = (response.logprob if isinstance(response, Generated) else response.logprobs for response in responses)
    return not any(map(math.isnan, collapse(logprobs)))


def _as_code(value: Any) -> Any:
    """A function by its name and its file's text, since its path and address differ from run to run."""
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    code = inspect.unwrap(value)
    if inspect.isfunction(code) and Path(code.__code__.co_filename).is_file():
        return [code.__qualname__, Path(code.__code__.co_filename).read_text(encoding="utf-8")]
    return type(value).__name__
