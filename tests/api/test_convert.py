from dataclasses import replace

import gguf
import numpy as np
import pytest
import torch

import synthetic
from steercurve import InputError, Run, SteeringVector, convert
from steercurve.formats.native import save_vector
from steercurve.formats.provenance import provenance_findings
from steercurve.formats.read import read_vector
from steercurve.formats.run_folder import save_records
from vector_files import hook


def gguf_rows(path):
    return {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(path).tensors}


def lm_eval_rows(path):
    hooks = torch.load(path, weights_only=True)
    return {name: (entry["steering_vector"] * entry["steering_coefficient"]).numpy() for name, entry in hooks.items()}


def assert_rows(rows, expected):
    assert list(rows) == list(expected)
    np.testing.assert_allclose(list(rows.values()), list(expected.values()), rtol=1e-6)


@pytest.fixture
def source(tmp_path):
    vector = SteeringVector.from_raw({0: [1, 2], 1: [3, 4], 2: [5, -12]}, model="org/a", blocks_path="transformer.h")
    save_vector(vector, tmp_path / "v.safetensors")
    return tmp_path / "v.safetensors"


def test_a_file_is_written_at_its_raw_scale_times_alpha(source, tmp_path):
    convert(source, "gguf", tmp_path / "v.gguf", layers=[1, 2], alpha=-2)
    assert_rows(gguf_rows(tmp_path / "v.gguf"), {"direction.1": [-6, -8], "direction.2": [-10, 24]})
    convert(source, "lm-eval", tmp_path / "v.pt")
    assert_rows(lm_eval_rows(tmp_path / "v.pt"), {"h.0": [1, 2], "h.1": [3, 4], "h.2": [5, -12]})


def test_a_gguf_export_remembers_its_model(source, tmp_path):
    convert(source, "gguf", tmp_path / "v.gguf", layers=[1])
    file = read_vector(tmp_path / "v.gguf")
    assert provenance_findings(file, "org/a", None, "gpt2") == []
    assert "org/a, not org/b" in provenance_findings(file, "org/b", None, "gpt2")[0].message


def test_a_bare_tensor_needs_layers_and_is_told_which_hook_point_it_got(tmp_path):
    np.save(tmp_path / "v.npy", [3.0, 4.0])
    with pytest.raises(InputError, match="names no block; give --layers"):
        convert(tmp_path / "v.npy", "lm-eval", tmp_path / "v.pt")
    assert "--hook-path" in convert(tmp_path / "v.npy", "lm-eval", tmp_path / "v.pt", layers=[5])
    assert_rows(lm_eval_rows(tmp_path / "v.pt"), {"layers.5": [3, 4]})
    convert(tmp_path / "v.npy", "lm-eval", tmp_path / "opt.pt", layers=[5], hook_path="decoder.layers")
    assert list(lm_eval_rows(tmp_path / "opt.pt")) == ["decoder.layers.5"]


def test_a_clamp_stays_a_clamp_or_is_refused(tmp_path):
    torch.save({"h.1": hook(torch.tensor([3.0, 4.0]), -10.0, action="clamp")}, tmp_path / "clamp.pt")
    convert(tmp_path / "clamp.pt", "lm-eval", tmp_path / "v.pt")
    assert read_vector(tmp_path / "v.pt").clamp
    assert_rows(lm_eval_rows(tmp_path / "v.pt"), {"h.1": [-6, -8]})
    with pytest.raises(InputError, match="can only add"):
        convert(tmp_path / "clamp.pt", "gguf", tmp_path / "v.gguf")


def test_nothing_is_overwritten_unasked(source, tmp_path):
    (tmp_path / "v.pt").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        convert(source, "lm-eval", tmp_path / "v.pt")
    assert (tmp_path / "v.pt").read_text() == "mine"
    convert(source, "lm-eval", tmp_path / "v.pt", overwrite=True)
    assert len(lm_eval_rows(tmp_path / "v.pt")) == 3


