"""The behaviour by position in the answer, and by turn of the conversation."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from steercurve.core.manifest import EvalInfo
from steercurve.core.records import SETTING_COLUMNS, Records, table_of
from steercurve.stats.intervals import Design

PERSISTENCE_COLUMNS = [*SETTING_COLUMNS, "eval", "metric", "start", "end", "n", "answers"]
PERSISTENCE_COLUMNS += ["value", "ci_low", "ci_high", "lasting", "along"]


def persistence_table(records: Records) -> pd.DataFrame:
    """A row for each setting, scorer and span of tokens [`start`, `end`) that any answer fills.

    Where `along` is "turns", a span is one turn, and its answers are whole conversations.

    `value` is the mean over the `n` of all `answers` that fill the span. It also moves when answers of one kind end
    early, so `lasting` is the mean over the same answers throughout: those that fill the setting's last span.
    """
    rows: list[dict[str, Any]] = []
    for info in records.manifest.evals:
        if info.stretches:
            rows.extend(_eval_rows(records, info))
    return table_of(rows, PERSISTENCE_COLUMNS, records.manifest)


def _eval_rows(records: Records, info: EvalInfo) -> Iterator[dict[str, Any]]:
    items = records.items[records.items["eval"] == info.name]
    samples = records.samples[records.samples["eval"] == info.name]
    group_of = items.groupby("item")["group"].first()
    for metric in info.metrics_for("main"):
        scored = samples.merge(items.loc[items["metric"] == metric.name, [*SETTING_COLUMNS, "item", "value"]])
        for setting, answers in scored.groupby(SETTING_COLUMNS, dropna=False, sort=False):
            about = dict(zip(SETTING_COLUMNS, setting, strict=True)) | {"eval": info.name, "metric": metric.name}
            if info.span:
                scores: list[Any] = [
                    spans[metric.name] if isinstance(spans, dict) else [] for spans in answers["spans"]
                ]
                for row in _by_span(scores, group_of[answers["item"]].to_numpy(), info.span):
                    yield about | row | {"along": "tokens"}
            if info.turns:
                first_item = answers["item"] - answers["turn"].astype(int) + 1
                conversations = answers.sort_values("turn").groupby(first_item)["value"].agg(list)
                for row in _by_span(conversations.tolist(), group_of[conversations.index].to_numpy(), 1):
                    yield about | row | {"along": "turns"}


def _by_span(scores: Sequence[Sequence[float | None]], groups: Any, span: int) -> Iterator[dict[str, Any]]:
    matrix = pd.DataFrame([dict(enumerate(row)) for row in scores], dtype=float)  # [answers, spans]
    matrix = matrix.dropna(axis="columns", how="all")
    for index, column in matrix.items():
        filled = column.notna().to_numpy()
        value, low, high = map(float, Design(groups[filled]).score(np.asarray(column[filled])))
        yield {
            "start": index * span,
            "end": (index + 1) * span,
            "n": int(filled.sum()),
            "answers": len(scores),
            "value": value,
            "ci_low": low,
            "ci_high": high,
            "lasting": column[matrix.iloc[:, -1].notna()].mean(),
        }
