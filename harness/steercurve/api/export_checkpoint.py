"""`convert --to checkpoint`: a run's model with one setting folded into its weights, checked against the run."""

import gc
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from transformers.utils import cached_file

from steercurve.analysis.run import AnalysedRun
from steercurve.api.run_model import checkpoint_of
from steercurve.api.steer import axis_of, require_same_build
from steercurve.core.errors import InputError, RunError
from steercurve.core.layers import Layers
from steercurve.core.requests import Score
from steercurve.engine import plain
from steercurve.engine.activations import reference_text
from steercurve.engine.anatomy import Anatomy
from steercurve.engine.bias import NoSuchBias, fold_into_biases
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.devices import pick_device
from steercurve.engine.edits import UNSTEERED, Intervention
from steercurve.engine.loading import explaining_failure, locate
from steercurve.engine.model import LanguageModel, weights_digest
from steercurve.engine.text import Encoder
from steercurve.formats.checkpoint_folder import CONFIG, filling, save_model
from steercurve.methods.addition import Addition
from steercurve.methods.method import Steering
from steercurve.reporting.deploy_lines import folder_argument
from steercurve.reporting.model_card import Export, card_files, server_cautions

CHECKED_ANSWERS = 3
CHECKED_CHARACTERS = 200  # of each
FLOAT32_TOLERANCE = 1e-3  # nats a token
ROUNDINGS = 16  # in half precision, the tolerance is so many of the type's smallest steps


@dataclass(frozen=True)
class Expected:
    """What the written folder has to match."""

    weights: str  # digest
    requests: list[Score]
    steered: Tensor  # log-probabilities of the requests' tokens
    unsteered: Tensor


class Written(NamedTuple):
    expected: Expected
    model_type: str
    switch: str | None


def write_checkpoint(
    run: AnalysedRun, blocks: Layers, alpha: float, out: Path, model: str | Path | None, trust_remote_code: bool
) -> str:
    """Return in words what was written, and how to serve it."""
    device, dtype = _device(run), run.manifest.model.dtype
    load = partial(checkpoint_of, run, trust_remote_code=trust_remote_code, device=device, dtype=dtype)
    source = load(model)
    if getattr(source.config, "quantization_config", None):
        raise _refusal(run, blocks, "its weights are quantised")
    require_same_build(run, source.model)
    is_runs_model = _is_runs_model(run, source)
    if not is_runs_model and model is None:
        raise InputError(
            f"{source.spec.name} no longer has the weights, configuration or tokenizer that the run measured; "
            "sweep again, or name it with --model to convert it all the same"
        )
    spec = source.spec
    commit = None if _is_local(source) else source.revision
    record = {"blocks": list(blocks), "alpha": alpha, "alpha_unit": run.manifest.alpha_unit}
    with filling(out, record) as scratch:
        written = _fold_and_save(run, blocks, alpha, source, scratch)
        del source
        gc.collect()  # so that the model is never in memory twice
        check = _check(run, load(scratch.resolve()), written.expected, alpha)
        export = Export(
            blocks=blocks,
            alpha=alpha,
            model=spec.name,
            commit=commit,
            adapter=spec.adapter,
            is_runs_model=is_runs_model,
            model_type=written.model_type,
            switch=written.switch,
            check=check,
        )
        for file, content in card_files(run, export).items():
            (scratch / file).write_bytes(content)
    return _report(export, out)


def _device(run: AnalysedRun) -> str:
    """The run's own, if this machine has it. `auto` may offload weights, which then can't be changed in place."""
    swept = run.manifest.model.device
    named: str = (run.manifest.spec.get("model") or {}).get("device") or swept
    return named if named != "auto" and swept == pick_device(None) else "cpu"


def _is_runs_model(run: AnalysedRun, source: Checkpoint) -> bool:
    """A Hub commit settles it. The hashes also change when a new transformers adds a key to the configuration."""
    swept = run.manifest.model
    if swept.revision and swept.revision == source.revision and not source.spec.adapter and not _is_local(source):
        return True
    return (source.info.weights, source.info.tokenizer) == (swept.weights, swept.tokenizer)


def _is_local(source: Checkpoint) -> bool:
    return Path(locate(source.spec.name, source.folder)).is_dir()


