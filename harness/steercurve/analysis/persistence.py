"""The behaviour by position in the answer."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from steercurve.core.records import SETTING_COLUMNS, Records, table_of
from steercurve.stats.intervals import Design

PERSISTENCE_COLUMNS = [*SETTING_COLUMNS, "eval", "metric", "start", "end", "n", "answers"]
PERSISTENCE_COLUMNS += ["value", "ci_low", "ci_high", "lasting"]


def persistence_table(records: Records) -> pd.DataFrame:
    """A row for each setting, scorer and span of tokens [`start`, `end`) that any answer fills.

    `value` is the mean over the `n` of all `answers` that fill the span. It also moves when answers of one kind end
    early, so `lasting` is the mean over the same answers throughout: those that fill the setting's last span.
    """
    rows = []
    for info in records.manifest.evals:
        if info.span is None:
            continue
        group_of = records.items[records.items["eval"] == info.name].groupby("item")["group"].first()
        samples = records.samples[records.samples["eval"] == info.name]
        for setting, answers in samples.groupby(SETTING_COLUMNS, dropna=False, sort=False):
            groups = group_of[answers["item"]].to_numpy()
            for metric in (one.name for one in info.metrics_for("main")):
                scores: list[Any] = [spans[metric] if isinstance(spans, dict) else [] for spans in answers["spans"]]
                about = dict(zip(SETTING_COLUMNS, setting, strict=True)) | {"eval": info.name, "metric": metric}
                rows += [about | row for row in _by_span(scores, groups, info.span)]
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
