"""`steer` around a user's own forward passes and `generate` calls."""

import asyncio
import copy
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import DynamicCache

import reference
import steercurve
import synthetic
import tiny
from steercurve import InputError, SteeringVector, steer
from steercurve.engine.model import LanguageModel
from tiny_study import CHAT, FROM_PAIRS, PROMPTS, VECTOR, Study

pytestmark = pytest.mark.slow
CONTEXTS = [(5, 6, 7, 8, 9, 10), (11, 12, 13), (14,)]
RAW = {"alpha": 1, "layer": 1, "alpha_unit": "raw"}
CACHE = LanguageModel(tiny.model()).cache_argument  # its name depends on the version of transformers


def generate(model, contexts=CONTEXTS, **options):
    width = max(map(len, contexts))
    tokens = torch.tensor([(1,) * (width - len(context)) + tuple(context) for context in contexts])
    rows = model.generate(tokens, attention_mask=(tokens != 1).long(), max_new_tokens=5, do_sample=False, **options)
    return [tuple(token for token in row if token != 1) for row in rows[:, width:].tolist()]


def next_blocks_input(model, tokens, **inputs):
    seen = []
    with reference.blocks_of(model)[2].register_forward_pre_hook(lambda _, args: seen.append(args[0])):
        model(tokens, **inputs)
    return seen[0].detach().numpy()


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_a_padded_batch_generates_as_each_prompt_alone(architecture):
    model = tiny.model(architecture)
    for mode in ("all", "response", "prompt"):
        expected = [reference.greedy(model, context, 5, {1: VECTOR}, mode) for context in CONTEXTS]
        with steer(model, VECTOR, positions=mode, **RAW):
            assert generate(model) == expected, mode
            assert generate(model, use_cache=False) == expected, mode
            assert generate(model, CONTEXTS[1:2]) == expected[1:2], mode


@pytest.mark.parametrize("architecture", ["llama", "bloom"], ids=["tensor-blocks", "tuple-blocks"])
@pytest.mark.parametrize(
    ("mode", "moved"), [("all", [1, 1, 1, 1, 1]), ("response", [0, 0, 1, 1, 1]), ("prompt", [1, 1, 1, 0, 0])]
)
def test_the_next_blocks_input_moves_by_the_push_at_the_steered_positions_of_every_row(architecture, mode, moved):
    model, tokens = tiny.model(architecture), torch.arange(5, 20).reshape(3, 5)
    before = next_blocks_input(model, tokens)
    with steer(model, VECTOR, alpha=-3, layer=-3, alpha_unit="absolute", positions=mode, prompt_length=3):
        shift = next_blocks_input(model, tokens) - before
    assert shift == pytest.approx(np.tile(np.outer(moved, -3 * VECTOR / np.linalg.norm(VECTOR)), (3, 1, 1)), abs=1e-5)
    assert not shift[:, ~np.array(moved, dtype=bool)].any()


@pytest.mark.parametrize("architecture", ["llama", "opt", "gemma3-multimodal"])
def test_a_prompt_ends_before_its_right_padding(architecture):
    model, tokens = tiny.model(architecture), torch.tensor([[5, 6, 7, 1], [1, 5, 6, 7]])
    before = next_blocks_input(model, tokens, attention_mask=tokens != 1)
    with steer(model, VECTOR, positions="response", **RAW):
        after = next_blocks_input(model, tokens, attention_mask=tokens != 1)
    assert (after != before).any(axis=-1).tolist() == [[0, 0, 1, 1], [0, 0, 0, 1]]


REPEATING = (5, 6, 7, 8, 5, 6, 7, 9, 5, 6)  # so that prompt lookup has something to propose


@pytest.mark.parametrize("mode", ["all", "response", "prompt"])
@pytest.mark.parametrize(
    "option", ["assistant_model", "prompt_lookup_num_tokens", "assistant_early_exit", "prefill_chunk_size"]
)
def test_a_faster_way_to_generate_writes_the_same(option, mode):
    model = tiny.model()
    value = tiny.model(seed=1) if option == "assistant_model" else 3
    contexts = [REPEATING, *CONTEXTS] if option == "prefill_chunk_size" else [REPEATING]
    expected = [reference.greedy(model, context, 5, {1: 3 * VECTOR}, mode) for context in contexts]
    with steer(model, 3 * VECTOR, positions=mode, **RAW):
        assert generate(model, contexts, **{option: value}) == expected


