"""No method gets its default result from wrecking an attention sink."""

import numpy as np
import pytest
import torch
from peft import PeftModel

import reference
import steercurve
import tiny
from method_cases import TEXT, UNIT, fitted, inputs_of, spec, unit_file

SINK = np.random.default_rng(1).normal(size=tiny.WIDTH).astype(np.float32) + 2 * UNIT
SINK /= np.linalg.norm(SINK)
FIRST, LATER = 0, 3  # positions in `TEXT`


def with_sinks():
    """Block 0's MLP writes a huge vector at the first position, and wherever one token stands."""
    model, tokens = tiny.model(), []
    model.model.embed_tokens.register_forward_pre_hook(lambda _, args: tokens.append(args[0]))

    def enlarge(_, __, output):
        if output.ndim == 2:  # the layer is called alone, for its bias
            return output
        is_sink = (tokens[-1] == TEXT[LATER]) | (torch.arange(output.shape[1]) == 0)
        return output + 2000 * is_sink[..., None] * torch.tensor(SINK)

    model.model.layers[0].mlp.down_proj.register_forward_hook(enlarge)
    return model


def components(folder, method):
    """Along the direction, at each position of block 1's output: unsteered, and then steered."""
    model = with_sinks()
    edits = fitted(spec(folder, method=method, vector=unit_file(folder)), model).edits((1,), 1.0)
    return (inputs_of(model.model.layers[2], model, some) @ UNIT for some in ((), edits))


@pytest.mark.parametrize("name", ["ablate", "ablate-everywhere", "weights", "clamp"])
def test_sinks_are_spared_unless_the_published_form_is_asked_for(tmp_path, name):
    method = {"name": name, "level": 0} if name == "clamp" else {"name": name}
    before, after = components(tmp_path, method)
    assert abs(before[FIRST]) > 300 < abs(before[LATER])
    assert after[[FIRST, LATER]] == pytest.approx(before[[FIRST, LATER]], rel=0.03)
    assert np.abs(np.delete(after, [FIRST, LATER])).mean() < 0.6 * np.abs(np.delete(before, [FIRST, LATER])).mean()
    _, published = components(tmp_path, method | {"spare_sinks": False})
    assert np.abs(published).max() < 1


def test_a_users_function_spares_sinks_unless_it_only_adds(tmp_path):
    def ablate(hidden, direction, push):
        return hidden - (hidden @ direction)[..., None] * direction

    before, after = components(tmp_path, ablate)
    assert after == pytest.approx(before * np.isin(range(len(TEXT)), [FIRST, LATER]), abs=1e-2)
    before, after = components(tmp_path, lambda hidden, direction, push: hidden + direction)
    assert after == pytest.approx(before + 1, abs=1e-2)


def test_steer_finds_the_first_position_behind_left_padding(tmp_path):
    model, tokenizer = tiny.model(), tiny.tokenizer(special="<s> $A")
    with torch.no_grad():  # a start token that only block 3 makes huge, so that no norm gives it away before
        model.model.layers[3].register_forward_hook(lambda _, __, h: torch.cat([100 * h[:, :1], h[:, 1:]], dim=1))
    settings = spec(tmp_path, method="ablate", vector=unit_file(tmp_path), alphas=[1])
    run = steercurve.sweep(settings, model=model, tokenizer=tokenizer, quiet=True, plain=True)
    tokens, seen = torch.tensor([[1, 1, 0, 5, 6]]), []
    model.model.layers[2].register_forward_pre_hook(lambda _, args: seen.append(args[0][0].detach().numpy() @ UNIT))
    with steercurve.steer(model, run, alpha=1):
        model(tokens, attention_mask=tokens != 1)
    assert (np.abs(seen[-1][2:]) > 1e-3).tolist() == [True, False, False]


def test_a_baked_adapter_keeps_clear_of_the_sinks_direction(tmp_path):
    options = {"model": with_sinks(), "tokenizer": tiny.tokenizer()}
    steercurve.bake(spec(tmp_path, vector=unit_file(tmp_path)), tmp_path / "lora", **options)
    before = reference.blocks_of(tiny.model())[2].mlp.down_proj.weight.detach().numpy()
    merged = PeftModel.from_pretrained(tiny.model(), tmp_path / "lora").merge_and_unload()
    after = reference.blocks_of(merged)[2].mlp.down_proj.weight.detach().numpy()
    assert SINK @ after == pytest.approx(SINK @ before, abs=0.01)
    assert np.linalg.norm(UNIT @ after) < 0.6 * np.linalg.norm(UNIT @ before)


def test_a_weight_edit_of_the_sinks_own_direction_is_refused_with_a_remedy_that_runs(tmp_path):
    np.save(tmp_path / "sink.npy", SINK)
    vector = {"file": str(tmp_path / "sink.npy")}
    with pytest.raises(steercurve.InputError, match=r"mostly that of the model's attention sinks.*'ablate-everywhere'"):
        fitted(spec(tmp_path, method="weights", vector=vector), with_sinks())
    assert fitted(spec(tmp_path, method="ablate-everywhere", vector=vector), with_sinks()).edits((1,), 1.0)


@pytest.mark.real_model
@pytest.mark.parametrize(("want", "sign"), [("less", -1), pytest.param("more", 1, marks=pytest.mark.long)])
def test_clamping_moves_a_real_models_sentiment_the_wanted_way(want, sign):
    settings = {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "vector": {"behaviour": "sentiment", "limit": 12}}
    settings |= {"method": "clamp", "layers": [15], "alphas": [1], "want": want, "controls": {}}
    settings |= {"target": [{"use": "sentiment", "kind": "contrast", "limit": 8}], "capability": [], "probes": []}
    results = steercurve.sweep(settings, quiet=True).results
    assert sign * results.query("alpha == 1 and metric == 'logit_diff'").delta.item() > 1
