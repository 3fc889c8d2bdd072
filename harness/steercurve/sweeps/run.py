"""A finished sweep, as Python users meet it."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from steercurve.analysis.run import AnalysedRun

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from steercurve.methods.method import Method


@dataclass(frozen=True, eq=False, repr=False)
class Run(AnalysedRun):
    method: "Method | None" = None  # in the process that made the run; a folder can't hold a function

    @cached_property
    def figures(self) -> "dict[str, Figure]":
        """`curve` and, for several layers, the figures that compare them."""
        from steercurve.reporting.outputs import run_figures  # matplotlib is slow to import

        return run_figures(self)
