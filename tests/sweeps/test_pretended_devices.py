"""Whole sweeps on one and on two pretended devices give what they give on the CPU."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from device_sweeps import sweep_everywhere
from pretended_devices import KIND


@pytest.mark.slow
@pytest.mark.self_check
def test_sweeps_on_devices_keep_their_shortcuts_and_equal_the_cpu_s(tmp_path):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        results = process.submit(sweep_everywhere, tmp_path).result()
    for name, (_, expected_values, expected_texts) in results["cpu"].items():
        for devices in ("one", "two"):
            manifest, values, texts = results[devices][name]
            assert (manifest.model.device, manifest.dropped_shortcuts) == (KIND, {}), (name, devices)
            assert values == pytest.approx(expected_values, rel=1e-3, abs=1e-3, nan_ok=True), (name, devices)
            assert texts == expected_texts, (name, devices)