@pytest.mark.parametrize(
    ("to", "name", "options", "message"),
    [
        ("gguf", "v.gguf", {}, "can't steer block 0"),
        ("gguf", "v.gguf", {"layers": [2, 3]}, "no block 3; choose --layers from blocks 0-2"),
        ("ggml", "v.gguf", {}, "can't write the format 'ggml'"),
        ("lm-eval", "v.bin", {}, r"ends in \.pt"),
        ("lm-eval", "v.pt", {"alpha": 0}, "other than 0"),
        ("lm-eval", "v.pt", {"alpha": float("nan")}, "finite"),
    ],
)
def test_a_refusal_leaves_no_file(source, tmp_path, to, name, options, message):
    with pytest.raises(InputError, match=message):
        convert(source, to, tmp_path / name, **options)
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(("want", "sign"), [("more", 1), ("less", -1)])
def test_a_run_folder_gives_the_push_of_its_recommended_setting(tmp_path, want, sign):
    records = synthetic.records(
        layers=[3, 4], effect=lambda layer, alpha: 10 * alpha * (layer == 4), manifest={"want": want}
    )
    save_records(records, tmp_path)
    run = Run.load(tmp_path)
    push = run.results.query("condition == 'vector' and layer == 4 and alpha == @run.verdict.alpha").push.iloc[0]
    convert(tmp_path, "gguf", tmp_path / "v.gguf")
    assert np.sign(push) == sign
    assert_rows(gguf_rows(tmp_path / "v.gguf"), {"direction.4": push * records.vector.directions[4]})


@pytest.mark.parametrize(("unit", "pushes"), [("residual", (5, 20)), ("raw", (0.2, 0.3)), ("absolute", (0.1, 0.1))])
def test_blocks_steered_together_each_get_their_own_push(tmp_path, unit, pushes):
    records = synthetic.records(layers=["3+4"], manifest={"alpha_unit": unit})
    records.manifest.model.blocks_path = "model.decoder.layers"
    vector = SteeringVector.from_raw({3: [2, 0], 4: [0, 3]}, residual_norms={3: 50.0, 4: 200.0})
    convert(Run(replace(records, vector=vector)), "lm-eval", tmp_path / "v.pt", alpha=0.1)
    expected = {"decoder.layers.3": [pushes[0], 0], "decoder.layers.4": [0, pushes[1]]}
    assert_rows(lm_eval_rows(tmp_path / "v.pt"), expected)


@pytest.mark.parametrize(
    ("study", "options", "message"),
    [
        ({"effect": synthetic.nothing}, {}, "recommends no setting"),
        ({"manifest": {"method": "clamp", "exportable": False}}, {}, "method 'clamp'"),
        ({"manifest": {"positions": "response"}}, {}, "only the response positions"),
        ({"layers": [0]}, {}, "block 0"),
        ({}, {"alpha": 0}, "other than 0"),
        ({}, {"layers": [5], "alpha": 0.1}, "has a vector at 4"),
    ],
)
def test_a_run_is_not_exported_as_something_that_it_is_not(tmp_path, study, options, message):
    with pytest.raises(InputError, match=message):
        convert(Run(synthetic.records(**study)), "gguf", tmp_path / "v.gguf", **options)


def test_any_alpha_is_exported_with_a_word_on_whether_it_was_measured_and_the_command_that_uses_it(tmp_path):
    run = Run(synthetic.records())
    said = convert(run, "gguf", tmp_path / "a b.gguf", alpha=0.3)
    assert_rows(gguf_rows(tmp_path / "a b.gguf"), {"direction.4": 30 * run.vector.directions[4]})
    assert "wasn't measured" in said and said.endswith(f"--control-vector '{tmp_path / 'a b.gguf'}'")
    said = convert(run, "lm-eval", tmp_path / "v.pt", alpha=0.1)
    assert "wasn't" not in said and f"--model steered --model_args pretrained=toy,steer_path={tmp_path}/v.pt" in said


def test_a_costly_run_gives_the_setting_where_its_gain_first_shows_and_says_that_it_is_outside(tmp_path):
    run = Run(synthetic.records(cost=lambda _, alpha: 50 * alpha**2))
    said = convert(run, "gguf", tmp_path / "v.gguf")
    assert run.verdict.verdict == "too-costly" and "alpha 0.1. It is outside the budget." in said
