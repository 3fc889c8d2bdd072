"""A torch or a transformers whose private parts have changed costs speed, and nothing else."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import PreTrainedConfig, PreTrainedModel

import reference
import tiny
from steercurve.engine import onednn
from steercurve.engine.edits import Site
from steercurve.engine.engine import Engine
from steercurve.engine.model import LanguageModel
from tiny_requests import CONTEXT, REQUESTS, numbers, plain, steering


def refuse(*_, **__):
    raise RuntimeError("no such overload")


def assert_right(engine):
    """With no check of the shortcuts before it, as in extraction."""
    texts = [(*CONTEXT, 20), (*CONTEXT, 21, 22)]
    expected = [reference.block_output(tiny.model(), text, 1)[-1] for text in texts]
    assert engine.read([(text, 1) for text in texts], [Site(1)])[:, 0] == pytest.approx(np.array(expected), abs=1e-3)
    assert numbers(engine.answer(REQUESTS, [steering(1)])) == pytest.approx(
        plain(tiny.model(), REQUESTS, [steering(1)]), abs=1e-3
    )


@pytest.mark.parametrize(
    "operators",
    [
        {},
        {"_linear_pointwise": refuse, "_reorder_linear_weight": refuse},
        {"_linear_pointwise": lambda x, weight, *_: x @ weight.T, "_reorder_linear_weight": lambda weight, _: -weight},
    ],
    ids=["gone", "with other arguments", "with another meaning"],
)
def test_without_onednns_operators_products_are_torchs_own(monkeypatch, operators):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(**operators))
    assert_right(Engine(LanguageModel(tiny.model())))
    assert not onednn.applies_to(tiny.model())


def test_a_model_that_does_not_say_which_attention_it_has_gets_no_tree():
    model = LanguageModel(tiny.model())
    model.config = SimpleNamespace(to_dict=model.config.to_dict)
    engine = Engine(model)
    assert not engine.tuning.shortcuts & {"tree", "tiles", "pages"}
    assert_right(engine)


@pytest.mark.parametrize("setter", [refuse, lambda *_: None], ids=["failing", "doing nothing"])
def test_attention_that_cannot_be_replaced_is_left_as_it_is(monkeypatch, setter):
    model = LanguageModel(tiny.model())
    monkeypatch.setattr(PreTrainedModel, "set_attn_implementation", setter)
    engine = Engine(model)
    assert engine.tuning.shortcuts & {"tree", "tiles", "pages"} == {"tree"}
    assert_right(engine)


def test_attention_is_replaced_through_the_public_setter(monkeypatch):
    model, private = LanguageModel(tiny.model()), PreTrainedConfig._attn_implementation

    def set_names_only(config, name):
        assert not isinstance(name, dict)
        private.fset(config, name)

    monkeypatch.setattr(PreTrainedConfig, "_attn_implementation", private.setter(set_names_only))
    engine = Engine(model)
    assert engine.tuning.shortcuts >= {"tiles", "pages"}
    assert_right(engine)


def test_an_image_encoder_keeps_its_own_attention():
    model = tiny.model("gemma3-multimodal", sliding_window=64)
    model.set_attn_implementation({"vision_config": "eager"})
    engine = Engine(LanguageModel(model))
    engine.read([(CONTEXT[:3], 1)], [Site(1)])
    assert engine.tuning.uses("tiles")
    parts = model.config.text_config, model.config.vision_config
    assert [config._attn_implementation for config in parts] == ["sdpa", "eager"]
