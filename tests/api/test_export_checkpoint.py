import json
import resource
import weakref
from contextlib import contextmanager

import peft
import pytest
import torch
import yaml
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer, LlavaConfig

import tiny
from command_line import assert_refused
from steercurve import InputError, convert
from steercurve.api import export_checkpoint
from steercurve.core.errors import RunError
from steercurve.engine.checkpoint import Checkpoint
from steercurve.reporting.model_card import card_files
from tiny_study import CHAT, Study
from unswept import ALPHA, SHIFTS, run_of

TOKENS = torch.arange(5, 25)[None]
EXACT = {
    "gpt2": "transformer.h",
    "neox": "gpt_neox.layers",
    "llama": "model.layers",
    "opt": "model.decoder.layers",
    "bloom": "transformer.h",
    "granite": "model.layers",
    "smollm3": "model.layers",
    "falcon-h1": "model.layers",
}
NO_BIAS, NORM, NO_MLP = "no bias on their MLP's output", "as a norm does", "no single MLP output"
REFUSED = {
    **dict.fromkeys(["mistral", "qwen2", "qwen3", "qwen3.5", "phi3", "lfm2", "jamba"], NO_BIAS),
    **dict.fromkeys(["olmo2", "gemma2", "gemma3", "gemma3-multimodal", "gemma4"], NORM),
    **dict.fromkeys(["qwen3-moe", "mamba"], NO_MLP),
}


@pytest.fixture(autouse=True)
def no_card(monkeypatch):
    """Its figure takes longer than all the rest."""
    monkeypatch.setattr(export_checkpoint, "card_files", lambda *_: {})


@pytest.fixture
def run(tmp_path):
    return run_of(tmp_path / "model", tiny.model())


def steered_by_hand(model, blocks="model.layers", alpha=ALPHA):
    def adding(shift):
        return lambda _, __, out: (out[0] + shift, *out[1:]) if isinstance(out, tuple) else out + shift

    for block, shift in SHIFTS.items():
        model.get_submodule(blocks)[block].register_forward_hook(adding(alpha * torch.tensor(shift, dtype=model.dtype)))
    return model


@torch.no_grad()
def gap(folder, model):
    written = AutoModelForCausalLM.from_pretrained(folder)
    assert written.dtype == model.dtype
    return float((written(TOKENS, use_cache=False).logits - model(TOKENS, use_cache=False).logits).abs().mean())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_every_architecture_that_a_sweep_takes_is_listed_here():
    assert EXACT.keys() | REFUSED.keys() == (tiny.ARCHITECTURES | tiny.UNUSUAL).keys() - {"gemma3n"}


@pytest.mark.parametrize("architecture", EXACT)
@pytest.mark.slow
def test_plain_transformers_loads_the_folder_as_the_steered_model(tmp_path, architecture):
    run = run_of(tmp_path / "model", tiny.model(architecture))
    before = contents(tmp_path / "model")
    said = convert(run, "checkpoint", tmp_path / "out")
    assert gap(tmp_path / "out", steered_by_hand(tiny.model(architecture), EXACT[architecture])) < 1e-5
    assert gap(tmp_path / "out", tiny.model(architecture)) > 0.05
    assert ("SGLang" in said) == (EXACT[architecture] == "model.layers")
    assert contents(tmp_path / "model") == before


