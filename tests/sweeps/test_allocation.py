"""What workers reserve on a busy cluster, with Ray mocked."""

import sys
from unittest.mock import MagicMock

import pytest

from steercurve.core.errors import RunError
from steercurve.sweeps import cluster


def reserved(monkeypatch, free, device, workers=None):
    """The number of workers, and each one's cores and GPUs, on two nodes of eight cores and two GPUs."""
    ray, checkpoint = MagicMock(), MagicMock()
    ray.exceptions.RayError = LookupError
    ray.nodes.return_value = [{"Alive": True, "Resources": {"CPU": 8, "GPU": 2}}] * 2
    ray.available_resources.return_value = free
    ray.get.side_effect = list
    checkpoint.model.device.type = device
    monkeypatch.setitem(sys.modules, "ray", ray)
    with cluster.ray_executor(checkpoint, MagicMock(), workers, "mock"):
        share = ray.remote.call_args.kwargs
        return ray.remote.return_value.return_value.remote.call_count, share["num_cpus"], share.get("num_gpus")


@pytest.mark.parametrize(
    ("free", "device", "expected"),
    [
        ({"CPU": 16, "GPU": 1}, "cuda", (1, 0, 1)),
        ({"CPU": 16}, "cpu", (2, 8, None)),
        ({"CPU": 13}, "cpu", (2, 5, None)),
        ({"CPU": 1}, "cpu", (1, 1, None)),
    ],
)
def test_workers_reserve_only_what_is_free(monkeypatch, free, device, expected):
    assert reserved(monkeypatch, free, device) == expected


@pytest.mark.parametrize(
    ("free", "device", "workers", "words"),
    [
        ({"CPU": 16}, "cuda", None, "0 of Ray's 4 are free; wait"),
        ({"GPU": 1}, "cuda", 2, "1 of Ray's 4 are free; lower --workers"),
        ({}, "cpu", None, "none of Ray's 16 cores is free"),
    ],
)
def test_a_cluster_that_is_taken_is_said_to_be(monkeypatch, free, device, workers, words):
    with pytest.raises(RunError, match=words):
        reserved(monkeypatch, free, device, workers)
