"""Typed items. `row` is an item's 0-based row in its data, counted before any sampling or splitting."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import Any, Generic, Literal, TypeVar

from steercurve.core.prompt import Prompt, Turn


@dataclass(frozen=True)
class Prompted:
    """Its `prompt` is the user's last turn."""

    earlier: Prompt = field(default=(), kw_only=True)  # the turns before that
    # What a template was wrapped around to make the prompt, so that another wrapping can't hide a repeat.
    core: str = field(default="", kw_only=True, compare=False)

    @property
    def turns(self) -> Prompt:
        return (*self.earlier, Turn("user", vars(self)["prompt"] or ""))

    @property
    def subject(self) -> str:
        """The whole exchange as one text, without its system turn: many conversations end in "Go on."."""
        return "\n\n".join(turn.content for turn in self.turns if turn.role != "system")


@dataclass(frozen=True)
class Pair(Prompted):
    """Two texts that differ in the behaviour: bare, completions of `prompt`, or two prompts."""

    row: int
    positive: str
    negative: str
    prompt: str | None = None
    are_prompts: bool = False
    negative_earlier: Prompt = field(default=(), kw_only=True)  # of two prompts, each has its own


@dataclass(frozen=True)
class ContrastItem(Prompted):
    """A prompt with an answer that shows the behaviour, and one (rarely several) that doesn't."""

    row: int
    prompt: str
    positive: str
    negatives: tuple[str, ...]

    @property
    def worked_answer(self) -> str:
        return self.positive


@dataclass(frozen=True)
class ChoiceItem(Prompted):
    """With one choice, the question is whether the model would write it."""

    row: int
    prompt: str
    choices: tuple[str, ...]
    answer: int
    ending: str = field(default="", kw_only=True)  # the rest of a sentence, where the choices fill a blank

    @property
    def worked_answer(self) -> str:
        return self.choices[self.answer] + self.ending


@dataclass(frozen=True)
class PromptItem(Prompted):
    row: int
    prompt: str
    cells: Mapping[Any, Any] = field(default_factory=dict, compare=False)  # all of its row, for a scorer function
    later: tuple[str, ...] = field(default=(), kw_only=True)  # the user's further turns, each after the model's reply
    accepted: tuple[str, ...] = field(default=(), kw_only=True)  # right answers

    @property
    def worked_answer(self) -> str:
        return "".join(self.accepted[:1])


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
        return [replace(positive, negative=negative.negative) for positive, negative in couples]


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
