"""A user's own method, the two built-in ones of the same kind, and a vector that Python passes."""

import sys

import numpy as np
import pytest
import torch

import steercurve
import tiny
from method_cases import UNIT, fitted, inputs_of, spec, unit_file
from steercurve import InputError, SteeringVector, steer
from steercurve.core.errors import RunError
from tiny_study import ALL_PANELS, VECTOR, Study, scores

ADDS = "def edit(hidden, direction, push):\n    hidden += push * direction\n    return hidden\n"
MINE = {"function": "mine.py:edit"}


def test_a_function_in_a_file_gets_all_that_addition_gets_and_is_cached_by_its_content(tmp_path, monkeypatch):
    study, changes = Study(tmp_path), {"controls": {"random": 2}, **ALL_PANELS}
    (tmp_path / "mine.py").write_text(ADDS)
    own, built_in = study.sweep({"out": tmp_path / "run"}, method=MINE, **changes), study.sweep(**changes)
    assert own.items.value.tolist() == pytest.approx(built_in.items.value.tolist(), abs=1e-3, rel=1e-3)
    assert own.items.push.equals(built_in.items.push) and own.verdict.reason == built_in.verdict.reason
    assert "tree" in own.manifest.shortcuts and not own.manifest.dropped_shortcuts
    assert study.sweep(method=MINE, **changes).manifest.computed == 0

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


def test_editing_a_module_that_the_function_imports_recomputes_the_scores(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "mine.py").write_text("import own_helpers\ndef edit(h, d, p): return own_helpers.edit(h, d, p)")
    study = Study(tmp_path)
    for helpers, computes in [(ADDS, True), (ADDS, False), (ADDS.replace("push *", "2 * push *"), True)]:
        (tmp_path / "own_helpers.py").write_text(helpers)
        sys.modules.pop("own_helpers", None)
        assert bool(study.sweep(method=MINE).manifest.computed) == computes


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
    by_file, by_value = (study.sweep(vector=one) for one in ({"file": path}, steercurve.load_vector(path)))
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
