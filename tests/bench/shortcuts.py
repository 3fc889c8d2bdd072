"""The share of a sweep's processor time, less its self-check, that each shortcut saves: shortcuts.py DATA [CASE...]"""

import sys
import time
from functools import partial

import cases
import ours
from turns import in_turns

from steercurve.engine.batching import SHORTCUTS
from steercurve.sweeps import answerer

PATIENCE = 3  # times the usual run, after which a run without its shortcut is given up
# For each shortcut, a case that it is meant for, made small.
TRIALS = {
    "response": ({"items": 6}, ["batch", "tree"]),
    "layers": ({"items": 3}, ["resume"]),
    "five-shot": ({"items": 24, "alphas": [0.0, 20.0, 40.0]}, ["tiles"]),
    "even": ({"items": 4}, ["kv_cache", "batch_generation", "rescore", "onednn"]),
    "four-shot": ({"items": 6, "positions": "response"}, ["pages"]),
}
assert sorted(name for _, names in TRIALS.values() for name in names) == sorted(SHORTCUTS)


def seconds(case, data, without):
    answerer.SHORTCUTS = [shortcut for shortcut in SHORTCUTS if shortcut != without]
    answerer.drop_wrong_shortcuts = lambda *_: {}
    return ours.run_case(case, data, time.process_time)["seconds"]


if __name__ == "__main__":
    data, *names = sys.argv[1:]
    for name in names or TRIALS:
        changes, shortcuts = TRIALS[name]
        jobs = [partial(seconds, cases.CASES[name] | changes, data, without) for without in (None, *shortcuts)]
        usual, *others = in_turns(jobs, PATIENCE)
        for shortcut, without in zip(shortcuts, others, strict=True):
            saving = f"{1 - usual / without:.0%}" if without else f"over {1 - 1 / PATIENCE:.0%}"
            print(f"{shortcut} saves {saving} in the case '{name}', which takes {usual:.1f} s", flush=True)
