import numpy as np
import pytest
import torch
import transformers

import reference
import steercurve
import tiny
from method_cases import extracted, fitted, pairs, spec, sweep
from steercurve.directions.estimators import ESTIMATORS, logistic_probe


def planted(shared, varying):
    """Pairs that differ by `shared` along axis 0 and, to either side, by `varying` along axis 1."""
    activations = np.zeros((4, 2, 1, 3), dtype=np.float32)
    activations[:, 0, 0, 0], activations[:, 0, 0, 1] = shared, varying * np.array([1, 1, 1, -3])
    return activations


@pytest.mark.parametrize("sign", [1, -1])
def test_pca_finds_how_differences_vary_and_centred_pca_what_they_share(sign):
    activations = sign * planted(shared=10, varying=1)
    assert ESTIMATORS["pca"](activations)[0] == pytest.approx([0, sign, 0], abs=1e-6)
    assert ESTIMATORS["pca-centred"](activations)[0] == pytest.approx([sign, 0, 0], abs=1e-6)


def test_the_probe_minimises_the_penalised_logistic_loss():
    sides = np.random.default_rng(0).normal(size=(30, 2, 5)) * [1, 2, 3, 4, 5] + [[9], [7]]
    weights, bias = (torch.tensor(part, dtype=torch.float64, requires_grad=True) for part in logistic_probe(sides))
    logits, labels = torch.tensor(sides) @ weights + bias, torch.tensor([[1.0, 0.0]] * 30, dtype=torch.float64)
    loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum")
    (loss + (sides - sides.mean((0, 1))).var() * (weights @ weights) / 2).backward()
    assert max(weights.grad.abs().max(), bias.grad.abs()) < 1e-3


def test_a_probe_ignores_the_noisy_axis_that_the_mean_difference_follows():
    activations = np.random.default_rng(0).normal(size=(200, 2, 1, 2)).astype(np.float32) * [0.5, 10]
    activations[:, 0] += [2, 6]
    assert ESTIMATORS["probe"](activations)[0, 0] > 0.99
    assert np.argmax(ESTIMATORS["mean"](activations)[0]) == 1


@pytest.mark.parametrize("direction", ["pca", "pca-centred", "probe", "optimised"])
def test_another_direction_is_not_given_the_mean_differences_gate(tmp_path, direction):
    settings = spec(tmp_path)
    mean = extracted(settings)
    settings["vector"] |= {"direction": direction} | ({"steps": 1} if direction == "optimised" else {})
    other = extracted(settings)
    assert mean.info.gates and not other.info.gates
    assert ("not-measured", "gate") in [(finding.kind, finding.name) for finding in other.findings]
    assert other.info.nuisance_cosines != mean.info.nuisance_cosines


@pytest.mark.slow
def test_a_learnt_preference_is_repeatable_two_sided_and_leaves_the_model_alone(tmp_path):
    model, settings, encode = tiny.model(), spec(tmp_path), tiny.tokenizer().encode
    settings["vector"] |= {"direction": "optimised", "steps": 10}
    model.model.norm.weight.requires_grad_(False)
    trainable = [weight.requires_grad for weight in model.parameters()]
    vector = fitted(settings, model).vector
    with torch.inference_mode():
        assert fitted(settings, model).vector.fingerprint == vector.fingerprint
    assert [weight.requires_grad for weight in model.parameters()] == trainable
    assert all(weight.grad is None for weight in model.parameters())
    assert vector.raw_norms[1] <= 0.2001 * vector.residual_norms[1]

    def lead(alpha):
        shifts = {1: alpha * vector.raw_norms[1] * vector.directions[1]}
        return sum(
            sign * reference.logprob(model, encode(pair["prompt"]), encode(" " + pair[side]), shifts, "all")
            for pair in pairs()
            for sign, side in ((1, "positive"), (-1, "negative"))
        )

    assert lead(-1) + 2 < lead(0) < lead(1) - 2


def test_a_sentence_that_was_not_learnt_is_a_finding(tmp_path):
    found = extracted(spec(tmp_path, vector={"sentence": "It may rain, and it will be cold.", "steps": 1}))
    assert "not-learnt" in [finding.kind for finding in found.findings]


def test_the_sentence_counts_as_construction_text(tmp_path):
    with pytest.raises(steercurve.InputError, match="not held out"):
        sweep(spec(tmp_path, vector={"sentence": "The rain was so good."}), tiny.model())


@pytest.mark.real_model
@pytest.mark.long
def test_the_optimised_vector_makes_distilgpt2_say_ten_tokens():
    name, sentence = "distilbert/distilgpt2", "The old ferry carried nine goats across the lake."
    model, tokenizer = (
        loader.from_pretrained(name) for loader in (transformers.AutoModelForCausalLM, transformers.AutoTokenizer)
    )
    vector = steercurve.extract(
        {"vector": {"sentence": sentence}, "layers": [2]}, model=model, tokenizer=tokenizer
    ).vector
    tokens, shifts = tuple(tokenizer.encode(sentence)), {2: vector.raw_norms[2] * vector.directions[2]}
    assert len(tokens) == 10
    assert reference.greedy(model, [tokenizer.bos_token_id], 10, shifts, "all", ends=()) == tokens
