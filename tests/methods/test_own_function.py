"""A user's own method, the two built-in ones of the same kind, and a vector that Python passes."""

import os
import shutil
import sys
import types
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import steercurve
import tiny
from method_cases import UNIT, fitted, inputs_of, spec, unit_file
from steercurve import InputError, SteeringVector, steer
from steercurve.core.errors import RunError
from steercurve.engine.user_function import UserFunction
from steercurve.sweeps.folder import RunFolder
from tiny_study import ALL_PANELS, VECTOR, Study, scores

pytestmark = pytest.mark.slow
ADDS = "def edit(hidden, direction, push):\n    hidden += push * direction\n    return hidden\n"
MINE = {"function": "mine.py:edit"}


@pytest.mark.self_check
def test_a_function_in_a_file_gets_all_that_addition_gets_and_shares_only_unsteered_scores(tmp_path, monkeypatch):
    study, changes = Study(tmp_path), {"controls": {"random": 2}, **ALL_PANELS}
    (tmp_path / "mine.py").write_text(ADDS)
    own, built_in = study.sweep({"out": tmp_path / "run"}, method=MINE, **changes), study.sweep(**changes)
    assert own.items.value.tolist() == pytest.approx(built_in.items.value.tolist(), abs=1e-3, rel=1e-3)
    assert own.items.push.equals(built_in.items.push) and own.verdict.reason == built_in.verdict.reason
    assert "tree" in own.manifest.shortcuts and not own.manifest.dropped_shortcuts
    repeated, unsteered = study.sweep(method=MINE, **changes).manifest, built_in.manifest.reused
    assert (repeated.reused, repeated.inputs) == (unsteered, own.manifest.inputs) and unsteered

    monkeypatch.chdir(tmp_path)
    with steer(tiny.model(), "run", alpha=1, function="mine.py:edit"):
        (tmp_path / "mine.py").write_text(ADDS.replace("+=", "-="))
    again = study.sweep(method=MINE, **changes)
    assert again.manifest.computed > 0
    opposite = scores(study.sweep(alphas=[-2.0]), "logit_diff", alpha=-2)
    assert scores(again, "logit_diff", alpha=2, condition="vector") == pytest.approx(opposite, abs=1e-3)
    with pytest.raises(InputError, match="isn't run unasked; pass function="), steer(tiny.model(), "run", alpha=1):
        pass


def test_a_function_in_a_file_is_keyed_on_the_data_that_its_file_loads(tmp_path):
    loading = f"import numpy\nFACTOR = float(numpy.load({str(tmp_path / 'factor.npy')!r}))\n"
    (tmp_path / "mine.py").write_text(loading + ADDS.replace("push * ", "FACTOR * push * "))
    study, runs = Study(tmp_path), []
    for factor in (1, 2):
        np.save(tmp_path / "factor.npy", factor)
        runs.append(study.sweep(method=MINE, alphas=[1, 2]))
    assert scores(runs[1], "logit_diff", alpha=1) == pytest.approx(scores(runs[0], "logit_diff", alpha=2), abs=1e-3)


def method_file(factor, imports="", inside="pass"):
    body = f"    {inside}\n    return hidden + {factor} * push * direction\n"
    return f"{imports}\ndef edit(hidden, direction, push):\n{body}"


# Each has a factor, which stands in some file as FACTOR.
WITH_HELPERS = {
    "class": {
        "mine.py": method_file("Config.scale", "from helper import Config"),
        "helper.py": "class Config:\n    scale = FACTOR",
    },
    "import-inside": {"mine.py": method_file("helper.scale", inside="import helper"), "helper.py": "scale = FACTOR"},
    "helper's-helper": {
        "mine.py": method_file("helper.scale()", "import helper"),
        "helper.py": "import deeper.values\ndef scale(): return deeper.values.scale",
        "deeper/values.py": "scale = FACTOR",
    },
    "method": {
        "mine.py": method_file("CONFIG.scale()", "from helper import Config\nCONFIG = Config()"),
        "helper/__init__.py": "from .config import Config",
        "helper/config.py": "class Config:\n    def scale(self): return FACTOR",
    },
    "file": {
        "mine.py": method_file("float(Path(__file__).with_name('scale.txt').read_text())", "from pathlib import Path"),
        "scale.txt": "FACTOR",
    },
}