@pytest.mark.parametrize(
    "options", [{"guidance_scale": 2.0}, {"token_healing": True}, {"cache_implementation": "paged"}], ids=str
)
def test_an_option_that_reads_another_prompt_is_refused_by_name(options):
    model = tiny.model()
    with steer(model, VECTOR, positions="response", **RAW), pytest.raises(InputError, match=next(iter(options))):
        generate(model, CONTEXTS[:1], **options)


def test_beams_of_a_padded_batch_are_those_of_each_prompt_alone():
    model = tiny.model()
    with steer(model, VECTOR, positions="response", **RAW):
        assert generate(model, num_beams=2) == [generate(model, [context], num_beams=2)[0] for context in CONTEXTS]


@pytest.mark.parametrize("mode", ["all", "response", "prompt"])
def test_threads_that_generate_in_one_block_each_get_their_own_answer(mode):
    model, together = tiny.model(), threading.Barrier(len(CONTEXTS), timeout=20)
    expected = [[reference.greedy(model, context, 5, {1: VECTOR}, mode)] for context in CONTEXTS]

    def keep_in_step(*_):
        together.wait()

    with steer(model, VECTOR, positions=mode, **RAW), ThreadPoolExecutor(len(CONTEXTS)) as threads:
        model.model.layers[0].register_forward_hook(keep_in_step)
        assert list(threads.map(lambda context: generate(model, [context]), CONTEXTS)) == expected


def test_a_block_lasts_until_its_threads_have_generated():
    model, has_begun, has_ended = tiny.model(), threading.Event(), threading.Event()
    expected = [reference.greedy(model, CONTEXTS[0], 5, {1: VECTOR}, "all")]

    def dawdle(*_):
        has_begun.set()
        has_ended.wait(0.1)

    with ThreadPoolExecutor(1) as threads:
        with steer(model, VECTOR, **RAW):
            model.model.layers[0].register_forward_hook(dawdle)
            answers, too_late = threads.submit(generate, model, CONTEXTS[:1]), model.generate
            has_begun.wait(20)
        has_ended.set()
        assert answers.result() == expected
    with pytest.raises(InputError, match="block that has ended"):
        too_late(torch.tensor(CONTEXTS[:1]))


def test_blocks_add_up_when_nested_and_are_refused_side_by_side():
    model = tiny.model()
    once, twice = ([reference.greedy(model, CONTEXTS[0], 5, {1: times * VECTOR}, "all")] for times in (1, 2))

    async def request():
        with steer(model, VECTOR, **RAW):
            return await asyncio.to_thread(generate, model, CONTEXTS[:1])

    async def two_requests():
        return await asyncio.gather(request(), request(), return_exceptions=True)

    with steer(model, VECTOR, **RAW), ThreadPoolExecutor(1) as threads:
        with pytest.raises(InputError, match="another thread"):
            threads.submit(asyncio.run, request()).result()
        assert asyncio.run(request()) == twice
    answer, refusal = asyncio.run(two_requests())
    assert answer == once and isinstance(refusal, InputError)


@pytest.mark.parametrize("mode", ["all", "response", "prompt"])
def test_a_cache_kept_over_a_chat_gives_the_sweeps_text_or_is_refused(mode):
    model, cache = tiny.model(), DynamicCache()
    with steer(model, VECTOR, positions=mode, **RAW):
        [reply] = generate(model, CONTEXTS[:1], **{CACHE: cache})
    chat = (*CONTEXTS[0], *reply, 20, 21)
    expected = [reference.greedy(model, chat, 5, {1: VECTOR}, mode)]
    with steer(model, VECTOR, positions=mode, **RAW):
        if mode == "all":
            assert generate(model, [chat], **{CACHE: cache}) == expected
            return
        with pytest.raises(InputError, match="cache"):
            generate(model, [chat], **{CACHE: copy.deepcopy(cache)})
        with pytest.raises(InputError, match="cache"):
            model(torch.tensor([chat[-3:]]), **{CACHE: cache})
        assert generate(model, [chat]) == expected


