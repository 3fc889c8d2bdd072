"""Per-item scores as one matrix for each metric."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steercurve.core.manifest import Manifest
from steercurve.core.metric import STEERED_SHARE, Metric
from steercurve.core.records import SETTING_COLUMNS
from steercurve.core.setting import Setting
from steercurve.core.vector import Floats
from steercurve.stats.intervals import LEVEL, Design, Interval

METRIC_COLUMNS = ["panel", "eval", "metric"]
MetricKey = tuple[str, str, str]


@dataclass(frozen=True, eq=False)
class Scores:
    """One metric of one eval, for S settings and N items. A loss is held as its logarithm, and averaged as that."""

    settings: pd.DataFrame  # [S]: the setting columns and `push`, indexed by a number that all metrics share
    values: Floats  # [S, N]
    groups: NDArray[Any]  # [N]
    weights: Floats  # [N]
    labels: NDArray[Any]  # [N]
    is_log: bool
    can_be_missing: bool = False
    is_yes_no: bool = False

    @cached_property
    def design(self) -> Design:
        return Design(self.groups, self.weights)

    @cached_property
    def unsteered(self) -> NDArray[np.bool_]:
        """[S]: the rows of the unsteered model, one for each layer."""
        return np.asarray(self.settings["alpha"].to_numpy() == 0)

    @cached_property
    def baseline(self) -> Floats:
        """[N]: the unsteered model's scores."""
        return np.asarray(self.values[self.unsteered][0])

    @property
    def instructed(self) -> Floats:
        """[0 or 1, N]: the prompt baseline's scores."""
        return np.asarray(self.values[self.settings["condition"] == "prompt"])

    def filled(self, against: int) -> Self:
        """With each missing score at the extreme that works against a change of this sign by the vector.

        With 0, a missing score is taken as no change.
        """
        known = self.values[np.isfinite(self.values)]
        if not self.can_be_missing or len(known) == self.values.size:
            return self
        low, high = (0.0, 1.0) if self.is_yes_no or not len(known) else (known.min(), known.max())
        if against:
            is_steered = np.asarray(self.settings["condition"].isin(["vector", "forced"])) & ~self.unsteered
            fill = np.where(is_steered == (against > 0), low, high)[:, None]
        else:
            fill = np.nan_to_num(self.baseline, nan=np.median([low, high, *known]))[None]
        return replace(self, values=np.where(np.isfinite(self.values), self.values, fill))

    @np.errstate(over="ignore", invalid="ignore")
    def change(self, values: Floats, level: float = LEVEL) -> Interval:
        """The paired change of `values` [..., N] from the unsteered model, in the metric's own unit."""
        if not self.is_log:
            return self.design.change(values, self.baseline, level)
        unsteered = np.exp(self.design.mean(self.baseline).value)
        return Interval(*(unsteered * np.expm1(self.design.mean(values - self.baseline, level))))

    def at(self, setting: Setting, condition: str = "vector") -> Floats:
        """[draws, N]: the scores of each direction of a condition that was scored at this setting."""
        return self.values[self.rows(setting, condition)]

    def forced(self, setting: Setting) -> Floats:
        """[1, N]: the vector's scores with every item steered, which without `when` are its only ones."""
        return self.values[self.rows(setting, "forced") or self.rows(setting, "vector")]

    def rows(self, setting: Setting, condition: str) -> list[int]:
        return self._rows.get((condition, *setting), [])

    def with_values(self, values: Floats, under: Self) -> Self:
        """Other scores of these items, under the settings of `under`, whose look-ups they take over."""
        scores = replace(self, settings=under.settings, values=values)
        vars(scores).update(_rows=under._rows, unsteered=under.unsteered)
        return scores

    def of_items(self, kept: NDArray[np.bool_]) -> Self:
        if kept.all():
            return self
        parts = {name: getattr(self, name)[..., kept] for name in ("values", "groups", "weights", "labels")}
        return replace(self, **parts)

    @cached_property
    def _rows(self) -> dict[tuple[Any, ...], list[int]]:
        rows: dict[tuple[Any, ...], list[int]] = {}
        keys = zip(*(self.settings[name].tolist() for name in ("condition", "layer", "alpha")), strict=True)
        for row, key in enumerate(keys):
            rows.setdefault(key, []).append(row)
        return rows


