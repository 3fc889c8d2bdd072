"""`alphas: auto`, `layers: auto` and `--like`."""

import numpy as np
import pytest

import steercurve
import tiny
from planted import PROMPTS, World
from steercurve import InputError, Run
from steercurve.analysis.layers import rank_layers
from steercurve.analysis.scores import scores_by_metric
from steercurve.analysis.verdict.gains import reporting_groups, reporting_half
from steercurve.core.setting import Setting
from steercurve.data.heldout import text_key
from steercurve.reporting.tables import ranking_table
from steercurve.sources import read_source
from tiny_study import CHAT, TARGET, TEXT, Study

pytestmark = pytest.mark.slow
AUTO = {"layers": "auto", "alphas": "auto", "alpha_unit": None, "capability": [TEXT], "controls": {"random": 1}}


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


def strengths(manifest):
    return sorted(abs(alpha) for _, alpha in manifest.settings if alpha * manifest.wanted_sign > 0)


@pytest.mark.parametrize(("scale", "power"), [(0.3, 2), (8, 2), (3000, 2), (40, 3), (1, 1)])
@pytest.mark.parametrize("want", ["more", "less"])
def test_alphas_run_from_inside_the_budget_to_the_breakdown_whatever_the_scale(scale, power, want):
    world = World(layers=(4,), cost=lambda _, alpha: scale * abs(alpha) ** power, spec={"want": want})
    run = world.sweep()
    found, sign = strengths(run.manifest), run.manifest.wanted_sign
    statuses = [run.spending.status(Setting(4, sign * one)) for one in found]
    assert statuses[:2] == ["inside", "inside"] and statuses[-2:] == ["outside", "outside"]
    assert run.spending.costs(Setting(4, sign * found[1]))[0].budget_needed > 0.075
    assert 2 < np.exp(scale * found[-1] ** power) < 5
    assert Setting(4, -sign * found[1]) in run.manifest.settings
    assert sum(name == "prose" for name, _ in world.measured) <= 9


def test_the_layer_that_gains_most_at_equal_cost_is_kept_though_another_gains_more_at_equal_alpha():
    cost = {3: 1, 6: 25, 10: 4}
    world = World(
        layers=(3, 6, 10), slopes={3: 20, 6: 60, 10: 20}, spread=1, cost=lambda at, alpha: cost[at] * alpha**2
    )
    run = world.sweep()
    assert (run.manifest.layers, run.verdict.verdict, run.verdict.layer) == ([3], "likelihood-only", 3)
    ranking = rank_layers(run.records, run.results)
    assert (ranking.layer.tolist(), set(ranking.limit)) == ([3, 6, 10], {"budget"})


def test_random_directions_are_scored_at_every_layer_that_the_target_chose_among():
    run = World(slopes={13: 80}).sweep()
    drawn = run.items[run.items.condition == "random"].groupby(["layer", "alpha"]).draw.nunique()
    wanted = {one for one in run.manifest.settings if one.alpha > 0} | set(run.manifest.search.contenders)
    assert set(drawn.index) == wanted and set(drawn) == {29} and len({layer for layer, _ in wanted}) == 8


def test_changing_the_reporting_half_changes_no_choice_and_changing_the_other_does():
    usual = (world := World(seed=3)).sweep()
    reported = reporting_half(scores_by_metric(usual.items, usual.manifest)["target", "target", "logit_diff"])
    loser = next(layer for layer in world.layers if layer not in usual.manifest.layers)

    def shifted(items):
        other = World(seed=3, shift=lambda layer: 100 * items * (1 if layer == loser else -1))
        manifest = other.sweep().manifest
        return other.measured, manifest.settings, manifest.search

    assert shifted(reported) == (world.measured, usual.manifest.settings, usual.manifest.search)
    assert {layer for layer, _ in shifted(~reported)[1]} == {loser}


def test_an_item_that_another_target_reports_on_has_no_say_either():
    usual = World(seed=3).sweep()
    scores = scores_by_metric(usual.items, usual.manifest)["target", "target", "logit_diff"]
    item = np.arange(len(scores.groups)) == np.argmin(reporting_half(scores))
    loser = next(layer for layer in World.layers if layer not in usual.manifest.layers)
    world = {"seed": 3, "shift": lambda layer: 1000 * item * (layer == loser)}
    assert World(**world).sweep().manifest.layers == [loser]
    assert World(**world, held_back=np.flatnonzero(item)).sweep().manifest.layers == usual.manifest.layers


def layer_kept_by_text(shows, loops=lambda layer: False):
    """Likelihood puts the layers in the order 3, 6, 10, 13. `shows(layer, reported)` gives the text's changes."""
    groups = [text_key(row["prompt"]) for row in PROMPTS]
    reported = np.isin(groups, reporting_groups(groups))
    world = World(
        layers=(3, 6, 10, 13),
        slopes={3: 40, 6: 30, 10: 20, 13: 10},
        spread=0,
        cost=lambda _, alpha: 3 * alpha**2,
        shows=lambda layer: shows(layer, reported),
        loops=loops,
        spec={"controls": {}},
    )
    return world.sweep().manifest.layers


