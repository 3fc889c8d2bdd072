import gc
import os
import sys
import warnings
from pathlib import Path

import pytest
import torch

from steercurve.commands import main as cli

pytest_plugins = ["economies"]
# Handing a tiny tokenizer's or model's work to other threads takes longer than the work.
os.environ.update(TOKENIZERS_PARALLELISM="false", HF_DEACTIVATE_ASYNC_LOAD="1")
gc.set_threshold(50_000)  # by default, collecting among torch's and transformers' objects takes seconds


def pytest_collection_finish():
    gc.freeze()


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
def no_certificates(tmp_path_factory, monkeypatch):
    """Each new HTTP client would otherwise spend a tenth of a second on reading the system's."""
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path_factory.mktemp("certificates")))


@pytest.fixture
def forkable():
    """A child can't use the thread pool of the process that it was forked from."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", ".*fork.*", DeprecationWarning)  # pytest undoes this after each test
    yield
    torch.set_num_threads(threads)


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
