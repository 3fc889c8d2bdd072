"""Runs of one study on different nights, and how often `compare` errs on them.

Run this file to print the docs' figures, for a stored study's scores or for those of a run folder that you name.
"""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import synthetic
from steercurve import Run
from steercurve.analysis.nightly.comparing import Baseline, compare_with

DEMO = Path(__file__).parents[1] / "fixtures/demo-scores"  # a study of a caution vector, less its controls and texts
# How two bfloat16 runs of a real model differ at two batch sizes.
MEASURED = pd.read_csv(Path(__file__).parents[2] / "reports/regression/rounding.csv", index_col="score")
FLOAT32 = 1e-4  # its noise, as a multiple of that
TARGET = "eval == 'target' and metric == 'logit_diff'"
PROBES = {"formality": lambda layer, alpha: 4 * alpha}
NIGHTS = 100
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


def shifted(run, where, mean, spread=0.01):
    """Rows move by `mean` on average, exactly, if each setting has an even number of items."""
    return edited(run, where, lambda rows: rows.value + mean + spread * (-1.0) ** rows["item"])


def dearer(run, rise, where="alpha != 0"):
    where = f"metric == 'perplexity' and {where}"
    return edited(run, where, lambda rows: rows.value * (1 + rise) * np.exp(0.001 * (-1.0) ** rows["item"]))


def rounded(run):
    """Every likelihood moves a little, as under other batches."""
    run = edited(run, "metric == 'logit_diff'", lambda rows: rows.value + 0.1 * np.cos(7 * rows.index))
    return edited(run, "metric == 'perplexity'", lambda rows: rows.value * np.exp(0.002 * np.cos(7 * rows.index)))


def flipped(run, count, near_ties=True):
    right = run.items.query("metric == 'accuracy' and alpha == 0.1 and value == 1")["item"].tolist()[:count]
    metrics = ["accuracy"] if near_ties else ["accuracy", "p_correct"]
    return edited(run, f"metric in {metrics} and alpha == 0.1 and item in {right}", lambda rows: 0.0)


def weakened(run, loss, where="panel == 'target'"):
    """Each item loses this share of its effect."""
    unsteered = run.items[run.items.alpha == 0].groupby(["eval", "metric", "item"]).value.first()

    def shrink(rows):
        before = unsteered[list(zip(rows["eval"], rows.metric, rows["item"], strict=True))].to_numpy()
        return rows.value - loss * (rows.value - before)

    return edited(run, where, shrink)


def rebatched(run, rng, noise=1):
    """Every score of the vector and of the unsteered model gets noise of its own, `noise` times that measured.

    Two such copies differ as the measured runs did, so each gets half the variance and half the jumps.
    """
    items = run.items.copy()
    own, values = (items.condition == "vector").to_numpy(), items.value.to_numpy(copy=True)
    metric, normal, draw = (
        items.metric.to_numpy(),
        rng.normal(0, noise / np.sqrt(2), len(items)),
        rng.random(len(items)),
    )
    size, jumps = MEASURED.root_mean_square, noise / 2 * MEASURED.changed / MEASURED["count"]
    window_noise = normal * size["log_perplexity_by_root_tokens"] / np.sqrt(items.weight)
    values = np.where(metric == "logit_diff", values + normal * size["logit_diff"], values)
    values = np.where(metric == "perplexity", values * np.exp(window_noise), values)
    values = np.where(metric == "p_correct", expit(logit(values) + normal * size["log_odds_correct"]), values)
    values = np.where((metric == "accuracy") & (draw < jumps["accuracy"]), 1 - values, values)
    # A text that changes scores like that of any other prompt at the setting.
    generated = items["eval"].isin([info.name for info in run.manifest.evals if info.kind == "generate"]).to_numpy()
    for rows in items[generated & own].groupby(["eval", "metric", "layer", "alpha"]).groups.values():
        values[rows] = np.where(draw[rows] < jumps["text"], rng.choice(values[rows], len(rows)), values[rows])
    return with_items(run, items.assign(value=np.where(own, values, items.value)))


def outcomes(truth, later, nights, noise=1, seed=0, nights_per_baseline=5):
    """The baseline is a noisy copy of `truth`, and each night one of `later`."""
    rng, counts = np.random.default_rng(seed), Counter()
    for night in range(nights):
        if night % nights_per_baseline == 0:
            baseline = Baseline(rebatched(truth, rng, noise))
        counts[compare_with(baseline, rebatched(later, rng, noise), {}, pin_model=False).outcome] += 1
    return counts


def with_new_library(run):
    """The mildest change of an input: the model and the vector stay the same."""
    return with_manifest(run, versions=run.manifest.versions | {"transformers": "newer"})


def weakened_in_text(run, loss):
    texts = [info.name for info in run.manifest.panel("target") if info.headline.source == "text"]
    return weakened(run, loss, f"eval in {texts}")


if __name__ == "__main__":
    truth = Run.load(sys.argv[1] if len(sys.argv) > 1 else DEMO)
    cases = {
        "unchanged, float32": (truth, FLOAT32),
        "unchanged": (truth, 1),
        "unchanged, three times the noise": (truth, 3),
        "25% lost": (weakened(truth, 0.25), 1),
        "25% lost in text alone, with a new library": (with_new_library(weakened_in_text(truth, 0.25)), 1),
        "the same, float32": (with_new_library(weakened_in_text(truth, 0.25)), FLOAT32),
        "25% lost in text alone, with no input changed": (weakened_in_text(truth, 0.25), 1),
        "unchanged, with a new library": (with_new_library(truth), 1),
        "unchanged, under other weights": (with_weights(truth, "other"), 1),
    }
    for number, (name, (later, noise)) in enumerate(cases.items()):
        print(f"{name}: {dict(outcomes(truth, later, NIGHTS, noise, seed=[PUBLISHED_SEED, number]))}", flush=True)
