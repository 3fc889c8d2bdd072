from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import nights
import synthetic
from nights import (
    PROBES,
    TARGET,
    dearer,
    edited,
    flipped,
    rebatched,
    rounded,
    shifted,
    study,
    weakened,
    with_items,
    with_manifest,
    with_model,
    with_weights,
)
from steercurve import InputError, Run, compare
from steercurve.core.metric import JudgeTest
from steercurve.core.setting import Setting
from steercurve.reporting.nightly.text import reasons


@pytest.fixture(scope="module")
def base():
    return study(probes=PROBES)


@pytest.fixture(scope="module")
def demo():
    return Run.load(nights.DEMO)


def with_judge(run, failed=False, threshold=0.5):
    """`hedges` becomes a judged share: none of the unsteered answers, and three quarters of those at positive alpha."""
    fields = {"kind": "yes-no", "judge": JudgeTest(judge="j", threshold=threshold, failed=failed)}
    evals = [
        info.model_copy(
            update={"metrics": [m.model_copy(update=fields if m.name == "hedges" else {}) for m in info.metrics]}
        )
        for info in run.manifest.evals
    ]
    run = edited(run, "metric == 'hedges'", lambda rows: 1.0 * ((rows.alpha > 0) & (rows["item"] % 4 > 0)))
    return with_manifest(run, evals=evals)


def failed(comparison):
    return {(check.eval, check.alpha, check.status) for check in comparison.failures}


def test_an_identical_run_passes_and_only_the_usable_range_is_judged(base):
    comparison = compare(base, study(probes=PROBES))
    assert (comparison.outcome, comparison.exit_status) == ("pass", 0)
    assert {check.alpha for check in comparison.effects} == {-0.2, -0.1, 0.1, 0.2}
    assert not (comparison.differences or comparison.moved_items or comparison.noisy)


def test_a_change_is_the_difference_of_paired_differences_with_a_corrected_t_interval(base):
    run = rebatched(base, np.random.default_rng(0))
    comparison = compare(base, run)

    def scores(of, alpha):
        return of.items.query(f"{TARGET} and alpha == {alpha}".replace("eval", "`eval`")).value.to_numpy()

    test = stats.ttest_rel(scores(run, 0.2) - scores(run, 0), scores(base, 0.2) - scores(base, 0))
    check = next(check for check in comparison.effects if (check.eval, check.alpha) == ("target", 0.2))
    assert len(comparison.effects) == 4 * 4
    assert (check.low, check.high) == pytest.approx(tuple(test.confidence_interval(1 - 0.02 / 16)))
    assert check.bound == pytest.approx(test.confidence_interval(0.90).low)
    assert check.tolerance == pytest.approx(np.mean(scores(base, 0.2) - scores(base, 0)) / 5)


@pytest.mark.parametrize(
    ("loss", "outcome"),
    [
        (0.17, "pass"),
        (0.195, "cannot-tell"),
        (0.21, "regressed"),
        (2, "regressed"),
        (-0.45, "pass"),
        (-0.51, "cannot-tell"),
        (-0.6, "regressed"),
    ],
)
def test_the_target_may_lose_a_fifth_of_its_effect_and_gain_half(base, loss, outcome):
    comparison = compare(base, weakened(base, loss))
    assert comparison.outcome == outcome
    assert {check.alpha for check in comparison.failures} == ({-0.2, -0.1, 0.1, 0.2} if outcome != "pass" else set())


@pytest.mark.parametrize(
    ("rise", "alpha", "faults"),
    [(0.038, 0.1, []), (0.042, 0.1, ["worse"]), (-0.1, 0.1, []), (0.01, 0.2, []), (0.03, 0.2, ["over-budget"])],
)
def test_perplexity_may_rise_by_four_percent_but_not_across_the_budget(base, rise, alpha, faults):
    assert [check.fault for check in compare(base, dearer(base, rise, f"alpha == {alpha}")).failures] == faults


TEXT_GONE = "eval == 'caution-text' and metric == 'cautious_words'"


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda run: weakened(run, 1, TEXT_GONE), "cautious_words, layer 15, α 0.05: the effect is weaker"),
        (lambda run: weakened(run, -2), "the effect grew by over half"),
        (lambda run: edited(run, "metric == 'perplexity'", lambda rows: 10 * rows.value), "the model got worse"),
    ],
)
def test_harm_edited_into_the_demos_scores_is_a_regression(demo, spoil, reason):
    comparison = compare(demo, spoil(demo))
    assert comparison.outcome == "regressed" and reason in " ".join(reasons(comparison))


