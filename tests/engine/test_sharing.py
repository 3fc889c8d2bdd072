"""What the engine computes only once, and how much it holds at a time."""

import math
from collections import Counter
from dataclasses import replace
from unittest import mock

import pytest
import torch

import reference
import tiny
from steercurve.core.requests import Generate, Score
from steercurve.engine.batching import SHORTCUTS
from steercurve.engine.cpu_attention import PAGE
from steercurve.engine.edits import Intervention, Site
from steercurve.engine.engine import Engine
from steercurve.engine.model import LanguageModel
from tiny_requests import CONTEXT, SCORE, numbers, plain, steering


def count_tokens(model):
    """How many tokens each block's MLP, and the head, go on to compute."""
    counts = Counter()
    parts = {**{index: block.mlp for index, block in enumerate(model.model.layers)}, "head": model.lm_head}
    for name, part in parts.items():
        part.register_forward_hook(lambda _, args, __, name=name: counts.update({name: args[0].shape[:-1].numel()}))
    return counts


@pytest.mark.parametrize(("mode", "steered_tokens"), [("all", 14), ("response", 5)])
def test_what_settings_and_options_have_in_common_is_computed_once(mode, steered_tokens):
    """The context's 10 tokens and 2 of each option are read. The last 5 of these 14 predict an option's token."""
    model = tiny.model()
    engine, counts = Engine(LanguageModel(model)), count_tokens(model)
    grid = [steering(alpha, [layer], mode) for layer in (1, 2) for alpha in (1, 2, 3)]
    engine.answer([SCORE, SCORE], [Intervention(), *grid])
    assert counts == {0: 14, 1: 14, 2: 14 + 3 * steered_tokens, 3: 14 + 6 * steered_tokens, "head": 7 * 5}


def test_items_share_their_prefix_and_reading_stops_at_the_deepest_layer():
    model = tiny.model()
    engine, counts = Engine(LanguageModel(model)), count_tokens(model)
    engine.answer([Score((*CONTEXT, token), ((3,),)) for token in range(8)], [Intervention()])
    assert counts[0] == len(CONTEXT) + 8
    counts.clear()
    engine.read([(CONTEXT, 1)], [Site(0), Site(1)])
    assert set(counts) == {0, 1}


def test_finished_rows_leave_a_generation_batch():
    model = tiny.model()
    model.generation_config.eos_token_id = reference.greedy(model, CONTEXT, 2, {}, "all")[1]
    engine, counts = Engine(LanguageModel(model)), count_tokens(model)
    responses = engine.answer([Generate(CONTEXT, 6), Generate((9, 8), 6)], [Intervention()])
    assert [len(row[0].tokens) for row in responses] == [1, 6]
    assert counts["head"] == 2 + 6


def test_a_prefix_that_fills_most_of_a_batch_is_still_shared():
    model, prefix = tiny.model(), CONTEXT * 40
    engine, counts = Engine(LanguageModel(model), 512), count_tokens(model)
    engine.answer([Score((*prefix, token), ((3,),)) for token in range(50)], [Intervention()])
    assert counts[0] == len(prefix) + 50


def attention_calls(engine, requests, interventions):
    """The rows, queries and keys of each call."""
    attend = torch.nn.functional.scaled_dot_product_attention
    with mock.patch.object(torch.nn.functional, "scaled_dot_product_attention", wraps=attend) as spy:
        engine.answer(requests, interventions)
    return [(len(call.args[0]), call.args[0].shape[2], call.args[1].shape[2]) for call in spy.call_args_list]


def test_attention_in_a_tree_grows_with_its_size_and_not_with_the_square():
    def pairs(items):
        requests = [Score((first, *CONTEXT * 2), ((3,),)) for first in range(items)]
        calls = attention_calls(Engine(LanguageModel(tiny.model())), requests, [Intervention()])
        assert {rows for rows, _, _ in calls} == {1}  # a tree is one row
        return sum(map(math.prod, calls))

    assert 0 < pairs(24) <= 5 * pairs(6)


def test_the_copies_of_a_prompt_s_keys_do_not_grow_with_the_settings():
    def most_keys(settings):
        grid = [steering(alpha + 1, mode="response") for alpha in range(settings)]
        calls = attention_calls(Engine(LanguageModel(tiny.model()), 256), [Score(CONTEXT * 25, ((3,),))], grid)
        return max(rows * keys for rows, _, keys in calls)

    assert most_keys(320) == most_keys(32) > most_keys(1)


