"""`ask`: a run's model answers a prompt of the user's, unsteered and steered."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from steercurve.api.run import Run
from steercurve.api.steering import method_of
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
from steercurve.methods.method import Axis, Steering

ANSWER_TOKENS = 128


class Reply(NamedTuple):
    layer: LayerLabel
    alpha: float
    text: str  # as a chat client would show it
    finished: bool  # by the model, and not by the limit on tokens
    measured: bool  # whether the run scored this setting, on these weights


def ask(
    run: Run | str | Path,
    prompt: str,
    alphas: Sequence[float] = (),
    *,
    layer: LayerLabel | None = None,
    max_new_tokens: int | None = None,
    model: Any = None,
    tokenizer: Any = None,
    function: str | Callable[..., Any] | None = None,
    trust_remote_code: bool = False,
) -> list[Reply]:
    """Greedy answers at alpha 0 and at `alphas`: by default, at the setting that the run's verdict is about.

    `model` takes the place of the run's own: a Hub id, a folder, or a loaded model with its `tokenizer`.
    """
    run = run if isinstance(run, Run) else Run.load(run)
    manifest, judged = run.manifest, run.verdict.judged
    if not prompt.strip():
        raise InputError("the prompt is empty; give the model something to answer")
    if not (alphas := list(alphas) or ([judged.alpha] if judged else [])) or not all(map(math.isfinite, alphas)):
        raise InputError(f"give finite alphas; the run measured {', '.join(f'{one:g}' for one in manifest.alphas)}")
    by_label = {str(one): one for one in manifest.compared_layers}
    label = str(layer if layer is not None else judged.layer if judged else manifest.layers[0])
    if label not in by_label:
        raise InputError(f"the run has no vector for layer {label}; choose from {', '.join(by_label)}")
    method, loaded = method_of(run, function), None if isinstance(model, str | Path) else model
    with evaluating(loaded):
        checkpoint = _checkpoint(run, None if loaded else model, loaded, tokenizer, trust_remote_code)
        if (checkpoint.width, checkpoint.depth) != (manifest.model.width, manifest.model.blocks):
            raise InputError(f"model '{checkpoint.spec.name}' has another shape than the run's, {manifest.model.name}")
        encoder, axis = (
            checkpoint.encoder,
            Axis(manifest.alpha_unit, manifest.positions, manifest.want, manifest.effect),
        )
        limit = max_new_tokens or encoder.with_room(ANSWER_TOKENS)
        request = Generate(encoder.context(prompt, encoder.templated), limit)
        encoder.check_fits(request.length, "the prompt with its answer", "shorten it, or lower --max-new-tokens")
        steering = Steering(method, run.vector, run.records.parameters, axis, Anatomy(checkpoint.model))
        settings = [Setting(by_label[label], alpha) for alpha in dict.fromkeys([0.0, *alphas])]
        edits = [steering.edits(Layers.of(label), alpha) if alpha else () for _, alpha in settings]
        interventions = [Intervention(each, axis.positions, len(manifest.before_words or ())) for each in edits]
        # One prompt is too little to check the shortcuts on, or to gain from them.
        [responses] = Engine(checkpoint.model, shortcuts=["kv_cache"]).answer([request], interventions)
        is_same = checkpoint.info.weights == manifest.model.weights
    replies = []
    for setting, response in zip(settings, responses, strict=True):
        assert isinstance(response, Generated)
        text = encoder.answer(request.context, response.tokens, encoder.templated) or ""
        replies.append(Reply(*setting, text, response.finished, is_same and setting in manifest.settings))
    return replies


def _checkpoint(run: Run, name: str | Path | None, loaded: Any, tokenizer: Any, trusted: bool) -> Checkpoint:
    """With the run's system prompt and template options, and at its commit.

    A run records a model's folder as its sweep file had it, and is usually kept below that file.
    """
    recorded = run.manifest.model
    # A run folder may be a stranger's, and so can't vouch for a model's code.
    written = (run.manifest.spec.get("model") or {}) | {"trust_remote_code": trusted}
    if name is not None:
        return Checkpoint(ModelSpec(**written | {"name": str(name), "revision": None, "adapter": None}), Path.cwd())
    spec = ModelSpec(**written | {"name": recorded.name, "revision": recorded.revision})
    above = [run.folder.resolve(), *run.folder.resolve().parents] if run.folder else []
    local = [typed_path(one) for one in (spec.name, spec.adapter) if one]
    folder = next((one for one in above if any(any((one / path).glob("*config.json")) for path in local)), Path.cwd())
    return Checkpoint(spec, folder, loaded, tokenizer)
