"""Each shortcut's own share: how much longer a case takes without it. shortcuts.py DATA [SHORTCUT...]

The two runs go side by side on a core each, so that a shared machine's slow spells meet both. A shortcut has paid
once one case shows it, and the cases are tried only until then.
"""

import multiprocessing
import sys

import ours
import torch

from steercurve.engine.batching import SHORTCUTS
from steercurve.sweeps import answerer

PAYS, CLEARLY = 1.05, 1.5
GENERATION_ONLY = ("kv_cache", "batch_generation", "pages", "reread")


def seconds(name, data, without):
    torch.set_num_threads(1)
    answerer.SHORTCUTS = [one for one in SHORTCUTS if one != without]
    return ours.run_case(name, data)["seconds"]


def ratio(name, data, shortcut):
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        usual, without = (pool.apply_async(seconds, (name, data, left_out)) for left_out in (None, shortcut))
        without.wait((CLEARLY - 1) * usual.get())
        return without.get() / usual.get() if without.ready() else None


if __name__ == "__main__":
    for shortcut in sys.argv[2:] or SHORTCUTS:
        for name in (
            ["even", "four-shot", "uneven"] if shortcut in GENERATION_ONLY else ["layers", "response", "all", "even"]
        ):
            found = ratio(name, sys.argv[1], shortcut)
            shown = f"{found:.2f}" if found else f"over {CLEARLY}"
            print(f"{shortcut:<17} {name:<10} {shown} times as long without it", flush=True)
            if found is None or found > PAYS:
                break
