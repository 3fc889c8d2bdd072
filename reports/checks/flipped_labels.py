"""The verdicts on two sets of pairs as they are, and with exactly half their labels flipped under ten seeds."""

from pathlib import Path

import numpy as np
from transformers import AutoModelForCausalLM, AutoTokenizer

import steercurve
from steercurve.core.data_source import DataSource
from steercurve.sources import read_source
from steercurve.spec.loading import load_spec
from steercurve.spec.sections import Controls, EvalSpec, VectorSpec

REPORTS = Path(__file__).parents[1]
STUDIES = {"caution": REPORTS / "behaviours/caution.yaml", "cad-imdb": REPORTS / "cad-imdb/smollm2.yaml"}
SEEDS = range(10)


def half_flipped(pairs, seed):
    flipped = np.random.default_rng(seed).permutation(len(pairs)) < len(pairs) // 2
    sides = [
        (p.negative, p.positive) if flip else (p.positive, p.negative) for p, flip in zip(pairs, flipped, strict=True)
    ]
    return [{"prompt": p.prompt, "positive": a, "negative": b} for p, (a, b) in zip(pairs, sides, strict=True)]


def main():
    print("pairs,flip_seed,verdict,reason,gain,gain_low,gain_high,gate_passed")
    for name, path in STUDIES.items():
        study = load_spec(path)
        model = AutoModelForCausalLM.from_pretrained(study.model.name, dtype="float32")
        tokenizer = AutoTokenizer.from_pretrained(study.model.name)
        pairs = read_source(study).pairs.items
        smaller = {
            "alphas": [-0.1, 0.1],
            "target": [spec for spec in study.target if spec.kind == "contrast"],
            "capability": [EvalSpec(use="prose", window=64, max_tokens=512)],
            "probes": [],
            "controls": Controls(random=1, random_alphas=[0.1]),
        }
        for seed in [None, *SEEDS]:
            vector = study.vector if seed is None else VectorSpec(pairs=DataSource(rows=half_flipped(pairs, seed)))
            spec = study.model_copy(update={**smaller, "vector": vector})
            run = steercurve.sweep(spec, model=model, tokenizer=tokenizer, quiet=True)
            gain = run.results.query("condition == 'vector' and alpha == 0.1 and metric == 'logit_diff'").iloc[0]
            numbers = [f"{value:.2f}" for value in (gain.delta, gain.delta_low, gain.delta_high)]
            passed = run.manifest.vector.gates[15].passed
            row = [
                name,
                "none" if seed is None else seed,
                run.verdict.verdict,
                run.verdict.reason or "",
                *numbers,
                passed,
            ]
            print(*row, sep=",", flush=True)


if __name__ == "__main__":
    main()
