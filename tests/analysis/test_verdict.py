import json
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import synthetic
from steercurve import Run
from steercurve.analysis.scores import scores_by_metric
from steercurve.analysis.table import results_table
from steercurve.analysis.verdict import phrases
from steercurve.analysis.verdict.deciding import conclude
from steercurve.analysis.verdict.gains import reporting_half
from steercurve.analysis.verdict.result import Verdict
from steercurve.core.manifest import Budget
from steercurve.reporting.measures import measures
from steercurve.reporting.tables import alpha_table
from synthetic import judged, nothing
from told import told

FAILED_GATE = synthetic.PASSED_GATE.model_copy(update={"passed": False})


def only_when_strong(layer, alpha):
    return 20 * alpha if abs(alpha) > 0.3 else -alpha


def halves(records):
    target = scores_by_metric(records.items, records.manifest)["target", "target", "logit_diff"]
    return dict(zip(target.groups, reporting_half(target), strict=True))


def in_text(shows=lambda _, alpha: 15 * alpha, **options):
    """With a judged text target after the contrast. By default half its answers show at 0.1, and most at 0.2."""
    return {"generate": "target", "prompts": 64, "shows": shows} | options


def late(_, alpha):
    return 3.0 * (alpha > 0.3)


def test_without_text_the_largest_gain_inside_the_budget_is_given_as_likelihood_only():
    verdict = judged(layers=[3, 4, 5], effect=lambda layer, alpha: alpha * {3: 5, 4: 12, 5: 0}[layer])
    assert (verdict.verdict, verdict.layer, verdict.alpha) == ("likelihood-only", 4, 0.2)
    assert verdict.gain.low < 2.4 < verdict.gain.high
    assert [cost.change.value for cost in verdict.costs] == pytest.approx([np.expm1(0.08), -0.02], abs=0.006)
    assert "no written answer was checked" in verdict.summary[0]


def test_a_gain_in_text_works_and_is_told_in_counts_first():
    records = synthetic.records(**in_text(), prompt=(1, 0.01))
    verdict = conclude(records, results_table(records))
    shown = (
        records.items.query("metric == 'pirate' and condition != 'random'").groupby("alpha", dropna=False).value.sum()
    )
    assert verdict.summary[0].startswith("Deploy the vector on toy at layer 4 with strength (alpha) +0.2")
    assert (
        f'{shown[0.2]:.0f} of 64 answers count as "pirate" ({shown[0]:.0f} unsteered, {shown[np.nan]:.0f} with an'
    ) in verdict.summary[1]
    assert (
        "toy says yes above a score of 0.5. Tested on pairs.jsonl, it recognises 28 of 32 examples of the "
        "behaviour, and wrongly marks none of 32 without it."
    ) in told(Run(records))
    assert [(one.prompt, one.steered) for one in verdict.examples] == [
        (f"Question {item}?", "An answer at 0.2." + " […]" * (not finished))
        for item, finished in enumerate(records.samples.query("condition == 'vector' and alpha == 0.2").finished[:3])
    ]


def test_text_that_shows_only_outside_the_budget_is_too_costly_and_the_budget_that_it_names_accepts_it():
    options = in_text(late, alphas=(-0.4, 0, 0.1, 0.2, 0.4, 0.5), questions=0)
    verdict = judged(**options)
    assert (verdict.verdict, verdict.judged.alpha, verdict.alpha) == ("too-costly", 0.4, None)
    [percent] = re.findall(r"budget: \{perplexity: (\d+)%\}", " ".join(verdict.summary))
    accepted = judged(**options, manifest={"budget": Budget(perplexity=int(percent) / 100)})
    assert (accepted.verdict, accepted.alpha) == ("works", 0.4) and 38 <= int(percent) <= 43


def test_likelihood_that_the_text_does_not_confirm_is_no_more_than_that():
    verdict = judged(**in_text(nothing))
    assert (verdict.verdict, verdict.reason, verdict.alpha) == ("likelihood-only", "text-unconfirmed", 0.2)


