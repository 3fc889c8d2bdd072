"""The sweep file, validated. Paths stay as they were typed and are relative to `Spec.folder`."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    SerializeAsAny,
    field_serializer,
    field_validator,
    model_validator,
)

from steercurve.core.address import without_secrets
from steercurve.core.data_source import DataSource
from steercurve.core.manifest import Budget, EvalKind
from steercurve.core.model_spec import ModelSpec
from steercurve.core.schema import Count, Section, Text
from steercurve.core.setting import AlphaUnit, Positions

Nuisance = Literal["length", "form", "case"]
ReadRule = Literal["last", "mean"]
Marking = Literal["number", "exact", "contains", "letter"]
Alphas = Annotated[list[float], Field(min_length=1)]
# Counts that nothing else bounds. A slip of the hand would otherwise fill the memory, or never end.
NewTokens = Annotated[int, Field(gt=0, le=200_000)]
Samples = Annotated[int, Field(gt=0, le=10_000)]
Steps = Annotated[int, Field(gt=0, le=100_000)]
CorpusTokens = Annotated[int, Field(ge=2, le=10_000_000)]
KeyPath = tuple[str | int, ...]  # as in ("target", 0, "limit")

WIDEST_SCALE = 100  # a local judge weighs every whole number of a rubric's scale
RANK_TEST_DRAWS = 19  # the fewest with which beating them all has a chance of 5%


def _require_one_of(section: Section, *keys: str) -> None:
    if sum(getattr(section, key) is not None for key in keys) != 1:
        raise ValueError(f"give exactly one of {', '.join(keys)}")


def _check_threshold(threshold: float) -> float:
    if not 0 <= threshold < 1:
        raise ValueError("a judge's score runs from 0 to 1, a rubric's too; give a number under 1, such as 0.3")
    return threshold


Threshold = Annotated[float, AfterValidator(_check_threshold)]  # a yes needs a score above it


@dataclass(frozen=True)
class Origin:
    """Where keys were written, for messages."""

    name: str = "the spec"
    lines: Mapping[KeyPath, int] = field(default_factory=dict, compare=False)


class VectorSpec(Section):
    """What the vector is made from."""

    model_config = ConfigDict(extra="allow")  # each source declares and checks its own keys

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return {"given": value} if hasattr(value, "shape") or hasattr(value, "directions") else value


class MethodSpec(Section):
    """What is done with the vector."""

    model_config = ConfigDict(extra="allow")  # the options, which each method checks for itself

    name: Annotated[Text, AfterValidator(str.lower)] | None = None  # by default, what the options imply

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return {"function": value} if callable(value) else {"name": value}

    @property
    def options(self) -> dict[str, Any]:
        return self.model_extra or {}


class HelperSpec(Section):
    """A second model: a local one, or with `url`, one on an OpenAI-compatible server."""

    model: Text | None = None
    url: Text | None = None
    key_env: Text | None = None  # the name of the environment variable that holds the server's key

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return {"model": str(value) if isinstance(value, Path) else value}

    @model_validator(mode="after")
    def _check_server(self) -> Self:
        if self.url and not self.model:
            raise ValueError("a server needs the name of its 'model'")
        if self.key_env and not self.url:
            raise ValueError("'key_env' is for a server; add its 'url', or remove 'key_env'")
        if self.key_env and not self.key_env.isidentifier():
            raise ValueError("'key_env' is the name of an environment variable, such as OPENAI_API_KEY, not the key")
        return self

    @field_serializer("url", when_used="json-unless-none")
    def _as_recorded(self, url: str) -> str:
        return without_secrets(url)


class JudgeSpec(HelperSpec):
    """A chat or entailment model. By default, the entailment model that steercurve names."""

    labels: Text | Path | None = None  # a file of labels, which correct it


class TeacherSpec(HelperSpec):
    """A chat model that writes an instruction's answers."""

    model: Text


