"""Models as people bring them."""

import json
import shutil

import huggingface_hub
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import tiny
from steercurve import InputError, bake, compare, convert, steer
from steercurve.core.model_spec import ModelSpec
from steercurve.engine.checkpoint import Checkpoint
from steercurve.formats.read import read_vector
from tiny_study import ALL_PANELS, VECTOR, Study, scores

pytestmark = pytest.mark.slow


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


@pytest.fixture
def adapted(study):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=2, target_modules=["v_proj", "down_proj"], init_lora_weights=False, lora_dropout=0.5)
    model = peft.get_peft_model(tiny.model(), config)
    model.save_pretrained(study.folder / "adapter")
    return model


def loaded(model, **tokenizer_options):
    return {"model": model, "tokenizer": tiny.tokenizer(**tokenizer_options)}


def drop_weight(path, name):
    save_file({key: value for key, value in load_file(path).items() if name not in key}, path, {"format": "pt"})


def test_an_adapter_scores_the_same_named_passed_in_and_merged(study, adapted):
    base = scores(study.sweep(), "logit_diff")
    named = scores(study.sweep(model={"name": "./model", "adapter": "./adapter"}), "logit_diff")
    assert named != pytest.approx(base, abs=0.01)
    assert scores(study.sweep(loaded(adapted)), "logit_diff") == pytest.approx(named, abs=1e-3)
    with adapted.disable_adapter():
        assert scores(study.sweep(loaded(adapted)), "logit_diff") == pytest.approx(base, abs=1e-3)
    assert scores(study.sweep(loaded(adapted.merge_and_unload())), "logit_diff") == pytest.approx(named, abs=1e-3)


def test_steer_follows_an_adapted_models_generate(adapted):
    def generate(model):
        with steer(model, VECTOR, alpha=2, layer=1, alpha_unit="raw", positions="prompt"):
            return model.generate(input_ids=torch.tensor([[5, 6, 7]]), max_new_tokens=6, use_cache=False).tolist()

    assert generate(adapted.eval()) == generate(adapted.merge_and_unload())


def test_a_missing_weight_is_refused_by_name(study):
    drop_weight(study.folder / "model/model.safetensors", "layers.2.mlp.up_proj")
    with pytest.raises(InputError, match=r"model\.layers\.2\.mlp\.up_proj\.weight"):
        study.sweep()


def test_an_adapters_missing_weight_is_refused_by_name(study, adapted):
    drop_weight(study.folder / "adapter/adapter_model.safetensors", "layers.2.mlp")
    with pytest.raises(InputError, match=r"layers\.2\.mlp\.down_proj"):
        study.sweep(model={"name": "./model", "adapter": "./adapter"})


def test_a_model_in_training_is_scored_without_dropout_and_given_back_in_training(study):
    model = tiny.model("gpt2").train()
    assert study.sweep(loaded(model)).items.equals(study.sweep({"cache": False, **loaded(tiny.model("gpt2"))}).items)
    assert all(part.training for part in model.modules())


@pytest.mark.parametrize("options", [{"padding_side": "left"}, {"pad_token": None}])
def test_the_tokenizers_padding_changes_nothing(study, options):
    usual, other = (
        study.sweep({"cache": False, **loaded(tiny.model("gpt2"), **changes)}, **ALL_PANELS)
        for changes in ({}, options)
    )
    assert usual.items.equals(other.items) and usual.samples.equals(other.samples)


def test_the_text_stack_of_a_multimodal_checkpoint_is_found_and_can_be_named(tmp_path):
    study = Study(tmp_path, "gemma3-multimodal")
    found = study.sweep(layers=[-1])
    assert (found.manifest.model.blocks_path, found.manifest.layers) == ("model.language_model.layers", [3])
    named = study.sweep(model={"name": "./model", "blocks": "model.language_model.layers"}, layers=[-1])
    assert named.items.equals(found.items)
    with pytest.raises(InputError, match=r"choose from model\.language_model\.layers"):
        study.sweep(model={"name": "./model", "blocks": "model.vision_tower.encoder.layers"})