@torch.no_grad()
def test_an_unsteered_prefix_may_be_cached_for_a_response():
    model, cache = tiny.model(), DynamicCache()
    model(torch.tensor([CONTEXTS[0][:3]]), **{CACHE: cache})
    expected = [reference.greedy(model, CONTEXTS[0], 5, {1: VECTOR}, "response")]
    with steer(model, VECTOR, positions="response", **RAW):
        assert generate(model, CONTEXTS[:1], **{CACHE: cache}) == expected


@torch.no_grad()
@pytest.mark.parametrize("mode", ["response", "prompt"])
def test_loops_of_forward_passes_may_take_turns(mode):
    model = tiny.model()
    expected = [reference.greedy(model, context, 5, {1: VECTOR}, mode) for context in CONTEXTS]
    steps = []
    with steer(model, VECTOR, positions=mode, **RAW):
        outputs = [model(torch.tensor([context]), use_cache=True) for context in CONTEXTS]
        for _ in range(5):
            steps.append([int(output.logits[0, -1].argmax()) for output in outputs])
            outputs = [
                model(torch.tensor([[token]]), **{CACHE: output[CACHE]})
                for token, output in zip(steps[-1], outputs, strict=True)
            ]
    assert list(zip(*steps, strict=True)) == expected


@pytest.mark.parametrize(("architecture", "blocks"), [("gpt2", 6), ("gpt2", 4), ("llama", 6)])
def test_a_run_is_refused_on_a_model_of_another_build(tmp_path, architecture, blocks):
    run, other = Study(tmp_path).sweep(), tiny.model(architecture, num_hidden_layers=blocks)
    with pytest.raises(InputError, match=r"the run's model.* 4 blocks"), steer(other, run, alpha=1):
        pass
    for model, source in [(other, run.vector), (tiny.model(seed=1), run)]:
        unsteered = generate(model)
        with steer(model, source, **RAW):
            assert generate(model) != unsteered


def test_a_saved_vector_writes_what_the_sweep_wrote(tmp_path):
    study, model, tokenizer = Study(tmp_path), tiny.model(), tiny.tokenizer()
    chat = {"name": "chat", "kind": "generate", "data": "prompts.jsonl", "scorers": ["length"], "max_new_tokens": 5}
    run = study.sweep(target=[chat], alphas=[0.7], alpha_unit="residual", **FROM_PAIRS)
    steercurve.extract(study.spec(**FROM_PAIRS), tmp_path / "v.safetensors")
    for vector, options in [(tmp_path / "v.safetensors", {}), (run.vector.directions[1], {"tokenizer": tokenizer})]:
        with steer(model, vector, alpha=0.7, layer=np.int64(1), **options):
            answers = generate(model, [tokenizer.encode(row["prompt"]) for row in PROMPTS])
        assert [*map(tokenizer.decode, answers)] == run.samples.text[run.samples.alpha == 0.7].tolist()


def test_an_error_in_the_block_leaves_the_model_as_it_was():
    model = tiny.model()
    before = generate(model)
    with pytest.raises(KeyboardInterrupt), steer(model, VECTOR, **RAW):
        assert generate(model) != before
        raise KeyboardInterrupt
    assert generate(model) == before
    assert "generate" not in vars(model)


@pytest.mark.parametrize(
    ("vector", "changes", "message"),
    [
        (VECTOR[:1], {}, "width 1, and the model 32"),
        (VECTOR * 0, {}, "is zero"),
        (VECTOR * math.inf, {}, "NaN or infinite"),
        (VECTOR, {"layer": None}, "names no layer"),
        (VECTOR, {"layer": []}, "names no layer"),
        (VECTOR, {"layer": 4}, "4 is out of range"),
        (VECTOR, {"alpha": math.nan}, "alpha is nan"),
        (VECTOR, {"positions": "responses"}, "did you mean 'response'"),
        (VECTOR, {"alpha_unit": "residual"}, "alpha_unit='raw' if .* pass tokenizer="),
        (SteeringVector.from_raw({2: VECTOR}), {}, "no direction for layer 1"),
    ],
)
def test_what_cannot_be_steered_is_refused(vector, changes, message):
    with pytest.raises(InputError, match=message), steer(tiny.model(), vector, **RAW | changes):
        pass


PAIR = {"vector": {"positive": "It may rain", "negative": "cold"}}


