"""The tables, figures and page that a sweep leaves beside its records."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from steercurve.analysis.persistence import persistence_table
from steercurve.files import replacing
from steercurve.reporting.curve import curve_figure
from steercurve.reporting.escaping import csv_text
from steercurve.reporting.heatmaps import heatmap_figure
from steercurve.reporting.layer_figures import pareto_figure, ranking_figure
from steercurve.reporting.measures import compares_layers, layer_ranking
from steercurve.reporting.page import RunSection, render_page
from steercurve.reporting.persistence import persistence_figure
from steercurve.reporting.style import TWO_COLUMNS, figure_bytes
from steercurve.run import Run

LAYER_FIGURES = {"layer-ranking": ranking_figure, "layer-tradeoff": pareto_figure, "layer-heatmaps": heatmap_figure}
RUN_FORMATS = ("png", "svg")
OUTPUT_FILES = (
    *("results.csv", "verdict.json", "layers.csv", "persistence.csv", "report.html"),
    *(f"{name}.{suffix}" for name in ("curve", "persistence", *LAYER_FIGURES) for suffix in RUN_FORMATS),
)


def run_figures(run: Run, width: float = TWO_COLUMNS) -> dict[str, Figure]:
    """`curve`; for several layers `layer-ranking`, `layer-tradeoff` and `layer-heatmaps`; for spans `persistence`."""
    figures = {"curve": curve_figure(run, width=width)}
    if compares_layers(run):
        ranking = layer_ranking(run)
        figures |= {name: draw(run, ranking, width) for name, draw in LAYER_FIGURES.items()}
    if any(info.span for info in run.manifest.evals):
        figures["persistence"] = persistence_figure(run, width)
    return figures


def write_run_outputs(run: Run, folder: Path) -> None:
    """Write those of `OUTPUT_FILES` that apply to this run."""
    figures = run_figures(run)
    files = {f"{name}.{suffix}": figure_bytes(figures[name], suffix) for name in figures for suffix in RUN_FORMATS}
    files["report.html"] = render_page([RunSection(run, {name: files[f"{name}.svg"] for name in figures})]).encode()
    files["verdict.json"] = (run.verdict.model_dump_json(indent=2) + "\n").encode()
    write_files(files | {f"{name}.csv": csv_text(table).encode() for name, table in run_numbers(run).items()}, folder)


def run_numbers(run: Run) -> dict[str, pd.DataFrame]:
    numbers = {"results": run.results} | ({"layers": layer_ranking(run)} if compares_layers(run) else {})
    if any(info.span for info in run.manifest.evals):
        numbers["persistence"] = persistence_table(run.records)
    return numbers


def write_files(files: dict[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        with replacing(folder / name) as scratch:
            scratch.write_bytes(content)
