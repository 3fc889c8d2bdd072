"""How far each metric may move before it counts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from steercurve.analysis.intervals import Floats
from steercurve.errors import InputError, suggestion
from steercurve.manifest import EvalInfo, Manifest

Tolerances = Mapping[str, float | str]

SHARE_OF_EFFECT = {"target": 0.10, "capability": 0.0, "off_target": 0.25}
# The least tolerance, so that it doesn't vanish with the effect.
FLOORS = {"logit_diff": 0.05, "perplexity": math.log1p(0.02), "kl": 0.01}
PROPORTION_FLOOR = 0.02
SCORER_FLOOR = 0.1  # standard deviations of the baseline's scores, since a scorer may have any unit


@dataclass(frozen=True)
class Tolerance:
    share: float  # of the baseline's effect
    floor: float

    def of(self, effect: float) -> float:
        return max(self.share * abs(effect), self.floor)


def check_tolerances(tolerances: Tolerances, manifest: Manifest) -> None:
    known = [name for info in manifest.evals for metric in info.units for name in _names(info, metric)]
    for name, value in tolerances.items():
        if name not in known:
            remedy = suggestion(name, sorted(set(known), key=known.index))
            raise InputError(f"tolerance '{name}' names no panel, eval or metric of the baseline; {remedy}")
        if not 0 <= _amount(value) < math.inf:
            raise InputError(f"tolerance '{name}' is '{value}'; give a number from 0 up, such as 0.3 or 15%")


def is_judged(info: EvalInfo, metric: str, tolerances: Tolerances) -> bool:
    """Headline metrics and scorers are, and any other metric that is given a tolerance."""
    return metric in (info.headline, *info.scorers) or any(name in tolerances for name in _names(info, metric))


def tolerance_of(info: EvalInfo, metric: str, scores: Floats, tolerances: Tolerances) -> Tolerance:
    """`scores` are the baseline's, at the settings that are judged and unsteered."""
    floor = FLOORS.get(metric, PROPORTION_FLOOR)
    if metric in info.scorers:
        floor = SCORER_FLOOR * float(np.std(scores)) or PROPORTION_FLOOR
    given = next((tolerances[name] for name in _names(info, metric) if name in tolerances), None)
    if given is None:
        return Tolerance(SHARE_OF_EFFECT[info.panel], floor)
    if info.kind == "perplexity" and metric == "perplexity":
        return Tolerance(0, math.log1p(_amount(given)))
    if _is_percentage(given) and info.panel != "capability":
        return Tolerance(_amount(given), floor)
    return Tolerance(0, _amount(given))


def _names(info: EvalInfo, metric: str) -> list[str]:
    """The names by which a metric's tolerance can be set, the most specific first."""
    if metric in (info.headline, *info.scorers):
        return [f"{info.name}.{metric}", info.name, metric, info.panel]
    return [f"{info.name}.{metric}", metric]


def _is_percentage(value: float | str) -> bool:
    return str(value).strip().endswith("%")


def _amount(value: float | str) -> float:
    try:
        return float(str(value).strip().removesuffix("%")) / (100 if _is_percentage(value) else 1)
    except ValueError:
        return math.nan
