"""What every kind of eval offers to a sweep."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, Literal, TypeVar

from steercurve.core.hashing import content_hash
from steercurve.core.items import Item, ItemSet
from steercurve.core.manifest import Confound, EvalInfo, EvalKind, Finding, Panel
from steercurve.core.metric import Metric
from steercurve.core.prompt import Prompt, as_prompt
from steercurve.core.requests import Request
from steercurve.core.setting import Positions
from steercurve.data.heldout import item_texts, shares_one_prompt, text_key
from steercurve.engine.text import Encoder
from steercurve.panels.review import Review
from steercurve.spec.library import LocatedEval

ItemT = TypeVar("ItemT", bound=Item)


@dataclass(frozen=True)
class Case:
    """An item as the per-item scores identify it."""

    row: int
    hash: str
    group: str
    weight: float = 1
    label: str = ""


@dataclass(frozen=True)
class EvalSetup:
    """An eval's entry in the sweep file, and what it needs to know of the rest of the sweep."""

    located: LocatedEval
    panel: Panel
    encoder: Encoder
    positions: Positions
    seed: int
    review: Review
    want: Literal["more", "less"]
    generation_config: Callable[[], Mapping[str, Any]] = dict  # the options that the model sets; it loads the model


class Eval(ABC):
    """Turns items into requests, and the responses of one setting into scores. It never touches the model."""

    kind: ClassVar[EvalKind]
    metrics: Sequence[Metric]  # the headline first
    source: str
    cases: list[Case]
    templated = False

    def __init__(self, setup: EvalSetup) -> None:
        self.name, self.spec = setup.located.name, setup.located.spec
        self.panel, self.encoder = setup.panel, setup.encoder
        self.setup = setup

    @property
    def uses_template(self) -> bool:
        by_default = self.encoder.templated and (self.panel != "capability" or self.spec.budget == "chat")
        return by_default if self.spec.chat_template is None else self.spec.chat_template

    @abstractmethod
    def requests(self, instruction: str | None) -> Sequence[Request]: ...

    def first_requests(self) -> Sequence[Request]:
        """For each case, the request with which it, or its conversation, begins."""
        return self.requests(None)

    def follow_ups(self, instruction: str | None, responses: Sequence[Any]) -> Sequence[Request]:
        """The requests that can be made only now that one setting has given these responses."""
        return []

    @abstractmethod
    def scores(self, responses: Sequence[Any]) -> Mapping[str, Sequence[float]]: ...

    @abstractmethod
    def texts(self) -> Iterable[tuple[int, list[str]]]:
        """By row, the texts that the vector must not have been built from."""

    def weights(self, metric: str) -> Sequence[float]:
        return [case.weight for case in self.cases]

    def findings(self) -> list[Finding]:
        return []

    def samples(self, responses: Sequence[Any]) -> list[dict[str, Any]]:
        """Text to keep for reading, if there is any."""
        return []

    def audit(self) -> list[Confound]:
        """Tests of whether the items, as a target, could show a gain that is none."""
        return []

    def options(self) -> object:
        """All but the items that decides the scores."""
        return None

    def details(self) -> dict[str, Any]:
        """Fields of `info` that only some kinds have."""
        return {}

    @cached_property
    def info(self) -> EvalInfo:
        return EvalInfo(
            name=self.name,
            panel=self.panel,
            kind=self.kind,
            source=self.source,
            items=len(self.cases),
            metrics=list(self.metrics),
            fingerprint=content_hash(self.kind, sorted(case.hash for case in self.cases), self.options()),
            **self.details(),
        )


class PromptedEval(Eval, Generic[ItemT]):
    """An eval whose items each have a prompt."""

    too_long = "shorten or remove it"  # the remedy for an item that doesn't fit the model

    def __init__(self, setup: EvalSetup, items: ItemSet[ItemT], examples: Prompt = ()) -> None:
        super().__init__(setup)
        self.source, self.items, self.examples = items.source, items.items, examples
        self.templated = self.uses_template
        is_framed = shares_one_prompt(self.items)
        self.cases = []
        for item in self.items:
            digest = content_hash(replace(item, row=0))[:16]
            group = digest if is_framed else text_key(item.subject + getattr(item, "ending", ""))
            self.cases.append(Case(item.row, digest, group, label=self.label(item)))

    def label(self, item: ItemT) -> str:
        return ""

    def prompt(self, item: ItemT, instruction: str | None) -> Prompt:
        """The examples come after the item's system turn."""
        system = sum(turn.role == "system" for turn in item.earlier)
        return as_prompt((*item.turns[:system], *self.examples, *item.turns[system:]), instruction)

    def checked(self, item: ItemT, request: Request, more_tokens: int = 0) -> Request:
        where = f"{self.source} row {item.row} (counted from 0)"
        if self.examples:
            where += " with its examples"
        self.encoder.check_fits(request.length + more_tokens, where, self.too_long)
        return request

    def texts(self) -> Iterable[tuple[int, list[str]]]:
        return item_texts(self.items)

    def options(self) -> object:
        return (self.templated, self.examples) if self.examples else self.templated
