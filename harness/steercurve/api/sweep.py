"""The verbs that fit a spec's vector to a model: `sweep`, `demo`, `extract` and `bake`."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from steercurve.analysis.nightly.comparing import finished_run
from steercurve.analysis.run import AnalysedRun
from steercurve.api.init import DEMO_SPEC
from steercurve.core.errors import InputError
from steercurve.core.files import typed_path
from steercurve.directions.extraction import Fitted
from steercurve.engine.model import evaluating
from steercurve.formats.lora import Edit, adapter_folder, project_out
from steercurve.formats.native import save_vector
from steercurve.methods import build_recipe
from steercurve.methods.method import Recipe
from steercurve.methods.weight_edit import WeightEdit
from steercurve.sources import checked_keys
from steercurve.spec.loading import SpecLike, load_spec
from steercurve.sweeps.answerer import Answerer, Execution
from steercurve.sweeps.folder import claimed
from steercurve.sweeps.instructed_answers import with_answers
from steercurve.sweeps.like_baseline import Baseline
from steercurve.sweeps.run import Run
from steercurve.sweeps.stages import run_sweep
from steercurve.sweeps.store import open_cache
from steercurve.sweeps.study import review_for
from steercurve.sweeps.training import with_training


def sweep(
    spec: SpecLike,
    out: str | Path | None = None,
    *,
    vector: Any = None,
    like: AnalysedRun | str | Path | None = None,
    retrain: bool = False,
    model: Any = None,
    tokenizer: Any = None,
    cache: bool = True,
    overwrite: bool = False,
    plain: bool = False,
    batch_tokens: int | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    quiet: bool = False,
    leaves: Mapping[str, bytes] | None = None,
) -> Run:
    """Score a vector at every layer and alpha of a sweep file (or the same as a mapping), and write `out` if given.

    A loaded `model` with its `tokenizer` takes the place of the one that the spec names, and is left as it was.
    So does a `vector`: a SteeringVector, or an array for the spec's layers. `like` is a run whose settings, and answers
    under an instruction, are repeated with no new search. So is its trained vector, unless you `retrain`.
    `leaves` are files to put in `out`, by name.
    """
    with ExitStack() as stack:
        folder = None if out is None else stack.enter_context(claimed(typed_path(out), spec, overwrite))
        checked = load_spec(spec, {} if vector is None else {"vector": vector})
        execution = Execution(cache, plain, batch_tokens, workers, ray_address, quiet)
        baseline = None
        if like is not None:
            records = finished_run(like).records
            baseline = Baseline(records.manifest, records.vector, retrain)
        stack.enter_context(evaluating(model))
        return run_sweep(checked, model, tokenizer, baseline, folder, leaves or {}, execution)


def demo(out: str | Path | None = None, **options: Any) -> Run:
    """Run the built-in study of casual speech, and leave its sweep file in `out`. `options` are those of `sweep`."""
    return sweep(DEMO_SPEC, out, leaves={"sweep.yaml": DEMO_SPEC.read_bytes()}, **options)


def extract(
    spec: SpecLike, out: str | Path | None = None, *, model: Any = None, tokenizer: Any = None, overwrite: bool = False
) -> Fitted:
    """Build the vector that a sweep of `spec` would use, and save it as `out` if given.

    The result has the `vector`, and in `info` its stability gates and the audit of its pairs.
    """
    checked, path = load_spec(spec), None if out is None else typed_path(out)
    if path is not None and path.suffix != ".safetensors":
        raise InputError(f"{path}: a vector is saved as .safetensors; 'steercurve convert' makes other formats from it")
    if path is not None and path.exists() and not overwrite:
        raise InputError(f"{path} exists; choose another name, or pass --overwrite")
    keys = checked_keys(checked)
    if keys.is_ready_made:
        raise InputError(
            "the spec names a finished vector; to extract one, give pairs, groups, an instruction or a sum"
        )
    with evaluating(model):
        recipe = build_recipe(checked.model_copy(update={"vector": keys}), model, tokenizer, needs_target=False)
        fitted = _fit(recipe)
    if path is not None:
        save_vector(fitted.vector, path)
    return fitted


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
    if checked.when:
        raise InputError("an edit of the weights acts on every prompt, so it can't hold 'when'; remove that key")
    if layer is not None:
        checked = checked.model_copy(update={"layers": [layer], "alphas": None, "alpha_unit": None})
    with evaluating(model):
        recipe = build_recipe(checked, model, tokenizer, needs_target=False)
        if not recipe.method.has_one_direction:
            raise InputError(f"the method '{recipe.method.name}' has no single direction to bake; use 'weights'")
        if len(recipe.blocks) > 1:
            raise InputError(f"the spec has {len(recipe.blocks)} layers, and one direction is baked; name its --layer")
        recipe = replace(recipe, method=WeightEdit(**recipe.method.model_dump(include={"spare_sinks"})))
        checkpoint = recipe.checkpoint
        steering = recipe.steering(_fit(recipe))
        anatomy, sites = steering.anatomy, steering.anatomy.projections()
    unit, path = steering.directions[recipe.blocks[0]], checkpoint.model.blocks_path
    edit = Edit.from_deltas(
        project_out(f"{path}.{site.block}.{site.module}", anatomy.weight(site), unit, strength) for site in sites
    )
    if folder is not None:
        transposed = anatomy.is_transposed(sites[0])
        edit.save(folder, base_model=checkpoint.spec.name, transposed=transposed, overwrite=overwrite)
    return edit


def _fit(recipe: Recipe) -> Fitted:
    recipe.refuse_stale_answers()
    store = open_cache()
    with Answerer(recipe.checkpoint, review_for(recipe), Execution(), store) as answerer:
        fitted = with_training(with_answers(recipe, answerer), answerer).fit(answerer.engine)
    store.trim()
    return fitted
