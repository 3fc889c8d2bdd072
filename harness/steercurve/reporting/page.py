"""`report.html`: one file that needs no network."""

import hashlib
import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import pandas as pd
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from steercurve.analysis.run import AnalysedRun
from steercurve.core.manifest import Panel
from steercurve.reporting import tables
from steercurve.reporting.evidence import (
    control_table,
    example_table,
    provenance_table,
    reliability_table,
    vector_tables,
)
from steercurve.reporting.measures import (
    PANEL_NAMES,
    alpha_label,
    alpha_text,
    compares_layers,
    is_at,
    measures,
)
from steercurve.reporting.tables import Table
from steercurve.reporting.views import View

SHOWN_PROMPTS = 40  # of each eval; with one layer's texts only, this keeps the page to a few megabytes


@dataclass(frozen=True, eq=False)
class RunSection:
    """One run's part of the page."""

    view: View
    figures: dict[str, bytes]  # SVG, by name

    @property
    def run(self) -> AnalysedRun:
        return self.view.run

    def panel_tables(self, panel: Panel) -> list[Table]:
        run, layer = self.run, self.view.layer
        return [
            tables.alpha_table(run, layer, [measure], f"{PANEL_NAMES[panel]}: {measure.name}, layer {layer}")
            for measure in measures(run, panel)
        ]

    def probe_tables(self) -> list[Table]:
        probes, judged = measures(self.run, "off_target"), self.run.verdict.judged
        return [tables.probe_table(self.run, probes, judged.layer, judged.alpha)] if probes and judged else []

    def ranking_tables(self) -> list[Table]:
        by_sign = self.run.layer_ranking.groupby("sign", sort=False) if compares_layers(self.run) else []
        return [tables.ranking_table(self.run, rows) for _, rows in by_sign]

    def control_tables(self) -> list[Table]:
        return [table for table in (control_table(self.run), reliability_table(self.run)) if table.rows]

    def examples(self) -> Table:
        return example_table(self.run)

    def audit_tables(self) -> list[Table]:
        return vector_tables(self.run.manifest.vector, self.run.vector)

    def provenance(self) -> Table:
        return provenance_table(self.run.manifest)

    def spec_text(self) -> str:
        return json.dumps(self.run.manifest.spec, indent=2, ensure_ascii=False)

    def generations(self) -> dict[str, Any] | None:
        """What the slider moves through: the shown layer's texts at each alpha, and the prompt baseline's."""
        run, layer = self.run, self.view.layer
        samples = run.samples
        at_layer = is_at(samples, layer)
        if not at_layer.any():
            return None
        alphas = sorted(samples.alpha[at_layer].unique())
        sets: dict[str, dict[str, Any]] = {}
        for name, rows in samples[at_layer | (samples.condition == "prompt")].groupby("eval", sort=False):
            prompts = [_answers(item, alphas) for _, item in list(rows.groupby("item"))[:SHOWN_PROMPTS]]
            # Probes that share their generations are listed once.
            shared = sets.setdefault(json.dumps(prompts), {"names": [], "prompts": prompts})
            shared["names"].append(name)
            shared["total"] = int(rows["item"].nunique())
        statuses = tables.status_words(run, layer)
        judged = run.verdict.judged
        return {
            "layer": str(layer),
            "unit": alpha_label(run.manifest),
            "alphas": [{"label": alpha_text(alpha), "status": statuses[alpha]} for alpha in alphas],
            "zero": alphas.index(0),
            "start": alphas.index(judged.alpha) if judged and judged.alpha in alphas else len(alphas) - 1,
            "sets": list(sets.values()),
        }


def _answers(rows: pd.DataFrame, alphas: list[float]) -> dict[str, Any]:
    texts = rows.text.where(rows.finished.astype(bool), rows.text + " […]")
    steered = dict(zip(rows.alpha, texts, strict=True))
    return {
        "prompt": rows.prompt.iloc[0],
        "steered": [steered.get(alpha) for alpha in alphas],
        "instructed": next(iter(texts[rows.condition == "prompt"]), None),
    }


def render_page(
    sections: Sequence[RunSection], overlays: Mapping[str, bytes] | None = None, title: str | None = None
) -> str:
    """`overlays` are the SVGs that compare several runs, which then open the page with their verdicts."""
    assets = files("steercurve.reporting") / "assets"
    template, style, script = (
        (assets / f"report.{suffix}").read_text(encoding="utf-8") for suffix in ("html", "css", "js")
    )
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = _base64
    return environment.from_string(template).render(
        sections=sections,
        overlays=overlays,
        title=title or (f"{len(sections)} runs" if overlays else sections[0].view.title),
        summary=overlays and tables.summary_table([section.view for section in sections]),
        style=Markup(style),
        script=Markup(script),
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
    )


def _base64(content: bytes) -> str:
    return b64encode(content).decode()
