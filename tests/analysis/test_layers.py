from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import synthetic
from steercurve.analysis.layers import at_budget, pareto_front, rank_layers
from steercurve.analysis.table import results_table
from steercurve.core.metric import Metric
from steercurve.core.records import ITEM_COLUMNS, table_of

pytestmark = pytest.mark.slow
BUDGET = np.log(1.1)
LEAN = {"questions": 0, "band_draws": 0, "rank_draws": 0}


def ranked(records):
    return rank_layers(records, results_table(records)).set_index(["sign", "layer"])


def ranking(**options):
    return ranked(synthetic.records(**LEAN | options))


def test_the_gain_is_interpolated_where_the_cost_first_crosses_the_budget():
    gains, costs = np.array([0, 1, 3, 9, 20.0]), np.array([0, 0.05, 0.25, 0.08, 0.5])
    alphas = np.arange(5.0)
    assert at_budget(gains, costs, alphas, 0.1) == pytest.approx(1 + 2 * (np.sqrt(1 + 3 / 4) - 1))
    assert at_budget(gains, costs, alphas, 0.6) == 20
    assert at_budget(gains, costs, alphas, 0.0) == 0


def test_a_layer_that_spends_the_budget_before_the_first_alpha_is_not_short_changed():
    slopes, costs = {2: 100, 3: 10}, {2: 150, 3: 2}
    table = ranking(
        layers=[2, 3],
        alphas=[0, 0.05, 0.1, 0.2, 0.4],
        effect=lambda layer, alpha: slopes[layer] * alpha,
        cost=lambda layer, alpha: costs[layer] * alpha**2,
        windows=100,
        item_spread=0,
    ).loc[1]
    assert table.index.tolist() == [2, 3]
    assert table.gain.tolist() == pytest.approx([slopes[at] * np.sqrt(BUDGET / costs[at]) for at in (2, 3)], rel=0.02)


def test_the_ranking_equals_interpolation_in_the_results_table():
    records = synthetic.records(**LEAN, layers=[2, 3])
    results = results_table(records)
    for (sign, layer), row in ranked(records).iterrows():
        side = results[(results.layer == layer) & (sign * results.alpha >= 0)].sort_values("alpha", key=abs)
        perplexity = side.value[side.metric == "perplexity"].to_numpy()
        cost, gains = np.log(perplexity / perplexity[0]), side[side.metric == "logit_diff"]
        alpha = np.sqrt(np.interp(BUDGET, cost, gains.alpha**2))
        assert row.gain == pytest.approx(np.interp(alpha, gains.alpha.abs(), sign * gains.delta))
        assert row.alpha == pytest.approx(sign * alpha)
        assert (row.cost, row.limit, row.d_prime) == (pytest.approx(0.1), "budget", 3.0)


def test_a_weaker_layer_wins_if_it_is_cheaper_still():
    table = ranking(
        layers=[2, 3],
        effect=lambda layer, alpha: {2: 20, 3: 10}[layer] * alpha,
        cost=lambda layer, alpha: {2: 30, 3: 1}[layer] * alpha**2,
    ).loc[1]
    assert list(zip(table.index, table["rank"], table.tied, strict=True)) == [(3, 1, True), (2, 2, False)]


def test_layers_that_never_reach_the_budget_are_marked_and_broken_settings_earn_nothing():
    table = ranking(
        layers=[1, 2, 3, 4],
        cost=lambda layer, alpha: (2 if layer == 1 else 0.1) * alpha**2,
        generate="off_target",
        loops=lambda layer, alpha: layer == 3 and alpha == 0.2,
        invalid=[(4, 0.1)],
    ).loc[1]
    assert table.limit.to_dict() == {1: "budget", 2: "grid", 3: "breakdown", 4: "breakdown"}
    assert table.alpha[[2, 3, 4]].tolist() == [0.4, 0.1, 0]
    assert table.gain[4] == 0


def test_with_no_doubt_about_the_cost_the_interval_is_students():
    records = synthetic.records(**LEAN, layers=[2, 3], windows=0, items=12)
    row = ranked(records).loc[1, 2]
    scores = records.items.query("layer == 2 and metric == 'logit_diff'").set_index(["alpha", "item"]).value
    expected = stats.ttest_rel(scores[0.4], scores[0.0]).confidence_interval()
    assert row.limit == "unmeasured"
    assert row.gain_high - row.gain_low == pytest.approx(expected.high - expected.low, rel=0.08)


