from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import nights
import synthetic
from nights import edited, rebatched, study, weakened, with_items, with_manifest, with_weights
from steercurve import InputError, Run, compare
from steercurve.core.setting import Setting

TARGET = "eval == 'target' and metric == 'logit_diff'"
PROBES = {"formality": lambda layer, alpha: 4 * alpha}


@pytest.fixture(scope="module")
def base():
    return study(probes=PROBES)


def shifted(run, where, mean, spread=0.01):
    """Rows move by `mean` on average, exactly, if each setting has an even number of items."""
    return edited(run, where, lambda rows: rows.value + mean + spread * (-1.0) ** rows["item"])


def dearer(run, rise, where="alpha != 0"):
    where = f"metric == 'perplexity' and {where}"
    return edited(run, where, lambda rows: rows.value * (1 + rise) * np.exp(0.001 * (-1.0) ** rows["item"]))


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
    assert (check.low, check.high) == pytest.approx(test.confidence_interval(1 - 0.005 / 2 / 4))
    assert check.tolerance == pytest.approx(np.mean(scores(base, 0.2) - scores(base, 0)) / 10)


@pytest.mark.parametrize(("loss", "outcome"), [(0.09, "pass"), (0.11, "regressed"), (2, "regressed"), (-1, "pass")])
def test_the_target_may_lose_a_tenth_of_its_effect_and_gain_any(base, loss, outcome):
    comparison = compare(base, weakened(base, loss))
    assert comparison.outcome == outcome
    assert {check.alpha for check in comparison.failures} == ({-0.2, -0.1, 0.1, 0.2} if outcome != "pass" else set())


@pytest.mark.parametrize(("rise", "outcome"), [(0.019, "pass"), (0.021, "regressed"), (-0.1, "pass")])
def test_perplexity_may_rise_by_two_percent(base, rise, outcome):
    assert compare(base, dearer(base, rise)).outcome == outcome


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
    slight = compare(flat, shifted(flat, f"{TARGET} and alpha != 0", -0.04))
    assert slight.outcome == "pass"
    assert {check.alpha for check in slight.effects} == {-0.2, -0.1, 0.1, 0.2, 0.4}
    assert failed(compare(flat, shifted(flat, f"{TARGET} and alpha == 0.4", -0.06))) == {("target", 0.4, "regressed")}


def test_an_effect_that_opposes_alpha_regresses_by_shrinking():
    opposed = study(effect=lambda layer, alpha: -10 * alpha)
    assert [compare(opposed, weakened(opposed, loss)).outcome for loss in (0.5, -0.5)] == ["regressed", "pass"]


def test_a_move_of_the_unsteered_model_is_reported_apart_and_fails_only_when_pinned(base):
    run = with_weights(dearer(shifted(base, TARGET, -3.0), 0.3, "alpha == alpha"), "new")
    comparison = compare(base, run)
    assert comparison.outcome == "pass"
    assert max(abs(check.change) for check in comparison.effects) < 1e-9
    moved = {check.eval: check.change for check in comparison.unsteered if check.status == "moved"}
    assert moved == pytest.approx({"target": -3.0, "prose": np.log(1.3)}, abs=1e-3)
    assert failed(compare(base, run, pin_model=True)) == {("target", None, "regressed"), ("prose", None, "regressed")}