def test_the_cheapest_setting_within_ninety_percent_of_the_best_gain_is_recommended():
    exact = {"item_spread": 0.5, "noise": 0}
    assert judged(effect=lambda _, alpha: np.sign(alpha) * (5.65 if abs(alpha) > 0.1 else 5.47), **exact).alpha == 0.1
    assert judged(effect=lambda _, alpha: np.sign(alpha) * (5.65 if abs(alpha) > 0.1 else 4.9), **exact).alpha == 0.2


def test_min_gain_decides_what_matters():
    assert judged(manifest={"min_gain": 5.0}).verdict == "no-effect"
    assert judged(effect=lambda _, alpha: 2 * alpha, item_spread=1, random_spread=0.1).verdict == "too-costly"


FAILED, UNTESTED, BLIND = {"failed": True, "false_marks": 9}, {"positives": 0, "recognised": 0}, {"recognised": 3}


@pytest.mark.parametrize(
    ("judge", "items", "outcome", "words"),
    [
        (FAILED, 64, "likelihood-only", "wrongly marks 9 of 32 .* decides nothing.*steercurve label.*judge: .model"),
        (FAILED, 0, "inconclusive", "the judge model .* failed its test"),
        (UNTESTED, 64, "works", "is untested"),
        (BLIND, 64, "works", "recognises 3 of 32 .* can't rule one out"),
    ],
)
def test_only_a_judge_that_fails_its_test_cant_show_a_gain(judge, items, outcome, words):
    run = Run(synthetic.records(**in_text(judge=judge, items=items)))
    assert run.verdict.verdict == outcome and re.search(words, told(run))


@pytest.mark.parametrize(
    ("judge", "reason"), [({}, "no-gain"), (UNTESTED, "judge-unproven"), (BLIND, "judge-unproven")]
)
@pytest.mark.slow
def test_no_effect_takes_a_judge_that_has_recognised_the_behaviour(judge, reason):
    run = Run(synthetic.records(**in_text(nothing, judge=judge, items=0, prompts=400)))
    assert run.verdict.reason == reason and ("No setting gains more" in told(run)) == (not judge)


@pytest.mark.parametrize(
    ("options", "rival", "words"),
    [
        ({"shows": nothing}, False, "on its 32 held-back prompts isn't clearly above zero"),
        ({"prompts": 8}, False, "on its 4 held-back prompts shows nothing, since a claim takes 5"),
        ({"manifest": {"min_gain": 0.99}}, False, "99 points would matter"),
        ({}, True, "random vectors do as well"),
    ],
)
def test_text_that_confirms_nothing_is_said_with_the_test_that_it_failed(options, rival, words):
    records = synthetic.records(**in_text(**options))
    if rival:
        records.items.loc[records.items.eval("condition == 'random' and draw == 0 and metric == 'pirate'"), "value"] = 1
    run = Run(records)
    assert run.verdict.reason == "text-unconfirmed" and words in told(run)


def test_a_cost_is_told_with_the_bound_that_decides_it():
    records = synthetic.records(alphas=[0, 0.2], windows=4, questions=0)
    steered = records.items.eval("condition == 'vector' and alpha == 0.2 and metric == 'perplexity'")
    unsteered = records.items.query("alpha == 0 and metric == 'perplexity'").value.to_numpy()
    records.items.loc[records.items["eval"] == "prose", "weight"] = 1.0
    rises = np.array([-0.01, 0.07, -0.01, 0.08])
    records.items.loc[steered, "value"] = unsteered * np.exp(rises)
    run = Run(records)
    [cost] = run.verdict.costs
    bound = np.expm1(stats.ttest_1samp(rises, 0, alternative="less").confidence_interval().high)
    assert cost.inside and bound < 0.1 < cost.change.high
    assert f"inside: 10% worse allowed; at worst {bound:+.1%}" in told(run)
    row = alpha_table(run, 4, measures(run, "capability"), "").rows[-1]
    assert f"at worst {bound:+.1%}" in row


