"""Time steercurve against other tools: run.py PEER_PYTHON DATA [--full] [CASE...]. Exits 1 if their numbers differ.

A shared machine has slow spells of minutes. So that both sides meet them, they take turns: we run the whole case in
each turn, and the peer a part of its settings. Without --full there is one turn, in which the peer runs one setting.
Its time grows in step with the settings, and is scaled up.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import cases
import numpy as np
import ours
import torch
from turns import matrix_limit

FULL_TURNS = 3
# These read every answer again with the unsteered model, which `generate` has no counterpart of.
SALAD_CHECK = ["steercurve.sweeps.answerer.Answerer.find_likelihoods", "steercurve.engine.generation.Rescorer.rescore"]


def run_ours(name, data):
    with ours.timing(SALAD_CHECK) as spent:
        return ours.run_case(cases.CASES[name], data) | {"salad": sum(spent)}


@cache
def run_peer(python, name, numbers, data):
    """Under the settings with these numbers."""
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "result.json"
        command = [python, Path(__file__).with_name("peers.py"), name, data, result, *map(str, numbers)]
        done = subprocess.run(command, capture_output=True)
        if done.returncode:
            sys.exit(done.stderr.decode())
        return json.loads(result.read_text())


def compare(python, data, name, full, limit):
    """Print a line, and say whether both sides' numbers agree."""
    count, peers_case = len(cases.settings_of(cases.CASES[name])), name.removesuffix(" response")
    turns = np.array_split(range(count), FULL_TURNS) if full else [[count * 2 // 3]]
    runs, peers_runs = [], []
    for numbers in turns:
        runs.append(ours.in_new_process(run_ours, name, data))
        peers_runs.append(run_peer(python, peers_case, tuple(numbers), data))
    shared = np.concatenate(turns)
    times = [run["seconds"] for run in runs]
    seconds, theirs = np.mean(times), sum(run["seconds"] for run in peers_runs) * count / len(shared)

    agrees, note = True, f"against its time for {peers_case}"
    if peers_case == name:
        values = np.array(runs[0]["values"]).reshape(count, -1)[shared].ravel().tolist()
        agrees, note = ours.agreement(values, [value for run in peers_runs for value in run["values"]])
    if lengths := runs[0].get("lengths"):
        bare = seconds - np.mean([run["salad"] for run in runs])
        note += f", deciles 1, 5, 9 of length {lengths}, {theirs / bare:.1f}x without the check for word salad"
    print(
        f"{name:<18} {theirs / seconds:5.1f}x ({seconds:.1f} s, from {min(times):.1f} to {max(times):.1f}, "
        f"against {theirs:.1f} s by {len(shared)} of {count} settings), "
        f"{runs[0]['operations'] / seconds / limit:.0%} of the limit, {note}",
        flush=True,
    )
    return agrees


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("data")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--full", action="store_true")
    options = parser.parse_intermixed_args()
    limit = matrix_limit()
    print(f"{torch.get_num_threads()} threads, matrix products at up to {limit / 1e9:.0f} GFLOP/s")
    names = options.names or (cases.CASES if options.full else cases.MAIN_CASES)
    agreed = [compare(options.python, options.data, name, options.full, limit) for name in names]
    sys.exit(0 if all(agreed) else 1)
