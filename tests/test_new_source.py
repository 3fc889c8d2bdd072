"""A new source of vectors is its own two classes and one line of registration."""

from dataclasses import dataclass

import numpy as np
import pytest

import steercurve
from steercurve import InputError, sources
from steercurve.core.manifest import VectorInfo
from steercurve.core.vector import SteeringVector
from steercurve.directions.extraction import Fitted
from steercurve.sources.source import SourceKeys, VectorSource
from tiny_study import VECTOR, Study, scores


class AxisKeys(SourceKeys):
    named_by = ("axis",)
    title = "an 'axis'"

    axis: int
    flipped: bool = False

    def load(self, spec, needs_target):
        return AxisSource(spec, self, f"axis {self.axis}")


@dataclass(frozen=True)
class AxisSource(VectorSource):
    """One coordinate of the residual stream. It reads no file and no texts."""

    summary = "one coordinate"
    fingerprint = ""

    @property
    def origins(self):
        return {}

    def fit(self, blocks, checkpoint, engine):
        raw = np.zeros(checkpoint.width)
        raw[self.keys.axis] = -1 if self.keys.flipped else 1
        vector = SteeringVector.from_raw(dict.fromkeys(blocks, raw), residual_norms=dict.fromkeys(blocks, 1.0))
        return Fitted(vector, VectorInfo(source=self.name, fingerprint=vector.fingerprint), [])


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(sources, "SOURCES", (*sources.SOURCES, AxisKeys))


def test_it_scores_as_the_same_vector_from_a_file_and_its_keys_are_recorded(study):
    np.save(study.folder / "axis.npy", -np.eye(len(VECTOR))[3])
    run = steercurve.sweep(study.file(vector={"axis": 3, "flipped": True}), quiet=True, cache=False)
    from_file = study.sweep(vector={"file": "axis.npy"})
    assert scores(run, "logit_diff") == pytest.approx(scores(from_file, "logit_diff"))
    assert scores(run, "logit_diff", alpha=2) != scores(run, "logit_diff", alpha=0)
    assert run.manifest.spec["vector"] == {"axis": 3, "flipped": True}


@pytest.mark.slow
def test_its_keys_make_another_sweep_alone_and_as_a_part_of_a_sum(study):
    alone = [{"axis": 3}, {"axis": 4}, {"axis": 3, "flipped": True}]
    sums = [{"sum": [vector, {"file": "vector.npy"}]} for vector in alone]
    assert len({study.sweep(vector=vector).manifest.inputs for vector in alone + sums}) == 6


@pytest.mark.parametrize(
    ("vector", "words"),
    [
        ({"axis": 3, "fliped": True}, r"line \d+: vector: unknown key 'fliped'; did you mean 'flipped'"),
        ({"axis": "x"}, "vector.axis: got 'x'; give a whole number"),
        ({"file": "vector.npy", "flipped": True}, "'flipped' applies only to an 'axis'"),
        ({"axis": 3, "format": "caa"}, "'format' applies only to a vector file"),
        ({"axis": 3, "file": "vector.npy"}, "exactly one of .* axis"),
    ],
)
def test_a_mistake_in_its_keys_is_refused_before_the_model_is_looked_for(study, vector, words):
    with pytest.raises(InputError, match=words):
        steercurve.sweep(study.file(vector=vector, model="./absent"), quiet=True)
