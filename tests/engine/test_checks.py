"""What a sweep confirms before it trusts the engine."""

import math
from unittest import mock

import numpy as np
import pytest
import torch

import reference
import tiny
from steercurve.core.errors import RunError
from steercurve.core.requests import Generate, Score
from steercurve.engine import self_check
from steercurve.engine.batching import SHORTCUTS
from steercurve.engine.edits import Site
from steercurve.engine.engine import Engine
from steercurve.engine.kv_cache import Prefill
from steercurve.engine.model import LanguageModel
from steercurve.engine.self_check import confirm_arrival, drop_wrong_shortcuts
from tiny_requests import CONTEXT, REQUESTS, SCORE, numbers, plain, steering


def test_a_shift_that_never_arrives_stops_the_sweep():
    model = tiny.model()
    model.model.layers[2].register_forward_pre_hook(lambda _, args: (torch.ones_like(args[0]), *args[1:]))
    with pytest.raises(RunError, match=r"model\.layers\.1 doesn't reach"):
        confirm_arrival(LanguageModel(model), [1])


@pytest.mark.parametrize("strongest", [2.0, 1e6, 1e38], ids=["mild", "overwhelming", "overflowing"])
def test_a_wrong_shortcut_is_dropped_whatever_the_strongest_setting(strongest):
    model, grid = tiny.ignoring_positions(), [steering(1), steering(strongest)]
    engine = Engine(LanguageModel(model))
    assert set(drop_wrong_shortcuts(engine, REQUESTS[:2], grid)) == {"tree"}
    assert numbers(engine.answer([SCORE], grid[:1])) == pytest.approx(plain(model, [SCORE], grid[:1]), abs=1e-3)


@pytest.mark.parametrize("logit", [math.nan, 1e4], ids=["not a number", "ending at once"])
@pytest.mark.slow
def test_a_shortcut_that_leaves_no_text_to_rescore_is_dropped(logit):
    def spoil_generation_in_batches(_, __, kwargs, output):
        if kwargs["use_cache"] and len(output.logits) > 1:
            output.logits[..., 1] = logit

    model, prompts = tiny.model(), [Generate(CONTEXT, 4), Generate((9, 8), 4)]
    model.register_forward_hook(spoil_generation_in_batches, with_kwargs=True)
    engine = Engine(LanguageModel(model))
    assert set(drop_wrong_shortcuts(engine, prompts, [steering(1)])) == {"batch_generation"}
    assert numbers(engine.answer(prompts, [steering(1)])) == pytest.approx(
        plain(model, prompts, [steering(1)]), abs=1e-3
    )


@pytest.mark.parametrize("logit", [math.nan, 1e4], ids=["not a number", "ending at once"])
def test_no_text_is_no_fault_where_the_plain_path_has_none_either(logit):
    model = tiny.model()
    model.lm_head.register_forward_hook(lambda _, __, logits: logits.index_fill(-1, torch.tensor([1]), logit))
    engine = Engine(LanguageModel(model))
    assert drop_wrong_shortcuts(engine, [Generate(CONTEXT, 4)], [steering(1)]) == {}
    assert engine.answer([Generate(CONTEXT, 4)], [steering(1)])[0][0].tokens == ()


def test_attention_that_tiles_cannot_imitate_loses_them_and_keeps_the_tree():
    def favour_token_five(_, args, kwargs):
        bias = 3.0 * (tokens_in[-1] == 5)[:, None, None, :]
        return args, {**kwargs, "position_bias": bias.expand(-1, 4, bias.shape[-1], -1)}

    model, tokens_in = tiny.model(), []
    model.model.embed_tokens.register_forward_pre_hook(lambda _, args: tokens_in.append(args[0]))
    model.model.layers[2].self_attn.register_forward_pre_hook(favour_token_five, with_kwargs=True)
    engine = Engine(LanguageModel(model))
    assert set(drop_wrong_shortcuts(engine, [SCORE], [steering(1)])) == {"tiles"}
    assert numbers(engine.answer([SCORE], [steering(1)])) == pytest.approx(
        plain(model, [SCORE], [steering(1)]), abs=1e-3
    )


def test_a_tree_is_tested_even_if_the_sample_s_own_requests_make_none():
    model, windows = tiny.ignoring_positions(), [Score((0,), ((first, *CONTEXT),), (0,)) for first in (3, 4)]
    engine = Engine(LanguageModel(model))
    assert set(drop_wrong_shortcuts(engine, windows, [steering(1)])) == {"tree"}
    assert numbers(engine.answer(windows, [steering(1)])) == pytest.approx(
        plain(model, windows, [steering(1)]), abs=1e-3
    )


