import numpy as np
import pytest
import torch

import reference
import steercurve
import tiny
from method_cases import TEXT, UNIT, fitted, inputs_of, pairs, spec, sweep, unit_file


def edits(folder, model, method, alpha):
    return fitted(spec(folder, method=method, vector=unit_file(folder)), model).edits((1,), alpha)


@pytest.mark.parametrize("alpha", [0.25, 1.0])
def test_ablation_removes_that_fraction_of_the_component_and_nothing_else(tmp_path, alpha):
    model = tiny.model()
    before = inputs_of(model.model.layers[2], model)
    after = inputs_of(model.model.layers[2], model, edits(tmp_path, model, "ablate", alpha))
    assert np.abs(before @ UNIT).max() > 1
    assert after @ UNIT == pytest.approx((1 - alpha) * before @ UNIT, abs=1e-4)
    assert after == pytest.approx(before - alpha * np.outer(before @ UNIT, UNIT), abs=1e-4)


@pytest.mark.parametrize("architecture", sorted(set(tiny.ARCHITECTURES) - {"gemma3-multimodal", "gemma4"}))
@pytest.mark.slow
def test_ablating_everywhere_leaves_no_component_in_any_block(tmp_path, architecture):
    model = tiny.model(architecture)
    ablation = edits(tmp_path, model, "ablate-everywhere", 1.0)
    last = reference.blocks_of(model)[-1]
    outputs = []
    with last.register_forward_hook(lambda _, __, out: outputs.append(out[0] if isinstance(out, tuple) else out)):
        stream = inputs_of(last, model, ablation)
    assert np.abs(stream @ UNIT).max() < 1e-4 > np.abs(outputs[-1].numpy() @ UNIT).max()
    assert np.abs(inputs_of(last, model) @ UNIT).max() > 0.1


def test_a_fraction_is_taken_once_from_each_write_and_does_not_compound(tmp_path):
    model = tiny.model()
    with torch.no_grad():
        for block in model.model.layers:  # so that only the embedding writes along the direction
            for weight in (block.self_attn.o_proj.weight, block.mlp.down_proj.weight):
                weight -= torch.tensor(np.outer(UNIT, UNIT)) @ weight
    embedded = model.model.embed_tokens.weight.detach().numpy()[list(TEXT)] @ UNIT
    stream = inputs_of(model.model.norm, model, edits(tmp_path, model, "ablate-everywhere", 0.5))
    assert stream @ UNIT == pytest.approx(embedded / 2, abs=1e-4)


def test_a_model_that_normalises_the_stream_itself_is_refused(tmp_path):
    with pytest.raises(steercurve.InputError, match="doesn't add two parts"):
        edits(tmp_path, tiny.model("opt", do_layer_norm_before=False), "ablate-everywhere", 1.0)


@pytest.mark.parametrize("method", ["ablate", {"name": "clamp", "level": 3}])
def test_a_random_control_moves_each_position_as_far_but_elsewhere(tmp_path, method):
    model = tiny.model()
    true = fitted(spec(tmp_path, method=method, vector=unit_file(tmp_path)), model)
    own, random = (
        inputs_of(model.model.layers[2], model, arm.edits((1,), 0.5)) - inputs_of(model.model.layers[2], model)
        for arm in (true, true.randomised((0,)))
    )
    assert np.linalg.norm(random, axis=1) == pytest.approx(np.linalg.norm(own, axis=1), abs=1e-4)
    assert np.abs(random @ UNIT).sum() < 0.6 * np.abs(own @ UNIT).sum()


@pytest.mark.parametrize(("want", "side"), [("more", "positive"), ("less", "negative")])
def test_pairs_are_clamped_to_the_wanted_sides_mean(tmp_path, want, side):
    model, tokenizer = tiny.model(), tiny.tokenizer()
    settings = spec(tmp_path, method="clamp", want=want)
    settings["vector"]["read"] = "last"
    found = fitted(settings, model)
    unit = found.vector.directions[1]
    texts = [tokenizer.encode(f"{pair['prompt']} {pair[side]}") for pair in pairs()]
    level = np.mean([reference.block_output(model, tokens, 1)[-1].numpy() @ unit for tokens in texts])
    stream = inputs_of(model.model.layers[2], model, found.edits((1,), 1.0))
    assert stream @ unit == pytest.approx(np.full(len(TEXT), level), abs=1e-3)


@pytest.mark.parametrize(("coefficient", "want"), [(4.0, "more"), (-4.0, "more"), (0.0, "less")])
def test_raw_alpha_one_reproduces_an_lm_eval_clamp(tmp_path, coefficient, want):
    model, unit = tiny.model(), torch.tensor(UNIT)
    entry = {"steering_vector": 3 * unit, "steering_coefficient": coefficient, "action": "clamp"}
    torch.save({"layers.1": entry}, tmp_path / "clamp.pt")
    run = sweep(spec(tmp_path, vector={"file": str(tmp_path / "clamp.pt")}, alphas=[1], alpha_unit="raw"), model)
    model.model.layers[1].register_forward_hook(lambda _, __, h: h + unit * (coefficient - h @ unit)[..., None])
    prompt, good, bad = map(tiny.tokenizer().encode, ("The rain", " so good", " too bad"))
    expected = reference.logprob(model, prompt, good, {}, "all") - reference.logprob(model, prompt, bad, {}, "all")
    assert run.items.query("alpha == 1 and metric == 'logit_diff'").value.iloc[0] == pytest.approx(expected, abs=1e-3)
    assert (run.manifest.method, run.manifest.want) == ("clamp", want)
