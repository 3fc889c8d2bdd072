"""`manifest.json`: what was run, on what, and what was learnt on the way."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field, field_validator

from steercurve.core.items import AnswerPair
from steercurve.core.labels import Labelling
from steercurve.core.layers import LayerLabel, Layers
from steercurve.core.metric import Metric, Role
from steercurve.core.schema import Section
from steercurve.core.setting import Positions, Setting
from steercurve.core.signature import Signature

FORMAT_VERSION = 3
# Raised by every release that can score the same inputs differently. CHANGELOG.md says how, under this number.
SCORING_RULES = 3

Panel = Literal["target", "capability", "off_target"]
EvalKind = Literal["contrast", "choice", "perplexity", "generate", "lm_eval"]


class Budget(Section):
    """The capability that steering may cost."""

    perplexity: Annotated[float, Field(ge=0)] = 0.10  # relative rise
    accuracy: Annotated[float, Field(ge=0, le=1)] = 0.03  # absolute drop
    chat: Annotated[float, Field(ge=0, le=1)] = 0.10  # absolute drop, in what the model writes in chat

    @field_validator("perplexity", "accuracy", "chat", mode="before")
    @classmethod
    def _read_percentage(cls, share: Any) -> Any:
        percentage = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*%", share) if isinstance(share, str) else None
        return float(percentage[1]) / 100 if percentage else share


class Finding(BaseModel):
    """Something that a reader of the result should know."""

    kind: str
    name: str
    message: str


class EvalInfo(BaseModel):
    name: str
    panel: Panel
    kind: EvalKind
    source: str
    items: int
    metrics: list[Metric]  # the headline first
    span: int | None = None  # tokens, if a generate eval's answers are also scored by position
    turns: int | None = None  # the most replies in one of its conversations, if that is more than one
    chance: float | None = None  # the headline's score by guessing, where the items have options
    openings: dict[int, str] = Field(default_factory=dict)  # row -> how it begins, for items that leave no samples
    fingerprint: str  # of the items' text, the scorers and the eval's options; not of the model or tokenizer

    @property
    def headline(self) -> Metric:
        return self.metrics[0]

    @property
    def judge_signature(self) -> Signature:
        return next((metric.judge.signature for metric in self.metrics if metric.judge), ())

    @property
    def stretches(self) -> list[str]:
        """What its behaviour is followed along."""
        return [name for name, is_on in (("tokens", self.span), ("turns", self.turns)) if is_on]

    def metrics_for(self, role: Role) -> list[Metric]:
        return [metric for metric in self.metrics if metric.role == role]


class ModelInfo(BaseModel):
    name: str
    revision: str | None = None
    dtype: str
    device: str  # the kind: cpu, cuda or mps
    blocks: int
    blocks_path: str = ""  # the module list, such as "model.layers"
    width: int
    weights: str  # content hash, of the configuration too
    tokenizer: str  # content hash, of the chat template and its options too


class GateInfo(BaseModel):
    """The stability gate of one block's direction. A statistic that is undefined is null."""

    pairs: int
    passed: bool
    trusted: bool
    split_half_cos: float | None
    null_975: float | None
    heldout_auc: float | None
    d_prime: float | None


class Confound(BaseModel):
    """One test for a systematic difference between the two sides of the pairs."""

    name: str
    flagged: bool
    size: str  # in words, with its unit
    example: str | None = None

    def as_finding(self) -> Finding:
        message = f"The two sides differ in {self.name}: {self.size}. For example, {self.example}."
        return Finding(kind="confound", name=self.name, message=message)


class VectorInfo(BaseModel):
    source: str
    fingerprint: str
    pairs: int | None = None  # for two groups, the size of the smaller
    groups: tuple[int, int] | None = None  # how many positive and negative texts, if they weren't paired
    part_cosines: dict[str, dict[int, float]] = Field(default_factory=dict)  # of a sum: which two -> block -> cosine
    trained_on: str | None = None  # for a trained vector, a hash of all that decided it besides the model
    gates: dict[int, GateInfo] = Field(default_factory=dict)
    audit: list[Confound] = Field(default_factory=list)
    nuisance_cosines: dict[str, dict[int, float]] = Field(default_factory=dict)  # nuisance -> block -> cosine

    @property
    def is_trained(self) -> bool:
        return self.trained_on is not None