def test_changed_inputs_are_listed_with_the_cosine(base):
    direction = base.vector.directions[4].astype(float)
    other = np.roll(direction, 1) - (np.roll(direction, 1) @ direction) * direction
    vector = type(base.vector).from_raw({4: 0.6 * direction + 0.8 * other / np.linalg.norm(other)})
    run = with_manifest(with_weights(Run(replace(base.records, vector=vector)), "new"), versions={"torch": "3"})
    comparison = compare(base, run)
    assert comparison.cosines == pytest.approx({4: 0.6}, abs=1e-6)
    assert [tuple(each.model_dump().values()) for each in comparison.differences] == [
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


@pytest.mark.parametrize("noise", [0.0, 0.2])
def test_a_loss_that_four_items_cannot_confirm_is_no_pass_but_yields_to_a_real_regression(noise):
    few = study(items=4, effect=lambda layer, alpha: alpha * np.array([2, 6, 12, 20]), item_spread=0.0)
    run = rebatched(weakened(few, 0.5), np.random.default_rng(0), noise) if noise else weakened(few, 0.5)
    comparison = compare(few, run)
    assert (comparison.outcome, {check.eval for check in comparison.failures}) == ("cannot-tell", {"target"})
    assert compare(few, dearer(run, 0.2)).outcome == "regressed"


def test_a_few_flipped_answers_withhold_a_pass_unless_they_are_near_ties_of_a_noisy_model(base):
    right = base.items.query("metric == 'accuracy' and alpha == 0.1 and value == 1")["item"].tolist()[:3]
    flipped = edited(base, f"metric == 'accuracy' and alpha == 0.1 and item in {right}", lambda rows: 0.0)
    noisy = shifted(flipped, TARGET, 0.0, spread=0.1)
    no_near_ties = shifted(noisy, f"metric == 'p_correct' and alpha == 0.1 and item in {right}", -0.9)
    outcomes = [compare(base, run).outcome for run in (flipped, noisy, with_weights(noisy, "new"), no_near_ties)]
    assert outcomes == ["cannot-tell", "pass", "cannot-tell", "cannot-tell"]


@pytest.mark.parametrize(("panel", "outcome"), [("first", "cannot-tell"), ("target", "pass"), ("off_target", "pass")])
def test_a_jump_in_generated_text_withholds_a_pass_only_where_it_defines_the_gain(panel, outcome):
    base = study(generate=panel)
    comparison = compare(base, shifted(base, "metric == 'hedges' and alpha == 0.2 and item == 3", -20))
    assert comparison.outcome == outcome
    assert compare(base, shifted(base, "metric == 'hedges' and alpha == 0.2", -1)).outcome == "regressed"


def test_an_unclear_move_of_a_probe_withholds_a_pass_unless_the_runs_are_noisy(base):
    moved = shifted(base, "eval == 'formality' and alpha == 0.1", 0.3, spread=2)
    assert [compare(base, run).outcome for run in (moved, shifted(moved, TARGET, 0.0))] == ["cannot-tell", "pass"]


def test_half_precision_is_noisy_even_when_the_cache_serves_the_unsteered_scores(base):
    half = with_manifest(base, model=base.manifest.model.model_copy(update={"dtype": "bfloat16"}))
    assert compare(half, shifted(half, "eval == 'formality' and alpha == 0.1", 0.3, spread=2)).outcome == "pass"


def test_another_level_of_a_clamp_is_another_setting(base):
    low, high = (with_manifest(base, method_options={"level": level}) for level in (1, 2))
    assert [compare(low, run).outcome for run in (low, high)] == ["pass", "cannot-tell"]


def test_noise_never_excuses_the_loss_of_most_of_the_effect():
    base = study(generate="first")
    run = shifted(shifted(base, "metric == 'hedges' and alpha == 0.2", -1.5, spread=4), TARGET, 0.0, spread=0.1)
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
    assert [(each.alpha, each.status) for each in comparison.broken] == [(alpha, "invalid")]


def test_a_newly_degenerate_setting_is_a_regression_unless_noise_tipped_it_over():
    def looping(count):
        where = f"metric == 'repetition' and alpha == 0.1 and item < {count}"
        return edited(study(generate="off_target", prompts=8), where, lambda rows: 1.0)

    def broken(run):
        return [(each.alpha, each.status) for each in compare(looping(1), run).broken]

    assert broken(looping(2)) == [(0.1, "degenerate")]
    assert broken(shifted(looping(2), TARGET, 0.0, spread=0.1)) == []
    assert broken(shifted(looping(5), TARGET, 0.0, spread=0.1)) == [(0.1, "degenerate")]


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
    comparison = compare(base, dearer(weakened(base, 0.2), 0.04), tolerances)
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


def test_batching_noise_stops_at_most_one_night_in_a_hundred():
    assert nights.outcomes(Run.load(nights.DEMO), 100)["pass"] >= 99


def test_losing_a_quarter_of_the_effect_is_caught_through_that_noise():
    assert nights.outcomes(Run.load(nights.DEMO), 40, loss=0.25)["regressed"] >= 38