def test_generation_writes_its_keys_in_place_also_after_rows_have_left():
    model, prompts, keys = tiny.model(), [Generate(CONTEXT, 6), Generate((9, 8), 6)], []
    model.generation_config.eos_token_id = reference.greedy(model, CONTEXT, 3, {}, "all")[2]
    engine = Engine(LanguageModel(model), shortcuts=set(SHORTCUTS) - {"pages"})
    with model.register_forward_hook(lambda _, __, out: keys.append(out[engine.model.cache_argument].layers[0].keys)):
        responses = engine.answer(prompts, [Intervention()])
    assert [len(step) for step in keys] == [2, 2, 2, 1, 1, 1]
    assert len({step.data_ptr() for step in keys}) == 1
    assert numbers(responses) == pytest.approx(plain(model, prompts, [Intervention()]), abs=1e-3)


@pytest.mark.parametrize(("mode", "steered_copies"), [("all", 3), ("response", 1)])
def test_rows_share_the_pages_of_their_prompts_as_far_as_they_are_steered_alike(mode, steered_copies):
    """Two prompts have two pages in common and one each. Each of the six rows writes in one more."""
    prompts = [Generate((7,) * 2 * PAGE + (token,) * (PAGE + 1), 3) for token in (8, 9)]
    model, grid = tiny.model(max_position_embeddings=256), [steering(alpha, mode=mode) for alpha in (1, 2, 3)]
    with mock.patch.object(torch.nn.functional, "embedding_bag", wraps=torch.nn.functional.embedding_bag) as spy:
        responses = Engine(LanguageModel(model)).answer(prompts, grid)
    values_by_block = [call.args[1] for call in spy.call_args_list[1 : 2 * tiny.DEPTH : 2]]
    pages = [len(values) // (PAGE * model.config.num_key_value_heads) for values in values_by_block]
    assert pages == [4 + 6] * 2 + [4 * steered_copies + 6] * 2
    assert numbers(responses) == pytest.approx(plain(model, prompts, grid), abs=1e-3)


def test_steered_text_is_rescored_by_the_blocks_above_the_steering_alone():
    def tokens_computed(rescore_from):
        model = tiny.model()
        engine, counts = Engine(LanguageModel(model)), count_tokens(model)
        engine.answer([Generate(CONTEXT, 5, rescore_from=rescore_from)], [Intervention(), steering(3)])
        return counts

    once_more = len(CONTEXT) + 4  # the unsteered row's own text needs no second reading
    assert tokens_computed(5) - tokens_computed(None) == {2: once_more, 3: once_more, "head": 5}
    assert tokens_computed(6) == tokens_computed(None)


def test_a_batch_has_prompts_enough_to_share_a_long_start_however_many_settings_there_are():
    model, start = tiny.model(), CONTEXT * 4
    prompts, grid = [Generate((*start, token, 3), 2) for token in range(16)], [steering(n + 1) for n in range(16)]
    engine, counts = Engine(LanguageModel(model), 128), count_tokens(model)  # 2 prompts by 16 settings would fill one
    engine.answer(prompts, grid)
    tree = len(start) + 8  # batches have 8 prompts and 4 settings
    assert counts[3] == 8 * (5 * tree + 32 * 2)


def test_a_batch_holds_more_settings_where_its_prompts_share_pages():
    def unsteered_passes(shortcuts):
        model = tiny.model(max_position_embeddings=1024)
        engine, counts = Engine(LanguageModel(model), shortcuts=shortcuts), count_tokens(model)
        engine.tuning = replace(engine.tuning, cached_per_batch_token=4.5)  # room for 16 whole rows
        engine.answer([Generate((7,) * 8 * PAGE + (token, 3), 1) for token in range(4)], grid)
        return counts[0] // (8 * PAGE)

    grid = [steering(alpha + 1) for alpha in range(12)]
    assert (unsteered_passes(set(SHORTCUTS) - {"pages"}), unsteered_passes(SHORTCUTS)) == (3, 1)


@pytest.mark.parametrize(
    ("architecture", "without"),
    [("mistral", None), ("gemma3", None), ("lfm2", "tree")],
    ids=["window", "mixed", "state"],
)
def test_prompts_that_no_tree_holds_keep_to_the_batch_s_tokens(architecture, without):
    model, sizes = tiny.model(architecture), []
    prompts = [Generate(CONTEXT * 2 + (token,) * token, 3) for token in (2, 9)] + [Generate((5, 6), 3)]
    grid = [steering(alpha, mode="response") for alpha in (1, 2, 3)]
    engine = Engine(LanguageModel(model), 64, set(SHORTCUTS) - {without})
    with model.get_input_embeddings().register_forward_pre_hook(lambda _, args: sizes.append(args[0].numel())):
        responses = engine.answer(prompts, grid)
    assert 32 < max(sizes) <= 64
    assert numbers(responses) == pytest.approx(plain(model, prompts, grid), abs=1e-3)
