"""The evidence behind a verdict, in short: the counts at its setting, and each check in a sentence."""

from collections.abc import Iterator

from steercurve.analysis.run import AnalysedRun
from steercurve.analysis.targets import deciding_target
from steercurve.analysis.verdict import phrases
from steercurve.analysis.verdict.reasons import WORDINGS
from steercurve.analysis.verdict.result import Advantage, Cost, Verdict
from steercurve.analysis.verdict.selection import MIN_GROUPS
from steercurve.core.manifest import Finding, Manifest
from steercurve.reporting.escaping import one_line
from steercurve.reporting.measures import is_chosen, measures
from steercurve.reporting.tables import Column, Table
from steercurve.reporting.when import when_table

ODDS = "odds of the behaviour"
AMONG_CHECKS = ["off-target", "labels"]  # kinds of finding that the checks tell already
NAMES = {"vector": "vector", "prompt": "instruction"}
ADVANTAGES: dict[Advantage, str] = {
    "other-outside-budget": "the {other} is outside the budget",
    "other-broken": "too many of the {other}'s answers are broken",
    "gains-more": "it gains more",
    "costs-less": "it costs clearly less",
}

Row = list[str]  # what is counted; unsteered, steered and asked; and the budget's say


def evidence_tables(run: AnalysedRun) -> list[Table]:
    """Every figure is of all items, as in the summary and the curves."""
    checks = [(name, " ".join(sentences)) for name, sentences in _checks(run.verdict, run.manifest).items()]
    tables = [_counts(run), when_table(run), Table.of_text("Checks", ["", ""], [check for check in checks if check[1]])]
    return [table for table in tables if table.rows]


def shown_findings(run: AnalysedRun, with_notes: bool) -> list[Finding]:
    left_out = AMONG_CHECKS if with_notes else [*AMONG_CHECKS, "note"]
    return [finding for finding in run.verdict.findings if finding.kind not in left_out]


def _counts(run: AnalysedRun) -> Table:
    verdict = run.verdict
    if verdict.judged is None:
        return Table("", [])
    asked = {(cost.eval, cost.metric): cost for cost in verdict.prompt.costs} if verdict.prompt else {}
    costs = sorted(verdict.costs, key=lambda cost: not cost.is_chat)
    rows = [*_target_rows(run), *(_cost_row(cost, asked.get((cost.eval, cost.metric))) for cost in costs)]
    if (talk := verdict.talk) and (tried := talk.at(verdict.judged)):
        counts = (talk.unsteered, tried.broken, talk.instructed)
        cells = ["" if count is None else f"{count} of {talk.replies}" for count in counts]
        rows.append(["broken replies in longer talk", *cells, "holds up" if tried.holds else "breaks down"])
    columns = [
        Column(heading, [one_line(row[index]) for row in rows], numeric=0 < index < 4)
        for index, heading in enumerate(["", "unsteered", "steered", "asked", "budget"])
    ]
    forced = ", with steering forced on for the costs" if run.manifest.when else ""
    return Table(f"At {phrases.setting(verdict.judged)}{forced}", columns).without_blank_columns()


def _target_rows(run: AnalysedRun) -> Iterator[Row]:
    """The deciding target, and any other that the claim rests on or that goes against it."""
    verdict, info = run.verdict, deciding_target(run.manifest)
    assert info is not None
    if tally := verdict.answers:
        what = f"answers that {phrases.behaviour(info.headline, run.manifest)}" if tally.is_count else tally.metric
        levels = (tally.unsteered, tally.steered, tally.instructed)
        yield [what, *(phrases.level(level, tally) if level else "" for level in levels), ""]
    shown = {verdict.eval, *(target.eval for target in verdict.targets if target.against)}
    for measure in measures(run, "target"):
        is_tallied = tally is not None and measure.info == info
        if measure.info.name in shown and measure.metric == measure.info.headline and not is_tallied:
            sides = (measure.rows[is_chosen(run, measure.rows)], measure.prompt)
            what, text = (ODDS, phrases.odds) if measure.unit == "nats" else (measure.label, measure.text)
            yield [f"{measure.name}: {what}", "", *("".join(map(text, rows.change)) for rows in sides), ""]


def _cost_row(cost: Cost, asked: Cost | None) -> Row:
    status = f"{cost.status}: {phrases.allowed(cost)} allowed"
    if cost.status == "unresolved":
        needed = f"about {cost.items_needed} items would settle it" if cost.items_needed else "it leans outside"
        status += f"; {needed}"
    elif cost.kind == "loss":
        status += f"; {phrases.deciding_bound(cost)}"
    steered = [phrases.cost_level(side, side.steered) if side else "" for side in (cost, asked)]
    if cost.kind == "loss":
        steered = [phrases.cost_change(side, side.change.value) if side else "" for side in (cost, asked)]
    return [f"{cost.eval}: {cost.metric}", phrases.cost_level(cost, cost.unsteered), *steered, status]


def _checks(verdict: Verdict, manifest: Manifest) -> dict[str, Iterator[str]]:
    return {
        "Condition": iter([manifest.when.test_text] if manifest.when else []),
        "Judge": _judge(verdict, manifest),
        "Luck": _luck(verdict, manifest),
        "Controls": _controls(verdict),
        "Asking": _asking(verdict, manifest),
        "Side effects": _side_effects(verdict),
        "Other settings": _other_settings(verdict),
        "Not measured": iter([f"{phrases.listed(verdict.not_measured).capitalize()}."] if verdict.not_measured else []),
    }