def with_forced_costs(rows: pd.DataFrame) -> pd.DataFrame:
    """Items or results as the budget sees them: under `when`, the vector's costs are those with steering forced on."""
    is_forced = rows["condition"] == "forced"
    if not is_forced.any():
        return rows
    is_cost = (rows["panel"] == "capability") & (rows["metric"] != STEERED_SHARE.name) & (rows["alpha"] != 0)
    is_replaced = is_cost & (rows["condition"] == "vector")
    return rows.assign(condition=rows["condition"].mask(is_cost & is_forced, "vector"))[~is_replaced]


def declared_metrics(manifest: Manifest) -> dict[MetricKey, Metric]:
    return {(info.panel, info.name, metric.name): metric for info in manifest.evals for metric in info.metrics}


def scores_by_metric(items: pd.DataFrame, manifest: Manifest) -> dict[MetricKey, Scores]:
    """The matrices, in the order in which the metrics first appear. A score that is missing from one is NaN."""
    setting_ids = _group_ids(items, SETTING_COLUMNS, sort=True)
    metric_ids = _group_ids(items, METRIC_COLUMNS, sort=False)
    # A column is one item of one metric. Text is slow to index, so only one row of each column is looked at.
    column_ids, _ = pd.factorize(metric_ids * (items["item"].max() + 1) + items["item"].to_numpy(), sort=True)
    firsts = _one_row_of_each(column_ids)
    columns = {name: items[name].take(firsts).to_numpy() for name in (*METRIC_COLUMNS, "group", "weight", "label")}
    settings = items[[*SETTING_COLUMNS, "push"]].take(_one_row_of_each(setting_ids)).reset_index(drop=True)
    values = np.full((len(settings), len(firsts)), np.nan)
    values[setting_ids, column_ids] = items["value"]
    scored = np.zeros((metric_ids.max() + 1, len(settings)), dtype=bool)
    scored[metric_ids, setting_ids] = True

    metrics = declared_metrics(manifest)
    settings_of = cache(lambda *rows: settings[list(rows)])  # slow to select, and most metrics share their settings
    matrices = {}
    for index, rows in enumerate(scored):
        own = np.flatnonzero(metric_ids[firsts] == index)
        panel, eval_name, metric_name = (str(columns[column][own[0]]) for column in METRIC_COLUMNS)
        key = (panel, eval_name, metric_name)
        metric = metrics.get(key) or Metric(name=metric_name, unit="")
        matrix = values[np.ix_(rows, own)]
        is_log = metric.kind == "loss"
        matrices[key] = Scores(
            settings=settings_of(*rows.tolist()),
            values=np.log(matrix) if is_log else matrix,
            groups=columns["group"][own],
            weights=columns["weight"][own].astype(np.float64),
            labels=columns["label"][own],
            is_log=is_log,
            can_be_missing=metric.can_be_missing,
            is_yes_no=metric.kind == "yes-no",
        )
    return matrices


def _group_ids(items: pd.DataFrame, columns: list[str], sort: bool) -> NDArray[np.intp]:
    """What `groupby(columns, dropna=False, sort=sort).ngroup()` gives, in a fraction of its time."""
    combined = np.zeros(len(items), dtype=np.intp)
    for name in columns:
        codes, values = pd.factorize(items[name], sort=sort)
        combined = combined * (len(values) + 1) + np.where(codes < 0, len(values), codes)  # missing values come last
    return np.asarray(pd.factorize(combined, sort=sort)[0])


def _one_row_of_each(ids: NDArray[np.intp]) -> NDArray[np.intp]:
    rows = np.empty(ids.max() + 1, dtype=np.intp)
    rows[ids] = np.arange(len(ids))
    return rows
