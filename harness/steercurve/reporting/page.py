"""`report.html`: one file that needs no network."""

import hashlib
import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from steercurve.analysis.run import AnalysedRun
from steercurve.analysis.verdict.summary import summarise
from steercurve.core.manifest import Finding, Panel
from steercurve.reporting import tables
from steercurve.reporting.answers import answer_sets
from steercurve.reporting.checks import evidence_tables, shown_findings
from steercurve.reporting.deploy_lines import folder_argument
from steercurve.reporting.evidence import provenance_table, reliability_table, vector_tables
from steercurve.reporting.measures import PANEL_NAMES, compares_layers, measures
from steercurve.reporting.tables import Table
from steercurve.reporting.views import View


@dataclass(frozen=True, eq=False)
class RunSection:
    """One run's part of the page."""

    view: View
    figures: dict[str, bytes]  # SVG, by name

    @property
    def run(self) -> AnalysedRun:
        return self.view.run

    def summary(self) -> list[list[str]]:
        """The verdict's lines in pieces, of which every other one is a command. Only the next step has any."""
        run = self.run
        lines = summarise(run.verdict, run.manifest, folder_argument(run.folder)) if run.folder else run.verdict.summary
        *findings, next_step = lines
        return [*([line] for line in findings), next_step.split("`")]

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
        by_sign = self.run.layer_ranking.groupby("sign", sort=False) if compares_layers(self.run.manifest) else []
        return [tables.ranking_table(self.run, rows) for _, rows in by_sign]

    def evidence_tables(self) -> list[Table]:
        return evidence_tables(self.run)

    def findings(self) -> list[Finding]:
        return shown_findings(self.run, with_notes=False)

    def item_tables(self) -> list[Table]:
        return [reliability_table(self.run)] if self.run.verdict.reliability else []

    def audit_tables(self) -> list[Table]:
        return vector_tables(self.run.manifest.vector, self.run.vector)

    def provenance(self) -> Table:
        return provenance_table(self.run.manifest)

    def spec_text(self) -> str:
        return json.dumps(self.run.manifest.spec, indent=2, ensure_ascii=False)

    def answer_sets(self) -> list[dict[str, Any]]:
        return answer_sets(self.run, self.view.layer)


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
