"""`steer` around a user's own forward passes and `generate` calls."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import reference
import steercurve
import synthetic
import tiny
from steercurve import InputError, SteeringVector, steer
from tiny_study import CHAT, FROM_PAIRS, PROMPTS, VECTOR, Study

CONTEXTS = [(5, 6, 7, 8, 9, 10), (11, 12, 13), (14,)]
RAW = {"alpha": 1, "layer": 1, "alpha_unit": "raw"}


def generate(model, contexts=CONTEXTS, **options):
    width = max(map(len, contexts))
    tokens = torch.tensor([(1,) * (width - len(context)) + tuple(context) for context in contexts])
    rows = model.generate(tokens, attention_mask=(tokens != 1).long(), max_new_tokens=5, do_sample=False, **options)
    return [tuple(token for token in row if token != 1) for row in rows[:, width:].tolist()]


def next_blocks_input(model, tokens, **inputs):
    seen = []
    with reference.blocks_of(model)[2].register_forward_pre_hook(lambda _, args: seen.append(args[0])):
        model(tokens, **inputs)
    return seen[0].detach().numpy()


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_a_padded_batch_generates_as_each_prompt_alone(architecture):
    model = tiny.model(architecture)
    for mode in ("all", "response", "prompt"):
        expected = [reference.greedy(model, context, 5, {1: VECTOR}, mode) for context in CONTEXTS]
        with steer(model, VECTOR, positions=mode, **RAW):
            assert generate(model) == expected, mode
            assert generate(model, use_cache=False) == expected, mode
            assert generate(model, CONTEXTS[1:2]) == expected[1:2], mode


@pytest.mark.parametrize("architecture", ["llama", "bloom"], ids=["tensor-blocks", "tuple-blocks"])
@pytest.mark.parametrize(
    ("mode", "moved"), [("all", [1, 1, 1, 1, 1]), ("response", [0, 0, 1, 1, 1]), ("prompt", [1, 1, 1, 0, 0])]
)
def test_the_next_blocks_input_moves_by_the_push_at_the_steered_positions_of_every_row(architecture, mode, moved):
    model, tokens = tiny.model(architecture), torch.arange(5, 20).reshape(3, 5)
    before = next_blocks_input(model, tokens)
    with steer(model, VECTOR, alpha=-3, layer=-3, alpha_unit="absolute", positions=mode, prompt_length=3):
        shift = next_blocks_input(model, tokens) - before
    assert shift == pytest.approx(np.tile(np.outer(moved, -3 * VECTOR / np.linalg.norm(VECTOR)), (3, 1, 1)), abs=1e-5)
    assert not shift[:, ~np.array(moved, dtype=bool)].any()


@pytest.mark.parametrize("architecture", ["llama", "opt", "gemma3-multimodal"])
def test_a_prompt_ends_before_its_right_padding(architecture):
    model, tokens = tiny.model(architecture), torch.tensor([[5, 6, 7, 1], [1, 5, 6, 7]])
    before = next_blocks_input(model, tokens, attention_mask=tokens != 1)
    with steer(model, VECTOR, positions="response", **RAW):
        after = next_blocks_input(model, tokens, attention_mask=tokens != 1)
    assert (after != before).any(axis=-1).tolist() == [[0, 0, 1, 1], [0, 0, 0, 1]]


def test_a_saved_vector_writes_what_the_sweep_wrote(tmp_path):
    study, model, tokenizer = Study(tmp_path), tiny.model(), tiny.tokenizer()
    chat = {"name": "chat", "kind": "generate", "data": "prompts.jsonl", "scorers": ["length"], "max_new_tokens": 5}
    run = study.sweep(target=[chat], alphas=[0.7], alpha_unit="residual", **FROM_PAIRS)
    steercurve.extract(study.spec(**FROM_PAIRS), tmp_path / "v.safetensors")
    for vector, options in [(tmp_path / "v.safetensors", {}), (run.vector.directions[1], {"tokenizer": tokenizer})]:
        with steer(model, vector, alpha=0.7, layer=np.int64(1), **options):
            answers = generate(model, [tokenizer.encode(row["prompt"]) for row in PROMPTS])
        assert [*map(tokenizer.decode, answers)] == run.samples.text[run.samples.alpha == 0.7].tolist()


def test_an_error_in_the_block_leaves_the_model_as_it_was():
    model = tiny.model()
    before = generate(model)
    with pytest.raises(KeyboardInterrupt), steer(model, VECTOR, **RAW):
        assert generate(model) != before
        raise KeyboardInterrupt
    assert generate(model) == before
    assert "generate" not in vars(model)


@pytest.mark.parametrize(
    ("vector", "changes", "message"),
    [
        (VECTOR[:1], {}, "width 1, and the model 32"),
        (VECTOR * 0, {}, "is zero"),
        (VECTOR * math.inf, {}, "NaN or infinite"),
        (VECTOR, {"layer": None}, "names no layer"),
        (VECTOR, {"layer": []}, "names no layer"),
        (VECTOR, {"layer": 4}, "4 is out of range"),
        (VECTOR, {"alpha": math.nan}, "alpha is nan"),
        (VECTOR, {"positions": "responses"}, "did you mean 'response'"),
        (VECTOR, {"alpha_unit": "residual"}, "alpha_unit='raw' if .* pass tokenizer="),
        (SteeringVector.from_raw({2: VECTOR}), {}, "no direction for layer 1"),
    ],
)
def test_what_cannot_be_steered_is_refused(vector, changes, message):
    with pytest.raises(InputError, match=message), steer(tiny.model(), vector, **RAW | changes):
        pass


PAIR = {"vector": {"positive": "It may rain", "negative": "cold"}}


@pytest.mark.parametrize(
    "changes",
    [
        {"positions": "response", "alpha_unit": "residual"},
        {"method": "ablate"},
        {"method": "ablate-everywhere", "positions": "response"},
        {"method": "weights"},
        {"method": "clamp", "want": "less", "layers": [[1, 2]]},
        {"method": {"name": "heads", "top": 3}, "layers": [[1, 2]], "alphas": [9]},
        {"method": "prompt-pair", **PAIR},
    ],
    ids=str,
)
def test_a_run_folder_steers_with_its_method_and_positions(tmp_path, changes):
    changes = {"target": [CHAT], "alphas": [1], "alpha_unit": None, **FROM_PAIRS, **changes}
    run, model, tokenizer = Study(tmp_path).sweep({"out": tmp_path / "run"}, **changes), tiny.model(), tiny.tokenizer()
    [alpha] = changes["alphas"]
    with steer(model, tmp_path / "run", alpha=alpha):
        answers = generate(model, [tokenizer.encode(row["prompt"]) for row in PROMPTS])
    unsteered, steered = (run.samples.text[run.samples.alpha == at].tolist() for at in (0, alpha))
    assert [*map(tokenizer.decode, answers)] == steered != unsteered


def working_run():
    """It recommends one of the two layers of its vector."""
    records = synthetic.records()
    layer = records.manifest.layers[0]
    vector = SteeringVector.from_raw({layer: VECTOR, 0: -VECTOR}, residual_norms={layer: 3.0, 0: 5.0}, together=False)
    return steercurve.Run(replace(records, vector=vector))


def test_a_run_brings_its_recommended_setting_and_what_is_given_takes_its_place():
    run = working_run()
    layer, alpha = run.verdict.layer, run.verdict.alpha
    model, tokens = tiny.model(num_hidden_layers=max(layer + 1, 4)), torch.tensor([[5, 6, 7]])

    def logits(vector, **setting):
        with steer(model, vector, **setting):
            return model(tokens).logits

    def expected(vector, layer, push):
        return logits(vector, layer=layer, alpha=push, alpha_unit="absolute", positions=run.manifest.positions)

    assert torch.allclose(logits(run), expected(VECTOR, layer, 3 * alpha), atol=1e-5)
    assert torch.allclose(logits(run, alpha=-7), expected(VECTOR, layer, -21), atol=1e-5)
    assert torch.allclose(logits(run, alpha=0), model(tokens).logits, atol=1e-5)
    assert torch.allclose(logits(run, layer=0, alpha=2), expected(-VECTOR, 0, 10), atol=1e-5)
    with pytest.raises(InputError, match=f"recommends one only for layer {layer}; pass alpha="):
        logits(run, layer=0)


def test_layers_that_were_swept_apart_are_not_steered_together_unasked(tmp_path):
    study, model = Study(tmp_path), tiny.model()
    apart = study.sweep({"out": tmp_path / "run"}, layers="all", **FROM_PAIRS)
    for source in (apart, apart.vector, tmp_path / "run" / "vector.safetensors"):
        with pytest.raises(InputError, match="pass layer="), steer(model, source, alpha=0.1):
            pass
    with pytest.raises(InputError, match="the run recommends none"), steer(model, apart, layer=1):
        pass
    with steer(model, apart.vector, alpha=3, layer=[1, 2]):
        expected = generate(model)
    with steer(model, study.sweep(layers=[[1, 2]], **FROM_PAIRS).vector, alpha=3):
        assert generate(model) == expected


@pytest.mark.parametrize(("format", "name"), [("gguf", "v.gguf"), ("lm-eval", "v.pt")])
def test_an_exported_file_at_alpha_one_has_the_strength_that_was_exported(tmp_path, format, name):
    run, model = Study(tmp_path).sweep(alphas=[0.3], alpha_unit="residual", **FROM_PAIRS), tiny.model()
    steercurve.convert(run, format, tmp_path / name, alpha=0.3)
    with steer(model, run, alpha=0.3):
        expected = next_blocks_input(model, torch.tensor(CONTEXTS[:1]))
    for options in ({}, {"tokenizer": tiny.tokenizer()}):
        with steer(model, tmp_path / name, alpha=1, **options):
            assert next_blocks_input(model, torch.tensor(CONTEXTS[:1])) == pytest.approx(expected, abs=1e-4)
