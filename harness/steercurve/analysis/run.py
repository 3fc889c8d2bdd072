"""A run's records, with the table and the verdict that derive from them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import pandas as pd

from steercurve.analysis.layers import rank_layers
from steercurve.analysis.scores import scores_by_metric
from steercurve.analysis.table import results_table
from steercurve.analysis.verdict.budget import Spending
from steercurve.analysis.verdict.deciding import conclude
from steercurve.analysis.verdict.result import Verdict
from steercurve.core.files import typed_path
from steercurve.core.manifest import Manifest
from steercurve.core.marks import marked_samples
from steercurve.core.records import Records
from steercurve.core.vector import SteeringVector
from steercurve.formats.run_folder import load_records


@dataclass(frozen=True, eq=False, repr=False)
class AnalysedRun:
    records: Records
    folder: Path | None = None

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        return cls(load_records(typed_path(folder)), typed_path(folder))

    @property
    def manifest(self) -> Manifest:
        return self.records.manifest

    @property
    def items(self) -> pd.DataFrame:
        return self.records.items

    @cached_property
    def samples(self) -> pd.DataFrame:
        return marked_samples(self.records)

    @property
    def vector(self) -> SteeringVector:
        return self.records.vector

    @cached_property
    def results(self) -> pd.DataFrame:
        return results_table(self.records)

    @cached_property
    def spending(self) -> Spending:
        return Spending(self.manifest, scores_by_metric(self.items, self.manifest))

    @cached_property
    def verdict(self) -> Verdict:
        return conclude(self.records, self.results)

    @cached_property
    def layer_ranking(self) -> pd.DataFrame:
        return rank_layers(self.records, self.results)
