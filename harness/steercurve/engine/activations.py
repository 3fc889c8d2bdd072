"""Reading the unsteered model's activations: means over texts, residual norms and attention sinks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import pairwise

import numpy as np
import torch

from steercurve.core.requests import Tokens, shared_length
from steercurve.core.setting import Positions
from steercurve.core.vector import Float32Array
from steercurve.engine.batching import Tuning, greedily, is_out_of_memory
from steercurve.engine.edits import Site, recording
from steercurve.engine.model import LanguageModel
from steercurve.engine.packing import Pack, TokenSequence, fork_in, pack_rows, pack_tree, run_pack
from steercurve.engine.text import Encoder

Reading = tuple[Tokens, int]  # a text, and how many of its last tokens are averaged
Means = dict[Reading, Float32Array]  # each [sites, width]
Packer = Callable[[Sequence[TokenSequence], Positions], Pack]

# In multiples of a block's median norm. In GPT-2, Pythia and SmolLM2, sinks reach 11 to 190 and few others pass 2.
SINK_SIZE = 4.0
ORDINARY_SIZE = 2.0


@torch.inference_mode()
def read_means(
    model: LanguageModel, readings: Sequence[Reading], sites: Sequence[Site], tuning: Tuning
) -> Float32Array:
    """Activations [readings, sites, width], in batched passes that stop at the deepest site."""
    distinct = sorted(set(readings))
    means = _read_as_trees(model, distinct, sites, tuning) or _read_as_rows(model, distinct, sites, tuning)
    return np.stack([means[reading] for reading in readings])


def _read_as_rows(model: LanguageModel, readings: list[Reading], sites: Sequence[Site], tuning: Tuning) -> Means:
    budget = tuning.batch_tokens if tuning.uses("batch") else 0
    longest_first = sorted(readings, key=lambda reading: -len(reading[0]))

    def fits(batch: list[Reading]) -> bool:
        longest, shortest = len(batch[0][0]), len(batch[-1][0])
        return len(batch) * longest <= budget and model.rotary_scale(longest) == model.rotary_scale(shortest)

    means: Means = {}
    for batch in greedily(longest_first, fits):
        means |= _read(model, batch, sites, pack_rows, tuning)
    return means


def _read_as_trees(
    model: LanguageModel, readings: list[Reading], sites: Sequence[Site], tuning: Tuning
) -> Means | None:
    """None unless the model reads trees as it reads rows: a fork, and the fullest of these."""
    largest_tree = min(model.horizon, tuning.tree_tokens)
    if not tuning.uses("tree") or any(len(tokens) > largest_tree for tokens, _ in readings):
        return None
    *others, fullest = sorted(greedily(readings, lambda batch: _tree_size(batch) <= largest_tree), key=len)
    prefix, branches = fork_in(fullest[-1][0])
    fork = [(prefix + branch, len(branch)) for branch in branches]
    if not _checked_tree(model, fork, sites, tuning):
        return None
    means = _checked_tree(model, fullest, sites, tuning)
    if not means:
        return None
    for batch in others:
        means |= _read(model, batch, sites, pack_tree, tuning)
    return means


def _checked_tree(model: LanguageModel, readings: list[Reading], sites: Sequence[Site], tuning: Tuning) -> Means | None:
    """One tree's means, if those of the texts furthest from its root are what rows give at every site."""
    expected = _read(model, readings[-2:], sites, pack_rows, tuning)
    try:
        means = _read(model, readings, sites, pack_tree, tuning)
    except Exception as error:  # a model may refuse a tree's mask in any way at all
        if is_out_of_memory(error):
            raise
        return None
    tree, rows = (np.stack([found[reading] for reading in expected]) for found in (means, expected))
    tolerance = max(1e-4, 4 * torch.finfo(model.dtype).eps)
    return means if (np.linalg.norm(tree - rows, axis=-1) <= tolerance * np.linalg.norm(rows, axis=-1)).all() else None


