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
    """One thing that items are scored under: a direction at a setting, or the instruction."""

    condition: str
    draw: int = 0
    layer: LayerLabel | None = None
    alpha: float = math.nan
    push: float = field(default=math.nan, compare=False)
    intervention: Intervention = field(default=UNSTEERED, compare=False)
    instruction: str | None = None


@dataclass(frozen=True)
class Task:
    eval: Eval
    arms: Sequence[Arm]
    headline_only: bool = False


class Plan:
    def __init__(self, study: Study, fitted: Fitted) -> None:
        recipe, controls = study.recipe, study.controls
        self._study, self._true = study, recipe.steering(fitted)
        labels = layer_labels(list(recipe.grid))
        self.settings = [Setting(labels[layers], alpha) for layers, alphas in recipe.grid.items() for alpha in alphas]
        self.rank_draws = max(controls.rank_draws, controls.random) if controls.random and study.target else 0
        seeds = [(recipe.spec.seed, RANDOM_STREAM, draw) for draw in range(max(controls.random, self.rank_draws))]
        self._random = [self._true.randomised(seed) for seed in seeds]
        self._shuffled = [replace(self._true, control=directions) for directions in fitted.shuffled]

    def vector_tasks(self, settings: Sequence[Setting], evals: Sequence[EvalInfo]) -> list[Task]:
        arms, names = self._arms("vector", [self._true], settings), {info.name for info in evals}
        return [self._task(one, arms) for one in self._study.evals if one.name in names]

    def main_tasks(self, manifest: Manifest) -> list[Task]:
        """The vector, the prompt baseline and the controls that are drawn beside them."""
        study, controls, search = self._study, self._study.controls, manifest.search
        everywhere = self._arms("vector", [self._true], manifest.settings)
        if study.instruction is not None:
            everywhere.append(Arm("prompt", instruction=study.instruction))
        banded = [
            one for one in manifest.settings if one.alpha and one.alpha in (controls.random_alphas or [one.alpha])
        ]
        if search and not controls.random_alphas:
            banded = [one for one in banded if one in search.contenders]
        band = self._arms("random", self._random[: controls.random], banded)
        band += self._arms("shuffled", self._shuffled, banded)
        scouted = self._arms("vector", [self._true], search.scouted if search else [])
        tasks, scouts = [], [likelihood_target(manifest), *losses(manifest)]
        for one in study.evals:
            has_band = controls.random_generation or one.info.headline.source != "text"
            tasks.append(self._task(one, everywhere + band * has_band + scouted * (one.info in scouts)))
        return tasks

    def rank_tasks(self, needed: Sequence[Draws], done: Sequence[Task]) -> list[Task]:
        """The random directions that the verdict needs, and that aren't scored yet."""
        tasks = []
        for scoring in self._study.evals:
            scored = {arm for task in done if task.eval is scoring for arm in task.arms}
            own = (one for one in needed if one.eval == scoring.name)
            wanted = [arm for one in own for arm in self._arms("random", self._random[: one.draws], one.settings)]
            if arms := list(dict.fromkeys(arm for arm in wanted if arm not in scored)):
                tasks.append(self._task(scoring, arms, headline_only=True))
        return tasks

    def _task(self, one: Eval, arms: list[Arm], headline_only: bool = False) -> Task:
        if self._study.recipe.method.follows_words:
            origin = len(one.encoder.before_words(one.templated))
            arms = [replace(arm, intervention=replace(arm.intervention, origin=origin)) for arm in arms]
        return Task(one, arms, headline_only)

    def _arms(self, condition: str, directions: Sequence[Steering], settings: Sequence[Setting]) -> list[Arm]:
        arms = []
        for (draw, steering), (layer, alpha) in product(enumerate(directions), settings):
            edits = steering.edits(Layers.of(layer), alpha) if alpha else ()
            intervention = Intervention(edits, steering.axis.positions)
            arms.append(Arm(condition, draw, layer, alpha, steering.push(Layers.of(layer), alpha), intervention))
        return arms
