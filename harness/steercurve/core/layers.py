"""Blocks that are steered together."""

from collections.abc import Iterable, Sequence
from typing import Self

from more_itertools import consecutive_groups

from steercurve.core.errors import InputError

LayerLabel = int | str  # `Layers` as tables and files hold them: 3, or "3+4"


class Layers(tuple[int, ...]):
    """0-based blocks, ascending. Usually there is one."""

    def __new__(cls, blocks: Iterable[int]) -> Self:
        return super().__new__(cls, sorted(set(blocks)))

    @classmethod
    def of(cls, label: LayerLabel) -> Self:
        return cls(map(int, str(label).split("+")))

    @property
    def label(self) -> LayerLabel:
        return self[0] if len(self) == 1 else "+".join(map(str, self))

    def __str__(self) -> str:
        """As in "block 3" and "blocks 1-4, 7"."""
        runs = map(list, consecutive_groups(self))
        spans = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
        return f"blocks {spans}" if len(self) > 1 else f"block {spans}"


def layer_groups(entries: Sequence[int | Sequence[int]], depth: int) -> list[Layers]:
    """A sweep's layers with negative numbers resolved and repeats removed."""
    groups = [[entry] if isinstance(entry, int) else entry for entry in entries]
    if outside := [layer for group in groups for layer in group if not -depth <= layer < depth]:
        raise InputError(f"layers: {outside[0]} is out of range; this model's {depth} blocks are 0 to {depth - 1}")
    return list(dict.fromkeys(Layers(layer % depth for layer in group) for group in groups))


def layer_labels(groups: Sequence[Layers]) -> dict[Layers, LayerLabel]:
    """A table's column has one type: numbers, or text throughout if any blocks are steered together."""
    return {group: group.label if max(map(len, groups)) == 1 else str(group.label) for group in groups}
