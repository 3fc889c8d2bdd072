"""Intervals over items. Items lie along the last axis, and any leading axes are handled at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri, stdtrit

from steercurve.core.vector import Floats

LEVEL = 0.95
ONE_SIDED = 0.90  # each end of this interval is a one-sided 95% bound
ROUNDING = 1e-9  # a relative spread below this is floating-point error


class Interval(NamedTuple):
    value: Floats
    low: Floats
    high: Floats


IntervalRule = Callable[[Floats, float], Interval]


class Design:
    """How items were sampled: those that share a group move together, and each counts by its weight."""

    def __init__(self, groups: ArrayLike, weights: ArrayLike = 1.0) -> None:
        _, codes = np.unique(np.asarray(groups), return_inverse=True)
        weights = np.broadcast_to(np.asarray(weights, dtype=np.float64), codes.shape)
        self._shares = weights / weights.sum()
        self._weights = self._shares / self._shares.max()  # equal ones are 1, so that a plain mean is exact
        self._order = np.argsort(codes, kind="stable")
        self._starts = np.flatnonzero(np.diff(codes[self._order], prepend=-1))
        self._group_shares = self._group_sums(self._shares)
        self.groups = len(self._starts)
        # Kish's count: fewer than `groups` when their sizes differ.
        self._effective_groups = 1 / float(np.sum(self._group_shares**2))

    def score(self, values: Floats, level: float = LEVEL) -> Interval:
        """The mean score, by Wilson's method where every score is 0 or 1."""
        return _where(is_yes_no(values), self._wilson, self.mean, values, level)

    @np.errstate(invalid="ignore")
    def change(self, values: Floats, baseline: Floats, level: float = LEVEL) -> Interval:
        """The mean paired change, by Bonett and Price's method where every score is 0 or 1."""
        return _where(is_yes_no(values) & is_yes_no(baseline), self._bonett_price, self.mean, values - baseline, level)

    @np.errstate(invalid="ignore", over="ignore")
    def mean(self, values: Floats, level: float = LEVEL) -> Interval:
        """Student's t with a cluster-robust error. One group gives an unbounded interval."""
        mean = self._average(values)
        if self.groups < 2:
            return Interval(mean, mean - np.inf, mean + np.inf)
        tail = (1 - level) / 2
        error = np.sqrt(self._variance(values))
        # Identical values show no spread. Allow for the share of dissenting groups that a sample this small could
        # have missed, at the opposite value (or two units away from 0). This agrees with the sign test.
        dissent = 2 * (1 - tail ** (1 / self.groups)) * np.where(mean == 0, 1, np.abs(mean))
        half = stdtrit(max(self._effective_groups - 1, 1), 1 - tail) * error
        half = np.where(error <= ROUNDING * np.abs(mean), dissent, half)
        return Interval(mean, mean - half, mean + half)

    @np.errstate(invalid="ignore", over="ignore")
    def _wilson(self, values: Floats, level: float) -> Interval:
        share, n = self._average(values), self._effective_items(values)
        z = ndtri((1 + level) / 2)
        centre = (n * share + z**2 / 2) / (n + z**2)
        half = z * np.sqrt(n * share * (1 - share) + z**2 / 4) / (n + z**2)
        return Interval(share, np.clip(centre - half, 0, share), np.clip(centre + half, share, 1))

    @np.errstate(invalid="ignore", over="ignore")
    def _bonett_price(self, differences: Floats, level: float) -> Interval:
        """Wald's interval after adding one item gained and one lost."""
        change, n = self._average(differences), self._effective_items(differences)
        centre = n * change / (n + 2)
        changed = (n * self._average(np.abs(differences)) + 2) / (n + 2)
        half = ndtri((1 + level) / 2) * np.sqrt((changed - centre**2) / (n + 2))
        return Interval(change, np.clip(centre - half, -1, change), np.clip(centre + half, change, 1))

    def _average(self, values: Floats) -> Floats:
        return np.asarray((values * self._weights).sum(axis=-1) / self._weights.sum())

    def _group_sums(self, values: Floats) -> Floats:
        return np.add.reduceat(values[..., self._order], self._starts, axis=-1)

    def _variance(self, values: Floats) -> Floats:
        """Of the mean (the CR2 estimator). With no groups or weights it is the usual s^2 / n."""
        residuals = self._group_sums((values - self._average(values)[..., None]) * self._shares)
        return np.asarray(np.sum(residuals**2 / (1 - self._group_shares), axis=-1))

    @np.errstate(divide="ignore")
    def _effective_items(self, values: Floats) -> Floats:
        """The number of independent items that would tell as much: between the numbers of groups and of items."""
        items = len(self._shares)
        if self.groups in (1, items):
            return np.asarray(self._effective_groups)
        ratio = np.var(values, axis=-1, ddof=1) / self._variance(values)
        return np.asarray(np.clip(np.nan_to_num(ratio), self._effective_groups, items))


def is_yes_no(values: Floats) -> NDArray[np.bool_]:
    return np.asarray(np.all((values == 0) | (values == 1), axis=-1))


def _where(
    condition: NDArray[np.bool_], chosen: IntervalRule, other: IntervalRule, values: Floats, level: float
) -> Interval:
    """The interval by the `chosen` rule for the rows where the condition holds, and by the `other` elsewhere."""
    if condition.all() or not condition.any():
        rule = chosen if condition.all() else other
        return Interval(*map(np.asarray, rule(values, level)))
    both = zip(chosen(values, level), other(values, level), strict=True)
    return Interval(*(np.where(condition, first, second) for first, second in both))