def _judge(verdict: Verdict, manifest: Manifest) -> Iterator[str]:
    yield from (finding.message for finding in verdict.findings if finding.kind == "labels")
    if (tally := verdict.answers) is None or (info := deciding_target(manifest)) is None:
        return
    is_told = any(finding.kind in ("judge", "labels") and finding.name == info.name for finding in verdict.findings)
    if (test := info.headline.judge) and not is_told:
        yield f"{test.judge} {phrases.judge_test(test)}."
    if missing := sum(level.missing for level in (tally.unsteered, tally.steered, tally.instructed) if level):
        yield f"The table leaves out {missing} of the answers, as unscored, broken or off topic."
        yield "The vector's gain has to show with the worst assumed for those."


def _luck(verdict: Verdict, manifest: Manifest) -> Iterator[str]:
    """The held-back half has a gain of its own, which is in verdict.json. Here it would be a second figure."""
    if verdict.judged is None or (info := deciding_target(manifest)) is None:
        return
    least = phrases.number(verdict.min_gain, info.headline.unit)
    if verdict.reason in ("no-gain", "too-few-items"):
        most = phrases.number(verdict.at_most, verdict.unit)
        yield f"No setting gains more than {most}, with 95% confidence; {least} would matter (min_gain)."
    elif verdict.reason != "judge-unproven":
        change = "loss" if verdict.reason == "loss" else "gain"
        held = f"the {verdict.reported_items} items that had no part in choosing the setting"
        yield f"The {change} on '{verdict.eval}' also shows on {held}."
    if (test := verdict.text_test) is None:
        return
    text = f"At {phrases.setting(test)}, the text's gain on its {test.groups} held-back prompts"
    if test.reason not in ("too-few-items", "judge-unproven"):
        yield f"{text} is not enough: {WORDINGS[test.reason].advice.rpartition(', but ')[2]}"
    elif test.groups < MIN_GROUPS:
        yield f"{text} shows nothing, since a claim takes {MIN_GROUPS}."
    elif not test.gain.is_positive:
        yield f"{text} isn't clearly above zero."
    else:
        yield f"{text} is too small: {least} would matter (min_gain)."


def _controls(verdict: Verdict) -> Iterator[str]:
    if rank := verdict.random:
        in_text = verdict.ranked_on != verdict.eval
        where = " in likelihood" if in_text else ""
        yield f"It beats {rank.draws - rank.matched} of {rank.draws} random vectors{where}."
        if in_text and (band := verdict.band):
            yield f"In text, {band.matched or 'none'} of {band.draws} gained as much."
        if in_text and rank.matched:
            yield f"If {verdict.ranked_on} measures something else, remove that target to rank on the text itself."
        if mirror := verdict.mirror:
            differs = "clearly differs" if mirror.half_difference.is_positive else "doesn't clearly differ"
            yield f"The opposite, alpha {mirror.alpha:+g}, {differs}."
    if rank := verdict.shuffled:
        yield f"Of {rank.draws} vectors from half-flipped labels, {rank.matched or 'none'} did as well."


def _asking(verdict: Verdict, manifest: Manifest) -> Iterator[str]:
    if (prompt := verdict.prompt) is None:
        return
    source = "text" if verdict.answers else "likelihood"
    if prompt.advantage.is_positive or prompt.advantage.is_negative:
        yield f"In {source} the vector is clearly {'ahead of' if prompt.advantage.is_positive else 'behind'} asking."
    else:
        yield f"In {source} the vector and asking can't be told apart on the held-back half of the items."
    if manifest.when:
        yield "The instruction isn't advised, since it acts on every prompt."
    elif prompt.because:
        other = NAMES["prompt" if prompt.better == "vector" else "vector"]
        dearer = ", though it also costs more" if prompt.cheaper not in (None, prompt.better) else ""
        because = ADVANTAGES[prompt.because].format(other=other)
        yield f"The {NAMES[prompt.better]} is the better choice: {because}{dearer}."
    elif prompt.advantage.is_negative and prompt.status != "inside":
        yield "But asking isn't shown to be inside the budget."


def _side_effects(verdict: Verdict) -> Iterator[str]:
    own = phrases.side_effects(verdict)
    shifts = [f"{phrases.probe_name(probe, verdict)} by {phrases.amount(probe.change, probe.unit)}" for probe in own]
    generic = [phrases.probe_name(probe, verdict) for probe in verdict.probes if probe.moved and probe not in own]
    if shifts:
        yield f"It also moves {phrases.listed(shifts)}."
    if generic:
        yield f"It moves {phrases.listed(generic)} too, but no further than a random direction does."
    if verdict.probes and not shifts and not generic:
        yield f"No clear move in {phrases.listed([phrases.probe_name(probe, verdict) for probe in verdict.probes])}."
    if forced := [probe for probe in verdict.forced_probes if probe.moved]:
        yield f"With steering forced on, it {phrases.moves(forced, verdict)}."


def _other_settings(verdict: Verdict) -> Iterator[str]:
    if (there := verdict.answers_elsewhere) and verdict.verdict in ("too-costly", "likelihood-only"):
        where = "Inside the budget, the best" if verdict.verdict == "too-costly" else "Before answers break, the best"
        yield f"{where} is {phrases.level(there.steered, there)}, at {phrases.setting(there)}."
    for usable in verdict.usable:
        if usable.layer == verdict.layer and usable.start is not None and verdict.reason != "text-unconfirmed":
            alphas = f"{usable.start:+g}" if usable.start == usable.end else f"{usable.start:+g} to {usable.end:+g}"
            is_wanted = verdict.alpha is not None and usable.sign * verdict.alpha > 0
            yield f"{'Usable alphas at this layer' if is_wanted else 'For the opposite effect'}: {alphas}."
    if (talk := verdict.talk) and verdict.judged:
        for tried in talk.tried:
            if not tried.holds and tried is not talk.at(verdict.judged):
                yield f"At {phrases.setting(tried)}, {tried.broken} of {talk.replies} replies broke in longer talk."
