"""Models whose blocks, weights or device are not the usual ones."""

import json
import re

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers.integrations.finegrained_fp8 import FP8Linear

import tiny
from method_cases import fitted, predictions, spec, sweep, unit_file
from steercurve import InputError, bake
from steercurve.engine.model import LanguageModel

pytestmark = pytest.mark.slow


def with_scaled_blocks(architecture):
    """Its blocks give more than their input and two parts' outputs."""
    model = tiny.model(architecture)
    for block in model.model.layers:
        block.register_forward_hook(lambda _, __, output: output * 1.5)
    return model


def without_head_count():
    model = tiny.model()
    vars(model.config)["num_attention_heads"] = 5
    return model


@pytest.mark.parametrize(
    ("build", "method", "remedy"),
    [
        (lambda: tiny.model("jamba"), "weights", {"method": "ablate-everywhere"}),
        (lambda: tiny.model("qwen3-moe"), "weights", {"method": "ablate-everywhere"}),
        (lambda: with_scaled_blocks("qwen3-moe"), "weights", {"method": "ablate"}),
        (lambda: tiny.model("falcon-h1"), "weights", {"method": "ablate"}),
        (lambda: tiny.model("mamba"), "weights", {"method": "ablate"}),
        (lambda: tiny.model("mamba"), "ablate-everywhere", {"method": "ablate"}),
        (lambda: tiny.model("mamba"), "heads", {"method": "add", "alphas": None}),
        (lambda: tiny.model("jamba"), "heads", {"layers": [1, 3]}),
        (lambda: tiny.model("lfm2"), "heads", {"layers": [2]}),
        (without_head_count, "heads", {"method": "add", "alphas": None}),
    ],
)
def test_a_refusals_remedy_runs(tmp_path, build, method, remedy):
    method = {"name": method, "top": 2} if method == "heads" else method
    model, settings = build(), spec(tmp_path, method=method, layers=[0], alphas=[1.0])
    with pytest.raises(InputError) as refusal:
        sweep(settings, model)
    advice = re.search(
        r"; (?:sweep with 'method: (.*?)'( and no 'alphas')?|choose layers from (.*))$", str(refusal.value)
    )
    assert advice
    changes = {"method": advice[1]} if advice[1] else {"layers": json.loads(advice[3])}
    assert changes | ({"alphas": None} if advice[2] else {}) == remedy
    items = sweep(settings | remedy, model).items
    assert items[items.metric == "logit_diff"].groupby("alpha").value.mean().nunique() > 1


@pytest.mark.parametrize("architecture", ["lfm2", "qwen3.5"])
def test_a_hybrids_weights_are_edited_as_if_every_write_were_ablated(tmp_path, architecture):
    model, settings = tiny.model(architecture), spec(tmp_path, vector=unit_file(tmp_path))
    edits = fitted(settings | {"method": "ablate-everywhere"}, model).edits((1,), 1.0)
    ablated = predictions(model, [edit for edit in edits if edit.site.side != "input"])  # not the embeddings
    unsteered = predictions(model)
    bake(settings, tmp_path / "lora", model=model, tokenizer=tiny.tokenizer())
    merged = predictions(PeftModel.from_pretrained(model, tmp_path / "lora").merge_and_unload())
    assert (merged - ablated).abs().max() < 1e-3 < 1e-2 < (merged - unsteered).abs().max()


def test_fp8_weights_are_not_baked_without_their_scales(tmp_path):
    model = tiny.model()
    plain = model.model.layers[2].mlp.down_proj
    packed = model.model.layers[2].mlp.down_proj = FP8Linear(plain.in_features, plain.out_features)
    scale = plain.weight.abs().max().item() / 448
    packed.weight.data = (plain.weight.data / scale).to(torch.float8_e4m3fn)
    packed.forward = lambda inputs: inputs @ packed.weight.float().T * scale  # its own kernel needs a GPU
    with pytest.raises(InputError, match=r"mlp\.down_proj is quantised.* unquantised model"):
        bake(spec(tmp_path, vector=unit_file(tmp_path)), tmp_path / "lora", model=model, tokenizer=tiny.tokenizer())
    assert not (tmp_path / "lora").exists()


def test_a_model_with_an_adapter_is_baked_once_that_is_merged(tmp_path):
    model = get_peft_model(tiny.model(), LoraConfig(target_modules=["down_proj"]))
    settings = spec(tmp_path, vector=unit_file(tmp_path))
    with pytest.raises(InputError, match="adapter merged"):
        bake(settings, model=model, tokenizer=tiny.tokenizer())
    assert len(bake(settings, model=model.merge_and_unload(), tokenizer=tiny.tokenizer()).deltas) == 2 * tiny.DEPTH


class WithoutFloat64(torch.Tensor):
    """Stands for a tensor on MPS, as does all that is computed from it, until `cpu()`."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        if func is torch.Tensor.cpu:
            return result.as_subclass(torch.Tensor)
        with torch._C.DisableTorchFunctionSubclass():
            if isinstance(result, cls) and result.dtype == torch.float64:
                raise TypeError("this device has no float64")
        return result


@pytest.mark.parametrize("method", ["weights", {"name": "heads", "top": 2}, "ablate-everywhere", "clamp"])
@pytest.mark.self_check
def test_no_method_puts_float64_on_the_models_device(tmp_path, monkeypatch, method):
    settings = spec(tmp_path, method=method, alphas=[1.0])
    expected, usual = sweep(settings, tiny.model(), cache=False), LanguageModel.tensor
    monkeypatch.setattr(LanguageModel, "tensor", lambda *args: usual(*args).as_subclass(WithoutFloat64).clone())
    run = sweep(settings, tiny.model(), cache=False)
    assert run.manifest.dropped_shortcuts == {}
    assert run.items.value.tolist() == pytest.approx(expected.items.value.tolist(), abs=1e-4, nan_ok=True)