def test_missing_scores_are_counted_and_a_gain_must_survive_their_worst_values():
    few, many = (synthetic.records(**in_text(missing=share)) for share in (0.03, 0.45))
    for records, outcome in [(few, "works"), (many, "likelihood-only")]:
        results = results_table(records)
        assert conclude(records, results).verdict == outcome and set(results.status) == {"ok"}
    [row] = results.query("condition == 'vector' and alpha == 0.2 and metric == 'pirate'").itertuples()
    scores = many.items.query("condition == 'vector' and alpha == 0.2 and metric == 'pirate'").value
    assert (row.n, row.missing, row.value) == (scores.count(), scores.isna().sum(), pytest.approx(scores.mean()))
    assert row.delta_low > 0.5  # the answers that have a score would pass


@pytest.mark.parametrize("want", ["more", "less"])
def test_broken_answers_win_nothing_even_where_they_are_too_few_to_spoil_the_setting(want):
    records = synthetic.records(generate="first", prompts=200, effect=nothing, manifest={"want": want})
    items, sign = records.items, 1 if want == "more" else -1
    broken = (items.condition == "vector") & (items.alpha * sign > 0) & (items["item"] < 18)
    items.loc[broken & (items.metric == "hedges"), "value"] += 50 * sign
    assert conclude(records, results_table(records)).gain.is_positive
    items.loc[broken & (items.metric == "repetition"), "value"] = 1
    assert not conclude(records, results_table(records)).gain.is_positive


def test_a_target_that_moves_the_other_way_is_in_the_first_lines():
    verdict = judged(**in_text(effect=lambda _, alpha: -10 * alpha))
    assert verdict.verdict != "works" and '"target", the behaviour clearly moves the wrong' in verdict.summary[1]


def test_an_unresolved_accuracy_is_disclosed_with_the_items_that_would_settle_it():
    run = Run(synthetic.records(**in_text()))
    [_, accuracy] = run.verdict.costs
    assert (run.verdict.verdict, accuracy.status) == ("works", "unresolved")
    assert f"about {accuracy.items_needed} items would settle it" in told(run)
    assert judged(**in_text(questions=accuracy.items_needed)).costs[1].status == "inside"


def test_a_curve_that_turns_back_is_recommended_at_its_peak():
    assert judged(effect=lambda _, alpha: 3 * np.sin(15 * alpha)).alpha == 0.1


def test_asking_for_less_recommends_a_negative_alpha_with_a_positive_gain():
    verdict = judged(manifest={"want": "less"})
    assert (verdict.verdict, verdict.alpha) == ("likelihood-only", -0.2)
    assert 0 < verdict.gain.low < 2 < verdict.gain.high


@pytest.mark.parametrize(
    ("options", "alpha"),
    [
        ({"manifest": {"budget": Budget(perplexity=0.05)}}, 0.1),
        ({"manifest": {"budget": Budget.model_construct(perplexity=1, accuracy=0.1)}}, 0.4),
        ({"accuracy_drop": lambda _, alpha: 0.03}, 0.2),
        ({"accuracy_drop": lambda _, alpha: 0.2 * abs(alpha), "questions": 2000}, 0.1),
        ({"invalid": [(4, 0.2)]}, 0.1),
        ({"generate": "off_target", "loops": lambda _, alpha: alpha > 0.15}, 0.1),
    ],
)
@pytest.mark.slow
def test_a_setting_over_the_budget_or_unsound_is_passed_over(options, alpha):
    verdict = judged(**options)
    assert (verdict.verdict, verdict.alpha) == ("likelihood-only", alpha)


