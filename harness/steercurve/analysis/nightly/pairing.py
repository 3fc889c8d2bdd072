"""Whether two runs can be compared, how their inputs differ, and their scores paired item by item."""

from collections import defaultdict
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from steercurve.analysis.nightly.result import Comparison, Difference
from steercurve.analysis.scores import MetricKey, Scores, scores_by_metric
from steercurve.core.manifest import EvalInfo, Manifest
from steercurve.core.metric import Metric
from steercurve.core.records import Records
from steercurve.core.setting import Setting
from steercurve.core.signature import is_same_judge
from steercurve.core.vector import Floats

SETTING_FIELDS = ("method", "positions", "alpha_unit")
HASH_DIGITS = 12
AGREEMENT = 1e-3  # between two computations of a score in float32
SAME_VECTOR = 0.999  # a cosine; extracting a vector again in half precision rounds it differently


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

    def extremes(self, setting: Setting | None) -> tuple[Floats, Floats]:
        """The run's `values`, as low and as high as its missing scores could make them."""
        seen = np.concatenate([scores.values[np.isfinite(scores.values)] for scores in (self.baseline, self.run)])
        ends = (0.0, 1.0) if self.metric.kind == "yes-no" else (seen.min(), seen.max())
        own, unsteered = (self.run.at(setting)[0], self.run.baseline) if setting else (self.run.baseline, 0.0)
        least, most = (np.nan_to_num(own, nan=a) - np.nan_to_num(unsteered, nan=b) for a, b in (ends, ends[::-1]))
        return least, most


class Part:
    """A run's scores on the baseline's metrics and layers, with the layers labelled as they are there."""

    def __init__(self, records: Records, baseline: Manifest) -> None:
        items, labels = records.items, {str(layer): layer for layer in baseline.layers}
        layers = items["layer"].map({layer: labels.get(str(layer)) for layer in items["layer"].unique()})
        kept = (items["condition"] == "vector") & layers.notna()
        if extra := _metric_names(records.manifest) - _metric_names(baseline):
            kept &= ~pd.MultiIndex.from_frame(items[["eval", "metric"]]).isin(extra)
        self._whole, self._kept = records, np.asarray(kept)[items["condition"] == "vector"]
        items = items.assign(layer=layers.astype(object))[kept]
        self.records = replace(records, items=items, manifest=baseline)
        self.counts = items.value_counts(["eval", "metric", "layer", "alpha"])
        self.contents = defaultdict(list)  # eval -> its items' (hash, weight) and row, in that order
        unsteered = items.loc[items["alpha"] == 0, ["eval", "hash", "weight", "item"]].drop_duplicates(["eval", "item"])
        for name, digest, weight, row in sorted(unsteered.to_numpy().tolist()):
            self.contents[name].append(((digest, weight), row))

    @cached_property
    def scores(self) -> dict[MetricKey, Scores]:
        return scores_by_metric(self.records.items, self.records.manifest)

    def of_night(self, records: Records) -> "Part":
        """Another run's part. Most nights differ from the baseline in their values alone, and need no sorting out."""
        items = _vector_rows(records)
        if not _layout_of(items).equals(self._layout):
            return Part(records, self.records.manifest)
        own = {name: items[name].to_numpy()[self._kept] for name in ("value", "push")}
        night, values = copy(self), np.append(own["value"], np.nan)
        night.records = replace(records, items=self.records.items.assign(**own), manifest=self.records.manifest)
        night.scores = {
            key: one.with_values((np.log if one.is_log else np.asarray)(values[self._places[key]]), one)
            for key, one in self.scores.items()
        }
        return night

    @cached_property
    def _layout(self) -> pd.DataFrame:
        return _layout_of(_vector_rows(self._whole))

    @cached_property
    def _places(self) -> dict[MetricKey, NDArray[np.intp]]:
        """For each score of a matrix, its row in the items, or -1."""
        numbered = self.records.items.assign(value=np.arange(len(self.records.items)))
        matrices = scores_by_metric(numbered, self.records.manifest.model_copy(update={"evals": []}))
        return {key: np.nan_to_num(one.values, nan=-1).astype(np.intp) for key, one in matrices.items()}


def _vector_rows(records: Records) -> pd.DataFrame:
    return records.items[records.items["condition"] == "vector"]


def _layout_of(items: pd.DataFrame) -> pd.DataFrame:
    return items.drop(columns=["value", "push"]).reset_index(drop=True)


def _metric_names(manifest: Manifest) -> set[tuple[str, str]]:
    return {(info.name, metric.name) for info in manifest.evals for metric in info.metrics}


def decides(metric: Metric) -> bool:
    return not (metric.judge and metric.judge.failed)


