"""Whatever the bytes, reading gives the right vector or one line that names the file."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from steercurve import InputError
from steercurve.core.vector import BareVector
from steercurve.formats.read import read_vector
from vector_files import BLOCK, FORMAT_OF, needed_format, save_all

RAW = np.random.default_rng(0).normal(size=16).astype(np.float32)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["0", "1", "-1", "x"]), inner),
)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return save_all(tmp_path_factory.mktemp("whole"), RAW)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory, whole):
    return shutil.copytree(whole, tmp_path_factory.mktemp("damaged"), dirs_exist_ok=True)


def last_row(path):
    """The deepest block and its raw vector, or None if the file is properly refused."""
    try:
        vector = read_vector(path, needed_format(path.name)).vector
    except InputError as error:
        assert str(path) in str(error) and "\n" not in str(error)
        return None
    vector = vector.at([BLOCK]) if isinstance(vector, BareVector) else vector
    block = vector.layers[-1]
    return block, vector.raw_norms[block] * vector.directions[block].astype(float)


@settings(seeded, max_examples=10)
@given(raw=arrays(np.float32, st.integers(2, 40), elements=st.floats(2**-20, 2**20, width=32)), sign=st.booleans())
def test_any_vector_comes_back_from_every_format(tmp_path_factory, raw, sign):
    raw = -raw if sign else raw
    folder = save_all(tmp_path_factory.mktemp("any"), raw)
    for name in FORMAT_OF:
        block, row = last_row(folder / name)
        assert block == BLOCK
        np.testing.assert_allclose(row, raw, rtol=1e-6)


@pytest.mark.parametrize("name", FORMAT_OF)
@seeded
@given(data=st.data())
@pytest.mark.slow
def test_a_cut_off_file_is_refused(whole, scratch, name, data):
    content = (whole / name).read_bytes()
    (scratch / name).write_bytes(content[: data.draw(st.integers(0, len(content) - 1))])
    assert last_row(scratch / name) is None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FORMAT_OF)
@seeded
@given(data=st.data())
@pytest.mark.slow
def test_a_changed_byte_never_crashes_and_is_caught_where_there_is_a_checksum(whole, scratch, name, data):
    content = bytearray((whole / name).read_bytes())
    has_checksums = content.startswith(b"PK") or name == "own.safetensors"
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    (scratch / name).write_bytes(content)
    if (read := last_row(scratch / name)) is not None:
        assert np.isfinite(read[1]).all()
        if has_checksums:
            np.testing.assert_allclose(read[1], RAW, rtol=1e-6)


def test_a_tensor_that_is_flagged_as_a_folder_is_refused_and_not_read_from_stray_memory(whole, scratch):
    content = bytearray((whole / "persona.pt").read_bytes())
    entry = content.rindex(b"PK\x01\x02", 0, content.rindex(b"/data/0"))  # in the archive's directory
    content[entry + 38] ^= 0x10  # no checksum covers an entry's attributes
    (scratch / "persona.pt").write_bytes(content)
    with pytest.raises(InputError, match="folder"):
        read_vector(scratch / "persona.pt")


def test_a_gguf_array_longer_than_the_file_is_refused_at_once(whole, scratch):
    key = b"controlvector.model_hint"
    string_type, array_type = b"\x08", b"\x09"
    content = (whole / "control.gguf").read_bytes().replace(key + string_type, key + array_type)
    (scratch / "control.gguf").write_bytes(content)
    assert last_row(scratch / "control.gguf") is None


@settings(seeded, max_examples=200)
@given(directions=json_values)
def test_json_is_refused_unless_its_directions_are_lists_of_numbers(scratch, directions):
    (scratch / "ibm.svec").write_text(json.dumps({"directions": directions}))
    if (read := last_row(scratch / "ibm.svec")) is not None:
        assert any(np.allclose(np.ravel(row).astype(float), read[1]) for row in directions.values())


def test_a_changed_norm_in_our_own_file_is_caught(tmp_path):
    path = save_all(tmp_path, [3.0, 4.0]) / "own.safetensors"
    path.write_bytes(path.read_bytes().replace(b": 5.0", b": 6.0"))
    with pytest.raises(InputError, match="wrong checksum"):
        read_vector(path)


@pytest.mark.parametrize(
    ("name", "opened", "text"),
    [
        ("ibm.svec", "ibm.svec", '{"directions": {"3": [1, 2], "3": [2, 1]}}'),
        ("direction_metadata.json", "direction.pt", '{"layer": 3, "layer": 4}'),
    ],
)
def test_a_key_that_is_there_twice_is_refused(tmp_path, name, opened, text):
    (save_all(tmp_path, RAW) / name).write_text(text)
    with pytest.raises(InputError, match="twice"):
        read_vector(tmp_path / opened)


@pytest.mark.parametrize("name", ["bare.pt", "ibm.svec", "direction_metadata.json"])
def test_a_git_lfs_pointer_is_named_as_one(tmp_path, name):
    (save_all(tmp_path, RAW) / name).write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 17000\n"
    )
    with pytest.raises(InputError, match="git lfs pull"):
        read_vector(tmp_path / name.replace("_metadata.json", ".pt"))
