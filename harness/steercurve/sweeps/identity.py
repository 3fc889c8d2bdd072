"""When two sweeps are the same sweep."""

from importlib.metadata import version
from platform import python_version
from typing import Any

from steercurve.core.hashing import content_hash
from steercurve.core.manifest import Budget
from steercurve.core.model_spec import ModelSpec
from steercurve.core.schema import Section
from steercurve.spec.sections import Controls, EvalSpec, JudgeSpec, MethodSpec, ScorerSpec, Spec, VectorSpec
from steercurve.sweeps.study import Study

# Every field of a sweep file is in one of these two tables, and a test fails until a new one is.
# These change the results, and are hashed as they are written.
HASHED_AS_WRITTEN: dict[type[Section], set[str]] = {
    Spec: {"vector", "alphas", "alpha_unit", "positions", "want", "controls", "budget", "min_gain", "seed"},
    VectorSpec: {"read", "project_out", "direction", "steps"},
    Controls: {"random", "random_alphas", "random_generation", "rank_draws", "shuffled", "prompt"},
    Budget: {"perplexity", "accuracy"},
}
# These are names and places, which change nothing, or they count through the content that they lead to:
# the weights, the tokenizer, the pairs, the resolved layers, and each eval's fingerprint.
NOT_HASHED_AS_WRITTEN: dict[type[Section], set[str]] = {
    MethodSpec: {"name"},
    Spec: {"name", "method", "model", "layers", "target", "capability", "probes", "describe", "judge"},
    VectorSpec: {
        "given",
        "pairs",
        "file",
        "behaviour",
        "positive",
        "negative",
        "sentence",
        "format",
        "prompt",
        "limit",
    },
    ModelSpec: {
        *("name", "revision", "adapter", "device", "dtype", "blocks", "trust_remote_code"),
        *("chat_template", "system", "template_options"),
    },
    EvalSpec: {
        *("use", "name", "kind", "data", "behaviour", "limit", "prompt", "chat_template", "window", "max_tokens"),
        *("scorers", "max_new_tokens", "temperature", "top_p", "span"),
    },
    ScorerSpec: {
        *("name", "words", "patterns", "measure", "length", "classifier", "label", "function", "batch"),
        *("judge", "rubric", "scale"),
    },
    JudgeSpec: {"model", "url", "key_env"},
}
DECIDING_LIBRARIES = ("steercurve", "torch", "transformers")


def versions() -> dict[str, str]:
    libraries = (*DECIDING_LIBRARIES, "tokenizers", "numpy", "scipy", "pandas")
    return {"python": python_version(), **{name: version(name) for name in libraries}}


def response_scope(study: Study) -> str:
    """All that decides a response, apart from the request's tokens and the intervention."""
    model = study.recipe.checkpoint.info
    return content_hash(model.weights, model.tokenizer, model.dtype, model.device, [*map(version, DECIDING_LIBRARIES)])


def inputs_hash(study: Study) -> str:
    evals = [(one.name, one.panel, one.info.fingerprint, one.placement.known) for one in study.evals]
    content = (
        study.recipe.source.fingerprint,
        list(study.recipe.grid.items()),
        study.recipe.axis,
        study.instruction,
        evals,
    )
    return content_hash(response_scope(study), content, study.recipe.method.fingerprint, _as_written(study.recipe.spec))


def _as_written(value: Any) -> Any:
    if not isinstance(value, Section):
        return value
    return {key: _as_written(getattr(value, key)) for key in HASHED_AS_WRITTEN[type(value)]}