def obstacles(baseline: Records, run: Records) -> Iterator[str]:
    """The reasons why the runs can't be compared."""
    for field in SETTING_FIELDS:
        before, after = getattr(baseline.manifest, field), getattr(run.manifest, field)
        if before != after:
            yield f"'{field}' is {after} in the run and {before} in the baseline, so the settings are not the same"
    if (before := baseline.manifest.method_options) != (after := run.manifest.method_options):
        yield f"the method's options are {after} in the run and {before} in the baseline"
    swept = {(str(layer), alpha) for layer, alpha in run.manifest.settings}
    missing = [one for one in baseline.manifest.settings if (str(one.layer), one.alpha) not in swept]
    layers = [str(one.layer) for one in missing if not one.alpha]
    alphas = dict.fromkeys(f"{one.alpha:g}" for one in missing if str(one.layer) not in layers)
    yield from (
        f"the run lacks {name} {', '.join(lack)}" for name, lack in (("layer", layers), ("alpha", alphas)) if lack
    )
    evals = {info.name: info for info in run.manifest.evals}
    for info in baseline.manifest.evals:
        other = evals.get(info.name)
        if other is None or other.panel != info.panel:
            yield f"the run lacks the {info.panel.replace('_', '-')} eval '{info.name}'"
        elif other.fingerprint != info.fingerprint:
            yield f"'{info.name}' has other items, scorers or options than in the baseline"
        elif not is_same_judge(info.judge_signature, other.judge_signature):
            yield f"the judge of '{info.name}' has other weights than in the baseline; serve those, or pin a new one"
        elif {one.name for one in other.metrics if not decides(one)} & {m.name for m in info.metrics if decides(m)}:
            yield f"the judge of '{info.name}' failed its test in the run; name a stronger one, and renew the baseline"


def searched_anew(baseline: Manifest, run: Manifest) -> Iterator[str]:
    """The remedy for obstacles that come of a search, or of new answers under an instruction."""
    if (run.search and run.settings != baseline.settings) or (run.answers and run.answers != baseline.answers):
        yield "the run found its own settings or answers; to repeat the baseline's, sweep with --like BASELINE"


def other_rules(comparison: Comparison) -> str | None:
    """That a difference may come from a change in steercurve itself since the baseline was made."""
    baseline, run = (comparison.runs[role].manifest for role in ("baseline", "run"))
    if baseline.scoring_rules == run.scoring_rules:
        return None
    return (
        f"the baseline was scored by rules {baseline.scoring_rules} and the run by rules {run.scoring_rules}; "
        "CHANGELOG.md says what changed. Renew the baseline: with its model and vector, run "
        "`steercurve sweep SPEC --out NEW_BASELINE` in this release, and pin that folder"
    )


def unpaired(baseline: Part, run: Part) -> Iterator[str]:
    """What stands in the way of pairing each score, in runs whose manifests agree."""
    short = baseline.counts[run.counts.reindex(baseline.counts.index) != baseline.counts].index.unique("eval")
    for info in baseline.records.manifest.evals:
        before, after = ([content for content, _ in part.contents[info.name]] for part in (baseline, run))
        if after and before != after:
            cause = ", as when another tokenizer cuts the text" if info.headline.kind == "loss" else ""
            yield f"'{info.name}' was scored on other items than in the baseline{cause}"
        elif info.name in short:
            yield f"the run lacks some scores of '{info.name}'"


def pair_scores(baseline: Part, run: Part) -> list[PairedScores]:
    """Pair the items by content. Duplicates pair in their order."""
    pairs = []
    for info in baseline.records.manifest.evals:
        rows = np.column_stack([[row for _, row in part.contents[info.name]] for part in (baseline, run)])
        rows = rows[rows[:, 0].argsort()]
        columns = rows[:, 1].argsort().argsort()
        named = {}
        for metric in info.metrics:
            before, after = (part.scores[info.panel, info.name, metric.name] for part in (baseline, run))
            aligned = before.with_values(after.values[:, columns], after)
            named[metric.name] = PairedScores(info, metric, before, aligned, rows)
        pairs += [replace(pair, smooth=named.get(pair.metric.smooth or "")) for pair in named.values()]
    return pairs


def differences(baseline: Manifest, run: Manifest) -> list[Difference]:
    before, after = _watched(baseline), _watched(run)
    return [
        Difference(name=name, baseline=before.get(name, "none"), run=after.get(name, "none"))
        for name in before | after
        if before.get(name) != after.get(name)
        and not (name in ("model", "revision") and baseline.model.weights == run.model.weights)
    ]


def _watched(manifest: Manifest) -> dict[str, str]:
    model = manifest.model
    inputs = {
        "vector": manifest.vector.fingerprint[:HASH_DIGITS],
        "vector source": manifest.vector.source,
        "model": model.name,
        "revision": model.revision,
        "weights": model.weights[:HASH_DIGITS],
        "tokenizer or template": model.tokenizer[:HASH_DIGITS],
        "dtype": model.dtype,
        "device": model.device,
        "seed": manifest.seed,
    }
    return {name: str(value) for name, value in inputs.items() if value is not None} | manifest.versions


def same_inputs(baseline: Manifest, run: Manifest, cosines: dict[int, float]) -> bool:
    """Whether the model, the method and the vector are the same, so that only arithmetic can differ."""
    models = {(each.model.weights, each.model.tokenizer) for each in (baseline, run)}
    methods = {baseline.method_fingerprint, run.method_fingerprint} - {None}
    return len(models) == 1 and len(methods) <= 1 and min(cosines.values(), default=1) >= SAME_VECTOR


def cosines(baseline: Records, run: Records) -> dict[int, float]:
    """Between the two vectors, at each block that both have."""
    before, after = baseline.vector, run.vector
    blocks = [block for block in before.layers if block in after.layers and before.width == after.width]
    return {block: float(np.clip(before.directions[block] @ after.directions[block], -1, 1)) for block in blocks}
