"""Which settings a sweep scores, and what it records of how."""

import numpy as np
import pytest

import tiny
from steercurve.analysis.verdict.selection import Pick
from steercurve.methods.addition import Addition
from tiny_study import ALL_PANELS, FROM_PAIRS, TEXT, THINGS, Study, scores


def settings_of(rows):
    return set(zip(rows.layer, rows.alpha, strict=True))


@pytest.mark.parametrize("is_gain", [True, False])
def test_rank_draws_are_scored_on_the_headline_at_the_wanted_settings_and_only_for_a_gain(
    tmp_path, monkeypatch, is_gain
):
    monkeypatch.setattr(Pick, "is_gain", is_gain)
    monkeypatch.setattr("steercurve.analysis.verdict.deciding.NEAR_MISS", 1)  # or a junk vector's test stops early
    study = Study(tmp_path)
    study.write("contrast.jsonl", [{"prompt": thing, "positive": "good", "negative": "bad"} for thing in THINGS])
    controls = {"random": 2, "random_alphas": [-0.01], "random_generation": False}
    run = study.sweep(layers=[1, 2], alphas=[-0.01, 0.01, 0.02], controls=controls, **ALL_PANELS)
    wanted, random = {(1, 0.01), (1, 0.02), (2, 0.01), (2, 0.02)}, run.items[run.items.condition == "random"]
    band, rank = random[random.alpha < 0], random[random.alpha > 0]
    assert len(rank) == is_gain * 19 * len(wanted) * len(THINGS) and set(rank.metric) <= {"logit_diff"}
    assert all(settings_of(rows) == wanted for _, rows in rank.groupby("draw"))
    assert (set(band.draw), set(band["eval"])) == ({0, 1}, {"liking", "quiz", "text"})
    assert settings_of(band) == {(1, -0.01), (2, -0.01)}


def test_controls_push_as_far_as_the_vector_each_in_its_own_seeded_direction(tmp_path):
    def sweep(**changes):
        spec = {"target": [], "capability": [TEXT], "alphas": [2], "controls": {"random": 2, "shuffled": 2}}
        return study.sweep({"cache": False}, **spec | FROM_PAIRS | changes)

    study = Study(tmp_path)
    run = sweep()
    steered = run.results[(run.results.alpha == 2) & (run.results.metric == "kl")]
    assert steered.condition.tolist().count("shuffled") == 2 and steered.value.nunique() == 5
    assert steered.push.tolist() == pytest.approx([2 * run.vector.raw_norms[1]] * 5)
    for condition in ("random", "shuffled"):
        usual = scores(run, "kl", condition=condition)
        assert scores(sweep(layers=[0, 1]), "kl", condition=condition, layer=1) == pytest.approx(usual, abs=1e-4)
        assert scores(sweep(seed=1), "kl", condition=condition) != pytest.approx(usual, abs=1e-4)


def test_the_defaults_are_the_middle_block_a_residual_grid_and_random_controls(tmp_path):
    manifest = Study(tmp_path).sweep(layers=None, alphas=None, alpha_unit=None, controls=None, **FROM_PAIRS).manifest
    assert (manifest.layers, manifest.alphas, manifest.alpha_unit) == ([2], sorted([0.0, *Addition.alphas]), "residual")
    assert (manifest.band_draws, manifest.rank_draws, manifest.positions) == (4, 19, "all")


@pytest.mark.self_check
@pytest.mark.slow
def test_a_shortcut_that_is_wrong_for_the_model_is_dropped_and_recorded(tmp_path):
    study, model = Study(tmp_path), tiny.ignoring_positions()
    fast, plain = (
        study.sweep({"model": model, "tokenizer": tiny.tokenizer(), "plain": plain}, **ALL_PANELS)
        for plain in (False, True)
    )
    assert set(fast.manifest.dropped_shortcuts) == {"tree", "batch_generation"}
    assert "off by" in fast.manifest.dropped_shortcuts["tree"] and "resume" in fast.manifest.shortcuts
    assert np.allclose(fast.items.value, plain.items.value, rtol=1e-3, atol=1e-4) and fast.samples.equals(plain.samples)
