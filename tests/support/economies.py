"""Work that takes most of a tiny sweep's time, and is left out of each test that has no marker to ask for it."""

import inspect

import pytest
import torch
from matplotlib.figure import Figure

from steercurve.directions import nuisance
from steercurve.engine import onednn
from steercurve.reporting import outputs
from steercurve.sweeps import answerer


@pytest.fixture(autouse=True)
def blank_figures(request, monkeypatch):
    """A run folder still gets all its files."""
    if not request.node.get_closest_marker("figures"):
        for name in vars(outputs):
            if name.endswith("_figure"):
                monkeypatch.setattr(outputs, name, lambda *_, **__: Figure(figsize=(0.1, 0.1)))


@pytest.fixture(autouse=True)
def trusted_shortcuts(request, monkeypatch):
    """A sweep of a float32 Llama takes its shortcuts unchecked, so a wrong one fails the test and isn't dropped."""
    if request.node.get_closest_marker("self_check") or request.path.parent.name == "engine":
        return
    assert "dropped_shortcuts" not in inspect.getsource(request.function), "mark this test `self_check`"
    check = answerer.drop_wrong_shortcuts

    def check_other_models(engine, *trial):
        is_usual = engine.model.config.model_type == "llama" and engine.model.dtype == torch.float32
        return {} if is_usual else check(engine, *trial)

    monkeypatch.setattr(answerer, "drop_wrong_shortcuts", check_other_models)
    if not request.node.get_closest_marker("real_model"):  # oneDNN compiles a kernel for each new shape
        monkeypatch.setattr(onednn, "applies_to", lambda model: False)


@pytest.fixture(scope="session")
def first_neutral_pairs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("neutral")
    for path in nuisance.NEUTRAL.glob("*.jsonl"):
        (folder / path.name).write_bytes(path.read_bytes().splitlines(keepends=True)[0])
    return folder


@pytest.fixture(autouse=True)
def few_neutral_pairs(request, monkeypatch, first_neutral_pairs):
    """Every extraction reads them, and to a tiny tokenizer they are thousands of tokens."""
    if not request.node.get_closest_marker("nuisances"):
        monkeypatch.setattr(nuisance, "NEUTRAL", first_neutral_pairs)
