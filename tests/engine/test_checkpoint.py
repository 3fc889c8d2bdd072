"""Models as people bring them."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import tiny
from steercurve import InputError, steer
from tiny_study import ALL_PANELS, VECTOR, Study, scores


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
