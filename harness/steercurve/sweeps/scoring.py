"""Responses to the rows of `items.parquet` and `samples.jsonl`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from steercurve.core.manifest import EvalInfo, Manifest
from steercurve.core.metric import RAW_SUFFIX, Metric
from steercurve.core.records import ITEM_COLUMNS, SAMPLE_COLUMNS, SETTING_COLUMNS, table_of
from steercurve.panels.base import Eval
from steercurve.sweeps.answerer import Answerer, Responses
from steercurve.sweeps.judging import judge_answers
from steercurve.sweeps.plan import Arm


def item_scores(
    responses: Responses, answerer: Answerer, manifest: Manifest, headline_only: bool = False
) -> pd.DataFrame:
    """A row for each arm, metric and item. Generated text is judged first."""
    judge_answers(responses, answerer, headline_only)
    tables = []
    for evaluation, by_arm in responses.items():
        info = evaluation.info
        metrics = _for_ranking(info) if headline_only else info.metrics
        tables.append(_table(evaluation, by_arm, [metric.name for metric in metrics], manifest))
    return pd.concat(tables, ignore_index=True)


def generated_texts(responses: Responses, manifest: Manifest, headline_only: bool = False) -> pd.DataFrame:
    """After `item_scores`, since a text's spans have the judge's scores."""
    rows = []
    for evaluation, by_arm in responses.items():
        for arm, answered in by_arm.items():
            rows += [{**_columns(arm), "eval": evaluation.name, **row} for row in evaluation.samples(answered)]
    samples = table_of(rows, SAMPLE_COLUMNS, manifest)
    return samples.assign(spans=None) if headline_only else samples


def _for_ranking(info: EvalInfo) -> list[Metric]:
    """A draw of the rank test can't win with broken text, and labels may correct its marks."""
    raw = [metric for metric in info.metrics if info.headline.judge and metric.name == info.headline.name + RAW_SUFFIX]
    return [info.headline, *raw, *info.metrics_for("broken")]


def _table(evaluation: Eval, by_arm: dict[Arm, list[Any]], metrics: Sequence[str], manifest: Manifest) -> pd.DataFrame:
    series, values = [], []  # a series is one arm's scores on one metric
    for arm, answered in by_arm.items():
        scores = evaluation.scores(answered)
        series += [{**_columns(arm), "push": arm.push, "metric": metric} for metric in metrics]
        values += [scores[metric] for metric in metrics]
    cases = pd.DataFrame(map(asdict, evaluation.cases)).rename(columns={"row": "item"})
    table = table_of(series, [*SETTING_COLUMNS, "push", "metric"], manifest).merge(cases, how="cross")
    weights = np.tile(np.ravel([evaluation.weights(metric) for metric in metrics]), len(by_arm))
    table = table.assign(panel=evaluation.panel, eval=evaluation.name, weight=weights, value=np.ravel(values))
    return table[ITEM_COLUMNS]


def _columns(arm: Arm) -> dict[str, Any]:
    return {column: getattr(arm, column) for column in SETTING_COLUMNS}
