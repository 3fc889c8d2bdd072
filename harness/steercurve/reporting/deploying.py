"""The lines that put a run's setting to use."""

import shlex

from steercurve.analysis.run import AnalysedRun
from steercurve.core.layers import Layers


def deploy_lines(run: AnalysedRun) -> list[str]:
    """A setting that the verdict doesn't recommend has to be named."""
    manifest, judged, folder = run.manifest, run.verdict.judged, str(run.folder)
    if judged is None or run.folder is None:
        return []
    lines = [shlex.join(["steercurve", "ask", folder, "What should I do this weekend?"])]
    if run.verdict.verdict not in ("works", "likelihood-only", "too-costly"):
        return lines
    blocks = Layers.of(judged.layer)
    if manifest.exportable and manifest.positions == "all" and 0 not in blocks:
        lines.append(shlex.join(["steercurve", "convert", folder, "--to", "gguf", "--out", "vector.gguf"]))
    layer = blocks[0] if len(blocks) == 1 else list(blocks)
    setting = "" if run.verdict.alpha is not None else f", layer={layer}, alpha={judged.alpha:g}"
    return [*lines, f"with steercurve.steer(model, {folder!r}{setting}): ...  # in Python, around model.generate"]
