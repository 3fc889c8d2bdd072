"""A night that is laid out like its baseline is paired by a shorter way."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from steercurve.analysis.nightly.pairing import Part
from steercurve.formats.run_folder import load_records


def test_a_night_of_the_same_layout_gets_the_scores_that_sorting_it_out_gives():
    stored = load_records(Path(__file__).parents[1] / "fixtures/demo-scores")
    scouted = stored.items.head(9).assign(layer=3, condition="vector")  # as a search leaves them
    baseline = replace(stored, items=pd.concat([scouted, stored.items.drop(index=5)]))
    noise = np.random.default_rng(0).uniform(1, 2, len(baseline.items))
    night = replace(baseline, items=baseline.items.assign(value=baseline.items.value * noise, push=noise))
    pinned = Part(baseline, baseline.manifest)

    short, long = pinned.of_night(night), Part(night, baseline.manifest)

    assert short.contents is pinned.contents and short.scores.keys() == long.scores.keys()
    pd.testing.assert_frame_equal(short.records.items, long.records.items)
    for key, scores in long.scores.items():
        np.testing.assert_array_equal(short.scores[key].values, scores.values)
    assert pinned.of_night(stored).contents is not pinned.contents
