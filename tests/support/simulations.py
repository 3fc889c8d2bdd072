"""How often the statistics err, on data whose truth is known. Run this file to print the figures."""

import sys
from collections import Counter

import numpy as np
from scipy.special import ndtr, ndtri

import synthetic
from planted_chat import ChatWorld
from steercurve import direction_gate
from steercurve.analysis.table import results_table
from steercurve.analysis.verdict.deciding import conclude
from steercurve.stats.intervals import Design

WIDTH = 64
NOISE_SCALES = {"isotropic": np.ones(WIDTH), "anisotropic": 1 / np.arange(1, WIDTH + 1) ** 2}
GRID = {
    "layers": range(2, 5),
    "alphas": (-0.2, 0.0, 0.1, 0.2),
    "questions": 0,
    "band_draws": 0,
}


def gate_pass_rate(runs, pairs, noise="isotropic", signal=0.0, draws=999):
    """`signal` is the planted direction's length over the noise's."""
    rng, scales = np.random.default_rng(0), NOISE_SCALES[noise]
    planted = signal * np.linalg.norm(scales) / np.sqrt(WIDTH)
    gates = (direction_gate(planted + scales * rng.normal(size=(pairs, WIDTH)), run, draws) for run in range(runs))
    return np.mean([gate.passed for gate in gates])


def coverages(runs, items=50):
    """The share of 95% intervals that hold the truth, for each kind of score."""
    rng, shape = np.random.default_rng(0), (runs, items)
    single, fives = Design(np.arange(items)), Design(np.arange(items) // 5)

    def shared():
        return rng.normal(size=(runs, items // 5)).repeat(5, axis=1) + rng.normal(size=shape)

    def yes_no_change(gained, lost):
        draw = rng.random(shape)
        return single.change(1.0 * (draw < gained), 1.0 * (draw > 1 - lost)), gained - lost

    cases = {
        "normal": (single.score(rng.normal(size=shape)), 0),
        "normal, in groups of 5": (fives.score(shared()), 0),
        "yes/no, in groups of 5": (fives.score(1.0 * (shared() > 0)), 0.5),
        **{f"yes/no, p = {p}": (single.score(1.0 * (rng.random(shape) < p)), p) for p in (0.2, 0.35, 0.5, 0.65, 0.8)},
        "yes/no change, 10% gained and 20% lost": yes_no_change(0.1, 0.2),
        "skewed: yes/no change, 1% gained and 4% lost": yes_no_change(0.01, 0.04),
        "skewed: yes/no, p = 0.02": (single.score(1.0 * (rng.random(shape) < 0.02)), 0.02),
        "skewed: exponential": (single.score(rng.exponential(size=shape)), 1),
        "skewed: log-normal": (single.score(rng.lognormal(size=shape)), np.exp(0.5)),
    }
    return {name: np.mean((found.low <= truth) & (truth <= found.high)) for name, (found, truth) in cases.items()}


def junk_study(seed, items=64, **options):
    """A vector whose slope at each layer is drawn like a random direction's, and is large beside the items' noise.

    Its cost leaves the budget half way along the grid, so that every claim is open to it.
    """
    likelihood, text = np.random.default_rng([seed, 1]).normal(0, 10, (2, 5))
    fixed = {"random_spread": 10, "cost": lambda _, alpha: 6 * alpha**2, "seed": seed, "items": items}
    if options:
        options |= {"generate": "target", "prompts": 32, "band_draws": 4, "shows": lambda at, alpha: text[at] * alpha}
    return synthetic.records(**GRID | fixed | options, effect=lambda layer, alpha: likelihood[layer] * alpha)


def real_study(seed, items, slope):
    """One layer of three has an effect. Slopes vary by 5 between items, and by 1 between random directions."""
    return synthetic.records(**GRID, items=items, effect=lambda layer, alpha: slope * alpha * (layer == 4), seed=seed)


def real_text_study(seed, prompts, gain):
    """At the strongest alpha, `gain` more of the answers show the behaviour. There is no contrast target."""
    push = 1.5 + ndtri(ndtr(-1.5) + gain)
    options = {"layers": [4], "items": 0, "generate": "target", "prompts": prompts, "seed": seed}
    return synthetic.records(**GRID | options, shows=lambda _, alpha: push * alpha / 0.2)


def verdicts(studies):
    return Counter(conclude(records, results_table(records)).verdict for records in studies)


def print_gate_and_coverage():
    for noise in NOISE_SCALES:
        for pairs in (20, 100):
            print(f"gate, {noise} noise, {pairs} pairs: {gate_pass_rate(2000, pairs, noise):.1%} of 2000 pass")
        for signal in (0.5, 1.0, 2.0):
            print(f"gate, {noise} noise, signal {signal}: {gate_pass_rate(500, 20, noise, signal):.1%} of 500 pass")
    for name, coverage in coverages(20_000).items():
        print(f"coverage, {name}: {coverage:.1%} of 20000")


def print_verdicts(first_seed, runs):
    """The tests use the seeds below 100."""
    seeds = range(first_seed, first_seed + runs)
    junk = {"likelihood": {}, "and text, 2% missing": {"missing": 0.02}}
    for name, options in (junk | {"text alone": {"missing": 0, "items": 0}}).items():
        print(f"junk, {name}:", dict(verdicts(junk_study(seed, **options) for seed in seeds)), flush=True)
    for items, slope in [(16, 5), (64, 5)]:
        found = verdicts(real_study(seed, items, slope) for seed in seeds[: runs // 3])
        print(f"{slope / 5:g} nats, {items} items:", dict(found), flush=True)
    for prompts, gain in [(32, 0.2), (32, 0.5)]:
        found = verdicts(real_text_study(seed, prompts, gain) for seed in seeds[: runs // 3])
        print(f"{gain:.0%} of {prompts} answers:", dict(found), flush=True)


def searched(seed, kind):
    """A chat model's verdict, through the search of eight layers. A real vector works at one of them."""
    real = {"slopes": {13: 20}, "spread": 1}
    worlds = {"junk": {}, "no damage": real, "twice the chat budget": real | {"damage": lambda *_: 0.2}}
    return ChatWorld(seed, **worlds[kind]).sweep().verdict


def print_searches(first_seed, runs):
    """Junk gets twice the runs, since its true rate lies nearest to the limit."""
    for kind, count in {"twice the chat budget": runs, "no damage": runs, "junk": 2 * runs}.items():
        found = (searched(seed, kind) for seed in range(first_seed, first_seed + count))
        counts = Counter(f"{verdict.verdict} ({verdict.reason})" for verdict in found)
        print(f"{kind}, searched:", dict(counts), flush=True)


if __name__ == "__main__":
    parts = {
        "verdicts": lambda: print_verdicts(first_seed=5000, runs=300),
        "searches": lambda: print_searches(first_seed=7000, runs=100),
        "gate": print_gate_and_coverage,
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
