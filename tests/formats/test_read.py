import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import steercurve
from steercurve import InputError
from steercurve.core.vector import BareVector
from steercurve.formats.read import read_vector
from vector_files import FORMAT_OF, hook, needed_format, save_all, save_gguf, save_steering_vector, save_svec

RAW = [3.0, 0.0, -4.0, 0.0]
TENSOR = torch.tensor(RAW)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return save_all(tmp_path_factory.mktemp("formats"), RAW)


def read_saved(tmp_path, content, format=None):
    torch.save(content, tmp_path / "v.pt")
    return read_vector(tmp_path / "v.pt", format)


@pytest.mark.parametrize("name", FORMAT_OF)
def test_every_tools_numbering_lands_on_the_same_block_at_the_same_scale(saved, name):
    file = read_vector(saved / name, needed_format(name))
    vector = file.vector.at([2]) if file.format == "tensor" else file.vector
    assert file.format == FORMAT_OF[name]
    assert vector.layers[-1] == 2
    assert vector.raw_norms[2] == 5
    np.testing.assert_allclose(vector.directions[2], [0.6, 0, -0.8, 0])
    assert read_vector(saved / name, FORMAT_OF[name]).note == file.note


def test_the_note_names_the_blocks_taken_and_the_rows_left_out(tmp_path):
    rows = torch.stack([TENSOR, TENSOR, TENSOR, 0 * TENSOR, TENSOR])
    note = read_saved(tmp_path, rows, "persona").note
    assert note.startswith("blocks 0-1, 3, without the embeddings or all-zero block 2 (row N is block N - 1)")


@pytest.mark.parametrize("name", ["aisteer.svec", "aisteer-cast.svec"])
def test_an_aisteer_file_is_asked_about_since_it_does_not_say_which_block_it_means(saved, name):
    with pytest.raises(InputError, match=r"svec-input.*svec-output"):
        read_vector(saved / name)


def test_a_format_overrides_what_the_name_or_shape_suggests(saved):
    assert isinstance(steercurve.load_vector(str(saved / "vec_layer_2_Toy-1b.pt"), "tensor"), BareVector)
    assert steercurve.load_vector(saved / "ibm.svec", "svec-output").layers == [3]
    assert steercurve.load_vector(saved / "aisteer.svec", "svec-input").layers == [1]


@pytest.mark.parametrize("tensor", [TENSOR.bfloat16(), TENSOR.half(), TENSOR[None], torch.nn.Parameter(TENSOR)])
def test_a_bare_tensor_is_read_in_any_float_type_and_with_a_batch_dimension(tmp_path, tensor):
    safetensors.torch.save_file({"v": tensor}, tmp_path / "v.safetensors")
    assert read_saved(tmp_path, tensor).vector.values.tolist() == RAW
    assert read_vector(tmp_path / "v.safetensors").vector.values.tolist() == RAW


@pytest.mark.parametrize("dtype", ["<f2", ">f4", "<f8", "<i8"])
@pytest.mark.parametrize(
    "dump",
    [
        torch.save,
        partial(torch.save, _use_new_zipfile_serialization=False),
        *(partial(pickle.dump, protocol=protocol) for protocol in (2, 4, 5)),
    ],
)
def test_numpy_arrays_and_numbers_are_read_from_any_pickle(tmp_path, dump, dtype):
    def read(content, format=None):
        with (tmp_path / "v.pt").open("wb") as file:
            dump(content, file)
        return read_vector(tmp_path / "v.pt", format).vector

    assert read({np.int64(2): np.array(RAW, dtype)}).raw_norms == {2: 5}
    assert read(np.array([[3, 4], [5, 12]], dtype, order="F"), "blocks").raw_norms == {0: 5, 1: 13}


def test_an_array_of_objects_and_an_archive_of_several_arrays_are_refused(tmp_path):
    with pytest.raises(InputError, match="array of object"):
        read_saved(tmp_path, np.array(RAW, dtype=object))
    np.savez(tmp_path / "v.npz", a=RAW, b=RAW)
    with pytest.raises(InputError, match="2 tensors"):
        read_vector(tmp_path / "v.npz")


@pytest.mark.parametrize("layer", ["3.0", '"3"'])
def test_a_refusal_directions_layer_may_be_spelt_as_a_table_exports_it(tmp_path, layer):
    (save_all(tmp_path, RAW) / "direction_metadata.json").write_text(f'{{"layer": {layer}}}')
    assert read_vector(tmp_path / "direction.pt").vector.layers == [2]


def test_paths_may_start_at_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(save_all(tmp_path, RAW)))
    monkeypatch.chdir(tmp_path)
    steercurve.convert("~/ibm.svec", "gguf", "~/out.gguf")
    assert steercurve.load_vector("~/out.gguf").raw_norms == {2: 5}
    assert steercurve.inspect("~/out.gguf").path == tmp_path / "out.gguf"


def test_each_hook_point_keeps_its_own_signed_coefficient(tmp_path):
    file = read_saved(tmp_path, {"h.1": hook(TENSOR, 2.0), "h.3": hook(TENSOR, -0.5)})
    assert (file.vector.raw_norms, file.clamp) == ({1: 10, 3: 2.5}, False)
    assert file.note.endswith("steering_coefficient (2, -0.5)")
    np.testing.assert_array_equal(file.vector.directions[3], -file.vector.directions[1])