@pytest.mark.parametrize(("model_type", "kind"), [("bert", "an encoder model"), ("t5", "an encoder-decoder model")])
def test_a_model_that_is_not_a_decoder_is_refused(study, model_type, kind):
    transformers.AutoConfig.for_model(model_type).save_pretrained(study.folder / "model")
    with pytest.raises(InputError, match=kind):
        study.sweep()


def test_a_model_without_its_head_or_tokenizer_is_refused(study):
    with pytest.raises(InputError, match="no language-model head"):
        study.sweep(loaded(tiny.model().model))
    with pytest.raises(InputError, match="needs its tokenizer"):
        study.sweep({"model": tiny.model()})


def test_a_models_own_code_is_not_run_unasked(study):
    config = {"model_type": "exotic", "auto_map": {"AutoConfig": "exotic.Config"}}
    (study.folder / "model/config.json").write_text(json.dumps(config))
    (study.folder / "model/exotic.py").write_text(f"open({str(study.folder / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="trust_remote_code"):
        study.sweep()
    assert not (study.folder / "ran").exists()


def test_a_loaded_model_is_recorded_under_its_own_name_and_not_the_specs(study):
    run = study.sweep({"model": tiny.model(), "tokenizer": tiny.tokenizer()}, model={"name": "other", "revision": "v2"})
    assert (run.manifest.model.name, run.manifest.model.revision) == ("LlamaForCausalLM", None)


ADAPTED = {"name": "./model", "adapter": "./adapter"}


def logits(model):
    with torch.no_grad():
        return model(torch.tensor([[5, 6, 7, 8]])).logits


def named(folder, **spec):
    return Checkpoint(ModelSpec(**spec), folder)


@pytest.mark.parametrize("brings", ["tokenizer", "chat_template.jinja", "tokenizer_config.json"])
def test_an_adapters_own_tokenizer_or_template_is_used(study, adapted, brings):
    own = {"template": tiny.TEMPLATE}
    if brings == "tokenizer":
        own["special"] = "<s> $A"
        tiny.tokenizer(**own).save_pretrained(study.folder / "adapter")
    else:
        text = tiny.TEMPLATE if brings.endswith("jinja") else json.dumps({"chat_template": tiny.TEMPLATE})
        (study.folder / "adapter" / brings).write_text(text)
    run, expected = study.sweep(model=ADAPTED), study.sweep(loaded(adapted, **own))
    assert scores(run, "logit_diff") == pytest.approx(scores(expected, "logit_diff"), abs=1e-3)
    assert run.manifest.model.tokenizer == expected.manifest.model.tokenizer


@pytest.mark.parametrize("targets", [["v_proj"], ["v_proj", "embed_tokens", "lm_head"]])
def test_an_adapter_that_added_tokens_brings_their_embeddings(study, targets):
    peft = pytest.importorskip("peft")
    model, tokenizer = tiny.model(), tiny.tokenizer()
    tokenizer.add_tokens(["<turn>"])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=targets, init_lora_weights=False))
    model.save_pretrained(study.folder / "adapter", save_embedding_layers=True)
    tokenizer.save_pretrained(study.folder / "adapter")
    checkpoint = named(study.folder, **ADAPTED)
    assert checkpoint.encoder.tokens("<turn>") == (tiny.VOCABULARY,)
    torch.testing.assert_close(logits(checkpoint.model.module), logits(model), atol=1e-4, rtol=0)


def test_an_adapter_whose_template_needs_a_token_with_no_embedding_is_refused(study, adapted):
    tokenizer = tiny.tokenizer(tiny.TEMPLATE)
    tokenizer.add_tokens(["[assistant]"])
    tokenizer.save_pretrained(study.folder / "adapter")
    with pytest.raises(InputError, match=r"'\[assistant\]'.* save_embedding_layers"):
        study.sweep(model=ADAPTED)


