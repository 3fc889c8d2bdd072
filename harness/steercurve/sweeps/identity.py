"""When two sweeps are the same sweep."""

from functools import cache
from importlib import metadata
from platform import python_version
from typing import Any

from steercurve.core.hashing import content_hash
from steercurve.core.manifest import SCORING_RULES, Budget, ModelInfo
from steercurve.core.model_spec import ModelSpec
from steercurve.core.schema import Section
from steercurve.spec.sections import (
    Controls,
    EvalSpec,
    FewShot,
    JudgeSpec,
    MethodSpec,
    ScorerSpec,
    Spec,
    VectorSpec,
    When,
)
from steercurve.sweeps.study import Study

# Every field of a sweep file is in one of these two tables, and a test fails until a new one is.
# These change the results, and are hashed as they are written.
HASHED_AS_WRITTEN: dict[type[Section], set[str]] = {
    Spec: {"alphas", "alpha_unit", "positions", "want", "controls", "budget", "min_gain", "seed"},
    Controls: {"random", "random_alphas", "random_generation", "rank_draws", "shuffled", "prompt"},
    Budget: {"perplexity", "accuracy", "chat"},
}
# These are names and places, which change nothing, or they count through the content that they lead to:
# the weights, the tokenizer, the pairs, the resolved layers, and each eval's fingerprint.
NOT_HASHED_AS_WRITTEN: dict[type[Section], set[str]] = {
    MethodSpec: {"name"},
    Spec: {
        *("name", "vector", "method", "model", "layers", "when"),
        *("target", "capability", "probes", "describe", "threshold", "judge"),
    },
    VectorSpec: set(),  # a source's keys count through its `identity`
    ModelSpec: {
        *("name", "revision", "adapter", "device", "dtype", "blocks", "trust_remote_code"),
        *("chat_template", "system", "template_options"),
    },
    EvalSpec: {
        *("use", "name", "kind", "data", "behaviour", "limit", "prompt", "chat_template", "window", "max_tokens"),
        *("scorers", "max_new_tokens", "temperature", "top_p", "span", "samples", "stop", "fewshot", "budget"),
        *("lm_eval", "include_path", "metrics", "allow_unsafe_code"),
    },
    ScorerSpec: {
        *("name", "words", "patterns", "measure", "length", "classifier", "label", "function", "batch"),
        *("judge", "rubric", "scale", "threshold", "answer"),
    },
    When: {"positives", "negatives"},
    FewShot: {"count", "data"},
    JudgeSpec: {"model", "labels", "url", "key_env"},
}
DECIDING_LIBRARIES = ("steercurve", "torch", "transformers")
version = cache(metadata.version)  # each look-up searches the path and parses a file


def versions() -> dict[str, str]:
    libraries = (*DECIDING_LIBRARIES, "tokenizers", "numpy", "scipy", "pandas")
    return {"python": python_version(), **{name: version(name) for name in libraries}}


def response_scope(model: ModelInfo) -> str:
    """All that decides a response, apart from the request's tokens and the intervention."""
    libraries = [version(name) for name in DECIDING_LIBRARIES]
    return content_hash(model.weights, model.tokenizer, model.dtype, model.device, libraries, SCORING_RULES)


def inputs_hash(study: Study) -> str:
    recipe = study.recipe
    evals = [
        (scoring.name, scoring.panel, scoring.info.fingerprint, study.known.get(scoring.name))
        for scoring in study.evals
    ]
    if study.talk:
        evals.append((study.talk.name, study.talk.panel, study.talk.info.fingerprint, None))
    grid = list(recipe.grid.items()), recipe.spec.is_search, recipe.spec.layers == "auto"
    repeated = study.like and study.like.model_dump(include={"settings", "search"})
    answers_judge = study.review.judge.fingerprint if recipe.unanswered else None
    content = recipe.source.identity, answers_judge, grid, repeated, recipe.axis, study.instruction, evals
    scope = response_scope(recipe.checkpoint.info)
    if study.when:
        scope = content_hash(scope, study.when.fingerprint)
    return content_hash(scope, content, recipe.method.fingerprint(recipe.checkpoint), _as_written(recipe.spec))


def _as_written(value: Any) -> Any:
    if not isinstance(value, Section):
        return value
    return {key: _as_written(getattr(value, key)) for key in HASHED_AS_WRITTEN[type(value)]}
