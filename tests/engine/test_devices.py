"""What would make a GPU slow or fail, as far as a CPU and the `meta` device can show it."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import tiny
from steercurve.core.requests import Generate
from steercurve.engine import batching, edits
from steercurve.engine.batching import CACHE_BYTES, SHORTCUTS
from steercurve.engine.edits import Intervention, Rows, Shift, Site, SparingSinks, editing
from steercurve.engine.engine import Engine
from steercurve.engine.generation import TokenPicker
from steercurve.engine.model import LanguageModel
from steercurve.methods.ablation import Pull
from steercurve.methods.norm_preserving import NormPreserving
from steercurve.methods.own_function import Applied
from steercurve.methods.prompt_pair import ShiftByPosition
from tiny_requests import REQUESTS, steering

READS = {"tolist", "item", "numpy", "cpu", "nonzero", "equal", "__bool__", "__int__", "__float__", "__index__"}
ON_A_GPU = set(SHORTCUTS) - {"tiles", "pages", "onednn"}
UNIT = np.full(tiny.WIDTH, tiny.WIDTH**-0.5, dtype=np.float32)
EDITS = {
    "add": lambda alpha: Shift(Site(0), alpha * UNIT),
    "ablate": lambda alpha: SparingSinks(Pull(Site(0), UNIT, UNIT, (0.0, 0.0), alpha), 9.0),
    "prompt-pair": lambda alpha: ShiftByPosition(Site(0), alpha * np.stack([UNIT, UNIT])),
    "function": lambda alpha: Applied(Site(0), UNIT, alpha, "", NormPreserving().edit),
}


class Traffic(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result, name = function(*args, **kwargs or {}), function.__name__
        self.counts["operations"] += name != "__get__"
        self.counts["reads"] += name in READS
        self.counts["copies"] += name in ("tensor", "as_tensor") or (name == "to" and args[0].device != result.device)
        return result


def traffic_of(work):
    with Traffic() as traffic:
        work()
    return traffic.counts


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_a_decoding_step_reads_from_the_device_once_and_sends_it_nothing(architecture):
    engine = Engine(LanguageModel(tiny.model(architecture)), shortcuts=ON_A_GPU)
    engine.model.end_tokens = []

    def decoding(steps):
        requests = [Generate(context, steps) for context in ((2, 3, 4, 5), (3, 2))]
        return traffic_of(lambda: engine.answer(requests, [steering(alpha) for alpha in (0, 1, 2)]))

    short, long = decoding(5), decoding(15)
    assert (long["reads"] - short["reads"], long["copies"] - short["copies"]) == (10, 0)


def test_sampling_neither_reads_from_the_device_nor_sends_it_anything():
    model = LanguageModel(tiny.model())
    model.device = torch.device("meta")
    pick, asked = TokenPicker(model, [Generate((2,), 3, 0.7, 0.9)]), model.tensor([0, 0])
    counts = traffic_of(lambda: pick(torch.empty(2, tiny.VOCABULARY, device="meta"), asked, 1))
    assert counts["operations"] > 0 == counts["reads"] == counts["copies"]


def two_passes_on_meta(make_edit, settings):
    block, hidden = nn.Identity(), torch.empty(2 * settings, 3, tiny.WIDTH, device="meta", dtype=torch.bfloat16)
    positions = torch.empty(hidden.shape[:2], dtype=torch.long, device="meta")
    rows = Rows(np.arange(settings).repeat(2), positions, positions > 0)
    with editing([block], [Intervention((make_edit(float(alpha)),)) for alpha in range(settings)], rows):
        passes = [traffic_of(lambda: block(hidden)) for _ in range(2)]
        assert (block(hidden).device, block(hidden).dtype) == (hidden.device, hidden.dtype)
    return passes


@pytest.mark.parametrize("method", EDITS)
def test_an_edit_is_sent_to_its_device_once(method):
    first, second = two_passes_on_meta(EDITS[method], settings=3)
    assert first["copies"] > 0 == second["copies"] == second["reads"]
    assert {array for array, _ in edits._copies} <= {id(UNIT)}  # the others went with their edits


def test_any_number_of_shifts_takes_the_same_operations():
    few, many = (two_passes_on_meta(EDITS["add"], settings)[1] for settings in (2, 40))
    assert few == many


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "mistral"])
def test_a_generation_batch_is_sized_by_the_real_cache(architecture):
    model = LanguageModel(tiny.model(architecture))
    cache = model(model.tensor([[2, 3]]), use_cache=True).past_key_values
    assert sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers) == 2 * model.cached_bytes_per_token
    long = Generate((2,), CACHE_BYTES // model.cached_bytes_per_token // 10)
    tuning = Engine(model, shortcuts=ON_A_GPU).tuning
    assert (tuning.generation_rows([long]), tuning.generation_rows([Generate((2,), 8)])) == (10, 256)
    assert Engine(model).tuning.generation_rows([long]) == 9  # its last page is partly empty


def test_on_a_gpu_the_cache_gets_up_to_half_of_the_free_memory(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (30 * 2**30, 80 * 2**30))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 26 * 2**30)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 16 * 2**30)
    assert batching.cache_bytes(torch.device("cuda")) == 16 * 2**30


def test_no_pass_may_use_cudnn_s_attention_and_the_caller_s_choice_is_kept():
    model, allowed = tiny.model(), []
    model.model.layers[0].register_forward_pre_hook(lambda *_: allowed.append(torch.backends.cuda.cudnn_sdp_enabled()))
    Engine(LanguageModel(model)).answer(REQUESTS, [steering(1)])
    assert set(allowed) == {False} and torch.backends.cuda.cudnn_sdp_enabled()