@pytest.mark.parametrize("coefficient", [7.0, 0.0, -7.0])
@pytest.mark.parametrize("bias", [None, torch.tensor([1.0, 2.0, 3.0, 4.0])])
def test_clamping_to_the_raw_norm_is_lm_evals_clamp(tmp_path, coefficient, bias):
    file = read_saved(tmp_path, {"layers.1": hook(TENSOR, coefficient, action="clamp", bias=bias)})
    state, unit = np.array([0.3, -1.0, 2.0, 5.0]), np.array(RAW) / 5
    centred = state - (0 if bias is None else bias.numpy())
    direction = file.vector.directions[1]
    ours = state + direction * (file.vector.raw_norms[1] - state @ direction)
    np.testing.assert_allclose(ours, state + unit * (coefficient - centred @ unit), atol=1e-5)
    assert file.clamp and file.note.endswith(f"steering_coefficient ({coefficient:g})")
    with pytest.raises(InputError, match="clamps"):
        steercurve.load_vector(tmp_path / "v.pt")


@pytest.mark.parametrize(
    ("content", "format", "message"),
    [
        (torch.ones(3, 4), None, r"\[3, 4\] tensor .* persona .* blocks"),
        (torch.ones(3, 4), "tensor", r"shape \[3, 4\]"),
        (torch.ones(2, 3, 4), None, r"shape \[2, 3, 4\]"),
        (torch.tensor(1.0), None, r"shape \[\]"),
        (TENSOR, "persona", r"\[layers, width\]"),
        (TENSOR, "caa", "vec_layer_N"),
        (TENSOR, "refusal-direction", "direction_metadata.json"),
        (TENSOR, "gguf", "not a gguf file.*tensor"),
        (TENSOR, "lmeval", "did you mean 'lm-eval'"),
        (TENSOR * 0, None, "zero"),
        (TENSOR / 0, None, "NaN or infinite"),
        (TENSOR > 0, None, "real numbers"),
        (TENSOR * 1j, None, "real numbers"),
        (torch.ones(0), None, "real numbers"),
        ([TENSOR], None, "holds a list"),
        ({"weight": TENSOR}, None, "keys .*weight"),
        ({1: TENSOR * 0}, None, "zero"),
        ({-1: TENSOR}, None, "key '-1'"),
        ({1: TENSOR, 2: TENSOR[:3]}, None, r"widths \[3, 4\]"),
        ({"layers.1.mlp": hook(TENSOR)}, None, "layers.1.mlp.* not a decoder block"),
        ({"embed_tokens": hook(TENSOR)}, None, "not a decoder block"),
        ({"vision_tower.encoder.layers.1": hook(TENSOR)}, None, "not a decoder block"),
        ({"layers.1": hook(TENSOR, head_index=0)}, None, "head_index"),
        ({"layers.1": hook(TENSOR, bias=TENSOR)}, None, "bias"),
        ({"layers.1": hook(TENSOR, action="scale")}, None, "add or clamp"),
        ({"layers.1": hook(TENSOR, None)}, None, "steering_coefficient"),
        ({"layers.1": hook(TENSOR), "layers.2": hook(TENSOR, action="clamp")}, None, "differ in action"),
    ],
)
def test_what_is_ambiguous_or_cannot_be_reproduced_is_refused_with_the_cause(tmp_path, content, format, message):
    with pytest.raises(InputError, match=rf"v\.pt: .*{message}"):
        read_saved(tmp_path, content, format)


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda path: save_steering_vector(path, {1: TENSOR}, "mlp"), "layer_type is 'mlp'"),
        (lambda path: path.write_text('{"directions":\n{"1": [1, 2],}}'), "not valid JSON at line 2"),
        (lambda path: save_svec(path, {"0": RAW}), "only the embeddings"),
        (lambda path: save_svec(path, {"1": RAW, "2": [RAW]}), "svec-input or svec-output"),
        (lambda path: save_svec(path, {"1": [RAW, RAW]}), r"shape \[2, 4\]"),
        (lambda path: save_svec(path, {"1": [1.0, None]}), "real numbers"),
        (lambda path: save_gguf(path, {"output.weight": TENSOR.numpy()}, "llama"), "architecture is 'llama'"),
        (lambda path: save_gguf(path, {"direction.1": np.ones(4, np.int32)}), "float32"),
        (lambda path: safetensors.torch.save_file({"a": TENSOR, "b": -TENSOR}, path), "2 tensors"),
        (lambda path: path.with_suffix("").touch(), "does not exist"),
        (Path.mkdir, "is a folder"),
    ],
)
def test_other_containers_are_refused_with_the_cause_too(tmp_path, save, message):
    save(tmp_path / "v.svec")
    with pytest.raises(InputError, match=rf"v\.svec.*{message}"):
        read_vector(tmp_path / "v.svec")


class LeavesAMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    "dump",
    [
        torch.save,
        pickle.dump,
        lambda content, file: torch.save(content, file, _use_new_zipfile_serialization=False),
        lambda content, file: np.save(file, np.array([content]), allow_pickle=True),
        lambda content, file: np.savez(file, np.array([content])),
        lambda content, file: torch.save(np.array([content]), file),
        lambda content, file: pickle.dump(np.array([content]), file),
    ],
)
def test_opening_a_file_never_runs_its_code(tmp_path, dump):
    with (tmp_path / "v.pt").open("wb") as file:
        dump(LeavesAMark(tmp_path / "mark"), file)
    with pytest.raises(InputError, match=r"v\.pt"):
        read_vector(tmp_path / "v.pt")
    assert not (tmp_path / "mark").exists()


def test_only_torchs_own_files_import_torch(saved):
    names = ["own.safetensors", "bare.npy", "bare.safetensors", "control.gguf", "ibm.svec"]
    script = f"import sys, steercurve; [steercurve.inspect(name) for name in {names}]; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=saved, text=True) == "False\n"
