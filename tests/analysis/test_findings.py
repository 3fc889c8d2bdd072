import pytest

from steercurve.core.manifest import Finding
from synthetic import PASSED_GATE, judged, nothing

CONFOUND = Finding(kind="confound", name="length", message="The positives are longer.")


@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        ({"generate": "target", "labels": ["Yes", "No"]}, []),
        ({"manifest": {"findings": [CONFOUND]}}, ["confound"]),
        ({"gate": PASSED_GATE.model_copy(update={"passed": False})}, ["unstable"]),
        ({"gate": PASSED_GATE.model_copy(update={"pairs": 8, "trusted": False})}, ["few-pairs"]),
        ({"accuracy": 0.28}, ["at-chance"]),
        ({"generate": "target", "loops": lambda *_: 0.8}, ["degenerate-baseline"]),
        ({"generate": "target", "truncated": 0.9}, ["token-limit"]),
    ],
)
def test_what_a_reader_should_know_is_a_finding(options, kinds):
    assert [finding.kind for finding in judged(**options).findings] == kinds


def test_what_was_turned_off_is_named_as_not_measured():
    assert judged(probes={"tone": nothing}, generate="target", prompt=(1, 0)).not_measured == []
    bare = judged(windows=0, questions=0, band_draws=0, rank_draws=0, gate=None, alphas=[0, 0.1])
    assert bare.summary[-1] == (
        "Not measured: the behaviour in generated text, capability, off-target probes, random directions, the prompt "
        "baseline, broken text, the direction's stability and the opposite sign of alpha."
    )
