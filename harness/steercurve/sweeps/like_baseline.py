"""`--like`: a sweep at a baseline's settings and on the answers that it made, so that the two can be compared."""

from collections import defaultdict
from dataclasses import replace

from steercurve.core.errors import InputError
from steercurve.core.layers import Layers
from steercurve.core.manifest import Manifest
from steercurve.methods.method import Recipe


def like_baseline(recipe: Recipe, baseline: Manifest) -> Recipe:
    axis = recipe.axis
    for key, own, theirs in (
        ("method", recipe.method.name, baseline.method),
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
    return recipe