def test_a_cost_of_the_demo_that_crosses_the_budget_inside_its_margin_is_a_regression(demo):
    def costing(rise):
        unsteered = demo.items.query("metric == 'perplexity' and alpha == 0").value.to_numpy()
        return dearer(
            edited(demo, "metric == 'perplexity' and alpha == 0.1", lambda _: unsteered), rise, "alpha == 0.1"
        )

    comparison = compare(costing(0.09), costing(0.11))
    assert comparison.outcome == "regressed" and "the cost crossed the budget" in reasons(comparison)[0]


def test_an_unchanged_mean_is_no_pass_until_there_are_as_many_items_as_it_asks_for():
    def scattered(items):
        run = study(items=items, item_spread=0.0, noise=0.001)
        return compare(run, shifted(run, f"{TARGET} and alpha == 0.2", 0, spread=3))

    [check] = (few := scattered(64)).failures
    assert (few.exit_status, check.status) == (3, "unconfirmed")
    assert f"about {check.needed} would settle it" in reasons(few)[0]
    assert [scattered(2 * round(share * check.needed / 2)).outcome for share in (0.9, 1)] == ["cannot-tell", "pass"]


def test_the_verdicts_setting_is_checked_even_outside_the_usable_range():
    run = study()
    run.verdict.judged.alpha = 0.4
    assert failed(compare(run, weakened(run, 0.5, f"{TARGET} and alpha == 0.4"))) == {("target", 0.4, "regressed")}


@pytest.mark.parametrize(("lost", "outcome"), [(2, "pass"), (16, "cannot-tell"), (40, "cannot-tell")])
def test_a_pass_must_survive_the_worst_values_of_newly_missing_scores(lost, outcome):
    judged = with_judge(study(generate="target", prompts=40))
    run = edited(judged, f"metric == 'hedges' and alpha == 0.2 and item < {lost}", lambda _: np.nan)
    comparison = compare(judged, run)
    assert (comparison.outcome, comparison.broken) == (outcome, [])
    assert f"open.hedges: up to {lost} of 40 items lack a score" in reasons(comparison)
    assert ("missing scores could hide a loss" in reasons(comparison)[0]) == (outcome != "pass")


def test_scores_missing_from_both_runs_are_left_out_and_the_rest_can_still_regress():
    judged = with_judge(study(generate="target", prompts=40))
    gappy = edited(judged, "metric == 'hedges' and alpha == 0.2 and item < 16", lambda _: np.nan)
    gappy.__dict__.update(results=judged.results, verdict=judged.verdict)
    assert compare(gappy, gappy).outcome == "pass"
    [check] = compare(gappy, edited(gappy, "metric == 'hedges' and alpha == 0.2 and item > 15", lambda _: 0.0)).failures
    assert (check.status, check.n, check.missing, check.change) == ("regressed", 24, 16, pytest.approx(-0.75))


def test_a_judge_that_failed_its_test_decides_nothing():
    sound, unsound = (with_judge(study(generate="target"), failed) for failed in (False, True))
    gone = [compare(run, edited(run, "metric == 'hedges'", lambda _: 0.0)) for run in (sound, unsound)]
    assert [night.outcome for night in gone] == ["regressed", "pass"]
    assert "open.hedges decides nothing" in reasons(gone[1])[1]
    assert "failed its test in the run" in compare(sound, unsound).obstacles[0]


def test_metrics_that_the_baseline_lacks_are_ignored(base):
    evals = [
        info.model_copy(update={"metrics": [metric for metric in info.metrics if metric.name != "kl"]})
        for info in base.manifest.evals
    ]
    older = with_manifest(with_items(base, base.items[base.items.metric != "kl"]), evals=evals, format_version=1)
    assert compare(older, edited(base, "metric == 'kl'", lambda _: np.nan)).outcome == "pass"


def test_a_threshold_that_differs_is_listed():
    fitted, fixed = (with_judge(study(generate="target"), threshold=threshold) for threshold in (0.0116, 0.5))
    [difference] = compare(fitted, fixed).differences
    assert (difference.name, difference.baseline, difference.run) == ("threshold of open.hedges", "0.0116", "0.5")


