"""The verdict in a few plain sentences."""

import math
from collections.abc import Iterable, Iterator

from steercurve.analysis.targets import deciding_target
from steercurve.analysis.verdict import phrases
from steercurve.analysis.verdict.result import Advantage, JudgedSetting, Reason, Verdict
from steercurve.analysis.verdict.selection import MIN_GROUPS
from steercurve.core.manifest import Manifest
from steercurve.core.metric import BEHAVIOUR

OPENINGS: dict[Reason, str] = {
    "passed": "The vector works: use {setting}.",
    "over-budget": "Too costly: the gain first shows in {setting}, which is outside the budget.",
    "breaks-in-talk": "Too costly: the gain first shows in {setting}, where longer conversations break down.",
    "no-talk": "Inconclusive: the gain shows in {setting}, but longer conversations weren't tried there. Sweep again.",
    "loss": "Wrong way: the vector gives {opposite_want} of the behaviour, not {want}.",
    "text-unmeasured": "Likelihood only: in {setting} the wanted answers become likelier, but no text was judged.",
    "text-unconfirmed": "Likelihood only: in {setting} the wanted answers become likelier, "
    "but the text doesn't confirm it.",
    "no-gain": "No effect: no setting gives enough of a gain to matter.",
    "no-target": "Inconclusive: with no target there is no gain to judge.",
    "judge-failed": "Inconclusive: the judge failed its test, and no other target can decide.",
    "judge-unproven": "Inconclusive: no gain shows, but this judge can't rule one out. Read the answers.",
    "no-wanted-alpha": "Inconclusive: the sweep asks for {want} of the behaviour, but has no {wanted} alpha.",
    "invalid-baseline": "Inconclusive: some of the unsteered model's own scores are not finite. "
    "If model.dtype is float16, they overflowed: use bfloat16 or float32.",
    "nothing-sound": "Inconclusive: every {wanted} alpha is degenerate or invalid. Try smaller ones.",
    "too-few-items": "Inconclusive: no gain shows, but one that matters can't be ruled out. Add target items.",
    "like-random": "Inconclusive: the target moves, but random directions move it as far. Try other layers or pairs.",
    "near-random": "Inconclusive: the vector beats most random directions, but too few. More rank_draws may settle it.",
    "damage": "Inconclusive: both signs of alpha move the target alike, as mere damage does. Try smaller alphas.",
    "sign-unclear": "Inconclusive: the two signs of alpha don't clearly differ, so it may be mere damage. Add items.",
    "no-sound-mirror": "Inconclusive: no {opposite} alpha is sound, so damage can't be ruled out. Add a smaller one.",
    "unstable": "Inconclusive: the target moves, but the pairs don't show that they agree on a direction. Add pairs.",
    "like-shuffled": "Inconclusive: pairs with half their labels flipped steer as well as the true ones. Add pairs.",
    "no-random": "Inconclusive: the target moves, but telling that from chance takes 19 random directions. "
    "Set controls.random.",
    "no-budget": "Inconclusive: the target moves, but no capability eval can show what that costs. Add 'prose'.",
    "cost-unresolved": "Inconclusive: the gain shows in {setting}, but its cost may be either side of the budget.",
}
NAMES = {"vector": "vector", "prompt": "instruction"}
ADVANTAGES: dict[Advantage, str] = {
    "other-outside-budget": "the {other} is outside the budget",
    "other-broken": "too many of the {other}'s answers are broken",
    "gains-more": "it gains more, inside the budget",
    "costs-less": "it costs clearly less",
}


def summarise(verdict: Verdict, manifest: Manifest) -> list[str]:
    """One paragraph for each subject, the conclusion first."""
    subjects: list[Iterable[str]] = [
        [_opening(verdict.reason, verdict.judged, manifest), *_text_test(verdict, manifest)]
    ]
    if verdict.judged:
        subjects += [
            _answers(verdict, manifest),
            _targets(verdict, against=True),
            _gain(verdict, manifest),
            _targets(verdict, against=False),
            _costs(verdict, manifest),
            _usable(verdict),
            _prompt(verdict, manifest),
            _probes(verdict),
        ]
    if verdict.not_measured:
        subjects.append([f"Not measured: {phrases.listed(verdict.not_measured)}."])
    paragraphs = [" ".join(sentences) for sentences in subjects]
    return [paragraph for paragraph in paragraphs if paragraph]


