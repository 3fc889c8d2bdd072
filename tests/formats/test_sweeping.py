"""Vector files through a whole sweep of a tiny model."""

import json

import numpy as np
import pytest
import torch

import steercurve
import tiny
from steercurve.formats.read import read_vector
from vector_files import BLOCK, FORMAT_OF, needed_format, save_all

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(tmp_path):
    rows = [{"prompt": f"The {thing} was", "positive": " good", "negative": " bad"} for thing in ("tea", "rain", "day")]
    (tmp_path / "items.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return save_all(tmp_path, np.random.default_rng(0).normal(size=tiny.WIDTH))


def sweep(folder, name, **changes):
    spec = {
        "model": str(folder / "model"),
        "vector": {"file": str(folder / name), "format": needed_format(name)},
        "layers": [BLOCK],
        "alphas": [1.0],
        "alpha_unit": "raw",
        "target": [{"name": "taste", "kind": "contrast", "data": str(folder / "items.jsonl")}],
        "capability": [],
        "probes": [],
        "controls": {},
    }
    return steercurve.sweep(spec | changes, cache=False)


def scores(run, alpha=1.0):
    return run.items.value[(run.items.alpha == alpha) & (run.items.metric == "logit_diff")].tolist()


def test_one_vector_saved_in_each_format_gives_identical_scores(folder):
    tiny.save(folder / "model")
    own = sweep(folder, "own.safetensors")
    assert np.abs(np.subtract(scores(own), scores(own, alpha=0))).min() > 0.01
    assert {name: scores(sweep(folder, name, positions="all")) for name in FORMAT_OF} == dict.fromkeys(
        FORMAT_OF, scores(own)
    )


@pytest.mark.parametrize(
    "name", ["vec_layer_2_Toy-1b.pt", "persona.pt", "aisteer.svec", "aisteer-cast.svec", "ibm.svec"]
)
def test_a_file_is_added_where_its_own_tool_adds_it_and_the_sweep_says_where(folder, name, capsys):
    tiny.save(folder / "model")
    positions = "all" if name in ("aisteer-cast.svec", "ibm.svec") else "response"
    run = sweep(folder, name)
    assert run.manifest.positions == positions
    assert f"positions: {positions}" in " ".join(capsys.readouterr().err.split())
    assert scores(run) == scores(sweep(folder, "own.safetensors", positions=positions))


def test_a_weight_edit_along_a_file_for_the_response_acts_everywhere(folder):
    tiny.save(folder / "model")
    assert sweep(folder, "persona.pt", method="weights", alpha_unit=None).manifest.positions == "all"


@pytest.mark.parametrize("architecture", ["gpt2", "opt", "gemma3-multimodal"])
def test_an_export_scores_as_its_run_did_and_names_a_module_that_lm_eval_finds(folder, architecture):
    tiny.save(folder / "model", architecture)
    run = sweep(folder, "bare.npy", layers=[[1, 2]], alphas=[-0.3], alpha_unit="residual")
    for to, name in [("gguf", "control.gguf"), ("lm-eval", "harness.pt")]:
        steercurve.convert(run, to, folder / name, alpha=-0.3, overwrite=True)
        assert scores(sweep(folder, name, layers=[[1, 2]])) == pytest.approx(scores(run, alpha=-0.3), abs=1e-4)
    blocks = tiny.model(architecture).base_model.get_submodule(read_vector(folder / "harness.pt").hook_path)
    assert isinstance(blocks, torch.nn.ModuleList) and len(blocks) == tiny.DEPTH