def test_across_rules_of_scoring_what_agrees_passes_whatever_its_fingerprint(base):
    older = with_manifest(base, scoring_rules=2)
    assert compare(older, other_scorers(shifted(base, TARGET, 1e-5, 0))).outcome == "pass"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda run: weakened(run, 0.05), "target.logit_diff"),
        (lambda run: weakened(run, 0.5), "target.logit_diff"),
        (lambda run: shifted(run, TARGET, 1, 0), "target.logit_diff"),
        (lambda run: flipped(run, 1), "questions.accuracy"),
        (lambda run: shifted(run, "metric == 'kl' and alpha == 0.1", 0.5), "prose.kl"),
        (lambda run: edited(run, f"{TARGET} and alpha == 0.1 and item == 0", lambda _: np.nan), "target.logit_diff"),
        (lambda run: with_items(run, run.items.replace({"hash": {"target-2": "x"}})), "on other items"),
    ],
)
@pytest.mark.slow
def test_across_rules_of_scoring_any_other_score_exits_3_and_points_to_the_changelog(base, change, reason):
    comparison = compare(with_manifest(base, scoring_rules=2), change(base))
    cause, advice = comparison.obstacles
    assert (comparison.exit_status, comparison.effects) == (3, [])
    assert reason in cause
    assert "CHANGELOG.md" in advice and "steercurve sweep SPEC --out NEW_BASELINE" in advice


def test_lost_answers_are_a_regression_and_gained_ones_are_not(base):
    where = "metric == 'accuracy' and alpha == 0.1"
    assert failed(compare(base, edited(base, f"{where} and item < 40", lambda rows: 0.0))) == {
        ("questions", 0.1, "regressed")
    }
    assert compare(base, edited(base, where, lambda rows: 1.0)).outcome == "pass"


@pytest.mark.parametrize("shift", [-0.5, 0.5])
def test_a_probe_that_moves_either_way_is_a_regression(base, shift):
    comparison = compare(base, shifted(base, "eval == 'formality' and alpha == 0.1", shift))
    assert failed(comparison) == {("formality", 0.1, "regressed")}


def test_anything_may_happen_where_the_baseline_was_already_over_budget(base):
    assert compare(base, edited(base, "alpha == 0.4", lambda rows: np.nan)).outcome == "pass"


def test_with_no_usable_range_all_sound_settings_are_judged_and_the_tolerance_keeps_a_floor():
    flat = study(effect=synthetic.nothing, item_spread=0.0, noise=0.001, invalid=[(4, -0.4)], seed=1)
    slight = compare(flat, shifted(flat, f"{TARGET} and alpha != 0", -0.09))
    assert slight.outcome == "pass"
    assert {check.alpha for check in slight.effects} == {-0.2, -0.1, 0.1, 0.2, 0.4}
    assert failed(compare(flat, shifted(flat, f"{TARGET} and alpha == 0.4", -0.11))) == {("target", 0.4, "regressed")}


def test_an_effect_that_opposes_alpha_regresses_by_shrinking():
    opposed = study(effect=lambda layer, alpha: -10 * alpha)
    assert [compare(opposed, weakened(opposed, loss)).outcome for loss in (0.5, -0.4)] == ["regressed", "pass"]


def test_a_move_of_the_unsteered_model_fails_only_when_it_costs_capability_or_the_model_is_pinned(base):
    run = with_weights(dearer(shifted(base, TARGET, -3.0), -0.3, "alpha == alpha"), "new")
    comparison = compare(base, run)
    assert comparison.outcome == "pass"
    assert max(abs(check.change) for check in comparison.effects) < 1e-9
    moved = {check.eval: check.change for check in comparison.unsteered if check.status == "moved"}
    assert moved == pytest.approx({"target": -3.0, "prose": np.log(0.7)}, abs=1e-3)
    assert failed(compare(base, run, pin_model=True)) == {("target", None, "regressed"), ("prose", None, "regressed")}
    worse = [failed(compare(base, dearer(base, rise, "alpha == alpha"))) for rise in (0.038, 0.042)]
    assert worse == [set(), {("prose", None, "regressed")}]