def _opening(reason: Reason, judged: JudgedSetting | None, manifest: Manifest) -> str:
    wanted, opposite = ("positive", "negative") if manifest.wanted_sign > 0 else ("negative", "positive")
    return OPENINGS[reason].format(
        setting=phrases.setting(judged) if judged else "",
        wanted=wanted,
        opposite=opposite,
        want=manifest.want,
        opposite_want="less" if manifest.want == "more" else "more",
    )


def _opens_with_setting(verdict: Verdict) -> bool:
    return bool(verdict.alpha) or verdict.verdict == "too-costly"


def _text_test(verdict: Verdict, manifest: Manifest) -> Iterator[str]:
    """Which test the text failed."""
    if (test := verdict.text_test) is None or (info := deciding_target(manifest)) is None:
        return
    gain = phrases.amount(test.gain, info.headline.unit)
    held = f"In {phrases.setting(test)} the text gains {gain} on the {test.groups} prompts held back from that choice"
    if test.reason not in ("too-few-items", "judge-unproven"):
        yield f"{held}. That is not enough: {_opening(test.reason, test, manifest).removeprefix('Inconclusive: ')}"
    elif test.groups < MIN_GROUPS:
        yield f"{held}, and a claim takes {MIN_GROUPS}."
    elif not test.gain.is_positive:
        yield f"{held}, which isn't clearly above zero."
    else:
        yield f"{held}, and {phrases.number(verdict.min_gain, info.headline.unit)} would matter (min_gain)."


def _answers(verdict: Verdict, manifest: Manifest) -> Iterator[str]:
    here, there, info = verdict.answers, verdict.answers_elsewhere, deciding_target(manifest)
    if here is None or info is None:
        return
    steered, unsteered = (phrases.level(level, here) for level in (here.steered, here.unsteered))
    asked = f" and {phrases.level(here.instructed, here)} when asked" if here.instructed else ""
    if not here.is_count:
        what = f"the answers average {steered} of '{here.metric}'"
    elif here.metric == BEHAVIOUR:
        what = f"{steered} of {here.steered.scored} answers show the behaviour"
    else:
        what = f"{steered} of {here.steered.scored} answers count as '{here.metric}'"
    where = "There" if _opens_with_setting(verdict) else f"In {phrases.setting(here)},"
    yield f"{where} {what}, against {unsteered} unsteered{asked}."
    if there and verdict.verdict in ("too-costly", "likelihood-only"):
        where = "Inside the budget, the best" if verdict.verdict == "too-costly" else "The best of any setting"
        yield f"{where} is {phrases.level(there.steered, there)}, in {phrases.setting(there)}."
    if missing := here.steered.missing + here.unsteered.missing:
        yield f"Steered or not, {missing} had no score, and the gain assumes the worst for those."
    if test := info.headline.judge:
        yield f"The judge, {test.judge}, {phrases.judge_test(test)}."


def _gain(verdict: Verdict, manifest: Manifest) -> Iterator[str]:
    if verdict.gain is None or verdict.judged is None:
        return
    aim = f"the target '{verdict.eval}'"
    if manifest.want == "less":
        aim += " (where a fall is a gain)"
    items = f"{verdict.reported_items} {'item' if verdict.reported_items == 1 else 'items'}"
    where = "There" if verdict.answers or _opens_with_setting(verdict) else f"In {phrases.setting(verdict.judged)},"
    gain = phrases.amount(verdict.gain, verdict.unit)
    yield f"{where} it gains {gain} on {aim}, over {items} held back from that choice."
    if verdict.reason in ("no-gain", "too-few-items"):
        bound, least = (phrases.number(size, verdict.unit) for size in (verdict.at_most, verdict.min_gain))
        yield f"No setting gains more than {bound}, with 95% confidence; {least} would matter (min_gain)."
    if verdict.reason == "loss" and min(manifest.alphas) < 0:
        yield "Check that positive and negative aren't swapped."
    if rank := verdict.random:
        beaten = f"{rank.draws - rank.matched} of" if rank.matched else "all"
        if verdict.ranked_on != verdict.eval and (band := verdict.band):
            yield f"Of {band.draws} random directions there, {band.matched or 'none'} gained as much."
        lead = "It" if verdict.ranked_on == verdict.eval else "In likelihood it"
        yield f"{lead} stands out further than {beaten} {rank.draws} random directions given the same choice."
        if rank.matched and verdict.ranked_on != verdict.eval:
            yield f"If {verdict.ranked_on} measures something else, remove that target to rank on the text itself."
    if rank := verdict.shuffled:
        yield f"Of {rank.draws} vectors from half-flipped labels, {rank.matched or 'none'} did as well."
    if verdict.mirror and verdict.reason in ("damage", "sign-unclear") and verdict.ranked_on == verdict.eval:
        yield f"Alpha {verdict.mirror.alpha:+g} gives {phrases.amount(verdict.mirror.change, verdict.unit)} towards it."
    if verdict.reliability and verdict.reliability.eval == verdict.eval and verdict.alpha is not None:
        share = verdict.reliability.overall.wrong_way.value
        yield f"{share:.0%} of the items move the wrong way." if share else "No item moves the wrong way."


