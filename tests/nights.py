"""Runs of one study on different nights, and how often `compare` errs on them.

`python tests/nights.py [RUN_FOLDER]` prints the docs' figures, for a stored study's scores or for another run's.
"""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.special import expit, logit

import synthetic
from steercurve import Run
from steercurve.analysis.nightly.comparing import Baseline, compare_with

DEMO = Path(__file__).parent / "fixtures" / "demo-scores"  # a study of a caution vector, less its controls and texts
BATCHING_NOISE = 0.2  # nats
ANSWER_TOKENS = 16  # a window's log-probability gets that noise afresh for each stretch of this length
JUMPS = {"accuracy": 0.03, "generate": 0.3}  # the shares of answers and of greedy texts that batching changes
FLOAT32_NOISE = 2e-5
PUBLISHED_SEED = 2027  # the tests use 0


def study(**options):
    """Usable from 0.1 to 0.2 either way, over the budget at 0.4. The gain at 0.2 is 2 nats."""
    return Run(synthetic.records(**{"band_draws": 0, "rank_draws": 0} | options))


def with_items(run, items):
    return Run(replace(run.records, items=items))


def with_manifest(run, **fields):
    return Run(replace(run.records, manifest=run.manifest.model_copy(update=fields)))


def with_model(run, **fields):
    return with_manifest(run, model=run.manifest.model.model_copy(update=fields))


def with_weights(run, weights):
    return with_model(run, weights=weights)


def edited(run, where, change):
    """`where` is a query on the items, and `change` maps those rows to their new values."""
    items = run.items.copy()
    rows = items.query(where.replace("eval", "`eval`"))
    items.loc[rows.index, "value"] = change(rows)
    return with_items(run, items)


def weakened(run, loss, where="panel == 'target'"):
    """Each item loses this share of its effect."""
    unsteered = run.items[run.items.alpha == 0].groupby(["eval", "metric", "item"]).value.first()

    def shrink(rows):
        before = unsteered[list(zip(rows["eval"], rows.metric, rows["item"], strict=True))].to_numpy()
        return rows.value - loss * (rows.value - before)

    return edited(run, where, shrink)


def rebatched(run, rng, noise=BATCHING_NOISE):
    """Every score of the vector and of the unsteered model gets noise of its own. Jumps grow with the noise."""
    items = run.items.copy()
    own, values = (items.condition == "vector").to_numpy(), items.value.to_numpy(copy=True)
    metric, normal, jump = items.metric.to_numpy(), rng.normal(0, noise, len(items)), rng.random(len(items))
    jump *= BATCHING_NOISE / noise
    values = np.where(metric == "logit_diff", values + normal, values)
    values = np.where(metric == "perplexity", values * np.exp(normal / np.sqrt(items.weight * ANSWER_TOKENS)), values)
    values = np.where(metric == "p_correct", expit(logit(values) + np.sqrt(2) * normal), values)
    values = np.where((metric == "accuracy") & (jump < JUMPS["accuracy"]), 1 - values, values)
    # A text that changes scores like that of any other prompt at the setting.
    generated = items["eval"].isin([info.name for info in run.manifest.evals if info.kind == "generate"]).to_numpy()
    for rows in items[generated & own].groupby(["eval", "metric", "layer", "alpha"]).groups.values():
        values[rows] = np.where(jump[rows] < JUMPS["generate"], rng.choice(values[rows], len(rows)), values[rows])
    return with_items(run, items.assign(value=np.where(own, values, items.value)))


def outcomes(truth, later, nights, noise=BATCHING_NOISE, seed=0, nights_per_baseline=5):
    """The baseline is a noisy copy of `truth`, and each night one of `later`."""
    rng, counts = np.random.default_rng(seed), Counter()
    for night in range(nights):
        if night % nights_per_baseline == 0:
            baseline = Baseline(rebatched(truth, rng, noise))
        counts[compare_with(baseline, rebatched(later, rng, noise), {}, pin_model=False).outcome] += 1
    return counts


if __name__ == "__main__":
    truth = Run.load(sys.argv[1] if len(sys.argv) > 1 else DEMO)
    texts = [info.name for info in truth.manifest.panel("target") if info.headline.source == "text"]
    cases = {
        "unchanged, float32": (truth, 200, FLOAT32_NOISE),
        "unchanged": (truth, 400, BATCHING_NOISE),
        "25% lost": (weakened(truth, 0.25), 300, BATCHING_NOISE),
        "25% lost, three times the noise": (weakened(truth, 0.25), 300, 3 * BATCHING_NOISE),
        "25% lost in text alone": (weakened(truth, 0.25, f"eval in {texts}"), 100, BATCHING_NOISE),
        "unchanged, under other weights": (with_weights(truth, "other"), 100, BATCHING_NOISE),
    }
    for number, (name, case) in enumerate(cases.items()):
        print(f"{name}: {dict(outcomes(truth, *case, seed=[PUBLISHED_SEED, number]))}", flush=True)
