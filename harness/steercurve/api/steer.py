"""`steer`: a vector, or the setting that a run recommends, applied to a user's own calls of a model."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np

from steercurve.analysis.run import AnalysedRun
from steercurve.core.errors import InputError, suggestion
from steercurve.core.files import typed_path
from steercurve.core.layers import Layers, layer_groups
from steercurve.core.model_spec import ModelSpec
from steercurve.core.requests import Tokens
from steercurve.core.setting import AlphaUnit, Positions
from steercurve.core.vector import BareVector, Parameters, SteeringVector, as_vector, place
from steercurve.directions.condition import Condition
from steercurve.engine.activations import residual_norms
from steercurve.engine.anatomy import Anatomy
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.edits import Intervention
from steercurve.engine.model import LanguageModel, evaluating
from steercurve.engine.steering_hooks import Choice, claiming, steering_calls
from steercurve.formats.read import load_vector
from steercurve.methods import named_method
from steercurve.methods.addition import Addition
from steercurve.methods.method import Axis, Method, Steering
from steercurve.sweeps.run import Run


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
    """Steer the model inside the block, in all threads, by a run or its folder, a SteeringVector, a file or an array.

    A run brings its recommended layer and alpha, its positions and its method. What is given is applied as given.
    With a `tokenizer` the residual norm is measured on this model, as in a sweep; without one, the vector's recorded
    norm is used. The prompt is the input of `generate`, or of a forward pass that starts a sequence, unless
    `prompt_length` (left padding included) is less. A stored run of your own method needs its `function` again.
    A run with `when` needs the `tokenizer`, and steers only the rows whose prompts meet its condition.
    """
    for value, known in ((alpha_unit, get_args(AlphaUnit)), (positions, get_args(Positions))):
        if value is not None and value not in known:
            raise InputError(f"'{value}' is unknown; {suggestion(value, known)}")
    if isinstance(vector, str | Path):
        vector = Run.load(vector) if typed_path(vector).is_dir() else load_vector(vector)
    with claiming(model):
        with evaluating(model):
            defaults = _from_run(vector, model, function) if isinstance(vector, Run) else _from_vector(vector, model)
            layers, alpha = _setting(defaults, layer, alpha)
            axis = defaults.axis
            axis = replace(axis, positions=positions or axis.positions, unit=alpha_unit or axis.unit)
            edits = _steering(defaults, layers, axis, tokenizer).edits(layers, alpha)
        intervention = Intervention(edits, axis.positions)
        choice = _choice(vector, defaults.model, tokenizer) if isinstance(vector, Run) else None
        with steering_calls(defaults.model, intervention, prompt_length, defaults.before_words, choice):
            yield


@dataclass(frozen=True)
class _Defaults:
    """How a run or a vector steers a model, where the call doesn't say otherwise."""

    model: LanguageModel
    vector: SteeringVector | BareVector
    method: Method
    axis: Axis
    parameters: Parameters = field(default_factory=dict)
    layers: Layers | None = None
    alpha: float | None = None  # at those layers
    before_words: Tokens | None = None
    why_no_layer: str = ""
    why_no_alpha: str = ""


def _from_run(run: Run, model: Any, function: str | Callable[..., Any] | None) -> _Defaults:
    manifest, verdict = run.manifest, run.verdict
    model_spec = manifest.spec.get("model")
    wrapped = LanguageModel(model, blocks_path=model_spec.get("blocks") if isinstance(model_spec, dict) else None)
    require_same_build(run, wrapped)
    labels = manifest.layers if verdict.layer is None else [verdict.layer]
    no_advice = f", and the run recommends none (its verdict is {verdict.verdict})"
    other_advice = f", and the run recommends one only for layer {verdict.layer}"
    return _Defaults(
        wrapped,
        run.vector,
        method_of(run, function),
        axis_of(run),
        run.records.parameters,
        layers=Layers.of(labels[0]) if len(labels) == 1 else None,
        alpha=verdict.alpha,
        before_words=manifest.before_words,
        why_no_layer=no_advice,
        why_no_alpha=no_advice if verdict.alpha is None else other_advice,
    )


