import os
from pathlib import Path

import pytest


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
