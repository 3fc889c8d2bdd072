"""Ways to steer, one to a file. Each turns layers and an alpha into edits of the model's activations."""

from collections.abc import Mapping
from typing import Any

from steercurve.engine.checkpoint import Checkpoint
from steercurve.errors import InputError, suggestion
from steercurve.methods.ablation import Ablation
from steercurve.methods.ablation_everywhere import AblationEverywhere
from steercurve.methods.addition import Addition
from steercurve.methods.clamp import Clamp
from steercurve.methods.heads import HeadShifts
from steercurve.methods.method import Method, Recipe
from steercurve.methods.prompt_pair import PromptPair
from steercurve.methods.weight_edit import WeightEdit
from steercurve.spec import Spec
from steercurve.spec_file import validate
from steercurve.vectors.construction import Construction

METHODS: tuple[type[Method], ...] = (
    Addition,
    Ablation,
    AblationEverywhere,
    WeightEdit,
    Clamp,
    HeadShifts,
    PromptPair,
)


def named_method(name: str, options: Mapping[str, Any]) -> Method:
    known = {method.name: method for method in METHODS}
    if name not in known:
        raise InputError(f"method: there is no '{name}'; {suggestion(name, known)}")
    for key in options.keys() - known[name].model_fields.keys():
        if owners := [f"'{method.name}'" for method in METHODS if key in method.model_fields]:
            raise InputError(f"method: '{key}' applies only to the method {' or '.join(owners)}")
    return validate(dict(options), known[name], "method")


def prepare(spec: Spec, model: Any = None, tokenizer: Any = None, needs_target: bool = True) -> Recipe:
    """Read and check all that a spec's method is fitted from."""
    construction = Construction.of(spec, needs_target)
    brings_method = construction.file is not None and construction.file.clamp and "method" not in spec.model_fields_set
    method = Clamp() if brings_method else named_method(spec.method.name, spec.method.options)
    axis, checkpoint = method.axis(spec, construction), Checkpoint(spec.model, spec.folder, model, tokenizer)
    recipe = Recipe(method, spec, construction, checkpoint, method.layers(spec, construction, checkpoint.depth), axis)
    method.check(recipe)
    return recipe
