"""lm-eval's tasks in a sweep, held to lm-eval's own models."""

import json
import math
import os
import random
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
from steercurve.core.model_spec import ModelSpec
from steercurve.engine.text import Encoder
from steercurve.panels.lm_eval.requests import RequestBuilder
from tiny_study import THINGS, VECTOR, Study, scores

pytestmark = pytest.mark.slow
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
THINKING_TEMPLATE = tiny.TEMPLATE.replace("[assistant]\n", "[assistant]\n<think>\n")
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


def own_task(study, base, code="", functions="", **keys):
    """The task `own`: another with some keys changed, `code` as its utils.py, and YAML that names its functions."""
    config = yaml.safe_load((study.folder / "tasks" / f"{base}.yaml").read_text()) | {"task": "own"} | keys
    kept = {key: value for key, value in config.items() if value is not None}
    (study.folder / "tasks/own.yaml").write_text(yaml.safe_dump(kept) + functions)
    (study.folder / "tasks/utils.py").write_text(code)
    return "own"


def identity(study, task):
    return swept(study, task, limit=3).manifest.evals[0].fingerprint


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
@pytest.mark.long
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
    assert [metric.name for metric in run.manifest.evals[0].metrics[:2]] == [
        "exact_match,strict-match",
        "exact_match,flexible-extract",
    ]


@pytest.mark.parametrize("group", GROUPS)
def test_a_group_is_one_eval_with_lm_evals_aggregate(study, group):
    run = swept(study, group)
    [info] = run.manifest.evals
    assert (info.name, info.items, [metric.name for metric in info.metrics]) == (group, 12, ["acc"])
    study.folder.joinpath("tasks/other.yaml").write_text(
        study.folder.joinpath("tasks/other.yaml").read_text().replace("- metric: f1\n", "")
    )
    assert run.results.value[run.results.alpha == 2].item() == pytest.approx(
        theirs(study, group, 2.0)["results"][group]["acc,none"]
    )


def test_a_task_serves_as_target_and_cost_with_controls_and_passes_a_night(study):
    changes = {
        "model": {"name": "./model", "chat_template": False},  # or the instruction wouldn't be scored on bare text
        "controls": {"random": 1, "prompt": "Be good."},
        "capability": [{"lm_eval": "read", "include_path": "tasks"}],
    }
    run = swept(study, "pick", "target", changes, metrics=["acc_norm", "acc"], fewshot=1, limit=6)
    assert [(info.items, info.headline.name) for info in run.manifest.evals] == [
        (6, "acc_norm"),
        (8, "word_perplexity"),
    ]
    assert run.manifest.evals[0].chance == pytest.approx(1 / 3)
    assert [(cost.metric, cost.kind) for cost in run.verdict.costs] == [("word_perplexity", "loss")]
    assert scores(run, "word_perplexity", condition="prompt") != scores(run, "word_perplexity", alpha=0)
    again = swept(study, "pick", "target", changes, metrics=["acc_norm", "acc"], fewshot=1, limit=6)
    assert again.manifest.computed == 0 and compare(run, again).outcome == "pass"
    assert compare(
        run, swept(study, "pick", "target", changes, metrics=["acc_norm", "acc"], fewshot=2, limit=6)
    ).obstacles


MARKED_BY_CODE = "process_results: !function utils.process_results\n"
ACCURACY = [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}]
SPACES = """
def process_results(doc, results):
    return {"acc": len(results[0]) - len(results[0].lstrip())}
"""


def test_an_answer_that_the_task_begins_is_lm_evals_under_a_template_that_opens_reasoning(study):
    tiny.tokenizer(THINKING_TEMPLATE).save_pretrained(study.folder / "model")
    task = own_task(study, "write", gen_prefix="It is", num_fewshot=0)
    run = swept(study, task, chat_template=True)
    assert run.samples.answer.str.len().min() > 0
    assert_same(run, theirs(study, task, 2.0, apply_chat_template=True), task, 2.0)


