"""`verdict.json`. A number that is undefined, or a bound that is infinite, is null."""

import math
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field

from steercurve.core.layers import LayerLabel
from steercurve.core.manifest import Finding
from steercurve.core.metric import MetricKind
from steercurve.stats.intervals import Interval

Number = Annotated[float | None, AfterValidator(lambda x: x if x is not None and math.isfinite(x) else None)]
Outcome = Literal["works", "no-effect", "too-costly", "inconclusive"]
Reason = Literal[
    "passed",
    "no-target",
    "no-wanted-alpha",
    "invalid-baseline",
    "nothing-sound",
    "too-few-items",
    "no-gain",
    "like-random",
    "near-random",
    "damage",
    "over-budget",
    "sign-unclear",
    "no-sound-mirror",
    "unstable",
    "like-shuffled",
    "no-budget",
    "no-random",
]


class Estimate(BaseModel):
    """A number with its 95% interval."""

    value: Number
    low: Number
    high: Number

    @classmethod
    def of(cls, interval: Interval, sign: int = 1) -> Self:
        value, low, high = (sign * number.item() for number in interval)
        return cls(value=value, low=min(low, high), high=max(low, high))

    @property
    def is_positive(self) -> bool:
        return self.low is not None and self.low > 0

    @property
    def is_negative(self) -> bool:
        return self.high is not None and self.high < 0


class JudgedSetting(BaseModel):
    """A setting of the sweep."""

    layer: LayerLabel
    alpha: float


class Cost(BaseModel):
    """A change in capability: relative for a loss such as perplexity (0.1 is 10% up), and otherwise absolute."""

    eval: str
    metric: str
    change: Estimate
    kind: MetricKind
    limit: Number  # the largest change for the worse that the budget allows
    inside: bool


class UsableRange(BaseModel):
    """Neighbouring alphas of one sign that are sound, inside the budget and clearly gain. `start` is nearer to 0."""

    layer: LayerLabel
    sign: int
    start: float | None = None
    end: float | None = None


class RankTest(BaseModel):
    """The vector's gain among those of control directions."""

    draws: int
    matched: int  # draws that gained as much or more
    p: float
    best: Number  # the draws' largest gain
    unsound: int = 0  # draws with no sound setting, which gain nothing


class Mirror(BaseModel):
    """The judged setting against its opposite. Both estimates count in the wanted direction."""

    alpha: float
    change: Estimate  # at the opposite alpha: a real effect makes it negative, and damage positive
    half_difference: Estimate


class ProbeShift(BaseModel):
    eval: str
    metric: str
    unit: str
    change: Estimate
    moved: bool  # after Holm's correction for the number of probes
    band_alpha: float | None = None  # where it was set against the random directions
    beyond_random: bool | None = None


class PromptComparison(BaseModel):
    gain: Estimate
    costs: list[Cost]
    advantage: Estimate  # the vector's gain less the instruction's, paired
    cheaper: Literal["vector", "prompt"] | None  # if one clearly is
    better: Literal["vector", "prompt", "tie", "neither"]


class Slopes(BaseModel):
    """The items' slopes against alpha."""

    items: int
    mean: Estimate
    wrong_way: Estimate  # the share whose slope is against the method's intended effect


class Reliability(BaseModel):
    eval: str
    unit: str
    layer: LayerLabel
    overall: Slopes
    by_label: dict[str, Slopes]
    slopes: list[Number]  # one for each item, in order


class Verdict(BaseModel):
    """The conclusion of a sweep. The evidence is about `judged`; `layer` and `alpha` repeat it if it is recommended."""

    verdict: Outcome
    reason: Reason
    layer: LayerLabel | None = None
    alpha: float | None = None
    summary: list[str] = Field(default_factory=list)
    findings: list[Finding] = Field(default_factory=list)
    not_measured: list[str] = Field(default_factory=list)
    usable: list[UsableRange] = Field(default_factory=list)
    judged: JudgedSetting | None = None
    gain: Estimate | None = None  # on the reporting half, in the wanted direction
    reported_items: int = 0
    detectable: Number = None  # a gain that so many items would show four times in five
    costs: list[Cost] = Field(default_factory=list)
    random: RankTest | None = None
    shuffled: RankTest | None = None
    mirror: Mirror | None = None
    probes: list[ProbeShift] = Field(default_factory=list)
    prompt: PromptComparison | None = None
    reliability: Reliability | None = None
