"""Finding the model that a finished run was swept on."""

from pathlib import Path
from typing import Any

from steercurve.analysis.run import AnalysedRun
from steercurve.core.files import typed_path
from steercurve.core.model_spec import ModelSpec
from steercurve.engine.checkpoint import Checkpoint


def checkpoint_of(
    run: AnalysedRun, model: Any = None, tokenizer: Any = None, *, trust_remote_code: bool, **changes: Any
) -> Checkpoint:
    """The run's own model at the run's commit, or else `model`: a Hub id, a folder, or one that is loaded.

    `changes` are to the keys of the sweep file's `model`.
    """
    # A run folder may be a stranger's, and so can't vouch for a model's code.
    keys = (run.manifest.spec.get("model") or {}) | changes | {"trust_remote_code": trust_remote_code}
    if isinstance(model, str | Path):
        spec = ModelSpec.model_validate(keys | {"name": str(model), "revision": None, "adapter": None})
        return Checkpoint(spec, Path.cwd())
    recorded = run.manifest.model
    spec = ModelSpec.model_validate(keys | {"name": recorded.name, "revision": recorded.revision})
    return Checkpoint(spec, _sweep_files_folder(run, spec), model, tokenizer)


def _sweep_files_folder(run: AnalysedRun, spec: ModelSpec) -> Path:
    """A run records a model's folder as its sweep file had it, and is usually kept below that file."""
    above = [run.folder.resolve(), *run.folder.resolve().parents] if run.folder else []
    paths = [typed_path(name) for name in (spec.name, spec.adapter) if name]
    for folder in above:
        if any(any((folder / path).glob("*config.json")) for path in paths):
            return folder
    return Path.cwd()
