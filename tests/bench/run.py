"""Time steercurve against other tools: run.py PEER_PYTHON DATA [CASE...]. Exits 1 if their numbers differ."""

import json
import subprocess
import sys
import tempfile
import timeit
from functools import cache
from pathlib import Path

import cases
import numpy as np
import ours
import torch

TOLERANCE = 1e-3  # nats


def matrix_throughput():
    """The best rate, in operations a second, of either float32 back end on a large product of the model's shape."""
    inputs, weight = torch.randn(2048, cases.WIDTH), torch.randn(1536, cases.WIDTH)
    products = [lambda: inputs @ weight.T]
    if torch.backends.mkldnn.is_available():
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(inputs, weight, None, "none", [], ""))
    return 2 * inputs.numel() * len(weight) / min(min(timeit.repeat(run, number=5, repeat=8)) / 5 for run in products)


@cache
def run_peer(python, name, turn, data):
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "result.json"
        command = [python, Path(__file__).with_name("peers.py"), name, str(turn), data, result]
        done = subprocess.run(command, capture_output=True)
        if done.returncode:
            sys.exit(done.stderr.decode())
        return json.loads(result.read_text())


def main(python, data, *names):
    limit, agreed = matrix_throughput(), True
    print(f"{torch.get_num_threads()} threads, matrix products at up to {limit / 1e9:.0f} GFLOP/s")
    for name in names or cases.CASES:
        runs, peer = [], {"seconds": 0.0, "values": []}
        peers_case = name.removesuffix(" response")
        for turn in range(cases.TURNS):
            runs.append(ours.in_new_process(ours.run_case, name, data))
            peer = {key: peer[key] + part for key, part in run_peer(python, peers_case, turn, data).items()}
        seconds = [run["seconds"] for run in runs]
        own = runs[0] | {"seconds": np.mean(seconds)}
        if "salad" in own:
            same = sum(a == b for a, b in zip(own["values"], peer["values"], strict=True))
            agreement = f"{same} of {len(own['values'])} texts the same, deciles 1, 5, 9 of length {own['lengths']}, "
            bare = own["seconds"] - np.mean([run["salad"] for run in runs])
            agreement += f"{peer['seconds'] / bare:.1f}x without the check for word salad"
        elif peers_case != name:
            agreement = f"against its time for {peers_case}"
        else:
            difference = np.abs(np.subtract(own["values"], peer["values"])).max()
            agreement, agreed = f"largest difference {difference:.1e}", agreed and difference < TOLERANCE
        print(
            f"{name:<18} {peer['seconds'] / own['seconds']:5.1f}x "
            f"({own['seconds']:.1f} s, from {min(seconds):.1f} to {max(seconds):.1f}, "
            f"against {peer['seconds']:.1f} s), "
            f"{own['operations'] / 1e9:.0f} GFLOP at {own['operations'] / own['seconds'] / limit:.0%} of the limit, "
            f"{agreement}",
            flush=True,
        )
    sys.exit(0 if agreed else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