class ScorerSpec(Section):
    """One way to score generated text."""

    name: Text | None = None
    words: Annotated[list[Text], Field(min_length=1)] | None = None
    patterns: Annotated[list[Text], Field(min_length=1)] | None = None
    measure: Literal["rate", "count", "any"] = "rate"
    length: Literal["tokens", "words"] | None = None
    classifier: str | None = None
    label: str | None = None
    function: str | Callable[..., Any] | None = None
    batch: bool = False  # the function takes lists, and returns one
    judge: Text | None = None  # completes "The answer is ..."
    rubric: Text | None = None
    scale: tuple[int, int] | None = None
    threshold: Threshold | None = None
    answer: Marking | None = None  # how the text is set against the row's accepted answers

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        if callable(value):
            return {"function": value}
        return {"length": "tokens"} if value == "length" else value

    @field_validator("patterns")
    @classmethod
    def _check_patterns(cls, patterns: list[str] | None) -> list[str] | None:
        for pattern in patterns or []:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"'{pattern}' is not a regular expression: {error}") from None
        return patterns

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        _require_one_of(self, "words", "patterns", "length", "classifier", "function", "judge", "rubric", "answer")
        if self.batch and self.function is None:
            raise ValueError("'batch' applies only to a function; remove it")
        if self.threshold is not None and not (self.judge or self.rubric):
            raise ValueError("'threshold' applies only to a 'judge' or a 'rubric'; remove it")
        if (self.rubric is None) != (self.scale is None):
            raise ValueError("'rubric' and 'scale' (its lowest and highest number, as in [0, 100]) go together")
        if self.scale and not 0 < self.scale[1] - self.scale[0] <= WIDEST_SCALE:
            raise ValueError(f"'scale' must rise by 1 to {WIDEST_SCALE}, as in [0, 100]")
        if self.rubric and "{answer}" not in self.rubric:
            raise ValueError("'rubric' has no place for the answer; put {answer} in it")
        if (self.classifier is None) != (self.label is None):
            raise ValueError("'classifier' and 'label' (the class whose probability is the score) go together")
        return self


class FewShot(Section):
    """Worked examples: by default some of the eval's own rows, which are then not scored."""

    count: Annotated[int, Field(ge=0)]
    data: DataSource | None = None

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return {"count": value}


PROMPTED_KEYS = {"limit", "chat_template", "fewshot"}
SAMPLING_KEYS = {"temperature", "top_p", "samples"}
KEYS_OF_KIND = {
    "contrast": PROMPTED_KEYS | {"prompt"},
    "choice": PROMPTED_KEYS | {"prompt"},
    "perplexity": {"window", "max_tokens"},
    "generate": PROMPTED_KEYS | SAMPLING_KEYS | {"scorers", "max_new_tokens", "span", "stop", "budget"},
    "lm_eval": PROMPTED_KEYS | {"lm_eval", "include_path", "metrics", "max_new_tokens", "allow_unsafe_code"},
}


class EvalSpec(Section):
    """An eval written out, or with `use`, the evals of a library folder with some keys changed."""

    use: Text | None = None
    name: Text | None = None
    kind: EvalKind | None = None
    data: DataSource | None = None
    behaviour: str | None = None
    limit: Count | None = None
    prompt: str | None = None
    chat_template: bool | None = None
    window: Annotated[int, Field(ge=2)] = 256
    max_tokens: CorpusTokens = 4096
    scorers: list[ScorerSpec] = Field(default_factory=list)
    max_new_tokens: NewTokens = 64
    temperature: Annotated[float, Field(ge=0)] = 0.0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    span: Count | None = None  # also score each answer in consecutive spans of this many tokens
    samples: Samples = 1  # answers to each prompt
    stop: list[Annotated[str, Field(min_length=1)]] | None = None
    budget: Literal["chat"] | None = None  # makes a capability eval a chat cost
    fewshot: FewShot | None = None
    lm_eval: Text | None = None  # the name of a task, a group or a tag
    include_path: Text | Path | None = None
    metrics: Annotated[list[Text], Field(min_length=1)] | None = None
    allow_unsafe_code: bool = False

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return {"use": str(value)} if isinstance(value, str | Path) else value

    @field_validator("stop", mode="before")
    @classmethod
    def _list_stops(cls, stops: Any) -> Any:
        stops = [stops] if isinstance(stops, str) else stops
        if isinstance(stops, list) and any(isinstance(stop, str) and "\\n" in stop for stop in stops):
            raise ValueError("\\n is a line break only inside double quotes; put the text in them")
        return stops

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        if self.lm_eval is not None:
            if self.use or self.kind not in (None, "lm_eval") or self.data or (self.fewshot and self.fewshot.data):
                raise ValueError("an 'lm_eval' task brings its own kind, data and examples; remove yours")
        elif self.use is not None:
            return self
        elif self.name is None or self.kind in (None, "lm_eval") or self.data is None:
            raise ValueError(
                "an eval needs 'name', 'kind' and 'data', or else 'use' with a built-in name or a folder, "
                "or 'lm_eval' with a task"
            )
        if self.kind == "generate" and not self.scorers:
            raise ValueError("a generate eval needs 'scorers', such as [length]")
        kind = self.kind or "lm_eval"
        of_other_kinds = set().union(*KEYS_OF_KIND.values()) - KEYS_OF_KIND[kind]
        if stray := self.model_fields_set & of_other_kinds:
            raise ValueError(f"'{min(stray)}' doesn't apply to a {kind} eval; remove it")
        return self


