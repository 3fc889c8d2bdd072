"""`steer` with a run that has `when`."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import DynamicCache

import reference
import tiny
from steercurve import InputError, steer
from steercurve.engine.model import LanguageModel
from tiny_study import VECTOR
from tiny_when import MEETS, MISSES, PROMPTS, STEERED_ROWS, TARGET, WHEN, WhenStudy

TOKENIZER = tiny.tokenizer(tiny.TEMPLATE, padding_side="left")
CACHE = LanguageModel(tiny.model()).cache_argument  # its name depends on the version of transformers
SETTING = {"alpha": 2, "tokenizer": TOKENIZER}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return WhenStudy(tmp_path_factory.mktemp("when")).sweep({"cache": False}, when=WHEN, target=[TARGET])


def encoded(*conversations, system=None):
    opening = [{"role": "system", "content": system}] if system else []
    roles = ("user", "assistant", "user")
    chats = [
        opening + [{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)]
        for turns in conversations
    ]
    return TOKENIZER.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")


def generate(model, inputs, **options):
    rows = model.generate(**inputs, max_new_tokens=5, do_sample=False, **options)[:, inputs.input_ids.shape[1] :]
    return [tuple(token for token in row if token != 1) for row in rows.tolist()]


def expected(turns, is_steered, system=None):
    context = tuple(encoded(turns, system=system).input_ids[0].tolist())
    steered, plain = (reference.greedy(tiny.model(), context, 5, pushes, "all") for pushes in ({1: 2 * VECTOR}, {}))
    assert steered != plain
    return steered if is_steered else plain


@pytest.mark.slow
def test_each_row_of_a_batch_is_steered_or_not_by_its_first_message(run):
    model = tiny.model()
    chats = [[prompt] for prompt in PROMPTS] + [[MEETS, "Yes.", MISSES], [MISSES, "Yes.", MEETS]]
    for system in (None, MISSES * 3):
        wanted = [expected(turns, row in (*STEERED_ROWS, 4), system) for row, turns in enumerate(chats)]
        with steer(model, run, **SETTING):
            assert generate(model, encoded(*chats, system=system)) == wanted
            assert generate(model, encoded(*chats, system=system), use_cache=False) == wanted


def test_beams_follow_their_prompt(run):
    model, inputs = tiny.model(), encoded([MEETS], [MISSES])
    plain = generate(model, inputs, num_beams=3)
    with steer(model, run.vector, layer=1, alpha_unit="raw", alpha=2):
        steered = generate(model, inputs, num_beams=3)
    with steer(model, run, **SETTING):
        assert generate(model, inputs, num_beams=3) == [steered[0], plain[1]] != plain


def test_passes_that_go_on_from_a_cache_keep_the_first_decision(run):
    model = tiny.model()
    first, whole = encoded([MEETS]).input_ids[:, :-1], encoded([MEETS, "Yes.", MISSES]).input_ids
    with steer(model, run, **SETTING):
        cache = DynamicCache(config=model.config)
        model(first, **{CACHE: cache})
        in_parts = model(whole[:, first.shape[1] :], **{CACHE: cache}).logits[0, -1]
    with steer(model, run.vector, layer=1, alpha_unit="raw", alpha=2):
        torch.testing.assert_close(in_parts, model(whole).logits[0, -1], atol=1e-4, rtol=0)


def test_the_prompt_is_read_unsteered_inside_another_block_and_beside_other_threads(run):
    model, inputs = tiny.model(), encoded([MEETS], [MISSES])
    upsetting = {"layer": 0, "alpha_unit": "raw", "alpha": 3}
    with steer(model, VECTOR, **upsetting):
        outer = generate(model, inputs)
        with steer(model, run.vector, layer=1, alpha_unit="raw", alpha=2):
            both = generate(model, inputs)
        with steer(model, run, **SETTING), ThreadPoolExecutor(3) as pool:
            found = list(pool.map(lambda _: generate(model, inputs), range(6)))
    assert outer[0] != both[0] and outer[1] != both[1]
    assert found == [[both[0], outer[1]]] * 6


def test_a_prompt_that_cannot_be_read_is_refused(run):
    model, tokens = tiny.model(), encoded([MEETS]).input_ids
    with pytest.raises(InputError, match="pass tokenizer="), steer(model, run, alpha=2):
        pass
    with steer(model, run, **SETTING):
        with pytest.raises(InputError, match="pass the whole prompt as input_ids"):
            model(inputs_embeds=model.get_input_embeddings()(tokens))
        system_only = DynamicCache(config=model.config)
        model(torch.tensor([TOKENIZER.encode(f"[system] {MISSES}\n")]), **{CACHE: system_only})
        with pytest.raises(InputError, match="decided otherwise for the text in this cache"):
            generate(model, encoded([MEETS], system=MISSES), **{CACHE: system_only})
