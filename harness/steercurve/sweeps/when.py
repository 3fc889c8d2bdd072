"""`when` in a sweep. Every item is scored with steering forced on, and then takes that result or its unsteered one."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from more_itertools import chunked, flatten

from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.manifest import WhenInfo
from steercurve.core.marks import ANSWER_KEY
from steercurve.core.metric import STEERED_SHARE
from steercurve.core.records import SETTING_COLUMNS, Records
from steercurve.core.requests import Request, Score, Tokens
from steercurve.core.vector import Floats
from steercurve.data.when import WhenPrompts
from steercurve.directions.classifier import LinearClassifier, held_out_marks
from steercurve.directions.condition import Condition, reading_of
from steercurve.engine.edits import Site
from steercurve.panels.base import Eval
from steercurve.sweeps.answerer import Answerer
from steercurve.sweeps.study import Study

LEAST_LEAD = 0.5  # of the share of hits over the share of false alarms
MESSAGES_AT_ONCE = 4096  # of an eval, so that the memory for their states doesn't grow with it


class Chooser:
    """Fits a study's condition, and finds the items that meet it. The cache keeps both, which saves loading weights."""

    def __init__(self, study: Study, answerer: Answerer) -> None:
        prompts, keys = study.when, study.recipe.spec.when
        assert prompts is not None and keys is not None
        self._answerer, self._encoder = answerer, study.recipe.checkpoint.encoder
        # Early blocks already tell what a prompt is about. A fixed one leaves nothing to choose on held-out prompts.
        self._block = study.recipe.checkpoint.depth // 3
        self._scope = content_hash("when", answerer.scope, self._block, prompts.fingerprint)
        weights, bias, hits, false_alarms = self._cached("fit", lambda: self._fit(prompts))
        self.condition = Condition(self._block, LinearClassifier(np.array(weights), bias))
        self.info = WhenInfo(
            positives=keys.positives.label,
            negatives=keys.negatives.label,
            fingerprint=prompts.fingerprint,
            block=self._block,
            sizes=(len(prompts.positives), len(prompts.negatives)),
            hits=hits,
            false_alarms=false_alarms,
        )
        if hits / len(prompts.positives) - false_alarms / len(prompts.negatives) < LEAST_LEAD:
            raise InputError(
                f"when: the model can't tell the two sides apart. {self.info.test_text} Add prompts to both, "
                "and make the positives share something that the negatives lack"
            )

    def steered_rows(self, evaluation: Eval) -> list[int]:
        """A target needs some."""
        messages = [self._encoder.first_message(_prompt(request)) for request in evaluation.first_requests()]
        marks = self._cached(messages, lambda: self._marks(messages))
        rows = [case.row for case, is_met in zip(evaluation.cases, marks, strict=True) if is_met]
        if not rows and evaluation.panel == "target":
            raise InputError(
                f"when: none of the {len(messages)} prompts of the target '{evaluation.name}' is like those in "
                f"{self.info.positives}, so it would never be steered; give 'target' such prompts, and list others "
                "under 'probes'"
            )
        return rows

    def _fit(self, prompts: WhenPrompts) -> tuple[list[float], float, int, int]:
        """The weights and the bias, and the hits and false alarms on held-out prompts."""
        messages = prompts.positives + prompts.negatives
        is_positive = np.arange(len(messages)) < len(prompts.positives)
        states = self._states(messages)
        fitted, held_out = LinearClassifier.fit(states, is_positive), held_out_marks(states, is_positive, messages)
        hits, false_alarms = int(held_out[is_positive].sum()), int(held_out[~is_positive].sum())
        return fitted.weights.tolist(), fitted.bias, hits, false_alarms

    def _marks(self, messages: Sequence[str]) -> list[bool]:
        parts = (self.condition.classifier.marks(self._states(part)) for part in chunked(messages, MESSAGES_AT_ONCE))
        return [bool(mark) for mark in flatten(parts)]

    def _states(self, messages: Sequence[str]) -> Floats:
        """[messages, width]"""
        readings = [reading_of(message, self._encoder) for message in messages]
        states = self._answerer.engine.read(readings, [Site(self._block)])[:, 0]
        if not np.isfinite(states).all():
            raise InputError("when: the model's activations overflow; set model.dtype to bfloat16 or float32")
        return states.astype(np.float64)

    def _cached(self, about: object, compute: Callable[[], Any]) -> Any:
        store, key = self._answerer.store, content_hash(self._scope, about)
        if store and (found := store.get_values([key])):
            return json.loads(found[key])
        value = compute()
        if store:
            store.put_value(key, json.dumps(value))
        return value


def _prompt(request: Request) -> Tokens:
    """A text that follows no prompt, such as a window of a corpus, is read itself."""
    if isinstance(request, Score) and len(request.context) == 1:
        return request.context + request.continuations[0]
    return request.context


@dataclass(frozen=True)
class Choices:
    """Which items are steered."""

    condition: Condition
    info: WhenInfo
    steered: list[tuple[str, int]]  # evals and rows

    @classmethod
    def of(cls, study: Study, chooser: Chooser) -> Self:
        rows = {evaluation.name: chooser.steered_rows(evaluation) for evaluation in study.evals_with_talk}
        info = chooser.info.model_copy(update={"steered": {name: len(own) for name, own in rows.items()}})
        return cls(chooser.condition, info, [(name, row) for name, own in rows.items() for row in own])

    def applied_to(self, records: Records) -> Records:
        """`records` are of steering every item. Their `vector` rows stay too, as those of condition `forced`."""
        manifest = records.manifest
        evals = [info.model_copy(update={"metrics": [*info.metrics, STEERED_SHARE]}) for info in manifest.evals]
        return replace(
            records,
            manifest=manifest.model_copy(update={"when": self.info, "evals": evals}),
            items=self.items(records.items),
            samples=self._chosen(records.samples, SETTING_COLUMNS, ["eval", "item"]),
            parameters={**records.parameters, **self.condition.parameters},
        )

    def items(self, items: pd.DataFrame) -> pd.DataFrame:
        """Whether an item was steered is one more of its scores, so that tables and `compare` have the share."""
        shares = items.drop_duplicates(ANSWER_KEY)
        shares = shares.assign(metric=STEERED_SHARE.name, weight=1, value=_is_pushed(shares).astype(float))
        items = pd.concat([items, shares], ignore_index=True)
        return self._chosen(items, [*SETTING_COLUMNS, "push"], ["eval", "item", "metric"])

    def _chosen(self, rows: pd.DataFrame, setting: list[str], key: list[str]) -> pd.DataFrame:
        """The control directions are held to the condition too, so that they match the vector."""
        is_spared = _is_pushed(rows) & ~pd.MultiIndex.from_frame(rows[["eval", "item"]]).isin(self.steered)
        unsteered = rows[rows["alpha"] == 0].drop_duplicates(key).drop(columns=setting)
        spared = rows.loc[is_spared, [*setting, *key]].join(unsteered.set_index(key), on=key)
        forced = rows[_is_pushed(rows) & (rows["condition"] == "vector")].assign(condition="forced")
        return pd.concat([pd.concat([rows[~is_spared], spared]).sort_index(), forced], ignore_index=True)


def _is_pushed(rows: pd.DataFrame) -> pd.Series:
    """Neither unsteered nor asked."""
    return rows["alpha"].abs() > 0
