import numpy as np
import pytest
import torch

import reference
import tiny
from method_cases import fitted, spec, sweep
from steercurve.data.items import Pair
from steercurve.engine.text import Encoder
from steercurve.methods.prompt_pair import aligned_tokens
from steercurve.spec import ModelSpec

PAIR = {"positive": "It may rain today", "negative": "cold"}


@pytest.mark.parametrize("positions", [None, "all"])
def test_each_difference_lands_on_its_own_position_in_padded_batches(tmp_path, positions):
    model, tokenizer = tiny.model("gpt2"), tiny.tokenizer()
    settings = spec(tmp_path, method="prompt-pair", vector=PAIR, alphas=[2]) | (
        {"positions": "all"} if positions else {}
    )
    run = sweep(settings, model)
    long, short = ([0, *tokenizer.encode(text)] for text in PAIR.values())
    short += tokenizer.encode(" ") * (len(long) - len(short))
    shifts = 2 * (reference.block_output(model, long, 1) - reference.block_output(model, short, 1))

    def add(_, __, hidden):
        reach = min(len(shifts), hidden.shape[1] if positions else len(prompt))
        return torch.cat([hidden[:, :reach] + shifts[:reach], hidden[:, reach:]], dim=1)

    model.transformer.h[1].register_forward_hook(add)
    scores, texts = run.items.query("alpha == 2 and metric == 'logit_diff'"), run.samples.query("alpha == 2")
    for score, row in zip(scores.value, texts.itertuples(), strict=True):
        prompt = tokenizer.encode(row.prompt)
        good, bad = (reference.logprob(model, prompt, tokenizer.encode(t), {}, "all") for t in (" so good", " too bad"))
        assert score == pytest.approx(good - bad, abs=1e-3)
        assert row.text == tokenizer.decode(reference.greedy(model, prompt, 4, {}, "all"), skip_special_tokens=True)


def test_the_random_control_has_the_same_length_at_each_position(tmp_path):
    method = fitted(spec(tmp_path, method="prompt-pair", vector=PAIR), tiny.model()).method
    own, random = method.differences[1], method.randomised((0,)).differences[1]
    assert np.linalg.norm(random, axis=1) == pytest.approx(np.linalg.norm(own, axis=1), rel=1e-5)
    assert not own[0].any() and not np.allclose(own, random)


def test_padding_keeps_a_chat_templates_closing_aligned():
    tokenizer = tiny.tokenizer(tiny.TEMPLATE)
    long, short = aligned_tokens(Pair(0, *PAIR.values(), are_prompts=True), Encoder(tokenizer, ModelSpec(name="m"), 99))
    assert len(long) == len(short) and tokenizer.decode(short).endswith(" \n[assistant]\n")
