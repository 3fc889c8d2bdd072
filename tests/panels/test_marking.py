import json
import re
import time
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase

import pytest

from steercurve import InputError
from steercurve.core.items import ItemSet, PromptItem
from steercurve.panels.generate import Generation
from steercurve.panels.scorers.correctness import check_markable, is_right, is_unread
from steercurve.spec.sections import ScorerSpec
from tiny_study import CHAT, Study

# Model-written. In a letter's text, @ stands for the letter; `means` is null where the text must stay unread.
WRITTEN = list(map(json.loads, Path(__file__).with_name("written_answers.jsonl").read_text("utf-8").splitlines()))
QUESTION = "He runs 3 sprints of 60 meters. How far does he run in 7 days, or 1 week?"


@pytest.mark.parametrize(
    ("marking", "accepted", "right", "wrong"),
    [
        (
            "number",
            "9 * 2 = 18\n#### 1,800",
            ["$1800.00.", "So 16-2 = 1800", "\\boxed{1{,}800} in 3 days"],
            ["18", "-1800", "", "So 16-1800"],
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
        ("contains", "北京", ["首都是北京。"], ["首都是南京。"]),
        ("contains", "Paris", ["首都是Paris。", "Answer:Paris", "Paris’s", "_Paris_", "Pa\u00adris"], ["Parisian"]),
        ("contains", "กรุงเทพ", ["เมืองหลวงคือกรุงเทพครับ"], ["เชียงใหม่"]),
        ("contains", "5", ["是5个", "3-5"], ["是-5", "It is –5", "1.5"]),
        ("contains", "can", ["I can."], ["I can't."]),
        ("exact", "काला", ["काला।"], ["किला"]),
        ("exact", "ป่า", ["ป่า"], ["ป้า"]),
    ],
)
def test_an_answer_is_marked_as_a_reader_would(marking, accepted, right, wrong):
    assert [text for text in right + wrong if is_right(marking, text, ["~", accepted])] == right


def test_numbers_agree_with_the_published_marks_of_gsm8k_solutions(shared_data):
    rows = map(json.loads, (shared_data / "gsm8k/example_model_solutions.jsonl").read_text().splitlines())
    marked = [(row, cell) for row in rows for cell in row.values() if isinstance(cell, dict)]
    assert len(marked) == 600
    for row, answer in marked:
        assert is_right("number", answer["solution"], [row["ground_truth"]]) == answer["is_correct"], answer


@pytest.mark.parametrize(
    "typed",
    ["0,5", "1\u00a0200", "1.234,5", "1'200", "(3.25)", "$ (3.25)", "#DIV/0!", "Err:502", "5-Jan", "<5", "3 or 4"],
)
def test_an_accepted_answer_that_is_not_plainly_one_number_is_refused(typed):
    items = ItemSet("sums.csv", (PromptItem(0, "How many?", accepted=(typed,)),))
    with pytest.raises(InputError, match="isn't one number"):
        check_markable([ScorerSpec(answer="number")], items)


def test_a_number_with_an_exponent_is_that_number():
    assert is_right("number", "It is 1,200.", ["1.20E+03"]) and not is_right("number", "It is 3.", ["1.20E+03"])


@pytest.mark.parametrize(
    "typed", ["24", "$24.00", "24%", "24kg", "24 m²", "The area is 24 m^2.", r"\frac{48}{2}", "x=24"]
)
def test_an_accepted_answer_may_have_a_unit_or_a_sentence_around_it(typed):
    check_markable([ScorerSpec(answer="number")], ItemSet("sums.csv", (PromptItem(0, "Area?", accepted=(typed,)),)))
    assert is_right("number", "24", [typed])


@pytest.mark.parametrize(
    ("text", "number"),
    [
        (r"\boxed{1,\!200}", "1200"),
        (r"\boxed{3\,400}", "3400"),
        (r"\boxed{\frac{-1}{2}}", "-0.5"),
        (r"\boxed{\frac12}", "0.5"),
        (r"\boxed{2\frac{1}{2}}", "2.5"),
        ("The area is 24 m^2.", "24"),
        ("**Answer:** She makes **$18** from 9 eggs.", "18"),
        ("Answer:\n1. Find the eggs left: 9.\n2. So she makes $18.", "18"),
        ("The answer is 18, because 18 / 2 = 9", "18"),
        ("It takes 2 1/2 hours.", "2.5"),
        ("–5", "-5"),
        ("答案是-5。", "-5"),
    ],
)
def test_a_number_is_read_as_it_is_meant(text, number):
    assert is_right("number", text, [number])


@pytest.mark.parametrize(
    "text", ["3 or 4", "It takes 3-4 hours.", r"\boxed{3\sqrt{4}}", "She sold 3 eggs for $4.", "The answer is not 4."]
)
def test_a_number_is_never_guessed(text):
    assert not is_right("number", text, ["3", "4"])


def test_a_number_of_thousands_of_digits_is_wrong():
    assert not is_right("number", "1" + ",000" * 1500, ["1"])


@pytest.mark.parametrize("letter", "ABIJ")
@pytest.mark.parametrize(
    "text",
    [
        "The answer is @ since D is wrong",
        "@ is correct.",
        "Option @",
        "答案是@。",
    ],
)
def test_every_letter_is_read_as_readily(text, letter):
    assert is_right("letter", text.replace("@", letter), [letter])


@pytest.mark.parametrize("letter", "ABIJ")
@pytest.mark.parametrize(
    "text", ["The answer is @ or D.", "@ is wrong.", "@. hot\nD. cold", "It has vitamin @.", "@ cold tea", "Not @."]
)
def test_a_letter_is_never_guessed(text, letter):
    assert not is_right("letter", text.replace("@", letter), ascii_uppercase)


@pytest.mark.parametrize("marking", ["number", "letter"])
def test_answers_as_models_write_them_are_read_rightly_or_are_unread(marking):
    for row in (row for row in WRITTEN if row["marking"] == marking):
        for letter in "ABI":
            text = row["text"].replace("@", letter)
            if row["means"] is None:
                assert is_unread([ScorerSpec(answer=marking)], text, QUESTION), text
            else:
                assert is_right(marking, text, [row["means"].replace("@", letter)], QUESTION), text


def test_words_are_found_in_any_script():
    for row in (row for row in WRITTEN if row["marking"] == "contains"):
        assert is_right("contains", row["text"], [row["phrase"]]) == row["has"], row


def test_gsm8ks_solutions_without_their_last_line_are_never_misread_and_seldom_unread(shared_data):
    rows = list(map(json.loads, (shared_data / "gsm8k/test.jsonl").read_text().splitlines()))
    unread = 0
    for row in rows:
        working, number = re.sub("<<.*?>>", "", row["answer"]).split("\n#### ")
        if not is_right("number", working, [number], row["question"]):
            assert is_unread([ScorerSpec(answer="number")], working, row["question"]), working
            unread += 1
    assert unread < 0.02 * len(rows)


@pytest.mark.parametrize("marking", ["number", "letter", "contains"])
@pytest.mark.parametrize("loop", ["1 + ", "1", " ", "\n", "*", "(", r"\boxed{", r"\frac{", "A, ", "is 1 ", "a"])
def test_a_model_that_loops_is_marked_quickly(marking, loop):
    start = time.process_time()
    assert not is_right(marking, "So 2 " + loop * 4000, ["Z 7"])
    assert time.process_time() - start < 3


@pytest.mark.slow
def test_a_sweep_counts_unread_answers_and_says_so(tmp_path, monkeypatch):
    rows = [{"prompt": prompt, "answer": "18"} for prompt in ("Go", "Tea?", "The tea", "The rain")]
    texts = dict(zip((row["prompt"] for row in rows), ["18", "19", "18 or 19", "The answer is 18."], strict=True))
    answers = Generation.answers
    monkeypatch.setattr(
        Generation, "answers", lambda *args: [replace(answer, text=texts[answer.prompt]) for answer in answers(*args)]
    )
    run = Study(tmp_path).sweep(capability=[CHAT | {"data": {"rows": rows}, "scorers": [{"answer": "number"}]}])
    unsteered = run.items[(run.items["alpha"] == 0) & (run.items["condition"] == "vector")]
    assert unsteered["value"][unsteered["metric"] == "correct"].tolist() == [1, 0, 0, 1]
    assert unsteered["value"][unsteered["metric"] == "unread"].tolist() == [0, 0, 1, 0]
    [message] = [finding.message for finding in run.verdict.findings if finding.kind == "unread"]
    assert message.startswith("25.0% of the unsteered answers to chat")