def test_activations_just_after_a_branch_are_right_in_a_model_with_short_convolutions():
    model = tiny.model("lfm2")
    texts = [(*CONTEXT, 20), (*CONTEXT, 21), (*CONTEXT, 22, *CONTEXT), (*CONTEXT, 23, *CONTEXT)]
    read = Engine(LanguageModel(model)).read([(text, 1) for text in texts], [Site(1)])
    expected = [reference.block_output(model, text, 1)[-1] for text in texts]
    assert read[:, 0] == pytest.approx(np.array(expected), abs=1e-3)


@pytest.mark.slow
def test_a_cache_that_cannot_lose_rows_is_found_before_any_text_has_ended(monkeypatch):
    monkeypatch.setattr("steercurve.engine.kv_cache._ReservedLayer.move_rows", lambda *_: None)
    engine = Engine(LanguageModel(tiny.model()), shortcuts=set(SHORTCUTS) - {"pages"})
    assert set(drop_wrong_shortcuts(engine, [Generate(CONTEXT, 30)], [steering(1), steering(2)])) == {
        "batch_generation"
    }


def test_resuming_is_tried_at_the_deepest_layer_of_a_scan():
    model = tiny.model("gemma4", layer_types=["full_attention"] * 4, num_kv_shared_layers=1)
    grid = [steering(alpha, [layer]) for layer, alpha in [(0, 1), (0, 2), (1, 1), (1, 2), (1, 3), (2, 1), (3, 1)]]
    engine = Engine(LanguageModel(model))
    drop_wrong_shortcuts(engine, [SCORE], grid)
    assert numbers(engine.answer([SCORE], grid)) == pytest.approx(plain(model, [SCORE], grid), abs=1e-3)


def test_a_generation_that_fills_the_model_s_context_can_be_checked():
    engine = Engine(LanguageModel(tiny.model("gpt2", max_position_embeddings=33)))
    assert drop_wrong_shortcuts(engine, [Generate(CONTEXT * 3, 4)], [steering(1)]) == {}


def test_an_end_token_that_the_model_cannot_predict_is_ignored():
    model = tiny.model()
    model.generation_config.eos_token_id = [reference.greedy(model, CONTEXT, 2, {}, "all")[1], tiny.VOCABULARY]
    assert drop_wrong_shortcuts(Engine(LanguageModel(model)), [Generate(CONTEXT, 4)], [steering(1)]) == {}


@pytest.mark.parametrize("longest", [2, 70], ids=["all fit a tree", "the longest doesn't"])
@pytest.mark.slow
def test_attention_that_pages_cannot_imitate_loses_them(longest):
    def favour_own_token(_, args, kwargs):
        queries, cache = kwargs["hidden_states"].shape[1], kwargs.get(engine.model.cache_argument)
        keys = queries + (0 if cache is None else cache.get_seq_length(2))
        return args, {**kwargs, "position_bias": 3 * torch.eye(keys)[None, None, -queries:]}

    model = tiny.model()
    engine = Engine(LanguageModel(model), 64, set(SHORTCUTS) - {"tiles"})
    model.model.layers[2].self_attn.register_forward_pre_hook(favour_own_token, with_kwargs=True)
    prompts = [Generate(CONTEXT, 4), Generate((9,) * longest, 4)]
    assert set(drop_wrong_shortcuts(engine, prompts, [steering(1)])) == {"pages"}


def test_a_wrong_rescoring_is_dropped(monkeypatch):
    own = Prefill.output_of
    monkeypatch.setattr(Prefill, "output_of", lambda *arguments: own(*arguments).flip(0))
    engine = Engine(LanguageModel(tiny.model()))
    assert set(drop_wrong_shortcuts(engine, [Generate(CONTEXT, 30)], [steering(1)])) == {"rescore"}


@pytest.mark.parametrize("reference_context", [None, (0,)], ids=["option", "window"])
def test_the_longest_text_is_checked_whole_with_logits_for_its_end_alone(reference_context, monkeypatch):
    monkeypatch.setattr(self_check, "SCORED_TOKENS", 8)
    model, lengths, logits = tiny.model(), [], []
    engine = Engine(LanguageModel(model), 64)
    model.model.embed_tokens.register_forward_pre_hook(lambda _, args: lengths.append(args[0].shape[1]))
    model.lm_head.register_forward_hook(lambda _, __, output: logits.append(output.shape[:-1].numel()))
    assert drop_wrong_shortcuts(engine, [Score((0,), (CONTEXT * 10,), reference_context)], [steering(1)]) == {}
    assert (max(lengths), max(logits)) == (100, 8)


def test_a_plain_path_that_runs_out_of_memory_says_what_to_do(monkeypatch):
    monkeypatch.setattr("steercurve.engine.plain.predictions", mock.Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(RunError, match="out of memory on a single sequence"):
        drop_wrong_shortcuts(Engine(LanguageModel(tiny.model())), [SCORE], [steering(1)])
