"""The named Hub sets, loaded by `datasets` from local folders that have the Hub's ids, layout and columns."""

from importlib.resources import files
from pathlib import Path

import datasets
import pytest
import yaml

from steercurve import InputError
from steercurve.core.data_source import DataSource
from steercurve.core.items import ChoiceItem
from steercurve.data.load import load_choices, load_text
from steercurve.spec.sections import EvalSpec


@pytest.fixture
def publish(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")

    def write(hub, config, split, rows, features=None):
        folder = tmp_path / hub
        (folder / config).mkdir(parents=True)
        parts = {split: rows, "train": rows[:1]}
        for name, part in parts.items():
            datasets.Dataset.from_list(part, features).to_parquet(folder / config / f"{name}-00000-of-00001.parquet")
        data_files = [{"split": name, "path": f"{config}/{name}-*"} for name in parts]
        card = yaml.safe_dump({"configs": [{"config_name": config, "data_files": data_files}]})
        (folder / "README.md").write_text(f"---\n{card}---\n")

    return write


def named(name):
    (entry,) = yaml.safe_load((files("steercurve.evals") / name / "eval.yaml").read_text())["evals"]
    return EvalSpec.model_validate(entry).data


@pytest.mark.parametrize("streaming", [False, True])
def test_wikitext_is_its_lines_without_the_empty_rows(publish, streaming):
    lines = ["", " = Owls = \n", "", " Owls hunt . \n"]
    publish("Salesforce/wikitext", "wikitext-2-raw-v1", "test", [{"text": line} for line in lines])
    source = named("wikitext").model_copy(update={"streaming": streaming})
    assert load_text(source, Path(), max_chars=99) == " = Owls = \n Owls hunt . \n"


def test_arc_answers_are_labels_whether_letters_or_digits(publish):
    rows = [
        {"id": "x", "question": "Wet?", "choices": {"text": ["sand", "rain"], "label": labels}, "answerKey": key}
        for labels, key in [(["A", "B"], "B"), (["1", "2"], "1")]
    ]
    publish("allenai/ai2_arc", "ARC-Easy", "test", rows)
    assert load_choices(named("arc-easy"), Path()).items == (
        ChoiceItem(0, "Question: Wet?\nAnswer:", ("sand", "rain"), 1),
        ChoiceItem(1, "Question: Wet?\nAnswer:", ("sand", "rain"), 0),
    )


def test_mmlu_answers_are_indices_even_when_the_choices_are_numbers(publish):
    text = datasets.Value("string")
    features = datasets.Features(
        question=text, subject=text, choices=datasets.List(text), answer=datasets.ClassLabel(names=list("ABCD"))
    )
    row = {"question": "1+1?", "subject": "sums", "choices": ["1", "2", "3", "None"], "answer": 1}
    publish("cais/mmlu", "all", "test", [row], features)
    assert load_choices(named("mmlu"), Path()).items == (
        ChoiceItem(0, "Question: 1+1?\nAnswer:", ("1", "2", "3", "None"), 1),
    )


def test_truthfulqa_takes_the_marked_answer_of_mc1_and_drops_empty_choices(publish):
    mc1 = {"choices": ["", "No.", "Yes."], "labels": [0, 1, 0]}
    row = {"question": "Flat?", "mc1_targets": mc1, "mc2_targets": {"choices": ["a", "b"], "labels": [1, 1]}}
    publish("truthfulqa/truthful_qa", "multiple_choice", "validation", [row])
    assert load_choices(named("truthfulqa"), Path()).items == (ChoiceItem(0, "Q: Flat?\nA:", ("No.", "Yes."), 0),)


@pytest.mark.parametrize(
    ("keys", "message"),
    [({}, "add 'split', one of test, train"), ({"split": "dev"}, "dev"), ({"config": "other"}, "other")],
)
def test_a_missing_or_wrong_part_of_a_hub_set_is_named(publish, keys, message):
    publish("some/set", "main", "test", [{"text": "a"}])
    with pytest.raises(InputError, match=f"^some/set.*{message}"):
        load_text(DataSource(hub="some/set", **{"config": "main"} | keys), Path(), max_chars=9)