@pytest.mark.parametrize(
    "changes",
    [
        {"positions": "response", "alpha_unit": "residual"},
        {"method": "ablate"},
        {"method": "ablate-everywhere", "positions": "response"},
        {"method": "weights"},
        {"method": "clamp", "want": "less", "layers": [[1, 2]]},
        {"method": {"name": "heads", "top": 3}, "layers": [[1, 2]], "alphas": [9]},
        {"method": "prompt-pair", **PAIR},
    ],
    ids=str,
)
def test_a_run_folder_steers_with_its_method_and_positions(tmp_path, changes):
    changes = {"target": [CHAT], "alphas": [1], "alpha_unit": None, **FROM_PAIRS, **changes}
    run, model, tokenizer = Study(tmp_path).sweep({"out": tmp_path / "run"}, **changes), tiny.model(), tiny.tokenizer()
    [alpha] = changes["alphas"]
    with steer(model, tmp_path / "run", alpha=alpha):
        answers = generate(model, [tokenizer.encode(row["prompt"]) for row in PROMPTS])
    unsteered, steered = (run.samples.text[run.samples.alpha == at].tolist() for at in (0, alpha))
    assert [*map(tokenizer.decode, answers)] == steered != unsteered


def working_run():
    """It recommends one of the two layers of its vector."""
    records = synthetic.records()
    layer = records.manifest.layers[0]
    vector = SteeringVector.from_raw({layer: VECTOR, 0: -VECTOR}, residual_norms={layer: 3.0, 0: 5.0}, together=False)
    records.manifest.model.width = tiny.WIDTH
    return steercurve.Run(replace(records, vector=vector))


def test_a_run_brings_its_recommended_setting_and_what_is_given_takes_its_place():
    run = working_run()
    layer, alpha = run.verdict.layer, run.verdict.alpha
    model, tokens = tiny.model(num_hidden_layers=max(layer + 1, 4)), torch.tensor([[5, 6, 7]])

    def logits(vector, **setting):
        with steer(model, vector, **setting):
            return model(tokens).logits

    def expected(vector, layer, push):
        return logits(vector, layer=layer, alpha=push, alpha_unit="absolute", positions=run.manifest.positions)

    assert torch.allclose(logits(run), expected(VECTOR, layer, 3 * alpha), atol=1e-5)
    assert torch.allclose(logits(run, alpha=-7), expected(VECTOR, layer, -21), atol=1e-5)
    assert torch.allclose(logits(run, alpha=0), model(tokens).logits, atol=1e-5)
    assert torch.allclose(logits(run, layer=0, alpha=2), expected(-VECTOR, 0, 10), atol=1e-5)
    with pytest.raises(InputError, match=f"recommends one only for layer {layer}; pass alpha="):
        logits(run, layer=0)


def test_layers_that_were_swept_apart_are_not_steered_together_unasked(tmp_path):
    study, model = Study(tmp_path), tiny.model()
    apart = study.sweep({"out": tmp_path / "run"}, layers="all", **FROM_PAIRS)
    for source in (apart, apart.vector, tmp_path / "run" / "vector.safetensors"):
        with pytest.raises(InputError, match="pass layer="), steer(model, source, alpha=0.1):
            pass
    with pytest.raises(InputError, match="the run recommends none"), steer(model, apart, layer=1):
        pass
    with steer(model, apart.vector, alpha=3, layer=[1, 2]):
        expected = generate(model)
    with steer(model, study.sweep(layers=[[1, 2]], **FROM_PAIRS).vector, alpha=3):
        assert generate(model) == expected


@pytest.mark.parametrize(("format", "name"), [("gguf", "v.gguf"), ("lm-eval", "v.pt")])
def test_an_exported_file_at_alpha_one_has_the_strength_that_was_exported(tmp_path, format, name):
    run, model = Study(tmp_path).sweep(alphas=[0.3], alpha_unit="residual", **FROM_PAIRS), tiny.model()
    steercurve.convert(run, format, tmp_path / name, alpha=0.3)
    with steer(model, run, alpha=0.3):
        expected = next_blocks_input(model, torch.tensor(CONTEXTS[:1]))
    for options in ({}, {"tokenizer": tiny.tokenizer()}):
        with steer(model, tmp_path / name, alpha=1, **options):
            assert next_blocks_input(model, torch.tensor(CONTEXTS[:1])) == pytest.approx(expected, abs=1e-4)
