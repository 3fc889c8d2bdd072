"""Laying token sequences out for one forward pass: as padded rows, or as a tree in which prefixes are stored once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from steercurve.core.requests import Tokens
from steercurve.core.setting import Positions
from steercurve.engine.edits import is_steered


@dataclass(frozen=True)
class TokenSequence:
    """A sequence whose first `prompt_length` positions are its prompt."""

    tokens: Tokens
    prompt_length: int

    def marked(self, mode: Positions) -> list[tuple[int, bool]]:
        return [(token, bool(is_steered(mode, at, self.prompt_length))) for at, token in enumerate(self.tokens)]


@dataclass(frozen=True)
class Pack:
    tokens: NDArray[np.int64]  # [rows, T]
    positions: NDArray[np.int64]  # [rows, T]
    steered: NDArray[np.bool_]  # [rows, T]
    paths: list[list[int]]  # for each sequence, where its tokens stand in the flattened [rows * T]
    visible: NDArray[np.bool_] | None = None  # in a tree, [T, T]: each token sees itself and its ancestors
    clean: int = 0  # in a tree, this many leading tokens have no steered token in sight


def pack_rows(sequences: Sequence[TokenSequence], mode: Positions) -> Pack:
    """A row for each distinct one, padded on the right, which a causal model ignores with no mask or position ids."""
    width = max(len(sequence.tokens) for sequence in sequences)
    starts = {sequence: row * width for row, sequence in enumerate(dict.fromkeys(sequences))}
    marked = np.array([sequence.marked(mode) + [(0, False)] * (width - len(sequence.tokens)) for sequence in starts])
    paths = [list(range(starts[sequence], starts[sequence] + len(sequence.tokens))) for sequence in sequences]
    return Pack(marked[..., 0], np.tile(np.arange(width), (len(starts), 1)), marked[..., 1].astype(bool), paths)


def pack_tree(sequences: Sequence[TokenSequence], mode: Positions) -> Pack:
    """One row without padding. Tokens are shared where all before them is equal and is steered alike."""
    nodes: dict[tuple[int, int, bool], int] = {}  # (parent, token, steered) -> index
    paths = []
    for sequence in sequences:
        path = [-1]
        for token, steered in sequence.marked(mode):
            path.append(nodes.setdefault((path[-1], token, steered), len(nodes)))
        paths.append(path[1:])
    parents, tokens, flags = np.array(list(nodes)).T
    visible = np.eye(len(nodes), dtype=bool)
    for node, parent in enumerate(parents):
        if parent >= 0:
            visible[node] |= visible[parent]
    touched = visible[:, flags.astype(bool)].any(axis=1)
    order = np.argsort(touched, kind="stable")  # clean tokens first; parents still come before their children
    place = np.argsort(order)
    return Pack(
        tokens=tokens[None, order],
        positions=visible.sum(axis=1)[None, order] - 1,
        steered=flags[None, order].astype(bool),
        paths=[place[path].tolist() for path in paths],
        visible=visible[order][:, order],
        clean=int((~touched).sum()),
    )


def fork_in(text: Tokens) -> tuple[Tokens, tuple[Tokens, Tokens]]:
    """A prefix and two ways to go on from it, for testing whether a model can read a tree.

    Laid out as one, the second way follows the first, so a model that looks at a token's neighbours, carries a state
    or counts places misreads it. It is real text, since rounding is much larger on nonsense.
    """
    excerpt = (text * 8)[len(text) // 2 :]
    return excerpt[:4], ((1, 2, 3) * 8, excerpt[4:7])
