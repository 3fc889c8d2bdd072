"""A case in another tool, in the peers' environment: peers.py CASE DATA RESULT_FILE SETTING..."""

import json
import sys
import tempfile
import time
from pathlib import Path

import cases
import torch
from lm_eval.api.instance import Instance
from lm_eval.api.metrics import brier_score
from lm_eval.evaluator import evaluate
from lm_eval.models.hf_steered import SteeredModel
from lm_eval.tasks import TaskManager
from steering_vectors import SteeringVector
from transformers import AutoModelForCausalLM, AutoTokenizer

DIRECTION = torch.from_numpy(cases.direction())


def steered_model(layer, alpha):
    with tempfile.TemporaryDirectory() as folder:
        hook = {"steering_vector": DIRECTION, "steering_coefficient": alpha, "action": "add"}
        torch.save({f"layers.{layer}": hook}, f"{folder}/vector.pt")
        return SteeredModel(model, f"{folder}/vector.pt", device="cpu", tokenizer=tokenizer, batch_size=16)


def lm_eval_task(_, layer, alpha):
    steered = steered_model(layer, alpha)
    with tempfile.TemporaryDirectory() as folder:
        cases.write_task(folder, data, case)
        tasks = TaskManager(include_path=folder, include_defaults=False).load(["arc"])
        tasks["tasks"]["arc"].set_fewshot_seed(1234)
        started = time.perf_counter()
        samples = evaluate(steered, tasks, limit=case["items"], bootstrap_iters=0)["samples"]["arc"]
    return time.perf_counter() - started, [float(brier_score([sample["brier_score"]])) for sample in samples]


def lm_eval(rows, layer, alpha):
    steered = steered_model(layer, alpha)
    texts = [(row["prompt"], " " + choice) for row in rows for choice in row["choices"]]
    requests = [Instance("loglikelihood", {}, text, index) for index, text in enumerate(texts)]
    started = time.perf_counter()
    results = steered.loglikelihood(requests, disable_tqdm=True)
    return time.perf_counter() - started, cases.log_p_correct(rows, [logprob for logprob, _ in results])


def steering_vectors(rows, layer, alpha):
    started, logprobs = time.perf_counter(), []
    for row in rows:
        start = len(tokenizer.encode(row["prompt"]))
        for choice in row["choices"]:
            tokens = torch.tensor([tokenizer.encode(f"{row['prompt']} {choice}")])
            with SteeringVector({layer: DIRECTION}).apply(model, multiplier=alpha, min_token_index=start - 1):
                table = model(tokens).logits[0, start - 1 : -1].log_softmax(-1)
            logprobs.append(table.gather(1, tokens[0, start:, None]).sum().item())
    return time.perf_counter() - started, cases.log_p_correct(rows, logprobs)


def generate(rows, layer, alpha):
    started = time.perf_counter()
    chats = [[{"role": "user", "content": row["prompt"]}] for row in rows]
    texts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    inputs = tokenizer(texts, padding=True, padding_side="left", return_tensors="pt")
    with SteeringVector({layer: DIRECTION}).apply(model, multiplier=alpha):
        tokens = model.generate(**inputs, max_new_tokens=case["tokens"], do_sample=False)
    answers = tokenizer.batch_decode(tokens[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)
    return time.perf_counter() - started, answers


if __name__ == "__main__":
    name, data, result_file, *numbers = sys.argv[1:]
    case = cases.CASES[name]
    model = AutoModelForCausalLM.from_pretrained(cases.MODEL, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(cases.MODEL)
    tool = generate if "tokens" in case else lm_eval_task if "sampler" in case else steering_vectors
    tool = lm_eval if name == "all" else tool
    rows = (
        cases.open_prompts(data, case["prompts"], case["items"])
        if "tokens" in case
        else cases.questions(data, case["items"])
    )
    with torch.inference_mode():
        model(torch.ones(1, 8, dtype=torch.long))  # brings the weights into memory
        runs = [tool(rows, *cases.settings_of(case)[int(number)]) for number in numbers]
    result = {"seconds": sum(seconds for seconds, _ in runs), "values": [value for _, run in runs for value in run]}
    Path(result_file).write_text(json.dumps(result))
