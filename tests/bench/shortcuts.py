"""Each shortcut's own share: how much longer a case takes without it. shortcuts.py DATA [SHORTCUT...]

A shortcut has paid once one case shows it, so the cases are tried only until then.
"""

import math
import signal
import sys
import time
from unittest.mock import patch

import ours

from steercurve.engine.batching import SHORTCUTS
from steercurve.sweeps import answering

PAYS, CLEARLY, REPEATS = 1.05, 1.5, 3
GENERATION_ONLY = ("kv_cache", "batch_generation", "twins")


class TooLong(BaseException):
    pass


def give_up(*_):
    raise TooLong


def seconds(name, data, model, without=None, limit=0):
    signal.setitimer(signal.ITIMER_REAL, limit)
    started = time.perf_counter()
    try:
        with patch.object(answering, "SHORTCUTS", [one for one in SHORTCUTS if one != without]):
            ours.run_case(name, data, model)
    except TooLong:
        return math.inf
    signal.setitimer(signal.ITIMER_REAL, 0)
    return time.perf_counter() - started


def main(data, *shortcuts):
    signal.signal(signal.SIGALRM, give_up)
    model, usual = ours.loaded(), {}
    for shortcut in shortcuts or SHORTCUTS:
        for name in ["generation"] if shortcut in GENERATION_ONLY else ["layers", "response", "all", "generation"]:
            if name not in usual:
                usual[name] = min(seconds(name, data, model) for _ in range(REPEATS))
            ratios = []  # the machine only ever adds time, so the least of each is compared
            while len(ratios) < REPEATS and (not ratios or PAYS < min(ratios) < math.inf):
                ratios.append(seconds(name, data, model, shortcut, CLEARLY * usual[name]) / usual[name])
            ratio = f"{min(ratios):.2f}" if min(ratios) < math.inf else f"over {CLEARLY}"
            print(f"{shortcut:<17} {name:<10} {ratio} times as long without it ({usual[name]:.1f} s with)", flush=True)
            if min(ratios) > PAYS:
                break


if __name__ == "__main__":
    main(*sys.argv[1:])
