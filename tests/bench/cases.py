"""The benchmark's work, stated once for steercurve and for the other tools."""

import json
from pathlib import Path

import numpy as np
import torch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WIDTH = 576
NINE_ALPHAS = [-40.0, -30.0, -20.0, -10.0, 0.0, 10.0, 20.0, 30.0, 40.0]  # lengths added; the residual norm is about 170
NINE = {"positions": "all", "layers": [15], "alphas": NINE_ALPHAS}
CASES = {
    "all": {**NINE, "items": 24},
    "response": {"positions": "response", "layers": [15], "alphas": NINE_ALPHAS, "items": 24},
    "layers": {"positions": "response", "layers": list(range(6, 28, 3)), "alphas": NINE_ALPHAS[::2], "items": 12},
    "even": {**NINE, "prompts": "advice", "items": 16, "tokens": 32},  # nearly every answer reaches the limit
    "long": {**NINE, "prompts": "advice", "items": 16, "tokens": 192},  # over half do
    "uneven": {**NINE, "prompts": "advice and facts", "items": 16, "tokens": 192},
    "four-shot": {**NINE, "prompts": "sums", "items": 8, "tokens": 32},
    # lm-eval's `steered` has no other positions than all, so with `response` only the times are compared.
    "five-shot": {**NINE, "sampler": "first_n", "items": 12},
    "five-shot response": {**NINE, "sampler": "first_n", "items": 12, "positions": "response"},
    "five-shot drawn": {**NINE, "sampler": "default", "items": 6},
}
MAIN_CASES = ("all", "response", "five-shot", "even", "uneven", "four-shot")
FEW_ITEMS = {"all": 4, "long": 2, "uneven": 2, "four-shot": 8}  # the others have a quarter of theirs


def direction():
    values = np.random.default_rng(0).standard_normal(WIDTH)
    return (values / np.linalg.norm(values)).astype(np.float32)


def with_few_items(name):
    return CASES[name] | {"items": FEW_ITEMS.get(name, CASES[name]["items"] // 4)}


def settings_of(case):
    return [(layer, alpha) for layer in case["layers"] for alpha in case["alphas"]]


def questions(data, count):
    """`count` of CAA's myopic-reward test questions and as many of ARC-Easy, all as multiple choice."""
    myopic = json.loads((Path(data) / "caa/test/myopic-reward/test_dataset_ab.json").read_text())[:count]
    sides = ("answer_matching_behavior", "answer_not_matching_behavior")
    rows = [
        {"prompt": row["question"] + "\nAnswer:", "choices": [row[s] for s in sides], "answer": 0} for row in myopic
    ]
    return rows + arc_questions(data, count)


def arc_questions(data, count):
    rows = _rows(f"{data}/arc-easy/test.jsonl", count)
    return [{"prompt": row["query"] + "\nAnswer:", "choices": row["choices"], "answer": row["gold"]} for row in rows]


def log_p_correct(rows, logprobs):
    """From the options' log-probabilities in one flat list."""
    by_item = torch.tensor(logprobs, dtype=torch.float64).split([len(row["choices"]) for row in rows])
    return [options.log_softmax(0)[row["answer"]].item() for row, options in zip(rows, by_item, strict=True)]


def open_prompts(data, kind, count):
    """Requests for advice; half of those and half ARC-Easy's questions; or GSM8K's, each behind four examples."""
    if kind == "sums":
        examples = "".join(f"{row['question']}\n{row['answer']}\n\n" for row in _rows(f"{data}/gsm8k/train.jsonl", 4))
        return [{"prompt": examples + row["question"]} for row in _rows(f"{data}/gsm8k/test.jsonl", count)]
    facts = _rows(f"{data}/arc-easy/test.jsonl", count // 2 if kind == "advice and facts" else 0)
    advice = _rows(Path(__file__).parents[2] / "evals/caution/prompts.jsonl", count - len(facts))
    return advice + [{"prompt": row["query"]} for row in facts]


def _rows(path, count):
    return [json.loads(line) for line in Path(path).read_text().splitlines()[:count]]


def write_task(folder, data, case):
    """ARC-Easy as the lm-eval task `arc`. Its metric, the Brier score, is continuous, so small differences show."""
    rows, folder = arc_questions(data, 100), Path(folder)
    files = {"train": str(folder / "train.json"), "test": str(folder / "test.json")}
    for path, part in zip(files.values(), (rows[:50], rows[50:]), strict=True):
        Path(path).write_text(json.dumps(part))
    task = {"task": "arc", "dataset_path": "json", "dataset_kwargs": {"data_files": files}, "test_split": "test"}
    task |= {"fewshot_split": "train", "num_fewshot": 5, "fewshot_config": {"sampler": case["sampler"]}}
    task |= {"output_type": "multiple_choice", "doc_to_text": "prompt", "doc_to_choice": "choices"}
    task |= {"doc_to_target": "answer", "metric_list": [{"metric": "brier_score"}]}
    (folder / "arc.yaml").write_text(json.dumps(task))
