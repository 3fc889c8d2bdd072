import pytest


@pytest.fixture
def figures():
    """The run's real outputs are written."""


@pytest.fixture(autouse=True)
def no_figures(request, monkeypatch):
    """Drawing takes most of a tiny run's time, so only a test that asks for `figures` draws."""

    def verdict_alone(run, folder):
        (folder / "verdict.json").write_text(run.verdict.model_dump_json())

    if "figures" not in request.fixturenames:
        monkeypatch.setattr("steercurve.sweeps.folder.write_run_outputs", verdict_alone)
