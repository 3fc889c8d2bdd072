"""A real two-worker Ray, in a network namespace that has nothing but loopback."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

pytestmark = pytest.mark.slow
ISOLATED = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "isolated"]


@pytest.mark.long
@pytest.mark.parametrize("ray_is", ["started", "joined"])
def test_two_workers_give_one_process_s_results_even_when_one_is_killed(tmp_path, ray_is):
    pytest.importorskip("ray")
    if sys.platform != "linux" or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("Ray is only started in a network namespace, and none can be made here")
    paths = [str(Path(__file__).parents[1] / "support"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    environment |= {"HF_DATASETS_CACHE": str(tmp_path / "datasets"), "HF_DATASETS_OFFLINE": "1"}
    environment["RAY_worker_niceness"] = "0"  # Ray's workers give way to all else, and would starve on a busy machine

    command = [*ISOLATED, sys.executable, __file__, tmp_path, ray_is]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)

    assert done.returncode == 0, done.stderr
    alone, spread = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("alone", "spread"))
    pd.testing.assert_frame_equal(alone, spread, atol=1e-4, rtol=1e-4)
    killed = (tmp_path / "killed").read_text()
    workers = set((tmp_path / "workers").read_text().split())
    assert killed in workers
    assert len(workers) >= 2
    if ray_is == "started":
        assert (tmp_path / "driver").read_text().split() == ["1", "0"]


@contextmanager
def cluster_of_two_nodes():
    """The options that join it. Each node has one core, and gets one worker."""
    # On loopback, without usage reports.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        for _ in range(2):
            cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False)
        yield {"ray_address": cluster.address}
    finally:
        cluster.shutdown()


def lm_eval_entry(folder):
    rows = [{"q": f"Is {n} odd?", "options": ["yes", "no"], "gold": n % 2} for n in range(6)]
    (folder / "rows.json").write_text(json.dumps(rows))
    task = {
        "task": "odd",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / "rows.json")}},
    }
    task |= {"test_split": "test", "output_type": "multiple_choice", "doc_to_text": "q", "doc_to_choice": "options"}
    (folder / "tasks").mkdir()
    (folder / "tasks/odd.yaml").write_text(json.dumps(task | {"doc_to_target": "gold"}))
    return {"lm_eval": "odd", "include_path": str(folder / "tasks")}


class NotingArrival:
    """Adds a character to a file whenever it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __setstate__(self, state):
        vars(self).update(state)
        with self.path.open("a") as log:
            log.write("x")


def workers_beside_a_driver_on_their_gpu(folder, spec, options):
    """Whether the results are the same, and how many workers got the model. On a CPU, every worker's GPU is None."""
    import steercurve

    before = len((folder / "arrivals").read_text())
    spec = spec | {"layers": [1], "alphas": [0.1], "alpha_unit": "residual", "target": [], "controls": {}}
    spec["capability"] = spec["capability"][:1]
    with mock.patch("steercurve.sweeps.cluster.driver_gpus", lambda _: {None}):
        items = steercurve.sweep(spec, workers=1, **options).items
    is_same = items.equals(steercurve.sweep(spec, **options).items)
    return f"{is_same:d} {len((folder / 'arrivals').read_text()) - before}"


def sweep_alone_and_spread(folder, ray_is):
    import steercurve
    import tiny
    import tiny_judge

    tiny_judge.save(folder / "judge")
    driver = os.getpid()

    def die_once_in_mid_shard(module, inputs):
        if os.getpid() == driver or inputs[0].numel() <= 3:  # a worker first finds the blocks with three tokens
            return
        with (folder / "workers").open("a") as log:
            print(os.getpid(), file=log)
        try:
            with (folder / "killed").open("x") as mark:
                mark.write(str(os.getpid()))
        except FileExistsError:
            return
        os.kill(os.getpid(), signal.SIGKILL)

    spec = {
        "vector": {"behaviour": "caution", "limit": 8},
        "layers": "auto",
        "alphas": "auto",
        "judge": str(folder / "judge"),
        "target": [{"use": "caution", "limit": 12, "max_new_tokens": 4}],
        "capability": [{"use": "prose", "window": 32, "max_tokens": 128}],
        "probes": [],
        "controls": {"random": 1},
    }
    if ray_is == "started":
        spec["capability"].append(lm_eval_entry(folder))
    model = tiny.model()
    model.passenger = NotingArrival(folder / "arrivals")
    model.get_input_embeddings().register_forward_pre_hook(die_once_in_mid_shard)
    options = {"model": model, "tokenizer": tiny.tokenizer(), "cache": False, "quiet": True, "batch_tokens": 256}
    steercurve.sweep(spec, **options).items.to_parquet(folder / "alone.parquet")
    with cluster_of_two_nodes() if ray_is == "joined" else nullcontext({"workers": 2}) as spreading:
        steercurve.sweep(spec, **spreading, **options).items.to_parquet(folder / "spread.parquet")
        if ray_is == "started":
            (folder / "driver").write_text(workers_beside_a_driver_on_their_gpu(folder, spec, options))


if __name__ == "__main__":
    sweep_alone_and_spread(Path(sys.argv[1]), sys.argv[2])
