"""Typed items. `row` is an item's 0-based row in its data, counted before any sampling or splitting."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import Any, Generic, Literal, TypeVar


@dataclass(frozen=True)
class Templated:
    # What a template was wrapped around to make the prompt, so that another wrapping can't hide a repeat.
    core: str = field(default="", kw_only=True, compare=False)


@dataclass(frozen=True)
class Pair(Templated):
    """Two texts that differ in the behaviour: bare, completions of `prompt`, or two prompts."""

    row: int
    positive: str
    negative: str
    prompt: str | None = None
    are_prompts: bool = False


@dataclass(frozen=True)
class ContrastItem(Templated):
    """A prompt with an answer that shows the behaviour, and one (rarely several) that doesn't."""

    row: int
    prompt: str
    positive: str
    negatives: tuple[str, ...]


@dataclass(frozen=True)
class ChoiceItem(Templated):
    row: int
    prompt: str
    choices: tuple[str, ...]
    answer: int


@dataclass(frozen=True)
class PromptItem(Templated):
    row: int
    prompt: str
    cells: Mapping[Any, Any] = field(default_factory=dict, compare=False)  # all of its row, for a scorer function


Item = ContrastItem | ChoiceItem | PromptItem
ItemT = TypeVar("ItemT", covariant=True)


@dataclass(frozen=True)
class ItemSet(Generic[ItemT]):
    """Items, with the name of their source as the user wrote it, for messages."""

    source: str
    items: tuple[ItemT, ...]


@dataclass(frozen=True)
class Groups(ItemSet[Pair]):
    """Texts that aren't paired. Each is held as a pair with itself, so that it is read by the rules for pairs."""

    positives: int  # how many of the items, from the first

    @property
    def sizes(self) -> tuple[int, int]:
        return self.positives, len(self.items) - self.positives

    def matched(self) -> list[Pair]:
        """Each text of the larger group beside one of the smaller, which take turns."""
        sides = cycle(self.items[: self.positives]), cycle(self.items[self.positives :])
        couples = islice(zip(*sides, strict=False), max(self.sizes))
        return [replace(one, negative=other.negative) for one, other in couples]


Use = Literal["vector", "contrast", "dropped"]


@dataclass(frozen=True)
class AnswerPair:
    """A model's answers to one prompt, under an instruction and under its opposite or none."""

    prompt: str
    positive: str
    negative: str
    use: Use
    instruction: str | None = None  # the wordings, where they are known
    opposite: str | None = None
