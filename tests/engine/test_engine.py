"""The engine's answers: where steering lands, and what happens when something goes wrong."""

import math
from collections import Counter
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import reference
import tiny
from steercurve.core.errors import RunError
from steercurve.core.requests import Generate, Score
from steercurve.engine import cpu_attention
from steercurve.engine.batching import SHORTCUTS
from steercurve.engine.edits import Intervention, Site
from steercurve.engine.engine import Engine
from steercurve.engine.generation import TokenPicker
from steercurve.engine.model import LanguageModel
from steercurve.engine.plain import predictions
from tiny_requests import CONTEXT, REQUESTS, SCORE, numbers, plain, steering

MODES = ["all", "response", "prompt"]
MODELS = {name: LanguageModel(tiny.model(name)) for name in ("gpt2", "llama", "mistral")}


def tokens(most):
    return st.lists(st.integers(2, 5), min_size=1, max_size=most).map(tuple)  # few kinds, so that prefixes recur


def part_at_a_tie(model, request, intervention, answers):
    """Two tokens that are equally likely but for rounding may change places."""
    pairs = zip(*(getattr(answer, "tokens", ()) for answer in answers), strict=False)
    for at, (ours, theirs) in enumerate(pairs):
        if ours != theirs:
            logprobs = predictions(model, request.context, answers[0].tokens[:at], intervention)[-1]
            return abs(logprobs[ours] - logprobs[theirs]) < 1e-5
    return False


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    name=st.sampled_from(list(MODELS)),
    requests=st.lists(
        st.builds(Score, tokens(12), st.lists(tokens(4), min_size=1, max_size=3).map(tuple), st.none() | tokens(3))
        | st.builds(Score, st.just((0,)), st.tuples(tokens(12)), st.just((0,)))
        | st.builds(
            Generate,
            tokens(12),
            st.sampled_from([1, 3, 4, 6]),
            st.sampled_from([0.0, 1.0]),
            seed=st.integers(0, 9),
            rescore_from=st.sampled_from([None, 2]),
        ),
        min_size=1,
        max_size=5,
    ),
    grid=st.lists(
        st.tuples(st.sampled_from([-1, 0.02, 0.5]), st.sets(st.integers(0, 3), max_size=2)), min_size=1, max_size=4
    ),
    mode=st.sampled_from(MODES),
    budget=st.sampled_from([1, 7, 24, 64, 1024]),
    wasted_pairs=st.sampled_from([0, 16, cpu_attention.WASTED_PAIRS]),  # small trees need small tiles to have several
    page=st.sampled_from([1, 3, cpu_attention.PAGE]),
    instructions=st.sampled_from(["AVX2", "AVX512"]),
)
@pytest.mark.slow
def test_fast_equals_plain(name, requests, grid, mode, budget, wasted_pairs, page, instructions):
    interventions = [steering(alpha, sorted(layers), mode) for alpha, layers in grid]
    engine = Engine(MODELS[name], budget)
    with (
        mock.patch.object(cpu_attention, "WASTED_PAIRS", wasted_pairs),
        mock.patch.object(cpu_attention, "PAGE", page),
        mock.patch.object(torch.backends.cpu, "get_cpu_capability", lambda: instructions),
    ):
        fast = engine.answer(requests, interventions)
    slow = Engine(MODELS[name], shortcuts=()).answer(requests, interventions)
    for request, *rows in zip(requests, fast, slow, strict=True):
        for intervention, *answers in zip(interventions, *rows, strict=True):
            assume(not part_at_a_tie(MODELS[name], request, intervention, answers))
    assert numbers(fast) == pytest.approx(numbers(slow), abs=1e-3)
    for request, row in zip(requests, fast, strict=True):
        for answer in (answer for answer in row if getattr(answer, "unsteered_logprob", None) is not None):
            expected = reference.logprob(MODELS[name].module, request.context, answer.tokens, {}, "all")
            assert request.rescore_from and answer.unsteered_logprob == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("mode", MODES)
def test_scoring_an_answer_in_one_pass_equals_generating_it(mode):
    engine = Engine(MODELS["llama"])
    [[generated]] = engine.answer([Generate(CONTEXT, 3)], [steering(1, mode=mode)])
    [[steered, unsteered]] = engine.answer(
        [Score(CONTEXT, (generated.tokens,))], [steering(1, mode=mode), Intervention()]
    )
    assert len(generated.tokens) == 3
    assert steered.logprobs[0] == pytest.approx(generated.logprob, abs=1e-3)
    assert abs(steered.logprobs[0] - unsteered.logprobs[0]) > 0.05


@pytest.mark.parametrize("architecture", ["gpt2", "mistral"])
@pytest.mark.slow
def test_nothing_depends_on_batch_size_order_or_the_kv_cache(architecture):
    requests = [*REQUESTS, Generate((9,), 4), Generate((9, 8, 7), 4)]
    model, grid = MODELS[architecture], [steering(1), steering(-1)]
    expected = plain(model.module, requests, grid)
    assert numbers(Engine(model).answer(requests[::-1], grid)[::-1]) == pytest.approx(expected, abs=1e-3)
    for shortcuts in (SHORTCUTS, {"batch", "kv_cache", "batch_generation"}, {"kv_cache"}):
        assert numbers(Engine(model, 32, shortcuts).answer(requests, grid)) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("shortcuts", [(), SHORTCUTS])
