"""Responses to the rows of `items.parquet` and `samples.jsonl`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from steercurve.core.manifest import Manifest
from steercurve.core.records import ITEM_COLUMNS, SAMPLE_COLUMNS, SETTING_COLUMNS, table_of
from steercurve.sweeps.answerer import Answerer
from steercurve.sweeps.judging import judge_answers
from steercurve.sweeps.plan import Arm, Task
from steercurve.sweeps.workload import Workload


def score_answers(
    tasks: Sequence[Task], workload: Workload, answerer: Answerer, manifest: Manifest
) -> tuple[pd.DataFrame, pd.DataFrame]:
    judge_answers(answerer, tasks, workload)
    tables, samples = [], []
    for task in tasks:
        info = task.eval.info
        # A draw of the rank test can't win with broken text, so it is scored for that too.
        scored = [info.headline, *info.metrics_for("broken")] if task.headline_only else info.metrics
        metrics = [metric.name for metric in scored]
        series, values = [], []
        for arm in task.arms:
            responses = workload.responses(task.eval.name, arm.instruction, arm.intervention)
            scores = task.eval.scores(responses)
            series += [{**_columns(arm), "push": arm.push, "metric": metric} for metric in metrics]
            values += [scores[metric] for metric in metrics]
            if not task.headline_only:
                samples += [{**_columns(arm), "eval": task.eval.name, **row} for row in task.eval.samples(responses)]
        cases = pd.DataFrame(map(asdict, task.eval.cases)).rename(columns={"row": "item"})
        table = table_of(series, [*SETTING_COLUMNS, "push", "metric"], manifest).merge(cases, how="cross")
        weights = np.tile(np.ravel([task.eval.weights(metric) for metric in metrics]), len(task.arms))
        about = {"panel": task.eval.panel, "eval": task.eval.name, "weight": weights}
        tables.append(table.assign(**about, value=np.ravel(values))[ITEM_COLUMNS])
    return pd.concat(tables, ignore_index=True), table_of(samples, SAMPLE_COLUMNS, manifest)


def _columns(arm: Arm) -> dict[str, Any]:
    return {column: getattr(arm, column) for column in SETTING_COLUMNS}
