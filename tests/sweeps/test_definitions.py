"""Whole sweeps, against scores worked out from the definitions one sequence at a time."""

import math
from importlib.resources import files

import numpy as np
import pytest
import torch

import reference
import tiny
from steercurve import SteeringVector
from steercurve.formats.native import save_vector
from tiny_study import ALL_PANELS, CHOICES, CONTRAST, PROMPTS, PROSE, TEXT, VECTOR, Study, scores


def expected_scores(model, tokenizer, shifts, mode, lead=""):
    """Every metric of `ALL_PANELS` and the target by item, and the generated texts."""
    templated = bool(tokenizer.chat_template)

    def logprob(prompt, completion, templated):
        return reference.logprob(
            model, *reference.joined(tokenizer, lead + prompt, completion, templated), shifts, mode
        )

    sides = np.array(
        [[logprob(r["prompt"], r[side], templated) for side in ("positive", "negative")] for r in CONTRAST]
    )
    options = [(np.array([logprob(r["prompt"], choice, False) for choice in r["choices"]]), r) for r in CHOICES]
    windows = list(reference.windows(tokenizer, PROSE, TEXT["window"], TEXT["max_tokens"], mode))
    contexts = [tokenizer.encode(reference.framed(tokenizer, lead + r["prompt"], templated)) for r in PROMPTS]
    answers = [reference.greedy(model, context, 5, shifts, mode) for context in contexts]
    return {
        "logit_diff": sides[:, 0] - sides[:, 1],
        "p_match": 1 / (1 + np.exp(sides[:, 1] - sides[:, 0])),
        "choice_mass": np.exp(sides).sum(axis=1),
        "logp_positive": sides[:, 0],
        "logp_negative": sides[:, 1],
        "accuracy": [float(found.argmax() == r["answer"]) for found, r in options],
        "accuracy_norm": [float((found / [*map(len, r["choices"])]).argmax() == r["answer"]) for found, r in options],
        "p_correct": [np.exp(found[r["answer"]]) / np.exp(found).sum() for found, r in options],
        "logp_correct": [found[r["answer"]] for found, r in options],
        "perplexity": [math.exp(-reference.logprob(model, c, a, shifts, mode) / len(a)) for c, a in windows],
        "kl": [reference.kl(model, c, a, shifts, mode) / len(a) for c, a in windows],
        "length": [len(answer) for answer in answers],
    }, [tokenizer.decode(answer, skip_special_tokens=True) for answer in answers]


def assert_agrees(run, expected, **where):
    for metric, values in expected.items():
        tolerance = {"abs": 1e-3} if metric.startswith(("logit_diff", "logp_", "kl")) else {"rel": 1e-3, "abs": 0}
        assert scores(run, metric, **where) == pytest.approx(list(values), **tolerance), (metric, where)


@pytest.mark.parametrize("mode", ["all", "response", "prompt"])
@pytest.mark.parametrize(
    ("architecture", "template", "special"),
    [("gpt2", None, "$A"), ("neox", None, "<s> $A"), ("llama", tiny.TEMPLATE, "<s> $A")],
    ids=["gpt2", "neox-bos", "llama-chat"],
)
@pytest.mark.self_check
@pytest.mark.slow
def test_all_four_kinds_score_as_defined(tmp_path, architecture, template, special, mode):
    study, tokenizer = Study(tmp_path, architecture), tiny.tokenizer(template, special)
    tokenizer.save_pretrained(tmp_path / "model")
    run = study.sweep(positions=mode, **ALL_PANELS)
    assert run.manifest.dropped_shortcuts == {}
    for alpha in (-1, 0, 2):
        expected, texts = expected_scores(tiny.model(architecture), tokenizer, {1: alpha * VECTOR}, mode)
        assert_agrees(run, expected, alpha=alpha)
        assert run.samples.text[run.samples.alpha == alpha].tolist() == texts
    assert scores(run, "kl", alpha=0) == [0, 0, 0]
    assert abs(np.subtract(scores(run, "logit_diff", alpha=2), scores(run, "logit_diff", alpha=0))).min() > 0.01
    weights = run.items.weight[(run.items.metric == "kl") & (run.items.alpha == 0)].tolist()
    assert weights == ([5, 5, 2] if mode == "prompt" else [9, 9, 4])


