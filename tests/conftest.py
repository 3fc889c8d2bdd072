import os
import sys
from pathlib import Path

import pytest

from steercurve.commands import main as cli

# The files, and the starts of tests' names, that `make test-quick` leaves out. Every package keeps some tests.
SLOW = (
    "analysis/test_comparison.py::test_batching_noise",
    "analysis/test_comparison.py::test_losing_a_quarter",
    "analysis/test_layers.py",
    "api/test_find.py::test_find_leaves",
    "api/test_steer.py",
    "data/test_ambiguous_files.py",
    "data/test_named_sets.py",
    "data/test_public_files.py",
    "data/test_readers.py",
    "directions/test_instruction.py",
    "engine/test_architectures.py",
    "engine/test_checkpoint.py",
    "engine/test_engine.py::test_fast_equals_plain",
    "formats/test_sweeping.py",
    "methods/test_anatomy.py",
    "methods/test_own_function.py",
    "methods/test_sweeps.py::test_a_method_takes_every_shortcut",
    "panels/test_distances.py",
    "panels/test_judged_sweeps.py::test_word_salad_is_judged",
    "panels/test_lm_eval.py",
    "reporting/test_figures.py",
    "reporting/test_page.py",
    "reporting/test_paper.py",
    "sweeps/test_cache.py::test_no_changed_byte",
    "sweeps/test_cluster.py",
    "sweeps/test_repeating.py",
    "sweeps/test_search.py",
    "sweeps/test_survival.py",
    "test_cli.py::test_init_writes",
    "test_docs.py",
    "test_simulations.py",
)


def pytest_itemcollected(item):
    if item.nodeid.removeprefix("tests/").startswith(SLOW):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def shared_data():
    """Other people's data sets, which are not part of this repository."""
    folder = os.environ.get("STEERCURVE_TEST_DATA")
    if not folder:
        pytest.skip("set STEERCURVE_TEST_DATA to the folder of third-party test data")
    return Path(folder)


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("STEERCURVE_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def local_datasets(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)


@pytest.fixture(scope="session")
def tiny_judge_folder(tmp_path_factory):
    import tiny_judge

    tiny_judge.save(folder := tmp_path_factory.mktemp("judge"))
    return folder


@pytest.fixture(autouse=True)
def tiny_default_judge(request, monkeypatch):
    """Only tests of real models download the real one."""
    if not request.node.get_closest_marker("real_model"):
        folder = request.getfixturevalue("tiny_judge_folder")
        monkeypatch.setattr("steercurve.panels.judges.from_spec.DEFAULT_JUDGE", str(folder))
        monkeypatch.setattr("steercurve.panels.judges.from_spec.DEFAULT_REVISION", None)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["steercurve", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return run
