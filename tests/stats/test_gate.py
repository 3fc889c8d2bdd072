import numpy as np
import pytest

from steercurve import direction_from_means, direction_gate, directions_from_pairs
from steercurve.stats import gate as gate_module


def noisy(pairs, signal, width=16):
    return np.random.default_rng(0).normal(size=(pairs, width)) + signal * np.eye(width)[0]


def test_a_direction_points_from_the_second_set_to_the_first():
    assert direction_from_means([[2, 4], [6, 6]], [[1, 1]]) == pytest.approx([0.6, 0.8])


def test_each_layer_gets_its_own_unit_direction():
    diffs = [[[2, 0], [0, -1]], [[4, 8], [0, -5]]]
    assert directions_from_pairs(diffs) == pytest.approx(np.array([[0.6, 0.8], [0, -1]]))


def test_a_zero_mean_has_no_direction():
    with pytest.raises(ValueError, match="zero"):
        direction_from_means([[1, 2]], [[1, 2]])


def test_the_statistics_of_a_planted_direction_match_theory():
    diffs = noisy(2000, signal=1, width=100)
    gate = direction_gate(diffs, draws=99)
    cosine = 1 / (1 + 100 / 1000)  # signal^2 over signal^2 plus the noise left in a half's mean
    assert gate.passed
    assert gate.split_half_cos == pytest.approx(cosine, abs=0.02)
    assert gate.d_prime == pytest.approx(np.sqrt(cosine), abs=0.06)
    assert gate.heldout_auc == pytest.approx(0.83, abs=0.02)
    mean = diffs.mean(axis=0)
    assert gate.per_pair_cos == pytest.approx(diffs @ mean / np.linalg.norm(diffs, axis=1) / np.linalg.norm(mean))


def test_the_null_is_the_same_statistic_on_pairs_with_flipped_signs():
    rng, diffs = np.random.default_rng(1), noisy(40, signal=2)
    flipped = [direction_gate(diffs * rng.choice([-1, 1], (40, 1)), draws=1).split_half_cos for _ in range(400)]
    assert 0.005 < np.mean(np.array(flipped) > direction_gate(diffs).null_975) < 0.05


@pytest.mark.parametrize("gram", [gate_module._gram_by_pairs, gate_module._gram_by_sums])
def test_the_shortcut_through_dot_products_gives_the_plain_cosines(gram, monkeypatch):
    monkeypatch.setattr(gate_module, "COLUMNS_AT_ONCE", 3)
    rng, diffs, edges = np.random.default_rng(1), noisy(9, signal=1), np.array([0, 2, 4, 6, 9])
    signs, halves = rng.choice([-1.0, 1.0], (5, 9)), np.array([[True, False, False, True]])
    signs[0] = 1  # the pairs as given
    first = np.repeat(halves[0], np.diff(edges))
    one, other = (signs * first) @ diffs, (signs * ~first) @ diffs
    plain = np.sum(one * other, axis=1) / np.linalg.norm(one, axis=1) / np.linalg.norm(other, axis=1)
    assert gate_module._split_half_cos(gram(diffs, signs, edges), halves, 0) == pytest.approx(plain, abs=1e-6)


def test_held_out_statistics_are_not_inflated_by_wide_noise():
    gate = direction_gate(noisy(40, signal=0, width=2000))
    assert gate.heldout_auc == pytest.approx(0.5, abs=0.15)
    assert abs(gate.d_prime) < 0.4


def test_the_result_depends_on_the_seed_and_not_on_the_scale():
    diffs = noisy(30, signal=1)
    assert direction_gate(diffs * 2.0**-80, seed=3).info() == direction_gate(diffs, seed=3).info()
    assert direction_gate(diffs, seed=4).info() != direction_gate(diffs, seed=3).info()


@pytest.mark.parametrize("diffs", [np.zeros((6, 3)), np.vstack([noisy(5, 1), -noisy(5, 1)])])
def test_pairs_that_cancel_fail_with_undefined_statistics(diffs):
    gate = direction_gate(diffs)
    assert np.isnan([gate.split_half_cos, gate.heldout_auc, gate.d_prime, *gate.per_pair_cos]).all()
    assert (gate.info().passed, gate.info().split_half_cos) == (False, None)


def test_under_twenty_pairs_the_gate_is_not_trusted():
    assert [direction_gate(noisy(pairs, signal=9)).trusted for pairs in (19, 20)] == [False, True]


def test_four_pairs_cannot_pass_however_well_they_agree():
    assert not direction_gate(np.ones((4, 3))).passed


@pytest.mark.parametrize(
    ("diffs", "draws", "words"),
    [
        (np.ones((3, 2)), 9, "at least 4 pairs"),
        (np.full((4, 2), np.inf), 9, "NaN or infinite"),
        (np.ones((4, 2)), 0, "draws"),
        (np.ones((4, 2, 2)), 9, "shape"),
    ],
)
def test_unusable_input_is_refused(diffs, draws, words):
    with pytest.raises(ValueError, match=words):
        direction_gate(diffs, draws=draws)
