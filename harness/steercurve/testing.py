"""The regression gate as an assertion, for pytest or unittest."""

from steercurve.analysis.nightly.comparing import RunSource, compare
from steercurve.analysis.nightly.result import Comparison
from steercurve.analysis.nightly.tolerance import Tolerances
from steercurve.reporting.nightly.text import comparison_text


def assert_no_regression(
    baseline: RunSource, run: RunSource, tolerances: Tolerances | None = None, pin_model: bool = False
) -> Comparison:
    """Fail unless `compare` passes. "Can't tell" fails too."""
    __tracebackhide__ = True
    comparison = compare(baseline, run, tolerances, pin_model)
    if comparison.outcome != "pass":
        raise AssertionError(comparison_text(comparison))
    return comparison
