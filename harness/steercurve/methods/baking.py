"""`bake`: a spec's direction, projected out of the weights, as a LoRA adapter."""

import math
from pathlib import Path
from typing import Any

from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.engine import Engine
from steercurve.engine.model import evaluating
from steercurve.errors import InputError
from steercurve.methods.anatomy import Anatomy
from steercurve.methods.checking import OWN_DIRECTIONS, check_fit
from steercurve.methods.directions import find_directions
from steercurve.spec_file import SpecLike, load_spec
from steercurve.vectors.construction import Construction
from steercurve.vectors.placing import layer_groups
from steercurve.vectors.weights import Edit, adapter_folder, project_out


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
    checked = load_spec(spec)
    if checked.method.name in OWN_DIRECTIONS:
        raise InputError(f"the method '{checked.method.name}' has no single direction to bake; use 'method: weights'")
    if not strength or not math.isfinite(strength):
        raise InputError(f"a strength of {strength:g} gives no usable edit; give a finite number other than 0")
    folder = None if out is None else adapter_folder(out, overwrite)
    construction = Construction.of(checked, needs_target=False)
    checkpoint = Checkpoint(checked.model, checked.folder, model, tokenizer)
    with evaluating(model):
        depth = checkpoint.depth
        groups = construction.layers(checked, depth) if layer is None else layer_groups([layer], depth)
        if len(blocks := sorted(set().union(*groups))) > 1:
            raise InputError(f"the spec has {len(blocks)} layers, and one direction is baked; name its --layer")
        check_fit(checked, construction, blocks, checkpoint)
        anatomy = Anatomy(checkpoint.model)
        sites = anatomy.projections()
        vector = find_directions(checked, construction, blocks, checkpoint, Engine(checkpoint.model)).vector
    unit, path = vector.directions[blocks[0]], checkpoint.model.blocks_path
    edit = Edit.from_deltas(
        project_out(f"{path}.{site.block}.{site.module}", anatomy.weight(site), unit, strength) for site in sites
    )
    if folder is not None:
        transposed = anatomy.is_transposed(sites[0])
        edit.save(folder, base_model=checkpoint.spec.name, transposed=transposed, overwrite=overwrite)
    return edit
