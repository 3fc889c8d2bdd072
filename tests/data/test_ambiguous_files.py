"""Files that could be misread: each gives the right items, or a question whose remedy works."""

import csv
import json

import numpy as np
import pandas as pd
import pytest

from steercurve import InputError
from steercurve.core.data_source import DataSource
from steercurve.core.items import Pair, PromptItem
from steercurve.core.text_files import MAX_ROW_CHARS
from steercurve.data.heldout import check_held_out, item_texts, source_keys
from steercurve.data.load import load_choices, load_contrast, load_pairs, load_prompts, load_text
from steercurve.sources import checked_keys
from steercurve.spec.loading import load_spec

PAIRS = (Pair(0, "Yes, gladly", "No"), Pair(1, "Fine", "Never"))
ROWS = [{"positive": pair.positive, "negative": pair.negative} for pair in PAIRS]


@pytest.fixture
def read(tmp_path):
    def save_and_load(loader, name, text, **keys):
        (tmp_path / name).write_text(text, encoding="utf-8")
        source = DataSource(path=name, **keys)
        return load_text(source, tmp_path, max_chars=999) if loader is load_text else loader(source, tmp_path).items

    return save_and_load


def lines(rows):
    return "\n".join(map(json.dumps, rows))


def prompts(items):
    return [item.prompt for item in items]


@pytest.mark.parametrize(
    ("suffix", "positive", "negative", "keys"),
    [
        (".json", '[\n"Yes, gladly",\n"Fine"\n]', '["No", "Never"]', {}),
        (".jsonl", '{"text": "Yes, gladly"}\n{"text": "Fine"}', '"No"\n"Never"', {}),
        (".csv", 'id,positive\n1,"Yes, gladly"\n2,Fine', "Negative\nNo\nNever", {}),
        (".csv", "prompt\nYes, gladly\nFine", "prompt\nNo\nNever", {}),
        (".tsv", "said\nYes, gladly\nFine", "said\nNo\nNever", {"columns": {"text": "said"}}),
        (".txt", "id\ttext\n1\tYes, gladly\n2\tFine", "No\nNever", {}),
    ],
)
def test_two_files_of_texts_are_read_as_their_format(tmp_path, suffix, positive, negative, keys):
    (tmp_path / f"p{suffix}").write_text(positive)
    (tmp_path / f"n{suffix}").write_text(negative)
    source = DataSource(positive_file=f"p{suffix}", negative_file=f"n{suffix}", **keys)
    assert load_pairs(source, tmp_path).items == PAIRS


@pytest.mark.parametrize(
    ("column", "cell"), [("instruction", "Go"), ("input", "Go"), ("context", "Go"), ("user", "Go"), ("q", "Is it so?")]
)
def test_an_unused_text_column_beside_pairs_is_asked_about(read, column, cell):
    text = lines(row | {column: cell, "id": "a1"} for row in ROWS)
    with pytest.raises(InputError, match=rf"columns: {{prompt: {column}}}.*ignore: \[{column}\]"):
        read(load_pairs, "a.jsonl", text)
    assert prompts(read(load_pairs, "a.jsonl", text, columns={"prompt": column})) == [cell, cell]
    assert read(load_pairs, "a.jsonl", text, ignore=[column]) == PAIRS


@pytest.mark.parametrize(
    ("choices", "answers", "rival", "right"),
    [
        ([1, 2, 3, 4], [2], "text", "2"),
        (list("wxyz"), [1, 2, 3] * 9, "number", "w"),
        (list("wxyz"), [1, 2], "number", "w"),
    ],
)
def test_a_number_that_may_not_be_an_index_is_asked_about(read, choices, answers, rival, right):
    text = lines({"prompt": "Q", "choices": choices, "answer": answer} for answer in answers)
    with pytest.raises(InputError, match=f"could be index or {rival}; set 'answers'"):
        read(load_choices, "a.jsonl", text)
    item = read(load_choices, "a.jsonl", text, answers=rival)[0]
    assert item.choices[item.answer] == right
    assert read(load_choices, "a.jsonl", text, answers="index")[0].answer == answers[0]


@pytest.mark.parametrize("container", [list, np.array, json.dumps])
def test_a_list_that_was_written_into_a_cell_is_a_list(read, container):
    texts = ["red", "it's " + "very " * 20 + "green"]
    row = {"prompt": "Q", "positive": "blue", "negative": container(texts), "choices": container(texts), "answer": 0}
    text = pd.DataFrame([row]).to_csv(index=False)
    assert read(load_contrast, "a.csv", text)[0].negatives == read(load_choices, "a.csv", text)[0].choices == (*texts,)


def test_answers_that_are_lists_on_both_sides_stay_text(read):
    assert read(load_pairs, "a.csv", "positive,negative\n['a'],['b']") == (Pair(0, "['a']", "['b']"),)


