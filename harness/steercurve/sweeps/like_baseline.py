"""`--like`: a sweep at a baseline's settings and on the answers that it made, so that the two can be compared."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from steercurve.core.errors import InputError
from steercurve.core.layers import Layers
from steercurve.core.manifest import Manifest
from steercurve.core.vector import SteeringVector
from steercurve.directions.extraction import Fitted, no_gate
from steercurve.methods.method import Recipe
from steercurve.sweeps.training import NO_GATE, trained_on


class Baseline(NamedTuple):
    manifest: Manifest
    vector: SteeringVector
    retrains: bool  # whether a trained vector is trained anew, and not reused


def like_baseline(recipe: Recipe, like: Baseline) -> Recipe:
    axis, baseline = recipe.axis, like.manifest
    for key, own, theirs in (
        ("method", recipe.method.name, baseline.method),
        ("the vector", _kind(recipe.source.training is not None), _kind(baseline.vector.is_trained)),
        ("alpha_unit", axis.unit, baseline.alpha_unit),
        ("want", axis.want, baseline.want),
        ("the model's depth", recipe.checkpoint.depth, baseline.model.blocks),
    ):
        if own != theirs:
            raise InputError(f"--like: {key} is {own} here and {theirs} in the baseline; use the baseline's sweep file")
    grid = defaultdict(list)
    for layer, alpha in baseline.compared:
        grid[Layers.of(layer)].append(alpha)
    recipe = replace(recipe, source=recipe.source.answered(baseline.answers), grid=dict(grid))
    if recipe.unanswered:
        raise InputError(
            f"--like: the baseline has no answers under '{recipe.unanswered[0].name}' to these questions; "
            "use the baseline's sweep file, or leave --like out"
        )
    for instruction in recipe.source.instructions:
        if list(instruction.answers or ()) != baseline.answers.get(instruction.key):
            raise InputError("--like: the sweep file's 'answers' are not the baseline's; remove that key, or --like")
    recipe.method.check(recipe)
    return _with_its_vector(recipe, like) if baseline.vector.is_trained and not like.retrains else recipe


def _kind(is_trained: bool) -> str:
    return "trained" if is_trained else "not trained"


def _with_its_vector(recipe: Recipe, like: Baseline) -> Recipe:
    """The vector that is deployed is the one to check."""
    info, width = like.manifest.vector, recipe.checkpoint.width
    if info.trained_on != trained_on(recipe):
        raise InputError(
            "--like: the baseline's vector was trained on other answers, or with other steps, positions, seed or "
            "budget; use the baseline's sweep file, or add --retrain"
        )
    if like.vector.width != width:
        raise InputError(f"--like: the baseline's vector has width {like.vector.width}, not {width}; add --retrain")
    return replace(recipe, source=recipe.source.trained(Fitted(like.vector, info, [no_gate(NO_GATE)])))
