"""Comparing layers by what each gains for the same capability cost."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, stdtrit

from steercurve.analysis.scores import Scores, scores_by_metric, with_forced_costs
from steercurve.analysis.table import estimates
from steercurve.analysis.targets import losses, ranking_target
from steercurve.core.layers import LayerLabel, Layers
from steercurve.core.manifest import EvalInfo, Manifest
from steercurve.core.records import Records
from steercurve.core.vector import Floats
from steercurve.stats.intervals import LEVEL, ROUNDING

RESAMPLES = 2000
RANKING_COLUMNS = ["sign", "rank", "layer", "gain", "gain_low", "gain_high", "tied", "alpha", "cost", "limit"]
RANKING_COLUMNS += ["d_prime"]
Z = float(ndtri((1 + LEVEL) / 2))  # standard errors in half a 95% interval


def rank_layers(records: Records, results: pd.DataFrame) -> pd.DataFrame:
    """A row for each sign of alpha and layer, best first, starting with the sign that the sweep wants.

    - `gain` is the target's change, counted as alpha is meant to move it, interpolated at the `alpha` where
      log-perplexity first crosses the budget. `cost` is the relative rise in perplexity there.
    - `limit` is `budget` for such a layer. One that never crosses is read at its last sound alpha: `grid` if that is
      the last one swept, `breakdown` if the next is degenerate or invalid, `unmeasured` with no perplexity eval.
    - `tied` marks the layers that can't be told apart from the best. One whose limit is `grid` may have more to
      give, so it is unresolved and never beaten.
    - `d_prime` is how well the layer's direction reads the held-out pairs.
    """
    manifest = records.manifest
    if (ranked := ranking_target(manifest)) is None:
        return pd.DataFrame(columns=RANKING_COLUMNS)
    rng = np.random.default_rng(manifest.seed)
    prose = next(iter(losses(manifest)), None)
    target = _Resampled.of(_headline(records, ranked).filled(against=0), rng, as_log=False)
    cost = _Resampled.of(_headline(records, prose), rng, as_log=True) if prose else None
    status = results[results.condition == "vector"].drop_duplicates(["layer", "alpha"])
    sound = {(str(row.layer), row.alpha) for row in status.itertuples() if row.status == "ok"}
    wanted = manifest.wanted_sign
    signs = [sign for sign in (wanted, -wanted) if any(sign * alpha > 0 for alpha in manifest.alphas)]
    if manifest.search:  # a search tries only one sign
        signs = signs[:1]
    return pd.concat([_rank_one_sign(manifest, sign, target, cost, sound) for sign in signs], ignore_index=True)


@np.errstate(divide="ignore", invalid="ignore")
def at_budget(values: Floats, costs: Floats, alphas: Floats, budget: float) -> Floats:
    """[...]: `values` [K, ...] where `costs` first exceed the budget, or else their last.

    Between two of `alphas` [K], a cost is taken to grow with the square of alpha, and a value with alpha.
    """
    over = costs > budget
    after = np.where(over.any(axis=0), over.argmax(axis=0), len(costs) - 1)[None]
    before = np.where(over.any(axis=0), after - 1, after)
    start, end, start_cost, end_cost = (
        np.take_along_axis(path, index, axis=0)[0] for path in (values, costs) for index in (before, after)
    )
    near, far = np.abs(alphas)[before[0]], np.abs(alphas)[after[0]]
    crossing = np.sqrt(near**2 + (far**2 - near**2) * (budget - start_cost) / (end_cost - start_cost))
    share = (crossing - near) / (far - near)
    return np.asarray(np.where(over.any(axis=0) & (share > 0), start + share * (end - start), start))


def pareto_front(costs: Floats, gains: Floats) -> NDArray[np.intp]:
    """The indices of the points that no other beats on both cost and gain, cheapest first."""
    order = np.lexsort((-gains, costs))
    best_so_far = np.maximum.accumulate(np.concatenate([[-np.inf], gains[order]]))[:-1]
    return order[gains[order] > best_so_far]


@dataclass(frozen=True, eq=False)
class _Resampled:
    """The vector's changes in one metric. Every setting sees the same resamples, which keeps layers paired."""

    row_of: dict[tuple[str, float], int]  # (layer, alpha) -> row
    changes: Floats  # [S, 1 + RESAMPLES]: the estimate first
    bounds: Floats  # [S, 2]: those of the results table
    groups: int

    @classmethod
    @np.errstate(invalid="ignore", over="ignore")
    def of(cls, scores: Scores, rng: np.random.Generator, as_log: bool) -> "_Resampled":
        _, group = np.unique(scores.groups, return_inverse=True)
        count = int(group.max()) + 1
        drawn = rng.multinomial(count, np.full(count, 1 / count), RESAMPLES)
        weights = np.vstack([np.ones(count), drawn])[:, group] * scores.weights  # [1 + RESAMPLES, N]
        weights /= weights.sum(axis=1, keepdims=True)
        changes = (scores.values - scores.baseline) @ weights.T
        if scores.is_log and not as_log:
            changes = np.exp(weights @ scores.baseline) * np.expm1(changes)
        if count > 1:
            # A plain bootstrap of few groups is too narrow. This widens it to Student's interval.
            stretch = np.sqrt(count / (count - 1)) * stdtrit(count - 1, (1 + LEVEL) / 2) / Z
            changes = changes[:, :1] + stretch * (changes - changes[:, :1])
        changes[scores.unsteered] = 0
        bounds = np.where(scores.unsteered, 0, estimates(scores)[1][1:]).T
        settings = zip(scores.settings["layer"].astype(str), scores.settings["alpha"], strict=True)
        return cls({setting: row for row, setting in enumerate(settings)}, changes, bounds, count)

    def rows(self, layer: LayerLabel, alphas: Floats) -> list[int]:
        return [self.row_of[str(layer), alpha] for alpha in alphas]


