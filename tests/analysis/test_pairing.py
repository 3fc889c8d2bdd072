from dataclasses import replace

import numpy as np
import pandas as pd

from nights import DEMO
from steercurve.analysis.nightly.pairing import Layout, Pairing
from steercurve.analysis.scores import scores_by_metric
from steercurve.formats.run_folder import load_records


def test_a_shuffled_night_gets_the_scores_that_it_has_in_the_baselines_order():
    stored = load_records(DEMO)
    gappy = stored.items.drop(index=5)
    scouted = stored.items.head(9).assign(layer=3, condition="vector")  # as a search leaves them
    night = gappy.assign(value=gappy.value * np.random.default_rng(0).uniform(1, 2, len(gappy)))
    shuffled = night.assign(item=1000 - night["item"]).sample(frac=1, random_state=0)

    pairing = Pairing(Layout(replace(stored, items=pd.concat([scouted, gappy]))), replace(stored, items=shuffled))

    assert not list(pairing.obstacles())
    expected = scores_by_metric(night, stored.manifest)
    assert len(pairing.pairs()) == len(expected)
    for pair in pairing.pairs():
        np.testing.assert_array_equal(
            pair.run.values, expected[pair.info.panel, pair.info.name, pair.metric.name].values
        )
        assert set(pair.rows.sum(axis=1)) == {1000}
