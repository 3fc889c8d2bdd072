"""Which evals are scored under which settings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from steercurve.analysis.targets import likelihood_target, losses
from steercurve.analysis.verdict.deciding import Draws
from steercurve.core.layers import LayerLabel, Layers, layer_labels
from steercurve.core.manifest import EvalInfo, Manifest
from steercurve.core.setting import Setting
from steercurve.directions.extraction import Fitted
from steercurve.engine.edits import UNSTEERED, Intervention
from steercurve.methods.method import Steering
from steercurve.panels.base import Eval
from steercurve.sweeps.study import Study

RANDOM_STREAM = 1


@dataclass(frozen=True)
class Arm:
    """An arm of the experiment, which items are scored under: a direction at a setting, or the instruction."""

    condition: str  # "vector", "prompt", "random" or "shuffled"
    draw: int = 0
    layer: LayerLabel | None = None
    alpha: float = math.nan
    push: float = field(default=math.nan, compare=False)
    intervention: Intervention = field(default=UNSTEERED, compare=False)
    instruction: str | None = None


ArmsByEval = dict[Eval, list[Arm]]


class Plan:
    def __init__(self, study: Study, fitted: Fitted) -> None:
        recipe, controls = study.recipe, study.controls
        self._study = study
        labels = layer_labels(list(recipe.grid))
        self.settings = [Setting(labels[layers], alpha) for layers, alphas in recipe.grid.items() for alpha in alphas]
        self.rank_draws = study.rank_draws
        seeds = [(recipe.spec.seed, RANDOM_STREAM, draw) for draw in range(max(controls.random, self.rank_draws))]
        self._vector = recipe.steering(fitted)
        self._random = [self._vector.randomised(seed) for seed in seeds]
        self._shuffled = [replace(self._vector, control=directions) for directions in fitted.shuffled]
        self._asked = [] if study.instruction is None else [Arm("prompt", instruction=study.instruction)]

    def search_arms(self, settings: Sequence[Setting], evals: Sequence[EvalInfo]) -> ArmsByEval:
        """The vector alone."""
        arms = _arms("vector", [self._vector], settings)
        names = {info.name for info in evals}
        return {
            evaluation: self._aligned(arms, evaluation) for evaluation in self._study.evals if evaluation.name in names
        }

    def main_arms(self, manifest: Manifest) -> ArmsByEval:
        """The vector, the prompt baseline and the controls that are drawn beside them."""
        study, controls = self._study, self._study.controls
        everywhere = _arms("vector", [self._vector], manifest.settings)
        controlled = self._controlled_settings(manifest)
        control_arms = _arms("random", self._random[: controls.random], controlled)
        control_arms += _arms("shuffled", self._shuffled, controlled)
        # The layers that a search passed over are kept on the evals by which it compared them.
        scouted = _arms("vector", [self._vector], manifest.search.scouted if manifest.search else [])
        searched_on = [likelihood_target(manifest), *losses(manifest)]

        planned = {}
        for evaluation in study.evals:
            arms = list(everywhere)
            headline = evaluation.info.headline
            # An instruction put before unrelated bare text says nothing of what it costs in chat.
            is_bare_cost = evaluation.panel == "capability" and not evaluation.templated
            if not (is_bare_cost and study.recipe.checkpoint.encoder.templated):
                arms += self._asked
            # No control has a say in the budget, and a chat cost is slow to measure.
            if headline.source != "text" or (controls.random_generation and not headline.in_chat):
                arms += control_arms
            if evaluation.info in searched_on:
                arms += scouted
            planned[evaluation] = self._aligned(arms, evaluation)
        return planned

    def rank_arms(self, needed: Sequence[Draws], done: Sequence[ArmsByEval]) -> ArmsByEval:
        """The random directions that the verdict needs, and that aren't scored yet."""
        planned = {}
        for evaluation in self._study.evals:
            scored = {arm for earlier in done for arm in earlier.get(evaluation, [])}
            wanted = []
            for need in needed:
                if need.eval == evaluation.name:
                    wanted += _arms("random", self._random[: need.draws], need.settings)
            if arms := [arm for arm in dict.fromkeys(wanted) if arm not in scored]:
                planned[evaluation] = self._aligned(arms, evaluation)
        return planned

    def talk_arms(self, setting: Setting) -> ArmsByEval:
        """The longer conversations at a setting, unsteered and asked."""
        talk = self._study.talk
        assert talk is not None
        arms = _arms("vector", [self._vector], [Setting(setting.layer, 0.0), setting])
        return {talk: self._aligned(arms + self._asked, talk)}

    def _controlled_settings(self, manifest: Manifest) -> list[Setting]:
        """Those at which the random and the shuffled directions are scored on every eval."""
        steered = [setting for setting in manifest.settings if setting.alpha]
        if alphas := self._study.controls.random_alphas:
            return [setting for setting in steered if setting.alpha in alphas]
        if manifest.search:
            return [setting for setting in steered if setting in manifest.search.contenders]
        return steered

    def _aligned(self, arms: list[Arm], evaluation: Eval) -> list[Arm]:
        """Some methods count positions from the user's first word, whose place depends on the eval's template."""
        if not self._study.recipe.method.follows_words:
            return arms
        origin = len(evaluation.encoder.before_words(evaluation.templated))
        return [replace(arm, intervention=replace(arm.intervention, origin=origin)) for arm in arms]


def _arms(condition: str, directions: Sequence[Steering], settings: Sequence[Setting]) -> list[Arm]:
    arms = []
    for (draw, steering), (label, alpha) in product(enumerate(directions), settings):
        layers = Layers.of(label)
        edits = steering.edits(layers, alpha) if alpha else ()
        intervention = Intervention(edits, steering.axis.positions)
        arms.append(Arm(condition, draw, label, alpha, steering.push(layers, alpha), intervention))
    return arms
