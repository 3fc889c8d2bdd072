"""`verdict.json`. A number that is undefined, or a bound that is infinite, is null."""

import math
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, computed_field

from steercurve.core.layers import LayerLabel
from steercurve.core.manifest import Finding
from steercurve.core.metric import MetricKind
from steercurve.core.setting import Setting
from steercurve.core.vector import Floats
from steercurve.stats.intervals import Interval

Number = Annotated[float | None, AfterValidator(lambda x: x if x is not None and math.isfinite(x) else None)]
Outcome = Literal["works", "too-costly", "wrong-way", "likelihood-only", "no-effect", "inconclusive"]
CostStatus = Literal["inside", "outside", "unresolved"]
BudgetKey = Literal["perplexity", "accuracy", "chat"]
Advantage = Literal["other-outside-budget", "other-broken", "gains-more", "costs-less"]
Reason = Literal[
    "passed",
    "no-target",
    "no-wanted-alpha",
    "invalid-baseline",
    "nothing-sound",
    "too-few-items",
    "rarely-steered",
    "no-gain",
    "like-random",
    "near-random",
    "damage",
    "over-budget",
    "breaks-in-talk",
    "sign-unclear",
    "no-sound-mirror",
    "unstable",
    "like-shuffled",
    "no-budget",
    "no-random",
    "no-talk",
    "loss",
    "text-unmeasured",
    "text-unconfirmed",
    "judge-failed",
    "judge-unproven",
    "cost-unresolved",
]
# A setting that the text doesn't bear out, or that lacks its controls, is given only for trying.
RECOMMENDING: tuple[Reason, ...] = ("passed", "text-unmeasured")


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
    items: int
    unsteered: Number  # the score itself
    steered: Number  # or under the instruction, in its costs
    change: Estimate
    kind: MetricKind
    better: Literal["higher", "lower"] | None
    budget: BudgetKey  # the part of the budget that it is held to
    limit: Number  # the largest change for the worse that the budget allows
    bounds: Estimate  # the same change, with the bounds that decide: one-sided at 95%, or in chat the estimate itself
    status: CostStatus
    items_needed: int | None = None  # to show that an unresolved cost is inside, if its estimate holds
    budget_needed: Number = None  # the sweep file's budget under which it would be inside

    @computed_field  # type: ignore[prop-decorator]
    @property
    def inside(self) -> bool:
        return self.status == "inside"

    @property
    def is_chat(self) -> bool:
        return self.budget == "chat"


class TalkResult(JudgedSetting):
    broken: int  # replies
    holds: bool  # whether that is too few to make the setting degenerate


class Talk(BaseModel):
    """The longer conversations, in counts of broken replies."""

    conversations: int
    replies: int  # under each setting
    unsteered: int
    instructed: int | None
    instruction_holds: bool | None
    tried: list[TalkResult]  # each setting that would otherwise have been recommended, the strongest first

    def at(self, setting: JudgedSetting | Setting) -> TalkResult | None:
        by_setting = {(result.layer, result.alpha): result for result in self.tried}
        return by_setting.get((setting.layer, setting.alpha))


class Level(BaseModel):
    mean: Number
    scored: int
    missing: int


class Tally(JudgedSetting):
    """The deciding text score on all items."""

    metric: str
    unit: str
    is_count: bool  # whether each answer either shows the behaviour or doesn't
    steered: Level
    unsteered: Level
    instructed: Level | None


class Example(BaseModel):
    prompt: str
    unsteered: str
    steered: str
    scores: tuple[Number, Number]  # of the two


class TargetShift(BaseModel):
    """A target's change on all items."""

    eval: str
    unit: str
    change: Estimate
    against: bool  # clearly the other way from what the sweep wants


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
    best: Number  # the draws' largest gain at the judged setting
    unsound: int = 0  # draws with no sound setting, which gain nothing

    @classmethod
    def of(cls, draws: int, matched: int, sound_gains: Floats) -> Self:
        best, unsound = sound_gains.max(initial=-math.inf), draws - len(sound_gains)
        return cls(draws=draws, matched=matched, p=(matched + 1) / (draws + 1), best=best, unsound=unsound)


class Mirror(BaseModel):
    """The judged setting against its opposite. Both estimates count in the wanted direction."""

    alpha: float
    change: Estimate  # at the opposite alpha: a real effect makes it negative, and damage positive
    half_difference: Estimate


class ProbeShift(BaseModel):
    eval: str
    metric: str
    unit: str
    change: Estimate  # its interval is widened for the number of probes, by Holm's method
    moved: bool  # that interval is clear of zero
    band_alpha: float | None = None  # where it was set against the random directions
    beyond_random: bool | None = None


class PromptComparison(BaseModel):
    gain: Estimate
    costs: list[Cost]
    status: CostStatus  # of all its costs together
    advantage: Estimate  # the vector's gain less the instruction's, paired
    cheaper: Literal["vector", "prompt"] | None  # if one clearly is
    better: Literal["vector", "prompt", "tie", "neither"]  # `tie`: one may be used, but nothing shows it to be better
    because: Advantage | None = None

    @property
    def chat(self) -> Cost | None:
        return next((cost for cost in self.costs if cost.is_chat), None)


class FailedTest(JudgedSetting):
    """Why the text's best setting shows no gain."""

    reason: Reason
    gain: Estimate  # on the reporting half
    groups: int  # independent items in that half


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
    eval: str = ""  # the target that the claim is about
    unit: str = ""
    gain: Estimate | None = None  # on the reporting half, in the wanted direction
    min_gain: Number = None  # of the deciding target
    at_most: Number = None  # the deciding target's largest one-sided 95% upper bound, at any sound setting
    answers: Tally | None = None
    answers_elsewhere: Tally | None = None  # at the text's best setting; for `too-costly`, the best inside the budget
    text_test: FailedTest | None = None  # for `text-unconfirmed`
    examples: list[Example] = Field(default_factory=list)
    targets: list[TargetShift] = Field(default_factory=list)
    reported_items: int = 0
    detectable: Number = None  # a gain that so many items would show four times in five
    costs: list[Cost] = Field(default_factory=list)  # with steering forced on
    conditional_costs: list[Cost] = Field(default_factory=list)  # under `when`
    talk: Talk | None = None
    random: RankTest | None = None  # with every direction choosing its own setting, on the target `ranked_on`
    ranked_on: str = ""
    band: RankTest | None = None  # at the judged setting, on `eval`
    shuffled: RankTest | None = None
    mirror: Mirror | None = None
    probes: list[ProbeShift] = Field(default_factory=list)
    forced_probes: list[ProbeShift] = Field(default_factory=list)  # under `when`, with every prompt steered
    prompt: PromptComparison | None = None
    reliability: Reliability | None = None

    @property
    def chat(self) -> Cost | None:
        return next((cost for cost in self.costs if cost.is_chat), None)

    @property
    def recommends(self) -> bool:
        return self.reason in RECOMMENDING
