"""`steer`: a vector, or the setting that a run recommends, applied to a user's own calls of a model."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from steercurve.api.run import Run
from steercurve.core.errors import InputError, suggestion
from steercurve.core.files import typed_path
from steercurve.core.layers import Layers, layer_groups
from steercurve.core.setting import AlphaUnit, Positions
from steercurve.core.vector import SteeringVector, as_vector, place
from steercurve.engine.activations import residual_norms
from steercurve.engine.anatomy import Anatomy
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.edits import Intervention
from steercurve.engine.following import following_calls
from steercurve.engine.model import LanguageModel, evaluating
from steercurve.formats.read import load_vector
from steercurve.methods import named_method
from steercurve.methods.addition import Addition
from steercurve.methods.method import Axis, Method, Steering


@contextmanager
def steer(
    model: Any,
    vector: Any,
    *,
    alpha: float | None = None,
    layer: int | Sequence[int] | None = None,
    alpha_unit: AlphaUnit | None = None,
    positions: Positions | None = None,
    tokenizer: Any = None,
    prompt_length: int | None = None,
    function: str | Callable[..., Any] | None = None,
) -> Iterator[None]:
    """Steer the model inside the block, by a run (or its folder), a SteeringVector, a file or a bare array.

    A run brings its recommended layer and alpha, its positions and its method. What is given is applied as given.
    With a `tokenizer` the residual norm is measured on this model, as in a sweep; without one, the vector's recorded
    norm is used. The prompt is the input of `generate`, or of a forward pass that starts a sequence, unless
    `prompt_length` (left padding included) is less. A stored run of your own method needs its `function` again.
    """
    for value, known in ((alpha_unit, get_args(AlphaUnit)), (positions, get_args(Positions))):
        if value is not None and value not in known:
            raise InputError(f"'{value}' is unknown; {suggestion(value, known)}")
    if isinstance(vector, str | Path):
        vector = Run.load(vector) if typed_path(vector).is_dir() else load_vector(vector)
    run, given = vector if isinstance(vector, Run) else None, None if layer is None else np.ravel(layer).tolist()
    model_spec = run.manifest.spec.get("model") if run else None
    with evaluating(model):
        wrapped = LanguageModel(model, blocks_path=model_spec.get("blocks") if isinstance(model_spec, dict) else None)
        layers = None if given is None else layer_groups([given], len(wrapped.blocks))[0]
        why_no_layer = why_no_alpha = ""
        if run:
            manifest, verdict = run.manifest, run.verdict
            vector, parameters = run.vector, run.records.parameters
            method = method_of(run, function)
            usual = Axis(manifest.alpha_unit, manifest.positions, manifest.want, manifest.effect)
            labels = manifest.layers if verdict.layer is None else [verdict.layer]
            usual_layers = Layers.of(labels[0]) if len(labels) == 1 else None
            if alpha is None and layers in (None, usual_layers):
                alpha = verdict.alpha
            why_no_layer = why_no_alpha = f", and the run recommends none (its verdict is {verdict.verdict})"
            if verdict.alpha is not None:
                why_no_alpha = f", and the run recommends one only for layer {verdict.layer}"
        else:
            vector, method, parameters = as_vector(vector), Addition(), {}
            usual, usual_layers = Axis("residual", "all", "more"), None
            if isinstance(vector, SteeringVector):
                usual = Axis(vector.unit, vector.positions, "more")
                usual_layers = Layers(vector.layers) if vector.together or len(vector.layers) == 1 else None
                why_no_layer = f", and the vector's {len(vector.layers)} layers were made to be steered one at a time"
        if not (layers := usual_layers if layers is None else layers):
            raise InputError(f"this call names no layer to steer{why_no_layer}; pass layer= with one or more")
        if alpha is None or not math.isfinite(alpha):
            raise InputError(f"alpha is {alpha}{why_no_alpha}; pass alpha= with a finite number")
        axis = replace(usual, positions=positions or usual.positions, unit=alpha_unit or usual.unit)
        if axis.unit != usual.unit and not method.takes_any_unit:
            raise InputError(f"the method '{method.name}' has its own unit; leave alpha_unit out")
        if method.has_one_direction:
            vector = place(vector, layers, wrapped.width, "the vector")
        elif vector.width != wrapped.width or not set(layers) <= set(parameters.get("directions", layers)):
            raise InputError("the run's method wasn't fitted to this model and layer; pass one of the run's layers")
        if axis.unit == "residual" and tokenizer is not None:
            encoder = Checkpoint(None, Path.cwd(), model, tokenizer).encoder
            vector = replace(vector, residual_norms=residual_norms(wrapped, encoder, layers))
        edits = Steering(method, vector, parameters, axis, Anatomy(wrapped)).edits(layers, alpha)
    before_words = run.manifest.before_words if run else None
    with following_calls(wrapped, Intervention(edits, axis.positions), prompt_length, before_words):
        yield


def method_of(run: Run, function: str | Callable[..., Any] | None) -> Method:
    """A stored run of the user's own method needs its function again."""
    if function is None:
        return run.method or named_method(run.manifest.method, run.manifest.method_options)
    options = run.manifest.method_options | {"function": function}
    return named_method(run.manifest.method, options).located_in(Path.cwd())