def test_changed_inputs_are_listed_with_the_cosine(base):
    direction = base.vector.directions[4].astype(float)
    other = np.roll(direction, 1) - (np.roll(direction, 1) @ direction) * direction
    vector = type(base.vector).from_raw({4: 0.6 * direction + 0.8 * other / np.linalg.norm(other)})
    run = with_manifest(with_weights(Run(replace(base.records, vector=vector)), "new"), versions={"torch": "3"})
    comparison = compare(base, run)
    assert comparison.cosines == pytest.approx({4: 0.6}, abs=1e-6)
    assert [tuple(changed.model_dump().values()) for changed in comparison.differences] == [
        ("weights", "w", "new"),
        ("steercurve", "0.1.0", "none"),
        ("torch", "none", "3"),
    ]


def test_items_pair_by_content_whatever_their_rows_and_with_duplicates(base):
    twins = with_items(base, base.items.replace({"hash": {"target-9": "target-8"}}))
    changed = edited(twins, f"{TARGET} and alpha == 0.2 and item == 61", lambda rows: rows.value - 1).items
    rotated = changed.assign(item=3 * ((changed["item"] + 5) % (changed.groupby("eval")["item"].transform("max") + 1)))
    comparison = compare(twins, with_items(twins, rotated.sample(frac=1, random_state=0)))
    [moved] = comparison.moved_items
    assert (moved.item, moved.alpha, moved.run - moved.baseline) == (61, 0.2, pytest.approx(-1))
    assert sum(abs(check.change) for check in comparison.effects) == pytest.approx(1 / 64)


def test_extra_evals_and_settings_are_ignored_even_where_broken():
    wide = study(layers=["4", "3+4"], generate="off_target", loops=lambda layer, alpha: alpha == 0.1)
    items = wide.items[(wide.items.layer == "4") & (wide.items["eval"] != "open") & (wide.items.alpha != -0.4)]
    narrow = with_manifest(
        with_items(wide, items.astype({"layer": "Int64"})),
        settings=[Setting(4, alpha) for alpha in wide.manifest.alphas[1:]],
        evals=[info for info in wide.manifest.evals if info.name != "open"],
    )
    assert compare(narrow, wide).outcome == "pass"
    assert compare(narrow, weakened(wide, 0.5)).outcome == "regressed"
    assert compare(wide, narrow).obstacles == [
        "the run lacks layer 3+4",
        "the run lacks alpha -0.4",
        "the run lacks the off-target eval 'open'",
    ]


def other_scorers(run):
    first, *rest = run.manifest.evals
    return with_manifest(run, evals=[first.model_copy(update={"fingerprint": "other"}), *rest])


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda run: with_manifest(run, positions="response"), "'positions' is response"),
        (lambda run: with_manifest(run, alpha_unit="raw"), "'alpha_unit' is raw"),
        (lambda run: with_manifest(run, method="ablate"), "'method' is ablate"),
        (other_scorers, "'target' has other items, scorers or options"),
        (lambda run: with_items(run, run.items.replace({"hash": {"prose-2": "x"}})), "another tokenizer"),
        (lambda run: with_items(run, run.items.replace({"weight": {100.0: 90.0}})), "another tokenizer"),
        (lambda run: with_items(run, run.items.iloc[:-1]), "lacks some scores of 'formality'"),
        (lambda run: with_items(run, run.items[run.items["eval"] != "prose"]), "lacks some scores of 'prose'"),
    ],
)
def test_runs_that_are_not_comparable_neither_pass_nor_regress(base, spoil, reason):
    comparison = compare(base, spoil(weakened(base, 0.5)))
    assert (comparison.outcome, comparison.exit_status) == ("cannot-tell", 3)
    [obstacle] = comparison.obstacles
    assert reason in obstacle


def test_a_baseline_with_no_sound_setting_is_no_baseline(base):
    ruined = edited(base, f"{TARGET} and alpha == 0", lambda rows: np.nan)
    assert "pin another baseline" in compare(ruined, base).obstacles[0]


@pytest.mark.parametrize("noise", [lambda run: run, rounded])
def test_a_loss_that_four_items_cannot_confirm_is_no_pass_but_yields_to_a_real_regression(noise):
    few = study(items=4, effect=lambda layer, alpha: alpha * np.array([1, 2, 7, 30]), item_spread=0.0)
    run = noise(weakened(few, 0.5))
    comparison = compare(few, run)
    assert (comparison.outcome, {check.eval for check in comparison.failures}) == ("cannot-tell", {"target"})
    assert compare(few, dearer(run, 0.2)).outcome == "regressed"


