"""Writing a vector for another tool, with its strength baked in."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from steercurve.analysis.run import AnalysedRun
from steercurve.core.errors import InputError, suggestion
from steercurve.core.files import replacing, typed_path
from steercurve.core.layers import Layers
from steercurve.core.setting import Setting
from steercurve.core.vector import BareVector, SteeringVector
from steercurve.formats.checkpoint_folder import check_folder
from steercurve.formats.control_vector import write_gguf
from steercurve.formats.lm_eval import write_lm_eval
from steercurve.formats.read import read_vector
from steercurve.formats.vector_file import VectorFile
from steercurve.reporting.deploy_lines import prompting

SUFFIXES = {"gguf": (".gguf",), "lm-eval": (".pt", ".pth")}  # lm-eval tells its files by their suffix
FORMATS = (*SUFFIXES, "checkpoint")
USUAL_HOOK_PATH = "layers"


def convert(
    source: str | Path | AnalysedRun,
    to: str,
    out: str | Path,
    *,
    format: str | None = None,
    layers: Sequence[int] | None = None,
    alpha: float | None = None,
    hook_path: str | None = None,
    model: str | Path | None = None,
    trust_remote_code: bool = False,
    overwrite: bool = False,
) -> str:
    """Write `source` as `gguf`, `lm-eval` or `checkpoint`, and return in words what was written.

    A run gives the recommended setting, or for `too-costly` the cheapest that gains, or what `layers` and `alpha` name.
    A vector file gives all its blocks or `layers`, times `alpha` in raw units.
    A checkpoint is a folder, and is made of a run's own model, or of `model`: a Hub id or a folder.
    """
    out = typed_path(out)
    _check_destination(to, out, overwrite)
    if model is not None and to != "checkpoint":
        raise InputError(f"--model is for --to checkpoint; a {to} file holds only the vector")
    if not isinstance(source, AnalysedRun):
        source = AnalysedRun.load(source) if typed_path(source).is_dir() else typed_path(source)
    if isinstance(source, Path):
        if to == "checkpoint":
            raise InputError(f"{source} is no run folder; sweep a vector file first, with 'vector: {{file: ...}}'")
        file = _scaled_file(read_vector(source, format), source, layers, 1.0 if alpha is None else alpha)
        return f"{file.note}\n{_write_file(file, to, out, hook_path)}"
    _require_plain_addition(source)
    blocks, alpha = _setting_of(source, layers, alpha)
    note = _note_on(source, blocks, alpha)
    if to == "checkpoint":
        from steercurve.api.export_checkpoint import write_checkpoint  # which alone needs torch

        return f"{note}\n{write_checkpoint(source, blocks, alpha, out, model, trust_remote_code)}"
    file = VectorFile(_vector_at(source, blocks, alpha), "steercurve", note)
    return f"{note}\n{_write_file(file, to, out, hook_path)}"


def _write_file(file: VectorFile, to: str, out: Path, hook_path: str | None) -> str:
    assert isinstance(file.vector, SteeringVector)
    with replacing(out) as scratch:
        if to == "gguf":
            usage = _write_gguf(file.vector, file, scratch)
        else:
            usage = _write_lm_eval(file.vector, file, scratch, hook_path)
    return f"Wrote {Layers(file.vector.layers)} to {out}. {usage}\n  {_command(to, out, file.vector.model)}"


def _command(to: str, out: Path, model: str | None) -> str:
    """What uses the file. Words in capitals are the user's to fill in."""
    if to == "gguf":
        return shlex.join(["llama-server", "--model", "MODEL.gguf", "--control-vector", str(out)])
    arguments = f"pretrained={model or 'MODEL'},steer_path={out}"
    return shlex.join(["lm_eval", "--model", "steered", "--model_args", arguments, "--tasks", "TASK"])


def _check_destination(to: str, out: Path, overwrite: bool) -> None:
    if to not in FORMATS:
        raise InputError(f"can't write the format '{to}'; {suggestion(to, FORMATS)}")
    if to == "checkpoint":
        check_folder(out, overwrite)
    elif out.is_dir() or out.suffix not in SUFFIXES[to]:
        raise InputError(f"{out} won't do for {to}; give --out a file name that ends in {SUFFIXES[to][0]}")
    elif out.exists() and not overwrite:
        raise InputError(f"{out} exists; give another --out, or --overwrite to replace it")


def _scaled_file(file: VectorFile, path: Path, layers: Sequence[int] | None, alpha: float) -> VectorFile:
    vector = file.vector
    if isinstance(vector, BareVector):
        if not layers or min(layers) < 0:
            raise InputError(f"{path} names no block; give --layers, counting from 0")
        vector = vector.at(layers)
    if missing := set(layers or ()) - set(vector.layers):
        raise InputError(f"{path} has no {Layers(missing)}; choose --layers from {Layers(vector.layers)}")
    pushes = {block: alpha * vector.raw_norms[block] for block in layers or vector.layers}
    if not alpha or not all(abs(push) < np.finfo(np.float32).max for push in pushes.values()):
        raise InputError(f"--alpha {alpha:g} gives no usable vector; give a finite number other than 0")
    note = f"Read {path} as {file.format}: {file.note}. Took it at raw alpha {alpha:g}."
    if file.positions != "all":
        note += f" Its own tool steers only the {file.positions}; llama.cpp, repeng and lm-eval steer every position."
    return replace(file, vector=_with_pushes(vector, pushes), note=note)


