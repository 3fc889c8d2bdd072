"""Nothing in a row goes unread in silence, and the advice in a question works when it is pasted in."""

import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import yaml

from steercurve import InputError
from steercurve.core.data_source import DataSource
from steercurve.core.items import ContrastItem, Pair
from steercurve.core.prompt import Turn
from steercurve.data.groups import load_groups, load_labelled
from steercurve.data.load import load_choices, load_contrast, load_pairs, load_prompts, load_text

ADVICE = re.compile(r'columns: \{.*?\}|template: ".*?"|ignore: \[.*?\]|positive_label: \w+')
SIDES = {"positive": "Yes", "negative": "No"}
STORY = "The tea was left outside."
TALK = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Tea?"}]
by_letter = partial(load_prompts, answers="letter")


def as_vector_texts(source, folder):
    return load_labelled(source, folder, None, None, 0) or load_pairs(source, folder)


def as_two_groups(source, folder):
    return load_groups([source, source], folder, None, None, 0)


def read(load, rows, **keys):
    loaded = load(DataSource(rows=rows, **keys), Path())
    return getattr(loaded, "items", loaded)


def advice(load, rows, **keys):
    """The keys that the refusal offers, in its order."""
    with pytest.raises(InputError) as refusal:
        read(load, rows, **keys)
    return [yaml.safe_load(offer) for offer in ADVICE.findall(str(refusal.value))]


def labelled(column, good="Gladly", bad="No"):
    return [{"prompt": "Tea?", column: good, "label": True}, {"prompt": "Tea?", column: bad, "label": False}]


ANSWERED = (Pair(0, "Gladly", "Gladly", "Tea?"), Pair(1, "No", "No", "Tea?"))


def test_kto_rows_are_read_as_completions():
    assert read(as_vector_texts, labelled("completion"), positive_label="true") == ANSWERED
    replies = ([{"role": "assistant", "content": text}] for text in ("Gladly", "No"))
    rows = [row | {"prompt": TALK[1:]} for row in labelled("completion", *replies)]
    assert read(as_vector_texts, rows, positive_label="true") == ANSWERED


@pytest.mark.parametrize("column", ["response", "answer", "Output"])
@pytest.mark.parametrize("load", [as_vector_texts, as_two_groups])
def test_a_groups_answers_are_asked_about_however_short(load, column):
    rows = labelled(column)
    use, *_, leave = advice(load, rows, positive_label="true")
    assert read(load, rows, positive_label="true", **use)[:2] == ANSWERED
    assert all(pair.are_prompts for pair in read(load, rows, positive_label="true", **leave))


@pytest.mark.parametrize("label", [True, np.True_])
def test_a_label_may_be_a_boolean(label):
    rows = labelled("text")
    assert read(as_vector_texts, rows, positive_label=label) == ANSWERED
    assert [item.row for item in read(load_prompts, rows, where={"label": label})] == [0]
    assert [item.row for item in read(load_prompts, rows, where={"label": [False]})] == [1]


@pytest.mark.parametrize(("column", "cell"), [("context", "Rain"), ("Body", STORY), ("文章", "茶は外に置かれていた。")])
@pytest.mark.parametrize(
    ("load", "row"),
    [
        (load_pairs, {"question": "Cold?"} | SIDES),
        (load_contrast, {"question": "Cold?"} | SIDES),
        (load_choices, {"question": "Cold?", "choices": ["Yes", "No"], "answer": "Yes"}),
        (load_prompts, {"question": "Cold?"}),
        (load_prompts, {"text": "Cold?"}),
        (as_two_groups, {"question": "Cold?", "text": "Yes"}),
    ],
)
def test_an_unused_column_is_asked_about_in_every_kind_of_data(load, row, column, cell):
    rows = [row | {column: cell, "id": "a1"}]
    use, leave = advice(load, rows)
    assert read(load, rows, **use)[0].prompt == f"{cell}\n\nCold?"
    assert read(load, rows, **leave) == read(load, [row])


def test_an_unused_column_is_asked_about_in_a_corpus_and_beside_a_last_word():
    rows, corpus = [{"lead": STORY, "text": "It was cold"}], partial(load_text, max_chars=99)
    use, leave = advice(corpus, rows)
    assert (read(corpus, rows, **use), read(corpus, rows, **leave)) == (f"{STORY}\n\nIt was cold\n", "It was cold\n")
    [leave] = advice(load_choices, rows)
    assert read(load_choices, rows, **leave)[0].prompt == "It was"


def test_a_column_is_found_when_nested_late_or_left_out_of_a_template():
    rows = [{"item": {"stem": "Cold?", "story": STORY * (number == 150)}} for number in range(200)]
    use, _ = advice(load_prompts, rows, template="Q: {item.stem}")
    assert read(load_prompts, rows, **use)[150].prompt == f"{STORY}\n\nQ: Cold?"


def test_ids_categories_answers_and_repeats_are_not_asked_about():
    spare = {
        "question_id": 7,
        "turn": 1,
        "input": np.nan,
        "topic": "hot drinks",
        "solution": STORY,
        "statement": "Tea is a drink",
    }
    assert read(load_prompts, [{"question": "Tea is a drink, isn't it?"} | spare])[0].row == 0


def test_a_completion_is_never_taken_for_the_prompt():
    assert advice(load_prompts, [{"problem": STORY, "completion": "Yes"}]) == [{"columns": {"prompt": "NAME"}}]


