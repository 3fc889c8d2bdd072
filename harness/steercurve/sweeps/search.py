"""`alphas: auto` and `layers: auto`. Alphas are found from cost alone, and the layer from the choosing half."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from steercurve.analysis.scores import MetricKey, Scores
from steercurve.analysis.targets import chat_costs, likelihood_target, losses, text_target
from steercurve.analysis.verdict.budget import Spending
from steercurve.analysis.verdict.gains import reporting_half
from steercurve.core.layers import LayerLabel, Layers
from steercurve.core.manifest import EvalInfo, Finding, Manifest, Search
from steercurve.core.metric import RAW_SUFFIX
from steercurve.core.setting import Setting
from steercurve.stats.intervals import ROUNDING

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
EDGE_AIM, PAST_AIM = 0.94, 1.6  # shares of the perplexity budget: just inside it, and safely past it
CHAT_AIM, CHAT_NEAR = 0.75, 0.5  # shares of the chat budget: what a weaker alpha aims to spend, and what will do
CHAT_TRIES = 2  # weaker alphas at one layer. Each answers every question, and is one more chance to pass by luck

Measure = Callable[[Sequence[Setting], Sequence[EvalInfo], str], Mapping[MetricKey, Scores]]


class Rise(NamedTuple):
    estimate: float
    bound: float  # one-sided, as the budget judges it


class ChosenSettings(NamedTuple):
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
        self._runoff_note: list[Finding] = []  # of the last comparison in text
        self._manifest, self._measure = manifest, measure
        self._sign = manifest.wanted_sign  # of the alphas that give what is wanted
        self._want = 1 if manifest.want == "more" else -1
        self._costs_only = manifest.model_copy(update={"evals": losses(manifest)})
        self._budget = math.log1p(manifest.budget.perplexity)
        self._rises: dict[LayerLabel, dict[float, Rise]] = {layer: {} for layer in manifest.layers}  # by strength
        self._chat_only = manifest.model_copy(update={"evals": chat_costs(manifest)})
        self._chat_edges: dict[LayerLabel, float] = {}  # the greatest strength that chat allows, where it was measured

    def run(self, finds_alphas: bool, chooses_layer: bool) -> ChosenSettings:
        """The manifest's settings are the proposal."""
        layers = self._stable_layers() if chooses_layer else self._manifest.layers
        tried = self._around_budget(layers) if finds_alphas else self._as_listed(layers)
        contenders = []
        for layer in layers:
            if finds_alphas and not chooses_layer:
                tried[layer] += self._limit_by_chat(layer, [], finds_alphas)
            contenders += self._settings(layer, self._affordable(layer, tried[layer]))
        kept = layers
        if chooses_layer:
            best, contenders = self._best_in_chat(contenders, finds_alphas)
            kept = [best]
        if finds_alphas:
            self._reach_breakdown(kept)

        settings, scouted = [], []
        for layer in layers:
            if layer not in kept:
                contending = [abs(alpha) for at, alpha in contenders if at == layer]
                scouted += self._settings(layer, sorted({0, *tried[layer], *contending}))
            elif finds_alphas:
                settings += sorted(set(self._settings(layer, [0, *self._final_strengths(layer)])))
            else:
                settings += [setting for setting in self._manifest.settings if setting.layer == layer]
        return ChosenSettings(settings, Search(contenders=contenders, scouted=scouted), self._notes + self._runoff_note)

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
        why = "Finding where the budget ends"
        self._reach(layers, "bound", EDGE_AIM * self._budget, near=(0.9, 1 / EDGE_AIM), why=why)
        self._reach(layers, "estimate", PAST_AIM * self._budget, near=(1 / PAST_AIM, math.inf), why=why)
        tried = {}
        for layer in layers:
            rises = self._rises[layer]
            beyond = [strength for strength, rise in rises.items() if rise.estimate > self._budget]
            tried[layer] = sorted({self._edge(layer), min(beyond, default=max(rises))})
        return tried

    def _as_listed(self, layers: Sequence[LayerLabel]) -> dict[LayerLabel, list[float]]:
        wanted = [setting for setting in self._manifest.settings if setting.alpha * self._sign > 0]
        self._measure_cost([setting for setting in wanted if setting.layer in layers], "Measuring each layer's cost")
        return {layer: sorted(self._rises[layer]) for layer in layers}

    def _is_affordable(self, layer: LayerLabel, strength: float) -> bool:
        return self._rises[layer][strength].bound <= self._budget and strength <= self._chat_edges.get(layer, math.inf)

    def _affordable(self, layer: LayerLabel, strengths: Sequence[float]) -> list[float]:
        """Or else the weakest, so that every layer has a contender."""
        return [strength for strength in strengths if self._is_affordable(layer, strength)] or [min(strengths)]

    def _edge(self, layer: LayerLabel) -> float:
        """The greatest strength that is inside the budget, with all weaker ones."""
        rises = self._rises[layer]
        outside = min((strength for strength in rises if not self._is_affordable(layer, strength)), default=math.inf)
        return max((strength for strength in rises if strength < outside), default=outside)

    def _final_strengths(self, layer: LayerLabel) -> list[float]:
        """From inside the budget to the breakdown. The opposite sign is there for the mirror test."""
        edge, rises = self._edge(layer), self._rises[layer]
        breakdown = min(rises, key=lambda strength: abs(rises[strength].estimate - self._breakdown))
        rising = np.geomspace(edge, max(edge, breakdown), BETWEEN + 2)
        return [-edge, _rounded(CHEAPER * edge), *map(_rounded, rising)]

    def _best_in_chat(self, contenders: list[Setting], finds_alphas: bool) -> tuple[LayerLabel, list[Setting]]:
        """The best layer, and all that contended. Chat is slow to measure, so it waits until a layer leads."""
        pool = contenders
        while (best := self._best_layer(pool, finds_alphas)) not in self._chat_edges and self._chat_only.evals:
            strengths = [abs(alpha) for layer, alpha in contenders if layer == best]
            contenders = pool = contenders + self._settings(best, self._limit_by_chat(best, strengths, finds_alphas))
            if len(self._chat_edges) == FINALISTS:
                pool = [setting for setting in contenders if setting.layer in self._chat_edges]
        return best, contenders

    def _limit_by_chat(self, layer: LayerLabel, listed: Sequence[float], finds_alphas: bool) -> list[float]:
        """Find the layer's edge in chat. Returns it, if it is a new strength to compare the layer at."""
        if not self._chat_only.evals:
            return []
        first = [self._edge(layer)] if finds_alphas else listed
        spent = self._measure_chat(layer, first)
        for _ in range(CHAT_TRIES if finds_alphas and spent[first[0]] > 1 else 0):
            guess = _guess(spent, CHAT_AIM)
            if guess is None or guess in spent or any(CHAT_NEAR <= share <= 1 for share in spent.values()):
                break
            self._measure_cost([self._setting(layer, guess)], "Finding where the budget ends")
            spent |= self._measure_chat(layer, [guess])
        outside = min((strength for strength, share in spent.items() if share > 1), default=math.inf)
        self._chat_edges[layer] = max((strength for strength in spent if strength < outside), default=0)
        if outside < math.inf:
            message = f"At layer {layer}, alpha {self._sign * outside:+g} costs more in chat than the budget allows."
            self._notes.append(Finding(kind="note", name="search", message=message))
        return [edge] if finds_alphas and (edge := self._edge(layer)) not in first else []

    def _measure_chat(self, layer: LayerLabel, strengths: Sequence[float]) -> dict[float, float]:
        """By strength, the share of the chat budget that it spends."""
        settings = self._settings(layer, strengths)
        spending = Spending(self._chat_only, self._measure(settings, self._chat_only.evals, "Measuring the chat cost"))
        budget = max(self._manifest.budget.chat, ROUNDING)
        return {
            abs(setting.alpha): max((cost.budget_needed or 0 for cost in spending.costs(setting)), default=0) / budget
            for setting in settings
        }

    def _best_layer(self, contenders: Sequence[Setting], finds_alphas: bool) -> LayerLabel:
        ranked = self._by_likelihood(contenders)
        ranked = [layer for layer in ranked if self._chat_edges.get(layer) != 0] or ranked
        self._runoff_note = []
        has_runoff = finds_alphas and len(ranked) > 1 and text_target(self._manifest)
        return self._by_text(ranked[:FINALISTS]) if has_runoff else ranked[0]

    def _by_likelihood(self, contenders: Sequence[Setting]) -> list[LayerLabel]:
        """The layers, best first."""
        target = likelihood_target(self._manifest)
        assert target is not None
        measured = self._measure(contenders, [target], "Comparing layers")
        scores = measured[target.panel, target.name, target.headline.name]
        choosing = self._choosing(scores)

        def merit(setting: Setting) -> tuple[bool, float]:
            is_inside = self._is_affordable(setting.layer, abs(setting.alpha))
            gain = self._want * (scores.at(setting)[0] - scores.baseline)[choosing].sum()
            return is_inside, float(np.nan_to_num(gain, nan=-math.inf))

        ranked = sorted(contenders, key=merit, reverse=True)
        return list(dict.fromkeys(setting.layer for setting in ranked))

    def _by_text(self, layers: Sequence[LayerLabel]) -> LayerLabel:
        """Layers that tie in likelihood can differ widely in what they write. The first stays unless it is beaten."""
        target = text_target(self._manifest)
        assert target is not None
        self._reach_breakdown(layers)
        settings = [self._setting(layer, self._final_strengths(layer)[-2]) for layer in layers]
        measured = self._measure(settings, [target], "Comparing their text")
        by_metric = {metric: scores for (_, _, metric), scores in measured.items()}
        # A judge's score tells layers apart where few answers are marked yes.
        scores = by_metric[target.headline.name + RAW_SUFFIX if target.headline.judge else target.headline.name]
        choosing = self._choosing(scores)
        if not choosing.any():
            return layers[0]
        changes = [scores.at(setting)[0] - scores.baseline for setting in settings]
        gains = np.nan_to_num(self._want * np.array(changes), posinf=0)  # [layers, items]
        for fault in target.metrics_for("broken"):
            is_broken = np.array([by_metric[fault.name].at(setting)[0] != 0 for setting in settings])
            gains = np.where(is_broken, np.minimum(gains, 0), gains)
        leads = scores.of_items(choosing).design.mean((gains - gains[0])[:, choosing], ONE_ERROR)
        best = int(np.argmax(np.where(leads.low > 0, leads.value, 0)))
        if best:
            message = (
                f"Layer {layers[0]} gains most in likelihood, but layer {layers[best]} shows the behaviour more in "
                "text, so the search kept that one."
            )
            self._runoff_note = [Finding(kind="note", name="search", message=message)]
        return layers[best]

    def _choosing(self, scores: Scores) -> NDArray[np.bool_]:
        """[items]: those that may have a say, since no gain is reported on them."""
        return ~reporting_half(scores) & ~np.isin(scores.groups, self._held_back)

    def _reach_breakdown(self, layers: Sequence[LayerLabel]) -> None:
        self._reach(layers, "estimate", self._breakdown, (0.7, 1.4), "Finding where text breaks down")

    def _reach(self, layers: Sequence[LayerLabel], part: str, aim: float, near: tuple[float, float], why: str) -> None:
        """Try strengths, in all layers at once, until that part of some rise is between `near` times the aim."""
        for _ in range(MOST_TRIES):
            untried = []
            for layer in layers:
                rises = {strength: getattr(rise, part) for strength, rise in self._rises[layer].items()}
                if any(near[0] * aim <= rise <= near[1] * aim for rise in rises.values()):
                    continue
                guess = _guess(rises, aim)
                if guess and guess not in rises:
                    untried.append(self._setting(layer, guess))
            if not untried:
                return
            self._measure_cost(untried, why)

    def _measure_cost(self, settings: Sequence[Setting], why: str) -> None:
        spending = Spending(self._costs_only, self._measure(settings, self._costs_only.evals, why))
        for setting in settings:
            costs = spending.costs(setting)
            estimate = max(math.inf if cost.change.value is None else cost.change.value for cost in costs)
            # A single window has no bound.
            bound = max(estimate if cost.budget_needed is None else cost.budget_needed for cost in costs)
            self._rises[setting.layer][abs(setting.alpha)] = Rise(math.log1p(estimate), math.log1p(bound))

    def _setting(self, layer: LayerLabel, strength: float) -> Setting:
        return Setting(layer, self._sign * strength + 0.0)  # the sum turns -0.0 into 0.0

    def _settings(self, layer: LayerLabel, strengths: Sequence[float]) -> list[Setting]:
        return [self._setting(layer, strength) for strength in strengths]


def _guess(rises: Mapping[float, float], aim: float) -> float | None:
    """The strength at which a power law through the nearest tries gives the aim. None once it is closed in."""
    if not rises:
        return FIRST
    above = min((strength for strength, rise in rises.items() if rise > aim), default=None)
    below = max((strength for strength in rises if above is None or strength < above), default=None)
    if above and below:
        if above / below <= NEAR:
            return None
        is_curved = rises[below] > 0 and math.isfinite(rises[above])
        share = math.log(aim / rises[below]) / math.log(rises[above] / rises[below]) if is_curved else 0.5
        guesses = (_rounded(below * (above / below) ** part) for part in (max(share, 0.1), 0.5))
        return next((guess for guess in guesses if below < guess < above), None)
    known = above or below or FIRST
    factor = (aim / rises[known]) ** (1 / POWER) if rises[known] > 0 else LONGEST_STEP
    step = np.clip(factor, 1 / LONGEST_STEP, LONGEST_STEP)
    return _rounded(np.clip(known * step, WEAKEST, STRONGEST))


def _rounded(strength: float) -> float:
    """People type these."""
    return float(f"{strength:.2g}")
