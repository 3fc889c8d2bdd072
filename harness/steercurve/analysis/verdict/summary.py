"""The verdict in three lines: what to deploy, what it buys and costs, and what wasn't tested."""

import math
from collections.abc import Iterator, Mapping, Sequence

from steercurve.analysis.verdict import phrases
from steercurve.analysis.verdict.reasons import LABEL, OTHER_LAYERS, OTHER_TRAINING, WORDINGS
from steercurve.analysis.verdict.result import Advantage, Cost, JudgedSetting, Level, Talk, Tally, Verdict
from steercurve.core.labels import FIRST_LABELS
from steercurve.core.manifest import Manifest
from steercurve.core.metric import JudgeTest, Metric

# None of these puts the instruction inside the budget: without a chat cost, a chat model's has no cost to hold to it.
ASKING_IS_BETTER: dict[Advantage | None, str] = {
    "other-outside-budget": "while the vector is over the cost budget",
    "gains-more": "and does so better than the vector",
    "costs-less": "at a lower cost than the vector",
    None: "which the vector isn't shown to do within the cost budget",
}
FEWEST_ITEMS = 30  # to advise, where a run has too few to say how many it needs
REPEATED = 40  # characters: a longer description of the behaviour stands only in the first line
# Those of `not_measured` that bear on deploying. The rest are controls, and are listed with the evidence.
GAPS = {
    "the behaviour in generated text": "the behaviour in written answers",
    "capability": "what it costs",
    "the cost in chat": "the cost in chat",
    "off-target probes": "side effects on other behaviours",
    "the prompt baseline": "whether simply asking would do as well",
}


def summarise(verdict: Verdict, manifest: Manifest, run: str = "RUN_FOLDER") -> list[str]:
    """`run` stands for the folder in commands."""
    wanted, opposite = ("positive", "negative") if manifest.wanted_sign > 0 else ("negative", "positive")
    advice, step = WORDINGS[verdict.reason].advice, _next_step(verdict, manifest)
    if advises_asking(verdict):
        assert verdict.prompt is not None
        place = "in the system prompt of" if manifest.talk or verdict.chat else "before each prompt to"
        advice = f'Deploy an instruction, not the vector: put "{{instruction}}" {place} {{model}}. '
        advice += f"It gives {{aim}}, {ASKING_IS_BETTER[verdict.prompt.because]}."
    words = {
        "aim": _aim(manifest),
        "model": manifest.model.name.rstrip("/").rpartition("/")[2],
        "setting": _setting(verdict.judged, manifest) if verdict.judged else "",
        "instruction": manifest.instruction,
        "wanted": wanted,
        "opposite": opposite,
        "budget": _budget_needed(verdict, manifest, run),
        "items": _items_needed(verdict),
        "command": manifest.labelling and manifest.labelling.sweep_command,
        "run": run,
    }
    return [
        advice.format(**words),
        _buys_and_costs(verdict, manifest),
        f"Not tested: {phrases.listed(list(_gaps(verdict, manifest)))}. Next: {step.format(**words)}.",
    ]


def advises_asking(verdict: Verdict) -> bool:
    """Whether the instruction is shown, in written answers, to be the better choice or the only one."""
    if verdict.prompt is None or verdict.answers is None:
        return False
    is_a_rival = verdict.reason in ("passed", "no-random")  # otherwise the vector is no party to a tie
    return verdict.prompt.better == "prompt" or (verdict.prompt.better == "tie" and not is_a_rival)


def _setting(judged: JudgedSetting, manifest: Manifest) -> str:
    only = f", only for prompts like those in {manifest.when.positives}" if manifest.when else ""
    return f"layer {judged.layer} with strength (alpha) {judged.alpha:+g}{only}"


def _text_metric(manifest: Manifest) -> Metric | None:
    """That of the first target that scores answers, even if its judge failed."""
    return next((info.headline for info in manifest.panel("target") if info.headline.source == "text"), None)


