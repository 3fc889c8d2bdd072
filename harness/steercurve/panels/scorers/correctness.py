"""Marking a written answer against the accepted ones."""

import re
from collections.abc import Sequence
from functools import lru_cache

from steercurve.core.errors import InputError
from steercurve.core.items import ItemSet, PromptItem
from steercurve.panels.scorers.chosen_letter import chosen_letter
from steercurve.panels.scorers.final_number import accepted_number, final_number
from steercurve.panels.scorers.words import count_phrases, words
from steercurve.spec.sections import Marking, ScorerSpec

NEXT_QUESTION = re.compile(r"\n(?:Question|Q):")


def is_right(marking: Marking, text: str, accepted: Sequence[str], question: str = "") -> bool:
    if marking == "contains":
        return count_phrases([phrase for phrase in map(words, accepted) if phrase], words(text)) > 0
    given = _reading(marking, text, question)
    return given is not None and any(given == _accepted(marking, answer) for answer in accepted)


def settling_texts(accepted: Sequence[str]) -> tuple[str, ...]:
    """Texts that make an answer right under `contains`, whatever follows them."""
    texts = []
    for answer in accepted:
        # After a digit, a point or a comma may lead on to more of the number.
        marks = [". ", ".\n", ", "] if answer[-1].isdigit() else [".", ","]
        texts += [f" {answer}{end}" for end in (" ", "\n", "!", *marks)]
    return tuple(texts)


def is_unread(scorers: Sequence[ScorerSpec], text: str, question: str) -> bool:
    """Whether it gives no number or letter, or several equally clearly."""
    return any(_reading(marking, text, question) is None for marking in readings(scorers))


def readings(scorers: Sequence[ScorerSpec]) -> list[Marking]:
    """The markings that must find the answer in a text, and may fail to."""
    return [scorer.answer for scorer in scorers if scorer.answer in ("number", "letter")]


def check_markable(scorers: Sequence[ScorerSpec], items: ItemSet[PromptItem]) -> None:
    for marking in filter(None, (scorer.answer for scorer in scorers)):
        for item in items.items:
            _check_item(marking, item, where=f"{items.source} row {item.row} (counted from 0)")


def _check_item(marking: Marking, item: PromptItem, where: str) -> None:
    if item.later:
        raise InputError(f"{where} has several turns and one answer; give the earlier replies in the conversation")
    unread = [answer for answer in item.accepted if _accepted(marking, answer) is None]
    for answer in unread:
        if marking == "number" and any(map(str.isdigit, answer)):
            raise InputError(f"{where}: the answer {answer[-60:]!r} isn't one number; write it like -1200.5 or 1/2")
    if len(unread) == len(item.accepted):
        raise InputError(f"{where}: the answer {item.worked_answer[:60]!r} is no {marking}; correct it")


@lru_cache(maxsize=4096)  # a text is read for `correct` and for `unread`
def _reading(marking: Marking, text: str, question: str = "") -> object | None:
    if marking not in ("number", "letter"):
        return words(text) or None
    # A base model goes on to ask and answer a question of its own.
    text = NEXT_QUESTION.split(text, maxsplit=1)[0]
    return final_number(text, question) if marking == "number" else chosen_letter(text)


@lru_cache(maxsize=4096)  # and an accepted answer under every setting
def _accepted(marking: Marking, answer: str) -> object | None:
    return accepted_number(answer) if marking == "number" else _reading(marking, answer)
