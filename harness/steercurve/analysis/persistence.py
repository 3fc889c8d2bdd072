"""The behaviour by position in the answer, and by turn of the conversation."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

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
    rows = []
    for info in (one for one in records.manifest.evals if one.stretches):
        items = records.items[records.items["eval"] == info.name]
        group_of = items.groupby("item")["group"].first()
        samples = records.samples[records.samples["eval"] == info.name]
        for metric in (one.name for one in info.metrics_for("main")):
            scored = samples.merge(items.loc[items["metric"] == metric, [*SETTING_COLUMNS, "item", "value"]])
            for setting, answers in scored.groupby(SETTING_COLUMNS, dropna=False, sort=False):
                about = dict(zip(SETTING_COLUMNS, setting, strict=True)) | {"eval": info.name, "metric": metric}
                if info.span:
                    scores: list[Any] = [one[metric] if isinstance(one, dict) else [] for one in answers["spans"]]
                    found = _by_span(scores, group_of[answers["item"]].to_numpy(), info.span)
                    rows += [about | row | {"along": "tokens"} for row in found]
                if info.turns:
                    first_item = answers["item"] - answers["turn"].astype(int) + 1
                    talks = answers.sort_values("turn").groupby(first_item)["value"].agg(list)
                    found = _by_span(talks.tolist(), group_of[talks.index].to_numpy(), 1)
                    rows += [about | row | {"along": "turns"} for row in found]
    return table_of(rows, PERSISTENCE_COLUMNS, records.manifest)


def _by_span(scores: Sequence[Sequence[float | None]], groups: Any, span: int) -> Iterator[dict[str, Any]]:
    matrix = pd.DataFrame([dict(enumerate(row)) for row in scores], dtype=float).dropna(
        axis="columns", how="all"
    )  # [answers, spans]
    for index, column in matrix.items():
        filled = column.notna().to_numpy()
        value, low, high = map(float, Design(groups[filled]).score(np.asarray(column[filled])))
        yield {
            **{"start": index * span, "end": (index + 1) * span, "n": int(filled.sum()), "answers": len(scores)},
            **{"value": value, "ci_low": low, "ci_high": high, "lasting": column[matrix.iloc[:, -1].notna()].mean()},
        }
