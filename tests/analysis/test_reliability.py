import numpy as np
import pytest

from synthetic import judged

EXACT = {"item_spread": 0, "noise": 0}


def test_each_items_slope_is_fitted_over_the_sound_settings_only():
    slopes = np.linspace(-10, 30, 64)
    found = judged(
        effect=lambda _, alpha: slopes * alpha if alpha < 0.4 else -50,
        generate="off_target",
        loops=lambda _, alpha: alpha == 0.4,
        **EXACT,
    ).reliability
    assert found.slopes == pytest.approx(slopes)
    assert (found.overall.mean.value, found.overall.wrong_way.value) == pytest.approx((10, 0.25))
    assert found.by_label == {}


def test_a_vector_that_steers_the_answers_label_shows_in_the_split_by_label():
    verdict = judged(labels=["A", "B"], effect=lambda _, alpha: alpha * np.resize([12, -10], 64), **EXACT)
    by_label = verdict.reliability.by_label
    assert [slopes.mean.value for slopes in by_label.values()] == pytest.approx([12, -10])
    assert {label: slopes.wrong_way.value for label, slopes in by_label.items()} == {"A": 0, "B": 1}
    assert [(finding.kind, finding.name) for finding in verdict.findings] == [("confound", "label-bias")]