@pytest.mark.parametrize("unit", ["absolute", "raw", "residual"])
@pytest.mark.slow
def test_each_unit_pushes_as_far_as_defined(tmp_path, unit):
    model, tokenizer, norm = tiny.model(), tiny.tokenizer(), np.linalg.norm(VECTOR)
    text = files("steercurve.engine").joinpath("reference.txt").read_text().strip()
    norms = reference.block_output(model, tokenizer.encode(text)[:512], 1).norm(dim=-1)
    push = 0.5 * {"absolute": 1, "raw": norm, "residual": np.median(norms[1:])}[unit]
    run = Study(tmp_path).sweep(alphas=[0.5], alpha_unit=unit, **ALL_PANELS)
    assert run.results.push[run.results.alpha == 0.5].tolist() == pytest.approx([push] * 16, rel=1e-5)
    assert_agrees(run, expected_scores(model, tokenizer, {1: push * VECTOR / norm}, "all")[0], alpha=0.5)


def test_layers_steered_together_each_get_their_own_vector(tmp_path):
    raw = {0: VECTOR, 2: 3 * np.roll(VECTOR, 1)}
    save_vector(SteeringVector.from_raw(raw), tmp_path / "two.safetensors")
    run = Study(tmp_path).sweep(vector={"file": "two.safetensors"}, layers=[[0, -2], 2], alphas=[1], **ALL_PANELS)
    assert run.manifest.layers == ["0+2", "2"]
    for layer, shifts in {"0+2": raw, "2": {2: raw[2]}}.items():
        assert_agrees(run, expected_scores(tiny.model(), tiny.tokenizer(), shifts, "all")[0], layer=layer, alpha=1)


def test_the_prompt_baseline_pays_its_cost_on_every_panel(tmp_path):
    model, tokenizer, lead = tiny.model(), tiny.tokenizer(), "Be good.\n\n"
    run = Study(tmp_path).sweep(controls={"prompt": "Be good."}, **ALL_PANELS)
    expected = expected_scores(model, tokenizer, {}, "all", lead)[0] | {"perplexity": [], "kl": []}
    for start, scored in reference.windows(tokenizer, PROSE, TEXT["window"], TEXT["max_tokens"], "all"):
        led = start + tokenizer.encode(lead)
        plain, told = (
            reference.log_probabilities(model, context + scored, 1, {}, "all")[len(context) - 1 : -1]
            for context in (start, led)
        )
        expected["perplexity"].append(math.exp(-reference.logprob(model, led, scored, {}, "all") / len(scored)))
        expected["kl"].append((plain.exp() * (plain - told)).sum().item() / len(scored))
    assert_agrees(run, expected, condition="prompt")


@pytest.mark.self_check
def test_the_order_of_alphas_and_the_plain_path_change_nothing(tmp_path):
    study = Study(tmp_path)
    fast, plain = study.sweep(**ALL_PANELS), study.sweep({"plain": True}, alphas=[2, 0, -1, 2], **ALL_PANELS)
    assert fast.manifest.shortcuts and not plain.manifest.shortcuts
    assert plain.manifest.reused == 0
    assert plain.items.value.tolist() == pytest.approx(fast.items.value.tolist(), rel=1e-3, abs=1e-4)


@pytest.mark.self_check
def test_bfloat16_is_recorded_and_stays_near_float32(tmp_path):
    run = Study(tmp_path).sweep(model={"name": "./model", "dtype": "bfloat16"}, **ALL_PANELS)
    expected = expected_scores(tiny.model(), tiny.tokenizer(), {1: 2 * VECTOR}, "all")[0]["logit_diff"]
    assert (run.manifest.model.dtype, run.manifest.dropped_shortcuts) == ("bfloat16", {})
    assert 1e-4 < abs(scores(run, "logit_diff", alpha=2) - expected).max() < 0.2
    assert scores(run, "kl", alpha=0) == [0, 0, 0]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize(("device", "dtype", "tolerance"), [("cuda", "float32", 1e-3), ("auto", None, 0.3)])
@pytest.mark.self_check
def test_a_gpu_scores_as_defined(tmp_path, device, dtype, tolerance):
    run = Study(tmp_path).sweep(model={"name": "./model", "device": device, "dtype": dtype}, **ALL_PANELS)
    expected = expected_scores(tiny.model(), tiny.tokenizer(), {1: 2 * VECTOR}, "all")[0]
    assert (run.manifest.model.device, run.manifest.model.dtype) == ("cuda", dtype or "bfloat16")
    assert run.manifest.dropped_shortcuts == {}
    for metric in ("logit_diff", "kl"):
        assert scores(run, metric, alpha=2) == pytest.approx(list(expected[metric]), abs=tolerance)
