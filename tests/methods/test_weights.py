import subprocess
import sys

import numpy as np
import pytest
import torch
import yaml
from peft import PeftModel
from typer.testing import CliRunner

import tiny
from method_cases import UNIT, fitted, predictions, spec, unit_file
from steercurve import Edit, InputError, bake, project_out, scale_column, scale_head, zero_head
from steercurve.commands.main import app

W0 = np.arange(12.0).reshape(2, 6)
OUTPUTS = {"llama": ("self_attn.o_proj", "mlp.down_proj"), "gpt2": ("attn.c_proj", "mlp.c_proj")}


def test_projecting_out_gives_the_values_worked_by_hand():
    delta = project_out("m", [[1, 0, 5], [0, 1, 5]], [3, 4], strength=0.5)
    assert delta.rank == 1
    assert delta.dense() == pytest.approx(np.array([[-0.18, -0.24, -2.1], [-0.24, -0.32, -2.8]]))


def test_scaling_changes_its_own_columns_alone():
    assert W0 + scale_column("m", W0, 1, 3).dense() == pytest.approx(W0 * [1, 3, 1, 1, 1, 1])
    assert W0 + scale_head("m", W0, 2, 2, 0.5).dense() == pytest.approx(W0 * [1, 1, 1, 1, 0.5, 0.5])
    assert W0 + zero_head("m", W0, 0, 3).dense() == pytest.approx(W0 * [0, 0, 0, 1, 1, 1])
    assert zero_head("m", W0, 0, 3).rank == 3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: project_out("m", W0, np.ones(6)), "2 rows"),
        (lambda: project_out("m", W0, np.ones((2, 1))), "2 rows"),
        (lambda: project_out("m", W0[0], np.ones(6)), "give a matrix"),
        (lambda: project_out("m", W0, [0, 0]), "no direction"),
        (lambda: project_out("m", W0, [1, 0], np.nan), "NaN"),
        (lambda: scale_column("m", W0, -1, 2), "no column -1"),
        (lambda: zero_head("m", W0, 3, 2), "no head 3"),
        (lambda: zero_head("m", W0, 0, 4), "don't split"),
        (lambda: Edit.from_deltas([]), "at least one"),
        (lambda: Edit.from_deltas([zero_head("m", W0, 0, 2), zero_head("m", W0.T, 0, 2)]), "differ in shape"),
    ],
)
def test_what_does_not_fit_is_an_error(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_deltas_of_mixed_ranks_merge_to_their_sum(tmp_path):
    model, names = tiny.model(), ["model.layers.0.self_attn.o_proj", "model.layers.2.mlp.down_proj"]
    attention, mlp = (model.get_submodule(name).weight.detach().numpy().copy() for name in names)
    deltas = [zero_head(names[0], attention, 1, 8), scale_column(names[0], attention, 0, 2)]
    edit = Edit.from_deltas([*deltas, project_out(names[1], mlp, UNIT)])
    merged = PeftModel.from_pretrained(model, edit.save(tmp_path)).merge_and_unload()
    assert edit.rank == 9
    expected = attention * np.repeat([2, 1, 0, 1], [1, 7, 8, 16]), mlp - np.outer(UNIT, UNIT @ mlp)
    for name, weight in zip(names, expected, strict=True):
        assert merged.get_submodule(name).weight.numpy() == pytest.approx(weight, abs=1e-6)
    with pytest.raises(InputError, match="holds an adapter"):
        edit.save(tmp_path)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("architecture", OUTPUTS)
def test_the_baked_adapter_merges_to_the_formula(tmp_path, architecture):
    tiny.save(tmp_path / "model", architecture)
    (tmp_path / "s.yaml").write_text(yaml.safe_dump({"model": "model", "vector": unit_file(tmp_path), "layers": [1]}))
    command = ["bake", str(tmp_path / "s.yaml"), "--out", str(tmp_path / "lora"), "--strength", "0.7"]
    assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    merged = PeftModel.from_pretrained(tiny.model(architecture), tmp_path / "lora").merge_and_unload().state_dict()
    keep = torch.eye(tiny.WIDTH) - 0.7 * torch.tensor(np.outer(UNIT, UNIT))
    for name, weight in tiny.model(architecture).state_dict().items():
        if name.removesuffix(".weight").endswith(OUTPUTS[architecture]):
            weight = weight @ keep if architecture == "gpt2" else keep @ weight
        torch.testing.assert_close(merged[name], weight)


@pytest.mark.parametrize("architecture", sorted(set(tiny.ARCHITECTURES) - {"qwen3-moe", "jamba", "lfm2"}))
@pytest.mark.slow
def test_a_sweep_scores_what_the_merged_adapter_computes(tmp_path, architecture):
    model, settings = tiny.model(architecture), spec(tmp_path, method="weights", vector=unit_file(tmp_path))
    unsteered, scored = predictions(model), predictions(model, fitted(settings, model).edits((1,), 0.7))
    edit = bake(settings, tmp_path / "lora", strength=0.7, model=model, tokenizer=tiny.tokenizer())
    merged = predictions(PeftModel.from_pretrained(model, tmp_path / "lora").merge_and_unload())
    assert len(edit.deltas) == 2 * tiny.DEPTH
    assert (merged - scored).abs().max() < 1e-3 < 1e-2 < (merged - unsteered).abs().max()


@pytest.mark.parametrize(
    ("architecture", "changes", "message"),
    [("qwen3-moe", {}, "mixture of experts"), ("jamba", {}, "no attention"), ("llama", {"layers": [1, 2]}, "--layer")],
)
def test_what_cannot_be_baked_is_refused_and_nothing_is_written(tmp_path, architecture, changes, message):
    settings = spec(tmp_path, vector=unit_file(tmp_path), **changes)
    with pytest.raises(InputError, match=message):
        bake(settings, tmp_path / "lora", model=tiny.model(architecture), tokenizer=tiny.tokenizer())
    assert not (tmp_path / "lora").exists()


def test_weight_edits_need_no_torch(tmp_path):
    code = "import sys, steercurve as s; s.Edit.from_deltas([s.zero_head('m', [[1]], 0, 1)]).save(sys.argv[1])"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules", tmp_path], check=True)