def _name_of(run: AnalysedRun) -> str:
    return str(run.folder or f"the run '{run.manifest.name}'")


def _require_plain_addition(run: AnalysedRun) -> None:
    """Every export adds one fixed vector at every position of every prompt."""
    manifest, name = run.manifest, _name_of(run)
    if manifest.when:
        raise InputError(
            f"{name} steers only prompts like {manifest.when.positives}, and an export steers every prompt; "
            "use steercurve.steer in Python, or sweep without 'when'"
        )
    if not manifest.exportable:
        other = "steercurve bake for an adapter" if manifest.method == "weights" else "steercurve.steer in Python"
        raise InputError(
            f"{name} measured the method '{manifest.method}', and an export can only add; "
            f"use {other}, or sweep without 'method'"
        )
    if manifest.positions != "all":
        raise InputError(
            f"{name} steered only the {manifest.positions} positions, and an export steers every position; "
            "use steercurve.steer in Python, or sweep again with 'positions: all'"
        )


def _setting_of(run: AnalysedRun, layers: Sequence[int] | None, alpha: float | None) -> tuple[Layers, float]:
    manifest, name = run.manifest, _name_of(run)
    verdict, judged = run.verdict, run.verdict.judged
    if layers is None and alpha is None:
        if judged is None or verdict.verdict not in ("works", "likelihood-only", "too-costly"):
            nearest = f", as in --layers {judged.layer} --alpha {judged.alpha:g}" if judged else ""
            raise InputError(
                f"{name} recommends no setting (its verdict is {verdict.verdict}); to export one all the same, "
                f"name it with --layers and --alpha{nearest}"
            )
        alpha = judged.alpha
    labels = {Layers.of(label): label for label in manifest.compared_layers}
    blocks = Layers(layers) if layers else Layers.of(judged.layer if judged else manifest.layers[0])
    if not set(blocks) <= set(run.vector.layers) or not (layers or judged or len(labels) == 1):
        raise InputError(f"{name} has a vector at {', '.join(map(str, labels.values()))}; give --layers one of those")
    if alpha is None and judged and blocks == Layers.of(judged.layer):
        alpha = judged.alpha
    if not alpha or not math.isfinite(alpha):
        raise InputError(f"give --alpha a finite number other than 0, in {manifest.alpha_unit} units as in {name}")
    return blocks, alpha


def _note_on(run: AnalysedRun, blocks: Layers, alpha: float) -> str:
    manifest, verdict, name = run.manifest, run.verdict, _name_of(run)
    labels = {Layers.of(label): label for label in manifest.compared_layers}
    setting, chosen = Setting(labels.get(blocks, ""), alpha), "a setting that wasn't measured"
    if setting in manifest.settings:
        is_judged = verdict.recommends and setting == (verdict.layer, verdict.alpha)
        chosen = "the recommended setting" if is_judged else "the measured setting"
    notes = [f"Took {chosen} from {name}: {blocks} at {manifest.alpha_unit} alpha {alpha:g}."]
    if setting in manifest.settings and run.spending.status(setting) == "outside":
        notes.append("It is outside the budget.")
    return " ".join([*notes, f"The run's verdict is {verdict.verdict}.", *prompting(manifest)])


def _vector_at(run: AnalysedRun, blocks: Layers, alpha: float) -> SteeringVector:
    manifest = run.manifest
    pushes = {block: alpha * run.vector.length(block, manifest.alpha_unit) for block in blocks}
    vector, model = _with_pushes(run.vector, pushes), manifest.model
    return replace(vector, model=model.name, revision=model.revision, blocks_path=model.blocks_path)


def _with_pushes(vector: SteeringVector, pushes: dict[int, float]) -> SteeringVector:
    """Those blocks alone, such that raw alpha 1 gives each its signed push."""
    blocks = sorted(pushes)
    directions = {block: vector.directions[block] * (-1 if pushes[block] < 0 else 1) for block in blocks}
    return replace(vector, directions=directions, raw_norms={block: abs(pushes[block]) for block in blocks})


def _write_gguf(vector: SteeringVector, file: VectorFile, path: Path) -> str:
    if file.clamp:
        raise InputError("the source clamps, and a GGUF control vector can only add; convert it to lm-eval")
    if 0 in vector.layers:
        raise InputError("llama.cpp can't steer block 0; choose other --layers, or convert to lm-eval")
    write_gguf(vector, path, file.model_hint or vector.model)
    return "The strength is baked in: use coefficient 1 on these layers in repeng, or in llama.cpp:"


def _write_lm_eval(vector: SteeringVector, file: VectorFile, path: Path, hook_path: str | None) -> str:
    # lm-eval names modules from the base model down, so "transformer.h" is "h" there.
    known = hook_path or file.hook_path or (vector.blocks_path or "").partition(".")[2]
    write_lm_eval(vector, path, known or USUAL_HOOK_PATH, file.clamp)
    usage = f"The strength is baked in: give it to lm-eval as steer_path. It hooks {known or USUAL_HOOK_PATH}.N"
    return f"{usage}." if known else f"{usage}; if lm-eval can't resolve that, set --hook-path (h for GPT-2)."