def _targets(verdict: Verdict, against: bool) -> Iterator[str]:
    others = [target for target in verdict.targets if target.against == against and target.eval != verdict.eval]
    if shifts := [f"'{target.eval}' by {phrases.amount(target.change, target.unit)}" for target in others]:
        lead = "But another target clearly moves the other way:" if against else "Of the other targets, it moves"
        yield f"{lead} {phrases.listed(shifts)}."


def _costs(verdict: Verdict, manifest: Manifest) -> Iterator[str]:
    for cost in verdict.costs:
        change, limit = f"It changes {phrases.costs([cost])}", phrases.limit(cost)
        if cost.status != "unresolved":
            yield f"{change}, which is {cost.status} the budget of {limit}."
        else:
            needed = f"about {cost.items_needed} items would settle it" if cost.items_needed else "it leans outside"
            yield f"{change}, which is unresolved against the budget of {limit}: {needed}."
    accepted: dict[str, float] = {}
    for cost in verdict.costs:
        if cost.budget_needed and (cost.status == "outside" or (cost.kind == "loss" and not cost.inside)):
            key = "perplexity" if cost.kind == "loss" else "accuracy"
            accepted[key] = max(accepted.get(key, 0), cost.budget_needed)
    if accepted and verdict.reason in ("over-budget", "cost-unresolved"):
        budget = ", ".join(f"{key}: {math.ceil(100 * share)}%" for key, share in accepted.items())
        keeping = ", and keep these settings by sweeping it with --like and this run" if manifest.search else ""
        yield f"To accept that, put 'budget: {{{budget}}}' in the sweep file{keeping}."


def _usable(verdict: Verdict) -> Iterator[str]:
    ranges = [
        f"{usable.start:+g}" if usable.start == usable.end else f"{usable.start:+g} to {usable.end:+g}"
        for usable in verdict.usable
        if usable.layer == verdict.layer and usable.start is not None
    ]
    if ranges and verdict.reason != "text-unconfirmed":
        yield f"The usable alphas at this layer are {phrases.listed(ranges)}."


def _prompt(verdict: Verdict, manifest: Manifest) -> Iterator[str]:
    if (prompt := verdict.prompt) is None or (info := deciding_target(manifest)) is None:
        return
    cost = f", and changes {phrases.costs(prompt.costs)}" if prompt.costs else ""
    yield f"Asking, with the instruction alone, gains {phrases.amount(prompt.gain, info.headline.unit)}{cost}."
    source = "text" if info.headline.source == "text" else "likelihood"
    if prompt.advantage.is_positive or prompt.advantage.is_negative:
        yield f"In {source} the vector is clearly {'ahead of' if prompt.advantage.is_positive else 'behind'} asking."
    else:
        yield f"In {source} the two can't be told apart."
    if prompt.because:
        other = NAMES["prompt" if prompt.better == "vector" else "vector"]
        dearer = ", though it also costs more" if prompt.cheaper not in (None, prompt.better) else ""
        because = ADVANTAGES[prompt.because].format(other=other)
        yield f"The {NAMES[prompt.better]} is the better choice: {because}{dearer}."
    elif prompt.advantage.is_negative and prompt.status != "inside":
        yield "But asking isn't shown to be inside the budget."


def _probes(verdict: Verdict) -> Iterator[str]:
    moved = [probe for probe in verdict.probes if probe.moved]
    if own := [probe for probe in moved if probe.beyond_random is not False]:
        shifts = [
            f"{phrases.probe_name(probe, verdict)} by {phrases.amount(probe.change, probe.unit)}" for probe in own
        ]
        yield f"Off target, the vector also moves {phrases.listed(shifts)}."
    if generic := [phrases.probe_name(probe, verdict) for probe in moved if probe.beyond_random is False]:
        yield f"The vector moves {phrases.listed(generic)} too, but no further than a random direction does."
    if verdict.probes and not moved:
        yield "No off-target probe moved clearly."