def _aim(manifest: Manifest) -> str:
    metric, is_more = _text_metric(manifest), manifest.want == "more"
    if metric is None:
        return f'{manifest.want} of the behaviour in "{manifest.vector.source}"'
    if metric.kind == "yes-no":
        return f"{'more' if is_more else 'fewer'} answers that {phrases.behaviour(metric, manifest)}"
    return f'answers that score {"higher" if is_more else "lower"} for "{metric.name}"'


def _buys_and_costs(verdict: Verdict, manifest: Manifest) -> str:
    if verdict.judged is None:
        return "No setting could be judged, so there is no gain to weigh against a cost."
    talk = verdict.talk
    if advises_asking(verdict):
        tally = verdict.answers
        assert verdict.prompt and tally and tally.instructed
        others = {"unsteered": tally.unsteered, "with the vector instead": tally.steered}
        buys = f"With the instruction, {_answers(tally.instructed, others, tally, manifest)}."
        return f"{buys} {_costs(verdict.prompt.costs, talk, talk.instructed if talk else None)}"
    only = f" for prompts like those in {manifest.when.positives}" if manifest.when else ""
    buys = f"With the vector at {phrases.setting(verdict.judged)}{only}, {_gain(verdict, manifest)}."
    tried = talk.at(verdict.judged) if talk else None
    costs = _costs(verdict.costs, talk, tried.broken if tried else None, is_forced=bool(manifest.when))
    return " ".join([buys, costs, *_under_condition(verdict, manifest), *_other_effects(verdict)])


def _under_condition(verdict: Verdict, manifest: Manifest) -> Iterator[str]:
    if manifest.when is None:
        return
    main = _main_costs(verdict.costs)
    conditional = [
        cost for forced, cost in zip(verdict.costs, verdict.conditional_costs, strict=True) if forced in main
    ]
    if conditional:
        yield f"With the condition: {'; '.join(phrases.cost_alone(cost) for cost in conditional)}."
    yield manifest.when.test_text


def _gain(verdict: Verdict, manifest: Manifest) -> str:
    if tally := verdict.answers:
        others = {"unsteered": tally.unsteered, "with an instruction instead": tally.instructed}
        return _answers(tally.steered, others, tally, manifest)
    [target] = (target for target in verdict.targets if target.eval == verdict.eval)
    if target.unit != "nats" or target.change.value is None:
        return f'the score on "{target.eval}" moves by {phrases.amount(target.change, target.unit)}'
    odds = phrases.odds(target.change.value)
    return f"the model's odds of picking a sample answer with the behaviour over one without are {odds} what they were"


def _answers(level: Level, others: Mapping[str, Level | None], tally: Tally, manifest: Manifest) -> str:
    metric = _text_metric(manifest)
    assert metric is not None
    if tally.is_count:
        behaviour = phrases.behaviour(metric, manifest)
        what = f"{phrases.level(level, tally)} answers {behaviour if len(behaviour) <= REPEATED else 'are like that'}"
    else:
        what = f'the answers average {phrases.level(level, tally)} for "{tally.metric}"'
    beside = [
        f"{phrases.level(other, tally).removesuffix(f' of {level.scored}')} {when}"
        for when, other in others.items()
        if other
    ]
    return f"{what} ({', '.join(beside)})"


def _costs(costs: Sequence[Cost], talk: Talk | None, broken: int | None, is_forced: bool = False) -> str:
    """`broken` counts the replies in longer talk that loop or are nonsense."""
    named = list(map(phrases.cost, _main_costs(costs)))
    if talk and broken and broken > talk.unsteered:
        replies = f"{broken} of {talk.replies} replies loop or turn to nonsense"
        named.append(f"in longer conversations {replies} ({talk.unsteered} unsteered)")
    lead = "The cost if every prompt is steered" if is_forced else "The cost"
    return f"{lead}: {'; '.join(named)}." if named else "Its cost wasn't measured."


def _main_costs(costs: Sequence[Cost]) -> list[Cost]:
    """The first cost in chat, and others that are over the budget or else in doubt. With none in chat, all of them."""
    in_chat = [cost for cost in costs if cost.is_chat][:1]
    others = [cost for cost in costs if cost not in in_chat]
    if in_chat:
        others = [cost for cost in others if cost.status == "outside"] or list(filter(_is_in_doubt, others))
    return sorted(in_chat + others, key=lambda cost: cost.status != "outside")