@pytest.mark.parametrize(
    ("architecture", "changes", "cause"),
    [*((name, {}, cause) for name, cause in REFUSED.items()), ("opt", {"do_layer_norm_before": False}, NORM)],
)
@pytest.mark.slow
def test_a_model_with_no_bias_that_equals_the_steering_is_refused(tmp_path, architecture, changes, cause):
    run = run_of(tmp_path / "model", tiny.model(architecture, **changes))
    with pytest.raises(InputError, match=f"{cause}.*; use --to gguf"):
        convert(run, "checkpoint", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.slow
def test_half_precision_is_kept_and_hides_neither_a_multiplier_nor_a_norm(tmp_path, dtype):
    convert(run_of(tmp_path / "granite", tiny.model("granite"), dtype=dtype), "checkpoint", tmp_path / "out")
    plain, steered = (AutoModelForCausalLM.from_pretrained(tmp_path / "granite", dtype=dtype) for _ in range(2))
    assert gap(tmp_path / "out", steered_by_hand(steered)) < gap(tmp_path / "out", plain) / 20
    normed = run_of(tmp_path / "opt", tiny.model("opt", do_layer_norm_before=False), dtype=dtype)
    with pytest.raises(InputError, match=NORM):
        convert(normed, "checkpoint", tmp_path / "other")


@pytest.mark.slow
def test_an_adapter_is_merged_in_and_brings_its_template(tmp_path):
    tiny.save(tmp_path / "model", template=tiny.TEMPLATE)
    lora = peft.LoraConfig(target_modules=["v_proj", "down_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(tiny.model(), lora)
    adapted.save_pretrained(tmp_path / "adapter")
    tiny.tokenizer("Hello. " + tiny.TEMPLATE).save_pretrained(tmp_path / "adapter")
    convert(run_of(tmp_path / "model", adapter=str(tmp_path / "adapter")), "checkpoint", tmp_path / "out")
    assert gap(tmp_path / "out", steered_by_hand(adapted.merge_and_unload())) < 1e-5
    assert AutoTokenizer.from_pretrained(tmp_path / "out").chat_template.startswith("Hello.")


def test_the_text_model_beside_an_image_encoder_gets_the_bias(tmp_path):
    vision = {"model_type": "siglip_vision_model", "num_attention_heads": 2, "num_hidden_layers": 1}
    vision |= {"hidden_size": 8, "intermediate_size": 8, "image_size": 16, "patch_size": 8}
    config = LlavaConfig(text_config=tiny.model().config.to_dict(), vision_config=vision, image_token_index=399)
    model = AutoModelForImageTextToText.from_config(config).eval()
    convert(run_of(tmp_path / "model", model), "checkpoint", tmp_path / "out")
    written = AutoModelForImageTextToText.from_pretrained(tmp_path / "out")
    steered = steered_by_hand(model, "model.language_model.layers")
    torch.testing.assert_close(written(TOKENS).logits, steered(TOKENS).logits)


def test_the_models_small_files_stay_in_the_form_that_older_tools_read(tmp_path):
    source = tiny.save(tmp_path / "model", template=tiny.TEMPLATE)
    config = json.loads((source / "config.json").read_text())
    del config["rope_parameters"], config["dtype"], config["mlp_bias"]
    config |= {"rope_theta": 777.0, "rope_scaling": {"type": "linear", "factor": 2.0}, "torch_dtype": "bfloat16"}
    files = {"config.json": json.dumps(config), "generation_config.json": '{"temperature": 0.3}', "LICENSE": "Free"}
    for name, text in (files | {"notes.txt": "private"}).items():
        (source / name).write_text(text)
    convert(run_of(source), "checkpoint", tmp_path / "out")
    written = contents(tmp_path / "out")
    changes = {"mlp_bias": True, "dtype": "float32", "torch_dtype": "float32"}
    assert json.loads(written["config.json"]) == config | changes
    for name in ("generation_config.json", "LICENSE", "tokenizer_config.json"):
        assert written[name] == (source / name).read_bytes()
    assert "notes.txt" not in written
    assert len({path.stat().st_mode for path in (tmp_path / "out").iterdir()}) == 1


def test_weights_are_written_in_shards_and_freed_before_the_folder_is_loaded(run, tmp_path, monkeypatch):
    monkeypatch.setattr("steercurve.formats.checkpoint_folder.SHARD_BYTES", 60_000)
    load, loaded, alive_at_each_load = Checkpoint._load_weights, weakref.WeakSet(), []

    def counting(checkpoint):
        alive_at_each_load.append(len(loaded))
        loaded.update((model := load(checkpoint)).modules())
        return model

    monkeypatch.setattr(Checkpoint, "_load_weights", counting)
    convert(run, "checkpoint", tmp_path / "out")
    assert alive_at_each_load == [0, 0] and len(list(tmp_path.glob("out/*.safetensors"))) > 3
    assert gap(tmp_path / "out", steered_by_hand(tiny.model())) < 1e-5


@contextmanager
def room_for_files_of(size):
    """A write beyond it fails in the system call, as on a full disk."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize("size", [100, 50_000], ids=["in the configuration", "in the weights"])
@pytest.mark.slow
def test_a_full_disk_leaves_no_folder_and_spares_an_earlier_checkpoint(run, tmp_path, capsys, size):
    convert(run, "checkpoint", tmp_path / "old")
    before = contents(tmp_path / "old")
    for name in ("new", "old"):
        with pytest.raises(RunError, match=r"couldn't be written .*File too large"), room_for_files_of(size):
            convert(run, "checkpoint", tmp_path / name, alpha=1, overwrite=True)
    assert not (tmp_path / "new").exists() and contents(tmp_path / "old") == before


def test_overwrite_replaces_our_files_and_no_others(run, tmp_path, monkeypatch):
    out = tmp_path / "out"
    with monkeypatch.context() as sharded:
        sharded.setattr("steercurve.formats.checkpoint_folder.SHARD_BYTES", 60_000)
        convert(run, "checkpoint", out)
    (out / "model.gguf").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        convert(run, "checkpoint", out, alpha=-1)
    convert(run, "checkpoint", out, alpha=-1, overwrite=True)
    assert gap(out, steered_by_hand(tiny.model(), alpha=-1)) < 1e-5
    assert sorted(path.name for path in out.glob("model*")) == ["model.gguf", "model.safetensors"]
    for theirs, message in ((tmp_path / "model", "holds other files"), (out / "model.gguf", "is a file")):
        with pytest.raises(InputError, match=message):
            convert(run, "checkpoint", theirs, overwrite=True)


def test_a_folder_that_differs_from_the_steered_model_is_not_kept(run, tmp_path, monkeypatch):
    fold = export_checkpoint.fold_into_biases
    monkeypatch.setattr(export_checkpoint, "fold_into_biases", lambda model, shifts: fold(model, {1: shifts[1]}))
    with pytest.raises(RunError, match="nats a token from the steered one"):
        convert(run, "checkpoint", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_other_weights_than_the_runs_have_to_be_named(run, tmp_path):
    tiny.save(tmp_path / "model", seed=1, template=tiny.TEMPLATE)
    with pytest.raises(InputError, match=r"no longer has the weights.*--model"):
        convert(run, "checkpoint", tmp_path / "out")
    said = convert(run, "checkpoint", tmp_path / "out", model=tmp_path / "model")
    assert "verdict may not hold" in said and gap(tmp_path / "out", steered_by_hand(tiny.model(seed=1))) < 1e-5


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ({"positions": "response"}, "only the response positions.*steercurve.steer"),
        ({"method": "cap", "exportable": False}, "method 'cap'.*steercurve.steer"),
        ({"method": "weights", "exportable": False}, "steercurve bake"),
        ({}, "quantised; use --to gguf"),
    ],
)
def test_what_a_bias_cannot_repeat_is_refused_with_the_way_that_works(tmp_path, manifest, message):
    run = run_of(tmp_path / "model", tiny.model(), manifest)
    config = json.loads((tmp_path / "model/config.json").read_text())
    (tmp_path / "model/config.json").write_text(json.dumps(config | {"quantization_config": {"quant_method": "awq"}}))
    with pytest.raises(InputError, match=message):
        convert(run, "checkpoint", tmp_path / "out")


@pytest.mark.slow
@pytest.mark.figures
def test_a_sweeps_checkpoint_writes_its_answers_and_has_a_card(tmp_path, command, monkeypatch):
    monkeypatch.setattr(export_checkpoint, "card_files", card_files)
    study, system = Study(tmp_path, template=tiny.TEMPLATE), "Be <b>brief</b>."
    model = {"name": str(tmp_path / "model"), "system": system}
    run = study.sweep({"out": tmp_path / "run"}, model=model, target=[CHAT], layers=[[1, 2]], alphas=[2.0])
    assert_refused(command("convert", "vector.npy", "--to", "checkpoint", "--out", "out"), "sweep a vector file first")
    status, _, said = command("convert", "run", "--to", "checkpoint", "--out", "out", "--layers", "1-2", "--alpha", 2)
    assert status == 0 and system in said and "SGLang" in said

    model, tokenizer = AutoModelForCausalLM.from_pretrained("out"), AutoTokenizer.from_pretrained("out")
    unsteered, steered = (run.samples[run.samples.alpha == alpha] for alpha in (0, 2))
    assert steered.answer.tolist() != unsteered.answer.tolist()
    for prompt, answer in zip(steered.prompt, steered.answer, strict=True):
        chat = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        tokens = model.generate(**inputs, max_new_tokens=5)[0, inputs["input_ids"].shape[1] :]
        assert tokenizer.decode(tokens, skip_special_tokens=True).strip() == answer

    card = (tmp_path / "out/README.md").read_text(encoding="utf-8")
    assert yaml.safe_load(card.split("---")[1])["library_name"] == "transformers"
    for words in (f"Verdict: {run.verdict.verdict}", "| 1, 2 | 2, in raw units |", "(curve.png)", "SGLang", r"\<b\>"):
        assert words in card
    assert str(tmp_path) not in card and "RUN_FOLDER" not in card
    assert (tmp_path / "out/curve.png").read_bytes().startswith(b"\x89PNG")
