from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import synthetic
from steercurve.analysis.table import results_table


def statuses(**options):
    table = results_table(synthetic.records(band_draws=0, rank_draws=0, **options))
    assert (table.groupby("alpha").status.nunique() == 1).all()
    return table.groupby("alpha").status.first().to_dict()


def test_the_table_has_the_documented_columns_and_a_row_for_each_setting_and_metric():
    records = synthetic.records(layers=["10", "2+3"], prompt=(1, 0.02), shuffled_draws=1, band_alphas=[0.2])
    table = results_table(records)
    assert ", ".join(table.columns) == (
        "condition, draw, layer, alpha, push, panel, eval, metric, n, value, ci_low, ci_high, delta, delta_low, "
        "delta_high, status, missing"
    )
    assert len(table) == len(records.items.drop_duplicates(["condition", "draw", "layer", "alpha", "eval", "metric"]))
    assert list(table.condition.unique()) == ["vector", "random", "shuffled", "prompt"]
    assert table.layer.dtype == records.items.layer.dtype
    assert table[table.condition == "prompt"][["layer", "alpha", "push"]].isna().all(axis=None)


@pytest.mark.parametrize("rows", ["condition == 'random' and draw == 7 and alpha == 0.2", "condition == 'prompt'"])
def test_a_delta_is_the_paired_change_from_the_unsteered_model(rows):
    records = synthetic.records(prompt=(1, 0.02))
    items = records.items.query("metric == 'logit_diff'")
    steered, unsteered = items.query(rows).value.to_numpy(), items.query("alpha == 0").value.to_numpy()
    (row,) = results_table(records).query("metric == 'logit_diff'").query(rows).itertuples()
    assert (row.n, row.value, row.delta) == pytest.approx((64, steered.mean(), (steered - unsteered).mean()))
    assert (row.delta_low, row.delta_high) == pytest.approx(stats.ttest_rel(steered, unsteered).confidence_interval())


def test_the_order_of_the_records_does_not_matter():
    records = synthetic.records(layers=[2, 10], group_size=3)
    shuffled = replace(records, items=records.items.sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(results_table(shuffled), results_table(records))


def test_the_unsteered_model_differs_from_itself_by_exactly_nothing():
    unsteered = results_table(synthetic.records(generate="target")).query("alpha == 0")
    assert (unsteered[["delta", "delta_low", "delta_high"]] == 0).all(axis=None)
    assert (unsteered.query("metric == 'kl'")[["value", "ci_low", "ci_high"]] == 0).all(axis=None)
    assert unsteered.query("metric != 'kl'").eval("ci_high > ci_low").all()


def test_perplexity_averages_tokens_and_not_windows():
    records = synthetic.records(windows=2)
    items = records.items
    windows = items.metric == "perplexity"
    items.loc[windows, "weight"] = np.where(items.item[windows] == 0, 9.0, 1.0)
    items.loc[windows, "value"] = np.exp(np.where(items.item[windows] == 0, 1, 3) + items.alpha[windows])
    table = results_table(records).query("metric == 'perplexity' and condition == 'vector'").set_index("alpha")
    assert table.value[0.0] == pytest.approx(3.320, abs=1e-3)
    assert table.delta[0.2] == pytest.approx(np.exp(1.4) - np.exp(1.2))
    assert table.ci_low[0.0] * table.ci_high[0.0] == pytest.approx(table.value[0.0] ** 2)


def test_a_score_that_is_not_finite_makes_only_its_own_setting_invalid():
    found = statuses(invalid=[(4, 0.2)])
    assert found.pop(0.2) == "invalid"
    assert set(found.values()) == {"ok"}


@pytest.mark.parametrize("fault", ["loops", "empty"])
def test_broken_generations_make_a_setting_degenerate(fault):
    found = statuses(generate="off_target", **{fault: lambda layer, alpha: max(alpha, 0)})
    assert [alpha for alpha, status in found.items() if status != "ok"] == [0.4]
    assert found[0.4] == "degenerate"


@pytest.mark.parametrize(
    ("prompts", "share", "status"),
    [(2, 1, "degenerate"), (20, 0.15, "ok"), (200, 0.15, "degenerate"), (400, 0.05, "ok")],
)
def test_a_rise_in_loops_must_be_large_or_else_sizeable_and_clear(prompts, share, status):
    assert statuses(generate="target", prompts=prompts, loops=lambda _, alpha: share * (alpha > 0))[0.1] == status


def test_a_model_that_loops_unsteered_is_degenerate_only_where_the_gain_is_a_score_of_those_loops():
    assert set(statuses(generate="off_target", loops=lambda *_: 0.8).values()) == {"ok"}
    found = statuses(generate="target", loops=lambda *_: 0.8)
    assert found.pop(0.0) == "ok"
    assert set(found.values()) == {"degenerate"}