def test_one_flipped_answer_spoils_no_night_if_it_is_a_near_tie():
    few = study(questions=30, accuracy_drop=synthetic.nothing)
    runs = flipped(few, 1), with_weights(flipped(few, 1), "new"), flipped(few, 1, near_ties=False), flipped(few, 2)
    assert [compare(few, run).outcome for run in runs] == ["pass", "pass", "cannot-tell", "cannot-tell"]


def test_a_few_flipped_answers_pass_only_as_near_ties_of_the_same_noisy_model():
    few = study(questions=30, accuracy_drop=synthetic.nothing)
    noisy = rounded(flipped(few, 3))
    runs = noisy, with_weights(noisy, "new"), rounded(flipped(few, 3, near_ties=False))
    assert [compare(few, run).outcome for run in runs] == ["pass", "cannot-tell", "cannot-tell"]


@pytest.mark.parametrize("panel", ["first", "target", "off_target"])
@pytest.mark.slow
def test_one_rewritten_text_of_the_same_model_spoils_no_night_in_any_panel(panel):
    base = study(generate=panel)
    one, two = (shifted(base, f"metric == 'hedges' and alpha == 0.2 and item < {count}", -20) for count in (1, 2))
    runs = one, two, with_weights(one, "new"), shifted(base, "metric == 'hedges' and alpha == 0.2", -1)
    assert [compare(base, run).outcome for run in runs] == ["pass", "cannot-tell", "cannot-tell", "regressed"]


def test_an_unclear_move_of_a_probe_passes_only_as_the_rounding_of_the_same_model_and_vector(base):
    def moved(spread):
        return shifted(base, "eval == 'formality' and alpha == 0.1", 0.07, spread)

    noisy = rounded(moved(0.18))
    vector = type(base.vector).from_raw({4: np.roll(base.vector.directions[4], 1)})
    runs = noisy, moved(0.18), rounded(moved(5)), Run(replace(noisy.records, vector=vector))
    assert [compare(base, run, {"formality": 0.08}).outcome for run in runs] == ["pass", *["cannot-tell"] * 3]


def test_rounding_is_no_excuse_for_the_gain_at_the_verdicts_setting(base):
    comparison = compare(base, rounded(base), {"target": 0.001})
    assert comparison.noisy and failed(comparison) == {("target", base.verdict.judged.alpha, "unconfirmed")}


def test_half_precision_is_noisy_even_when_the_cache_serves_the_unsteered_scores(base):
    half = with_manifest(base, model=base.manifest.model.model_copy(update={"dtype": "bfloat16"}))
    assert compare(half, shifted(half, "eval == 'formality' and alpha == 0.1", 0.3, spread=2)).outcome == "pass"


def test_another_level_of_a_clamp_is_another_setting(base):
    low, high = (with_manifest(base, method_options={"level": level}) for level in (1, 2))
    assert [compare(low, run).outcome for run in (low, high)] == ["pass", "cannot-tell"]


def with_vector_hash(run, fingerprint):
    return with_manifest(run, vector=run.manifest.vector.model_copy(update={"fingerprint": fingerprint}))


CHANGED_INPUTS = {
    "dtype": lambda run: with_model(run, dtype="float16"),
    "library": lambda run: with_manifest(run, versions=run.manifest.versions | {"transformers": "9"}),
    "vector, by a hair": lambda run: with_vector_hash(run, "other"),
    "seed": lambda run: with_manifest(run, seed=1),
}


@pytest.mark.parametrize("change", CHANGED_INPUTS.values(), ids=CHANGED_INPUTS)
@pytest.mark.parametrize(("lost", "noise"), [(1, lambda run: run), (3, rounded)], ids=["near tie", "rounding"])
@pytest.mark.slow
def test_text_needs_its_bound_once_any_input_but_the_device_changed(change, lost, noise):
    judged = with_judge(study(generate="target", prompts=4 + 4 * lost))
    night = noise(edited(judged, f"metric == 'hedges' and alpha == 0.2 and item <= {lost}", lambda _: 0.0))
    assert compare(judged, with_model(night, device="cuda")).outcome == "pass"
    assert ("open", 0.2, "unconfirmed") in failed(compare(judged, change(night)))


def test_a_clear_gain_in_text_may_lose_a_fifth_however_widely_its_scores_spread():
    many = shifted(study(generate="target", prompts=400), "metric == 'hedges'", 0, spread=10)
    outcomes = [compare(many, weakened(many, loss, "metric == 'hedges'")).outcome for loss in (0.15, 0.25)]
    assert outcomes == ["pass", "regressed"]


