"""What a sweep confirms before it trusts the engine."""

import math

import pytest
import torch

import tiny
from steercurve.engine.checks import confirm_arrival, drop_wrong_shortcuts
from steercurve.engine.engine import Engine
from steercurve.engine.model import LanguageModel
from steercurve.engine.requests import Generate
from steercurve.errors import RunError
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
def test_a_shortcut_that_leaves_no_text_to_rescore_is_dropped(logit):
    def spoil_batches(_, __, logits):
        return logits.index_fill(-1, torch.tensor([1]), logit) if len(logits) > 1 else logits

    model, prompts = tiny.model(), [Generate(CONTEXT, 4), Generate((9, 8), 4)]
    model.lm_head.register_forward_hook(spoil_batches)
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