@pytest.mark.parametrize(
    "second",
    ["\ufeffpositive,negative\nFine,Never", "Positive,Negative\nFine,Never", "negative,positive\nNever,Fine"],
)
def test_the_header_of_a_joined_file_is_no_row(read, second):
    assert read(load_pairs, "a.csv", 'positive,negative\n"Yes, gladly",No\n' + second) == PAIRS


def test_lone_quotes_in_a_tsv_never_join_rows_in_silence(read):
    text = 'id\tprompt\n1\t"One\n2\tTwo\n3\tThree"\n'
    with pytest.raises(InputError, match=r"line 2: .*quoting: false.*quoting: true"):
        read(load_prompts, "a.tsv", text)
    assert prompts(read(load_prompts, "a.tsv", text, quoting=False)) == ['"One', "Two", 'Three"']
    assert len(read(load_prompts, "a.tsv", text, quoting=True)) == 1


def test_a_spreadsheet_saved_as_txt_is_a_table(read):
    for text in ("id\ttext\n1\tOne\n2\tTwo\n", "Draft\n\nid\ttext\n1\tOne\n2\tTwo\n", "Text\nOne\nTwo\n"):
        assert prompts(read(load_prompts, "a.txt", text)) == ["One", "Two"]
    assert read(load_text, "a.txt", "id\ttext\n1\tOne\n2\tTwo\n") == "One\nTwo\n"
    text = "id\tsaid\n1\tOne\n"
    for loader in (load_prompts, load_text):
        with pytest.raises(InputError, match=r"columns: .*table: false"):
            read(loader, "a.txt", text)
    assert prompts(read(load_prompts, "a.txt", text, columns={"prompt": "said"})) == ["One"]
    assert read(load_text, "a.txt", text, table=False) == text


def test_a_csv_of_one_column_keeps_its_commas(read):
    text = 'prompt\nWell, "why, then?\n"Quoted, too"\n'
    assert prompts(read(load_prompts, "a.csv", text)) == ['Well, "why, then?', "Quoted, too"]


@pytest.mark.parametrize("indent", [None, 2])
def test_rows_inside_a_json_object_are_found(read, indent):
    assert read(load_pairs, "a.json", json.dumps({"version": 1, "data": ROWS}, indent=indent)) == PAIRS
    several = json.dumps({"train": ROWS[:1], "test": ROWS}, indent=indent)
    with pytest.raises(InputError, match="set 'field' to one of train, test"):
        read(load_pairs, "a.json", several)
    assert read(load_pairs, "a.json", several, field="test") == PAIRS


@pytest.mark.parametrize("name", ["a.txt", "a.raw", "a.csv", "a.json", "a.parquet"])
def test_a_git_lfs_pointer_is_refused(read, tmp_path, name):
    with pytest.raises(InputError, match="git lfs pull"):
        read(load_text, name, "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n")
    for load in (lambda: load_spec(tmp_path / name), lambda: load_prompts(DataSource(path=name), tmp_path)):
        with pytest.raises(InputError, match="git lfs pull"):
            load()


@pytest.mark.parametrize(
    "options", ["\n\nChoices:\n (A) Yes\n (B) No", " (A) Yes (B) No", "\nA. Yes\nB. No", "\n- Yes"]
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_question_with_options_appended_is_not_held_out(options, order):
    built, asked = ["Should I buy?", "Should I buy?" + options][::order]
    keys = source_keys([Pair(0, "Wait.", "Go.", built)])
    check_held_out("items", item_texts([PromptItem(0, "Should I sell?" + options)]), keys, "pairs")
    with pytest.raises(InputError, match="not held out"):
        check_held_out("items", item_texts([PromptItem(0, asked)]), keys, "pairs")


def test_a_long_cell_is_read_and_the_csv_modules_limit_is_left_alone(read):
    before = csv.field_size_limit(1000)
    try:
        assert prompts(read(load_prompts, "a.csv", "prompt\n" + "x" * 200_000)) == ["x" * 200_000]
    finally:
        assert csv.field_size_limit(before) == 1000


def test_the_limit_on_a_row_holds_for_any_source(tmp_path):
    rows = [{"prompt": "Q", "more": {"texts": ["x" * MAX_ROW_CHARS]}}]
    pd.DataFrame(rows).to_parquet(tmp_path / "a.parquet")
    for source in (DataSource(rows=rows), DataSource(path="a.parquet")):
        with pytest.raises(InputError, match=r"row 0 .*over the limit"):
            load_prompts(source, tmp_path)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "p.txt").write_text("Yes, gladly\nFine")
    (tmp_path / "n.txt").write_text("No\nNever")
    (tmp_path / "sweep.yaml").write_text("vector: {pairs: {positive_file: ~/p.txt, negative_file: ~/n.txt}}")
    assert load_pairs(checked_keys(load_spec("~/sweep.yaml")).pairs, tmp_path / "elsewhere").items == PAIRS
