"""Which evals are scored under which settings."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from steercurve.engine.edits import UNSTEERED, Intervention
from steercurve.manifest import LayerLabel
from steercurve.methods.method import Fitted, Steering
from steercurve.panels.base import Eval
from steercurve.sweeps.study import Study
from steercurve.vectors.placing import Layers, layer_labels

RANDOM_STREAM = 1


@dataclass(frozen=True)
class Setting:
    condition: str
    draw: int = 0
    layer: LayerLabel | None = None
    alpha: float = math.nan
    push: float = math.nan
    intervention: Intervention = UNSTEERED
    instruction: str | None = None


@dataclass(frozen=True)
class Task:
    eval: Eval
    settings: Sequence[Setting]
    headline_only: bool = False


class Plan:
    def __init__(self, study: Study, fitted: Fitted) -> None:
        self._study, self._true = study, study.recipe.steering(fitted)
        self._shuffled = [replace(self._true, control=directions) for directions in fitted.shuffled]
        self.labels = layer_labels(study.recipe.layers)
        controls = study.controls
        self.rank_draws = max(controls.rank_draws, controls.random) if controls.random and study.target else 0
        seeds = [(study.recipe.spec.seed, RANDOM_STREAM, draw) for draw in range(max(controls.random, self.rank_draws))]
        self._random = [self._true.randomised(seed) for seed in seeds]
        self._band_alphas = [
            a for a in study.recipe.axis.alphas if a and a in (controls.random_alphas or study.recipe.axis.alphas)
        ]

    def main_tasks(self) -> list[Task]:
        """The vector, the prompt baseline and the controls that are drawn beside them."""
        study, controls = self._study, self._study.controls
        everywhere = self._settings("vector", [self._true], self._grid(study.recipe.axis.alphas))
        if study.instruction is not None:
            everywhere.append(Setting("prompt", instruction=study.instruction))
        band = self._settings("random", self._random[: controls.random], self._grid(self._band_alphas))
        band += self._settings("shuffled", self._shuffled, self._grid(self._band_alphas))
        with_band = [one for one in study.evals if controls.random_generation or one.kind != "generate"]
        return [self._task(one, everywhere + (band if one in with_band else [])) for one in study.evals]

    def rank_tasks(self, contested: Iterable[tuple[LayerLabel, float]], done: Sequence[Task]) -> list[Task]:
        """The rank test's draws on the target, at the settings that the vector could choose from."""
        target = self._study.target
        if target is None:
            return []
        layers_of = {label: layers for layers, label in self.labels.items()}
        grid = [(layers_of[label], alpha) for label, alpha in contested]
        scored = {_identity(setting) for task in done if task.eval is target for setting in task.settings}
        settings = self._settings("random", self._random[: self.rank_draws], grid)
        return [self._task(target, [one for one in settings if _identity(one) not in scored], headline_only=True)]

    def likely_contested(self) -> list[tuple[LayerLabel, float]]:
        """A guess, for the time remaining: the weaker half of the alphas in the wanted direction."""
        sign = self._study.recipe.axis.effect * (1 if self._study.recipe.axis.want == "more" else -1)
        wanted = sorted((alpha for alpha in self._study.recipe.axis.alphas if alpha * sign > 0), key=abs)
        return [(label, alpha) for label in self.labels.values() for alpha in wanted[: (len(wanted) + 1) // 2]]

    def _task(self, one: Eval, settings: list[Setting], headline_only: bool = False) -> Task:
        if self._study.recipe.method.follows_words:
            origin = len(one.encoder.before_words(one.templated))
            settings = [replace(each, intervention=replace(each.intervention, origin=origin)) for each in settings]
        return Task(one, settings, headline_only)

    def _grid(self, alphas: Sequence[float]) -> list[tuple[Layers, float]]:
        return [(layers, alpha) for layers in self._study.recipe.layers for alpha in alphas]

    def _settings(self, condition: str, methods: Sequence[Steering], grid: list[tuple[Layers, float]]) -> list[Setting]:
        return [
            Setting(
                condition,
                draw,
                self.labels[layers],
                alpha,
                method.push(layers, alpha),
                Intervention(method.edits(layers, alpha), self._study.recipe.axis.positions) if alpha else UNSTEERED,
            )
            for draw, method in enumerate(methods)
            for layers, alpha in grid
        ]


def _identity(setting: Setting) -> tuple[object, ...]:
    return setting.condition, setting.draw, setting.layer, setting.alpha