class Controls(Section):
    """A control that a given `controls` mapping leaves out is off."""

    random: Annotated[int, Field(ge=0)] = 0
    random_alphas: list[float] | None = None
    random_generation: bool = True
    rank_draws: Annotated[int, Field(ge=RANK_TEST_DRAWS)] = RANK_TEST_DRAWS
    shuffled: Annotated[int, Field(ge=0)] = 0
    prompt: bool | Text = False  # true: the built-in behaviour's own instruction


class When(Section):
    """Only prompts that resemble the positives, and not the negatives, are steered."""

    positives: DataSource
    negatives: DataSource


class Spec(Section):
    name: Text | None = None
    model: ModelSpec | None = None
    vector: SerializeAsAny[VectorSpec]  # `read_source` puts the source's own subclass here
    method: MethodSpec = MethodSpec()
    layers: Literal["all", "auto"] | Annotated[list[int | list[int]], Field(min_length=1)] | None = None
    alphas: Literal["auto"] | Alphas | dict[int, Alphas] | None = None
    alpha_unit: AlphaUnit | None = None
    positions: Positions = "all"
    when: When | None = None
    want: Literal["more", "less"] = "more"
    describe: Text | None = None  # what a judge looks for, in a text target that the sweep gets if it has none
    threshold: Threshold | None = None  # for that description, or else for an instruction's own
    judge: JudgeSpec | None = None
    min_gain: Annotated[float, Field(gt=0)] | None = None
    target: list[EvalSpec] | None = None
    capability: list[EvalSpec] | None = None
    probes: list[EvalSpec] | None = None
    controls: Controls | None = None
    budget: Budget = Budget()
    seed: Annotated[int, Field(ge=0)] = 0

    _folder: Path = PrivateAttr(default_factory=Path.cwd)
    _origin: Origin = PrivateAttr(default=Origin())

    @property
    def folder(self) -> Path:
        """The sweep file's folder, or the working directory for a spec made in Python."""
        return self._folder

    @property
    def origin(self) -> Origin:
        return self._origin

    @property
    def finds_alphas(self) -> bool:
        return self.alphas == "auto" or (self.alphas is None and self.layers == "auto")

    @property
    def is_search(self) -> bool:
        return "auto" in (self.alphas, self.layers)

    def located_in(self, folder: Path, origin: Origin | None = None) -> Self:
        located = self.model_copy()
        located._folder = folder.resolve()
        located._origin = origin or self._origin
        return located

    @field_validator("budget", mode="before")
    @classmethod
    def _refuse_bare_percentage(cls, budget: Any) -> Any:
        """Not in `Budget`, which also reads the manifests of finished runs."""
        if not isinstance(budget, dict):
            return budget
        for key, share in budget.items():
            if isinstance(share, int | float) and share >= 1:
                meanings = f"{share:g}%"
                if key == "perplexity" or share == 1:
                    meanings += f" or {100 * share:g}%"
                raise ValueError(f"is '{key}: {share:g}' a percentage or a share? To say which, write {meanings}")
        return budget

    @field_validator("layers", mode="before")
    @classmethod
    def _list_single_layer(cls, layers: Any) -> Any:
        return [layers] if isinstance(layers, int) else layers

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        if isinstance(self.alphas, dict) and (self.layers is not None or not self.alphas):
            raise ValueError("'alphas' by layer takes the place of 'layers'; give at least one, and no 'layers'")
        if self.finds_alphas and self.controls and self.controls.random_alphas:
            raise ValueError("'controls.random_alphas' can't name alphas that are yet to be found; remove it")
        lists = self.alphas.values() if isinstance(self.alphas, dict) else [self.alphas]
        if any(isinstance(alphas, list) and not any(alphas) for alphas in lists):
            raise ValueError("'alphas' needs a value other than 0")
        if isinstance(self.layers, list) and [] in self.layers:
            raise ValueError("'layers' holds an empty list")
        return self
