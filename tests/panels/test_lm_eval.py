"""lm-eval's tasks in a sweep, held to lm-eval's own models."""

import json
import math
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import tiny
from steercurve import InputError, compare
from tiny_study import THINGS, VECTOR, Study, scores

lm_eval = pytest.importorskip("lm_eval")

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROWS = [
    {"q": f"How was the {thing}?", "options": ["good", "bad", f"a {thing}"], "gold": at % 3, "word": "e"}
    for at, thing in enumerate(THINGS)
]
ASKED = {"doc_to_text": "Q: {{q}}\nA:", "num_fewshot": 2, "fewshot_split": "train"}
CHOICE = ASKED | {"output_type": "multiple_choice", "doc_to_choice": "options", "doc_to_target": "gold"}
TASKS = {
    "pick": CHOICE | {"metric_list": [{"metric": name} for name in ("acc", "acc_norm", "acc_mutual_info")]},
    "other": CHOICE | {"test_split": "train", "metric_list": [{"metric": "acc"}, {"metric": "f1"}]},
    "corpus": CHOICE | {"metric_list": [{"metric": "mcc"}]},
    "word": ASKED | {"output_type": "loglikelihood", "doc_to_target": "{{next}}"},
    "write": ASKED
    | {
        "output_type": "generate_until",
        "doc_to_target": "word",
        "generation_kwargs": {"until": ["word01", "\n"], "max_gen_toks": 12},
        "filter_list": [
            {"name": "letter", "filter": [{"function": "regex", "regex_pattern": "(w)"}, {"function": "take_first"}]}
        ],
    },
    "read": {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "{{q * (1 + 40 * gold)}}"},
    "code": CHOICE | {"unsafe_code": True},
}
GROUPS = {"both": True, "evenly": False}


@pytest.fixture
def study(tmp_path, local_datasets):
    study = Study(tmp_path, template=tiny.TEMPLATE)
    (tmp_path / "tasks").mkdir()
    rows = [row | {"next": " was", "word": "w"} for row in ROWS]
    files = {"train": study.write("train.jsonl", rows[:4]), "test": study.write("test.jsonl", rows[4:])}
    for name, task in TASKS.items():
        config = {"task": name, "dataset_path": "json", "dataset_kwargs": {"data_files": files}, "test_split": "test"}
        (tmp_path / "tasks" / f"{name}.yaml").write_text(yaml.safe_dump(config | task))
    for name, by_size in GROUPS.items():
        pooled = [{"metric": "acc", "weight_by_size": by_size}]
        group = {"group": name, "task": ["pick", "other"], "aggregate_metric_list": pooled}
        (tmp_path / "tasks" / f"{name}.yaml").write_text(yaml.safe_dump(group))
    return study


def swept(study, task, panel="capability", changes=(), **keys):
    entry = {"lm_eval": task, "include_path": "tasks"} | keys
    return study.sweep(**{"target": [], "alphas": [2.0], panel: [entry], **dict(changes)})


def theirs(study, task, alpha, vector=VECTOR, **options):
    from lm_eval.models.hf_steered import SteeredModel
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    hook = {"steering_vector": torch.from_numpy(vector), "steering_coefficient": alpha, "action": "add"}
    torch.save({"layers.1": hook}, study.folder / "vector.pt")
    with chdir(study.folder):
        exactly = {"device": "cpu", "dtype": "float32"}
        model = SteeredModel("model", "vector.pt", **exactly) if alpha else HFLM("model", **exactly)
        manager = TaskManager(include_path="tasks", include_defaults=False)
        return lm_eval.simple_evaluate(model, tasks=[task], task_manager=manager, bootstrap_iters=0, **options)


def assert_same(run, found, task, alpha):
    rows = run.results[(run.results.alpha == alpha) & (run.results.condition == "vector")].set_index("metric")
    for sample in found["samples"][task]:
        for key in sample["metrics"]:
            name = f"{key},{sample['filter']}".removesuffix(",none")
            [ours], value = scores(run, name, alpha=alpha, item=sample["doc_id"]), sample[key]
            if "perplexity" in key or key == "bits_per_byte":
                logprob, count = value if isinstance(value, tuple) else (value, 1)
                ours, value = ours * math.log(2) if key == "bits_per_byte" else math.log(ours), -logprob / count
            assert ours == pytest.approx(value, abs=1e-3), (name, sample["doc_id"])
            assert rows.value[name] == pytest.approx(found["results"][task][f"{key},{sample['filter']}"], rel=1e-3)
        if len(run.samples):
            ours = run.samples[(run.samples.alpha == alpha) & (run.samples["item"] == sample["doc_id"])]
            assert ours.answer.tolist() == [sample["resps"][0][0].strip()]


@pytest.mark.parametrize(
    ("task", "templated"),
    [("pick", False), ("pick", True), ("word", False), ("write", False), ("write", True), ("read", False)],
)
def test_every_mark_equals_lm_evals_own_unsteered_and_steered(study, task, templated):
    run = swept(study, task, chat_template=templated)
    for alpha in (0.0, 2.0):
        assert_same(run, theirs(study, task, alpha, apply_chat_template=templated), task, alpha)
    steered, unsteered = (run.items.value[run.items.alpha == alpha].tolist() for alpha in (2.0, 0.0))
    assert steered != unsteered


