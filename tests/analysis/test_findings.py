import pytest

import synthetic
from steercurve import Run
from steercurve.core.manifest import Finding
from synthetic import PASSED_GATE, judged, nothing
from told import told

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
@pytest.mark.slow
def test_what_a_reader_should_know_is_a_finding(options, kinds):
    assert [finding.kind for finding in judged(**options).findings] == kinds


def test_what_was_turned_off_is_named_as_not_measured():
    assert judged(probes={"tone": nothing}, generate="target", prompt=(1, 0)).not_measured == ["the cost in chat"]
    bare = Run(synthetic.records(windows=0, questions=0, band_draws=0, rank_draws=0, gate=None, alphas=[0, 0.1]))
    assert (
        "The behaviour in generated text, capability, the cost in chat, off-target probes, random directions, the "
        "prompt baseline, broken text, the direction's stability and the opposite sign of alpha."
    ) in told(bare)
    assert bare.verdict.summary[2].startswith(
        "Not tested: longer conversations, the behaviour in written answers, what it costs, the cost in chat, "
        "side effects on other behaviours and whether simply asking would do as well. Next: "
    )
