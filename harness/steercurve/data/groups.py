"""Two groups of texts that aren't paired: two sources, or one whose rows have labels and no pair ids."""

from collections.abc import Sequence
from pathlib import Path

from more_itertools import map_reduce

from steercurve.core.data_source import DataSource
from steercurve.core.errors import InputError
from steercurve.core.items import Groups, Pair
from steercurve.data.load import PAIR_SHAPES, form_of, system_of
from steercurve.data.row import Row
from steercurve.data.selection import UNPAIRED, is_unpaired, sample, select_rows
from steercurve.data.unused import refuse_unused

LABELS_NAMED = 6


def load_groups(sides: Sequence[DataSource], folder: Path, prompt: str | None, limit: int | None, seed: int) -> Groups:
    """`limit` is for each group."""
    rows = [list(select_rows(source, folder, [("text",), ("prompt",)])) for source in sides]
    return _groups(" against ".join(source.label for source in sides), rows, prompt, limit, seed)


def load_labelled(source: DataSource, folder: Path, prompt: str | None, limit: int | None, seed: int) -> Groups | None:
    """None for rows that are pairs."""
    if not is_unpaired(source, folder, PAIR_SHAPES):
        return None
    rows = list(select_rows(source, folder, UNPAIRED))
    _text(rows[0], prompt)  # a missing text is told before any fault of the labels
    by_label = map_reduce(rows, lambda row: row.text("label").strip().casefold())
    positive, labels = source.positive_label.strip().casefold(), sorted(by_label)
    found = f"{source.label}: its labels are {', '.join(labels[:LABELS_NAMED])}"
    if len(labels) != 2:
        raise InputError(f"{found}, and two groups need two; choose two with 'where', or correct the rows")
    if positive not in labels:
        raise InputError(f"{found}; say which shows the behaviour, as in positive_label: {labels[1]}")
    return _groups(source.label, [by_label.pop(positive), *by_label.values()], prompt, limit, seed)


def _groups(source: str, sides: Sequence[Sequence[Row]], prompt: str | None, limit: int | None, seed: int) -> Groups:
    form = form_of(_text(sides[0][0], prompt))
    groups = []
    for rows in sides:
        texts = [_text(row, prompt) for row in rows]
        for row, text in zip(rows, texts, strict=True):
            if form_of(text) != form:
                raise row.error(
                    "the texts must all be prompts, all have a prompt or all have none; make this like the first"
                )
        refuse_unused(rows, ("prompt", "text", "label", "choices", *system_of(texts[0])), wanted="replies")
        groups.append(sample(texts, limit, seed))
    positives, negatives = groups
    return Groups(source, positives + negatives, len(positives))


def _text(row: Row, shared_prompt: str | None) -> Pair:
    """A row with a prompt and no text is itself what is read."""
    if not row.has("text") and row.has("prompt"):
        if shared_prompt is not None:
            raise row.error("these texts are prompts already; remove 'prompt' from the sweep file")
        text = row.prompt() or row.text("prompt")
        earlier = row.earlier["prompt"]
        return Pair(row.index, text, text, are_prompts=True, earlier=earlier, negative_earlier=earlier)
    return Pair(row.index, row.text("text"), row.text("text"), row.prompt(shared_prompt), **row.framing())
