"""A comparison in words and tables: for the terminal, a CI summary (Markdown) and a test report (JUnit XML)."""

import textwrap
from collections.abc import Iterator
from xml.etree import ElementTree

import numpy as np
from rich.console import Console

from steercurve.analysis.nightly.pairing import AGREEMENT
from steercurve.analysis.nightly.result import LOG_RATIO, BrokenSetting, Check, Comparison, MovedItem
from steercurve.reporting.escaping import escape_markdown, one_line
from steercurve.reporting.measures import alpha_text, number_text, ratio_text
from steercurve.reporting.tables import Column, Table
from steercurve.reporting.terminal import print_table

OUTCOME_WORDS = {"pass": "PASS", "regressed": "REGRESSED", "cannot-tell": "CAN'T TELL"}
SEVERITY = ["ok", "improved", "unclear", "moved", "unconfirmed", "regressed"]
WHAT_REGRESSED = {"target": "the effect is weaker", "capability": "the cost is higher", "off_target": "the probe moved"}
FAULTS = {"overdose": "the effect grew by over half", "over-budget": "the cost crossed the budget"}
FIGURES = ["baseline", "run", "change", "margin"]
GROUNDS = {
    "agreement": "the items agree",
    "rounding": "put down to rounding",
    "unpinned": "no clear move past the margin",
}
EXCERPT = 60  # characters of a prompt or a generation
LOG_WIDTH = 200  # columns, where the output is not a terminal


def headline(comparison: Comparison) -> str:
    return one_line(f"{OUTCOME_WORDS[comparison.outcome]}: {comparison.run} against {comparison.baseline}")


def reasons(comparison: Comparison) -> list[str]:
    """Why the outcome is what it is, with one line for each metric."""
    lines = [*comparison.obstacles, *map(_broken_text, comparison.broken)]
    lines += [_check_text(checks[0]) for checks in _by_metric(comparison.failures)]
    if comparison.outcome == "pass":
        rounded = sum(check.status == "unclear" for check in comparison.effects)
        but = f", but for {rounded} whose change is put down to rounding" if rounded else ""
        lines.append(f"all {len(comparison.effects)} steering effects agree or are inside their margins{but}")
    elif comparison.outcome == "cannot-tell" and any(check.needed for check in comparison.failures):
        lines.append("add items and renew the baseline, or accept a wider margin with --tolerance EVAL.METRIC=VALUE")
    lines += comparison.skipped
    for checks in _by_metric([check for check in comparison.effects if check.missing]):
        most = max(checks, key=lambda check: check.missing)
        lines.append(f"{most.name}: up to {most.missing} of {most.n + most.missing} items lack a score")
    if moved := [check.name for check in comparison.unsteered if check.status == "moved"]:
        lines.append(f"the unsteered model moved, which alone is no regression: {', '.join(moved)}")
    elif comparison.noisy and comparison.outcome != "regressed":
        differ = any(check.change for check in comparison.unsteered)
        cause = "the same model gave other unsteered scores" if differ else "the runs may have rounded differently"
        remedy = "; float32, or the baseline's batch size, would remove that noise"
        lines.append(cause if comparison.outcome == "pass" else cause + remedy)
    return [one_line(line) for line in lines]