def _refusal(run: AnalysedRun, blocks: Layers, cause: str) -> InputError:
    other = "lm-eval" if 0 in blocks else "gguf (for llama.cpp)"
    return InputError(
        f"a checkpoint of {run.manifest.model.name} can't hold the vector, since {cause}; "
        f"use --to {other}, or steercurve.steer in Python"
    )


def _fold_and_save(run: AnalysedRun, blocks: Layers, alpha: float, source: Checkpoint, folder: Path) -> Written:
    model, vector, unit = source.model, run.vector, run.manifest.alpha_unit
    requests = _requests(run, alpha, source.encoder)
    steering = Steering(Addition(), vector, run.records.parameters, axis_of(run), Anatomy(model))
    steered = _logprobs(model, requests, Intervention(steering.edits(blocks, alpha)))
    unsteered = _logprobs(model, requests, UNSTEERED)
    shifts = {block: alpha * vector.length(block, unit) * vector.directions[block] for block in blocks}
    try:
        switch = fold_into_biases(model, shifts)
    except NoSuchBias as cause:
        raise _refusal(run, blocks, str(cause)) from None
    with explaining_failure(f"model '{source.spec.name}'"):
        files = Path(cached_file(locate(source.spec.name, source.folder), CONFIG, revision=source.revision)).parent
    tokenizer = source.encoder.tokenizer
    save_model(model.module, tokenizer, files, folder, switch=switch, has_sources_tokenizer=not source.spec.adapter)
    expected = Expected(weights_digest(model.module), requests, steered, unsteered)
    return Written(expected, model.config.model_type, switch)


def _requests(run: AnalysedRun, alpha: float, encoder: Encoder) -> list[Score]:
    """A few of the run's own answers, at the nearest alpha, and a fixed text for a run that has none."""
    samples = run.records.samples
    samples = samples[(samples.condition == "vector") & samples.turn.isna() & (samples.answer.fillna("") != "")]
    nearest = samples.iloc[(samples.alpha - alpha).abs().argsort(kind="stable")[:CHECKED_ANSWERS]]
    exchanges = [("Describe a place.", reference_text()), *zip(nearest.prompt, nearest.answer, strict=True)]
    return [
        encoder.score(prompt[:CHECKED_CHARACTERS], [answer[:CHECKED_CHARACTERS]], encoder.templated)
        for prompt, answer in exchanges
    ]


@torch.inference_mode()
def _logprobs(model: LanguageModel, requests: list[Score], intervention: Intervention) -> Tensor:
    """[tokens]: of every token of every answer."""
    parts = []
    for request in requests:
        [answer] = request.continuations
        predictions = plain.predictions(model, request.context, answer[:-1], intervention)
        parts.append(predictions[range(len(answer)), answer])
    return torch.cat(parts)


def _check(run: AnalysedRun, folder: Checkpoint, expected: Expected, alpha: float) -> str:
    """Load the folder as anyone would, and hold it to the model as the run steered it."""
    if _requests(run, alpha, folder.encoder) != expected.requests:
        raise RunError("the written tokenizer or chat template reads prompts differently, so nothing was kept")
    if weights_digest(folder.model.module) != expected.weights:
        raise RunError("the written weights don't load as they were saved, so nothing was kept")
    found = _logprobs(folder.model, expected.requests, UNSTEERED)
    gap, shift = (float((expected.steered - other).abs().mean()) for other in (found, expected.unsteered))
    if not gap <= max(FLOAT32_TOLERANCE, ROUNDINGS * torch.finfo(folder.model.dtype).eps):
        raise RunError(
            f"the written model is {gap:.2g} nats a token from the steered one, so nothing was kept; "
            "use steercurve.steer in Python"
        )
    return (
        f"Loaded again, it gives {len(found)} tokens the steered model's log-probabilities to within {gap:.1g} nats "
        f"on average, where steering moves them by {shift:.2g}."
    )


def _report(export: Export, out: Path) -> str:
    lines = [f"Wrote {out}, with the vector as a bias in the MLP of {export.blocks}. {export.check}"]
    if not export.is_runs_model:
        lines.append("These are not the weights and tokenizer that the run measured, so its verdict may not hold.")
    lines += server_cautions(export)
    return "\n".join([*lines, "It loads as any model does:", f"  vllm serve {folder_argument(out)}"])
