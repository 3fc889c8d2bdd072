"""The share of a sweep's time that each shortcut saves: shortcuts.py DATA [SHORTCUT...]

The runs with and without it go side by side on a core each, so that a shared machine's slow spells meet both.
"""

import multiprocessing
import sys
import time

import ours
import torch

from steercurve.engine.batching import SHORTCUTS
from steercurve.sweeps import answerer

PATIENCE = 4  # times the usual run, after which the run without the shortcut is given up
CASE_OF = {
    "batch": "response",
    "kv_cache": "even",
    "batch_generation": "even",
    "resume": "layers",
    "tree": "response",
    "tiles": "five-shot",
    "pages": "four-shot",
    "rescore": "uneven",
    "onednn": "all",
}


def seconds(case, data, without):
    torch.set_num_threads(1)
    answerer.SHORTCUTS = [shortcut for shortcut in SHORTCUTS if shortcut != without]
    ours.CLOCK = time.process_time
    return ours.run_case(case, data)["seconds"]


def saving(case, data, shortcut):
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        started = time.monotonic()
        usual, without = (pool.apply_async(seconds, (case, data, left_out)) for left_out in (None, shortcut))
        usual.wait()
        without.wait((PATIENCE - 1) * (time.monotonic() - started))
        return f"{1 - usual.get() / without.get():.0%}" if without.ready() else f"over {1 - 1 / PATIENCE:.0%}"


if __name__ == "__main__":
    for shortcut in sys.argv[2:] or SHORTCUTS:
        case = CASE_OF[shortcut]
        print(f"{shortcut} saves {saving(case, sys.argv[1], shortcut)} in the case '{case}'", flush=True)
