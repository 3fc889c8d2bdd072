"""The verdict in a few plain sentences."""

from collections.abc import Iterator

from steercurve.analysis.verdict import phrases
from steercurve.analysis.verdict.result import Reason, Verdict
from steercurve.core.manifest import Manifest

OPENINGS: dict[Reason, str] = {
    "passed": "The vector works: use {setting}.",
    "no-target": "Inconclusive: with no target there is no gain to judge.",
    "no-wanted-alpha": "Inconclusive: the sweep asks for {want} of the behaviour, but has no {wanted} alpha.",
    "invalid-baseline": "Inconclusive: some of the unsteered model's own scores are not finite.",
    "nothing-sound": "Inconclusive: every {wanted} alpha is degenerate or invalid. Try smaller ones.",
    "too-few-items": "Inconclusive: there are too few target items to tell. Add more.",
    "no-gain": "No effect: the vector doesn't give {want} of the behaviour.",
    "like-random": "No effect: the vector moves the target no further than random directions do.",
    "near-random": "Inconclusive: the vector beats most random directions, but too few. More rank_draws may settle it.",
    "damage": "No effect: both signs of alpha move the target the same way, as mere damage does.",
    "over-budget": "Too costly: the vector has a clear gain only outside the budget.",
    "sign-unclear": "Inconclusive: the two signs of alpha don't clearly differ, so the gain may be mere damage.",
    "no-sound-mirror": "Inconclusive: no {opposite} alpha is sound, so damage can't be ruled out. Add a smaller one.",
    "unstable": "Inconclusive: the target moves, but the pairs don't show that they agree on a direction.",
    "like-shuffled": "Inconclusive: pairs with half their labels flipped steer as well as the true ones.",
    "no-budget": "Inconclusive: the target moves, but no capability eval can show what that costs.",
    "no-random": "Inconclusive: the target moves, but telling that from chance takes at least 19 random directions.",
}
NAMES = {"vector": "vector", "prompt": "instruction"}


def summarise(verdict: Verdict, manifest: Manifest) -> list[str]:
    """One paragraph for each subject, the conclusion first."""
    judged = verdict.judged
    setting = f"layer {judged.layer} at alpha {judged.alpha:+g}" if judged else ""
    wanted, opposite = ("positive", "negative") if manifest.wanted_sign > 0 else ("negative", "positive")
    opening = OPENINGS[verdict.reason].format(setting=setting, want=manifest.want, wanted=wanted, opposite=opposite)
    subjects = [iter([opening])]
    if judged:
        unit = manifest.panel("target")[0].headline.unit
        where = "There" if verdict.verdict == "works" else f"At its best, {setting},"
        subjects += [_gain(verdict, manifest, where, unit), _costs(verdict), _usable(verdict)]
        subjects += [_prompt(verdict, unit), _probes(verdict)]
    if verdict.not_measured:
        subjects.append(iter([f"Not measured: {phrases.listed(verdict.not_measured)}."]))
    return [paragraph for sentences in subjects if (paragraph := " ".join(sentences))]


def _gain(verdict: Verdict, manifest: Manifest, where: str, unit: str) -> Iterator[str]:
    gain, name = verdict.gain, manifest.panel("target")[0].name
    if gain is None:
        return
    aim = name if manifest.want == "more" else f"less {name}"
    items = f"{verdict.reported_items} {'item' if verdict.reported_items == 1 else 'items'}"
    yield f"{where} it gains {phrases.amount(gain, unit)} towards {aim}, on {items} held back from that choice."
    if verdict.reason in ("too-few-items", "no-gain"):
        if gain.is_negative:
            # A fraction acts on the component along the direction, whichever way that points.
            hint = "" if manifest.alpha_unit == "fraction" else ": check that positive and negative aren't swapped"
            yield f"That is clearly the wrong way{hint}."
        elif verdict.detectable is None:
            yield "So few could not have shown a gain of any size."
        else:
            yield f"A gain of about {phrases.number(verdict.detectable, unit)} would probably have been seen."
        return
    if rank := verdict.random:
        beaten = f"{rank.draws - rank.matched} of" if rank.matched else "all"
        best = phrases.best_draw(rank, unit)
        yield f"That beats {beaten} {rank.draws} random directions given the same choice ({best})."
    if rank := verdict.shuffled:
        yield f"Of {rank.draws} vectors from half-flipped labels, {rank.matched or 'none'} did as well."
    if verdict.mirror and verdict.reason in ("damage", "sign-unclear"):
        yield f"Alpha {verdict.mirror.alpha:+g} gives {phrases.amount(verdict.mirror.change, unit)} towards it."
    if verdict.reliability and verdict.alpha is not None:
        share = verdict.reliability.overall.wrong_way.value
        yield f"{share:.0%} of the items move the wrong way." if share else "No item moves the wrong way."


def _costs(verdict: Verdict) -> Iterator[str]:
    if not verdict.costs:
        return
    budget = phrases.listed(list(dict.fromkeys(map(phrases.limit, verdict.costs))))
    side = "inside" if all(cost.inside for cost in verdict.costs) else "outside"
    yield f"It changes {phrases.costs(verdict.costs)}, which is {side} the budget of {budget}."


def _usable(verdict: Verdict) -> Iterator[str]:
    if verdict.alpha is None:
        return
    ranges = [
        f"{found.start:+g}" if found.start == found.end else f"{found.start:+g} to {found.end:+g}"
        for found in verdict.usable
        if found.layer == verdict.layer and found.start is not None
    ]
    if ranges:
        yield f"The usable alphas at this layer are {phrases.listed(ranges)}."


def _prompt(verdict: Verdict, unit: str) -> Iterator[str]:
    if (prompt := verdict.prompt) is None:
        return
    cost = f", and changes {phrases.costs(prompt.costs)}" if prompt.costs else ""
    yield f"The instruction alone gains {phrases.amount(prompt.gain, unit)}{cost}."
    if prompt.better == "neither":
        yield "Neither it nor the vector gives a gain to rely on" + (" inside the budget." if prompt.costs else ".")
    elif prompt.better == "tie":
        yield "It can't be told apart from the vector."
    elif not prompt.costs:
        yield f"The {NAMES[prompt.better]} gives more, at a cost that is unknown."
    elif not all(cost.inside for cost in prompt.costs):
        yield "That is outside the budget, so the vector gives more for its cost."
    elif prompt.cheaper not in (None, prompt.better):
        yield f"Inside the budget the {NAMES[prompt.better]} gives more, though it also costs more."
    else:
        yield f"The {NAMES[prompt.better]} gives more for its cost."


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
