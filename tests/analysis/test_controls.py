import numpy as np
import pytest
from scipy import stats

import synthetic
from steercurve import Run
from steercurve.reporting.measures import measures
from steercurve.reporting.tables import probe_table
from synthetic import judged, nothing
from told import told

FAILED_GATE = synthetic.PASSED_GATE.model_copy(update={"passed": False})


def shifted_to(p):
    """A change over 64 items whose t test gives exactly this p, when nothing else disturbs them."""
    return lambda *_: np.resize([1, -1], 64) + stats.t.isf(p / 2, 63) / np.sqrt(63)


@pytest.mark.parametrize(
    ("p_values", "moved"),
    [((0.01, 0.02, 0.04), [True] * 3), ((0.02, 0.03, 0.04), [False] * 3), ((0.03, 0.001, 0.04), [False, True, False])],
)
@pytest.mark.slow
def test_probes_are_corrected_by_holms_method(p_values, moved):
    run = Run(synthetic.records(probes={str(p): shifted_to(p) for p in p_values}, item_spread=0, noise=0))
    assert [probe.moved for probe in run.verdict.probes] == moved
    shown = probe_table(run, measures(run, "off_target"), 4, run.verdict.judged.alpha).columns[1].cells
    assert ["[+" in cell for cell in shown] == moved  # the interval that is printed is the one that decides


def test_only_a_probe_that_moves_beyond_the_random_band_is_a_finding():
    probes = {"own": lambda _, alpha: -9 * alpha, "generic": lambda _, alpha: 0.2 * alpha, "still": nothing}
    run = Run(synthetic.records(probes=probes, item_spread=0, noise=0, band_alphas=[-0.2, 0.4]))
    verdict = run.verdict
    assert [(probe.moved, probe.band_alpha) for probe in verdict.probes] == [(True, 0.4), (True, 0.4), (False, 0.4)]
    assert [(finding.kind, finding.name) for finding in verdict.findings] == [("off-target", "own")]
    assert "generic too, but no further than a random direction" in told(run)
    assert verdict.summary[1].endswith('As a side effect, it lowers "own".')


def test_a_probe_that_moves_is_a_finding_when_there_is_no_band():
    verdict = judged(probes={"own": lambda _, alpha: 9 * alpha}, band_draws=0)
    assert verdict.probes[0].beyond_random is None
    assert [finding.name for finding in verdict.findings] == ["own"]


@pytest.mark.parametrize(
    ("options", "better", "words"),
    [
        ({"prompt": (5, 0.01)}, "prompt", "clearly behind asking. The instruction is the better choice: it gains more"),
        ({"prompt": (0.5, 0.09)}, "vector", "In likelihood the vector is clearly ahead of asking."),
        ({"prompt": (0.5, 0.01)}, "vector", "it gains more, though it also costs more."),
        ({"prompt": (5, 0.5)}, "vector", "The vector is the better choice: the instruction is outside the budget."),
        (
            {"prompt": (2, 0.01)},
            "prompt",
            "told apart on the held-back half of the items. "
            "The instruction is the better choice: it costs clearly less.",
        ),
        ({"prompt": (5, 0.097)}, "tie", "clearly behind asking. But asking isn't shown to be inside the budget."),
        ({"prompt": (2, 0.097), "gate": FAILED_GATE}, "neither", "can't be told apart"),
        ({"prompt": (2, 0.08), "gate": FAILED_GATE}, "tie", "can't be told apart"),
        ({"prompt": (2, 0.08)}, "tie", "can't be told apart"),
        ({"prompt": (1, 0.01), "effect": nothing}, "prompt", "The instruction is the better"),
        ({"prompt": (-1, 0.01), "effect": nothing}, "neither", "clearly ahead of asking"),
        (
            {"prompt": (3, 0.01), "generate": "target", "shows": nothing},
            "prompt",
            "In text the vector is clearly behind",
        ),
    ],
)
@pytest.mark.slow
def test_the_evidence_says_whether_the_vector_or_the_instruction_gives_more_for_its_cost(options, better, words):
    run = Run(synthetic.records(**options))
    assert run.verdict.prompt.better == better
    assert words in told(run)
    assert ("better choice" in told(run)) == (better in ("vector", "prompt"))


def test_a_band_at_a_weaker_alpha_does_not_excuse_a_probe_that_moves_only_at_a_stronger_one():
    late = {"late": lambda _, alpha: 3.0 * (alpha >= 0.2)}
    verdict = synthetic.judged(probes=late, band_alphas=[0.1], random_spread=3, effect=lambda _, alpha: 50 * alpha)
    [probe] = verdict.probes
    assert (verdict.alpha, probe.moved, probe.beyond_random) == (0.2, True, None)
    assert "off-target" in {finding.kind for finding in verdict.findings}
