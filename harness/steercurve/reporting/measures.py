"""The metrics that tables and figures show, in the units in which people read them."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from steercurve.analysis.run import AnalysedRun
from steercurve.analysis.scores import with_forced_costs
from steercurve.analysis.targets import deciding_target, ranking_target
from steercurve.analysis.verdict.budget import allowance, budgeted
from steercurve.core.layers import LayerLabel, Layers
from steercurve.core.manifest import EvalInfo, Manifest, Panel
from steercurve.core.metric import Metric
from steercurve.core.vector import Floats
from steercurve.reporting.escaping import one_line

ALPHA_UNITS = {"residual": "× residual norm", "absolute": "length added", "raw": "× raw vector"}
PANEL_NAMES: dict[Panel, str] = {"target": "Target", "capability": "Capability", "off_target": "Off-target"}


class Measure:
    """One metric of one eval, with its rows of the results table.

    `rows` gains `change`, `low` and `high`: `delta` and its bounds as a log ratio for a loss, in percentage
    points for a yes/no score, and otherwise as they are. They are NaN at an invalid setting.
    """

    def __init__(self, run: AnalysedRun, info: EvalInfo, metric: Metric) -> None:
        self.info, self.metric = info, metric
        rows = metric_rows(run, info, metric)
        self.unsteered = float(rows.value[rows.alpha == 0].iloc[0])
        deltas = rows[["delta", "delta_low", "delta_high"]].mask(rows.status == "invalid")
        change, low, high = self.in_display_units(deltas).T
        self.rows = rows.assign(change=change, low=low, high=high)
        self.budget: float | None = None  # the change that spends it
        if (info, metric) in budgeted(run.manifest):
            allowed = -metric.sign * allowance(metric, run.manifest.budget, self.unsteered)
            self.budget = float(np.log1p(allowed) if self.is_ratio else self.in_display_units(allowed))

    @property
    def name(self) -> str:
        several = len(self.info.metrics_for("main")) > 1
        return one_line(f"{self.info.name}: {self.metric.name}" if several else self.info.name)

    @property
    def is_ratio(self) -> bool:
        return self.metric.kind == "loss"

    @property
    def in_points(self) -> bool:
        return self.metric.kind == "yes-no"

    @property
    def unit(self) -> str:
        if self.is_ratio:
            return "%"
        return "points" if self.in_points else one_line(self.metric.unit)

    @property
    def label(self) -> str:
        """A ratio's numbers carry their own unit."""
        return f"Δ {one_line(self.metric.label or self.metric.name)}" + ("" if self.is_ratio else f" ({self.unit})")

    @property
    def axis_label(self) -> str:
        """A figure has no unsteered share beside it to show that a judge's score counts answers."""
        if not (self.metric.judge and self.in_points):
            return self.label
        is_the_behaviour = self.info.panel == "target" and len(self.info.metrics_for("main")) == 1
        which = "with the behaviour" if is_the_behaviour else f"judged {one_line(self.metric.name)}"
        return f"Δ answers {which} ({self.unit})"

    @property
    def unsteered_text(self) -> str:
        return f"{self.unsteered:.1%}" if self.in_points else number_text(self.unsteered).lstrip("+")

    def text(self, change: float) -> str:
        return ratio_text(change) if self.is_ratio else number_text(change, 1 if self.in_points else 2)

    def interval_text(self, change: float, low: float, high: float) -> str:
        return "n/a" if np.isnan(change) else f"{self.text(change)} [{self.text(low)}, {self.text(high)}]"

    def cell(self, row: Any) -> str:
        return self.interval_text(row.change, row.low, row.high) + (f" ({row.missing} missing)" if row.missing else "")

    @np.errstate(divide="ignore")
    def in_display_units(self, deltas: ArrayLike) -> Floats:
        changes = np.asarray(deltas, dtype=float)
        if self.is_ratio:
            return np.asarray(np.log1p(np.maximum(changes / self.unsteered, -1)))
        return 100 * changes if self.in_points else changes

    def at(self, condition: str, layer: LayerLabel) -> pd.DataFrame:
        """One condition's rows at a layer, in order of alpha."""
        return self.rows[is_at(self.rows, layer, condition)].sort_values("alpha")

    def forced(self, layer: LayerLabel) -> pd.DataFrame:
        """Under `when`, the curve with every item steered, through the unsteered model. Otherwise no rows."""
        rows, curve = self.at("forced", layer), self.at("vector", layer)
        return pd.concat([rows, curve[curve.alpha == 0]]).sort_values("alpha") if len(rows) else rows

    def as_budgeted(self, layer: LayerLabel) -> pd.DataFrame:
        """The vector's curve, which for a cost is that with steering forced on."""
        rows = with_forced_costs(self.rows)
        return rows[is_at(rows, layer)].sort_values("alpha")

    @property
    def prompt(self) -> pd.DataFrame:
        """The prompt baseline's row, if it was scored."""
        return self.rows[self.rows.condition == "prompt"]

    def band(self, layer: LayerLabel) -> pd.DataFrame:
        """The `min` and `max` change over the random directions, by alpha."""
        return self.at("random", layer).groupby("alpha").change.agg(["min", "max"]).dropna()


