"""A comparison in words and tables: for the terminal, a CI summary (Markdown) and a test report (JUnit XML)."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from xml.etree import ElementTree

import numpy as np
from more_itertools import flatten, map_reduce
from rich.console import Console

from steercurve.analysis.nightly.pairing import AGREEMENT
from steercurve.analysis.nightly.result import BrokenSetting, Check, Comparison, MovedItem
from steercurve.analysis.verdict.phrases import BARE_UNITS
from steercurve.core.metric import STEERED_SHARE
from steercurve.reporting.escaping import escape_markdown, one_line
from steercurve.reporting.measures import alpha_text, number_text, ratio_text
from steercurve.reporting.tables import Column, Table
from steercurve.reporting.terminal import WIDTH, print_table

OUTCOME_WORDS = {"pass": "PASS", "regressed": "REGRESSED", "cannot-tell": "CAN'T TELL"}
SEVERITY = ["ok", "improved", "unclear", "moved", "unconfirmed", "regressed"]
WHAT_REGRESSED = {"target": "the effect is weaker", "capability": "the cost is higher", "off_target": "the probe moved"}
FAULTS = {"overdose": "the effect grew by over half", "over-budget": "the cost crossed the budget"}
FIGURES = ["baseline", "run", "margin"]
GROUNDS = {
    "agreement": "the items agree",
    "rounding": "put down to rounding",
    "unpinned": "no clear move past the margin",
}
MORE_ITEMS = "add items and renew the baseline, or widen a margin: --tolerance EVAL.METRIC=VALUE (0.05 is 5 points)"
EXCERPT = 160  # characters of a prompt or an answer


def headline(comparison: Comparison) -> str:
    return one_line(f"{OUTCOME_WORDS[comparison.outcome]}: {comparison.run} against {comparison.baseline}")


def reasons(comparison: Comparison) -> list[str]:
    """Why the outcome is what it is, the weightiest first."""
    return list(flatten(_sections(comparison).values()))


def comparison_text(comparison: Comparison) -> str:
    return terminal_text(headline(comparison), _sections(comparison), _tables(comparison))


def comparison_markdown(comparison: Comparison) -> str:
    parts = [f"## {escape_markdown(headline(comparison))}\n"]
    for title, lines in _sections(comparison).items():
        parts += [f"**{title}**\n", "".join(f"- {escape_markdown(line)}\n" for line in lines)]
    return "\n".join([*parts, *(table.markdown() for table in _tables(comparison))])


def comparison_junit(comparison: Comparison) -> str:
    """A regression is a failure, and whatever else withholds a pass is an error."""
    suite = ElementTree.Element("testsuite", name="steercurve compare")
    for group, name, problem, message in _test_cases(comparison):
        case = ElementTree.SubElement(suite, "testcase", classname=f"steercurve.{group}", name=one_line(name))
        if problem:
            ElementTree.SubElement(case, problem, message=one_line(message)).text = one_line(message)
    for count, path in (("tests", "testcase"), ("failures", "*/failure"), ("errors", "*/error")):
        suite.set(count, str(len(suite.findall(path))))
    root = ElementTree.Element("testsuites", suite.attrib)
    root.append(suite)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"


def terminal_text(heading: str, sections: Mapping[str, Sequence[str]], tables: list[Table]) -> str:
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = min(console.width, WIDTH) if console.is_terminal else WIDTH
    with console.capture() as capture:
        console.print(heading, style="bold")
        for title, lines in sections.items():
            console.print(f"\n{title}", style="bold")
            for line in lines:
                console.print(
                    textwrap.fill(
                        line, console.width, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False
                    )
                )
        for table in tables:
            print_table(table, console)
    return "".join(line.rstrip() + "\n" for line in capture.get().splitlines())


def table_of_rows(title: str, headings: list[str], rows: list[list[str]], numeric: list[str]) -> Table:
    columns = [
        Column(heading, [one_line(row[index]) for row in rows], heading in numeric)
        for index, heading in enumerate(headings)
    ]
    return Table(title, columns).without_blank_columns()


def change_text(change: float, of: Check | MovedItem) -> str:
    """As a sweep shows it: a loss as a percentage, and a share in points."""
    if of.kind == "loss":
        return ratio_text(change)
    return number_text(100 * change, 1) if of.kind == "yes-no" else number_text(change)


def unit_text(of: Check | MovedItem) -> str:
    """What follows a `change_text`, with its space."""
    if of.kind == "yes-no":
        return " points"
    return "" if of.kind == "loss" or of.unit in BARE_UNITS else f" {of.unit}"


def setting_text(setting: Check | BrokenSetting | MovedItem) -> str:
    return f"layer {setting.layer}, α {alpha_text(setting.alpha)}" if setting.alpha else "unsteered"


def _test_cases(comparison: Comparison) -> Iterator[tuple[str, str, str | None, str]]:
    yield "runs", "comparable", "error" if comparison.obstacles else None, "; ".join(comparison.obstacles)
    if not comparison.obstacles:
        yield "runs", "sound", "failure" if comparison.broken else None, "; ".join(map(_broken_text, comparison.broken))
    for check in (*comparison.effects, *comparison.unsteered):
        problem = {"regressed": "failure", "unconfirmed": "error"}.get(check.status)
        yield check.panel, f"{check.name}, {setting_text(check)}", problem, _check_text(check)


def _broken_text(setting: BrokenSetting) -> str:
    return f"{setting_text(setting)}: newly {setting.status}"


def _sections(comparison: Comparison) -> dict[str, list[str]]:
    """With a line for each metric that withholds a pass. That one isn't shown to hold doesn't mean that it failed."""
    worst = [checks[0] for checks in _by_metric(comparison.failures)]
    failed = [_check_text(check) for check in worst if check.status == "regressed"]
    unsettled = [_check_text(check) for check in worst if check.status == "unconfirmed"]
    if comparison.outcome == "cannot-tell" and any(check.needed for check in worst):
        unsettled.append(MORE_ITEMS)
    sections = {
        "Not comparable": comparison.obstacles,
        "Failed": [*map(_broken_text, comparison.broken), *failed],
        "Too few items to tell (no failure is shown)": unsettled,
        "Notes": list(_notes(comparison)),
    }
    return {title: list(map(one_line, lines)) for title, lines in sections.items() if lines}


def _notes(comparison: Comparison) -> Iterator[str]:
    if comparison.outcome == "pass":
        rounded = sum(check.status == "unclear" for check in comparison.effects)
        but = f", but for {rounded} whose change is put down to rounding" if rounded else ""
        yield f"all {len(comparison.effects)} steering effects agree or are inside their margins{but}"
    yield from comparison.skipped
    if any(check.metric == STEERED_SHARE.name for check in comparison.effects):
        yield "costs are compared with steering forced on, and targets and probes under 'when'"
    for checks in _by_metric([check for check in comparison.effects if check.missing]):
        most = max(checks, key=lambda check: check.missing)
        yield f"{most.name}: up to {most.missing} of {most.n + most.missing} items lack a score"
    if moved := [check.name for check in comparison.unsteered if check.status == "moved"]:
        yield f"the unsteered model moved, which alone is no regression: {', '.join(moved)}"
    elif comparison.noisy and comparison.outcome != "regressed":
        differ = any(check.change for check in comparison.unsteered)
        cause = "the same model gave other unsteered scores" if differ else "the runs may have rounded differently"
        remedy = "; float32, or the baseline's batch size, would remove that noise"
        yield cause if comparison.outcome == "pass" else cause + remedy


def _check_text(check: Check) -> str:
    before, after, margin = _figures(check)
    unit = unit_text(check)
    what = WHAT_REGRESSED[check.panel] if check.alpha else f"the model {'got worse' if check.worse else 'moved'}"
    if check.metric == STEERED_SHARE.name:
        what = f"'when' steers {'fewer' if check.change < 0 else 'more'} of its prompts"
    what = FAULTS.get(check.fault or "", what)
    if check.status == "unconfirmed":
        more = f"about {check.needed:,} would settle it" if check.needed else "more would settle it"
        what = f"{check.n} items are too few to confirm that it held; {more}"
        if check.missing and not check.needed:
            what = f"{check.missing} missing scores could hide a loss; a run that has them would settle it"
    figures = f"It was {before} and is {after}{unit if check.alpha else ''}"
    figures += f" (change {change_text(check.change, check)}{unit}, margin {margin}; {_ground_text(check)})"
    return f"{check.name}, {setting_text(check)}: {what}. {figures}"


def _figures(check: Check) -> list[str]:
    """Baseline, run and margin."""
    text = change_text if check.alpha else _level_text
    return [text(check.baseline, check), text(check.run, check), _size_text(check.tolerance, check)]


def _level_text(level: float, check: Check) -> str:
    if check.kind == "yes-no":
        return f"{level:.1%}"
    return number_text(np.exp(level) if check.kind == "loss" else level).removeprefix("+")


def _size_text(size: float, check: Check) -> str:
    return change_text(size, check).removeprefix("+")


def _ground_text(check: Check) -> str:
    """What decided it, and no other bound."""
    if check.decided_by == "agreement" and abs(check.change) > AGREEMENT:
        return "the items agree, but for a near tie"
    if check.decided_by in GROUNDS:
        return GROUNDS[check.decided_by]
    if check.decided_by == "bound":
        return f"at worst {change_text(check.bound, check)}"
    interval = f"[{change_text(check.low, check)}, {change_text(check.high, check)}]"
    if check.limit is None:
        return f"{interval} excludes 0"
    if check.least_cost is None:
        return f"{interval}, limit {change_text(check.limit, check)}"
    return f"costs at least {_size_text(check.least_cost, check)}, budget {_size_text(check.limit, check)}"


def _by_metric(checks: list[Check]) -> list[list[Check]]:
    """Each metric's checks, the worst first."""
    groups: dict[tuple[str, bool], list[Check]] = {}
    for check in checks:
        groups.setdefault((check.name, check.alpha is None), []).append(check)
    return [
        sorted(group, key=lambda check: (SEVERITY.index(check.status), abs(check.change)), reverse=True)
        for group in groups.values()
    ]


