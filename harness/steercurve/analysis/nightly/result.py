"""What comparing a run with its baseline finds. It is also the JSON output."""

import math
from typing import Literal

from pydantic import BaseModel, Field, InstanceOf

from steercurve.analysis.run import AnalysedRun
from steercurve.core.errors import EXIT_CANNOT_TELL, EXIT_REGRESSED
from steercurve.core.layers import LayerLabel
from steercurve.core.manifest import Panel
from steercurve.core.metric import MetricKind

Outcome = Literal["pass", "regressed", "cannot-tell"]
# Neither `unconfirmed` nor `unclear` is shown to be inside its margin. The second is put down to rounding, and passes.
Status = Literal["ok", "improved", "unclear", "unconfirmed", "regressed", "moved"]
Fault = Literal["worse", "overdose", "over-budget"]
# What a check's status rests on: its one-sided bound; an interval that excludes zero; that interval against the growth
# allowed; the cost's bound against the budget; items that agree; rounding; or an unsteered score that may move freely.
Ground = Literal["bound", "interval", "growth", "budget", "agreement", "rounding", "unpinned"]
LOG_RATIO = "log ratio"  # the unit of a loss such as perplexity, which is compared as its logarithm


class Check(BaseModel):
    """One metric in both runs: the steering effect at a setting, or with no setting, the unsteered model's score."""

    panel: Panel
    eval: str
    metric: str
    unit: str
    kind: MetricKind
    layer: LayerLabel | None = None
    alpha: float | None = None
    n: int  # items with a score in both runs
    missing: int  # the other items
    baseline: float
    run: float
    change: float
    low: float  # of the change, corrected for the number of checks
    high: float
    bound: float  # one-sided 95%, on the worse side, with the worst values for newly missing scores
    tolerance: float  # the margin
    worse: int  # the sign of a change for the worse, or 0 if both are
    status: Status
    decided_by: Ground = "bound"
    limit: float | None = None  # where `growth` or `budget` decides: the change or the cost that is allowed
    least_cost: float | None = None  # where `budget` decides: the one-sided 95% bound of the run's cost
    fault: Fault | None = None  # why it regressed
    needed: int | None = None  # items that would decide it, roughly

    @property
    def name(self) -> str:
        return f"{self.eval}.{self.metric}"

    @property
    def span(self) -> tuple[float, float]:
        """The changes that its status allows for. NaN where no bound of the change decides it."""
        if self.decided_by == "bound":
            return min(self.bound, self.change), max(self.bound, self.change)
        return (self.low, self.high) if self.decided_by in ("interval", "growth") else (math.nan, math.nan)

    def worsening(self, change: float) -> float:
        return self.worse * change if self.worse else abs(change)


class BrokenSetting(BaseModel):
    layer: LayerLabel
    alpha: float
    status: Literal["invalid", "degenerate"]


class Difference(BaseModel):
    """An input that differs between the runs."""

    name: str
    baseline: str
    run: str


class MovedItem(BaseModel):
    """The steering effect on one item in both runs. Of any but a generate eval's, only the opening is on record."""

    eval: str
    metric: str
    unit: str
    kind: MetricKind
    layer: LayerLabel
    alpha: float
    item: int  # its row in the baseline's data
    baseline: float
    run: float
    baseline_scores: tuple[float, float]  # unsteered and steered
    run_scores: tuple[float, float]
    prompt: str | None = None
    baseline_text: str | None = None
    run_text: str | None = None


class Comparison(BaseModel):
    outcome: Outcome
    baseline: str
    run: str
    obstacles: list[str] = Field(default_factory=list)  # why the runs can't be compared
    differences: list[Difference] = Field(default_factory=list)
    cosines: dict[int, float] = Field(default_factory=dict)  # block -> between the two vectors
    noisy: bool = False  # the same model and vector gave other scores, by rounding as far as can be told
    skipped: list[str] = Field(default_factory=list)  # what decides nothing, and why
    effects: list[Check] = Field(default_factory=list)
    unsteered: list[Check] = Field(default_factory=list)
    broken: list[BrokenSetting] = Field(default_factory=list)
    moved_items: list[MovedItem] = Field(default_factory=list)
    # Those of "baseline" and "run" that finished.
    runs: dict[str, InstanceOf[AnalysedRun]] = Field(exclude=True, repr=False)

    @property
    def exit_status(self) -> int:
        return {"pass": 0, "regressed": EXIT_REGRESSED, "cannot-tell": EXIT_CANNOT_TELL}[self.outcome]

    @property
    def failures(self) -> list[Check]:
        """The checks that withhold a pass, regressions first."""
        checks = [*self.effects, *self.unsteered]
        return [check for status in ("regressed", "unconfirmed") for check in checks if check.status == status]

    @property
    def failed(self) -> list[str]:
        """The names of what the outcome is due to."""
        status = "regressed" if self.outcome == "regressed" else "unconfirmed"
        checks = [check for check in self.failures if check.status == status]
        names = [f"{setting.status} setting" for setting in self.broken]
        names += [check.name if check.alpha else f"unsteered {check.name}" for check in checks]
        return list(dict.fromkeys(names))
