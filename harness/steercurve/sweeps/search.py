"""`alphas: auto` and `layers: auto`. Alphas are found from cost alone, and the layer from the choosing half."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from steercurve.analysis.scores import MetricKey, Scores
from steercurve.analysis.targets import likelihood_target, losses, text_target
from steercurve.analysis.verdict.budget import Spending
from steercurve.analysis.verdict.gains import reporting_half
from steercurve.core.layers import LayerLabel, Layers
from steercurve.core.manifest import EvalInfo, Finding, Manifest, Search
from steercurve.core.metric import RAW_SUFFIX
from steercurve.core.setting import Setting

# Strengths are alphas without their sign, in residual units. A rise is in log-perplexity.
FIRST, WEAKEST, STRONGEST = 0.15, 0.001, 8.0
POWER = 1.7  # of the strength, by which a rise is first taken to grow
LONGEST_STEP = 4  # as a factor
NEAR = 1.08  # strengths within this factor aren't told apart
MOST_TRIES = 6
BREAKDOWN = math.log(3)  # text has usually gone by this rise, or else by twice the budget's
BETWEEN = 3  # alphas from the budget's edge to the breakdown
FINALISTS = 3  # layers whose text is compared, at the last alpha before the breakdown: text changes late
ONE_ERROR = 0.68  # the level of an interval of one standard error each way
CHEAPER = 0.6  # of the edge: one more alpha, in case the gain levels off or another cost ends the budget sooner

Measure = Callable[[Sequence[Setting], Sequence[EvalInfo], str], Mapping[MetricKey, Scores]]


class Rise(NamedTuple):
    estimate: float
    bound: float  # one-sided, as the budget judges it


class Choice(NamedTuple):
    """The settings to score in full, and if they were searched for, how."""

    settings: list[Setting]
    search: Search | None = None
    findings: Sequence[Finding] = ()


class Searcher:
    """`measure` scores the vector on some evals at some settings, and says what for.

    `held_back` are the groups in other targets' reporting halves, which the contrast may share.
    """

    def __init__(self, manifest: Manifest, measure: Measure, held_back: Sequence[str] = ()) -> None:
        self._held_back = held_back
        self._notes: list[Finding] = []
        self._manifest, self._measure, self._sign = manifest, measure, manifest.wanted_sign
        self._want = 1 if manifest.want == "more" else -1
        self._costs_only = manifest.model_copy(update={"evals": losses(manifest)})
        self._budget = math.log1p(manifest.budget.perplexity)
        self._rises: dict[LayerLabel, dict[float, Rise]] = {layer: {} for layer in manifest.layers}  # by strength

    def run(self, finds_alphas: bool, chooses_layer: bool) -> Choice:
        """The manifest's settings are the proposal."""
        manifest = self._manifest
        layers = self._stable_layers() if chooses_layer else manifest.layers
        tried = self._around_budget(layers) if finds_alphas else self._as_listed(layers)
        contenders = [self._setting(at, one) for at in layers for one in self._affordable(at, tried[at])]
        kept = [self._chosen(contenders, finds_alphas)] if chooses_layer else layers
        grid = {at: [alpha for layer, alpha in manifest.settings if layer == at] for at in kept}
        if finds_alphas:
            self._reach_breakdown(kept)
            grid = {at: sorted({0.0, *(self._sign * one for one in self._placed(at))}) for at in kept}
        settings = [Setting(at, alpha) for at, alphas in grid.items() for alpha in alphas]
        scouted = [self._setting(at, one) for at in layers if at not in kept for one in (0, *tried[at])]
        return Choice(settings, Search(contenders=contenders, scouted=scouted), self._notes)

    @property
    def _breakdown(self) -> float:
        return max(BREAKDOWN, 2 * self._budget)

    def _stable_layers(self) -> list[LayerLabel]:
        """A layer that fails the gate could never be recommended, so it mustn't take the place of one that could."""
        manifest = self._manifest
        failed = {block for block, gate in manifest.vector.gates.items() if not gate.passed}
        stable = [layer for layer in manifest.layers if failed.isdisjoint(Layers.of(layer))] or manifest.layers
        if left_out := [str(layer) for layer in manifest.layers if layer not in stable]:
            message = f"The search left out the layers that fail the stability gate: {', '.join(left_out)}."
            self._notes.append(Finding(kind="note", name="search", message=message))
        return stable

    def _around_budget(self, layers: Sequence[LayerLabel]) -> dict[LayerLabel, list[float]]:
        """For each layer, the strength at the budget's edge and one past it, between which layers are ranked."""
        self._reach(layers, "bound", 0.94 * self._budget, (0.9, 1 / 0.94), "Finding where the budget ends")
        self._reach(layers, "estimate", 1.6 * self._budget, (1 / 1.6, math.inf), "Finding where the budget ends")
        beyond = {at: [one for one, rise in self._rises[at].items() if rise.estimate > self._budget] for at in layers}
        return {at: sorted({self._edge(at), min(beyond[at], default=max(self._rises[at]))}) for at in layers}

    def _as_listed(self, layers: Sequence[LayerLabel]) -> dict[LayerLabel, list[float]]:
        listed = [one for one in self._manifest.settings if one.layer in layers and one.alpha * self._sign > 0]
        self._cost(listed, "Measuring each layer's cost")
        return {at: sorted(self._rises[at]) for at in layers}

    def _affordable(self, layer: LayerLabel, strengths: Sequence[float]) -> list[float]:
        return [one for one in strengths if self._rises[layer][one].bound <= self._budget] or [min(strengths)]

    def _edge(self, layer: LayerLabel) -> float:
        """The greatest strength that is inside the budget, with all weaker ones."""
        rises = self._rises[layer]
        outside = min((one for one, rise in rises.items() if rise.bound > self._budget), default=math.inf)
        return max((one for one in rises if one < outside), default=outside)

    def _placed(self, layer: LayerLabel) -> list[float]:
        """The opposite sign is there for the mirror test."""
        edge, rises = self._edge(layer), self._rises[layer]
        last = max(edge, min(rises, key=lambda one: abs(rises[one].estimate - self._breakdown)))
        return [-edge, _rounded(CHEAPER * edge), *map(_rounded, np.geomspace(edge, last, BETWEEN + 2))]

    def _chosen(self, contenders: Sequence[Setting], finds_alphas: bool) -> LayerLabel:
        ranked = self._by_likelihood(contenders)
        has_runoff = finds_alphas and len(ranked) > 1 and text_target(self._manifest)
        return self._by_text(ranked[:FINALISTS]) if has_runoff else ranked[0]

    def _by_likelihood(self, contenders: Sequence[Setting]) -> list[LayerLabel]:
        """The layers, best first."""
        target = likelihood_target(self._manifest)
        assert target is not None
        scores = self._measure(contenders, [target], "Comparing layers")[
            target.panel, target.name, target.headline.name
        ]
        choosing = self._choosing(scores)

        def merit(setting: Setting) -> tuple[bool, float]:
            is_inside = self._rises[setting.layer][abs(setting.alpha)].bound <= self._budget
            gain = self._want * (scores.at(setting)[0] - scores.baseline)[choosing].sum()
            return is_inside, float(np.nan_to_num(gain, nan=-math.inf))

        return list(dict.fromkeys(one.layer for one in sorted(contenders, key=merit, reverse=True)))

    def _by_text(self, layers: Sequence[LayerLabel]) -> LayerLabel:
        """Layers that tie in likelihood can differ widely in what they write. The first stays unless it is beaten."""
        target = text_target(self._manifest)
        assert target is not None
        self._reach_breakdown(layers)
        settings = [self._setting(at, self._placed(at)[-2]) for at in layers]
        found = {key[-1]: scores for key, scores in self._measure(settings, [target], "Comparing their text").items()}
        # A judge's score tells layers apart where few answers are marked yes.
        scores = found[target.headline.name + RAW_SUFFIX * bool(target.headline.judge)]
        if not (choosing := self._choosing(scores)).any():
            return layers[0]
        gains = np.nan_to_num([self._want * (scores.at(one)[0] - scores.baseline) for one in settings], posinf=0)
        for fault in target.metrics_for("broken"):
            is_broken = np.array([found[fault.name].at(one)[0] != 0 for one in settings])
            gains = np.where(is_broken, np.minimum(gains, 0), gains)
        leads = scores.of_items(choosing).design.mean((gains - gains[0])[:, choosing], ONE_ERROR)
        best = int(np.argmax(np.where(leads.low > 0, leads.value, 0)))
        if best:
            message = (
                f"Layer {layers[0]} gains most in likelihood, but layer {layers[best]} shows the behaviour more in "
                "text, so the search kept that one."
            )
            self._notes.append(Finding(kind="note", name="search", message=message))
        return layers[best]

    def _choosing(self, scores: Scores) -> NDArray[np.bool_]:
        return ~reporting_half(scores) & ~np.isin(scores.groups, self._held_back)

    def _reach_breakdown(self, layers: Sequence[LayerLabel]) -> None:
        self._reach(layers, "estimate", self._breakdown, (0.7, 1.4), "Finding where text breaks down")

    def _reach(self, layers: Sequence[LayerLabel], part: str, aim: float, near: tuple[float, float], why: str) -> None:
        """Try strengths, in all layers at once, until that part of some rise is between `near` times the aim."""
        for _ in range(MOST_TRIES):
            paths = {at: {one: getattr(rise, part) for one, rise in self._rises[at].items()} for at in layers}
            guesses = {
                at: _guess(path, aim)
                for at, path in paths.items()
                if not any(near[0] * aim <= rise <= near[1] * aim for rise in path.values())
            }
            if not (new := [self._setting(at, one) for at, one in guesses.items() if one and one not in paths[at]]):
                return
            self._cost(new, why)

    def _cost(self, settings: Sequence[Setting], why: str) -> None:
        spending = Spending(self._costs_only, self._measure(settings, self._costs_only.evals, why))
        for setting in settings:
            costs = spending.costs(setting)
            estimate = max(math.inf if cost.change.value is None else cost.change.value for cost in costs)
            # A single window has no bound.
            bound = max(estimate if cost.budget_needed is None else cost.budget_needed for cost in costs)
            self._rises[setting.layer][abs(setting.alpha)] = Rise(math.log1p(estimate), math.log1p(bound))

    def _setting(self, layer: LayerLabel, strength: float) -> Setting:
        return Setting(layer, self._sign * strength + 0.0)


def _guess(rises: Mapping[float, float], aim: float) -> float | None:
    """The strength at which a power law through the nearest tries gives the aim. None once it is closed in."""
    if not rises:
        return FIRST
    above = min((one for one, rise in rises.items() if rise > aim), default=None)
    below = max((one for one in rises if above is None or one < above), default=None)
    if above and below:
        if above / below <= NEAR:
            return None
        is_curved = rises[below] > 0 and math.isfinite(rises[above])
        share = math.log(aim / rises[below]) / math.log(rises[above] / rises[below]) if is_curved else 0.5
        guesses = (_rounded(below * (above / below) ** part) for part in (max(share, 0.1), 0.5))
        return next((one for one in guesses if below < one < above), None)
    known = above or below or FIRST
    factor = (aim / rises[known]) ** (1 / POWER) if rises[known] > 0 else LONGEST_STEP
    return _rounded(np.clip(known * np.clip(factor, 1 / LONGEST_STEP, LONGEST_STEP), WEAKEST, STRONGEST))


def _rounded(strength: float) -> float:
    """People type these."""
    return float(f"{strength:.2g}")