def terminal_text(lines: list[str], tables: list[Table]) -> str:
    """The first line is the heading."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = LOG_WIDTH
    with console.capture() as capture:
        console.print(lines[0], style="bold", soft_wrap=True)
        for line in lines[1:]:
            console.print(f"  {line}", soft_wrap=True)
        for table in tables:
            print_table(table, console)
    return "".join(line.rstrip() + "\n" for line in capture.get().splitlines())


def table_of_rows(title: str, headings: list[str], rows: list[list[str]], numeric: list[str]) -> Table:
    columns = [
        Column(heading, [one_line(row[index]) for row in rows], heading in numeric)
        for index, heading in enumerate(headings)
    ]
    return Table(title, columns).without_blank_columns()


def comparison_text(comparison: Comparison) -> str:
    return terminal_text([headline(comparison), *reasons(comparison)], _tables(comparison))


def comparison_markdown(comparison: Comparison) -> str:
    listed = "".join(f"- {escape_markdown(reason)}\n" for reason in reasons(comparison))
    tables = (table.markdown() for table in _tables(comparison))
    return "\n".join([f"## {escape_markdown(headline(comparison))}\n", listed, *tables])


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


def change_text(change: float, unit: str) -> str:
    return ratio_text(change) if unit == LOG_RATIO else number_text(change)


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


def _check_text(check: Check) -> str:
    before, after, change, tolerance = _figures(check)
    what = WHAT_REGRESSED[check.panel] if check.alpha else f"the model {'got worse' if check.worse else 'moved'}"
    what = FAULTS.get(check.fault or "", what)
    figures = f"{before} to {after}, change {change}, margin {tolerance}; {_ground_text(check)}"
    if check.status == "unconfirmed":
        more = f"about {check.needed:,} would settle it" if check.needed else "more would settle it"
        what = f"{check.n} items are too few to confirm that it held; {more}"
        if check.missing and not check.needed:
            what = f"{check.missing} missing scores could hide a loss; a run that has them would settle it"
    return f"{check.name}, {setting_text(check)}: {what} ({figures})"


def _figures(check: Check) -> list[str]:
    """Baseline, run, change and margin."""
    before, after = (change_text(value, check.unit) for value in (check.baseline, check.run))
    if check.alpha is None:
        levels = [np.exp(value) if check.unit == LOG_RATIO else value for value in (check.baseline, check.run)]
        before, after = (number_text(level).removeprefix("+") for level in levels)
    return [before, after, change_text(check.change, check.unit), _size_text(check.tolerance, check.unit)]


def _size_text(size: float, unit: str) -> str:
    return change_text(size, unit).removeprefix("+")


def _ground_text(check: Check) -> str:
    """What decided it, and no other bound."""
    unit = check.unit
    if check.decided_by == "agreement" and abs(check.change) > AGREEMENT:
        return "the items agree, but for a near tie"
    if check.decided_by in GROUNDS:
        return GROUNDS[check.decided_by]
    if check.decided_by == "bound":
        return f"at worst {change_text(check.bound, unit)}"
    interval = f"[{change_text(check.low, unit)}, {change_text(check.high, unit)}]"
    if check.limit is None:
        return f"{interval} excludes 0"
    if check.least_cost is None:
        return f"{interval}, limit {change_text(check.limit, unit)}"
    return f"costs at least {_size_text(check.least_cost, unit)}, budget {_size_text(check.limit, unit)}"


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
    effects = [_effect_row(checks) for checks in _by_metric(comparison.effects)]
    moved = [check for check in comparison.unsteered if check.change]
    unsteered = [[check.name, *_figures(check), _ground_text(check), check.status] for check in moved]
    items = [_item_row(item) for item in comparison.moved_items]
    check_headings = [*FIGURES, "decided by", "result"]
    item_headings = ["metric", "setting", "item", "baseline", "run", "prompt", "baseline's text", "run's text"]
    tables = [
        table_of_rows("Inputs that changed", ["input", "baseline", "run"], _input_rows(comparison), []),
        table_of_rows("Steering effect, where worst", ["metric", "setting", *check_headings], effects, FIGURES),
        table_of_rows("Unsteered model", ["metric", *check_headings], unsteered, FIGURES),
        table_of_rows("Items whose steering effect moved most", item_headings, items, ["item", *FIGURES]),
    ]
    return [table for table in tables if table.columns]


def _input_rows(comparison: Comparison) -> list[list[str]]:
    rows = [[changed.name, changed.baseline, changed.run] for changed in comparison.differences]
    if rows and (cosines := comparison.cosines):
        lowest = min(cosines, key=cosines.__getitem__)
        among = f" (lowest of {len(cosines)})" if len(cosines) > 1 else ""
        rows.append([f"cosine of the vectors, block {lowest}{among}", "", f"{cosines[lowest]:.4f}"])
    return rows


def _effect_row(checks: list[Check]) -> list[str]:
    worst = checks[0]
    result: str = worst.status
    if result != "ok":
        result += f" ({sum(check.status == worst.status for check in checks)}/{len(checks)})"
    return [worst.name, setting_text(worst), *_figures(worst), _ground_text(worst), result]


def _item_row(item: MovedItem) -> list[str]:
    effects = [change_text(effect, item.unit) for effect in (item.baseline, item.run)]
    texts = [_excerpt(text or "") for text in (item.prompt, item.baseline_text, item.run_text)]
    return [f"{item.eval}.{item.metric}", setting_text(item), str(item.item), *effects, *texts]


def _excerpt(text: str) -> str:
    return textwrap.fill(one_line(text), EXCERPT, max_lines=1, placeholder="…")
