"""`bake`: a spec's direction, projected out of the weights, as a LoRA adapter."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from steercurve.core.errors import InputError
from steercurve.engine.engine import Engine
from steercurve.engine.model import evaluating
from steercurve.formats.lora import Edit, adapter_folder, project_out
from steercurve.methods import prepare
from steercurve.methods.weight_edit import WeightEdit
from steercurve.spec.loading import SpecLike, load_spec


def bake(
    spec: SpecLike,
    out: str | Path | None = None,
    *,
    layer: int | None = None,
    strength: float = 1.0,
    model: Any = None,
    tokenizer: Any = None,
    overwrite: bool = False,
) -> Edit:
    """Project the direction of one layer out of every block's attention output and MLP output weights.

    The edit is what a sweep with `method: weights` scores at alpha `strength`. It is saved in `out` if that is given.
    """
    if not strength or not math.isfinite(strength):
        raise InputError(f"a strength of {strength:g} gives no usable edit; give a finite number other than 0")
    folder = None if out is None else adapter_folder(out, overwrite)
    checked = load_spec(spec)
    if layer is not None:
        checked = checked.model_copy(update={"layers": [layer], "alphas": None, "alpha_unit": None})
    with evaluating(model):
        recipe = prepare(checked, model, tokenizer, needs_target=False)
        if not recipe.method.has_one_direction:
            raise InputError(f"the method '{recipe.method.name}' has no single direction to bake; use 'weights'")
        if len(recipe.blocks) > 1:
            raise InputError(f"the spec has {len(recipe.blocks)} layers, and one direction is baked; name its --layer")
        recipe = replace(recipe, method=WeightEdit(**recipe.method.model_dump(include={"spare_sinks"})))
        checkpoint = recipe.checkpoint
        steering = recipe.steering(recipe.fit(Engine(checkpoint.model)))
        anatomy, sites = steering.anatomy, steering.anatomy.projections()
    unit, path = steering.directions[recipe.blocks[0]], checkpoint.model.blocks_path
    edit = Edit.from_deltas(
        project_out(f"{path}.{site.block}.{site.module}", anatomy.weight(site), unit, strength) for site in sites
    )
    if folder is not None:
        transposed = anatomy.is_transposed(sites[0])
        edit.save(folder, base_model=checkpoint.spec.name, transposed=transposed, overwrite=overwrite)
    return edit
