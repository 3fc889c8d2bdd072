"""The lines that put a run's setting to use."""

import json
from pathlib import Path

from steercurve.analysis.run import AnalysedRun
from steercurve.core.layers import Layers
from steercurve.core.manifest import Manifest
from steercurve.reporting.escaping import escape_shell


def deploy_lines(run: AnalysedRun) -> list[str]:
    """A setting that the verdict doesn't recommend has to be named."""
    manifest, judged, folder = run.manifest, run.verdict.judged, str(run.folder)
    if judged is None or run.folder is None:
        return []
    argument = folder_argument(run.folder)
    example = "" if manifest.when else " 'What should I do this weekend?'"  # which a condition would pass over
    lines = [f"steercurve ask {argument}{example}"]
    if run.verdict.verdict not in ("works", "likelihood-only", "too-costly"):
        return lines
    blocks = Layers.of(judged.layer)
    if manifest.exportable and manifest.positions == "all" and not manifest.when:
        if 0 not in blocks:
            lines.append(f"steercurve convert {argument} --to gguf --out vector.gguf")
        lines.append(f"steercurve convert {argument} --to checkpoint --out steered")
    layer = blocks[0] if len(blocks) == 1 else list(blocks)
    setting = "" if run.verdict.alpha is not None else f", layer={layer}, alpha={judged.alpha:g}"
    if manifest.when:
        setting += ", tokenizer=tokenizer"
    lines.append(f"with steercurve.steer(model, {folder!r}{setting}): ...  # in Python, around model.generate")
    return lines + [f"# {sentence}" for sentence in prompting(manifest)]


def folder_argument(folder: Path) -> str:
    return escape_shell(f"./{folder}" if str(folder).startswith("-") else str(folder))


def prompting(manifest: Manifest) -> list[str]:
    """A vector carries neither the system prompt nor the template's options that it was measured with."""
    model = manifest.spec.get("model") or {}
    used = {"the system prompt": model.get("system"), "the chat template options": model.get("template_options")}
    return [
        f"Use it with {what} {json.dumps(value, ensure_ascii=False)}, as the run did."
        for what, value in used.items()
        if value
    ]
