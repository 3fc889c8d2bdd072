"""Where an SAE was trained: the right block, a refusal, or a question. And an SAE that is given with no feature."""

import numpy as np
import pytest
import torch

from autoencoder_files import DECODER, GEMMA, ROWS, assert_is, write
from steercurve import InputError, load_vector
from steercurve.sources import read_source
from steercurve.spec.loading import load_spec


def read(folder, **vector):
    return read_source(load_spec({"model": "any", "vector": vector, "target": []}).located_in(folder)).file


def trained(io, **trainer):
    """dictionary_learning's config.json."""
    return {"trainer": {"layer": 3, "submodule_name": None} | trainer, "buffer": {"io": io}}


@pytest.mark.parametrize(
    ("name", "config", "block"),
    [
        ("layer_20.safetensors", {}, None),
        ("transcoder.safetensors", {}, None),
        ("gpt2-small_L5_Hcat_z_lr1.20e-03.pt", {}, None),
        ("attn_out_layer0/10_32768/ae.pt", {"io": "out"}, None),
        ("layer_3/mlp [old]/sae.safetensors", {}, None),
        ("params.npz", {}, None),
        (GEMMA, {}, 20),
        ("ae.pt", trained("out"), 3),
        ("ae.pt", trained("in"), 2),
        ("ae.pt", trained("out", layer=0), 0),
    ],
)
def test_an_sae_that_may_be_of_another_place_is_asked_about_and_the_advice_works(name, config, block, tmp_path):
    write(write(tmp_path / name, ROWS).with_name("config.json"), config)
    with pytest.raises(InputError, match="add 'format: residual-sae'"):
        read(tmp_path, file=name, feature=7)
    assert_is(read(tmp_path, file=name, feature=7, format="residual-sae"), block, DECODER[7])


@pytest.mark.parametrize("name", ["ae.pt", "checkpoints/ae_500.pt"])
@pytest.mark.parametrize(
    ("io", "submodule", "block"),
    [("out", "resid_post_layer_3", 3), ("in", "resid_post_layer_3", 2), ("in", "layers.3", 2), ("out", "resid", 3)],
)
def test_dictionary_learning_s_block_follows_its_layer_and_its_io(name, io, submodule, block, tmp_path):
    write(tmp_path / name, ROWS)
    write(tmp_path / "config.json", trained(io, submodule_name=submodule))
    assert_is(read(tmp_path, file=name, feature=7), block, DECODER[7])


@pytest.mark.parametrize("format", [None, "residual-sae"])
@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"sae.pt": ROWS | {"W_skip": torch.eye(32)}}, "is a transcoder"),
        ({"config.json": trained("in_and_out", submodule_name="resid_post_layer_3")}, "is a transcoder"),
        ({"config.json": trained("in", submodule_name="resid_post_layer_0", layer=0)}, "the embeddings"),
        ({"config.json": trained("out", submodule_name="mlp")}, "no block's output"),
        ({"sae_cfg.json": {"act_name": "blocks.5.attn.hook_z"}}, "hook_z, which is no block's output"),
    ],
)
def test_what_says_that_it_is_of_another_place_is_refused_whatever_the_format(files, words, format, tmp_path):
    for name, content in ({"sae.pt": ROWS} | files).items():
        write(tmp_path / name, content)
    with pytest.raises(InputError, match=words):
        read(tmp_path, file="sae.pt", feature=7, format=format)


@pytest.mark.parametrize("content", [ROWS, {"W_dec": DECODER}])
@pytest.mark.parametrize("name", ["sae.safetensors", "sae.npz", "sae.pt"])
def test_an_sae_with_no_feature_is_told_to_name_one(name, content, tmp_path):
    path = write(tmp_path / "mine" / name, content)
    for file in (f"mine/{name}", "mine"):
        for format in (None, "blocks", "residual-sae"):
            with pytest.raises(InputError, match="feature: N"):
                read(tmp_path, file=file, format=format)
        np.testing.assert_array_equal(read(tmp_path, file=file, feature=7).vector.values, DECODER[7])
    with pytest.raises(InputError, match="feature: N"):
        load_vector(path)


def test_a_file_on_the_hub_with_no_feature_is_told_to_name_one(tmp_path):
    with pytest.raises(InputError, match="feature: N"):
        read(tmp_path, file="hf://owner/repo/sae")


def test_a_vector_file_s_format_does_not_go_with_a_feature(tmp_path):
    write(tmp_path / "sae.pt", ROWS)
    with pytest.raises(InputError, match="doesn't apply to a 'feature'"):
        read(tmp_path, file="sae.pt", feature=7, format="caa")