def _tables(comparison: Comparison) -> list[Table]:
    moved = [check for check in comparison.unsteered if check.change]
    worst = [checks[0] for checks in _by_metric([*comparison.effects, *moved])]
    held = [_check_row(check) for check in worst if check not in comparison.failures]
    tables = [
        table_of_rows("Inputs that changed", ["input", "baseline", "run"], _input_rows(comparison), []),
        *map(_item_table, map_reduce(comparison.moved_items, lambda item: item.eval).values()),
        table_of_rows("Checks that held, each at its worst", ["metric", "setting", *FIGURES, "result"], held, FIGURES),
    ]
    return [table for table in tables if table.columns]


def _input_rows(comparison: Comparison) -> list[list[str]]:
    rows = [[changed.name, changed.baseline, changed.run] for changed in comparison.differences]
    if rows and (cosines := comparison.cosines):
        lowest = min(cosines, key=cosines.__getitem__)
        among = f" (lowest of {len(cosines)})" if len(cosines) > 1 else ""
        rows.append([f"cosine of the vectors, block {lowest}{among}", "", f"{cosines[lowest]:.4f}"])
    return rows


def _check_row(check: Check) -> list[str]:
    result = f"{check.status}: {_ground_text(check)}"
    return [_with_unit(check.name, check), setting_text(check), *_figures(check), result]


