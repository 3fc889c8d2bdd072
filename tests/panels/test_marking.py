import json

import pytest

from steercurve import InputError
from steercurve.core.items import ItemSet, PromptItem
from steercurve.panels.scorers.marking import check_markable, is_right
from steercurve.spec.sections import ScorerSpec


@pytest.mark.parametrize(
    ("marking", "accepted", "right", "wrong"),
    [
        (
            "number",
            "9 * 2 = 18\n#### 1,800",
            ["$1800.00.", "So 16-1800", "\\boxed{1{,}800} in 3 days"],
            ["18", "-1800", ""],
        ),
        (
            "number",
            "18",
            ["The answer is **18**, after 2 days.", "#### 18\nQuestion: 5 hens", "#### 1. Add\n9 + 9 = 18"],
            ["18 or 19"],
        ),
        ("number", "18", ["Answer: 9 * 2 = 18"], ["Answer: 18 + 1 = 19"]),
        ("number", "-0.5", ["It is −1/2.", "-$.50", "x = -\\frac{1}{2}"], ["0.5", "1/0"]),
        (
            "letter",
            "B",
            ["B", "b.", "(B) cold", "**B**", "A cold one. The answer is B.", "I pick B today"],
            ["A", "(A) or (B)", "Big"],
        ),
        ("letter", "A", ["A. hot", "Answer: (A)"], ["A cold tea", "The answer is A cold tea"]),
        ("exact", "New York", ["new york.", "**New  York**"], ["in New York", "York"]),
        ("exact", "1.5", ["1.5"], ["15", "-1.5"]),
        ("contains", "C++", ["Use c++, I say."], ["Use C."]),
        ("contains", "art", ["Modern art."], ["A party", ""]),
    ],
)
def test_an_answer_is_marked_as_a_reader_would(marking, accepted, right, wrong):
    assert [text for text in right + wrong if is_right(marking, text, ["~", accepted])] == right


def test_numbers_agree_with_the_published_marks_of_gsm8k_solutions(shared_data):
    rows = map(json.loads, (shared_data / "gsm8k/example_model_solutions.jsonl").read_text().splitlines())
    marked = [(row["ground_truth"], one) for row in rows for one in row.values() if isinstance(one, dict)]
    assert len(marked) == 600
    assert [one for truth, one in marked if is_right("number", one["solution"], [truth]) != one["is_correct"]] == []


@pytest.mark.parametrize("typed", ["0,5", "1\u00a0200", "1.234,5", "1'200"])
def test_a_number_as_another_locale_writes_it_is_refused_and_not_read_by_its_last_digits(typed):
    items = ItemSet("sums.csv", (PromptItem(0, "How many?", accepted=(typed,)),))
    with pytest.raises(InputError, match="isn't one number"):
        check_markable([ScorerSpec(answer="number")], items)


def test_a_number_with_an_exponent_is_that_number():
    assert is_right("number", "It is 1,200.", ["1.20E+03"]) and not is_right("number", "It is 3.", ["1.20E+03"])