@pytest.mark.parametrize(
    "name", ["model/model.safetensors", "model/tokenizer.json", "adapter/adapter_model.safetensors"]
)
def test_a_git_lfs_pointer_in_a_models_folder_is_named(study, adapted, name):
    (study.folder / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 17000\n")
    with pytest.raises(InputError, match=rf"{name}.*git lfs pull"):
        study.sweep(model=ADAPTED)


def test_a_small_adapter_on_quantised_weights_takes_effect_and_its_scale_is_part_of_the_identity(study, monkeypatch):
    peft, _ = pytest.importorskip("peft"), pytest.importorskip("bitsandbytes")
    # Its kernel for such CPUs can't take layers as narrow as these.
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: False)
    options = {"quantization_config": transformers.BitsAndBytesConfig(load_in_4bit=True), "device_map": "cpu"}
    base = transformers.AutoModelForCausalLM.from_pretrained(study.folder / "model", **options)
    base.save_pretrained(study.folder / "model")
    before = logits(base)
    config = peft.LoraConfig(r=2, lora_alpha=0.02, target_modules=["v_proj", "down_proj"], init_lora_weights=False)
    model = peft.get_peft_model(base, config).eval()
    model.save_pretrained(study.folder / "adapter")
    checkpoint = named(study.folder, **ADAPTED, device="cpu")
    ours, true = ((logits(adapted_model) - before).flatten() for adapted_model in (checkpoint.model.module, model))
    assert torch.cosine_similarity(ours, true, dim=0) > 0.99
    config.lora_alpha = 1
    config.save_pretrained(study.folder / "adapter")
    assert study.sweep(model=ADAPTED | {"device": "cpu"}).manifest.model.weights != checkpoint.info.weights


@pytest.mark.parametrize("blocks", [None, "model.altup_projections"])
def test_a_model_with_several_streams_is_refused_by_name(tmp_path, blocks):
    with pytest.raises(InputError, match=r"Gemma3n.* several residual streams"):
        Study(tmp_path, "gemma3n").sweep(model={"name": "./model", "blocks": blocks})


@pytest.fixture
def qwen(study):
    """Saved with its image encoder, as it is published."""
    model = tiny.model("qwen3.5", loader=transformers.AutoModelForImageTextToText)
    model.save_pretrained(study.folder / "model")
    return model


def test_an_adapter_baked_from_qwen35_loads_on_the_causal_class_and_in_a_sweep(study, qwen):
    peft = pytest.importorskip("peft")
    bake(study.spec(), study.folder / "adapter")
    causal = transformers.AutoModelForCausalLM.from_pretrained(study.folder / "model")
    merged = peft.PeftModel.from_pretrained(causal, study.folder / "adapter").merge_and_unload()
    edited = study.sweep(method="weights", alphas=[1.0], alpha_unit=None)
    expected = pytest.approx(scores(edited, "logit_diff", alpha=1), abs=1e-3)
    assert scores(edited, "logit_diff", alpha=0) != expected
    assert scores(study.sweep(loaded(merged)), "logit_diff", alpha=0) == expected
    assert scores(study.sweep(model=ADAPTED), "logit_diff", alpha=0) == expected


@pytest.mark.parametrize("is_loaded", [False, True])
def test_an_export_from_qwen35_names_the_blocks_of_the_causal_class(study, qwen, is_loaded):
    convert(study.sweep(loaded(qwen) if is_loaded else {}), "lm-eval", study.folder / "v.pt", alpha=2)
    causal = transformers.AutoModelForCausalLM.from_pretrained(study.folder / "model")
    assert causal.base_model.get_submodule(read_vector(study.folder / "v.pt").hook_path) is causal.model.layers


def test_an_adapter_trained_on_qwen35_with_its_image_encoder_loads_too(study, qwen):
    peft = pytest.importorskip("peft")
    model = peft.get_peft_model(qwen, peft.LoraConfig(r=2, target_modules=["down_proj"], init_lora_weights=False))
    model.save_pretrained(study.folder / "adapter")
    torch.testing.assert_close(logits(named(study.folder, **ADAPTED).model.module), logits(model), atol=1e-4, rtol=0)


@pytest.fixture
def hub(study, monkeypatch):
    """An offline Hub cache in which org/tiny has the branches main and old."""
    repository = study.folder / "hub/models--org--tiny"
    (repository / "refs").mkdir(parents=True)
    for seed, (branch, commit) in enumerate({"main": "a1" * 20, "old": "b2" * 20}.items()):
        (repository / "refs" / branch).write_text(commit)
        tiny.save(repository / "snapshots" / commit, seed=seed)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return repository


