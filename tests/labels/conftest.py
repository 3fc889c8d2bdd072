import pytest


@pytest.fixture(autouse=True)
def no_figures(request, monkeypatch):
    """Drawing takes most of a tiny run's time, so only the tests marked `slow` draw."""

    def verdict_alone(run, folder):
        (folder / "verdict.json").write_text(run.verdict.model_dump_json())

    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr("steercurve.sweeps.folder.write_run_outputs", verdict_alone)
