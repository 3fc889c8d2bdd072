"""The regression gate as an assertion, for pytest or unittest."""

from steercurve.analysis.comparison import RunSource, compare
from steercurve.analysis.comparison_result import Comparison
from steercurve.analysis.comparison_tolerance import Tolerances
from steercurve.reporting.comparison import comparison_text


def assert_no_regression(
    baseline: RunSource, run: RunSource, tolerances: Tolerances | None = None, pin_model: bool = False
) -> Comparison:
    """Fail unless `compare` passes. "Can't tell" fails too."""
    __tracebackhide__ = True
    comparison = compare(baseline, run, tolerances, pin_model)
    if comparison.outcome != "pass":
        raise AssertionError(comparison_text(comparison))
    return comparison
