"""Typed items. `row` is an item's 0-based row in its data, counted before any sampling or splitting."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar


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
