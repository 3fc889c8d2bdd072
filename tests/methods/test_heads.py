import numpy as np
import pytest
import torch

import tiny
from method_cases import fitted, inputs_of, pairs, spec
from steercurve.methods.heads import HeadShifts, probe_heads


def test_the_planted_head_is_picked_over_a_louder_one():
    rng = np.random.default_rng(0)
    activations = {block: rng.normal(size=(40, 2, 4, 8)).astype(np.float32) for block in range(3)}
    activations[1][:, 0, 2, 5] += 5
    activations[0][:, :, 1] *= 100
    found = probe_heads(activations, (0,))
    assert HeadShifts(top=1).chosen(found["validations"], (0, 1, 2)) == [(1, 2)]
    assert found["directions"][1][2, 5] > 0.98


@pytest.mark.parametrize("planted", [(0, 3), (2, 1)])
def test_the_only_head_that_can_see_the_difference_is_picked_from_the_whole_model(tmp_path, planted):
    model = tiny.model(num_key_value_heads=4)
    model.requires_grad_(False)
    embedding, (good, bad) = model.model.embed_tokens.weight, tiny.tokenizer().encode(" good bad")
    embedding[:, 0], embedding[bad] = 0, embedding[good]
    embedding[good, 0], embedding[bad, 0] = 1, -1  # the sides differ in coordinate 0, which nothing reads or writes
    for name, weight in model.model.layers.named_parameters():
        if weight.ndim == 2:
            (weight if "o_proj" in name or "down_proj" in name else weight.T)[0] = 0
    attention, head = model.model.layers[planted[0]].self_attn, slice(8 * planted[1], 8 * planted[1] + 8)
    attention.q_proj.weight[head], attention.v_proj.weight[head, 0] = 0, 1000
    attention.o_proj.weight[:, head] *= 1e-6
    found = fitted(spec(tmp_path, method={"name": "heads", "top": 1}, layers=None), model)
    assert found.method.chosen(found.parameters["validations"], (0, 1, 2, 3)) == [planted]
    assert found.vector.layers == [planted[0]]


@pytest.mark.parametrize(
    ("architecture", "path"), [("llama", "model.layers.1.self_attn.o_proj"), ("gpt2", "transformer.h.1.attn.c_proj")]
)
def test_only_chosen_heads_move_and_by_their_standard_deviation(tmp_path, architecture, path):
    model, tokenizer = tiny.model(architecture), tiny.tokenizer()
    settings = spec(tmp_path, method={"name": "heads", "top": 2})
    settings["vector"]["read"] = "last"
    found, projection, seen = fitted(settings, model), model.get_submodule(path), []
    with torch.no_grad(), projection.register_forward_pre_hook(lambda _, args: seen.append(args[0][0, -1].numpy())):
        for pair in pairs():
            for side in ("positive", "negative"):
                model(torch.tensor([tokenizer.encode(f"{pair['prompt']} {pair[side]}")]))
    outputs, expected = np.reshape(seen, (-1, 4, 8)), np.zeros((4, 8), dtype=np.float32)
    for _, head in found.method.chosen(found.parameters["validations"], (1,)):
        mean = outputs[::2, head].mean(axis=0) - outputs[1::2, head].mean(axis=0)
        expected[head] = np.std(outputs[:, head] @ mean) * mean / (mean @ mean)

    def moved(method):
        return (inputs_of(projection, model, method.edits((1,), 3)) - inputs_of(projection, model)).reshape(-1, 4, 8)

    assert np.abs(moved(found) - 3 * expected).max() < 1e-3
    random = moved(found.randomised((0,)))[0]
    assert np.linalg.norm(random, axis=1) == pytest.approx(3 * np.linalg.norm(expected, axis=1), abs=1e-3)
    assert np.abs(random - 3 * expected).max() > 0.1
    with torch.no_grad():
        written = (projection(torch.tensor(expected.ravel())) - projection(torch.zeros(32))).numpy()
    assert found.vector.directions[1] * found.vector.raw_norms[1] == pytest.approx(written, abs=1e-3)
