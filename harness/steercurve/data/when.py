"""The two sets of prompts that `when` tells apart."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from more_itertools import unique_everseen

from steercurve.core.data_source import DataSource
from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.items import PromptItem
from steercurve.data.heldout import Origins, text_key
from steercurve.data.load import load_prompts

FEWEST_PROMPTS = 6  # of each side


@dataclass(frozen=True)
class WhenPrompts:
    """Of a conversation, only the user's first message. Sorted, so that the order of a file changes nothing."""

    positives: list[str]
    negatives: list[str]

    @classmethod
    def load(cls, positives: DataSource, negatives: DataSource, folder: Path) -> Self:
        prompts = cls(_messages(positives, folder), _messages(negatives, folder))
        positive_keys = set(map(text_key, prompts.positives))
        if shared := [message for message in prompts.negatives if text_key(message) in positive_keys]:
            raise InputError(
                f"when: {len(shared)} prompt(s), such as {shared[0][:80]!r}, are in both {positives.label} and "
                f"{negatives.label}; remove them from one"
            )
        return prompts

    @property
    def fingerprint(self) -> str:
        return content_hash(self.positives, self.negatives)

    @property
    def origins(self) -> Origins:
        return dict.fromkeys(map(text_key, self.positives + self.negatives))


def _messages(source: DataSource, folder: Path) -> list[str]:
    """Without repeats, which would be tested on what they were fitted to."""
    messages = list(unique_everseen(sorted(map(_first_message, load_prompts(source, folder).items)), text_key))
    if len(messages) < FEWEST_PROMPTS:
        raise InputError(
            f"when: {source.label} has {len(messages)} distinct prompt(s); give at least {FEWEST_PROMPTS}, "
            "and better 30 or more"
        )
    return messages


def _first_message(item: PromptItem) -> str:
    return next(turn.content for turn in item.turns if turn.role == "user").strip()
