"""The opposite alpha that a search ends with, on planted scores."""

from dataclasses import replace

import pytest

import synthetic
from steercurve.analysis.scores import scores_by_metric
from steercurve.analysis.table import results_table
from steercurve.analysis.verdict.deciding import conclude
from steercurve.sweeps.opposite_alpha import with_sound_opposites


def only(records, settings):
    items = records.items[records.items.alpha.isin([0, *(setting.alpha for setting in settings)])]
    return replace(records, items=items, manifest=records.manifest.model_copy(update={"settings": settings}))


@pytest.mark.parametrize(
    ("loops_below", "added", "verdict"),
    [(-2, [], "works"), (-0.6, [-0.5], "works"), (-0.3, [-0.5, -0.25], "works"), (0, [-0.5, -0.25], "inconclusive")],
)
def test_an_opposite_that_breaks_the_answers_is_halved_until_the_verdict_can_use_it(loops_below, added, verdict):
    records = synthetic.records(
        generate="target",
        prompts=64,
        shows=lambda _, alpha: 20 * alpha,
        loops=lambda _, alpha: 0.9 * (alpha < loops_below),
        cost=lambda *_: 0.01,
        accuracy_drop=synthetic.nothing,
        alphas=(-1.0, -0.5, -0.25, 0.0, 1.0),
    )
    proposed = [setting for setting in records.manifest.settings if setting.alpha in (-1, 0, 1)]

    def measure(settings, *_):
        return scores_by_metric(only(records, settings).items, records.manifest)

    settings = with_sound_opposites(proposed, records.manifest, measure)
    assert [setting.alpha for setting in settings] == [-1, *added, 0, 1]
    swept = only(records, settings)
    assert conclude(swept, results_table(swept)).verdict == verdict
