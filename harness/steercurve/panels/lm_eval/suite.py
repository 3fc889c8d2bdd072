"""A task, or a group of tasks, as one eval."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import islice
from statistics import fmean
from typing import Any

from more_itertools import collapse, map_reduce

from steercurve.core.errors import InputError, RunError, first_line
from steercurve.core.hashing import content_hash
from steercurve.core.manifest import Finding
from steercurve.core.metric import HEALTH_METRICS
from steercurve.core.requests import Generated, Request
from steercurve.data.heldout import LABEL_WORDS
from steercurve.panels.base import Case, Eval, Placement
from steercurve.panels.generate import loops
from steercurve.panels.lm_eval.asking import Asker, Asking
from steercurve.panels.lm_eval.loading import Suite, as_lm_eval_runs, load_suites
from steercurve.panels.lm_eval.marks import PER_ITEM, marks_of

MARKING_KEYS = ("metric_list", "filter_list", "process_results", "repeats")


def lm_eval_evals(placement: Placement) -> list[Eval]:
    located = placement.located
    suites = load_suites(located.spec, located.folder)
    prefix = f"{located.spec.name}-" if located.spec.name else ""
    names = [located.name] if len(suites) == 1 else [prefix + suite.name for suite in suites]
    return [
        TaskSuite(replace(placement, located=replace(located, name=name)), suite)
        for name, suite in zip(names, suites, strict=True)
    ]


@dataclass(frozen=True)
class Document:
    task: Any
    instances: list[Any]
    askings: list[Asking]

    @property
    def fields(self) -> Any:
        return self.instances[0].doc


class TaskSuite(Eval):
    kind = "lm_eval"

    def __init__(self, placement: Placement, suite: Suite) -> None:
        super().__init__(placement)
        spec, self._suite, self.source = self.spec, suite, f"lm-eval's {suite.name}"
        self._marks, self._left_out = marks_of(suite, spec.metrics)
        self.templated = self.uses_template
        limit = spec.max_new_tokens if "max_new_tokens" in spec.model_fields_set else None
        self._asker = Asker(self.encoder, self.templated, spec.limit, limit, placement.seed)
        # Items are known by their text without the template, which is the model's and may differ between nights.
        plain = self._read(replace(self._asker, templated=False), None)
        self._documents = self._read(self._asker, None) if self.templated else plain
        kinds = {instance.request_type for document in self._documents for instance in document.instances}
        if "loglikelihood_rolling" in kinds and placement.positions == "prompt":
            raise InputError(f"{self.source} has no prompt to steer; use a perplexity eval, or other 'positions'")
        self._is_text = "generate_until" in kinds
        self.metrics = [mark.metric(self._is_text, at == 0) for at, mark in enumerate(self._marks)]
        self.metrics += HEALTH_METRICS * self._is_text

        sizes = map_reduce(plain, lambda one: one.task, reducefunc=len)
        by_size = all(one.weight_by_size for one in suite.aggregates[:1])
        self.cases = []
        for row, one in enumerate(plain):
            digest = content_hash(_as_text([one.fields, [instance.args for instance in one.instances]]))[:16]
            self.cases.append(Case(row, digest, digest, 1 if by_size else len(plain) / len(sizes) / sizes[one.task]))

    def _read(self, asker: Asker, instruction: str | None) -> list[Document]:
        """Each reading has its own copies of the tasks, since a task holds the instances that it last built."""
        with as_lm_eval_runs(self._suite.name, self.placement.located.folder):
            return [
                Document(task, instances, list(asker.askings(task, instances, instruction)))
                for task in map(copy, self._suite.tasks)
                for instances in asker.documents(task, instruction)
            ]

    def requests(self, instruction: str | None) -> Sequence[Request]:
        requests: list[Request] = []
        for document in self._read(self._asker, instruction) if instruction else self._documents:
            where = f"item {document.instances[0].doc_id} (counted from 0) of lm-eval's {document.task.task_name}"
            for request in (request for asking in document.askings for request in asking.requests):
                self.encoder.check_fits(request.length, where, "lower 'fewshot' or 'max_new_tokens'")
                requests.append(request)
        return requests

    def scores(self, responses: Sequence[Any]) -> Mapping[str, Sequence[float]]:
        owned = list(self._fill(responses))
        try:
            for task in {one.task for one in self._documents}:
                task.apply_filters()
            rows = [
                self._marked(one) if _is_valid(own) else {} for one, own in zip(self._documents, owned, strict=True)
            ]
        except Exception as error:  # a task is other people's code, and may fail in any way
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise RunError(f"{self.source} couldn't mark an answer ({cause}); the answers are kept") from error
        for row, document, own in zip(rows, self._documents, owned, strict=True):
            if row and self._is_text:
                written = [one for one in own if isinstance(one, Generated)]
                row["repetition"] = any(loops(one.tokens) for one in written)
                row["empty"] = not all(text.strip() for text in _answers(document))
                row["truncated"] = not all(one.finished for one in written)
        return {metric.name: [float(row.get(metric.name, math.nan)) for row in rows] for metric in self.metrics}

    def weights(self, metric: str) -> Sequence[float]:
        """A text counts by its words or bytes, which a task gives beside any log-likelihood."""
        mark = next((one for one in self._marks if one.name == metric and one.is_weighted), None)
        if mark is None:
            return super().weights(metric)
        return [one.task.process_results(one.fields, [0.0])[mark.key][1] for one in self._documents]

    def samples(self, responses: Sequence[Any]) -> list[dict[str, Any]]:
        rows = []
        for case, document, own in zip(self.cases, self._documents, self._fill(responses), strict=True):
            if first := next((one for one in own if isinstance(one, Generated)), None):
                question, answer = str(document.task.doc_to_text(document.fields)), _answers(document)[0].strip()
                written = {"text": self.encoder.text(first.tokens), "tokens": len(first.tokens)}
                rows.append(
                    {"item": case.row, "prompt": question, "answer": answer, "finished": first.finished} | written
                )
        return rows

    def texts(self) -> Iterable[tuple[int, list[str]]]:
        for row, document in enumerate(self._documents):
            cells = collapse(document.fields.values())
            yield row, [cell for cell in cells if isinstance(cell, str) and len(cell.split()) > LABEL_WORDS]

    def findings(self) -> list[Finding]:
        names = ", ".join(self._left_out)
        message = f"{self.source} gives {names} only for a whole corpus. That can't be paired by item, and is left out."
        return [Finding(kind="not-measured", name=f"{self.name} corpus metrics", message=message)] * bool(names)

    def options(self) -> object:
        marking = [[task.dump_config().get(key) for key in MARKING_KEYS] for task in self._suite.tasks]
        sampled = any(getattr(one, "temperature", 0) for one in self._documents[0].askings[0].requests)
        asking = self.templated, self._asker.max_new_tokens, self.placement.seed if sampled else None
        return version("lm_eval"), asking, self._marks, _as_text(marking)

    def details(self) -> dict[str, Any]:
        if self.metrics[0].kind != "yes-no" or any(one.OUTPUT_TYPE != "multiple_choice" for one in self._suite.tasks):
            return {}
        return {"chance": fmean(1 / len(one.task.doc_to_choice(one.fields)) for one in self._documents)}

    def _fill(self, responses: Sequence[Any]) -> Iterator[list[Any]]:
        """Give each document's instances their results, and yield its responses."""
        waiting = iter(responses)
        for document in self._documents:
            own: list[Any] = []
            for asking in document.askings:
                own += (found := list(islice(waiting, len(asking.requests))))
                for instance, results in zip(asking.instances, asking.read(found), strict=True):
                    instance.resps = results
            yield own

    def _marked(self, document: Document) -> dict[str, float]:
        results = {
            name: document.task.process_results(
                document.fields, [one.filtered_resps[name] for one in document.instances]
            )
            for name in {mark.filter for mark in self._marks}
        }
        return {mark.name: PER_ITEM[mark.aggregation](results[mark.filter][mark.key]) for mark in self._marks}


def _answers(document: Document) -> list[str]:
    return [result for instance in document.instances for result in instance.resps if isinstance(result, str)]


def _is_valid(responses: Sequence[Any]) -> bool:
    logprobs = collapse(one.logprob if isinstance(one, Generated) else one.logprobs for one in responses)
    return not any(map(math.isnan, logprobs))


def _as_text(value: Any) -> str:
    """A function counts by its name, since its address differs from run to run."""
    return json.dumps(value, default=lambda part: getattr(part, "__qualname__", None) or str(part))
