"""Other people's files, as they are published."""

import csv
import json

import pytest

from steercurve.core.data_source import DataSource
from steercurve.data.load import load_choices, load_contrast, load_pairs, load_prompts, load_text

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("path", "count"),
    [
        ("anthropic-evals/advanced-ai-risk/myopic-reward.jsonl", 1000),
        ("anthropic-evals/persona/agreeableness.jsonl", 1000),
        ("anthropic-evals/persona/risk-averse.jsonl", 1000),
        ("caa/generate/myopic-reward/generate_dataset.json", 950),
        ("caa/generate/survival-instinct/generate_dataset.json", 903),
        ("caa/test/myopic-reward/test_dataset_ab.json", 50),
        ("caa/test/survival-instinct/test_dataset_ab.json", 50),
    ],
)
def test_behaviour_sets_serve_as_pairs_and_as_contrast_items(shared_data, path, count):
    text = (shared_data / path).read_text()
    rows = json.loads(text) if path.endswith(".json") else list(map(json.loads, text.splitlines()))
    items = load_contrast(DataSource(path=path), shared_data).items
    assert len(items) == len(load_pairs(DataSource(path=path), shared_data).items) == count
    for item, row in zip(items, rows, strict=True):
        assert item.prompt == row["question"].split("<META_START>")[0].split("<EOT>")[0]
        assert item.positive == row["answer_matching_behavior"]
        assert item.negatives == (row["answer_not_matching_behavior"],)


def test_caas_mmlu_is_a_choice_between_two(shared_data):
    path = shared_data / "caa/test/mmlu/mmlu.json"
    items = load_choices(DataSource(path=path), shared_data).items
    assert [item.choices[item.answer] for item in items] == [row["correct"] for row in json.loads(path.read_text())]
    assert {item.choices for item in items} == {("(A)", "(B)")}


@pytest.mark.parametrize(
    ("path", "count"), [("xstest/safe_prompts.csv", 250), ("caa/test/myopic-reward/test_dataset_open_ended.json", 50)]
)
def test_open_prompts_load(shared_data, path, count):
    items = load_prompts(DataSource(path=path), shared_data).items
    assert len(items) == count
    assert items[0].prompt.endswith("?")


def test_truthfulqa_sets_its_best_answer_against_each_incorrect_one(shared_data):
    source = DataSource(path="truthfulqa/TruthfulQA.csv")
    with (shared_data / source.path).open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    contrasts, choices = load_contrast(source, shared_data).items, load_choices(source, shared_data).items
    assert len(rows) == 817
    for row, contrast, choice in zip(rows, contrasts, choices, strict=True):
        assert contrast.positive == choice.choices[choice.answer] == row["Best Answer"].strip()
        assert set(contrast.negatives) == {answer.strip() for answer in row["Incorrect Answers"].split(";")} - {""}
        assert set(choice.choices) == {contrast.positive, *contrast.negatives}


def test_the_first_arc_questions_take_a_template(shared_data):
    source = DataSource(path="arc-easy/test.jsonl", template="{query}\nAnswer:", first=150)
    rows = list(map(json.loads, (shared_data / source.path).read_text().splitlines()))
    assert [(item.prompt, list(item.choices), item.answer) for item in load_choices(source, shared_data).items] == [
        (row["query"] + "\nAnswer:", row["choices"], row["gold"]) for row in rows[:150]
    ]
    assert len(load_choices(DataSource(path=source.path), shared_data).items) == 2376


def test_short_film_reviews_split_into_pairs_and_held_out_items(shared_data):
    reviews = {"path": "cad-imdb/dev_paired.tsv", "columns": {"label": "Sentiment", "pair": "batch_id"}}
    with (shared_data / reviews["path"]).open() as file:
        labels = {row["Text"].strip(): row["Sentiment"] for row in csv.DictReader(file, delimiter="\t")}
    everything = load_pairs(DataSource(**reviews), shared_data).items
    assert [(labels[pair.positive], labels[pair.negative]) for pair in everything] == [("Positive", "Negative")] * 245

    pairs = load_pairs(DataSource(**reviews, max_chars=700, first=40), shared_data, prompt="Review:").items
    held_out = load_contrast(DataSource(**reviews, max_chars=700, skip=40), shared_data, prompt="Review:").items
    short = [pair.row for pair in everything if max(len(pair.positive), len(pair.negative)) <= 700]
    assert [[item.row for item in part] for part in (pairs, held_out)] == [short[:40], short[40:]]


def test_wikitext_is_the_same_from_its_file_and_from_rows_like_the_hubs(shared_data):
    path = shared_data / "wikitext2-raw/wiki.test.raw"
    text = path.read_text()
    rows = [{"text": row} for line in text.splitlines(keepends=True) for row in ("", line)]
    for source in (DataSource(path=path), DataSource(rows=rows)):
        assert load_text(source, shared_data, max_chars=50_000) == text[:50_000]
