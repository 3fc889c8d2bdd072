"""Directions from activations, and a test of whether pairs agree on one. It needs numpy and no model."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from steercurve.core.manifest import GateInfo
from steercurve.core.vector import Floats

MIN_PAIRS = 4
TRUSTED_PAIRS = 20
SPLITS = 20
BUNDLES = 32  # pairs are dealt into this many bundles, and a half is half of the bundles
COLUMNS_AT_ONCE = 256
ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class DirectionGate:
    """How well pairs agree on a direction. A statistic that needs the direction of a zero mean is NaN."""

    pairs: int
    split_half_cos: float  # between the mean differences of two halves, averaged over splits
    null_975: float  # the 97.5th percentile of the same statistic when the pairs' signs are flipped at random
    heldout_auc: float  # the share of differences on the right side of the other half's direction
    d_prime: float  # the mean of those held-out projections over their standard deviation
    per_pair_cos: Floats  # [P], with the mean of all pairs

    @property
    def passed(self) -> bool:
        return self.split_half_cos > self.null_975 + ROUNDING

    @property
    def trusted(self) -> bool:
        """Whether there are enough pairs to rely on the outcome."""
        return self.pairs >= TRUSTED_PAIRS

    def info(self) -> GateInfo:
        numbers = {name: getattr(self, name) for name in ("split_half_cos", "null_975", "heldout_auc", "d_prime")}
        finite = {name: value if math.isfinite(value) else None for name, value in numbers.items()}
        return GateInfo(pairs=self.pairs, passed=self.passed, trusted=self.trusted, **finite)


def direction_from_means(positive: ArrayLike, negative: ArrayLike) -> Floats:
    """The unit vector [H] from the mean of `negative` [M, H] to the mean of `positive` [N, H]."""
    first = _checked(np.atleast_2d(positive), "[N, H]")
    second = _checked(np.atleast_2d(negative), "[M, H]")
    if first.shape[1] != second.shape[1]:
        raise ValueError(f"the two sets must be equally wide, not {first.shape[1]} and {second.shape[1]}")
    return _direction(first.mean(axis=0) - second.mean(axis=0))


def directions_from_pairs(pair_diffs: ArrayLike) -> Floats:
    """Each layer's unit vector [L, H], from the pairs' differences [P, L, H], positive minus negative."""
    return _direction(_checked(pair_diffs, "[P, L, H]").mean(axis=0))


def direction_gate(pair_diffs: ArrayLike, seed: int = 0, draws: int = 999) -> DirectionGate:
    """Test whether the differences [P, H] share a direction, against `draws` random flips of their signs."""
    diffs = _checked(pair_diffs, "[P, H]", dtype=None)
    pairs = len(diffs)
    if pairs < MIN_PAIRS:
        raise ValueError(f"the gate needs at least {MIN_PAIRS} pairs, not {pairs}")
    if draws < 1:
        raise ValueError(f"draws must be at least 1, not {draws}")

    rng = np.random.default_rng(seed)
    order = rng.permutation(pairs)
    largest = max(float(diffs.max()), -float(diffs.min())) or 1.0  # dividing by it keeps the squares from overflowing
    shuffled = np.divide(diffs[order], largest, dtype=np.float64)
    bundles = min(pairs, BUNDLES)
    edges = np.arange(bundles + 1) * pairs // bundles
    halves = rng.permuted(np.tile(np.arange(bundles) % 2 == 0, (SPLITS, 1)), axis=1)  # [splits, bundles]
    signs = np.vstack([np.ones(pairs), rng.choice([-1.0, 1.0], (draws, pairs))])  # row 0 is the pairs as given

    faster_gram = _gram_by_pairs if pairs <= 2 * draws else _gram_by_sums
    gram = faster_gram(shuffled, signs, edges)
    negligible = ROUNDING * float(np.vdot(shuffled, shuffled))  # a squared length
    cosines = _split_half_cos(gram, halves, negligible)
    null = float(np.quantile(cosines[1:], 0.975, method="higher"))
    if gram[0].sum() <= negligible:
        return DirectionGate(pairs, math.nan, null, math.nan, math.nan, np.full(pairs, np.nan))

    held_out = _held_out_projections(shuffled, np.repeat(halves, np.diff(edges), axis=1))
    with np.errstate(divide="ignore", invalid="ignore"):
        d_prime = float(held_out.mean() / held_out.std())
        per_pair = shuffled @ _direction(shuffled.mean(axis=0)) / np.sqrt(np.einsum("ph,ph->p", shuffled, shuffled))
    auc = float(np.mean(held_out > 0))
    return DirectionGate(pairs, float(cosines[0]), null, auc, d_prime, per_pair[np.argsort(order)])


def _checked(values: ArrayLike, shape: str, dtype: DTypeLike | None = np.float64) -> Floats:
    array = np.asarray(values, dtype=dtype)
    if array.ndim != shape.count(",") + 1 or array.size == 0:
        raise ValueError(f"expected an array of shape {shape}, not {list(array.shape)}")
    if not np.isfinite(array).all():
        raise ValueError("the activations hold NaN or infinite values")
    return array


def _direction(means: Floats) -> Floats:
    lengths = np.linalg.norm(means, axis=-1, keepdims=True)
    if not lengths.all():
        raise ValueError("the mean difference is zero, so it has no direction")
    return np.asarray(means / lengths)


def _gram_by_pairs(diffs: Floats, signs: Floats, edges: NDArray[np.intp]) -> Floats:
    """[draws, bundles, bundles]: dot products between the bundles' signed sums.

    Taken from the pairs' own dot products, a draw costs P^2 whatever the width and the number of splits.
    """
    gram = np.empty((len(signs), len(edges) - 1, len(edges) - 1))
    for bundle, (start, stop) in enumerate(pairwise(edges)):
        with_later_pairs = signs[:, start:stop] @ (diffs[start:stop] @ diffs[start:].T) * signs[:, start:]
        sums = np.add.reduceat(with_later_pairs, edges[bundle:-1] - start, axis=1)
        gram[:, bundle, bundle:] = gram[:, bundle:, bundle] = sums
    return gram


def _gram_by_sums(diffs: Floats, signs: Floats, edges: NDArray[np.intp]) -> Floats:
    """The same from the sums themselves, at P times the width for a draw. The null needs no more than float32."""
    bundles = [slice(start, stop) for start, stop in pairwise(edges)]
    gram = np.zeros((len(signs), len(bundles), len(bundles)))
    flips = signs.astype(np.float32)
    for start in range(0, diffs.shape[1], COLUMNS_AT_ONCE):
        part = diffs[:, start : start + COLUMNS_AT_ONCE].astype(np.float32)
        sums = np.stack([flips[:, bundle] @ part[bundle] for bundle in bundles], axis=1)  # [draws, bundles, columns]
        gram += sums @ sums.transpose(0, 2, 1)
    as_given = np.stack([diffs[bundle].sum(axis=0) for bundle in bundles])
    gram[0] = as_given @ as_given.T
    return gram


def _split_half_cos(gram: Floats, halves: NDArray[np.bool_], negligible: float) -> Floats:
    """[draws]. A half whose pairs cancel agrees with nothing, so its cosine counts as 0."""

    def dot(left: NDArray[np.bool_], right: NDArray[np.bool_]) -> Floats:
        return gram.reshape(len(gram), -1) @ (left[:, :, None] & right[:, None, :]).reshape(len(left), -1).T

    squares = np.array([dot(halves, halves), dot(~halves, ~halves)])  # [2, draws, splits]
    lengths = np.sqrt(np.where(squares > negligible, squares, np.inf))
    return np.asarray(np.mean(dot(halves, ~halves) / lengths.prod(axis=0), axis=1))


def _held_out_projections(diffs: Floats, halves: NDArray[np.bool_]) -> Floats:
    """Each pair's projection on the direction of the half that it is not in, for every split [splits, P]."""
    sides = np.vstack([halves, ~halves])
    sums = sides @ diffs
    lengths = np.linalg.norm(sums, axis=1, keepdims=True)
    return np.asarray((sums @ diffs.T / np.where(lengths > 0, lengths, np.inf))[~sides])
