"""How far bfloat16 scores move between two batch sizes: rounding.py WORK_FOLDER. Finished sweeps there are read."""

import sys
from pathlib import Path

import numpy as np

import steercurve

SPEC = Path(__file__).with_name("rounding.yaml")
VECTOR = {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "vector": {"behaviour": "caution"}, "layers": [15]}
BATCH_TOKENS = (1024, 128)


def night(work, batch_tokens):
    folder = work / str(batch_tokens)
    if (folder / "manifest.json").exists():
        return steercurve.Run.load(folder)
    vector = steercurve.extract(VECTOR).vector
    return steercurve.sweep(SPEC, folder, vector=vector, cache=False, batch_tokens=batch_tokens, quiet=True)


def differences(first, second):
    """By name: for each item, steered and unsteered, how the two runs differ."""
    scores = first.items.merge(second.items, on=["eval", "metric", "alpha", "item", "weight"], suffixes=("", "_again"))
    texts = first.samples.merge(second.samples, on=["eval", "alpha", "item"], suffixes=("", "_again"))

    def change(metric, scale=np.asarray):
        rows = scores[scores.metric == metric]
        return np.asarray(scale(rows.value_again) - scale(rows.value))

    tokens = scores.weight[scores.metric == "perplexity"].to_numpy()
    return {
        "logit_diff": change("logit_diff"),
        "log_odds_correct": change("p_correct", lambda share: np.log(share / (1 - share))),
        "log_perplexity_by_root_tokens": change("perplexity", np.log) * np.sqrt(tokens),
        "accuracy": change("accuracy"),
        "text": (texts.text != texts.text_again).to_numpy(float),
        "judge_mark": change("uncertain_score", lambda score: 1.0 * (score > 0.5)),
        "cautious_words": change("cautious_words"),
    }


def main(work):
    first, second = (night(work, batch_tokens) for batch_tokens in BATCH_TOKENS)
    print("score,count,changed,root_mean_square")
    for name, moves in differences(first, second).items():
        print(name, len(moves), np.count_nonzero(moves), f"{np.sqrt(np.mean(moves**2)):.4f}", sep=",")
    print(f"compare exits {steercurve.compare(first, second).exit_status}", file=sys.stderr)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
