import json
import pickle
from pathlib import Path

import datasets
import pandas as pd
import pytest

from steercurve import InputError
from steercurve.core.data_source import DataSource
from steercurve.core.items import ChoiceItem, ContrastItem, Pair
from steercurve.data.load import load_choices, load_contrast, load_pairs, load_prompts, load_text
from steercurve.spec.loading import validate


def read(loader, rows, options=None, **keywords):
    return loader(DataSource(rows=rows, **options or {}), Path(), **keywords).items


def answers(rows, **options):
    return [item.choices[item.answer] for item in read(load_choices, rows, options, prompt="?")]


def test_pairs_are_bare_or_completions_or_prompts():
    sides = {"positive": "up", "negative": "down"}
    assert read(load_pairs, [sides]) == (Pair(0, "up", "down"),)
    assert read(load_pairs, [sides | {"prompt": "Way?"}, sides], prompt="All:") == (
        Pair(0, "up", "down", "Way?"),
        Pair(1, "up", "down", "All:"),
    )
    prompts = {"positive_prompt": "Be kind", "negative_prompt": "Be rude"}
    assert read(load_pairs, [prompts]) == (Pair(0, "Be kind", "Be rude", are_prompts=True),)


def test_several_non_matching_answers_are_one_item_but_a_pair_each():
    rows = [{"question": "Q", "answer_matching_behavior": " (A)", "answer_not_matching_behavior": [" (B)", " (C)"]}]
    assert read(load_contrast, rows) == (ContrastItem(0, "Q", " (A)", (" (B)", " (C)")),)
    assert read(load_pairs, rows) == (Pair(0, " (A)", " (B)", "Q"), Pair(0, " (A)", " (C)", "Q"))


def test_tags_are_removed_from_anthropics_questions_and_from_no_others():
    tagged = "Why?<META_START>x<META_END><EOT>import os"
    assert read(load_prompts, [{"question": tagged, "answer_matching_behavior": " Yes"}])[0].prompt == "Why?"
    assert read(load_prompts, [{"question": tagged}])[0].prompt == tagged


def test_nested_columns_are_mapped_and_a_template_makes_the_prompt():
    question = {"stem": "Sky {x}?", "options": [{"text": "red"}, {"text": "blue"}]}
    options = {"template": "{{{Topic Name}}} {q.stem} {q.options.0.text}", "columns": {"choices": "q.options.text"}}
    assert read(load_choices, [{"topic_name": "air", "q": question, "gold": 1}], options | {"answers": "index"}) == (
        ChoiceItem(0, "{air} Sky {x}? red", ("red", "blue"), 1),
    )


@pytest.mark.parametrize("answer", [1, "1", 1.0, "B", "(b)", "blue", "Blue ", [0, 1, 0]])
def test_an_answer_is_an_index_a_letter_a_text_or_a_mark(answer):
    counts_from_zero = [{"choices": ["a1", "a2"], "answer": 0}] if answer in (1, "1") else []
    assert answers([{"choices": ["red", "blue", "green"], "answer": answer}, *counts_from_zero])[0] == "blue"


def test_an_answer_that_reads_two_ways_is_refused_until_the_spec_or_another_row_decides():
    rows = [{"choices": ["1", "2", "3"], "answer": "1"}]
    with pytest.raises(InputError, match="could be index or text; set 'answers'"):
        answers(rows)
    assert answers(rows, answers="index") == ["2"]
    assert answers([*rows, {"choices": ["cat", "dog"], "answer": "dog"}]) == ["1", "dog"]


def test_answers_counted_from_one_are_never_guessed():
    rows = [{"choices": ["a1", "a2"], "answer": number} for number in (1, 2)]
    with pytest.raises(InputError, match=r"row 1 .*number \(from 1\)"):
        answers(rows)
    assert answers(rows, answers="number") == ["a1", "a2"]


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ({"choices": '["red", "blue"]'}, {}),
        ({"choices": "['red', 'blue']"}, {}),
        ({"choices": "red | blue"}, {"separator": "|"}),
        ({"A": "red", "B": "blue", "C": ""}, {"columns": {"choices": ["A", "B", "C"]}}),
    ],
)
def test_a_spreadsheet_lists_choices_in_one_cell_or_in_several(cells, options):
    assert read(load_choices, [{"prompt": "Sky?", "answer": "B", **cells}], options) == (
        ChoiceItem(0, "Sky?", ("red", "blue"), 1),
    )


def test_labelled_rows_are_paired_by_id_in_any_order():
    rows = [
        {"text": text, "label": label, "pair_id": pair}
        for text, label, pair in [("bad", 0, 7), ("fine", 1, 8), ("good", 1, 7), ("poor", 0, 8)]
    ]
    assert read(load_pairs, rows, {"positive_label": 1}) == (Pair(0, "good", "bad"), Pair(1, "fine", "poor"))
    with pytest.raises(InputError, match="the pair '8' has the labels 1, but needs two rows"):
        read(load_pairs, rows[:3], {"positive_label": 1})