@pytest.mark.parametrize("prefix", ["def f():\n", None])
def test_an_answer_keeps_its_indentation_where_the_model_could_have_reasoned(study, prefix):
    tokenizer = tiny.tokenizer(tiny.TEMPLATE)
    tokenizer.add_tokens(["<think>"])
    tokenizer.save_pretrained(study.folder / "model")
    keys = {"gen_prefix": prefix, "metric_list": ACCURACY, "filter_list": None}
    task = own_task(study, "write", SPACES, MARKED_BY_CODE, **keys)
    model = tiny.model()
    model.lm_head = torch.nn.Linear(tiny.WIDTH, tiny.VOCABULARY)
    model.lm_head.bias.data[tokenizer.encode(" was")[0]] = 100
    options = {"model": model, "tokenizer": tokenizer}
    entry = {"lm_eval": task, "include_path": "tasks", "chat_template": True, "max_new_tokens": 2}
    assert set(scores(study.sweep(options, target=[], capability=[entry]), "acc")) == {1}


def test_the_prompt_of_a_begun_answer_is_lm_evals_in_public_templates(shared_data):
    templates = sorted((shared_data / "chat-templates").glob("*.jinja"))
    messages = [{"role": "user", "content": "Add."}, {"role": "assistant", "content": "\n```python\n"}]
    assert len(templates) > 10
    for template in templates:
        if template.stem in ("gptoss", "smolvlm"):  # one prints today's date, and the other takes no plain text
            continue
        tokenizer = tiny.tokenizer(template.read_text(encoding="utf-8"))
        builder = RequestBuilder(Encoder(tokenizer, ModelSpec(name="tiny"), None), True, None, None, 0)
        expected = tokenizer.apply_chat_template(messages, tokenize=False, continue_final_message=True)
        assert builder.rendered(True, messages, add_generation_prompt=False) == expected, template.stem


def test_a_metric_that_returns_several_gives_each_as_humaneval_does(study):
    code = """
def pass_at_k(references, predictions, k):
    return {f"pass@{tries}": float(len(predictions[0]) % (tries + 1) > 0) for tries in k}
"""
    listed = "metric_list: [{metric: !function utils.pass_at_k, aggregation: mean, higher_is_better: true, k: [1, 2]}]"
    task = own_task(study, "write", code, listed, filter_list=None)
    run = swept(study, task)
    assert [metric.name for metric in run.manifest.evals[0].metrics[:2]] == ["pass@1", "pass@2"]
    assert_same(run, theirs(study, task, 2.0), task, 2.0)


def test_a_metric_that_only_some_items_have_is_the_mean_of_those(study):
    code = """
def process_results(doc, results):
    return {"acc": float(results[0][0] > results[1][0])} | ({"first": results[0][0]} if doc["gold"] else {})
"""
    listed = [*ACCURACY, ACCURACY[0] | {"metric": "first"}]
    task = own_task(study, "pick", code, MARKED_BY_CODE, metric_list=listed)
    assert_same(swept(study, task), theirs(study, task, 2.0), task, 2.0)


@pytest.mark.parametrize(
    ("module", "mark"),
    [
        ("random", "random.random()"),
        ("numpy", "numpy.random.random()"),
        ("langdetect", "langdetect.detect_langs(doc['q'][-5:] + ' la de')[0].prob"),
    ],
)
def test_a_task_that_marks_at_random_gives_an_item_one_mark_whatever_the_sweep_and_setting(study, module, mark):
    pytest.importorskip(module)
    code = f"import {module}\ndef process_results(doc, results): return {{'acc': {mark}}}"
    task = own_task(study, "word", code, MARKED_BY_CODE, metric_list=ACCURACY)
    random.seed(1)
    run = swept(study, task)
    callers_draw = random.random()
    random.seed(2)
    marks = scores(run, "acc", alpha=0)
    assert len(set(marks)) == 8 and marks == scores(run, "acc", alpha=2)
    assert scores(swept(study, task, limit=3), "acc", alpha=2) == marks[:3]
    assert random.random() != callers_draw  # the caller's generator isn't left with our seed


TRUE_MASS = """
import numpy as np
def process_results(doc, results):
    chances = np.exp([logprob for logprob, _ in results])
    return {"acc": chances[:3].sum() / chances.sum()}
"""


@pytest.mark.parametrize(
    "keys", [{"code": TRUE_MASS, "functions": MARKED_BY_CODE, "doc_to_target": 0}, {"doc_to_target": "{{[0, 2, 4]}}"}]
)
def test_chance_counts_every_true_option(study, keys):
    task = own_task(study, "pick", doc_to_choice=list("abcdef"), metric_list=ACCURACY, num_fewshot=0, **keys)
    assert swept(study, task).manifest.evals[0].chance == pytest.approx(0.5)


