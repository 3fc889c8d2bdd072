"""A weighted sum of vectors, and a sparse autoencoder's feature in a sweep."""

import json
from pathlib import Path

import numpy as np
import pytest

import obedient
import steercurve
import tiny
from steercurve import InputError
from steercurve.engine.checkpoint import Checkpoint
from tiny_study import PAIRS, VECTOR, Study

AUTOENCODERS = Path(__file__).parents[1] / "fixtures" / "autoencoders"
FEATURE = {"file": str(AUTOENCODERS / "sparsify/layers.3"), "feature": 7}
PARTS = [{"pairs": "pairs.jsonl"}, {"file": "vector.npy", "weight": -0.5}]


@pytest.fixture
def study(tmp_path):
    np.save(tmp_path / "narrow.npy", VECTOR[:8])
    return Study(tmp_path, template=tiny.TEMPLATE)


def unit(vector):
    return vector / np.linalg.norm(vector)


def test_unit_directions_are_weighted_and_the_sum_is_normalised(study):
    own = steercurve.extract(study.spec(vector=PARTS[0])).vector.directions[1]
    run = study.sweep(vector={"sum": PARTS})
    np.testing.assert_allclose(run.vector.directions[1], unit(own - 0.5 * unit(VECTOR)), atol=1e-6)
    cosine = run.manifest.vector.part_cosines["parts 1 and 2"][1]
    assert cosine == pytest.approx(own @ unit(VECTOR), abs=1e-6)
    assert f"The cosine between parts 1 and 2 of the sum is {cosine:+.2f}." in [f.message for f in run.verdict.findings]
    assert study.sweep(vector={"sum": [PARTS[0], PARTS[1] | {"weight": 2}]}).manifest.inputs != run.manifest.inputs


@pytest.mark.slow
def test_any_source_can_be_a_part_and_a_feature_brings_its_layer(study, monkeypatch):
    obedient.install(monkeypatch)
    parts = [{"instruction": "Talk like a pirate."}, FEATURE, {"positives": ["Up", "Yes"], "negatives": ["Down"]}]
    found = steercurve.extract(study.spec(vector={"sum": parts}, layers=None), study.folder / "sum.safetensors")
    alone = [steercurve.extract(study.spec(vector=part, layers=[3])).vector.directions[3] for part in parts]
    saved = steercurve.load_vector(study.folder / "sum.safetensors")
    assert saved.layers == [3] and len(found.info.part_cosines) == 3
    np.testing.assert_allclose(saved.directions[3], unit(sum(alone)), atol=1e-5)


def test_a_feature_is_swept_on_its_own_block(study):
    run = study.sweep(vector=FEATURE, layers=None)
    assert run.manifest.layers == [3] and run.manifest.vector.source.startswith("feature 7 of")


def test_a_sum_s_target_is_held_apart_from_every_part(study):
    leak = {"name": "leak", "kind": "contrast", "data": [{"prompt": "So?"} | PAIRS[0]]}
    with pytest.raises(InputError, match="is not held out"):
        study.sweep(vector={"sum": PARTS[::-1]}, target=[leak])


def test_parts_that_cancel_are_refused(study):
    with pytest.raises(InputError, match="the parts cancel"):
        study.sweep(vector={"sum": [PARTS[1], PARTS[1] | {"weight": 0.5}]})


@pytest.mark.parametrize(
    ("vector", "words"),
    [
        ({"sum": [{"instruction": "Go."}, {"file": "narrow.npy"}]}, "narrow.npy has width 8, and the model 32"),
        (FEATURE | {"feature": 48}, "no feature 48; choose from 0 to 47"),
        ({"sum": [FEATURE, FEATURE | {"file": str(AUTOENCODERS / "sae-lens-pre")}]}, "share no layer"),
        ({"sum": PARTS[:1]}, "at least 2"),
    ],
)
def test_a_mismatch_is_refused_before_the_weights_are_loaded(study, monkeypatch, vector, words):
    monkeypatch.setattr(Checkpoint, "_load_weights", lambda _: pytest.fail("loaded"))
    with pytest.raises(InputError, match=words):
        study.sweep(vector=vector, layers=[3] if "narrow" in json.dumps(vector) else None)