def write_files(folder, files, factor):
    """All at one time, as edits within a second are to Python's cache of bytecode."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.replace("FACTOR", str(factor)))
        os.utime(folder / name, (1e9, 1e9))


@pytest.mark.parametrize("files", WITH_HELPERS.values(), ids=WITH_HELPERS)
def test_an_edit_to_anything_that_the_function_reads_is_seen_by_the_next_sweep(tmp_path, monkeypatch, files):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    study, runs = Study(tmp_path), []
    for factor in (1, 2):
        write_files(tmp_path, files, factor)
        runs.append(study.sweep(method=MINE, alphas=[1, 2]))
    assert scores(runs[1], "logit_diff", alpha=1) == pytest.approx(scores(runs[0], "logit_diff", alpha=2), abs=1e-3)
    assert runs[0].manifest.method_fingerprint != runs[1].manifest.method_fingerprint
    assert runs[0].manifest.inputs != runs[1].manifest.inputs


def loaded_edit(folder, files, factor):
    write_files(folder, files, factor)
    return UserFunction("mine.py:edit", folder, "method.function")


@pytest.mark.parametrize("files", WITH_HELPERS.values(), ids=WITH_HELPERS)
def test_helpers_of_one_name_are_kept_apart_and_out_of_the_callers_way(tmp_path, monkeypatch, files):
    callers = types.ModuleType("helper")
    monkeypatch.setitem(sys.modules, "helper", callers)
    first, second = (loaded_edit(tmp_path / str(factor), files, factor) for factor in (1, 2))
    assert [function(0, 1, 1) for function in (first, second, first)] == [1, 2, 1]
    assert sys.modules["helper"] is callers and "deeper" not in sys.modules


def test_a_module_elsewhere_on_the_path_is_read_afresh_and_a_library_is_not(tmp_path, monkeypatch):
    files = {"common/own_values.py": "scale = FACTOR", "json.py": "raise SystemExit"}
    files["mine.py"] = method_file("own_values.scale", "import json, own_values")
    monkeypatch.syspath_prepend(tmp_path / "common")
    assert [loaded_edit(tmp_path, files, factor)(0, 1, 1) for factor in (1, 2)] == [1, 2]


@pytest.mark.parametrize("name", ["class", "import-inside", "helper's-helper", "method"])
def test_a_function_is_sent_to_a_worker_with_its_helpers(tmp_path, name):
    pickler = pytest.importorskip("ray.cloudpickle")
    function = loaded_edit(tmp_path / "driver", WITH_HELPERS[name], 3)
    assert function(0, 1, 1) == 3
    sent = pickler.dumps(function)
    shutil.rmtree(tmp_path / "driver")
    assert pickler.loads(sent)(0, 1, 1) == 3


@pytest.mark.parametrize(("factor", "reused"), [(1, 9), (2, 3)], ids=["unchanged", "edited"])
def test_an_unfinished_sweep_resumes_only_with_the_same_function(tmp_path, monkeypatch, factor, reused):
    study, options = Study(tmp_path), {"out": tmp_path / "run"}
    write_files(tmp_path, WITH_HELPERS["file"], 1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "publish", Mock(side_effect=KeyboardInterrupt))
        study.sweep(options, method=MINE)
    write_files(tmp_path, WITH_HELPERS["file"], factor)
    assert study.sweep(options, method=MINE).manifest.reused == reused


@pytest.mark.parametrize(
    "inside",
    [
        "hidden[:, 1:] += push * direction",
        "hidden[:, -1] += push * direction",
        "hidden[:, :100] += push * direction",
        "hidden[0] += push * direction",
        "hidden += push * direction * hidden.norm(dim=-1).mean()",
        "hidden += push * torch.randn_like(hidden)",
    ],
)
def test_a_function_that_treats_positions_together_is_refused(tmp_path, inside):
    (tmp_path / "mine.py").write_text(method_file(0, "import torch", inside))
    with pytest.raises(InputError, match="each position on its own"):
        Study(tmp_path).sweep(method=MINE)


def test_a_function_with_a_gate_and_a_matrix_of_the_models_width_is_accepted(tmp_path):
    matrix = torch.randn(tiny.WIDTH, tiny.WIDTH, generator=torch.Generator().manual_seed(0))

    def gated(hidden, direction, push):
        return hidden + push * (hidden @ direction > 0)[..., None] * torch.tanh(hidden @ matrix)

    run = Study(tmp_path).sweep(method=gated)
    assert scores(run, "logit_diff", alpha=2) != pytest.approx(scores(run, "logit_diff", alpha=0), abs=0.01)


def test_a_python_function_is_keyed_on_what_it_closes_over_and_can_be_deployed(tmp_path):
    def scaled(factor):
        return lambda hidden, direction, push: hidden + factor * push * direction

    study, model, tokens = Study(tmp_path), tiny.model(), torch.tensor([[5, 6, 7]])
    once, twice = (study.sweep(method=scaled(factor), alphas=[1, 2]) for factor in (1, 2))
    assert scores(twice, "logit_diff", alpha=1) == pytest.approx(scores(once, "logit_diff", alpha=2), abs=1e-3)
    with steer(model, twice, alpha=1):
        logits = model(tokens).logits
    with steer(model, VECTOR, layer=1, alpha=2, alpha_unit="raw"):
        assert torch.allclose(model(tokens).logits, logits, atol=1e-4)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        ("absent.py:edit", InputError, "can't be loaded"),
        (lambda hidden, direction, push: None, InputError, "returned NoneType"),
        (lambda hidden, direction, push: push * direction, InputError, r"returned \[32\]"),
        (lambda hidden, direction: hidden, RunError, "method.function '<lambda>' failed .TypeError"),
    ],
)
def test_a_function_that_does_not_fit_is_named(tmp_path, function, error, message):
    with pytest.raises(error, match=message):
        Study(tmp_path).sweep(method={"function": function})


def streams(folder, model, alpha, **changes):
    edits = fitted(spec(folder, vector=unit_file(folder), **changes), model).edits((1,), alpha)
    return (inputs_of(model.model.layers[2], model, some) for some in ((), edits))


def test_norm_preserving_addition_turns_each_position_as_addition_does_and_keeps_its_length(tmp_path):
    before, after = streams(tmp_path, tiny.model(), 9, method="add-norm-preserving", alphas=[9], alpha_unit="absolute")
    added = before + 9 * UNIT
    lengths = [np.linalg.norm(rows, axis=1, keepdims=True) for rows in (before, added)]
    assert after == pytest.approx(added * lengths[0] / lengths[1], abs=1e-4)


@pytest.mark.parametrize(("changes", "bounded"), [({}, np.minimum), ({"want": "more"}, np.maximum)])
def test_a_cap_moves_only_the_positions_beyond_its_level(tmp_path, changes, bounded):
    model = tiny.model()
    level = float(np.median(inputs_of(model.model.layers[2], model) @ UNIT))
    before, after = streams(tmp_path, model, 1, method={"name": "cap", "level": level}, **changes)
    assert after == pytest.approx(before + np.outer(bounded(before @ UNIT, level) - before @ UNIT, UNIT), abs=1e-4)


@pytest.mark.parametrize(
    "vector", [VECTOR, torch.tensor(VECTOR), SteeringVector.from_raw({1: VECTOR})], ids=["array", "tensor", "ours"]
)
def test_a_vector_from_python_scores_as_its_file_does(tmp_path, vector):
    study = Study(tmp_path)
    expected = scores(study.sweep(), "logit_diff")
    by_key = study.sweep({"out": tmp_path / "run"}, vector=vector)
    by_argument = steercurve.sweep(study.file(vector=None), vector=vector, quiet=True)
    assert scores(by_key, "logit_diff") == scores(by_argument, "logit_diff") == pytest.approx(expected, abs=1e-4)


def test_a_loaded_vector_is_added_where_its_file_would_be(tmp_path):
    study, path = Study(tmp_path), tmp_path / "vec_layer_1_tiny.pt"
    torch.save(torch.tensor(VECTOR), path)
    by_file, by_value = (study.sweep(vector=given) for given in ({"file": path}, steercurve.load_vector(path)))
    assert by_value.manifest.positions == by_file.manifest.positions == "response"


def test_each_layer_can_have_its_own_alphas(tmp_path):
    study = Study(tmp_path)
    changes = {"controls": {"random": 1}, **ALL_PANELS}
    spec_file = study.file(layers=None, alphas={1: [-1, 2], 2: [0.5]}, **changes)
    run, whole = steercurve.sweep(spec_file, tmp_path / "run", quiet=True), study.sweep(layers=[1, 2], alphas=[0.5, 2])
    assert steercurve.Run.load(tmp_path / "run").manifest.settings == [(1, -1), (1, 0), (1, 2), (2, 0), (2, 0.5)]
    assert set(zip(run.results.layer, run.results.alpha, strict=True)) == set(run.manifest.settings)
    for layer, alpha in [(1, 2), (2, 0.5)]:
        where = {"layer": layer, "alpha": alpha, "condition": "vector"}
        assert scores(run, "logit_diff", **where) == pytest.approx(scores(whole, "logit_diff", **where), abs=1e-4)
    assert steercurve.compare(run, run).outcome == "pass"
    assert "the run lacks alpha -1" in steercurve.compare(run, whole).obstacles
