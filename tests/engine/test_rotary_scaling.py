"""Rotary scaling that follows the longest row of a batch, which must not reach the other rows."""

import numpy as np
import pytest
import torch

import reference
import tiny
from steercurve.core.requests import Generate, Score
from steercurve.engine.batching import SHORTCUTS
from steercurve.engine.edits import UNSTEERED, Site
from steercurve.engine.engine import Engine
from steercurve.engine.model import LanguageModel
from steercurve.engine.self_check import drop_wrong_shortcuts
from tiny_requests import numbers, plain, steering

SWITCH = 16
LONGROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}


def text(length):
    return tuple(range(length + 5, 2 * length + 5))


def phi3(**changes):
    return tiny.model("phi3", rope_parameters=dict(LONGROPE), original_max_position_embeddings=SWITCH, **changes)


def by_generate(model, request):
    tokens = model.generate(torch.tensor([request.context]), max_new_tokens=request.max_new_tokens, do_sample=False)
    return tuple(token for token in tokens[0, len(request.context) :].tolist() if token != 1)


@pytest.mark.parametrize("lengths", [(3, 8, 30), (3, 11, 12, 14, 16, 17)], ids=["a long prompt", "answers that cross"])
def test_answers_equal_generates_one_at_a_time(lengths):
    model, prompts = phi3(), [Generate(text(length), 6) for length in lengths]
    answers = Engine(LanguageModel(model)).answer(prompts, [UNSTEERED])
    assert [answer.tokens for [answer] in answers] == [by_generate(model, prompt) for prompt in prompts]


@pytest.mark.parametrize("mode", ["all", "response", "prompt"])
@pytest.mark.slow
def test_steered_and_sampled_answers_cross_the_switch_as_on_the_plain_path(mode):
    model, grid = phi3(), [UNSTEERED, steering(1, mode=mode), steering(-1, mode=mode)]
    model.generation_config.eos_token_id = list(range(1, 40))  # so that rows leave on both sides of the switch
    prompts = [Generate(text(length), 9, 1.0, seed=seed) for length in (4, 12, 17) for seed in range(3)]
    answers = Engine(LanguageModel(model)).answer(prompts, grid)
    assert numbers(answers) == pytest.approx(plain(model, prompts, grid), abs=1e-3)


@pytest.mark.parametrize("window", [None, 4])
def test_each_sequence_is_scored_as_it_is_alone(window):
    model, grid = phi3(sliding_window=window), [UNSTEERED, steering(1)]
    requests = [Score(text(length), ((20, 21), (22, 23, 24, 25, 26))) for length in (3, 8, 14, 30)]
    requests += [Score(text(8), (text(6),), text(length)) for length in (8, 14)]
    assert numbers(Engine(LanguageModel(model)).answer(requests, grid)) == pytest.approx(
        plain(model, requests, grid), abs=1e-3
    )


def test_each_text_is_read_as_it_is_alone():
    model, texts = phi3(), [text(length) for length in (5, SWITCH, SWITCH + 1, 30)]
    read = Engine(LanguageModel(model)).read([(tokens, 1) for tokens in texts], [Site(2)])
    expected = [reference.block_output(model, tokens, 2)[-1] for tokens in texts]
    assert read[:, 0] == pytest.approx(np.array(expected), abs=1e-3)


def test_an_answer_that_crosses_the_switch_costs_no_shortcut():
    prompts = [Generate(text(3), 6), Generate(text(SWITCH - 1), 6)]
    assert drop_wrong_shortcuts(Engine(LanguageModel(phi3())), prompts, [steering(1)]) == {}


def test_a_switch_is_found_where_only_some_kinds_of_layer_have_it():
    scaled = LONGROPE | {"original_max_position_embeddings": SWITCH, "factor": 32.0}
    kinds = {"full_attention": scaled, "sliding_attention": {"rope_type": "default", "rope_theta": 1e4}}
    model = tiny.model("gemma3", rope_parameters=kinds, sliding_window=256)
    requests = [Score(text(length), ((20, 21),)) for length in (8, 30)]
    assert numbers(Engine(LanguageModel(model)).answer(requests, [UNSTEERED])) == pytest.approx(
        plain(model, requests, [UNSTEERED]), abs=1e-3
    )


@pytest.mark.parametrize("shortcuts", [SHORTCUTS, {"batch", "kv_cache", "batch_generation"}])
def test_dynamic_scaling_never_starts_within_the_context_that_a_sweep_allows(shortcuts):
    dynamic = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 8.0}
    model = tiny.model(rope_parameters=dynamic, max_position_embeddings=SWITCH)
    requests = [Score(text(length), ((20,),)) for length in (3, 9, SWITCH)]
    requests += [Generate(text(SWITCH), 1), Generate(text(13), 4), Generate(text(3), 4)]
    answers = Engine(LanguageModel(model), shortcuts=shortcuts).answer(requests, [UNSTEERED])
    assert numbers(answers) == pytest.approx(plain(tiny.model(), requests, [UNSTEERED]), abs=1e-3)
