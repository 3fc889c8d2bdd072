import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import synthetic
from steercurve.analysis.scores import scores_by_metric
from steercurve.analysis.table import results_table
from steercurve.analysis.verdict.deciding import candidate_settings, conclude
from steercurve.analysis.verdict.result import Verdict
from steercurve.analysis.verdict.selection import reporting_half
from steercurve.core.manifest import Budget
from synthetic import judged, nothing

FAILED_GATE = synthetic.PASSED_GATE.model_copy(update={"passed": False})


def only_when_strong(layer, alpha):
    return 20 * alpha if abs(alpha) > 0.3 else -alpha


def halves(records):
    target = scores_by_metric(records.items, records.manifest)["target", "target", "logit_diff"]
    return dict(zip(target.groups, reporting_half(target), strict=True))


def test_the_largest_gain_inside_the_budget_is_recommended():
    verdict = judged(layers=[3, 4, 5], effect=lambda layer, alpha: alpha * {3: 5, 4: 12, 5: 0}[layer])
    assert (verdict.verdict, verdict.layer, verdict.alpha) == ("works", 4, 0.2)
    assert verdict.gain.low < 2.4 < verdict.gain.high
    assert [cost.change.value for cost in verdict.costs] == pytest.approx([np.expm1(0.08), -0.02], abs=0.006)
    assert verdict.summary[0] == "The vector works: use layer 4 at alpha +0.2."


def test_a_curve_that_turns_back_is_recommended_at_its_peak():
    assert judged(effect=lambda _, alpha: 3 * np.sin(15 * alpha)).alpha == 0.1


def test_asking_for_less_recommends_a_negative_alpha_with_a_positive_gain():
    verdict = judged(manifest={"want": "less"})
    assert (verdict.verdict, verdict.alpha) == ("works", -0.2)
    assert 0 < verdict.gain.low < 2 < verdict.gain.high


@pytest.mark.parametrize(
    ("options", "alpha"),
    [
        ({"manifest": {"budget": Budget(perplexity=0.05)}}, 0.1),
        ({"manifest": {"budget": Budget(perplexity=1, accuracy=0.1)}}, 0.4),
        ({"accuracy_drop": lambda _, alpha: 0.03}, 0.2),
        ({"accuracy_drop": lambda _, alpha: 0.2 * abs(alpha)}, 0.1),
        ({"invalid": [(4, 0.2)]}, 0.1),
        ({"generate": "off_target", "loops": lambda _, alpha: alpha > 0.15}, 0.1),
    ],
)
def test_a_setting_over_the_budget_or_unsound_is_passed_over(options, alpha):
    verdict = judged(**options)
    assert (verdict.verdict, verdict.alpha) == ("works", alpha)


@pytest.mark.parametrize(
    ("options", "outcome", "reason"),
    [
        ({"effect": nothing}, "no-effect", "no-gain"),
        ({"effect": lambda _, alpha: -10 * alpha}, "no-effect", "no-gain"),
        ({"random_spread": 50}, "no-effect", "like-random"),
        ({"effect": lambda _, alpha: 10 * abs(alpha)}, "no-effect", "damage"),
        ({"effect": lambda _, alpha: 100 * alpha**2, "alphas": [-0.1, 0, 0.2]}, "no-effect", "damage"),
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
def test_each_way_of_falling_short_is_named_and_recommends_nothing(options, outcome, reason):
    verdict = judged(**options)
    assert (verdict.verdict, verdict.reason, verdict.layer, verdict.alpha) == (outcome, reason, None, None)
    assert verdict.summary[0].lower().startswith(outcome.replace("-", " "))
    assert Verdict.model_validate_json(json.dumps(verdict.model_dump(), allow_nan=False)) == verdict


@pytest.mark.parametrize(
    "options", [{"alphas": [0, 0.2]}, {"gate": None}, {"invalid": [(4, -0.2)]}, {"generate": "first"}, {"windows": 0}]
)
def test_a_real_effect_works_without_what_does_not_apply(options):
    assert judged(**options).verdict == "works"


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
    where = "layer == 3 and alpha == 0.1" if condition == "random" else "alpha == 0.2"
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
    ("options", "alphas"),
    [({}, [0.1, 0.2]), ({"effect": nothing}, [0.1, 0.2]), ({"effect": only_when_strong}, [0.1, 0.2, 0.4])],
)
def test_rank_draws_are_needed_only_at_the_settings_named_before_they_are_scored(options, alphas):
    full = synthetic.records(**options)
    is_late = full.items.draw >= full.manifest.band_draws
    early = replace(full, items=full.items[~is_late])
    assert candidate_settings(early, results_table(early)) == [(4, alpha) for alpha in alphas]
    final = replace(full, items=full.items[~is_late | full.items.alpha.isin(alphas)])
    assert conclude(final, results_table(final)) == conclude(full, results_table(full))


def test_the_usable_range_runs_from_where_the_effect_starts_to_where_the_budget_ends():
    verdict = judged(
        layers=[3, 4],
        alphas=[-0.4, -0.2, -0.1, -0.05, 0, 0.05, 0.1, 0.2, 0.4],
        effect=lambda layer, alpha: 20 * alpha if layer == 4 and alpha != 0.05 else -alpha,
        invalid=[(4, -0.1)],
    )
    ranges = {(found.layer, found.sign): (found.start, found.end) for found in verdict.usable}
    assert ranges == {(3, 1): (None, None), (3, -1): (None, None), (4, 1): (0.1, 0.2), (4, -1): (-0.2, -0.2)}


def test_no_effect_says_what_size_of_gain_would_have_been_seen():
    verdict = judged(effect=nothing, alphas=[-0.2, 0, 0.2], items=400, noise=0)
    assert verdict.detectable == pytest.approx(2.8 * 5 * 0.2 / np.sqrt(200), rel=0.1)
    assert f"A gain of about {verdict.detectable:.2f} nats" in verdict.summary[1]


def test_a_vector_that_points_backwards_is_called_so():
    assert "clearly the wrong way" in judged(effect=lambda _, alpha: -10 * alpha).summary[1]