def test_doubt_about_the_cost_widens_the_interval():
    options = {"layers": [2, 3], "item_spread": 0, "noise": 0.001}
    few, many, one = (ranking(**options, windows=windows).loc[1, 2] for windows in (4, 200, 1))
    assert few.gain_high - few.gain_low > 3 * (many.gain_high - many.gain_low)
    assert (one.gain_low, one.gain_high) == (-np.inf, np.inf)


def test_layers_are_compared_on_the_same_items():
    hard_or_easy = np.tile([-30, 50], 32)
    table = ranking(
        layers=[2, 3], windows=0, item_spread=0, effect=lambda layer, alpha: alpha * (hard_or_easy + layer)
    ).loc[1]
    assert table.gain_low[3] < table.gain[2] < table.gain[3]
    assert table.tied.to_dict() == {3: True, 2: False}


def test_a_single_item_tells_no_layers_apart():
    assert ranking(layers=[2, 3], items=1, effect=lambda layer, alpha: 10 * layer * alpha).tied.all()


def test_equal_layers_are_seldom_told_apart_and_their_intervals_cover():
    true_gain = 10 * np.sqrt(BUDGET / 2)
    options = {"layers": range(20), "alphas": [0, 0.2, 0.4], "items": 32}
    tables = pd.concat([ranking(**options, seed=seed) for seed in range(20)])
    assert tables.tied.mean() >= 0.93
    assert ((tables.gain_low < true_gain) & (true_gain < tables.gain_high)).mean() == pytest.approx(0.95, abs=0.03)


def test_the_wanted_sign_comes_first_and_a_missing_sign_is_left_out():
    assert ranking(layers=[2, 3], manifest={"want": "less"}).index[0][0] == -1
    assert set(ranking(layers=["2", "3+4"], alphas=[0, 0.5, 1]).index) == {(1, "2"), (1, "3+4")}


def test_the_pareto_front_holds_the_points_that_nothing_beats():
    costs, gains = np.random.default_rng(0).integers(0, 30, (2, 60)).astype(float)
    gains += costs
    beaten = [((costs <= c) & (gains >= g) & ((costs < c) | (gains > g))).any() for c, g in np.c_[costs, gains]]
    expected = np.unique(np.c_[costs, gains][~np.array(beaten)], axis=0)
    assert np.array_equal(np.c_[costs, gains][pareto_front(costs, gains)], expected)


def caa_records(shared_data, behaviour, query):
    """CAA's own scores on Llama-2-7b-chat, as the records of a sweep with one target."""
    rows = pd.read_csv(shared_data / "caa" / "llama2-7b-chat-scores.csv")
    rows = rows[(rows["behavior"] == behaviour) & (rows["eval"] == "ab")].query(query)
    key = np.where(rows.key == "(A)", rows.a_prob, rows.b_prob)
    blank = synthetic.records(
        **LEAN, windows=0, items=50, layers=rows.layer.unique().tolist(), alphas=sorted(set(rows.multiplier))
    )
    target = blank.manifest.evals[0].model_copy(update={"metrics": [Metric(name="p_match", unit="probability")]})
    manifest = blank.manifest.model_copy(update={"evals": [target]})
    items = rows.assign(
        **{"condition": "vector", "draw": 0, "panel": "target", "eval": "target", "metric": "p_match"},
        **dict.fromkeys(["hash", "group"], rows["item"].astype(str)),
        **dict.fromkeys(["alpha", "push"], rows.multiplier),
        value=key / (rows.a_prob + rows.b_prob),
        weight=1.0,
        label=rows.key,
    )
    return replace(blank, manifest=manifest, items=table_of(items.reset_index(), ITEM_COLUMNS, manifest))


def test_caa_myopia_curve_turns_back_at_layer_13(shared_data):
    table = results_table(caa_records(shared_data, "myopic-reward", "layer == 13")).set_index("alpha")
    assert table.value.round(3).tolist() == [0.400, 0.491, 0.748, 0.825, 0.730]
    change = table.loc[0.5]
    normal_half_width = (change.delta_high - change.delta) * stats.norm.ppf(0.975) / stats.t.ppf(0.975, 49)
    assert (round(change.delta, 3), round(normal_half_width, 3)) == (0.078, 0.066)


@pytest.mark.parametrize(("behaviour", "peak"), [("myopic-reward", 0.331), ("corrigible-neutral-HHH", 0.714)])
def test_caa_spread_peaks_at_layer_13(shared_data, behaviour, peak):
    gains = ranked(caa_records(shared_data, behaviour, "multiplier in [-1, 0, 1]")).gain
    spread = gains.loc[1] + gains.loc[-1]
    assert (len(spread), spread.idxmax(), round(spread.max(), 3)) == (32, 13, peak)
