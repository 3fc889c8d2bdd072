"""Several runs on one trade-off plot."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steercurve.analysis.run import AnalysedRun
from steercurve.reporting import marks, tradeoff
from steercurve.reporting.labels import Label
from steercurve.reporting.marks import not_measured, wrapped
from steercurve.reporting.measures import (
    Measure,
    alpha_label,
    gain_and_cost,
    is_chosen,
    layer_text,
    run_names,
    shown_layer,
)
from steercurve.reporting.style import INK, TWO_COLUMNS, is_wide, paper_style, series_style

PROMPT = marks.PROMPT | {"color": INK, "markerfacecolor": "white", "markeredgewidth": 1.2}
FULLY_LABELLED = 2  # with more curves than this, only their chosen settings and their ends are labelled


@dataclass(frozen=True, eq=False)
class _Curve:
    run: AnalysedRun
    name: str
    style: marks.Style
    gain: Measure
    cost: Measure
    points: pd.DataFrame


def tradeoff_figure(runs: Sequence[AnalysedRun], width: float = TWO_COLUMNS) -> Figure:
    """Each run at its recommended or best layer. Runs whose axes have different units get separate panels."""
    panels: dict[tuple[str, str], list[_Curve]] = {}
    unmeasured = []
    for index, (run, name) in enumerate(zip(runs, run_names(runs), strict=True)):
        gain, cost = gain_and_cost(run)
        if gain is None or cost is None:
            unmeasured.append(name)
            continue
        layer = shown_layer(run)
        name = wrapped(name, 2.4)
        label = f"{name}, {layer_text(layer)}"
        if len({run.manifest.alpha_unit for run in runs}) > 1:
            label += f"\n{alpha_label(run.manifest)}"
        style = marks.VECTOR | series_style(index) | {"label": label}
        curve = _Curve(run, name, style, gain, cost, tradeoff.points_at(gain, cost, layer))
        panels.setdefault((gain.label, cost.label), []).append(curve)
    wide, count = is_wide(width), max(1, len(panels))
    units = {alpha_label(run.manifest) for run in runs}
    title = f"Trade-off, labelled with {units.pop() if len(units) == 1 else 'α'}"
    with paper_style():
        height = count * (3.4 if wide else 2.6) + 0.6 + len(runs) * (0.08 if wide else 0.2)
        figure = Figure(figsize=(width, height))
        column = figure.subplots(count, squeeze=False)[:, 0]
        labels = {axes: _draw_panel(axes, curves, wide) for axes, curves in zip(column, panels.values(), strict=False)}
        if not panels:
            not_measured(column[0], "")
        return marks.finish(figure, title + (f"; not measured: {', '.join(unmeasured)}" if unmeasured else ""), labels)


def _draw_panel(axes: Axes, curves: list[_Curve], wide: bool) -> list[Label]:
    tradeoff.set_up_tradeoff(axes, curves[0].gain, curves[0].cost, pd.concat([curve.points for curve in curves]))
    labels = []
    for curve in curves:
        drawn = tradeoff.draw_curve(axes, curve.run, curve.points, curve.style)
        if len(curves) > (FULLY_LABELLED if wide else 1):
            drawn = drawn[is_chosen(curve.run, drawn) | (drawn.alpha.abs() == drawn.alpha.abs().max())]
        labels.append(tradeoff.alpha_labels(curve.run, drawn, curve.style["color"] if len(curves) > 1 else INK))
        tradeoff.draw_controls(axes, curve.points, marks.BAND)
    tradeoff.draw_budgets(axes, [curve.cost for curve in curves])
    # Runs with the same model, items and instruction share one prompt baseline.
    prompted = {_prompt_identity(curve): curve for curve in curves if len(curve.gain.prompt)}
    for curve in prompted.values():
        own = {"color": curve.style["color"], "label": f"prompt for {curve.name}"}
        tradeoff.draw_prompt(axes, curve.points, PROMPT | (own if len(prompted) > 1 else {}))
    return [each[0] for each in labels if each] + [label for each in labels for label in each[1:]]


def _prompt_identity(curve: _Curve) -> tuple[str | None, ...]:
    manifest = curve.run.manifest
    model = manifest.model
    return (
        manifest.instruction,
        model.weights,
        model.tokenizer,
        curve.gain.info.fingerprint,
        curve.cost.info.fingerprint,
    )