def _choice(run: Run, model: LanguageModel, tokenizer: Any) -> Choice | None:
    if (condition := Condition.of(run.records)) is None:
        return None
    if tokenizer is None:
        raise InputError("this run's 'when' reads each prompt to decide whether to steer it; pass tokenizer=")
    # The run's system prompt is known, so that it is never taken for part of the user's message.
    spec = ModelSpec.model_validate((run.manifest.spec.get("model") or {}) | {"name": run.manifest.model.name})
    encoder = Checkpoint(spec, Path.cwd(), model.module, tokenizer).encoder
    return Choice(run.manifest.inputs, partial(condition.is_met, model, encoder))


def _from_vector(given: Any, model: Any) -> _Defaults:
    vector, wrapped = as_vector(given), LanguageModel(model)
    if not isinstance(vector, SteeringVector):
        return _Defaults(wrapped, vector, Addition(), Axis("residual", "all", "more"))
    return _Defaults(
        wrapped,
        vector,
        Addition(),
        Axis(vector.unit, vector.positions, "more"),
        layers=Layers(vector.layers) if vector.together or len(vector.layers) == 1 else None,
        why_no_layer=f", and the vector's {len(vector.layers)} layers were made to be steered one at a time",
    )


def _setting(defaults: _Defaults, layer: int | Sequence[int] | None, alpha: float | None) -> tuple[Layers, float]:
    layers = defaults.layers
    if layer is not None:
        [layers] = layer_groups([np.ravel(layer).tolist()], len(defaults.model.blocks))
    if not layers:
        raise InputError(f"this call names no layer to steer{defaults.why_no_layer}; pass layer= with one or more")
    if alpha is None and layers == defaults.layers:
        alpha = defaults.alpha
    if alpha is None or not math.isfinite(alpha):
        raise InputError(f"alpha is {alpha}{defaults.why_no_alpha}; pass alpha= with a finite number")
    return layers, alpha


def _steering(defaults: _Defaults, layers: Layers, axis: Axis, tokenizer: Any) -> Steering:
    model, method, vector = defaults.model, defaults.method, defaults.vector
    if axis.unit != defaults.axis.unit and not method.takes_any_unit:
        raise InputError(f"the method '{method.name}' has its own unit; leave alpha_unit out")
    if method.has_one_direction:
        vector = place(vector, layers, model.width, "the vector")
    elif not set(layers) <= set(defaults.parameters.get("directions", layers)):
        raise InputError("the run's method wasn't fitted to this layer; pass one of the run's layers")
    assert isinstance(vector, SteeringVector)
    if axis.unit == "residual" and tokenizer is not None:
        encoder = Checkpoint(None, Path.cwd(), model.module, tokenizer).encoder
        vector = replace(vector, residual_norms=residual_norms(model, encoder, layers))
    return Steering(method, vector, defaults.parameters, axis, Anatomy(model))


def require_same_build(run: AnalysedRun, model: LanguageModel) -> None:
    """Other weights, such as a fine-tune's, are allowed. In another build the run's layers and alphas mean nothing."""
    swept, depth = run.manifest.model, len(model.blocks)
    has_same_path = swept.blocks_path in ("", model.blocks_path) or swept.blocks_path == model.causal_blocks_path
    if (swept.blocks, swept.width) != (depth, model.width) or not has_same_path:
        raise InputError(
            f"the run's model, {swept.name}, has {swept.blocks} blocks of width {swept.width} in "
            f"'{swept.blocks_path}', and this one has {depth} of width {model.width} in '{model.blocks_path}'; "
            "use the run's model, or sweep this one"
        )


def axis_of(run: AnalysedRun) -> Axis:
    manifest = run.manifest
    return Axis(manifest.alpha_unit, manifest.positions, manifest.want, manifest.effect)


def method_of(run: Run, function: str | Callable[..., Any] | None) -> Method:
    """A stored run of the user's own method needs its function again."""
    if function is None:
        return run.method or named_method(run.manifest.method, run.manifest.method_options)
    options = run.manifest.method_options | {"function": function}
    return named_method(run.manifest.method, options).located_in(Path.cwd())
