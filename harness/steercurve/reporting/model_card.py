"""The model card of a checkpoint that holds a vector: the setting, the run's verdict and its curve."""

from dataclasses import dataclass
from pathlib import PurePath

import yaml

from steercurve.analysis.run import AnalysedRun
from steercurve.core.layers import Layers
from steercurve.reporting.curve import curve_figure
from steercurve.reporting.deploy_lines import prompting
from steercurve.reporting.escaping import escape_markdown
from steercurve.reporting.measures import measures, shown_layer
from steercurve.reporting.style import figure_bytes
from steercurve.reporting.tables import Table, alpha_table

CURVE = "curve.png"
SURVEYED_MODEL_TYPES = ("llama", "granite")  # for which docs/how-to/deploy.md says what each server does


@dataclass(frozen=True)
class Export:
    blocks: Layers
    alpha: float
    model: str  # a Hub id, or a folder
    commit: str | None  # on the Hub
    adapter: str | None  # that was merged in
    is_runs_model: bool
    model_type: str
    switch: str | None  # the key of the configuration that was turned on for the biases to exist
    check: str  # a sentence on how well the folder agrees with the steered model


def server_cautions(export: Export) -> list[str]:
    """A bias that the architecture always has is loaded by every server. One behind a switch may be skipped."""
    if export.switch is None:
        return []
    if export.model_type in SURVEYED_MODEL_TYPES:
        return [f"Don't serve it with SGLang, which ignores {export.switch} and silently gives the unsteered model."]
    return [
        f"A server that ignores {export.switch}, as SGLang's own models do, silently gives the unsteered model. "
        "Compare your server's greedy answers with those of 'steercurve ask'."
    ]


def card_files(run: AnalysedRun, export: Export) -> dict[str, bytes]:
    """By name. The card is made to be published, so a model's folder goes by its last name alone."""
    labels = {Layers.of(label): label for label in run.manifest.layers}
    layer = labels.get(export.blocks, shown_layer(run))
    shown = measures(run, "target") + measures(run, "capability")
    title = f"Changes from the unsteered model at layer {layer}, with 95% intervals"
    model = escape_markdown(_model_name(export))
    parts = [
        f"---\n{yaml.safe_dump(_metadata(export))}---",
        f"# {model}, steered: {escape_markdown(run.manifest.name)}",
        f"This is {model} with a steering vector, added as a bias to the MLP output of {export.blocks}. "
        "It loads like the original, whose licence still applies. It was measured and written by steercurve.",
        *map(escape_markdown, prompting(run.manifest) + server_cautions(export)),
        "## Setting",
        _setting_table(run, export).markdown().partition("\n\n")[2],
        export.check,
        f"## Verdict: {run.verdict.verdict}",
        *map(escape_markdown, _verdict(run, export)),
        "## Curve",
        f"![The behaviour and its costs against the strength alpha]({CURVE})",
        alpha_table(run, layer, shown, title, "interval").markdown(),
    ]
    card = "\n\n".join(part.rstrip() for part in parts) + "\n"
    swept = PurePath(run.manifest.model.name).name
    figure = curve_figure(run, layer=layer, label=f"{run.manifest.name} on {swept}")
    return {"README.md": card.encode(), CURVE: figure_bytes(figure, "png")}


def _model_name(export: Export) -> str:
    return export.model if export.commit else PurePath(export.model).name


def _metadata(export: Export) -> dict[str, object]:
    base = {"base_model": export.model} if export.commit else {}
    return {"library_name": "transformers", "pipeline_tag": "text-generation", "tags": ["steering-vector"], **base}


def _setting_table(run: AnalysedRun, export: Export) -> Table:
    manifest = run.manifest
    cells = {
        "Model": _model_name(export) + (f" at commit {export.commit[:12]}" if export.commit else ""),
        "Adapter, merged in": PurePath(export.adapter or "").name,
        "Blocks, from 0": ", ".join(map(str, export.blocks)),
        "Strength (alpha)": f"{export.alpha:g}, in {manifest.alpha_unit} units",
        "Precision": manifest.model.dtype,
    }
    return Table.of_text("", list(cells), [list(cells.values())]).without_blank_columns()


def _verdict(run: AnalysedRun, export: Export) -> list[str]:
    """Its three lines without the next step, which is for the run's owner, behind any reason that they don't apply."""
    judged, doubts = run.verdict.judged, []
    if not export.is_runs_model:
        doubts.append("The run measured other weights than these, or another tokenizer.")
    if judged is None or (Layers.of(judged.layer), judged.alpha) != (export.blocks, export.alpha):
        doubts.append("This folder holds another setting than the one that the verdict is about.")
    advice, figures, gaps = run.verdict.summary
    return [*doubts, advice, figures, gaps.partition(" Next: ")[0]]
