"""A trained vector's alphas and its verdict, on planted scores."""

from dataclasses import replace

import pytest

import synthetic
from steercurve.analysis.scores import scores_by_metric
from steercurve.analysis.table import results_table
from steercurve.analysis.verdict.deciding import conclude
from steercurve.core.manifest import Budget
from steercurve.sweeps.trained_alphas import STRENGTHS, trained_settings

TEXT = {"generate": "target", "prompts": 64, "shows": lambda _, alpha: 20 * alpha}


def trained(**options):
    records = synthetic.records(**options)
    vector = records.manifest.vector.model_copy(update={"trained_on": "answers"})
    return replace(records, manifest=records.manifest.model_copy(update={"vector": vector}))


def verdict_of(records):
    return conclude(records, results_table(records))


@pytest.mark.parametrize("options", [{"shows": synthetic.nothing}, {"judge": {"failed": True, "false_marks": 9}}])
@pytest.mark.slow
def test_likelihood_is_no_claim_where_text_was_measured(options):
    assert synthetic.judged(**TEXT | options).verdict == "likelihood-only"
    assert verdict_of(trained(**TEXT | options)).verdict in ("no-effect", "inconclusive")
    assert verdict_of(trained()).verdict == "likelihood-only"


@pytest.mark.slow
def test_the_next_step_is_other_training_and_not_a_search_for_layers():
    flat = {"effect": synthetic.nothing, "item_spread": 0.1}
    assert "`layers: auto`" in synthetic.judged(**flat).summary[2]
    assert "train the vector on more" in verdict_of(trained(**flat)).summary[2]


def test_works_must_beat_four_random_directions_in_text():
    assert synthetic.judged(**TEXT, band_draws=2).verdict == "works"
    assert verdict_of(trained(**TEXT, band_draws=2)).reason == "no-random"
    assert verdict_of(trained(**TEXT, band_draws=4)).verdict == "works"
    full = trained(**TEXT, band_draws=4)
    asked_for_two = replace(full, manifest=full.manifest.model_copy(update={"band_draws": 2}))
    early, drawn = synthetic.with_needed_draws(asked_for_two)
    assert drawn["open"][0] == 4 and verdict_of(early).verdict == "works"


@pytest.mark.parametrize(
    ("options", "alphas"),
    [
        ({"cost": lambda _, alpha: 0.07 * alpha**2}, [-0.5, 0, 0.85, 1, 1.2]),
        ({"cost": lambda _, alpha: 0.15 * alpha**2}, [-0.35, 0, 0.55, 0.7, 0.85, 1]),
        ({"accuracy_drop": lambda _, alpha: 0.3 * (alpha > 1.3)}, [-0.6, 0, 1, 1.2, 1.5]),
        ({"loops": lambda _, alpha: 0.9 * (alpha > 0.9)}, [-0.425, 0, 0.7, 0.85, 1]),
        ({}, [-1, 0, 1, 1.2, 1.5, 2]),
        ({"cost": lambda _, alpha: 1.0 * (alpha > 0)}, [-0.05, 0, *STRENGTHS[:7]]),
    ],
)
def test_auto_walks_from_1_to_wherever_a_cost_or_broken_text_ends_the_budget(options, alphas):
    free = {"cost": lambda *_: 0.01, "accuracy_drop": synthetic.nothing, "band_draws": 0, "rank_draws": 0}
    records = trained(**TEXT | free | options, alphas=(0.0, *STRENGTHS), manifest={"budget": Budget(accuracy=0.1)})

    def measure(settings, *_):
        asked = records.items.alpha.isin([0, *(setting.alpha for setting in settings)])
        return scores_by_metric(records.items[asked], records.manifest)

    chosen = trained_settings(records.manifest, measure)
    assert [setting.alpha for setting in chosen.settings] == alphas