def _with_unit(name: str, of: Check | MovedItem) -> str:
    return f"{name},{unit}" if (unit := unit_text(of)) else name


def _item_table(items: list[MovedItem]) -> Table:
    """One eval's. An answer takes a row of its own, and a likelihood only a cell."""
    first = items[0]
    title = one_line(f"Prompts that moved most: {first.eval}.{first.metric}, {setting_text(first)}")
    scored = "unsteered → steered" if first.kind == "yes-no" else _with_unit("effect", first)
    if first.run_text is None:
        rows = [[str(item.item), *_item_scores(item), _excerpt(item.prompt)] for item in items]
        return table_of_rows(f"{title} ({scored})", ["item", "baseline", "run", "prompt"], rows, ["item", *FIGURES])
    rows = []
    for item in items:
        before, after = _item_scores(item)
        rows.append([f"prompt {item.item}", "", _excerpt(item.prompt)])
        rows.append(["baseline", before, _excerpt(item.baseline_text)])
        rows.append(["run", after, _excerpt(item.run_text)])
    return table_of_rows(title, ["", scored, "the prompt and its steered answers"], rows, [scored])


def _item_scores(item: MovedItem) -> list[str]:
    if item.kind != "yes-no":
        return [change_text(effect, item) for effect in (item.baseline, item.run)]
    words = {0.0: "no", 1.0: "yes"}  # choices that tie share their credit
    return [" → ".join(words.get(score, "tie") for score in both) for both in (item.baseline_scores, item.run_scores)]


def _excerpt(text: str | None) -> str:
    return textwrap.fill(one_line(text or ""), EXCERPT + 1, max_lines=1, placeholder="…")
