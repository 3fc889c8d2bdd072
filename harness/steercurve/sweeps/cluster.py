"""Spreading shards over Ray actors, each of which holds the model."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import torch

from steercurve.core.errors import InputError, RunError
from steercurve.core.requests import Response
from steercurve.engine.batching import Tuning
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.engine import Engine
from steercurve.sweeps.shards import Executor, Shard

AnswerShard = Callable[[Shard], list[list[Response]]]  # on one actor, or on the driver
RESTARTS = 3  # of a worker that dies; its shard is then done again


def require_ray() -> None:
    if find_spec("ray") is None:
        raise InputError("--workers and --ray-address need Ray; install steercurve's 'ray' extra")


class Worker:
    def __init__(self, fetch: Callable[[], Checkpoint], weights: str, tuning: Tuning, threads: int) -> None:
        torch.set_num_threads(threads)
        self._fetch, self._weights, self._tuning = fetch, weights, tuning

    def gpu(self) -> str | None:
        return _uuid(torch.device("cuda")) if torch.cuda.is_available() else None

    def answer(self, shard: Shard) -> list[list[Response]]:
        return self._engine.answer(shard.requests, shard.interventions)

    @cached_property
    def _engine(self) -> Engine:
        """Made with the first shard, so a worker that gets none only reserves its GPU."""
        model = self._fetch().model
        if model.fingerprint() != self._weights:
            raise RunError("a worker loaded other weights than the driver; pin model.revision, or share the folder")
        return Engine(model, self._tuning.batch_tokens, self._tuning.shortcuts)


@contextmanager
def ray_executor(
    checkpoint: Checkpoint, engine: Engine, workers: int | None, address: str | None
) -> Iterator[Executor]:
    """Without an address, and unless the caller has joined a cluster, Ray is started here for this machine alone."""
    # Ray reads these as it is imported and started: no usage reports, and a local Ray listens on loopback only.
    private = {"RAY_USAGE_STATS_ENABLED": "0"} | ({} if address else {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"})
    with patch.dict(os.environ, private):
        import ray

        is_ours = not ray.is_initialized()
        if is_ours:
            local = {"_node_ip_address": "127.0.0.1", "include_dashboard": False} if address is None else {}
            ray.init(address or "local", logging_level="error", log_to_driver=False, **local)
    actors, threads = [], None
    try:
        free = ray.cluster_resources() if is_ours and address is None else ray.available_resources()
        count, share = _allocation(ray.nodes(), free, workers, on_gpu=checkpoint.model.device.type == "cuda")
        remote = ray.remote(max_restarts=RESTARTS, max_task_retries=RESTARTS, **share)(Worker)
        fetch = partial(_fetch, ray.put(checkpoint.unloaded()))
        sent = fetch, checkpoint.model.fingerprint(), engine.tuning, max(1, share["num_cpus"])
        actors = [remote.remote(*sent) for _ in range(count)]
        # The driver holds the model already, so it does the work of the workers on its GPUs.
        own = driver_gpus(checkpoint)
        gpus = ray.get([actor.gpu.remote() for actor in actors])
        slots: list[AnswerShard] = [
            partial(lambda actor, shard: ray.get(actor.answer.remote(shard)), actor)
            for actor, gpu in zip(actors, gpus, strict=True)
            if gpu not in own
        ]
        if len(slots) < len(actors):
            slots.append(lambda shard: engine.answer(shard.requests, shard.interventions))
        threads = ThreadPoolExecutor(len(slots))
        yield partial(_spread, threads, slots)
    except ray.exceptions.RayError as error:
        raise RunError(f"a Ray worker failed: {str(error).strip().splitlines()[-1]}") from error
    finally:
        for actor in actors:
            ray.kill(actor)
        if threads:
            threads.shutdown()
        if is_ours:
            ray.shutdown()


def _fetch(reference: Any) -> Any:
    import ray

    return ray.get(reference)


def driver_gpus(checkpoint: Checkpoint) -> set[str]:
    return set(map(_uuid, {weight.device for weight in checkpoint.model.module.parameters() if weight.is_cuda}))


def _uuid(device: torch.device) -> str:
    """Unlike its number, this is the same in every process."""
    return str(torch.cuda.get_device_properties(device).uuid)


def _spread(
    threads: ThreadPoolExecutor, slots: Sequence[AnswerShard], shards: Sequence[Shard]
) -> Iterator[tuple[Shard, list[list[Response]]]]:
    waiting, idle = sorted(shards, key=lambda shard: shard.cost), list(slots)
    running: dict[Future[list[list[Response]]], tuple[AnswerShard, Shard]] = {}
    while waiting or running:
        while waiting and idle:
            slot, shard = idle.pop(), waiting.pop()  # the costliest first
            running[threads.submit(slot, shard)] = slot, shard
        done = next(as_completed(running))
        slot, shard = running.pop(done)
        idle.append(slot)
        yield shard, done.result()


def _allocation(
    nodes: list[dict[str, Any]], free: dict[str, float], workers: int | None, on_gpu: bool
) -> tuple[int, dict[str, int]]:
    """How many workers, by default one for each free GPU or else each node, and what each of them reserves.

    Ray makes a worker wait for what it reserves, without limit, so that must be free now.
    """
    resources = [node["Resources"] for node in nodes if node["Alive"]]
    if on_gpu:
        gpus = int(sum(node.get("GPU", 0) for node in resources))
        idle = int(free.get("GPU", 0))
        if gpus < (workers or 1):
            remedy = "lower --workers" if gpus else "join a cluster that has some, or set model.device to cpu"
            raise InputError(f"each worker needs a GPU, and Ray has {gpus}; {remedy}")
        if idle < (workers or 1):
            remedy = "lower --workers, or wait" if idle else "wait"
            raise RunError(f"each worker needs a GPU, and {idle} of Ray's {gpus} are free; {remedy} for its other jobs")
        return workers or idle, {"num_cpus": 0, "num_gpus": 1}
    cores = [int(node["CPU"]) for node in resources if node.get("CPU")]
    idle = int(free.get("CPU", 0))
    if cores and not idle:
        raise RunError(f"none of Ray's {sum(cores)} cores is free; wait for its other jobs")
    count = workers or max(1, min(len(cores), idle))
    # Ray doesn't say on which nodes the taken cores are, so allow for all of them on any.
    sure = [max(0, node - (sum(cores) - idle)) for node in cores]
    fitting = (share for share in range(max(sure, default=0), 1, -1) if sum(node // share for node in sure) >= count)
    return count, {"num_cpus": next(fitting, int(idle >= count))}
