"""Two groups of texts that aren't paired: two sources, or one whose rows have labels and no pair ids."""

from collections.abc import Sequence
from pathlib import Path

from more_itertools import map_reduce

from steercurve.core.errors import InputError
from steercurve.core.items import Groups, Pair
from steercurve.core.source import DataSource
from steercurve.data.load import PAIR_SHAPES, form_of, refuse_unused_prompt
from steercurve.data.row import Row
from steercurve.data.selection import UNPAIRED, is_unpaired, sample, select_rows


def load_groups(sides: Sequence[DataSource], folder: Path, prompt: str | None, limit: int | None, seed: int) -> Groups:
    """`limit` is for each group."""
    rows = [list(select_rows(source, folder, [("text",), ("prompt",)])) for source in sides]
    return _groups(" against ".join(source.label for source in sides), rows, prompt, limit, seed)


def load_labelled(source: DataSource, folder: Path, prompt: str | None, limit: int | None, seed: int) -> Groups | None:
    """None for rows that are pairs."""
    if not is_unpaired(source, folder, PAIR_SHAPES):
        return None
    by_label = map_reduce(select_rows(source, folder, UNPAIRED), lambda row: row.text("label").strip().casefold())
    positive = source.positive_label.strip().casefold()
    if len(by_label) != 2 or positive not in by_label:
        raise InputError(
            f"{source.label}: its labels are {', '.join(sorted(by_label)[:6])}, and two groups need two, one of them "
            f"'{source.positive_label}'; set 'positive_label', or choose two with 'where'"
        )
    return _groups(source.label, [by_label.pop(positive), *by_label.values()], prompt, limit, seed)


def _groups(source: str, sides: Sequence[Sequence[Row]], prompt: str | None, limit: int | None, seed: int) -> Groups:
    first = _text(sides[0][0], prompt)
    for row in (row for rows in sides for row in rows if form_of(_text(row, prompt)) != form_of(first)):
        raise row.error("the texts must all be prompts, all have a prompt or all have none; make this like the first")
    positives, negatives = (sample([_text(row, prompt) for row in rows], limit, seed) for rows in sides)
    return Groups(source, positives + negatives, len(positives))


def _text(row: Row, shared_prompt: str | None) -> Pair:
    """A row with a prompt and no text is itself what is read."""
    if not row.has("text") and row.has("prompt"):
        if shared_prompt is not None:
            raise row.error("these texts are prompts already; remove 'prompt' from the sweep file")
        text = row.prompt() or row.text("prompt")
        earlier = row.earlier["prompt"]
        pair = Pair(row.index, text, text, are_prompts=True, earlier=earlier, negative_earlier=earlier)
    else:
        pair = Pair(row.index, row.text("text"), row.text("text"), row.prompt(shared_prompt), **row.framing())
    refuse_unused_prompt(row, pair)
    return pair