def test_the_manifest_has_the_commit_that_was_loaded(study, hub):
    assert study.sweep(model="org/tiny").manifest.model.revision == "a1" * 20
    assert study.sweep(model={"name": "org/tiny", "revision": "old"}).manifest.model.revision == "b2" * 20


def test_a_branch_that_moves_while_a_model_loads_changes_nothing(study, hub):
    checkpoint = named(study.folder, name="org/tiny")
    assert checkpoint.depth == tiny.DEPTH
    shutil.copy(hub / "refs/old", hub / "refs/main")
    assert checkpoint.info.revision == "a1" * 20
    assert torch.equal(logits(checkpoint.model.module), logits(tiny.model()))


@pytest.mark.parametrize("is_local", [True, False])
def test_a_model_is_the_same_one_by_name_and_loaded(study, hub, is_local):
    by_name = study.sweep(model="./model" if is_local else "org/tiny")
    source = study.folder / "model" if is_local else "org/tiny"
    model = transformers.AutoModelForCausalLM.from_pretrained(source)
    given = study.sweep({"model": model, "tokenizer": transformers.AutoTokenizer.from_pretrained(source)})
    assert (given.manifest.computed, given.manifest.model.weights) == (0, by_name.manifest.model.weights)
    assert not compare(by_name, given).differences


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_only_a_change_that_the_weights_do_not_show_gives_a_loaded_model_another_identity(tmp_path, architecture):
    def identity(model):
        return Checkpoint(None, tmp_path, **loaded(model)).info.weights

    model = transformers.AutoModelForCausalLM.from_pretrained(tiny.save(tmp_path / "model", architecture))
    assert identity(model) == named(tmp_path, name="./model").info.weights
    with model.get_input_embeddings().register_forward_hook(lambda _, __, output: output + 0.1):
        hooked = identity(model)
    assert hooked != identity(model)


def give_processor_template(folder, name="chat_template.json", template=tiny.TEMPLATE):
    (folder / name).write_text(json.dumps({"chat_template": template}))


@pytest.mark.parametrize("name", ["chat_template.json", "processor_config.json"])
def test_a_template_that_only_the_processor_reads_is_used(study, name):
    expected = study.sweep(loaded(tiny.model(), template=tiny.TEMPLATE))
    give_processor_template(study.folder / "model", name)
    assert scores(study.sweep(), "logit_diff") == pytest.approx(scores(expected, "logit_diff"), abs=1e-3)


def test_a_processors_template_is_found_on_the_hub_at_the_models_revision(study, hub):
    give_processor_template(hub / "snapshots" / ("b2" * 20))
    assert named(study.folder, name="org/tiny", revision="old").encoder.tokenizer.chat_template == tiny.TEMPLATE
    assert not named(study.folder, name="org/tiny").encoder.templated


def test_a_processors_template_is_found_for_a_loaded_tokenizer_which_stays_as_it_was(study):
    give_processor_template(study.folder / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(study.folder / "model")
    encoder = Checkpoint(None, study.folder, tiny.model(), tokenizer).encoder
    assert encoder.fingerprint() == named(study.folder, name="./model").encoder.fingerprint()
    assert encoder.templated and tokenizer.chat_template is None


@pytest.mark.parametrize("holder", ["model", "adapter"])
def test_a_processors_template_is_found_with_an_adapter(study, adapted, holder):
    give_processor_template(study.folder / holder)
    assert named(study.folder, **ADAPTED).encoder.tokenizer.chat_template == tiny.TEMPLATE


def test_the_tokenizers_own_template_comes_before_a_processors(tmp_path):
    give_processor_template(tiny.save(tmp_path / "model", template=tiny.TEMPLATE), template="other")
    assert named(tmp_path, name="./model").encoder.tokenizer.chat_template == tiny.TEMPLATE


def test_a_damaged_template_file_is_named(study):
    (study.folder / "model/chat_template.json").write_text("{")
    with pytest.raises(InputError, match=r"chat_template\.json"):
        study.sweep()
