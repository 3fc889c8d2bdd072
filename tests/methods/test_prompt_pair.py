import numpy as np
import pytest
import torch

import reference
import steercurve
import tiny
from method_cases import fitted, spec, sweep, write
from steercurve.engine.model import LanguageModel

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
    steering = fitted(spec(tmp_path, method="prompt-pair", vector=PAIR), tiny.model())
    own, random = (arm.edits((1,), 1)[0].offsets for arm in (steering, steering.randomised((0,))))
    assert np.linalg.norm(random, axis=1) == pytest.approx(np.linalg.norm(own, axis=1), rel=1e-5)
    assert not np.allclose(own, random)


def test_on_a_chat_model_the_differences_land_on_the_users_words(tmp_path):
    model, tokenizer = tiny.model(), tiny.tokenizer(tiny.TEMPLATE)
    settings = spec(tmp_path, method="prompt-pair", vector={"positive": "good", "negative": "cold"}, alphas=[2])
    run = steercurve.sweep(settings, model=model, tokenizer=tokenizer, quiet=True)
    good, cold = (tokenizer.encode(f"[user] {word}") for word in ("good", "cold"))
    shifts = 2 * (reference.block_output(model, good, 1) - reference.block_output(model, cold, 1))
    assert shifts.any(dim=1).tolist() == [False] * len(tokenizer.encode("[user]")) + [True]

    def add(_, __, hidden):
        return torch.cat([hidden[:, : len(shifts)] + shifts, hidden[:, len(shifts) :]], dim=1)

    context, good = reference.joined(tokenizer, "The rain", "so good", True)
    with model.model.layers[1].register_forward_hook(add):
        expected = reference.logprob(model, context, good, {}, "all")
        expected -= reference.logprob(model, *reference.joined(tokenizer, "The rain", "too bad", True), {}, "all")
        logits = model(torch.tensor([context])).logits[0, -1]
    score = run.items.query("alpha == 2 and metric == 'logit_diff'").value.iloc[0]
    assert score == pytest.approx(expected, abs=1e-3)

    # A longer opening, here left padding, moves the words and the differences with them.
    with steercurve.steer(model, run, alpha=2):
        tokens = torch.tensor([[1, 1, *context]])
        assert torch.allclose(model(tokens, attention_mask=tokens != 1).logits[0, -1], logits, atol=1e-3)


@pytest.mark.parametrize("system", [None, "\n[user] good"], ids=["no system prompt", "a header in the system prompt"])
def test_in_a_chat_of_several_turns_steer_does_what_the_sweep_measured(tmp_path, system):
    model, tokenizer = tiny.model(), tiny.tokenizer(tiny.TEMPLATE)
    turns = [("user", "What is the weather like?"), ("assistant", "cold"), ("user", "It may rain today")]
    messages = [{"role": role, "content": content} for role, content in turns]
    data = write(tmp_path / "chat.jsonl", [{"prompt": messages, "positive": "good", "negative": "bad"}])
    target = [{"name": "chat", "kind": "contrast", "data": data}]
    settings = spec(tmp_path, method="prompt-pair", vector=PAIR, alphas=[8], positions="all", target=target)
    settings |= {"model": {"name": "tiny", "system": system}, "layers": [0]}
    run = steercurve.sweep(settings, model=model, tokenizer=tokenizer, quiet=True)
    unsteered, swept = (
        run.items.query(f"alpha == {alpha} and metric == 'logit_diff'").value.item() for alpha in (0, 8)
    )
    assert swept != pytest.approx(unsteered, abs=1e-2)

    if system:
        messages.insert(0, {"role": "system", "content": system})
    text = tokenizer.apply_chat_template(messages, tokenize=False) + "[assistant]"
    context = tokenizer.encode(text)
    good, bad = (tokenizer.encode(f"{text} {answer}")[len(context) :] for answer in ("good", "bad"))
    with steercurve.steer(model, run, alpha=8):
        steered = reference.logprob(model, context, good, {}, "all") - reference.logprob(model, context, bad, {}, "all")
    assert steered == pytest.approx(swept, abs=1e-3)


def test_a_later_turn_that_follows_a_kept_cache_is_not_steered_again(tmp_path):
    model, tokenizer = tiny.model(), tiny.tokenizer(tiny.TEMPLATE)
    settings = spec(tmp_path, method="prompt-pair", vector=PAIR, alphas=[2], positions="all")
    run = steercurve.sweep(settings, model=model, tokenizer=tokenizer, quiet=True)
    texts = "[user] What is the weather like?\n[assistant]", " cold", "\n[user] It may rain today\n[assistant]"
    question, answer, follow_up = (torch.tensor([tokenizer.encode(text)]) for text in texts)
    cache_name = LanguageModel(model).cache_argument  # it depends on the version of transformers
    with steercurve.steer(model, run, alpha=2):
        whole = model(torch.cat([question, answer, follow_up], dim=1)).logits[0, -1]
        cache = model(question, use_cache=True)[cache_name]
        model(answer, **{cache_name: cache})
        continued = model(follow_up, **{cache_name: cache}).logits[0, -1]
        steered_start = model(torch.cat([question, answer], dim=1), use_cache=True)[cache_name]
    expected = model(follow_up, **{cache_name: steered_start}).logits[0, -1]
    assert torch.allclose(whole, expected, atol=1e-4)
    assert torch.allclose(continued, expected, atol=1e-4)