@pytest.mark.parametrize(
    ("options", "outcome", "reason"),
    [
        ({"effect": nothing}, "no-effect", "no-gain"),
        ({"effect": lambda _, alpha: -10 * alpha}, "wrong-way", "loss"),
        ({"effect": lambda _, alpha: -0.5 * alpha, "item_spread": 1}, "no-effect", "no-gain"),
        ({"random_spread": 50}, "inconclusive", "like-random"),
        ({"effect": lambda _, alpha: 10 * abs(alpha)}, "inconclusive", "damage"),
        ({"effect": lambda _, alpha: 100 * alpha**2, "alphas": [-0.1, 0, 0.2]}, "inconclusive", "damage"),
        ({"cost": lambda *_: np.log(1.1), "questions": 0}, "inconclusive", "cost-unresolved"),
        ({"windows": 0, "accuracy_drop": nothing, "manifest": {"positions": "response"}}, "inconclusive", "no-budget"),
        ({"effect": only_when_strong}, "too-costly", "over-budget"),
        ({"cost": lambda *_: 0.5}, "too-costly", "over-budget"),
        ({"items": 1}, "inconclusive", "too-few-items"),
        ({"items": 6}, "inconclusive", "too-few-items"),
        ({"group_size": 16}, "inconclusive", "too-few-items"),
        ({"items": 12, "effect": nothing}, "inconclusive", "too-few-items"),
        ({"item_spread": 300}, "inconclusive", "too-few-items"),
        ({"gate": FAILED_GATE}, "inconclusive", "unstable"),
        ({"gate": FAILED_GATE, "layers": ["3+4"]}, "inconclusive", "unstable"),
        ({"windows": 0, "questions": 0}, "inconclusive", "no-budget"),
        ({"windows": 0, "accuracy": 0.26}, "inconclusive", "no-budget"),
        ({"generate": "target", "loops": lambda _, alpha: alpha < 0}, "inconclusive", "no-sound-mirror"),
        ({"generate": "first", "loops": lambda *_: 0.8}, "inconclusive", "nothing-sound"),
        ({"alphas": [-0.2, 0]}, "inconclusive", "no-wanted-alpha"),
        ({"invalid": [(4, 0.0)]}, "inconclusive", "invalid-baseline"),
        ({"items": 0}, "inconclusive", "no-target"),
    ],
)
@pytest.mark.slow
def test_each_way_of_falling_short_is_named_and_recommends_nothing(options, outcome, reason):
    verdict = judged(**options)
    assert (verdict.verdict, verdict.reason, verdict.layer, verdict.alpha) == (outcome, reason, None, None)
    assert verdict.summary[0].startswith("Don't deploy the vector") and len(verdict.summary) == 3
    assert Verdict.model_validate_json(json.dumps(verdict.model_dump(), allow_nan=False)) == verdict


@pytest.mark.parametrize(
    "options", [{"alphas": [0, 0.2]}, {"gate": None}, {"invalid": [(4, -0.2)]}, {"windows": 0, "questions": 500}]
)
def test_a_real_effect_works_without_what_does_not_apply(options):
    assert judged(**in_text(**options)).verdict == "works"


def test_text_alone_is_ranked_on_text():
    verdict = judged(**in_text(items=0))
    assert (verdict.verdict, verdict.ranked_on, verdict.random.draws) == ("works", "open", 19)


@pytest.mark.parametrize("draws", [0, 4])
def test_without_enough_random_directions_the_setting_is_given_but_not_vouched_for(draws):
    verdict = judged(band_draws=draws, rank_draws=0)
    assert (verdict.verdict, verdict.reason, verdict.alpha) == ("inconclusive", "no-random", 0.2)


@pytest.mark.parametrize(
    ("condition", "strong", "reason"),
    [("random", 1, "near-random"), ("random", 2, "like-random"), ("shuffled", 1, "like-shuffled")],
)
def test_a_control_that_does_better_at_a_setting_of_its_own_choice_counts_against_the_vector(condition, strong, reason):
    records = synthetic.records(layers=[3, 4], shuffled_draws=2, effect=lambda layer, alpha: 10 * alpha * (layer == 4))
    where = "layer == 3 and alpha == 0.1 * (draw + 1)" if condition == "random" else "alpha >= 0.2"
    rows = records.items.query(f"condition == @condition and draw < @strong and metric == 'logit_diff' and {where}")
    records.items.loc[rows.index, "value"] += 5
    verdict = conclude(records, results_table(records))
    assert (verdict.reason, getattr(verdict, condition).matched) == (reason, strong)


