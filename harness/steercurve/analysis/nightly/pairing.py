"""A night's scores beside its baseline's, item by item."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steercurve.analysis.ruler import rulers
from steercurve.analysis.scores import Scores, scores_by_metric, with_forced_costs
from steercurve.core.manifest import EvalInfo
from steercurve.core.metric import Metric
from steercurve.core.records import Records
from steercurve.core.setting import Setting
from steercurve.core.vector import Floats

AGREEMENT = 1e-3  # between two computations of a score in float32


@dataclass(frozen=True, eq=False)
class PairedScores:
    """One metric in both runs, with the items in the baseline's order."""

    info: EvalInfo
    metric: Metric
    baseline: Scores
    run: Scores
    rows: NDArray[np.int64]  # [N, 2]: each item's row in the baseline and in the run
    smooth: "PairedScores | None" = None  # the metric that tells a near tie from a real change

    @property
    def is_continuous(self) -> bool:
        """Whether rounding moves a score only a little, where it may flip an answer or rewrite a text."""
        return self.metric.source == "likelihood" and self.metric.kind != "yes-no"

    def is_valid(self, setting: Setting | None) -> bool:
        scores = self.run.at(setting) if setting else self.run.baseline
        return bool(np.all(np.isfinite(scores) | (np.isnan(scores) & self.metric.can_be_missing)))

    def values(self, setting: Setting | None) -> tuple[Floats, Floats]:
        """[N] for each run: the change from its own unsteered scores, or with no setting, those scores."""
        with np.errstate(invalid="ignore"):
            before, after = (
                scores.at(setting)[0] - scores.baseline if setting else scores.baseline
                for scores in (self.baseline, self.run)
            )
        return before, after

    def changes(self, setting: Setting | None) -> Floats:
        """[N], and 0 where a score is missing."""
        before, after = self.values(setting)
        return np.where(np.isfinite(change := after - before), change, 0.0)

    def agrees(self, setting: Setting | None) -> bool:
        """On every item, and on which have no score."""
        return np.allclose(*self.values(setting), rtol=0, atol=AGREEMENT, equal_nan=True)

    def extremes(self, setting: Setting | None) -> tuple[Floats, Floats]:
        """The run's `values`, as low and as high as its missing scores could make them."""
        seen = np.concatenate([scores.values[np.isfinite(scores.values)] for scores in (self.baseline, self.run)])
        ends = (0.0, 1.0) if self.metric.kind == "yes-no" else (seen.min(), seen.max())
        own, unsteered = (self.run.at(setting)[0], self.run.baseline) if setting else (self.run.baseline, 0.0)
        least, most = (np.nan_to_num(own, nan=a) - np.nan_to_num(unsteered, nan=b) for a, b in (ends, ends[::-1]))
        return least, most


class Layout:
    """A baseline's scores, and where each of them lies."""

    def __init__(self, records: Records) -> None:
        manifest, items = records.manifest, _vector_rows(records)
        items = items[items["layer"].isin(manifest.layers)]  # not those that a search only scouted
        self.records = replace(records, items=items)
        self.keys = _keys(items)
        self.scores = scores_by_metric(items, manifest)
        # [S, N] for each metric: every score's row in the items, or -1.
        numbered = scores_by_metric(
            items.assign(value=np.arange(len(items))), manifest.model_copy(update={"evals": []})
        )
        self.places = {key: np.nan_to_num(rows.values, nan=-1).astype(np.intp) for key, rows in numbered.items()}


class Pairing:
    """A night's scores, found by the content of the baseline's. Those that the baseline lacks are left out."""

    def __init__(self, baseline: Layout, run: Records) -> None:
        self._baseline, self._run, self._items = baseline, run, _vector_rows(run)
        self._found = _keys(self._items).get_indexer(baseline.keys)  # a row for each of the baseline's, or -1

    def obstacles(self) -> Iterator[str]:
        """What stands in the way of pairing each score, in runs whose manifests agree."""
        wanted, is_found = self._baseline.records.items, self._found >= 0
        in_run, in_both = (items.groupby("eval")["item"].nunique() for items in (self._items, wanted[is_found]))
        incomplete = set(wanted["eval"][~is_found])
        for info in self._baseline.records.manifest.evals:
            count = self._baseline.places[info.panel, info.name, info.headline.name].shape[1]
            if info.name in in_run and not count == in_run[info.name] == in_both.get(info.name):
                cause = ", as when another tokenizer cuts the text" if info.headline.kind == "loss" else ""
                yield f"'{info.name}' was scored on other items than in the baseline{cause}"
            elif info.name in incomplete:
                yield f"the run lacks some scores of '{info.name}'"

    def records(self) -> Records:
        """The baseline's, with the night's scores."""
        records = self._baseline.records
        return replace(records, items=records.items.assign(value=self._column("value")))

    def pairs(self) -> list[PairedScores]:
        baseline, pairs = self._baseline, []
        pinned, values = (np.append(side, np.nan) for side in self._values())  # a place of -1 reads the NaN
        rows = np.column_stack([baseline.records.items["item"], self._column("item")])
        for info in baseline.records.manifest.evals:
            named = {}
            for metric in info.metrics:
                key = info.panel, info.name, metric.name
                before, places = baseline.scores[key], baseline.places[key]
                if metric.judge:
                    before = before.with_values(pinned[places], before)
                after = before.with_values(np.log(values[places]) if before.is_log else values[places], before)
                named[metric.name] = PairedScores(info, metric, before, after, rows[places.max(axis=0)])
            pairs += [replace(pair, smooth=named.get(pair.metric.smooth or "")) for pair in named.values()]
        return pairs

    def _values(self) -> tuple[Floats, Floats]:
        """The baseline's and the night's, by one ruler: an item keeps its labels only if both have the same ones."""
        records = self._baseline.records
        if not records.manifest.labelling and not self._run.manifest.labelling:
            return records.items["value"].to_numpy(), self._column("value")
        had_label, pinned_by_judge = rulers(records, records.items)
        has_label, by_judge = (column[self._found] for column in rulers(self._run, self._items))
        differs = records.items.assign(differs=had_label != has_label).groupby(["eval", "item"])["differs"]
        is_mixed = differs.transform("any").to_numpy()
        pinned = np.where(is_mixed, pinned_by_judge, records.items["value"])
        return pinned, np.where(is_mixed, by_judge, self._column("value"))

    def _column(self, name: str) -> NDArray[Any]:
        return np.asarray(self._items[name].take(self._found))


def _vector_rows(records: Records) -> pd.DataFrame:
    """Without the longer talk, which is held only at some settings."""
    items, evals = with_forced_costs(records.items), [info.name for info in records.manifest.evals]
    return items[(items["condition"] == "vector") & items["eval"].isin(evals)]


def _keys(items: pd.DataFrame) -> pd.MultiIndex:
    """What each row is the score of. Items with the same content are told apart by their order."""
    keys = pd.MultiIndex.from_frame(items[["layer", "alpha", "eval", "metric", "hash", "weight"]])
    repeats = items["item"].groupby(list(keys.codes)).rank().to_numpy(int) - 1
    layers, *levels = keys.levels
    # A run labels its layers as text if any of them are blocks steered together.
    return pd.MultiIndex([layers.astype(str), *levels, range(repeats.max(initial=0) + 1)], [*keys.codes, repeats])
