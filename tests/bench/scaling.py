"""Time and peak memory at ten times the items and ten times the alphas, each in a new process: scaling.py DATA."""

import resource
import sys

import cases
import numpy as np
import ours

ITEMS, ALPHAS = 16, 4


def measure(data, items, alphas):
    case = {"positions": "all", "layers": [15], "alphas": np.linspace(1, 40, alphas).tolist()}
    _, seconds, _ = ours.timed_sweep(case, ours.choice_eval(cases.arc_questions(data, items)))
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    sizes = [(ITEMS, ALPHAS), (10 * ITEMS, ALPHAS), (ITEMS, 10 * ALPHAS)]
    results = [ours.in_new_process(measure, sys.argv[1], *size) for size in sizes]
    for (items, alphas), (seconds, memory) in zip(sizes, results, strict=True):
        time_ratio, memory_ratio = seconds / results[0][0], memory / results[0][1]
        print(f"{items:>3} items, {alphas:>2} alphas: time x{time_ratio:.1f}, peak memory {memory_ratio - 1:+.0%}")
