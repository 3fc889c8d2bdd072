"""A run, or a vector, in the terminal."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from steercurve.analysis.run import AnalysedRun
from steercurve.analysis.verdict.summary import advises_asking, summarise
from steercurve.core.layers import LayerLabel
from steercurve.core.manifest import VectorInfo
from steercurve.core.vector import SteeringVector
from steercurve.reporting.checks import evidence_tables, shown_findings
from steercurve.reporting.deploy_lines import deploy_lines, folder_argument
from steercurve.reporting.escaping import one_line
from steercurve.reporting.evidence import example_table, vector_tables
from steercurve.reporting.measures import (
    PANEL_NAMES,
    Measure,
    alpha_label,
    compares_layers,
    measures,
    run_title,
    shown_layer,
)
from steercurve.reporting.tables import Detail, Table, alpha_table, probe_table, ranking_table

WIDTH = 100  # columns: longer lines are hard to read
TOP_LAYERS = 10
GLUE = "\0"  # stands for a space at which no line may break. `one_line` leaves none in a text
KEY = (
    "α is the strength. [a, b] is a 95% interval. The budget is held against a bound, at worst or at best, that is "
    "95% sure. Points are percentage points of answers. Nats measure likelihood: "
    "+1 makes the wanted answer 2.7 times as likely beside the other. docs/glossary.md explains other words."
)
WORD_STYLES = dict.fromkeys(["works", "recommended", "passed"], "green")
WORD_STYLES |= dict.fromkeys(
    [
        "degenerate",
        "over budget",
        "breaks in longer talk",
        "flagged",
        "cost unresolved",
        "inconclusive",
        "too-costly",
        "likelihood-only",
    ],
    "yellow",
)
WORD_STYLES |= dict.fromkeys(["invalid", "failed", "no-effect", "wrong-way"], "red")


def print_run(run: AnalysedRun, console: Console, verbose: bool = False) -> None:
    """The evidence in short, and the verdict's three lines last, where they stay in sight."""
    console.print(Text(f"\n{run_title(run.manifest)}", "bold"))
    if verbose:
        _print_details(run, console)
    for table in evidence_tables(run):
        print_table(table, console, WIDTH)
    if findings := shown_findings(run, with_notes=verbose):
        rows = [(finding.kind, finding.message) for finding in findings]
        print_table(Table.of_text("Findings", ["", ""], rows), console, WIDTH)
    if lines := deploy_lines(run):
        is_advised = run.verdict.verdict == "works" and not advises_asking(run.verdict)
        console.print(Text("\nTo use the vector" if is_advised else "\nTo try the vector", "bold"))
        console.print(Text("\n".join(f"  {one_line(line)}" for line in lines)), soft_wrap=True)
    if run.folder:
        more = "" if verbose else " --verbose prints every setting's numbers."
        page = one_line(str(run.folder / "report.html"))
        console.print(Text(f"\nThe curves and every answer are in {page}.{more}"), width=WIDTH)
    _print_verdict(run, console)


def _print_details(run: AnalysedRun, console: Console) -> None:
    """The three panels at the recommended or best layer, the ranking of layers, and the first answers."""
    manifest, layer = run.manifest, shown_layer(run)
    console.print(Text(f"Changes at layer {layer}, with 95% intervals, by {alpha_label(manifest)}.", "dim"))
    for panel, title in PANEL_NAMES.items():
        shown = measures(run, panel)
        if not shown:
            console.print(Text.assemble("\n", (title, "bold"), ": not measured"))
        judged = run.verdict.judged if panel == "off_target" else None
        # Probes are many, so their intervals and controls are given at the verdict's setting only.
        for table in _fitted(run, layer, shown, title, "estimate" if judged else "band", console.width):
            print_table(table, console)
        if shown and judged:
            print_table(probe_table(run, shown, layer, judged.alpha), console)
    if compares_layers(run.manifest):
        _print_ranking(run, console)
    if run.verdict.examples:
        print_table(example_table(run), console)
    console.print(Text(f"\n{KEY}", "dim"))


def print_vector(info: VectorInfo, vector: SteeringVector, console: Console) -> None:
    """Each layer's lengths and stability gate, the confound audit and the cosines with nuisance directions."""
    for table in vector_tables(info, vector):
        print_table(table, console)


def _fitted(
    run: AnalysedRun, layer: LayerLabel, shown: Sequence[Measure], title: str, detail: Detail, width: int
) -> Iterator[Table]:
    """Tables with as many measures side by side as the width allows. Only the first has the title."""
    while shown:
        table, count = alpha_table(run, layer, shown[:1], title, detail), 1
        while count < len(shown):
            wider = alpha_table(run, layer, shown[: count + 1], title, detail)
            if wider.width >= width:
                break
            table, count = wider, count + 1
        yield table
        shown, title = shown[count:], ""


def _print_ranking(run: AnalysedRun, console: Console) -> None:
    ranking = run.layer_ranking
    ranking = ranking[ranking.sign == ranking.sign.iloc[0]]
    print_table(ranking_table(run, ranking.head(TOP_LAYERS)), console)
    if len(rest := ranking.iloc[TOP_LAYERS:]):
        console.print(Text(f"{len(rest)} more in layers.csv, of which {rest.tied.sum()} tie with the best.", "dim"))


def _print_verdict(run: AnalysedRun, console: Console) -> None:
    verdict = run.verdict
    console.print(Text.assemble("\nVerdict: ", (verdict.verdict, WORD_STYLES[verdict.verdict]), style="bold"))
    lines = summarise(verdict, run.manifest, folder_argument(run.folder)) if run.folder else verdict.summary
    for number, line in enumerate(lines, 1):
        wrapped = _wrapped(f"{number}. {one_line(line)}", min(console.width, WIDTH))
        console.print(Text(wrapped, "bold" if number == 1 else ""), soft_wrap=True)


def _wrapped(line: str, width: int) -> str:
    """A command in backticks stays on one line, however long, so that it can be copied."""
    glued = re.sub(r"`[^`]*`", lambda command: command[0].replace(" ", GLUE), line)
    filled = textwrap.fill(glued, width, subsequent_indent="   ", break_long_words=False, break_on_hyphens=False)
    return filled.replace(GLUE, " ")


def print_table(table: Table, console: Console, width: int | None = None) -> None:
    has_headings = any(column.heading for column in table.columns)
    shown = RichTable(
        box=box.SIMPLE_HEAD,
        show_header=has_headings,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
        header_style="",
    )
    for column in table.columns:
        # Names wrap and numbers don't, since half a number misleads.
        least = max(map(len, column.cells)) if column.numeric else None
        justify = "right" if column.numeric else "left"
        shown.add_column(Text(column.heading), justify=justify, overflow="fold", min_width=least)  # type: ignore[arg-type]
    for row in table.rows:
        shown.add_row(*(Text(cell, WORD_STYLES.get(cell, "")) for cell in row))
    console.print(Text(f"\n{table.title}".rstrip(), "bold"))
    console.print(shown, width=width)