@pytest.mark.real_model
def test_gsm8k_as_lm_eval_defines_it(study, shared_data):
    from huggingface_hub import snapshot_download

    shutil.rmtree(study.folder / "model")
    (study.folder / "model").symlink_to(snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors", "*.txt"]))
    files = {split: str(shared_data / "gsm8k" / f"{split}.jsonl") for split in ("train", "test")}
    config = {"include": str(Path(lm_eval.__file__).parent / "tasks/gsm8k/gsm8k.yaml"), "dataset_path": "json"}
    config |= {"dataset_name": None, "dataset_kwargs": {"data_files": files}}
    (study.folder / "tasks/gsm8k.yaml").write_text(json.dumps(config))
    vector = np.full(576, 1 / 24, dtype=np.float32) * np.random.default_rng(0).choice([-1, 1], 576).astype(np.float32)
    run = swept(study, "gsm8k", changes={"vector": vector, "alphas": [30.0]}, limit=2, fewshot=2, max_new_tokens=16)
    for alpha in (0.0, 30.0):
        found = theirs(study, "gsm8k", alpha, vector, limit=2, num_fewshot=2, gen_kwargs={"max_gen_toks": 16})
        assert_same(run, found, "gsm8k", alpha)
    assert run.samples.answer.nunique() > 2
    assert [one.name for one in run.manifest.evals[0].metrics[:2]] == [
        "exact_match,strict-match",
        "exact_match,flexible-extract",
    ]


@pytest.mark.parametrize("group", GROUPS)
def test_a_group_is_one_eval_with_lm_evals_aggregate(study, group):
    run = swept(study, group)
    [info] = run.manifest.evals
    assert (info.name, info.items, [one.name for one in info.metrics]) == (group, 12, ["acc"])
    study.folder.joinpath("tasks/other.yaml").write_text(
        study.folder.joinpath("tasks/other.yaml").read_text().replace("- metric: f1\n", "")
    )
    assert run.results.value[run.results.alpha == 2].item() == pytest.approx(
        theirs(study, group, 2.0)["results"][group]["acc,none"]
    )


def test_a_task_serves_as_target_and_cost_with_controls_and_passes_a_night(study):
    changes = {
        "controls": {"random": 1, "prompt": "Be good."},
        "capability": [{"lm_eval": "read", "include_path": "tasks"}],
    }
    run = swept(study, "pick", "target", changes, metrics=["acc_norm", "acc"], fewshot=1, limit=6)
    assert [(one.items, one.headline.name) for one in run.manifest.evals] == [(6, "acc_norm"), (8, "word_perplexity")]
    assert run.manifest.evals[0].chance == pytest.approx(1 / 3)
    assert [(cost.metric, cost.kind) for cost in run.verdict.costs] == [("word_perplexity", "loss")]
    assert scores(run, "word_perplexity", condition="prompt") != scores(run, "word_perplexity", alpha=0)
    again = swept(study, "pick", "target", changes, metrics=["acc_norm", "acc"], fewshot=1, limit=6)
    assert again.manifest.computed == 0 and compare(run, again).outcome == "pass"
    assert compare(
        run, swept(study, "pick", "target", changes, metrics=["acc_norm", "acc"], fewshot=2, limit=6)
    ).obstacles


def test_a_metric_of_the_whole_corpus_is_left_out_and_named(study):
    run = swept(study, "other")
    assert set(run.items.metric) == {"acc"}
    assert any("f1 only for a whole corpus" in finding.message for finding in run.verdict.findings)


@pytest.mark.parametrize(
    ("task", "keys", "message"),
    [
        ("corpus", {}, "gives mcc only for a whole corpus"),
        ("other", {"metrics": ["acc", "f1"]}, "gives f1 only for a whole corpus"),
        ("pick", {"metrics": ["acc_nrom"]}, "did you mean 'acc_norm'"),
        ("code", {}, "runs the code that the model writes.*allow_unsafe_code"),
        ("pick", {"include_path": "absent"}, "absent is not a folder"),
        ("write", {"max_new_tokens": 600}, r"item 0 .* of lm-eval's write needs \d+ tokens"),
        ("pick", {"data": "test.jsonl"}, "brings its own"),
        ("pick", {"fewshot": 9}, "lm-eval task 'pick' failed"),
    ],
)
def test_what_cant_be_run_is_refused_with_its_cause(study, task, keys, message):
    with pytest.raises(InputError, match=message):
        swept(study, task, **keys)


def test_unsafe_code_can_be_allowed(study):
    assert swept(study, "code", allow_unsafe_code=True).manifest.evals[0].items == 8


def test_an_unknown_task_is_refused_with_the_nearest(study, monkeypatch):
    monkeypatch.setattr("lm_eval.tasks.manager.__file__", str(study.folder / "tasks" / "none" / "manager.py"))
    with pytest.raises(InputError, match="has no task 'pik'; did you mean pick"):
        swept(study, "pik")


def test_without_the_extra_an_entry_says_how_to_install_it(study, monkeypatch):
    monkeypatch.setitem(sys.modules, "lm_eval", None)
    with pytest.raises(InputError, match=r"pip install '\.\[lm-eval\]'"):
        swept(study, "pick")