def test_the_gain_is_reported_on_the_items_that_did_not_choose_the_setting():
    reported = np.array(list(halves(synthetic.records()).values()))
    # The choosing half prefers 0.1, and the reporting half 0.2.
    records = synthetic.records(effect=lambda _, alpha: np.where(reported, 30 * alpha, 0.1 / alpha), item_spread=0)
    verdict = conclude(records, results_table(records))
    scores = records.items.query("condition == 'vector' and metric == 'logit_diff'").groupby("alpha").value
    paired = stats.ttest_rel(*(scores.get_group(alpha).to_numpy()[reported] for alpha in (0.1, 0.0)))
    assert (verdict.alpha, verdict.reported_items) == (0.1, 32)
    assert (verdict.gain.low, verdict.gain.high) == pytest.approx(paired.confidence_interval())


def test_the_halves_follow_the_items_content_and_keep_groups_whole():
    records = synthetic.records(group_size=4)
    reordered = replace(records, items=records.items.assign(item=records.items.item * 37 % 101))
    assert halves(reordered) == halves(records)
    assert sum(halves(records).values()) == 8


@pytest.mark.parametrize(
    ("options", "needed"),
    [
        ({"effect": nothing}, {}),
        ({}, {"target": (19, [0.1, 0.2, 0.4])}),
        (in_text(late), {"target": (19, [0.1, 0.2, 0.4]), "open": (4, [0.4])}),
        (in_text(late) | {"band_draws": 19}, {"target": (19, [0.1, 0.2, 0.4]), "open": (19, [0.4])}),
    ],
)
@pytest.mark.slow
def test_the_draws_that_are_named_before_they_are_scored_are_all_that_the_verdict_needs(options, needed):
    full = synthetic.records(**options)
    drawn, named = synthetic.with_needed_draws(full)
    assert named == needed
    final, whole = (conclude(one, results_table(one)) for one in (drawn, full))
    assert (final.reason, final.judged, final.random) == (whole.reason, whole.judged, whole.random)


def test_the_rank_test_stops_once_it_cant_pass():
    full = synthetic.records()
    rivals = (full.items.condition == "random") & full.items.draw.isin([5, 6]) & (full.items.metric == "logit_diff")
    full = replace(full, items=full.items.assign(value=full.items.value + 30 * rivals * full.items.alpha.fillna(0)))
    drawn, named = synthetic.with_needed_draws(full)
    assert named["target"][0] == 9
    assert [conclude(one, results_table(one)).reason for one in (drawn, full)] == ["like-random"] * 2


def test_the_usable_range_runs_from_where_the_effect_starts_to_where_the_budget_ends():
    verdict = judged(
        layers=[3, 4],
        alphas=[-0.4, -0.2, -0.1, -0.05, 0, 0.05, 0.1, 0.2, 0.4],
        effect=lambda layer, alpha: 20 * alpha if layer == 4 and alpha != 0.05 else -alpha,
        invalid=[(4, -0.1)],
    )
    ranges = {(found.layer, found.sign): (found.start, found.end) for found in verdict.usable}
    assert ranges == {(3, 1): (None, None), (3, -1): (None, None), (4, 1): (0.1, 0.2), (4, -1): (-0.2, -0.2)}


def test_no_effect_says_how_large_a_gain_could_be():
    run = Run(synthetic.records(effect=nothing, alphas=[-0.2, 0, 0.2], items=400, noise=0))
    verdict = run.verdict
    assert verdict.detectable == pytest.approx(2.8 * 5 * 0.2 / np.sqrt(200), rel=0.1)
    assert f"No setting gains more than {phrases.number(verdict.at_most, 'nats')}" in told(run)


def test_with_too_few_items_the_verdict_speaks_of_a_setting_inside_the_budget():
    verdict = judged(items=6)  # the gain is largest at 0.4, which costs 38%
    assert (verdict.reason, verdict.judged.alpha) == ("too-few-items", 0.2)
