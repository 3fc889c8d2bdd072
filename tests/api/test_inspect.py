from pathlib import Path

import numpy as np

import steercurve
import tiny
from method_cases import pairs, spec, write
from steercurve import SteeringVector
from steercurve.formats.native import save_vector


def rows(path):
    return [" ".join(line.split()) for line in str(steercurve.inspect(path)).splitlines()]


def test_our_file_shows_layers_width_norms_and_provenance(tmp_path):
    provenance = {"model": "org/\x1b[2Jname", "revision": "abc1234", "text_count": 2}
    vector = SteeringVector.from_raw({4: [3, 4], 5: [5, 12]}, residual_norms={4: 170.0, 5: 200.0}, **provenance)
    save_vector(vector, tmp_path / "vector.safetensors")
    expected = {"layers 2 (blocks 4-5)", "width 2", "4 5 170", "5 13 200", "revision abc1234", "built from 2 texts"}
    assert expected | {"model org/\ufffd[2Jname"} <= set(rows(tmp_path))


def test_the_texts_are_counted_and_not_their_hashes(tmp_path):
    settings = spec(tmp_path, vector={"pairs": write(tmp_path / "twenty.jsonl", pairs(20))})
    steercurve.extract(settings, out=tmp_path / "v.safetensors", model=tiny.model(), tokenizer=tiny.tokenizer())
    assert "built from 40 texts" in rows(tmp_path / "v.safetensors")


def test_a_file_that_records_no_count_shows_none():
    path = Path(__file__).parents[1] / "fixtures/vector-format-1.safetensors"
    assert steercurve.load_vector(path).text_hashes
    assert "built from" not in str(steercurve.inspect(path))


def test_a_bare_tensor_shows_its_width_and_norm(tmp_path):
    np.save(tmp_path / "v.npy", [3.0, 4.0, 12.0])
    assert {"format tensor", "width 3", "norm 13"} <= set(rows(tmp_path / "v.npy"))


def test_published_files_are_read_as_their_tools_mean_them(shared_data):
    control = rows(shared_data / "gguf-control-vector/control_vector.gguf")
    assert {"format gguf", "layers 27 (blocks 1-27)", "width 3072", "model gemma"} <= set(control)
    caa = rows(shared_data / "caa/normalized_vectors/myopic-reward/vec_layer_13_Llama-2-7b-chat-hf.pt")
    assert {"format caa", "layers 1 (block 13)", "width 4096", "model Llama-2-7b-chat-hf"} <= set(caa)
