"""Hold steercurve to repeng, steering-vectors, lm-eval and llama.cpp on a real model. Exits 1 on a miss."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from run_llama_cpp import score_with_llama_cpp
from scipy.special import log_expit
from texts import ITEMS, MODEL, MULTIPLIER, PAIRS, REPENG_COEFFICIENT, REPENG_LAYERS, TRAINED_LAYERS

import steercurve

TOLERANCE = 1e-3  # nats
LEAST_SHIFT = 0.1  # steering must move the scores far more than that, or agreeing shows nothing
LEAST_COSINE = 0.9999
EXPORTED_LAYERS, EXPORTED_ALPHA = [14, 15], -0.1


def write_rows(path, columns, rows):
    path.write_text("".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows))
    return str(path)


def spec(folder, vector, layers, alpha, unit):
    items = write_rows(folder / "items.jsonl", ["prompt", "positive", "negative"], ITEMS)
    return {
        "model": {"name": MODEL, "dtype": "float32", "device": "cpu", "chat_template": False},
        "vector": vector,
        "layers": [layers],
        "alphas": [alpha],
        "alpha_unit": unit,
        "target": [{"name": "sentiment", "kind": "contrast", "data": items}],
        "capability": [],
        "probes": [],
        "controls": {},
    }


def log_probabilities(run, steered):
    """By text. A pair's difference and its total probability give back each answer's own."""
    rows = run.items[(run.items.alpha != 0) == steered].pivot(index="item", columns="metric", values="value")
    return {
        prompt + answer: np.log(rows.choice_mass[item]) + log_expit(sign * rows.logit_diff[item])
        for item, (prompt, positive, negative) in enumerate(ITEMS)
        for answer, sign in ((positive, 1), (negative, -1))
    }


def report(passed, claim, measured):
    print(f"{'ok  ' if passed else 'MISS'}  {claim:<52}{measured}")
    return passed


def agree(claim, run, theirs):
    gap, shift = (
        np.max([abs(ours[text] - value) for text, value in theirs.items()])
        for ours in (log_probabilities(run, steered=True), log_probabilities(run, steered=False))
    )
    measured = f"largest gap {gap:.1e} nats over {len(theirs)} answers; steering moved them up to {shift:.2f}"
    return report(gap < TOLERANCE and shift > LEAST_SHIFT, claim, measured)


def check(folder, peer_python, llama_debug):
    pairs = {"pairs": write_rows(folder / "pairs.jsonl", ["positive", "negative"], PAIRS)}
    ours = steercurve.sweep(
        spec(folder, pairs, EXPORTED_LAYERS, EXPORTED_ALPHA, "residual"), folder / "run", cache=False
    )
    steercurve.convert(folder / "run", "gguf", folder / "ours.gguf", alpha=EXPORTED_ALPHA)
    steercurve.convert(folder / "run", "lm-eval", folder / "ours.pt", alpha=EXPORTED_ALPHA)
    subprocess.run([peer_python, Path(__file__).with_name("run_tools.py"), folder], check=True)
    scores = json.loads((folder / "tools.json").read_text())

    def sweep_file(name, layers, alpha):
        run = steercurve.sweep(spec(folder, {"file": str(folder / name)}, layers, alpha, "raw"), cache=False)
        return run, scores[name]

    comparisons = {
        "repeng's vector, here and there": sweep_file("repeng.gguf", REPENG_LAYERS, REPENG_COEFFICIENT),
        "steering-vectors' vector, here and there": sweep_file("steering-vectors.pt", TRAINED_LAYERS, MULTIPLIER),
        "our run, and its GGUF export in repeng": (ours, scores["ours.gguf"]),
        "our run, and its .pt export in lm-eval": (ours, scores["ours.pt"]),
    }
    if llama_debug:
        theirs = score_with_llama_cpp(llama_debug, folder / "ours.gguf", folder)
        comparisons["our run, and its GGUF export in llama.cpp"] = (ours, theirs)
    extracted = steercurve.extract(spec(folder, pairs, TRAINED_LAYERS, 1.0, "raw")).vector
    trained = steercurve.load_vector(folder / "steering-vectors.pt")
    cosine = min(extracted.directions[block].astype(float) @ trained.directions[block] for block in TRAINED_LAYERS)

    passed = [agree(claim, run, theirs) for claim, (run, theirs) in comparisons.items()]
    passed += [report(cosine > LEAST_COSINE, "our extraction, and steering-vectors'", f"least cosine {cosine:.7f}")]
    return all(passed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python", help="the Python of an environment made from requirements.txt")
    parser.add_argument("--llama-debug", help="llama.cpp's llama-debug program; without it llama.cpp isn't checked")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if check(Path(scratch), arguments.peer_python, arguments.llama_debug) else 1)
