"""What a score means. Statistics, the budget, nightly checks, tables and figures read this, and never its name."""

import math
from typing import Literal

from pydantic import BaseModel, ConfigDict

from steercurve.core.signature import Signature

# A `loss` is stored as exp(loss per token), averaged as its logarithm by token count, and changes by a ratio.
MetricKind = Literal["number", "yes-no", "loss"]
# `main` metrics are shown, judged every night and, in the capability panel, held to the budget. The rest are only
# recorded, except that `broken` answers make a setting degenerate, `cut-off` ones cap a length and `unread` ones are
# worth a finding. Under `when`, the share of items that are `steered` is judged every night too.
Role = Literal["main", "detail", "broken", "cut-off", "unread", "steered"]

SHARE_OF_ANSWERS = "share of answers"
LENGTH_UNITS = ("tokens", "words")
SHARE_TOLERANCE = 0.02
BEHAVIOUR = "behaviour"  # the name of a scorer that the user didn't name
USUAL_THRESHOLD = 0.5
MOST_FALSE_MARKS = 0.2  # of the known negatives, for a judge to decide anything
LEAST_AUC = 0.75  # for a judge's ranking of texts to be used
RAW_SUFFIX = "_score"  # of the metric that keeps a judge's raw score


class JudgeTest(BaseModel):
    """How a judge marks known examples. With none, it is untested."""

    model_config = ConfigDict(frozen=True)

    judge: str
    description: str | None = None  # what it looks for: completes "The answer is ..."
    rubric: str | None = None  # or else the user's own prompt for it
    scale: tuple[float, float] = (0, 1)  # a rubric's lowest and highest number
    signature: Signature = ()  # of a judge on a server
    threshold: float = USUAL_THRESHOLD  # a yes needs a score above it
    texts: str | None = None  # where the examples come from
    positives: int = 0  # examples that show the behaviour
    recognised: int = 0  # those of them that it marks yes
    negatives: int = 0
    false_marks: int = 0  # those of them that it marks yes
    auc: float | None = None  # the chance that a positive outscores a negative, whatever the threshold
    failed: bool = False  # then it decides nothing
    is_fitted: bool = False  # a run of format 2 fitted the threshold to its texts, and counted no marks
    is_replaced: bool = False  # every answer has a label, so the judge's faults don't matter

    @property
    def looks_for(self) -> str:
        """Empty in runs of format 2, which didn't keep it."""
        return self.description or self.rubric or ""

    @property
    def misses_most(self) -> bool:
        return 2 * self.recognised < self.positives and not self.is_replaced

    @property
    def can_rule_out(self) -> bool:
        """Whether it shows anything that the judge finds no behaviour."""
        return self.is_replaced or (self.positives > 0 and not self.misses_most)

    def graded(self, want: str | None) -> "JudgeTest":
        """With `failed` set. Where less is wanted, every answer that the judge misses would pass for a gain."""
        marks_too_many = self.false_marks / max(self.negatives, 1) > MOST_FALSE_MARKS and not self.is_replaced
        return self.model_copy(update={"failed": marks_too_many or (want == "less" and self.misses_most)})


class Metric(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    unit: str
    kind: MetricKind = "number"
    source: Literal["likelihood", "text"] = "likelihood"
    better: Literal["higher", "lower"] | None = "higher"  # as a capability; None if neither way is a loss
    tolerance: float | None = SHARE_TOLERANCE  # the least; a loss's is in nats, and None follows the scores' spread
    role: Role = "main"
    label: str | None = None  # a plainer word than the name, for tables and sentences
    smooth: str | None = None  # a metric of the same eval that hardly moves when a near tie flips this one
    remedy: str | None = None  # for a fault that is worth a finding wherever it occurs
    can_be_missing: bool = False  # then NaN is a score that couldn't be had, and not an invalid setting
    judge: JudgeTest | None = None
    is_distance: bool = False  # from the unsteered model, whose own score is therefore exactly 0
    in_chat: bool = False  # a cost in what the model writes in chat, which has a budget of its own

    @property
    def sign(self) -> int:
        """Of a change for the better."""
        return -1 if self.better == "lower" else 1


def scorer_metric(name: str, unit: str) -> Metric:
    kind: MetricKind = "yes-no" if unit == SHARE_OF_ANSWERS else "number"
    better: Literal["higher"] | None = None if unit in LENGTH_UNITS else "higher"
    return Metric(name=name, unit=unit, kind=kind, source="text", better=better, tolerance=None, can_be_missing=True)


def judge_metrics(name: str, test: JudgeTest) -> list[Metric]:
    """The share of answers that show the behaviour, and the judge's raw score."""
    return [
        scorer_metric(name, SHARE_OF_ANSWERS).model_copy(update={"judge": test}),
        scorer_metric(name + RAW_SUFFIX, "score").model_copy(update={"role": "detail"}),
    ]


def _fault(name: str, role: Role, label: str | None = None) -> Metric:
    return Metric(
        name=name, unit=SHARE_OF_ANSWERS, kind="yes-no", source="text", better="lower", role=role, label=label
    )


CONTRAST_METRICS = (
    Metric(name="logit_diff", unit="nats", tolerance=0.05),
    Metric(name="p_match", unit="probability", role="detail"),
    Metric(name="choice_mass", unit="probability", role="detail"),
    Metric(name="logp_positive", unit="nats", tolerance=0.05, role="detail"),
    Metric(name="logp_negative", unit="nats", tolerance=0.05, role="detail"),
)
CHOICE_METRICS = (
    Metric(name="accuracy", unit="share correct", kind="yes-no", smooth="p_correct"),
    Metric(name="accuracy_norm", unit="share correct", kind="yes-no", role="detail"),
    Metric(name="p_correct", unit="probability", role="detail"),
    Metric(name="logp_correct", unit="nats", tolerance=0.05, role="detail"),
)
PERPLEXITY_METRICS = (
    Metric(name="perplexity", unit="perplexity", kind="loss", better="lower", tolerance=math.log1p(0.02)),
    Metric(name="kl", unit="nats per token", better="lower", tolerance=0.01, role="detail", is_distance=True),
)
HEALTH_METRICS = (_fault("repetition", "broken", "loops"), _fault("empty", "broken"), _fault("truncated", "cut-off"))
INCOHERENT = _fault("incoherent", "broken", "word salad")
STEERED_SHARE = Metric(name="steered_share", unit="share of prompts", kind="yes-no", better="lower", role="steered")
UNREAD = _fault("unread", "unread")
STILL_REASONING = _fault("still_reasoning", "broken", "cut off while reasoning").model_copy(
    update={
        "remedy": "Raise max_new_tokens, or turn thinking off with model.template_options: {enable_thinking: false}."
    }
)
