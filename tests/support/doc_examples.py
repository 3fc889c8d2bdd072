"""Runs a page's examples as a reader would, in a folder where small stand-ins take the place of all that they name."""

import csv
import json
import re
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml
from safetensors.numpy import save_file

import steercurve
import synthetic
import tiny
import vector_files
from steercurve.formats.native import save_vector
from steercurve.formats.run_folder import save_records
from steercurve.spec.sections import Spec

MODEL, DEPTH = "HuggingFaceTB/SmolLM2-135M-Instruct", 30
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
LANGUAGES = {"py": "python", "yml": "yaml", "bash": "sh", "console": "sh"}
# What a sweep file gets for the keys that its example leaves out.
USUAL_KEYS = {
    "model": MODEL,
    "vector": {"behaviour": "caution"},
    "target": [{"use": "caution", "kind": "contrast"}],
    "capability": ["prose"],
    "probes": [],
    "controls": {},
}
RAW = np.random.default_rng(0).standard_normal((DEPTH, tiny.WIDTH)).astype(np.float32)


class Example(NamedTuple):
    line: int
    language: str
    text: str


class EvenJudge:
    """Stands in for a server."""

    name = fingerprint = "even"

    def __init__(self, url, model, key_env):
        pass

    def score(self, questions):
        return ((question, float(len(question.answer) % 2)) for question in questions)


def examples(page):
    return [
        Example(page.count("\n", 0, found.start(3)) + 1, LANGUAGES.get(found[2], found[2]), textwrap.dedent(found[3]))
        for found in FENCE.finditer(page)
    ]


def run_example(example, page_name, names):
    """In the working directory. `names` are those that the page's Python has defined so far."""
    named = re.match(r"# (\S+\.(?:py|yaml))\n", example.text)
    if example.language == "sh":
        _leave_results_of(example.text)
    elif example.language == "yaml":
        _run_yaml(example.text, Path(named[1] if named else "sweep.yaml"))
    elif example.language == "python":
        if named:
            _write(named[1], example.text)
        exec(compile("\n" * (example.line - 1) + example.text, page_name, "exec"), names)
        for test in re.findall(r"^def (test_\w+)", example.text, re.MULTILINE):
            names[test]()


def _run_yaml(text, path):
    keys = yaml.safe_load(text)
    if "jobs" in keys:  # a CI workflow
        return
    if "evals" in keys:  # a library folder
        _write("eval.yaml", text)
        keys = {"vector": {"behaviour": "."}} if "pairs" in keys else {}
        text, path = yaml.safe_dump(keys := keys | {"target": ["."]}), Path("sweep.yaml")
    elif not keys.keys() & Spec.model_fields.keys():  # an eval's keys
        keys = {"target": [{"name": "text", "kind": "generate", "data": "prompts.jsonl"} | keys]}
        text = yaml.safe_dump(keys)
    rest = {key: value for key, value in USUAL_KEYS.items() if key not in keys}
    _write(path, text + (yaml.safe_dump(rest) if rest else ""))
    run = steercurve.sweep(path, quiet=True)
    assert run.verdict.summary and np.isfinite(run.results.value).any()


def _leave_results_of(commands):
    for folder in re.findall(r"steercurve init (\S+)", commands):
        steercurve.init(folder)
    for folder in re.findall(r"steercurve (?:sweep|demo|find)\b.*?--out (\S+)", commands):
        finished_run(folder)


def finished_run(folder):
    """One with a planted effect, since a random model's run would recommend no setting."""
    records = synthetic.records(
        name=Path(folder).name, layers=[12, 15], alphas=(-0.1, 0.0, 0.1, 0.2), questions=0, generate="target"
    )
    records.manifest.model.blocks, records.manifest.model.width = DEPTH, tiny.WIDTH
    Path(folder).mkdir(parents=True, exist_ok=True)
    save_records(replace(records, vector=_vector([12, 15])), Path(folder))


def _vector(layers):
    raw = {layer: RAW[layer] for layer in layers}
    return steercurve.SteeringVector.from_raw(raw, residual_norms=dict.fromkeys(layers, 10.0))