def _read(
    model: LanguageModel, readings: list[Reading], sites: Sequence[Site], packer: Packer, tuning: Tuning
) -> Means:
    pack = packer([TokenSequence(tokens, 0) for tokens, _ in readings], "all")
    weights = np.zeros((len(readings), pack.tokens.size), dtype=np.float32)
    for row, (path, (_, averaged)) in enumerate(zip(pack.paths, readings, strict=True)):
        weights[row, path[-averaged:]] = 1 / averaged
    with recording(model.blocks, sites) as recorded:
        run_pack(model, pack, tuning)
    hidden = (recorded[site].to(model.device).float().reshape(pack.tokens.size, -1) for site in sites)
    means = torch.stack([model.tensor(weights) @ tokens for tokens in hidden], dim=1).cpu().numpy()
    return dict(zip(readings, means, strict=True))


def _tree_size(readings: list[Reading]) -> int:
    """The tokens in a tree of sorted readings: each adds what it doesn't share with the one before."""
    texts = [(), *(tokens for tokens, _ in readings)]
    return sum(len(text) - shared_length([before, text]) for before, text in pairwise(texts))


def residual_norms(model: LanguageModel, encoder: Encoder, layers: Sequence[int]) -> dict[int, float]:
    """The median norm of each layer's output over a fixed text: the unit of a `residual` alpha."""
    hidden = read_text(model, encoder.tokens(reference_text())[: encoder.context_limit], layers)
    # The first position is an attention sink, whose norm can be a hundred times the others'.
    return dict(zip(layers, np.median(np.linalg.norm(hidden[:, 1:], axis=-1), axis=-1).tolist(), strict=True))


def reference_text() -> str:
    return files("steercurve.engine").joinpath("reference.txt").read_text(encoding="utf-8").strip()


@torch.inference_mode()
def read_text(model: LanguageModel, tokens: Tokens, layers: Sequence[int]) -> Float32Array:
    """The layers' outputs [layers, tokens, width]."""
    with recording(model.blocks, map(Site, layers)) as recorded:
        model(model.tensor([tokens]))
    hidden = torch.stack([recorded[Site(layer)][0].float().cpu() for layer in layers])
    model.require_finite(hidden)
    return hidden.numpy()


@dataclass(frozen=True)
class Sinks:
    """Attention sinks: positions, the first above all, whose huge activations the rest of the model relies on.

    A sink's component along any direction can be a hundred times that of other positions. An edit that removes or sets
    that component wrecks the sink, and the damage then passes for the edit's effect.
    """

    norms: dict[int, Float32Array]  # for each block, the norm beyond which a position is a sink; empty if none is
    directions: Float32Array  # [count, width], orthonormal: without these, every sink is of ordinary size


def find_sinks(model: LanguageModel, encoder: Encoder) -> Sinks:
    """From a fixed text, behind each opening that a sweep's texts have."""
    text, blocks = reference_text(), range(len(model.blocks))
    openings = {encoder.tokens(text), (encoder.start_token, *encoder.bare_tokens(text))}
    openings |= {encoder.context(text, encoder.templated)}
    texts = [read_text(model, tokens[: encoder.context_limit], blocks) for tokens in sorted(openings)]
    hidden = np.concatenate(texts, axis=1)  # [blocks, positions, width]
    medians = np.median(np.linalg.norm(hidden, axis=-1), axis=-1)
    sizes = (hidden / medians[:, None, None]).reshape(-1, model.width)
    rest = sizes[np.linalg.norm(sizes, axis=-1) > SINK_SIZE]
    norms = {block: np.asarray(SINK_SIZE * medians[block]) for block in blocks} if len(rest) else {}
    directions = np.empty((0, model.width), dtype=np.float32)
    while (lengths := np.linalg.norm(rest, axis=-1)).max(initial=0) > ORDINARY_SIZE:
        directions = np.vstack([directions, rest[lengths.argmax()] / lengths.max()])
        rest = rest - np.outer(rest @ directions[-1], directions[-1])
    return Sinks(norms, directions)