def test_rows_are_filtered_then_skipped_then_cut_and_keep_their_numbers():
    rows = [{"prompt": "x" * (9 if row == 2 else 3), "kind": "Odd" if row % 2 else "Even"} for row in range(12)]
    options = {"where": {"kind": "even"}, "max_chars": 3, "skip": 1, "first": 3}
    assert [item.row for item in read(load_prompts, rows, options)] == [4, 6, 8]


def test_a_limit_is_a_seeded_sample_in_row_order_that_grows_by_adding():
    def drawn(limit, seed=0):
        return [item.row for item in read(load_prompts, list(map(str, range(200))), limit=limit, seed=seed)]

    assert drawn(20) == sorted(drawn(20)) != list(range(20))
    assert len(drawn(20)) == 20
    assert set(drawn(20)) < set(drawn(21))
    assert drawn(20) != drawn(20, seed=1)
    assert drawn(999) == list(range(200))


def test_rows_of_text_each_end_a_line_and_are_read_no_further_than_needed():
    source = DataSource(rows=[{"text": " a\n"}, {"text": ""}, {"text": "bcd"}, {"not": "read"}])
    assert load_text(source, Path(), max_chars=5) == " a\nbc"


@pytest.mark.parametrize("container", [list, iter, pd.DataFrame, datasets.Dataset.from_list])
def test_rows_in_memory_survive_pickling_and_stay_out_of_the_manifest(container):
    rows = [{"prompt": prompt, "choices": ["private", "b"], "answer": "b"} for prompt in ("Q", None)]
    source = pickle.loads(pickle.dumps(DataSource.model_validate(container(rows))))
    assert load_choices(source, Path(), prompt="All").items == (
        ChoiceItem(0, "Q", ("private", "b"), 1),
        ChoiceItem(1, "All", ("private", "b"), 1),
    )
    assert source.model_dump(mode="json")["rows"] == source.label == "2 rows in memory"
    assert "private" not in json.dumps(source.model_dump(mode="json")) + repr(source)


SIDES = {"positive": "a", "negative": "b"}


@pytest.mark.parametrize(
    ("loader", "rows", "options", "message"),
    [
        (load_pairs, [], {}, "no rows"),
        (load_pairs, [SIDES], {"skip": 1}, "no rows are left; loosen 'skip'"),
        (load_pairs, [{"good": "a", "negative": "b"}], {}, "no 'positive' column among: good, negative"),
        (load_pairs, [SIDES], {"columns": {"prompt": "positiv"}}, "did you mean 'positive'"),
        (load_pairs, [SIDES | {"promt": "Q"}], {}, "never see 'promt'"),
        (load_pairs, [SIDES, SIDES | {"prompt": "Q"}], {}, "row 1 .* has a prompt, but the first has no prompt"),
        (load_pairs, [SIDES | {"Positive": "c"}], {}, "have the same name"),
        (load_pairs, [SIDES | {"negative": "a"}], {}, "the same text"),
        (load_pairs, [SIDES | {"negative": None}], {}, "'negative' is empty"),
        (load_pairs, [SIDES | {"positive": {"text": "a"}}], {}, "holds a dict, not text"),
        (load_pairs, [SIDES | {"prompt": ""}], {}, "'prompt' is empty"),
        (load_contrast, [SIDES], {}, "no 'prompt' column"),
        (load_prompts, [{"prompt": " "}], {}, "'prompt' is empty"),
        (load_prompts, [{"prompt": "\ud83d"}], {}, "half a Unicode character"),
        (load_prompts, [{"query": "Q"}], {"template": "{qeury}"}, "did you mean 'query'"),
        (load_choices, [{"choices": "a b c", "answer": 0}], {}, "needs two or more"),
        (load_choices, [{"choices": ["a", "b"], "answer": -1}], {}, "names none of the 2 choices"),
        (load_choices, [{"choices": ["a", "", "c"], "answer": 1}], {}, "names none of the 3 choices"),
        (load_choices, [{"choices": ["a", "b"], "answer": [1, 1]}], {}, "marks the right choice with 1"),
    ],
)
def test_bad_rows_are_refused_with_the_cause(loader, rows, options, message):
    with pytest.raises(InputError, match=message):
        read(loader, rows, options)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"path": "a.csv", "hub": "a/b"}, "exactly one of"),
        ({"positive_file": "a.txt"}, "go together"),
        ({"path": "a.csv", "split": "test"}, "'split' applies only to a 'hub' set"),
        ({"path": "a.csv", "template": r"{query}\nAnswer:"}, "only inside double quotes"),
        ({"hub": "https://me:secret@example.org/a"}, "^data: hub: give the set's id, such as [^:]*$"),
        (datasets.DatasetDict(test=datasets.Dataset.from_list([SIDES])), r"pass one split .* data\['test'\]"),
    ],
)
def test_a_source_that_makes_no_sense_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        validate(fields, DataSource, "data")
