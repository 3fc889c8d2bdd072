import numpy as np
import pytest
from scipy import stats

from steercurve.stats.intervals import Design

VALUES = np.random.default_rng(0).normal(size=12)


def independent(items):
    return Design(np.arange(items))


def yes_no(yes, items):
    return 1.0 * (np.arange(items) < yes)


@pytest.mark.parametrize("level", [0.95, 0.99])
def test_independent_items_get_students_interval(level):
    expected = stats.ttest_1samp(VALUES, 0).confidence_interval(level)
    assert independent(12).score(VALUES, level) == pytest.approx((VALUES.mean(), *expected))


def test_a_change_is_paired():
    after = VALUES + 0.1 + 0.01 * VALUES[::-1]
    assert independent(12).change(after, VALUES)[1:] == pytest.approx(
        stats.ttest_rel(after, VALUES).confidence_interval()
    )


@pytest.mark.parametrize("yes", [0, 7, 20])
def test_yes_no_scores_get_wilsons_interval(yes):
    expected = stats.binomtest(yes, 20).proportion_ci(method="wilson")
    assert independent(20).score(yes_no(yes, 20)) == pytest.approx((yes / 20, *expected))


def test_none_of_twenty_has_an_upper_bound_near_sixteen_percent():
    assert independent(20).score(np.zeros(20)).high == pytest.approx(0.16, abs=0.005)


def test_losing_ten_of_a_hundred_and_gaining_none_is_detected():
    change = independent(100).change(yes_no(50, 100), yes_no(60, 100))
    half = 1.96 * np.sqrt(12 - 100 / 102) / 102
    assert change == pytest.approx((-0.1, -10 / 102 - half, -10 / 102 + half), abs=1e-5)
    assert change.high < 0


@pytest.mark.parametrize("values", [VALUES, yes_no(4, 12), np.zeros(12)])
def test_copies_of_an_item_in_its_group_add_no_certainty(values):
    copied, once, before = Design(np.tile(np.arange(12), 5)), independent(12), yes_no(2, 12)
    np.testing.assert_allclose(copied.score(np.tile(values, 5)), once.score(values))
    np.testing.assert_allclose(copied.change(np.tile(values, 5), np.tile(before, 5)), once.change(values, before))


@pytest.mark.parametrize("groups", [[0], ["a", "a", "a"]])
def test_a_single_group_gives_an_unbounded_interval(groups):
    assert Design(groups).score(VALUES[: len(groups)])[1:] == (-np.inf, np.inf)


@pytest.mark.parametrize("shift", [0.0, 0.1, -64.0])
def test_identical_differences_do_not_give_zero_width(shift):
    change = independent(12).change(VALUES + shift, VALUES)
    assert change.high - change.low > 0.1


@pytest.mark.parametrize("items", range(2, 9))
def test_identical_differences_are_clear_of_zero_when_the_sign_test_says_so(items):
    assert (independent(items).mean(np.full(items, 2.5)).low > 0) == (stats.binomtest(items, items).pvalue < 0.05)


def test_many_settings_at_once_equal_each_alone():
    rows, design = np.array([VALUES, yes_no(3, 12), np.full(12, 7.0)]), Design(np.arange(12) % 5)
    assert np.transpose(design.score(rows)) == pytest.approx(np.array([design.score(row) for row in rows]))