def _is_in_doubt(cost: Cost) -> bool:
    """An accuracy on few items is nearly always unresolved, and matters only if it leans outside."""
    return cost.status == "unresolved" and (cost.kind == "loss" or cost.items_needed is None)


def _other_effects(verdict: Verdict) -> Iterator[str]:
    against = [f'"{target.eval}"' for target in verdict.targets if target.against and target.eval != verdict.eval]
    if against and verdict.verdict != "wrong-way":
        yield f"By another measure, {phrases.listed(against)}, the behaviour clearly moves the wrong way."
    if moved := phrases.side_effects(verdict):
        yield f"As a side effect, it {phrases.moves(moved, verdict)}."
    if moved := [probe for probe in verdict.forced_probes if probe.moved]:
        yield f"If every prompt is steered, it {phrases.moves(moved, verdict)}."


def _unchecked_judge(manifest: Manifest) -> JudgeTest | None:
    """The test of a judge whose marks stand with too few labels to hold them against."""
    metric = _text_metric(manifest)
    if metric is None:
        return None
    labels = manifest.labelling.compared if manifest.labelling else 0
    return metric.judge if labels < FIRST_LABELS else None


def _gaps(verdict: Verdict, manifest: Manifest) -> Iterator[str]:
    talk = verdict.talk
    if talk and verdict.judged and (talk.at(verdict.judged) or advises_asking(verdict)):
        yield f"conversations of over {talk.replies // talk.conversations} turns"
    else:
        yield "longer conversations"
    if manifest.when:
        yield "the condition on prompts unlike any in this sweep"
    yield from (GAPS[name] for name in verdict.not_measured if name in GAPS)
    if test := _unchecked_judge(manifest):
        missed = f" (it missed {test.positives - test.recognised} of {test.positives} known examples)"
        yield "whether you agree with the judge model that counted the answers" + (missed if test.misses_most else "")


def _next_step(verdict: Verdict, manifest: Manifest) -> str:
    """A judge is checked first wherever its marks could change the advice."""
    metric = _text_metric(manifest)
    if manifest.labelling and manifest.labelling.sweep_command:
        return "run `{command}`"
    rests_on_marks = advises_asking(verdict) or verdict.verdict in ("works", "likelihood-only", "no-effect")
    if _unchecked_judge(manifest) and rests_on_marks:
        return LABEL
    if advises_asking(verdict):
        return "try the instruction on your own prompts"
    if verdict.reason == "text-unmeasured" and metric:  # its judge failed
        return LABEL
    step = WORDINGS[verdict.reason].step
    if "{budget}" in step and not _budget_needed(verdict, manifest, ""):
        step = OTHER_LAYERS
    return OTHER_TRAINING if step == OTHER_LAYERS and manifest.vector.is_trained else step


def _items_needed(verdict: Verdict) -> int:
    """Roughly, to show the gain that was seen, or else the least that matters. Only half of them test it."""
    gain = max(verdict.gain.value or 0, verdict.min_gain or 0) if verdict.gain else 0
    growth = (verdict.detectable / gain) ** 2 if verdict.detectable and gain else 0
    items = 2 * verdict.reported_items * max(growth, 2)
    return 10 * math.ceil(max(items, FEWEST_ITEMS) / 10)


def _budget_needed(verdict: Verdict, manifest: Manifest, run: str) -> str:
    """What would accept the judged setting's costs, if anything would."""
    needed: dict[str, float] = {}
    for cost in verdict.costs:
        if cost.budget_needed and (cost.status == "outside" or (cost.kind == "loss" and not cost.inside)):
            needed[cost.budget] = max(needed.get(cost.budget, 0), cost.budget_needed)
    if not needed:
        return ""
    budget = ", ".join(f"{key}: {math.ceil(100 * share)}%" for key, share in needed.items())
    return f"`budget: {{{budget}}}` in the sweep file" + (f" and `--like {run}`" if manifest.search else "")
