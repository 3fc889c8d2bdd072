"""The tables, figures and page that a sweep leaves beside its records."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from steercurve.files import replacing
from steercurve.reporting.curve import curve_figure
from steercurve.reporting.escaping import csv_text
from steercurve.reporting.heatmaps import heatmap_figure
from steercurve.reporting.layer_figures import pareto_figure, ranking_figure
from steercurve.reporting.measures import compares_layers, layer_ranking
from steercurve.reporting.page import RunSection, render_page
from steercurve.reporting.style import TWO_COLUMNS, figure_bytes
from steercurve.run import Run

LAYER_FIGURES = {"layer-ranking": ranking_figure, "layer-tradeoff": pareto_figure, "layer-heatmaps": heatmap_figure}
RUN_FORMATS = ("png", "svg")
OUTPUT_FILES = (
    *("results.csv", "verdict.json", "layers.csv", "report.html"),
    *(f"{name}.{suffix}" for name in ("curve", *LAYER_FIGURES) for suffix in RUN_FORMATS),
)


def run_figures(run: Run, width: float = TWO_COLUMNS) -> dict[str, Figure]:
    """`curve` and, for several layers, `layer-ranking`, `layer-tradeoff` and `layer-heatmaps`."""
    figures = {"curve": curve_figure(run, width=width)}
    if compares_layers(run):
        ranking = layer_ranking(run)
        figures |= {name: draw(run, ranking, width) for name, draw in LAYER_FIGURES.items()}
    return figures


def write_run_outputs(run: Run, folder: Path) -> None:
    """Write those of `OUTPUT_FILES` that apply, and remove the others, which would describe an earlier run."""
    files = {f"{name}.csv": csv_text(table).encode() for name, table in run_numbers(run).items()}
    files["verdict.json"] = (run.verdict.model_dump_json(indent=2) + "\n").encode()
    write_files(files, folder)  # first, so that the numbers outlive a failure in drawing
    figures = run_figures(run)
    drawn = {f"{name}.{suffix}": figure_bytes(figures[name], suffix) for name in figures for suffix in RUN_FORMATS}
    drawn["report.html"] = render_page([RunSection(run, {name: drawn[f"{name}.svg"] for name in figures})]).encode()
    write_files(drawn, folder)
    for name in set(OUTPUT_FILES) - files.keys() - drawn.keys():
        (folder / name).unlink(missing_ok=True)


def run_numbers(run: Run) -> dict[str, pd.DataFrame]:
    return {"results": run.results} | ({"layers": layer_ranking(run)} if compares_layers(run) else {})


def write_files(files: dict[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        with replacing(folder / name) as scratch:
            scratch.write_bytes(content)
