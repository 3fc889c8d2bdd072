"""Worked examples before each prompt. They are the same for every item and setting, and are never scored."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from steercurve.core.data_source import DataSource
from steercurve.core.errors import InputError
from steercurve.core.items import Item, ItemSet
from steercurve.core.prompt import Prompt, Turn
from steercurve.data.heldout import normalised, shares_one_prompt
from steercurve.data.selection import sample
from steercurve.spec.library import LocatedEval

ItemT = TypeVar("ItemT", bound=Item)
Loader = Callable[[DataSource, Path], ItemSet[ItemT]]


def with_examples(
    load: Loader[ItemT], located: LocatedEval, seed: int, load_examples: Loader[ItemT] | None = None
) -> tuple[ItemSet[ItemT], Prompt]:
    """The eval's items, up to its limit, and its examples as turns."""
    spec, shots = located.spec, located.spec.fewshot
    assert spec.data is not None
    found = load(spec.data, located.folder)
    if shots is None or not shots.count:
        return ItemSet(found.source, sample(found.items, spec.limit, seed)), ()
    folder = shots.data and located.examples_folder
    pool = (load_examples or load)(shots.data or spec.data, folder or located.folder)
    examples = sample(pool.items, shots.count, seed)
    is_framed = shares_one_prompt(found.items)

    def identity(item: Item) -> str:
        return normalised(item.worked_answer if is_framed else item.subject + getattr(item, "ending", ""))

    shown = set(map(identity, examples))
    rows = set() if shots.data else {example.row for example in examples}
    rest = [item for item in found.items if identity(item) not in shown and item.row not in rows]
    if len(examples) < shots.count or not rest:
        raise InputError(
            f"eval '{located.name}' needs {shots.count} examples and some other items, and {pool.source} has "
            f"{len(pool.items)} rows; lower 'fewshot', or give it its own 'data'"
        )
    turns = []
    for example in examples:
        turns += [turn for turn in example.turns if turn.role != "system"]
        turns.append(Turn("assistant", example.worked_answer))
    return ItemSet(found.source, sample(rest, spec.limit, seed)), tuple(turns)