@pytest.mark.slow
def test_the_log_softmax_of_a_bfloat16_model_is_taken_in_float32(shortcuts):
    every_token = Score(CONTEXT, tuple((token,) for token in range(tiny.VOCABULARY)))
    engine = Engine(LanguageModel(tiny.model().bfloat16()), shortcuts=shortcuts)
    assert np.exp(engine.answer([every_token], [steering(1)])[0][0].logprobs).sum() == pytest.approx(1, abs=1e-5)


def test_greedy_ignores_the_generation_config_but_for_its_end_tokens():
    model = tiny.model()
    expected = reference.greedy(model, CONTEXT, 8, {}, "all")
    model.generation_config.update(do_sample=True, repetition_penalty=5.0, suppress_tokens=[expected[0]])
    model.generation_config.eos_token_id = [1, expected[5]]
    [[generated]] = Engine(LanguageModel(model)).answer([Generate(CONTEXT, 8)], [Intervention()])
    assert (generated.tokens, generated.finished) == (expected[:5], True)


def test_sampling_follows_the_models_distribution_within_top_p():
    model = MODELS["llama"]
    probabilities = (reference.log_probabilities(model.module, CONTEXT, 1, {}, "all")[-1] / 0.3).softmax(-1)
    top, order = probabilities.sort(descending=True)
    kept = top[: int((top.cumsum(0) < 0.6).sum()) + 1]
    requests = [Generate(CONTEXT, 1, 0.3, 0.6, seed) for seed in range(600)]
    drawn = Counter(row[0].tokens[0] for row in Engine(model).answer(requests, [Intervention()]))
    assert len(kept) > 1 and set(drawn) == set(order[: len(kept)].tolist())
    assert [drawn[token] / 600 for token in order[: len(kept)].tolist()] == pytest.approx(kept / kept.sum(), abs=0.06)


@pytest.mark.parametrize("top_p", [0.3, 0.9, 1.0])
def test_a_seed_draws_the_token_that_a_stable_sort_gives_it(top_p):
    """Stored runs' sampled answers depend on this. Rounded logits tie, as in half precision."""
    logprobs = (2 * torch.randn(200, 50, generator=torch.Generator().manual_seed(0))).round().log_softmax(-1)
    logprobs[0] = math.nan
    requests = [Generate(CONTEXT, 1, 0.7, top_p, seed) for seed in range(200)]
    picked = TokenPicker(MODELS["llama"], requests)(logprobs, torch.arange(200), 0)
    assert 0 <= picked[0] < 50
    for seed in range(1, 200):
        ranked, order = (logprobs[seed] / 0.7).softmax(-1).sort(descending=True, stable=True)
        kept = ranked.cumsum(0)[: (ranked.cumsum(0) < top_p).sum() + 1]
        assert picked[seed] == order[(kept < np.random.default_rng(seed).random() * kept[-1]).sum()]


@pytest.mark.parametrize("shortcuts", [(), SHORTCUTS])
def test_suppressed_tokens_leave_kl_finite(shortcuts):
    model, window = tiny.model(), Score((0,), (CONTEXT,), (0,))
    model.lm_head.register_forward_hook(lambda _, __, logits: logits.index_fill(-1, torch.tensor([399]), -math.inf))
    [[unsteered, steered]] = Engine(LanguageModel(model), None, shortcuts).answer(
        [window], [Intervention(), steering(1)]
    )
    assert unsteered.kl == (0,) and 0.1 < steered.kl[0] < math.inf


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("request_", [SCORE, Generate(CONTEXT, 4)], ids=["scoring", "generating"])
def test_a_failure_leaves_the_model_as_it_was(error, request_):
    model = tiny.model()
    engine, before, calls = Engine(LanguageModel(model)), reference.logprob(model, CONTEXT, (3,), {}, "all"), []

    def fail_once_steered(*_):
        calls.append(1)
        if len(calls) == 2:
            raise error

    with model.model.layers[3].register_forward_pre_hook(fail_once_steered), pytest.raises(error):
        engine.answer([request_], [steering(1)])
    assert reference.logprob(model, CONTEXT, (3,), {}, "all") == before
    assert not any(
        part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part) for part in model.modules()
    )
    assert model.config._attn_implementation == "sdpa"


def with_memory_for(most_tokens, error=torch.OutOfMemoryError):
    def allocate(_, args):
        if args[0].shape[:-1].numel() > most_tokens:
            raise error

    model = tiny.model()
    engine = Engine(LanguageModel(model))
    model.model.layers[3].mlp.register_forward_pre_hook(allocate)
    return engine


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, RuntimeError("MPS backend out of memory")])
@pytest.mark.slow
def test_running_out_of_memory_shrinks_the_batch_and_changes_nothing(error):
    engine, grid = with_memory_for(30, error), [steering(alpha) for alpha in range(1, 7)]
    assert numbers(engine.answer(REQUESTS, grid)) == pytest.approx(plain(tiny.model(), REQUESTS, grid), abs=1e-3)
    assert engine.tuning.batch_tokens < 64
    readings = [((token, *CONTEXT), 2) for token in range(9)]
    expected = [reference.block_output(tiny.model(), text, 3)[-2:].mean(0) for text, _ in readings]
    assert with_memory_for(30).read(readings, [Site(3)])[:, 0] == pytest.approx(np.array(expected), abs=1e-3)


def test_too_little_memory_for_one_sequence_is_said_so():
    with pytest.raises(RunError, match="out of memory"):
        with_memory_for(3).answer(REQUESTS, [steering(1)])
