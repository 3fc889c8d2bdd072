"""A sum of files takes its layers and positions as one such file does."""

import numpy as np
import pytest
import torch

from steercurve import InputError
from steercurve.methods import build_recipe
from tiny_study import VECTOR, Study

BARE, OTHER_BARE, PAIRS = {"file": "vector.npy"}, {"file": "other.npy"}, {"pairs": "pairs.jsonl"}
CAA = [{"file": "vec_layer_1_first.pt"}, {"file": "vec_layer_1_second.pt"}]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sums")
    np.save(folder / "other.npy", VECTOR[::-1])
    for shift, part in enumerate(CAA):
        torch.save(torch.tensor(VECTOR).roll(shift), folder / part["file"])
    return Study(folder)


@pytest.mark.parametrize("parts", [[BARE, OTHER_BARE], [PAIRS, BARE], [PAIRS, {"sum": [BARE, OTHER_BARE]}]])
def test_a_sum_with_a_bare_file_needs_layers(study, parts):
    with pytest.raises(InputError, match=r"vector\.npy names no layer; add 'layers'"):
        build_recipe(study.spec(vector={"sum": parts}, layers=None))
    assert build_recipe(study.spec(vector={"sum": parts}, layers=[3])).blocks == [3]


def test_a_sum_of_caa_files_steers_the_response(study):
    run = study.sweep(vector={"sum": CAA}, layers=None)
    assert (run.manifest.positions, run.manifest.layers) == ("response", [1])
    assert build_recipe(study.spec(vector={"sum": CAA}, positions="all")).axis.positions == "all"


@pytest.mark.parametrize("other", [BARE, PAIRS])
def test_parts_that_steer_different_positions_are_asked_about(study, other):
    vector = {"sum": [CAA[0], other]}
    with pytest.raises(InputError, match=r"first\.pt: response; .*: all\); add 'positions'"):
        build_recipe(study.spec(vector=vector))
    assert build_recipe(study.spec(vector=vector, positions="response")).axis.positions == "response"
