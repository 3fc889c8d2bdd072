"""How a report shows each run: under which name, at which layer and in which colour."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from steercurve.analysis.run import AnalysedRun
from steercurve.core.errors import InputError
from steercurve.core.layers import LayerLabel
from steercurve.reporting.escaping import one_line
from steercurve.reporting.measures import layer_text, run_title, shown_layer
from steercurve.reporting.style import series_style


@dataclass(frozen=True, eq=False)
class View:
    run: AnalysedRun
    layer: LayerLabel
    name: str  # in tables
    legend: str
    title: str
    style: dict[str, Any]


def views_of(
    runs: Sequence[AnalysedRun],
    labels: str | Sequence[str] | None = None,
    layer: LayerLabel | Sequence[LayerLabel] | None = None,
) -> list[View]:
    """`labels` has one for each run. `layer` is one for all of them, or one for each."""
    given = [one_line(label) for label in ([labels] if isinstance(labels, str) else labels or [])]
    if given and not len(given) == len(set(given) - {""}) == len(runs):
        raise InputError(f"give each run one label of its own, in the runs' order; got {given} for {len(runs)}")
    layers = [*layer] if isinstance(layer, Sequence) and not isinstance(layer, str) else [layer]
    if len(layers) not in (1, len(runs)):
        raise InputError(f"give one layer for all runs, or one for each; got {len(layers)} for {len(runs)}")
    # Runs with one unit of alpha are drawn together, so they get neighbouring styles, which differ.
    units = [run.manifest.alpha_unit for run in runs]
    order = sorted(range(len(runs)), key=lambda index: units.index(units[index]))
    views = []
    for index, (run, name) in enumerate(zip(runs, given or _names(runs), strict=True)):
        shown = _swept(run, name, layers[index % len(layers)])
        legend = name if given else f"{name}, {layer_text(shown)}"
        title = name if given else run_title(run.manifest)
        views.append(View(run, shown, name, legend, title, series_style(order.index(index))))
    return views


def _swept(run: AnalysedRun, name: str, layer: LayerLabel | None) -> LayerLabel:
    if layer is None:
        return shown_layer(run)
    swept = {str(label): label for label in run.manifest.layers}
    if str(layer) not in swept:
        raise InputError(f"{name}: layer {layer} was not swept in full; choose from {', '.join(swept)}")
    return swept[str(layer)]


def _names(runs: Sequence[AnalysedRun]) -> list[str]:
    """The shortest kind of name that tells the runs apart."""
    manifests = [run.manifest for run in runs]
    kinds = [
        [manifest.name for manifest in manifests],
        [f"{manifest.name} ({manifest.method})" for manifest in manifests],
        [f"{manifest.name} on {manifest.model.name.rpartition('/')[2]}" for manifest in manifests],
        [run.folder.resolve().name if run.folder else run.manifest.name for run in runs],
        [f"{manifest.name} ({number})" for number, manifest in enumerate(manifests, 1)],
    ]
    printable = [list(map(one_line, names)) for names in kinds]
    return next(names for names in printable if len(set(names)) == len(runs))


def share_a_prompt(views: Sequence[View], evals: Sequence[object]) -> bool:
    """Whether one prompt baseline stands for all of these runs. `evals` has what each is drawn on, as fingerprints."""
    manifests = [view.run.manifest for view in views]
    models = {(manifest.model.weights, manifest.model.tokenizer, manifest.model.dtype) for manifest in manifests}
    seeds = {manifest.seed for manifest in manifests}
    instructions = {manifest.instruction for manifest in manifests} - {None}
    return len(models) == len(seeds) == len(instructions) == len(set(evals)) == 1
