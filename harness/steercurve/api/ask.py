"""`ask`: a run's model answers a prompt of the user's, unsteered and steered."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from steercurve.api.steer import axis_of, method_of, require_same_build
from steercurve.core.errors import InputError
from steercurve.core.files import typed_path
from steercurve.core.layers import LayerLabel, Layers
from steercurve.core.model_spec import ModelSpec
from steercurve.core.requests import Generate, Generated
from steercurve.core.setting import Setting
from steercurve.engine.anatomy import Anatomy
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.edits import Intervention
from steercurve.engine.engine import Engine
from steercurve.engine.model import evaluating
from steercurve.methods.method import Steering
from steercurve.sweeps.run import Run

ANSWER_TOKENS = 128


class Reply(NamedTuple):
    layer: LayerLabel
    alpha: float
    text: str  # as a chat client would show it
    finished: bool  # by the model, and not by the limit on tokens
    measured: bool  # whether the run scored this setting, on these weights and with this system prompt


def ask(
    run: Run | str | Path,
    prompt: str,
    alphas: Sequence[float] = (),
    *,
    layer: LayerLabel | None = None,
    system: str | None = None,
    max_new_tokens: int | None = None,
    model: Any = None,
    tokenizer: Any = None,
    function: str | Callable[..., Any] | None = None,
    trust_remote_code: bool = False,
) -> list[Reply]:
    """Greedy answers at alpha 0 and at `alphas`: by default, at the setting that the run's verdict is about.

    `model` takes the place of the run's own: a Hub id, a folder, or a loaded model with its `tokenizer`.
    `system` takes the place of the run's system prompt, and "" removes it.
    """
    run = run if isinstance(run, Run) else Run.load(run)
    manifest, axis = run.manifest, axis_of(run)
    if not prompt.strip():
        raise InputError("the prompt is empty; give the model something to answer")
    settings, method = _settings(run, layer, alphas), method_of(run, function)
    # A run folder may be a stranger's, and so can't vouch for a model's code.
    written = (manifest.spec.get("model") or {}) | {"trust_remote_code": trust_remote_code}
    runs_system = written.get("system") or None
    written["system"] = runs_system if system is None else system or None
    with evaluating(None if isinstance(model, str | Path) else model):
        checkpoint = _checkpoint(run, written, model, tokenizer)
        encoder = checkpoint.encoder
        limit = max_new_tokens or encoder.with_room(ANSWER_TOKENS)
        request = Generate(encoder.context(prompt, encoder.templated), limit)
        encoder.check_fits(request.length, "the prompt with its answer", "shorten it, or lower --max-new-tokens")
        require_same_build(run, checkpoint.model)
        steering = Steering(method, run.vector, run.records.parameters, axis, Anatomy(checkpoint.model))
        origin = len(encoder.before_words(encoder.templated)) if method.follows_words else 0
        interventions = [
            Intervention(steering.edits(Layers.of(label), alpha) if alpha else (), axis.positions, origin)
            for label, alpha in settings
        ]
        # One prompt is too little to check the shortcuts on, or to gain from them.
        [responses] = Engine(checkpoint.model, shortcuts=["kv_cache"]).answer([request], interventions)
        is_same = checkpoint.info.weights == manifest.model.weights and written["system"] == runs_system
    replies = []
    for setting, response in zip(settings, responses, strict=True):
        assert isinstance(response, Generated)
        text = encoder.answer(request.context, response.tokens, encoder.templated) or ""
        replies.append(Reply(*setting, text, response.finished, is_same and setting in manifest.settings))
    return replies


def _settings(run: Run, layer: LayerLabel | None, alphas: Sequence[float]) -> list[Setting]:
    """The unsteered one comes first."""
    manifest, judged = run.manifest, run.verdict.judged
    alphas = list(alphas) or ([judged.alpha] if judged else [])
    if not alphas or not all(map(math.isfinite, alphas)):
        measured = ", ".join(f"{alpha:g}" for alpha in manifest.alphas)
        raise InputError(f"give finite alphas; the run measured {measured}")
    if layer is None:
        layer = judged.layer if judged else manifest.layers[0]
    labels = {str(label): label for label in manifest.compared_layers}
    if str(layer) not in labels:
        raise InputError(f"the run has no vector for layer {layer}; choose from {', '.join(labels)}")
    return [Setting(labels[str(layer)], alpha) for alpha in dict.fromkeys([0.0, *alphas])]


def _checkpoint(run: Run, written: dict[str, Any], model: Any, tokenizer: Any) -> Checkpoint:
    """`written` holds the keys of a sweep file's `model`. The run's own model is loaded at the run's commit."""
    if isinstance(model, str | Path):
        spec = ModelSpec.model_validate(written | {"name": str(model), "revision": None, "adapter": None})
        return Checkpoint(spec, Path.cwd())
    recorded = run.manifest.model
    spec = ModelSpec.model_validate(written | {"name": recorded.name, "revision": recorded.revision})
    return Checkpoint(spec, _sweep_files_folder(run, spec), model, tokenizer)


def _sweep_files_folder(run: Run, spec: ModelSpec) -> Path:
    """A run records a model's folder as its sweep file had it, and is usually kept below that file."""
    above = [run.folder.resolve(), *run.folder.resolve().parents] if run.folder else []
    paths = [typed_path(name) for name in (spec.name, spec.adapter) if name]
    for folder in above:
        if any(any((folder / path).glob("*config.json")) for path in paths):
            return folder
    return Path.cwd()
