"""A data source, read as the items of one kind of eval. `folder` is the base of relative paths.

`prompt` is the spec's one prompt for rows that have none. `limit` takes a seeded sample, in row order.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase
from typing import Literal

from more_itertools import map_reduce

from steercurve.core.data_source import DataSource
from steercurve.core.errors import InputError
from steercurve.core.items import ChoiceItem, ContrastItem, ItemSet, Pair, PromptItem
from steercurve.core.requests import shared_length
from steercurve.core.text_files import not_text, opened
from steercurve.data.answers import Question, accepted_answers, negatives_of, read_question, right_choices
from steercurve.data.cloze import CLOZE_SHAPES, cloze_items, is_cloze
from steercurve.data.readers import locate
from steercurve.data.row import Row
from steercurve.data.selection import LABELLED, Shape, is_plain_text, sample, select_rows
from steercurve.data.unused import refuse_unused

SIDES: Shape = ("positive", "negative")
PROMPT_SIDES: Shape = ("positive_prompt", "negative_prompt")
PAIR_SHAPES = (SIDES, PROMPT_SIDES, LABELLED)
CHOICE_FIELDS: Shape = ("choices", "choice_labels", "answer")


def load_pairs(
    source: DataSource, folder: Path, *, prompt: str | None = None, limit: int | None = None, seed: int = 0
) -> ItemSet[Pair]:
    """The pairs that a vector is built from. A row with several negatives gives one pair for each."""
    rows = list(select_rows(source, folder, PAIR_SHAPES))
    pairs: list[Pair] = []
    for row in rows:
        for pair in _pairs(row, prompt):
            if pairs and form_of(pair) != form_of(pairs[0]):
                raise row.error(
                    f"this pair has {form_of(pair)}, but the first has {form_of(pairs[0])}; make them alike"
                )
            pairs.append(pair)
    if pairs[0].are_prompts:
        refuse_unused(rows, (*PROMPT_SIDES, "system"), can_frame=False)
    else:
        refuse_unused(rows, ("prompt", *SIDES, "label", "pair", *system_of(pairs[0])))
    return ItemSet(source.label, sample(pairs, limit, seed))


def load_contrast(
    source: DataSource, folder: Path, *, prompt: str | None = None, limit: int | None = None, seed: int = 0
) -> ItemSet[ContrastItem]:
    rows = list(select_rows(source, folder, [SIDES, LABELLED]))
    items = []
    for row in rows:
        row = row if prompt or row.has("prompt") else _with_implied_prompt(row)
        positive = row.text("positive")
        items.append(
            ContrastItem(row.index, _prompt(row, prompt), positive, negatives_of(row, positive), **row.framing())
        )
    refuse_unused(rows, ("prompt", "system", *SIDES, "label", "pair"))
    return ItemSet(source.label, sample(items, limit, seed))


def load_choices(
    source: DataSource, folder: Path, *, prompt: str | None = None, limit: int | None = None, seed: int = 0
) -> ItemSet[ChoiceItem]:
    rows = list(select_rows(source, folder, [("choices", "answer"), SIDES, *CLOZE_SHAPES]))
    if is_cloze(rows[0]):
        items = cloze_items(rows)
    else:
        items = _choice_items(rows, prompt)
        refuse_unused(rows, ("prompt", "system", *CHOICE_FIELDS, *SIDES))
    return ItemSet(source.label, sample(items, limit, seed))


def load_prompts(
    source: DataSource,
    folder: Path,
    *,
    limit: int | None = None,
    seed: int = 0,
    answers: Literal["text", "letter"] | None = None,
) -> ItemSet[PromptItem]:
    """With `answers`, each has its accepted ones. To be answered by letter, choices are put under the question."""
    rows = list(select_rows(source, folder, [("prompt",), ("text",)], has_replies=True))
    items = list(map(_prompt_item, rows))
    lacks_choices = False
    if answers and rows[0].has("choices"):
        answered = _lettered if answers == "letter" else _written_out
        items = list(map(answered, items, _choice_items(rows, None)))
    elif answers:
        items = [replace(item, accepted=accepted_answers(row)) for item, row in zip(items, rows, strict=True)]
        lacks_choices = answers == "letter" or all(item.worked_answer.strip() in set(ascii_uppercase) for item in items)
    for field, alike in map_reduce(rows, _asked_field).items():
        refuse_unused(alike, (field, "system", *CHOICE_FIELDS), wanted="choices" if lacks_choices else None)
    return ItemSet(source.label, sample(items, limit, seed))


def load_text(source: DataSource, folder: Path, *, max_chars: int) -> str:
    """The first `max_chars` characters of a text file, or of the rows of a `text` column. Reads no further."""
    if source.path is None or not is_plain_text(source, folder):
        return _joined_rows(source, folder, max_chars)
    bare = DataSource(path=source.path, table=source.table)
    for key, value in source:
        if value != getattr(bare, key):
            raise InputError(f"{source.label}: '{key}' applies to rows, and this file is one text; remove it")
    with opened(locate(source.path, folder), source.label) as file:
        text = file.read(max_chars)
    if "\0" in text:
        raise not_text(source.label)
    return _unless_blank(text, source)


def _joined_rows(source: DataSource, folder: Path, max_chars: int) -> str:
    """Each row ends a line. Empty rows add nothing."""
    rows, parts, length = [], [], 0
    for row in select_rows(source, folder, [("text",)]):
        rows.append(row)
        text = row.prompt() if source.template else row.as_text(row.value("text"), "text")
        if text:
            parts.append(text if text.endswith("\n") else text + "\n")
            length += len(parts[-1])
        if length >= max_chars:
            break
    refuse_unused(rows, ("text",))
    return _unless_blank("".join(parts)[:max_chars], source)


def _unless_blank(text: str, source: DataSource) -> str:
    if not text.strip():
        raise InputError(f"{source.label}: holds no text; add some")
    return text


def _pairs(row: Row, shared_prompt: str | None) -> Iterator[Pair]:
    if row.source.columns.positive_prompt or (row.has("positive_prompt") and not row.has("positive")):
        if shared_prompt is not None or row.source.template is not None:
            raise row.error("these pairs are prompts already; remove 'prompt' and 'template' from the sweep file")
        positive, negative = (row.text(side) for side in PROMPT_SIDES)
        earlier, other = (row.earlier[side] for side in PROMPT_SIDES)
        yield Pair(row.index, positive, negative, are_prompts=True, earlier=earlier, negative_earlier=other)
        return
    if not any(map(row.has, SIDES)):
        raise row.lacks(
            "positive",
            "add columns: {positive: NAME, negative: NAME}, or for one text a row, columns: {text: NAME, label: NAME}",
        )
    positive = row.text("positive")
    prompt = _prompt(row, shared_prompt) if row.has("prompt") else shared_prompt
    for negative in negatives_of(row, positive):
        yield Pair(row.index, positive, negative, prompt, **row.framing())


def form_of(pair: Pair) -> str:
    if pair.are_prompts:
        return "two prompts"
    return "no prompt" if pair.prompt is None else "a prompt"


def system_of(pair: Pair) -> Shape:
    """The field of a system prompt, unless the pair is of bare texts, which are read without one."""
    return ("system",) if pair.prompt or pair.are_prompts else ()


def _asked_field(row: Row) -> str:
    return "text" if row.has("text") and not row.has("prompt") else "prompt"


def _prompt_item(row: Row) -> PromptItem:
    prompt = row.text("text") if _asked_field(row) == "text" else _prompt(row, None)
    return PromptItem(row.index, prompt, row.cells, later=row.later, **row.framing())


def _prompt(row: Row, shared: str | None) -> str:
    prompt = row.prompt(shared)
    if prompt is None:
        row.value("prompt")  # raises if the column itself is missing
    if prompt is None or not prompt.strip():
        raise row.error("'prompt' is empty; fill it in or remove the row")
    return prompt


def _with_implied_prompt(row: Row) -> Row:
    """In preference data with no prompt, that is the words with which both texts begin."""
    if row.column("positive") != "chosen":
        return row
    sides = [row.text(side) for side in SIDES]
    shared = sides[0][: shared_length([tuple(map(ord, side)) for side in sides])]
    start = max(shared.rfind(" "), shared.rfind("\n"))
    given = {"prompt": sides[0][:start], "positive": sides[0][start:], "negative": sides[1][start:]}
    return replace(row, given=given) if start > 0 else row


def _lettered(item: PromptItem, question: ChoiceItem) -> PromptItem:
    """A template has set the choices out itself."""
    if len(question.choices) > len(ascii_uppercase):
        raise InputError(f"row {item.row} (counted from 0) has more choices than there are letters; use kind: choice")
    listed = "".join(f"\n{letter}. {text}" for letter, text in zip(ascii_uppercase, question.choices, strict=False))
    is_listed = item.core and all(text in item.prompt for text in question.choices)
    prompt = item.prompt if is_listed else f"{item.prompt}{listed}\nAnswer:"
    return replace(item, prompt=prompt, accepted=(ascii_uppercase[question.answer],))


def _written_out(item: PromptItem, question: ChoiceItem) -> PromptItem:
    return replace(item, accepted=(question.worked_answer,))


def _choice_items(rows: list[Row], prompt: str | None) -> list[ChoiceItem]:
    questions = list(map(read_question, rows))
    answers = right_choices(questions)
    return [_choice_item(question, answer, prompt) for question, answer in zip(questions, answers, strict=True)]


def _choice_item(question: Question, answer: int, shared_prompt: str | None) -> ChoiceItem:
    """Empty choices are dropped: they pad short rows, and the Hub's TruthfulQA has some."""
    kept = [index for index, choice in enumerate(question.choices) if choice.strip()]
    choices = tuple(question.choices[index] for index in kept)
    row = question.row
    return ChoiceItem(row.index, _prompt(row, shared_prompt), choices, kept.index(answer), **row.framing())