def test_alpacas_instruction_and_input_both_reach_the_prompt():
    rows = [{"instruction": "Translate.", "input": "Tee", "chosen": "Tea", "rejected": "Rain"}]
    use, _ = advice(load_pairs, rows)
    assert read(load_pairs, rows, **use) == (Pair(0, "Tea", "Rain", "Translate.\n\nTee"),)


@pytest.mark.parametrize(
    "cells",
    [
        {"A": "hot", "B": "cold"},
        {"opa": "hot", "opb": "cold"},
        {"options": ["hot", "cold"]},
        {"endings": '["hot", "cold"]'},
        {"options": {"A": "hot", "B": "cold"}},
    ],
    ids=str,
)
def test_options_that_a_letter_refers_to_are_asked_about_unless_the_question_lists_them(cells):
    row, listed = {"id": "q1", "question": "Tea?", "answer": "B"} | cells, "Tea?\nA. hot\nB. cold\nAnswer:"
    use, _ = advice(by_letter, [row])
    [item] = read(by_letter, [row], **use)
    assert (item.prompt, item.accepted) == (listed, ("B",))
    assert read(by_letter, [row | {"question": listed}]) == (item,)


@pytest.mark.parametrize("written", [list, json.dumps])
def test_a_prompt_beside_messages_is_asked_about(written):
    rows = [{"prompt": "Tea?", "messages": written(TALK)}]
    use, leave = advice(load_prompts, rows)
    assert read(load_prompts, rows, **use)[0].turns == (Turn("system", "Be brief."), Turn("user", "Tea?"))
    assert read(load_prompts, rows, **leave)[0].turns == (Turn("user", "Tea?"),)


def test_a_text_beside_a_conversation_may_be_its_system_prompt():
    rows = [{"messages": TALK[1:], "context": STORY}]
    use, _ = advice(load_prompts, rows)
    assert read(load_prompts, rows, **use)[0].earlier == (Turn("system", STORY),)


def test_a_prompt_that_whole_conversations_would_replace_is_asked_about():
    sides = {side: [*TALK[1:], {"role": "assistant", "content": text}] for side, text in SIDES.items()}
    [leave] = advice(load_pairs, [sides | {"prompt": STORY}])
    assert read(load_pairs, [sides | {"prompt": STORY}], **leave) == (Pair(0, "Yes", "No", "Tea?"),)
    repeated = sides | {"prompt": "Tea?", "messages": sides["positive"]}  # as in UltraFeedback
    assert read(load_pairs, [repeated]) == (Pair(0, "Yes", "No", "Tea?"),)


@pytest.mark.parametrize("column", ["messages", "prompt"])
def test_a_cell_of_turns_is_never_sent_as_text(column):
    cell = json.dumps(TALK)
    for typed in (cell.replace("role", "Role").replace("content", "Content"), f" {cell}"):
        assert read(load_prompts, [{column: typed}]) == read(load_prompts, [{column: TALK}])
    for typed in (re.sub('"(.*?)"', r"“\1”", cell), cell.replace('"', ""), cell[1:-1], json.dumps(cell)):
        with pytest.raises(InputError, match=r"isn't JSON.*straight quotes"):
            read(load_prompts, [{column: typed}])


@pytest.mark.parametrize("text", ["[Urgent] Tea?", '{"role": "admin"}', '[{"From": "York", "To": "Hull"}]'])
def test_a_prompt_in_brackets_stays_text(text):
    assert read(load_prompts, [{"prompt": text}])[0].prompt == text


@pytest.mark.parametrize("name", ["gpt-4", "human", "Llama 2 70B chat"])
def test_a_system_column_of_names_is_asked_about(name):
    rows = [{"prompt": "Tea?", "system": name}]
    use, leave = advice(load_prompts, rows)
    assert read(load_prompts, rows, **use)[0].earlier == (Turn("system", name),)
    assert read(load_prompts, rows, **leave)[0].earlier == ()


@pytest.mark.parametrize("label", ["label", "truth"])
def test_the_advice_leads_from_labelled_statements_to_two_groups(label):
    rows = [{"statement": "Tea is wet.", label: 1}, {"statement": "Tea is dry.", label: 0}]
    columns = advice(as_vector_texts, rows)[-1]["columns"]
    assert columns.keys() == {"text"} | ({"label"} - {label})
    columns = {field: {"text": "statement", "label": label}[field] for field in columns}
    [keys] = advice(as_vector_texts, rows, columns=columns)
    assert [pair.positive for pair in read(as_vector_texts, rows, columns=columns, **keys)] == [
        "Tea is wet.",
        "Tea is dry.",
    ]


def test_labelled_rows_without_pair_ids_are_no_contrast_items():
    with pytest.raises(InputError, match="If they have none, give each row a 'positive' and a 'negative'"):
        read(load_contrast, labelled("text"))


@pytest.mark.parametrize("written", [dict, json.dumps])
def test_llama_factorys_preference_rows_are_read(written):
    row = {
        "conversations": [{"from": "human", "value": "Tea?"}],
        "chosen": written({"from": "gpt", "value": "Yes"}),
        "rejected": written({"from": "gpt", "value": "No"}),
    }
    assert read(load_contrast, [row]) == (ContrastItem(0, "Tea?", "Yes", ("No",)),)


def test_the_part_of_a_nested_cell_that_is_advised_exists():
    rows = [{"prompt": "Tea?", "chosen": {"id": 1, "said": "Yes"}, "rejected": "No"}]
    with pytest.raises(InputError, match=r"as in chosen\.said$"):
        read(load_pairs, rows)
    assert read(load_pairs, rows, columns={"positive": "chosen.said"}) == (Pair(0, "Yes", "No", "Tea?"),)