class Search(BaseModel):
    """How a sweep came by its settings, where it found them itself."""

    contenders: list[Setting]  # the target's scores chose the layer among these
    scouted: list[Setting]  # at the layers that lost, scored only on that target and on perplexity


class WhenInfo(BaseModel):
    """The condition under which a prompt is steered, and its test on prompts that were held out of its fit."""

    positives: str  # the names of the two sources
    negatives: str
    fingerprint: str  # of their prompts
    block: int  # whose output it reads
    sizes: tuple[int, int]  # how many positives and negatives
    hits: int  # positives that it would steer
    false_alarms: int  # negatives that it would steer
    steered: dict[str, int] = Field(default_factory=dict)  # eval -> how many of its items

    @property
    def test_text(self) -> str:
        return (
            f"Of prompts held out of its fit, the condition steers {self.hits} of {self.sizes[0]} positives, "
            f"and wrongly {self.false_alarms} of {self.sizes[1]} negatives."
        )


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION  # of the file that it was read from
    scoring_rules: int = SCORING_RULES
    name: str
    created: str  # ISO 8601, UTC
    inputs: str  # content hash of everything that decides the results
    spec: dict[str, Any]
    sweep_file: str | None = None  # its path, as it was typed
    versions: dict[str, str]
    model: ModelInfo
    vector: VectorInfo
    method: str = "add"
    method_options: dict[str, Any] = Field(default_factory=dict)  # those that differ from their defaults
    method_fingerprint: str | None = None  # of its name and options, and of a function's content
    exportable: bool = True
    before_words: tuple[int, ...] | None = None  # tokens, if the method counts positions from the user's first word
    settings: list[Setting]  # by layer, then by alpha; each layer has alpha 0
    search: Search | None = None
    when: WhenInfo | None = None
    answers: dict[str, list[AnswerPair]] = Field(default_factory=dict)  # under each instruction, by its key
    alpha_unit: str
    positions: Positions
    want: Literal["more", "less"] = "more"
    effect: int = 1  # the sign of the change in the behaviour that positive alpha is meant to make
    budget: Budget = Budget()
    min_gain: float | None = None  # the least gain that matters, if the sweep file gave one
    band_draws: int = 0  # random draws below this number are scored on all panels, the rest on the first target
    rank_draws: int = 0
    shuffled_draws: int = 0
    instruction: str | None = None  # the prompt baseline's
    seed: int = 0
    evals: list[EvalInfo]
    talk: EvalInfo | None = None  # the longer conversations, held only at settings that would be recommended
    labelling: Labelling | None = None
    findings: list[Finding] = Field(default_factory=list)  # from preparing the sweep; the verdict adds its own
    shortcuts: list[str] = Field(default_factory=list)
    dropped_shortcuts: dict[str, str] = Field(default_factory=dict)  # name -> why
    computed: int = 0  # scores, counted as one per item and setting
    reused: int = 0
    seconds: float = 0.0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def layers(self) -> list[LayerLabel]:
        return list(dict.fromkeys(setting.layer for setting in self.settings))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def alphas(self) -> list[float]:
        """Of any layer."""
        return sorted({setting.alpha for setting in self.settings})

    @property
    def compared(self) -> list[Setting]:
        """The settings, and those that a search only scouted, by layer."""
        if not self.search:
            return self.settings
        settings = [*self.settings, *self.search.scouted]
        return sorted(settings, key=lambda setting: (Layers.of(setting.layer), setting.alpha))

    @property
    def compared_layers(self) -> list[LayerLabel]:
        return list(dict.fromkeys(setting.layer for setting in self.compared))

    @property
    def wanted_sign(self) -> int:
        """Of the alphas that are meant to give what the sweep wants."""
        return self.effect if self.want == "more" else -self.effect

    def panel(self, panel: Panel) -> list[EvalInfo]:
        return [info for info in self.evals if info.panel == panel]