def _headline(records: Records, info: EvalInfo) -> Scores:
    items = with_forced_costs(records.items)
    key = (info.panel, info.name, info.headline.name)
    kept = (items["condition"] == "vector") & (items["eval"] == info.name) & (items["metric"] == info.headline.name)
    return scores_by_metric(items[kept], records.manifest)[key]


def _rank_one_sign(
    manifest: Manifest, sign: int, target: _Resampled, cost: _Resampled | None, sound: set[tuple[str, float]]
) -> pd.DataFrame:
    budget = float(np.log1p(manifest.budget.perplexity))
    direction = sign * manifest.effect  # the way that alphas of this sign are meant to move the target
    rows, resamples = [], []
    for layer in manifest.compared_layers:
        grid = sorted((alpha for at, alpha in manifest.compared if at == layer and sign * alpha > 0), key=abs)
        end = next((index for index, alpha in enumerate(grid) if (str(layer), alpha) not in sound), len(grid))
        alphas = np.array([0.0, *grid[:end]])
        gains = direction * target.changes[target.rows(layer, alphas)]  # [alphas, 1 + RESAMPLES]
        costs = cost.changes[cost.rows(layer, alphas)] if cost else np.zeros_like(gains)
        gain = at_budget(gains, costs, alphas, budget)

        # The table's own bounds cover what resampling can't see: a single item, or items that all agree.
        table_bounds = direction * target.bounds[target.rows(layer, alphas)]
        bounds = [float(at_budget(bound, costs[:, 0], alphas, budget)) for bound in table_bounds.T]
        bounds += np.quantile(gain[1:], [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist()
        if np.isnan(bounds).any() or (cost and cost.groups < 2):
            bounds = [-np.inf, np.inf]

        if (costs[:, 0] > budget).any():
            limit, spent = "budget", budget
        elif end < len(grid):
            limit, spent = "breakdown", costs[-1, 0]
        else:
            limit, spent = "grid" if cost else "unmeasured", costs[-1, 0]
        blocks = Layers.of(layer)
        gate = manifest.vector.gates.get(blocks[0]) if len(blocks) == 1 else None
        rows.append(
            {
                "sign": sign,
                "layer": layer,
                "gain": gain[0],
                "gain_low": min(bounds),
                "gain_high": max(bounds),
                "alpha": float(at_budget(alphas, costs[:, 0], alphas, budget)),
                "cost": np.expm1(spent) if cost else np.nan,
                "limit": limit,
                "d_prime": gate.d_prime if gate else None,
            }
        )
        resamples.append(gain)
    table = pd.DataFrame(rows).astype({"d_prime": float})
    errors = (table.gain_high - table.gain_low).to_numpy() / (2 * Z)
    table["tied"] = _could_be_best(np.array(resamples), errors, freedom=max(target.groups - 1, 1))
    table["tied"] |= table.limit == "grid"
    table["rank"] = table.gain.rank(method="min", ascending=False).astype(int)
    return table.sort_values("rank", kind="stable")[RANKING_COLUMNS]


@np.errstate(invalid="ignore")
def _could_be_best(gains: Floats, errors: Floats, freedom: int) -> list[bool]:
    """Hsu's comparison with the best, on gains [L, 1 + RESAMPLES]: the set holds the true best 95% of the time.

    Testing each layer against the observed winner would ignore that the winner was picked for its luck.
    """
    tied = []
    for own, own_error in zip(gains, errors, strict=True):
        leads = gains - own
        luck = leads[:, 1:] - leads[:, :1]
        spread = luck.std(axis=1)
        # Where resampling says nothing about a pair, their separate intervals decide.
        blind = (spread <= ROUNDING * np.abs(leads[:, 0])) | np.isinf(errors)
        critical = np.quantile((luck[~blind] / spread[~blind, None]).max(axis=0, initial=0), LEVEL)
        # The resamples were widened to Student's t at 95%, and the best of many rivals lies further out in its tail.
        critical = stdtrit(freedom, ndtr(critical)) * Z / stdtrit(freedom, ndtr(Z))
        margin = np.where(blind, Z * np.hypot(errors, own_error), critical * spread)
        tied.append(not np.any(leads[:, 0] > margin))
    return tied
