"""The other tools' side of check.py, run in their environment: `python run_tools.py FOLDER`.

Saves a vector from repeng and one from steering-vectors, loads ours.gguf and ours.pt, and writes each tool's
log-probabilities to tools.json.
"""

import json
import sys
from pathlib import Path

import repeng
import steering_vectors
import torch
from lm_eval.api.instance import Instance
from lm_eval.models.hf_steered import SteeredModel
from texts import MODEL, MULTIPLIER, PAIRS, REPENG_COEFFICIENT, REPENG_LAYERS, REQUESTS, TRAINED_LAYERS
from transformers import AutoModelForCausalLM, AutoTokenizer


@torch.no_grad()
def score(model, tokenizer):
    scores = {}
    for prompt, answer in REQUESTS:
        ids = tokenizer(prompt + answer, return_tensors="pt").input_ids
        per_token = model(ids).logits[0, :-1].log_softmax(-1).gather(-1, ids[0, 1:, None])
        scores[prompt + answer] = per_token[len(tokenizer(prompt).input_ids) - 1 :].sum().item()
    return scores


def score_with_repeng(model, tokenizer, path, coefficient):
    vector = repeng.ControlVector.import_gguf(path)
    controlled = repeng.ControlModel(model, list(vector.directions))
    controlled.set_control(vector, coefficient)
    scores = score(controlled, tokenizer)
    controlled.unwrap()
    return scores


def score_with_lm_eval(path):
    model = SteeredModel(MODEL, str(path), device="cpu", dtype="float32")
    requests = [Instance("loglikelihood", {}, request, index) for index, request in enumerate(REQUESTS)]
    results = model.loglikelihood(requests, disable_tqdm=True)
    return {"".join(request): value for request, (value, _) in zip(REQUESTS, results, strict=True)}


def main(folder):
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)

    entries = [repeng.DatasetEntry(*pair) for pair in PAIRS]
    control = repeng.ControlVector.train(model, tokenizer, entries, hidden_layers=REPENG_LAYERS)
    control.export_gguf(folder / "repeng.gguf")
    trained = steering_vectors.train_steering_vector(model, tokenizer, PAIRS, layers=TRAINED_LAYERS)
    torch.save(trained, folder / "steering-vectors.pt")

    with trained.apply(model, multiplier=MULTIPLIER):
        scores = {"steering-vectors.pt": score(model, tokenizer)}
    scores["repeng.gguf"] = score_with_repeng(model, tokenizer, folder / "repeng.gguf", REPENG_COEFFICIENT)
    scores["ours.gguf"] = score_with_repeng(model, tokenizer, folder / "ours.gguf", 1.0)
    scores["ours.pt"] = score_with_lm_eval(folder / "ours.pt")
    (folder / "tools.json").write_text(json.dumps(scores))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