def test_an_option_of_the_models_own_that_lm_eval_would_apply_is_named(study):
    def notes(task):
        return [found.message for found in swept(study, task, limit=2).verdict.findings if "lm-eval" in found.message]

    assert not notes("write")
    usual = {"do_sample": True, "top_k": 20, "temperature": 0.7, "eos_token_id": 1, "repetition_penalty": 1.5}
    (study.folder / "model/generation_config.json").write_text(json.dumps(usual))
    [note] = notes("write")
    assert "repetition_penalty=1.5" in note and "top_k" not in note
    assert not notes("pick")
    [note] = notes(own_task(study, "write", generation_kwargs={"temperature": 1.0, "max_gen_toks": 2}))
    assert "top_k=20" in note
    task = own_task(study, "write", generation_kwargs={"until": ["\n"], "max_gen_toks": 12, "repetition_penalty": 1.0})
    assert not notes(task)
    assert_same(swept(study, task), theirs(study, task, 2.0), task, 2.0)


@pytest.mark.parametrize("option", [{"suppress_tokens": [5]}, {"min_new_tokens": 1}, {"num_beams": 2}])
def test_a_tasks_option_that_the_engine_lacks_is_refused_by_name(study, option):
    with pytest.raises(InputError, match=f"sets '{next(iter(option))}'"):
        swept(study, own_task(study, "write", generation_kwargs={"max_gen_toks": 2} | option))


def test_a_task_with_another_target_is_another_eval(study):
    baseline = swept(study, own_task(study, "other", num_fewshot=0))
    run = swept(study, own_task(study, "other", num_fewshot=0, doc_to_target="{{(gold + 1) % 3}}"))
    assert "other items, scorers or options" in str(compare(baseline, run).obstacles)


def test_a_task_whose_marking_changed_in_a_helper_or_a_file_that_it_reads_is_another_eval(study):
    code = """
from pathlib import Path
def is_right(logprob): return logprob > LEAST
def process_results(doc, results):
    return {"acc": is_right(results[0][0]) == Path(__file__).with_name("side.txt").exists()}
"""

    def with_least(least):
        return own_task(study, "word", code.replace("LEAST", least), MARKED_BY_CODE, metric_list=ACCURACY)

    identities = {identity(study, with_least("-7")), identity(study, with_least("-7.5"))}
    (study.folder / "tasks/side.txt").touch()
    assert len(identities | {identity(study, "own")}) == 3


def test_a_groups_weights_are_part_of_its_identity(study):
    assert len({swept(study, group).manifest.evals[0].fingerprint for group in GROUPS}) == 2


def test_identity_depends_on_neither_the_model_nor_the_folder_nor_addresses(study, tmp_path_factory):
    code = """
from functools import partial
def mark(words, doc, results): return {"acc": results[0] in words}
process_results = partial(mark, {"w", "was", "good"})
"""
    task = own_task(study, "write", code, MARKED_BY_CODE, metric_list=ACCURACY)
    elsewhere = Study(tmp_path_factory.mktemp("elsewhere"), "gpt2", THINKING_TEMPLATE)
    shutil.copytree(study.folder, elsewhere.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("model"))
    assert identity(study, task) == identity(elsewhere, task)


def test_a_data_file_that_is_edited_with_its_time_kept_is_read_again(study):
    before, data = swept(study, "word"), study.folder / "test.jsonl"
    times = data.stat()
    data.write_text(data.read_text().replace('" was"', '" bad"'))
    os.utime(data, ns=(times.st_atime_ns, times.st_mtime_ns))
    after = swept(study, "word")
    assert scores(after, "perplexity") != scores(before, "perplexity")
    assert compare(before, after).obstacles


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


@pytest.mark.parametrize("task", ["pick", "write"])
def test_under_when_an_item_is_decided_by_what_it_asks(study, task):
    for name, things in {"near.jsonl": THINGS[4:5], "far.jsonl": THINGS[5:]}.items():
        lines = [f"Q: How was the {things[at % len(things)]}?\nA: {at}" for at in range(14)]
        study.write(name, [{"prompt": line} for line in lines])
    when = {"positives": "near.jsonl", "negatives": "far.jsonl"}
    run = swept(study, task, changes={"when": when}, fewshot=0)
    assert scores(run, "steered_share", condition="vector", alpha=2.0) == [1] + [0] * 7
