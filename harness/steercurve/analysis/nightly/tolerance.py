"""The margin by which each metric may get worse."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from steercurve.core.errors import InputError, suggestion
from steercurve.core.manifest import EvalInfo, Manifest
from steercurve.core.metric import SHARE_TOLERANCE, Metric
from steercurve.core.vector import Floats

Tolerances = Mapping[str, float | str]

SHARE_OF_EFFECT = {"target": 0.20, "capability": 0.0, "off_target": 0.50}
SPREAD_FLOOR = 0.1  # standard deviations of the baseline's scores, for a metric that declares no least tolerance


@dataclass(frozen=True)
class Tolerance:
    share: float  # of the baseline's effect
    floor: float  # so that it doesn't vanish with the effect
    is_text_gain: bool = False  # answers spread so widely that the floor could let most of a clear gain go

    def of(self, effect: float, is_clear: bool) -> float:
        if self.is_text_gain and is_clear:
            return self.share * abs(effect)
        return max(self.share * abs(effect), self.floor)


def check_tolerances(tolerances: Tolerances, manifest: Manifest) -> None:
    known = [name for info in manifest.evals for metric in info.metrics for name in _names(info, metric)]
    for name, value in tolerances.items():
        if name not in known:
            remedy = suggestion(name, sorted(set(known), key=known.index))
            raise InputError(f"tolerance '{name}' names no panel, eval or metric of the baseline; {remedy}")
        if not 0 <= _amount(value) < math.inf:
            raise InputError(f"tolerance '{name}' is '{value}'; give a number from 0 up, such as 0.3 or 15%")
        # A share is printed in points, and a margin of 5 would let anything pass.
        kinds = {metric.kind for info in manifest.evals for metric in info.metrics if name in _names(info, metric)}
        if kinds == {"yes-no"} and _amount(value) > 1 and not _is_percentage(value):
            raise InputError(
                f"tolerance '{name}' is a share from 0 to 1; for {value} points give {_amount(value) / 100:g}"
            )


def is_judged(info: EvalInfo, metric: Metric, tolerances: Tolerances) -> bool:
    """Headline metrics, scorers and the share that `when` steers are, and any other that is given a tolerance."""
    return metric.role in ("main", "steered") or any(name in tolerances for name in _names(info, metric))


def tolerance_of(info: EvalInfo, metric: Metric, scores: Floats, tolerances: Tolerances) -> Tolerance:
    """`scores` are the baseline's, unsteered and at the judged settings. A given tolerance is the margin itself."""
    floor = _spread_floor(scores) if metric.tolerance is None else metric.tolerance
    is_text_gain = info.panel == "target" and metric.source == "text"
    given = next((tolerances[name] for name in _names(info, metric) if name in tolerances), None)
    if given is None:
        twice = math.log1p(2 * math.expm1(floor)) if metric.kind == "loss" else 2 * floor
        return Tolerance(SHARE_OF_EFFECT[info.panel], twice, is_text_gain)
    if metric.kind == "loss":
        return Tolerance(0, math.log1p(_amount(given)))
    if _is_percentage(given) and info.panel != "capability":
        return Tolerance(_amount(given), floor, is_text_gain)
    return Tolerance(0, _amount(given))


def _spread_floor(scores: Floats) -> float:
    known = scores[np.isfinite(scores)]
    spread = float(known.std()) if len(known) else 0
    return SPREAD_FLOOR * spread or SHARE_TOLERANCE


def _names(info: EvalInfo, metric: Metric) -> list[str]:
    """The names by which a metric's tolerance can be set, the most specific first."""
    if metric.role == "main":
        return [f"{info.name}.{metric.name}", info.name, metric.name, info.panel]
    return [f"{info.name}.{metric.name}", metric.name]


def _is_percentage(value: float | str) -> bool:
    return str(value).strip().endswith("%")


def _amount(value: float | str) -> float:
    try:
        return float(str(value).strip().removesuffix("%")) / (100 if _is_percentage(value) else 1)
    except ValueError:
        return math.nan
