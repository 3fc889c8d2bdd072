"""A finished sweep, as Python users meet it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pandas as pd

from steercurve.analysis.table import results_table
from steercurve.analysis.verdict import Verdict, judge
from steercurve.files import typed_path
from steercurve.manifest import Manifest
from steercurve.records import Records
from steercurve.vectors.vector import SteeringVector

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A sweep's records, and what derives from them."""

    records: Records
    folder: Path | None = None

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        return cls(Records.load(typed_path(folder)), typed_path(folder))

    @property
    def manifest(self) -> Manifest:
        return self.records.manifest

    @property
    def items(self) -> pd.DataFrame:
        return self.records.items

    @property
    def samples(self) -> pd.DataFrame:
        return self.records.samples

    @property
    def vector(self) -> SteeringVector:
        return self.records.vector

    @cached_property
    def results(self) -> pd.DataFrame:
        return results_table(self.records)

    @cached_property
    def figures(self) -> "dict[str, Figure]":
        """`curve` and, for several layers, the figures that compare them."""
        from steercurve.reporting.outputs import run_figures  # which itself takes a Run

        return run_figures(self)

    @cached_property
    def verdict(self) -> Verdict:
        return judge(self.records, self.results)
