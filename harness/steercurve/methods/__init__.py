"""Ways to steer, one to a file. Each turns layers and an alpha into edits of the model's activations."""

from collections.abc import Mapping, Sequence
from typing import Any

from steercurve.core.errors import InputError, suggestion
from steercurve.core.layers import Layers
from steercurve.engine.checkpoint import Checkpoint
from steercurve.methods.ablation import Ablation
from steercurve.methods.ablation_everywhere import AblationEverywhere
from steercurve.methods.addition import Addition
from steercurve.methods.cap import Cap
from steercurve.methods.clamp import Clamp
from steercurve.methods.heads import HeadShifts
from steercurve.methods.method import Method, Recipe
from steercurve.methods.norm_preserving import NormPreserving
from steercurve.methods.own_function import OwnFunction
from steercurve.methods.prompt_pair import PromptPair
from steercurve.methods.weight_edit import WeightEdit
from steercurve.sources import read_source
from steercurve.spec.loading import validate
from steercurve.spec.sections import Spec

METHODS: tuple[type[Method], ...] = (
    Addition,
    NormPreserving,
    Ablation,
    AblationEverywhere,
    WeightEdit,
    Clamp,
    Cap,
    HeadShifts,
    PromptPair,
    OwnFunction,
)


def named_method(name: str | None, options: Mapping[str, Any]) -> Method:
    name = name or (OwnFunction if options.keys() & OwnFunction.model_fields else Addition).name
    known = {method.name: method for method in METHODS}
    if name not in known:
        raise InputError(f"method: there is no '{name}'; {suggestion(name, known)}")
    for key in sorted(options.keys() - known[name].model_fields.keys()):
        if owners := [f"'{method.name}'" for method in METHODS if key in method.model_fields]:
            raise InputError(f"method: '{key}' applies only to the method {' or '.join(owners)}")
    return validate(dict(options), known[name], "method")


def build_recipe(spec: Spec, model: Any = None, tokenizer: Any = None, needs_target: bool = True) -> Recipe:
    """Read and check all that a spec's method is fitted from."""
    source = read_source(spec, needs_target)
    spec = source.spec  # with the vector's keys checked
    brings_method = source.clamp_levels and "method" not in spec.model_fields_set
    method = Clamp() if brings_method else named_method(spec.method.name, spec.method.options).located_in(spec.folder)
    axis = method.axis(spec, source)
    checkpoint = Checkpoint(spec.model, spec.folder, model, tokenizer)
    layers = source.layers(checkpoint.depth, method.spans_model)
    if spec.finds_alphas and axis.unit != "residual" and not source.training:
        raise InputError(f"'auto' finds how hard to push, and the method '{method.name}' doesn't push; list 'alphas'")
    recipe = Recipe(method, spec, source, checkpoint, _grid(spec, source.alphas or method.alphas, layers), axis)
    method.check(recipe)
    return recipe


def _grid(spec: Spec, usual_alphas: Sequence[float], layers: Sequence[Layers]) -> dict[Layers, list[float]]:
    if isinstance(spec.alphas, dict):
        by_layer = list(spec.alphas.values())
    elif isinstance(spec.alphas, list):
        by_layer = [spec.alphas] * len(layers)
    else:
        by_layer = [[] if spec.finds_alphas else list(usual_alphas)] * len(layers)
    if len(by_layer) > len(layers):
        raise InputError("alphas: two of its layers are the same block; keep one")
    return {group: sorted({0.0, *alphas}) for group, alphas in zip(layers, by_layer, strict=True)}
