"""Every architecture, with whatever shortcuts its check leaves on, is held to the obvious implementation."""

from itertools import cycle

import numpy as np
import pytest
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import flash_attention_mask

import reference
import tiny
from steercurve.core.requests import Generate, Score
from steercurve.engine import cpu_attention
from steercurve.engine.edits import Intervention, Shift, Site
from steercurve.engine.engine import Engine
from steercurve.engine.model import LanguageModel
from steercurve.engine.self_check import confirm_arrival, drop_wrong_shortcuts

pytestmark = pytest.mark.slow
MODES = ["all", "response", "prompt"]
RANDOM = np.random.default_rng(0)
SHIFTS = [
    {block: RANDOM.standard_normal(tiny.WIDTH).astype(np.float32) for block in blocks}
    for blocks in [(), (1,), (1,), (0, 2), (3,)]
]
SCORES = [
    Score((5, 6, 7, 8, 9, 10, 11), ((20, 21, 22), (20, 23), (24,))),
    Score((5, 6, 7), ((30, 31), (32, 33, 34, 35, 36, 37))),
    Score((9,), ((40,), (41, 42))),
]
WINDOW = Score((0,), (tuple(range(50, 62)),), reference=(0,))
PROMPTS = [Generate((5, 6, 7, 8, 9, 10, 11), 6), Generate((5, 6, 12), 6), Generate((9,), 6)]
# Short enough for a tree within any sliding window, and a batch of their own.
BRIEF_PROMPTS = [Generate((5, 6, 7, 8), 3, rescore_from=1), Generate((5, 6, 12), 3, rescore_from=1)]
DROPPED = {
    # These place tokens by their index or carry a state from one to the next, so they can't read a tree.
    **{name: {"tree"} for name in ("bloom", "jamba", "lfm2")},
    "gemma4": {"resume"},  # its upper blocks read the keys and values of lower ones
}


def architectures_and_modes():
    """`make test` has each architecture in one mode, which they take in turn, and `make test-long` the other two."""
    for architecture, own in zip(tiny.ARCHITECTURES, cycle(MODES)):
        for mode in MODES:
            yield pytest.param(architecture, mode, marks=() if mode == own else pytest.mark.long)


@pytest.mark.parametrize(("architecture", "mode"), list(architectures_and_modes()))
def test_scores_and_text_equal_the_obvious_implementation(architecture, mode, monkeypatch):
    monkeypatch.setattr(cpu_attention, "WASTED_PAIRS", 16)  # small trees need small tiles to have several
    monkeypatch.setattr(cpu_attention, "PAGE", 2)
    model = tiny.model(architecture)
    engine = Engine(LanguageModel(model))
    interventions = [Intervention(tuple(Shift(Site(b), v) for b, v in shifts.items()), mode) for shifts in SHIFTS]
    requests = [*SCORES, WINDOW, *PROMPTS, *BRIEF_PROMPTS]

    confirm_arrival(engine.model, range(tiny.DEPTH))
    dropped = drop_wrong_shortcuts(engine, requests, interventions)
    responses = dict(zip(requests, engine.answer(requests, interventions), strict=True))

    assert set(dropped) == DROPPED.get(architecture, set())
    for index, shifts in enumerate(SHIFTS):
        for request in [*SCORES, WINDOW]:
            expected = [reference.logprob(model, request.context, c, shifts, mode) for c in request.continuations]
            assert responses[request][index].logprobs == pytest.approx(expected, abs=1e-3)
        expected_kl = reference.kl(model, WINDOW.context, WINDOW.continuations[0], shifts, mode)
        assert responses[WINDOW][index].kl[0] == pytest.approx(expected_kl, abs=1e-3)
        for request in [*PROMPTS, *BRIEF_PROMPTS]:
            written = responses[request][index].tokens
            assert reference.is_greedy(model, request.context, written, request.max_new_tokens, shifts, mode)
        for request in BRIEF_PROMPTS if architecture not in DROPPED else ():
            answer = responses[request][index]
            expected = reference.logprob(model, request.context, answer.tokens, {}, mode)
            assert answer.unsteered_logprob == pytest.approx(expected, abs=1e-3)
    assert responses[WINDOW][0].kl == (0.0,)
    assert abs(responses[SCORES[0]][1].logprobs[0] - responses[SCORES[0]][0].logprobs[0]) > 3e-3


@pytest.mark.parametrize("architecture", ["mistral", "gemma2", "gemma3", "gemma4"])
def test_pages_are_right_within_a_sliding_window(architecture):
    model, prompts = tiny.model(architecture, sliding_window=64), [Generate(tuple(range(5, 45)), 6), *PROMPTS[:2]]
    engine, steered = Engine(LanguageModel(model)), [Intervention((Shift(Site(1), SHIFTS[1][1]),))]
    assert set(drop_wrong_shortcuts(engine, prompts, steered)) == DROPPED.get(architecture, set())
    for request, [response] in zip(prompts, engine.answer(prompts, steered), strict=True):
        assert response.tokens == reference.greedy(model, request.context, 6, SHIFTS[1], "all")


def test_a_kernel_that_reads_masks_as_padding_is_never_given_a_tree():
    masks = []

    def attend(module, query, key, value, attention_mask, **options):
        masks.append(attention_mask)
        return sdpa_attention_forward(module, query, key, value, None, **options)

    AttentionInterface.register("padding_only", attend)
    AttentionMaskInterface.register("padding_only", flash_attention_mask)
    engine = Engine(LanguageModel(tiny.model(attn_implementation="padding_only")))
    engine.read([((5, 6, 7), 1), ((5, 6, 8, 9), 2)], [Site(1)])
    [[response], *_] = engine.answer(SCORES, [Intervention((Shift(Site(1), SHIFTS[1][1]),), "all")])

    assert masks and all(mask is None or mask.ndim == 2 for mask in masks)
    expected = [
        reference.logprob(tiny.model(), SCORES[0].context, c, SHIFTS[1], "all") for c in SCORES[0].continuations
    ]
    assert response.logprobs == pytest.approx(expected, abs=1e-3)
