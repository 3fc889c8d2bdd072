from dataclasses import replace

import pytest
from scipy.stats import binom

import simulations

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("noise", simulations.NOISE_SCALES)
def test_the_gate_passes_noise_at_its_nominal_rate(noise):
    rate = simulations.gate_pass_rate(400, pairs=20, noise=noise, draws=199)
    assert 0 < rate <= binom.ppf(0.99, 400, 0.025) / 400


@pytest.mark.parametrize("noise", simulations.NOISE_SCALES)
def test_the_gate_passes_a_strong_direction_at_twenty_pairs(noise):
    assert simulations.gate_pass_rate(50, pairs=20, noise=noise, signal=2.0, draws=199) == 1


def test_intervals_cover_about_95_percent_at_fifty_items():
    for name, coverage in simulations.coverages(4000).items():
        assert name.startswith("skewed") or 0.925 < coverage < 0.975, name


def with_draw_as_the_vector(records, draw):
    items = records.items.copy()
    headline = (items.metric == "logit_diff") & (items.alpha != 0)
    vector, rival = headline & (items.condition == "vector"), headline & (items.condition == "random")
    rival &= items.draw == draw
    items.loc[vector, "value"], items.loc[rival, "value"] = items.value[rival].array, items.value[vector].array
    return replace(records, items=items)


@pytest.mark.parametrize("seed", [0, 1])
def test_of_twenty_junk_directions_taking_turns_as_the_vector_exactly_one_passes(seed):
    junk = simulations.junk_study(seed, items=24)
    turns = [junk, *(with_draw_as_the_vector(junk, draw) for draw in range(19))]
    found = simulations.verdicts(turns)
    assert found["likelihood-only"] + found["too-costly"] == 1


def test_a_real_effect_at_one_layer_of_three_is_found():
    assert simulations.verdicts(simulations.real_study(seed, 64, slope=10) for seed in range(3)) == {
        "likelihood-only": 3
    }


@pytest.mark.parametrize(
    ("kind", "verdict"), [("no damage", "works"), ("twice the chat budget", "too-costly"), ("junk", "inconclusive")]
)
def test_a_search_of_a_chat_model_tells_the_three_planted_vectors_apart(kind, verdict):
    assert simulations.searched(2, kind).verdict == verdict
