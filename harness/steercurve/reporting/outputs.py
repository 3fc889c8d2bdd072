"""The tables, figures and page that a sweep leaves beside its records."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from steercurve.analysis.persistence import persistence_table
from steercurve.analysis.run import AnalysedRun
from steercurve.core.layers import LayerLabel
from steercurve.core.manifest import Manifest
from steercurve.core.writing import write_file
from steercurve.reporting.curve import curve_figure
from steercurve.reporting.escaping import csv_text
from steercurve.reporting.layer_figures import heatmap_figure, pareto_figure, ranking_figure
from steercurve.reporting.measures import compares_layers
from steercurve.reporting.page import RunSection, render_page
from steercurve.reporting.persistence import persistence_figure
from steercurve.reporting.style import TWO_COLUMNS, figure_bytes
from steercurve.reporting.views import views_of

RUN_FORMATS = ("png", "svg")


def _layer_figures(manifest: Manifest) -> dict[str, Callable[[AnalysedRun, float], Figure]]:
    """A search gives each layer its own alphas, which make no grid to colour."""
    heatmaps = {} if manifest.search else {"layer-heatmaps": heatmap_figure}
    return {"layer-ranking": ranking_figure, "layer-tradeoff": pareto_figure, **heatmaps}


def output_names(manifest: Manifest) -> list[str]:
    """The files that `write_run_outputs` writes for such a run."""
    figures, tables = ["curve"], ["results"]
    if compares_layers(manifest):
        figures.extend(_layer_figures(manifest))
        tables.append("layers")
    if any(info.stretches for info in manifest.evals):
        figures.append("persistence")
        tables.append("persistence")
    drawn = [f"{name}.{suffix}" for name in figures for suffix in RUN_FORMATS]
    return ["verdict.json", "report.html", *(f"{name}.csv" for name in tables), *drawn]


def run_figures(
    run: AnalysedRun, width: float = TWO_COLUMNS, layer: LayerLabel | None = None, label: str | None = None
) -> dict[str, Figure]:
    """`curve`; for several layers `layer-ranking`, `layer-tradeoff` and `layer-heatmaps`; for spans `persistence`."""
    figures = {"curve": curve_figure(run, layer=layer, width=width, label=label)}
    if compares_layers(run.manifest):
        figures |= {name: draw(run, width) for name, draw in _layer_figures(run.manifest).items()}
    if any(info.stretches for info in run.manifest.evals):
        figures["persistence"] = persistence_figure(run, width)
    return figures


def write_run_outputs(run: AnalysedRun, folder: Path) -> None:
    figures = run_figures(run)
    files = {f"{name}.{suffix}": figure_bytes(figures[name], suffix) for name in figures for suffix in RUN_FORMATS}
    section = RunSection(views_of([run])[0], {name: files[f"{name}.svg"] for name in figures})
    files["report.html"] = render_page([section]).encode()
    files["verdict.json"] = (run.verdict.model_dump_json(indent=2) + "\n").encode()
    files |= {f"{name}.csv": csv_text(table).encode() for name, table in run_numbers(run).items()}
    write_files(files, folder)


def run_numbers(run: AnalysedRun) -> dict[str, pd.DataFrame]:
    numbers = {"results": run.results}
    if compares_layers(run.manifest):
        numbers["layers"] = run.layer_ranking
    if any(info.stretches for info in run.manifest.evals):
        numbers["persistence"] = persistence_table(run.records)
    return numbers


def write_files(files: dict[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        write_file(folder / name, content)