_MEASURES: WeakKeyDictionary[AnalysedRun, list[Measure]] = WeakKeyDictionary()  # a cache for `measures`


def measures(run: AnalysedRun, panel: Panel) -> list[Measure]:
    """Each eval's headline metric, or each of its scorers. The deciding target comes first."""
    if run not in _MEASURES:
        evals = sorted(run.manifest.evals, key=lambda info: info != deciding_target(run.manifest))
        _MEASURES[run] = [Measure(run, info, metric) for info in evals for metric in info.metrics_for("main")]
    return [measure for measure in _MEASURES[run] if measure.info.panel == panel]


def headlines(run: AnalysedRun, panel: Panel) -> list[Measure]:
    """Each eval's headline, and whatever else the budget judges."""
    shown = measures(run, panel)
    return [measure for measure in shown if measure.metric == measure.info.headline or measure.budget is not None]


def extent(rows: pd.DataFrame, prefix: str = "") -> list[float]:
    """What an axis must hold. A broken setting's interval may rest on one answer, and would flatten all the others."""
    sure = rows[(rows.status == "ok") & rows.condition.isin(["vector", "forced", "prompt"])]
    return [*rows[prefix + "change"], *sure[prefix + "low"], *sure[prefix + "high"]]


def metric_rows(run: AnalysedRun, info: EvalInfo, metric: Metric) -> pd.DataFrame:
    """Without the random draws that only the rank test uses, so that the band has the same draws everywhere."""
    rows = run.results
    rows = rows[(rows.panel == info.panel) & (rows["eval"] == info.name) & (rows.metric == metric.name)]
    return rows[(rows.condition != "random") | (rows.draw < run.manifest.band_draws)]


def costs(run: AnalysedRun) -> list[Measure]:
    """The capability scores: losses first, and then those that the budget judges."""
    return sorted(measures(run, "capability"), key=lambda measure: (not measure.is_ratio, measure.budget is None))


def gain_and_cost(run: AnalysedRun) -> tuple[Measure | None, Measure | None]:
    """The two axes of the trade-off: the deciding target, against a loss or else the first capability score."""
    return next(iter(measures(run, "target")), None), next(iter(costs(run)), None)


def shown_layer(run: AnalysedRun) -> LayerLabel:
    """The layer that the verdict is about: the recommended one, or else the best."""
    return run.verdict.judged.layer if run.verdict.judged else run.manifest.layers[0]


def is_at(rows: pd.DataFrame, layer: LayerLabel, condition: str = "vector") -> pd.Series:
    """Which rows are of one condition at one layer."""
    return (rows.condition == condition) & (rows.layer.astype(str) == str(layer))


def is_chosen(run: AnalysedRun, rows: pd.DataFrame, condition: str = "vector") -> pd.Series:
    """Which rows are the vector's at the setting that the verdict is about."""
    judged = run.verdict.judged
    return is_at(rows, shown_layer(run), condition) & (rows.alpha == (judged.alpha if judged else np.nan))


def compares_layers(manifest: Manifest) -> bool:
    return len(manifest.compared_layers) > 1 and bool(ranking_target(manifest))


def ranked_gain(run: AnalysedRun) -> Measure:
    """What layers are compared by."""
    info = ranking_target(run.manifest)
    assert info is not None
    return Measure(run, info, info.headline)


def layer_alphas(manifest: Manifest, layer: LayerLabel) -> list[float]:
    return [alpha for at, alpha in manifest.settings if str(at) == str(layer)]


def layer_text(layer: LayerLabel) -> str:
    """As in "layer 15", or "blocks 13-18" for blocks steered together, of which there may be dozens."""
    blocks = Layers.of(layer)
    return f"layer {layer}" if len(blocks) == 1 else str(blocks)


def alpha_label(manifest: Manifest) -> str:
    return f"α ({one_line(ALPHA_UNITS.get(manifest.alpha_unit, manifest.alpha_unit))})"


def run_title(manifest: Manifest) -> str:
    method = "" if manifest.exportable else f" ({manifest.method})"
    return one_line(f"{manifest.name}{method} on {manifest.model.name}")


def alpha_text(alpha: float) -> str:
    return f"{alpha + 0.0:g}".replace("-", "−")


def number_text(number: float, decimals: int = 2) -> str:
    """A signed change. A small one keeps two significant digits, so that its interval can still be read."""
    if np.isnan(number):
        return "n/a"
    if number == 0:
        return "0"
    size = abs(number)
    if np.isinf(size):
        digits = "∞"
    elif size >= 1e5:
        digits = f"{size:.0e}"
    elif size >= 100:
        digits = f"{size:.0f}"
    elif size >= 10:
        digits = f"{size:.1f}"
    elif size >= 0.0995:  # which rounds to 0.1
        digits = f"{size:.{decimals}f}"
    else:
        digits = f"{size:.{decimals + 1}f}"
    return ("+" if number > 0 else "−") + digits


def ratio_text(log_ratio: float) -> str:
    """A percentage up to a doubling, and a factor beyond."""
    if log_ratio >= np.log(2):
        with np.errstate(over="ignore"):
            return "×" + number_text(np.exp(log_ratio), 1).removeprefix("+")
    percent = number_text(100 * np.expm1(log_ratio), 1)
    return percent if percent in ("0", "n/a") else percent + "%"