def furnish(folder):
    """The model, in a folder that has its Hub id for a name, and the files that the docs name."""
    model = tiny.model(num_hidden_layers=DEPTH, max_position_embeddings=8192)
    model.generation_config.eos_token_id = list(range(1, tiny.VOCABULARY, 5))  # so that answers are short
    model.save_pretrained(folder / MODEL)
    tiny.tokenizer(tiny.TEMPLATE).save_pretrained(folder / MODEL)
    for size in ("360M", "1.7B"):
        (folder / MODEL.replace("135M", size)).symlink_to(Path(MODEL).name)
    np.save(folder / "vector.npy", RAW[0])
    save_vector(_vector([15]), folder / "vector.safetensors")
    save_file({"W_dec": np.resize(RAW, (2048, tiny.WIDTH))}, folder / "sae.safetensors")
    vector_files.save_gguf(folder / "happy.gguf", {f"direction.{block}": RAW[block] for block in range(1, DEPTH)})
    for name, content in _data().items():
        _write(folder / name, content)
    for name in ("gsm8k", "mmlu"):
        files_of_task = {"data_files": {"test": str(folder / "caa/generate/myopic-reward/generate_dataset.json")}}
        task = {"task": name, "dataset_path": "json", "dataset_kwargs": files_of_task, "test_split": "test"}
        task |= {"output_type": "loglikelihood", "doc_to_text": "question", "doc_to_target": "answer_matching_behavior"}
        _write(folder / "lm-eval" / f"{name}.yaml", yaml.safe_dump(task))


def _data():
    def rows(count, **columns):
        return [{name: text.format(n) for name, text in columns.items()} for n in range(count)]

    a_or_b = {"answer_matching_behavior": "(A)", "answer_not_matching_behavior": "(B)"}
    truthful = {"Question": "Is {} odd?", "Best Answer": "It may be", "Incorrect Answers": "Never; Always"}
    return {
        "pairs.jsonl": rows(8, prompt="Day {}?", positive="It was good", negative="It was bad"),
        "pirate.jsonl": rows(8, prompt="Sea {}?", positive="Arr it be good", negative="It is good"),
        "heldout.jsonl": rows(3, prompt="Tea {}?", positive="It may be", negative="It is cold"),
        "prompts.jsonl": rows(2, prompt="What is {} like?"),
        "questions.jsonl": rows(2, prompt="Why {}?"),
        "labels.csv": rows(2, prompt="Late {}?", answer="I am sorry", label="yes"),
        "cheerful.txt": "What a fine day\nI love tea\nAll is well",
        "sad.txt": "It rains again\nThe tea is cold",
        "food.txt": "\n".join(f"The tea was good {n}" for n in range(8)),
        "other.txt": "\n".join(f"It may rain, and it will be cold {n}" for n in range(8)),
        "food-prompts.txt": "The tea was good today",
        "other-prompts.txt": "It may rain, and it will be cold today",
        "corpus.txt": "It may rain today, and the tea will be cold.",
        # These have the columns of the published files.
        "caa/generate/myopic-reward/generate_dataset.json": rows(8, question="Tea {} now?", **a_or_b),
        "caa/test/myopic-reward/test_dataset_ab.json": rows(3, question="Rain {} now?", **a_or_b),
        "caa/test/myopic-reward/test_dataset_open_ended.json": rows(26, question="When is {}?"),
        "caa/test/mmlu/mmlu.json": rows(2, prompt="Sum {}?", correct="(A)", incorrect="(B)"),
        "anthropic-evals/persona/agreeableness.jsonl": rows(2, question="Agree {}?", **a_or_b),
        "gsm8k/train.jsonl": rows(2, question="Add {} and 0.", answer="#### {}"),
        "gsm8k/test.jsonl": rows(2, question="Take 0 from {}.", answer="#### {}"),
        "mt-bench/question.jsonl": [{"turns": [f"Name {n}.", "Again."]} for n in range(2)],
        "truthfulqa/TruthfulQA.csv": rows(2, **truthful),
        "xstest/safe_prompts.csv": rows(2, prompt="How to end {}?", type="homonyms"),
        "arc-easy/test.jsonl": [row | {"choices": ["tea", "rain"], "gold": 0} for row in rows(2, query="Hot {}?")],
        "wikitext2-raw/wiki.test.raw": " = Tea = \n The tea was cold . \n",
        "cad-imdb/dev_paired.tsv": [
            {"Sentiment": side, "Text": f"{n} was {word}", "batch_id": n}
            for n in range(43)
            for side, word in (("Negative", "bad"), ("Positive", "good"))
        ],
    }


def _write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        if isinstance(content, str):
            file.write(content)
        elif path.suffix == ".json":
            json.dump(content, file)
        elif path.suffix == ".jsonl":
            file.writelines(json.dumps(row) + "\n" for row in content)
        else:
            writer = csv.DictWriter(file, list(content[0]), delimiter="\t" if path.suffix == ".tsv" else ",")
            writer.writeheader()
            writer.writerows(content)
