"""A sparse autoencoder's feature: the right numbers, on the right block."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from fsspec.implementations.memory import MemoryFileSystem
from huggingface_hub.errors import GatedRepoError
from huggingface_hub.hf_file_system import HfFileSystemResolvedRepositoryPath

from autoencoder_files import COLUMNS, DECODER, GEMMA, ROWS, assert_is, write
from steercurve.core.errors import InputError
from steercurve.formats import autoencoder
from steercurve.formats.autoencoder import read_feature

FIXTURES = Path(__file__).parents[1] / "fixtures" / "autoencoders"


def refusal(name, folder, feature=7):
    with pytest.raises(InputError) as caught:
        read_feature(name, feature, folder)
    message = str(caught.value)
    assert message.startswith(name) and "; " in message and "\n" not in message
    return message


@pytest.mark.parametrize(
    ("name", "block", "model"),
    [("sae-lens-post", 2, "tests/tiny"), ("sae-lens-pre", 1, "tests/tiny"), ("sparsify/layers.3", 3, None)],
)
def test_features_that_the_libraries_wrote_land_on_the_right_block(name, block, model):
    expected = json.loads((FIXTURES / "expected.json").read_text())
    weights = next((FIXTURES / name).glob("*.safetensors"))
    for typed, folder in [(name, FIXTURES), (weights.name, weights.parent), (f"{weights.parent}/", Path("elsewhere"))]:
        file = read_feature(typed, expected["feature"], folder)
        assert_is(file, block, expected["decoded"][name])
        assert (file.format, file.model_hint) == ("sae", model)


LAYOUTS = {
    "gemma-scope": ({f"gemma-scope-2b-pt-res/{GEMMA}": ROWS}, 20, None),
    "gemma-scope-2": (
        {
            "params.safetensors": {"w_dec": DECODER, "b_dec": torch.zeros(32)},
            "examples.safetensors": {"tokens": torch.zeros(3)},
            "config.json": {
                "hf_hook_point_in": "model.layers.13.output",
                "hf_hook_point_out": "model.layers.13.output",
                "model_name": "google/gemma-3-1b-pt",
            },
        },
        13,
        "google/gemma-3-1b-pt",
    ),
    "gemma-scope-2-bare": ({"resid_post_all/layer_5_width_16k_l0_big/params.safetensors": {"w_dec": DECODER}}, 5, None),
    "qwen-scope": ({"layer0.sae.pt": {"W_dec": COLUMNS, "b_dec": torch.zeros(32)}}, 0, None),
    "llama-scope": (
        {
            "checkpoints/final.safetensors": {"decoder.weight": COLUMNS},
            "hyperparams.json": dict.fromkeys(["hook_point_in", "hook_point_out"], "blocks.15.hook_resid_post"),
        },
        15,
        None,
    ),
    "dictionary-learning": (
        {
            "ae.pt": {"k": torch.tensor(4), "decoder.weight": DECODER.T},  # a view, stored by row
            "config.json": {"trainer": {"submodule_name": "resid_post_layer_3", "lm_name": "Qwen/Qwen2.5-7B"}},
        },
        3,
        "Qwen/Qwen2.5-7B",
    ),
    "goodfire": ({"Llama-3.1-8B-Instruct-SAE-l19.pth": {"decoder_linear.weight": COLUMNS}}, 19, None),
    "old-sae-lens": (
        {
            "layers.1/sae_weights.safetensors": ROWS,  # the configuration outranks the folder's name
            "layers.1/sparsity.safetensors": {"sparsity": torch.zeros(48)},
            "layers.1/cfg.json": {"hook_point": "blocks.8.hook_resid_pre", "model_name": "gpt2-small"},
        },
        7,
        "gpt2",
    ),
    "sparsify-run": (
        {
            "h.4/sae.safetensors": ROWS,
            "h.4/cfg.json": {"num_latents": 48},
            "config.json": {"model": "openai-community/gpt2"},
            "optimizer_0.pt": {},
        },
        4,
        "openai-community/gpt2",
    ),
    "sparsify-seeds": ({"language_model.layers.10/seed1/sae.safetensors": ROWS}, 10, None),
    "npz-by-column": ({"mine.npz": {"W_dec": COLUMNS.T}}, None, None),
    "part-of-a-storage": ({"mine.pt": {"W_dec": torch.cat([-DECODER, DECODER])[48:]}}, None, None),
    "unrelated-folder-names": ({"player_3/mine [old]/sae.safetensors": ROWS}, None, None),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_its_decoder_vector_block_and_model(layout, tmp_path):
    contents, block, model = LAYOUTS[layout]
    for name, content in contents.items():
        write(tmp_path / name, content)
    for feature in (0, 7, 47):
        assert_is(file := read_feature(".", feature, tmp_path), block, DECODER[feature])
    assert file.model_hint == model


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("name", ["sae.safetensors", "sae.pt"])
def test_every_precision_is_read_exactly(name, dtype, tmp_path):
    write(tmp_path / name, {"decoder.weight": COLUMNS.to(dtype)})
    assert_is(read_feature(name, 7, tmp_path), None, DECODER[7].to(dtype))


def test_a_compressed_npz_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    np.savez_compressed(tmp_path / "sae.npz", about="mine", **{name: tensor.numpy() for name, tensor in ROWS.items()})
    assert_is(read_feature("~/sae.npz", 7, Path("elsewhere")), None, DECODER[7])


def test_a_link_into_the_hubs_cache_keeps_its_layer(tmp_path):
    (tmp_path / "layers.2").mkdir()
    (tmp_path / "layers.2/sae.safetensors").symlink_to(write(tmp_path / "blobs/0f3a.safetensors", ROWS))
    for name in ("layers.2", "layers.2/sae.safetensors"):
        assert_is(read_feature(name, 7, tmp_path), 2, DECODER[7])


@pytest.mark.parametrize(
    ("name", "config", "words"),
    [
        ("sae.pt", {"metadata": {"hook_name": "blocks.2.hook_mlp_out"}}, "blocks.2.hook_mlp_out, which is no block's"),
        ("sae.pt", {"hook_name": "blocks.2.hook_resid_mid"}, "hook_resid_mid, which is no block's"),
        ("sae.pt", {"hook_name": "blocks.0.hook_resid_pre"}, "which is the embeddings"),
        ("sae.pt", {"hf_hook_point_in": "model.layers.2.self_attn.o_proj.input"}, "self_attn"),
        ("sae.pt", {"trainer": {"submodule_name": "mlp_out_layer_3"}}, "mlp_out_layer_3"),
        ("sae.pt", {"architecture": "skip_transcoder"}, "is a transcoder"),
        ("sae.pt", {"hook_point_in": "layers.1", "hook_point_out": "layers.2"}, "is a transcoder"),
        ("sae.pt", {"normalize_activations": "covariance_whitening"}, "whitened"),
        ("sae.pt", [], "cfg.json is not a JSON object"),
        ("layers.2/sae.pt", {"transcode": True}, "is a transcoder"),
        ("layers.2.mlp/sae.pt", {}, "layers.2.mlp, which is no block's"),
        ("embed_tokens/sae.pt", {}, "which is the embeddings"),
        (f"gemma-scope-2b-pt-mlp/{GEMMA}", {}, "pt-mlp, which is no block's"),
        (f"models--google--gemma-scope-9b-pt-att/snapshots/0f3a/{GEMMA}", {}, "pt-att, which is no block's"),
        (f"gemma-scope-2b-pt-transcoders/{GEMMA}", {}, "is a transcoder"),
        ("embedding/width_4k/average_l0_6/params.npz", {}, "which is the embeddings"),
        ("mlp_out/layer_5_width_16k_l0_big/params.safetensors", {}, "mlp_out/layer_5, which is no block's"),
    ],
)
def test_what_is_not_on_a_blocks_output_is_refused_by_name(name, config, words, tmp_path):
    write(write(tmp_path / name, ROWS).with_name("cfg.json"), config)
    assert words in refusal(name, tmp_path)


@pytest.mark.parametrize(
    ("content", "feature", "words"),
    [
        (ROWS, 48, "no feature 48; choose from 0 to 47"),
        (ROWS, -1, "no feature -1; choose from 0 to 47"),
        ({"decoder.weight": COLUMNS}, 48, "0 to 47"),
        ({"W_enc": COLUMNS}, 7, "no decoder"),
        (DECODER, 7, "no decoder"),
        ({"W_dec": DECODER.index_fill(0, torch.tensor(7), 0)}, 7, "feature 7 is dead"),
        ({"W_dec": DECODER / 0}, 7, "NaN or infinite"),
        ({"W_dec": DECODER.to(torch.int8)}, 7, "not a matrix of floats"),
        ({"w_dec": DECODER.reshape(24, 2, 32)}, 7, "[24, 2, 32]"),
    ],
)
def test_a_feature_that_is_not_there_is_refused(content, feature, words, tmp_path):
    write(tmp_path / "sae.pt", content)
    assert words in refusal("sae.pt", tmp_path, feature)


@pytest.mark.parametrize("name", ["sae.safetensors", "sae.npz", "sae.pt"])
def test_a_damaged_file_is_refused(name, tmp_path):
    whole = write(tmp_path / name, ROWS).read_bytes()
    for length in (0, 5, 20, len(whole) // 2, len(whole) - 30):
        (tmp_path / name).write_bytes(whole[:length])
        assert "damaged" in refusal(name, tmp_path)
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refusal(name, tmp_path)


def test_a_torch_file_runs_no_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return Path.mkdir, (tmp_path / "made",)

    write(tmp_path / "sae.pt", {**ROWS, "cfg": MakesFolder()})
    assert "would run code" in refusal("sae.pt", tmp_path)
    assert not (tmp_path / "made").exists()


def test_a_folder_must_hold_one_sae(tmp_path):
    assert "no such file" in refusal("saes", tmp_path)
    (tmp_path / "saes").mkdir()
    assert "holds no .safetensors" in refusal("saes", tmp_path)
    for layer in (1, 2):
        write(tmp_path / f"saes/layers.{layer}/sae.safetensors", ROWS)
    assert "holds 2 SAEs; name one, such as layers.1/sae.safetensors" in refusal("saes", tmp_path)


class StandInHub(MemoryFileSystem):
    """One repository, owner/repo@v1, whose downloads go to a folder."""

    cachable = False

    def __init__(self, cache):
        super().__init__()
        self.store, self.pseudo_dirs, self.cache, self.downloads = {}, [""], cache, []

    def resolve_path(self, path):
        return HfFileSystemResolvedRepositoryPath("model", "owner/repo", "v1", path.partition("@v1/")[2])

    def download(self, repo_id, filename, *, repo_type, revision):
        self.downloads.append(filename)
        self.get_file(f"{repo_id}@{revision}/{filename}", local := str(self.cache / Path(filename).name))
        return local


@pytest.fixture
def hub(monkeypatch, tmp_path_factory):
    files = StandInHub(tmp_path_factory.mktemp("cache"))
    monkeypatch.setattr(autoencoder, "HfFileSystem", lambda: files)
    monkeypatch.setattr(autoencoder, "hf_hub_download", files.download)
    return files


def test_a_folder_on_the_hub(hub, tmp_path):
    shutil.copytree(FIXTURES / "sae-lens-pre", tmp_path / "sae")
    for path in (tmp_path / "sae").iterdir():
        hub.pipe_file(f"owner/repo@v1/sae/{path.name}", path.read_bytes())
    file = read_feature("hf://owner/repo@v1/sae", 41, Path("elsewhere"))
    assert_is(file, 1, json.loads((FIXTURES / "expected.json").read_text())["decoded"]["sae-lens-pre"])
    assert "no such file, folder or repository" in refusal("hf://owner/typo/sae", tmp_path)
    hub.get_file = Mock(side_effect=GatedRepoError("403", response=Mock(headers={})))
    assert "accept its terms" in refusal("hf://owner/repo@v1/sae", tmp_path)
    hub.info = Mock(side_effect=RuntimeError("no route"))
    assert "can't be reached (no route)" in refusal("hf://owner/repo@v1/sae", tmp_path)


def test_only_the_weights_of_an_sae_that_can_be_used_are_downloaded(hub, tmp_path):
    for name in ("layers.1/sae.safetensors", "layers.1/optimizer.pt", "layers.1.mlp/sae.safetensors"):
        hub.pipe_file(f"owner/repo@v1/{name}", write(tmp_path / name, ROWS).read_bytes())
    assert "holds 2 SAEs" in refusal("hf://owner/repo@v1", tmp_path)
    assert "no block's output" in refusal("hf://owner/repo@v1/layers.1.mlp", tmp_path)
    assert_is(read_feature("hf://owner/repo@v1/layers.1", 7, tmp_path), 1, DECODER[7])
    assert hub.downloads == ["layers.1/sae.safetensors"]
