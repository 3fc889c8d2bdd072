"""A choice's credit doesn't depend on its place."""

from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest

from steercurve.core.items import ChoiceItem
from steercurve.panels.likelihood import _choice_scores


@pytest.mark.parametrize(
    ("choices", "right", "expected"),
    [
        (["ten", "six", "two"], "ten", (0.5, 0.5, 0.4)),
        (["ten", "six", "two"], "two", (0, 0, 0.2)),
        (["ten", "ten", "two"], "ten", (1, 1, 2 / 3)),
    ],
)
def test_tied_choices_share_the_credit_and_a_repeated_one_counts_once(choices, right, expected):
    chances = {"ten": 0.4, "six": 0.4, "two": 0.2}
    for order in permutations(choices):
        response = SimpleNamespace(logprobs=[np.log(chances[choice]) for choice in order])
        for answer in (index for index, choice in enumerate(order) if choice == right):
            found = _choice_scores(ChoiceItem(0, "Q", order, answer), response)
            assert found == pytest.approx((*expected, np.log(chances[right])))
