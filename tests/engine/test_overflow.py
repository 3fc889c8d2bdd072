"""Activations that pass float16's range."""

import math

import pytest
import torch

import tiny
from steercurve.core.errors import RunError
from steercurve.core.requests import Generate, Score
from steercurve.engine.activations import reference_text
from steercurve.engine.edits import UNSTEERED
from steercurve.engine.engine import Engine
from steercurve.engine.model import LanguageModel
from steercurve.engine.self_check import drop_wrong_shortcuts
from tiny_requests import CONTEXT, numbers, plain, steering
from tiny_study import Study

HUGE = 399  # a token
GRID = [UNSTEERED, steering(1)]


def overflowing_at(tokens):
    model = tiny.model().half().requires_grad_(False)
    model.model.embed_tokens.weight[tokens] *= 1e6
    return model


@pytest.mark.parametrize(
    "ask",
    [
        lambda context: Score(context, ((20, 21), (22,))),
        lambda context: Score(context, ((20, 21),), context),
        lambda context: Generate(context, 2, rescore_from=1),
    ],
    ids=["options", "a window", "generation"],
)
def test_an_item_that_overflows_spoils_no_other(ask):
    model, requests = overflowing_at(HUGE), [ask((5, 6, 7)), ask((5, HUGE, 7)), ask((8, 9, 10, 11))]
    answers = Engine(LanguageModel(model)).answer(requests, GRID)
    assert [any(map(math.isnan, numbers([row]))) for row in answers] == [False, True, False]
    assert numbers(answers) == pytest.approx(plain(model, requests, GRID), abs=0.05, nan_ok=True)


def test_padding_that_overflows_spoils_no_item():
    model, requests = (
        overflowing_at(0),
        [Score(CONTEXT, ((20,), (21, 22, 23))), Generate(CONTEXT, 2), Generate((9,), 2)],
    )
    answers = Engine(LanguageModel(model), shortcuts={"batch", "kv_cache", "batch_generation"}).answer(requests, GRID)
    assert numbers(answers) == pytest.approx(plain(model, requests, GRID), abs=0.05)


def test_an_item_that_overflows_costs_no_shortcut():
    requests = [Score((5, 6), ((20,),)), Score((HUGE, *CONTEXT), ((20,),))]
    assert drop_wrong_shortcuts(Engine(LanguageModel(overflowing_at(HUGE))), requests, GRID) == {}


@pytest.mark.parametrize("where", ["everywhere", "in ordinary text"])
def test_a_model_that_overflows_is_told_to_change_its_dtype(tmp_path, where):
    tokenizer = tiny.tokenizer()
    tokens = torch.arange(tiny.VOCABULARY) if where == "everywhere" else tokenizer.encode(reference_text())[5]
    with pytest.raises(RunError, match=r"float16; set model\.dtype to bfloat16 or float32"):
        Study(tmp_path).sweep({"model": overflowing_at(tokens), "tokenizer": tokenizer})