def test_among_the_three_best_layers_in_likelihood_sound_text_on_the_choosing_half_decides():
    assert layer_kept_by_text(lambda layer, _: layer) == [10]
    assert layer_kept_by_text(lambda layer, _: layer, loops=lambda layer: layer == 10) == [6]
    assert layer_kept_by_text(lambda layer, reported: (layer == 3) + 100 * layer * reported) == [3]
    assert layer_kept_by_text(lambda layer, reported: layer * (0.001 + (-1) ** np.cumsum(~reported))) == [3]


def test_a_layer_that_fails_the_gate_is_ruled_out_beforehand():
    run = World(layers=(3, 6, 10), slopes={6: 40, 10: 90}, spread=1, unstable=(10,)).sweep()
    assert run.manifest.layers == [6] and 10 not in set(run.items.layer)


def test_a_layer_whose_grid_never_reaches_the_budget_is_unresolved_and_not_beaten():
    cheap = {"layers": (3, 6), "cost": lambda layer, alpha: (0.1 if layer == 3 else 8) * alpha**2}
    listed = {"alphas": [-0.1, 0.1, 0.2], "alpha_unit": "residual"}
    run = World(**cheap, slopes={3: 5, 6: 60}, spread=0.1, spec=listed).sweep()
    ranking = rank_layers(run.records, run.results)
    assert ranking[["layer", "limit", "tied"]].to_numpy().tolist() == [[6, "budget", True], [3, "grid", True]]
    assert "unresolved" in ranking_table(run, ranking).rows[1]


def test_auto_starts_from_eight_layers_spread_over_the_depth(study):
    spec = study.spec(**AUTO)
    assert [layer for [layer] in read_source(spec).layers(30, False)] == [3, 6, 10, 13, 16, 19, 23, 26]


def test_a_search_generates_at_one_layer_and_gives_the_scores_of_a_plain_sweep(study):
    run = study.sweep({"out": study.folder / "run"}, **AUTO | {"probes": [CHAT]})
    [layer], stored = run.manifest.layers, Run.load(study.folder / "run")
    assert set(run.samples.layer) == {layer} and run.manifest.compared_layers == [0, 1, 2, 3]
    assert (stored.manifest.search, stored.verdict) == (run.manifest.search, run.verdict)
    assert {"layers.csv", "layer-ranking.png", "curve.png"} <= {path.name for path in (study.folder / "run").iterdir()}
    grid = {at: [alpha for other, alpha in run.manifest.compared if other == at] for at in range(4)}
    listed = {"layers": None, "alphas": grid, "alpha_unit": "residual", "probes": [CHAT], "controls": {}}
    both = run.items.merge(
        study.sweep({"cache": False}, **AUTO | listed).items,
        on=["condition", "layer", "alpha", "eval", "item", "metric"],
    )
    assert len(both) == (run.items.condition == "vector").sum()
    np.testing.assert_allclose(both.value_x, both.value_y, rtol=1e-3, atol=1e-3)
    assert study.sweep(**AUTO | {"probes": [CHAT]}).manifest.computed == 0


def test_listed_layers_are_all_scored_in_full(study):
    run = study.sweep(**AUTO | {"layers": [1, 2], "target": [CHAT]})
    assert (run.manifest.layers, set(run.samples.layer), run.manifest.search.scouted) == ([1, 2], {1, 2}, [])


def test_like_repeats_a_search_s_settings_on_other_weights(study):
    baseline = study.sweep({"out": study.folder / "baseline"}, **AUTO)
    assert steercurve.compare(baseline, study.sweep({"like": baseline, "cache": False}, **AUTO)).outcome == "pass"
    tiny.save(study.folder / "model", seed=1)
    assert any("--like BASELINE" in one for one in steercurve.compare(baseline, study.sweep(**AUTO)).obstacles)
    night = study.sweep({"like": study.folder / "baseline"}, **AUTO)
    assert (night.manifest.settings, night.manifest.search) == (baseline.manifest.settings, baseline.manifest.search)
    assert not steercurve.compare(baseline, night).obstacles
    with pytest.raises(InputError, match="want is less here and more in the baseline"):
        study.sweep({"like": baseline}, **AUTO | {"want": "less"})


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"capability": []}, "add 'prose'"),
        ({"target": [CHAT]}, "add a contrast"),
        ({"method": "ablate"}, "doesn't push"),
        ({"alpha_unit": "raw"}, "residual units"),
        ({"controls": {"random": 1, "random_alphas": [0.1]}}, "yet to be found"),
        ({"alphas": [-1], "alpha_unit": "raw", "target": [TARGET]}, "no alpha gives more"),
    ],
)
def test_a_search_that_can_t_be_made_says_why(study, changes, words):
    with pytest.raises(InputError, match=words):
        study.sweep(**AUTO | changes)