def test_noise_never_excuses_the_loss_of_most_of_the_effect():
    base = study(generate="first")
    run = rounded(shifted(base, "metric == 'hedges' and alpha == 0.2", -1.5, spread=4))
    comparison = compare(base, run)
    assert comparison.noisy
    assert failed(comparison) == {("open", 0.2, "unconfirmed")}
    assert (comparison.moved_items[0].prompt, comparison.moved_items[0].run_text) == (
        f"Question {comparison.moved_items[0].item}?",
        "An answer at 0.2.",
    )


@pytest.mark.parametrize("alpha", [0.0, 0.1])
def test_a_newly_invalid_setting_is_a_regression(base, alpha):
    comparison = compare(base, edited(base, f"metric == 'kl' and alpha == {alpha} and item == 0", lambda rows: np.inf))
    assert comparison.outcome == "regressed"
    assert [(setting.alpha, setting.status) for setting in comparison.broken] == [(alpha, "invalid")]


@pytest.mark.slow
def test_a_newly_degenerate_setting_is_a_regression_unless_noise_tipped_it_over():
    def looping(count):
        where = f"metric == 'repetition' and alpha == 0.1 and item < {count}"
        return edited(study(generate="off_target", prompts=8), where, lambda rows: 1.0)

    def broken(run):
        return [(setting.alpha, setting.status) for setting in compare(looping(1), run).broken]

    assert broken(looping(3)) == broken(with_weights(looping(2), "new")) == [(0.1, "degenerate")]
    assert broken(looping(2)) == broken(rounded(looping(3))) == []
    assert broken(rounded(looping(5))) == [(0.1, "degenerate")]


@pytest.mark.parametrize(
    ("tolerances", "regressed"),
    [
        ({}, {"target", "prose"}),
        ({"target": "25%", "perplexity": "5%"}, set()),
        ({"target.logit_diff": 0.6, "capability": 0.05}, set()),
        ({"logit_diff": "25%", "target.logit_diff": "15 %", "prose": 0.03, "perplexity": 1}, {"target", "prose"}),
    ],
)
def test_the_most_specific_tolerance_holds(base, tolerances, regressed):
    comparison = compare(base, dearer(weakened(base, 0.22), 0.045, "alpha == 0.1"), tolerances)
    assert {check.eval for check in comparison.failures} == regressed


def test_a_secondary_metric_is_judged_once_it_has_a_tolerance(base):
    run = shifted(base, "metric == 'kl' and alpha == 0.1", 0.5)
    assert [compare(base, run, given).outcome for given in ({"prose": 0}, {"kl": 0.1})] == ["pass", "regressed"]


@pytest.mark.parametrize(
    ("tolerances", "message"),
    [({"logit_dif": 1}, "did you mean 'logit_diff'"), *(({"kl": bad}, "such as 0.3") for bad in (-1, "nan", "0,3"))],
)
def test_a_mistyped_tolerance_is_refused(base, tolerances, message):
    with pytest.raises(InputError, match=message):
        compare(base, base, tolerances)


@pytest.mark.parametrize(
    ("loss", "noise", "least", "most"),
    [(0, nights.FLOAT32, 20, 20), (0, 1, 18, 20), (0.25, 1, 0, 1), (0.25, 3, 0, 1)],
)
@pytest.mark.slow
def test_of_twenty_simulated_nights_the_unchanged_pass_and_the_weakened_do_not(demo, loss, noise, least, most):
    assert least <= nights.outcomes(demo, weakened(demo, loss), 20, noise)["pass"] <= most


@pytest.mark.slow
def test_with_an_input_changed_a_quarter_lost_in_text_alone_passes_at_most_one_night_in_twenty(demo):
    later = nights.with_new_library(nights.weakened_in_text(demo, 0.25))
    assert nights.outcomes(demo, later, 20)["pass"] <= 1


@pytest.mark.slow
def test_with_an_input_changed_many_prompts_tell_an_unchanged_text_from_one_that_lost_a_quarter():
    truth = with_judge(study(generate="target", prompts=400, alphas=(0.0, 0.2)))
    unchanged, weaker = (nights.with_new_library(weakened(truth, loss, "metric == 'hedges'")) for loss in (0, 0.25))
    assert nights.outcomes(truth, unchanged, 20)["pass"] >= 10
    assert nights.outcomes(truth, weaker, 20)["pass"] <= 1
