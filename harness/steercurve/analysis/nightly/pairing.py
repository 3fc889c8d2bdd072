"""Whether two runs can be compared, how their inputs differ, and their scores paired item by item."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from steercurve.analysis.nightly.result import Comparison, Difference
from steercurve.analysis.scores import Scores, scores_by_metric
from steercurve.core.manifest import EvalInfo, Manifest
from steercurve.core.metric import Metric
from steercurve.core.records import Records
from steercurve.core.setting import Setting
from steercurve.core.vector import Floats

SETTING_FIELDS = ("method", "positions", "alpha_unit")
HASH_DIGITS = 12


@dataclass(frozen=True, eq=False)
class PairedScores:
    """One metric in both runs, with the items in the baseline's order."""

    info: EvalInfo
    metric: Metric
    baseline: Scores
    run: Scores
    rows: NDArray[np.int64]  # [N, 2]: each item's row in the baseline and in the run

    def effects(self, settings: list[Setting]) -> tuple[Floats, Floats]:
        """[S, N] for each run: the change from its own unsteered scores."""
        before, after = (
            np.concatenate([scores.at(setting) for setting in settings]) - scores.baseline
            for scores in (self.baseline, self.run)
        )
        return before, after


def common_part(records: Records, baseline: Manifest) -> Records:
    """The vector's scores on the baseline's evals and layers, with the layers labelled as they are there."""
    names, labels = {info.name for info in baseline.evals}, {str(layer): layer for layer in baseline.layers}
    items = records.items[(records.items["condition"] == "vector") & records.items["eval"].isin(names)]
    layers = items["layer"].map({layer: labels.get(str(layer)) for layer in items["layer"].unique()})
    items = items.assign(layer=layers.astype(object)).dropna(subset="layer")
    return replace(records, items=items, manifest=baseline)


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


def other_rules(comparison: Comparison) -> str | None:
    """That a difference may come from a change in steercurve itself since the baseline was made."""
    baseline, run = (comparison.runs[role].manifest for role in ("baseline", "run"))
    if baseline.format_version == run.format_version or not (run.changed_rules or comparison.obstacles):
        return None
    changes = "; ".join(run.changed_rules) or "some files and built-in sets are read differently (see the changelog)"
    return (
        f"the baseline is from steercurve {baseline.versions['steercurve']}, and now {changes}. "
        "Renew it: repeat the baseline's sweep with this release, and pin that run"
    )


def unpaired(baseline: Records, run: Records) -> Iterator[str]:
    """What stands in the way of pairing each score, in the common parts of runs whose manifests agree."""
    counts = [records.items.value_counts(["eval", "metric", "layer", "alpha"]) for records in (baseline, run)]
    short = counts[0][counts[1].reindex(counts[0].index) != counts[0]].index.unique("eval")
    contents = _contents(baseline), _contents(run)
    for info in baseline.manifest.evals:
        before, after = ([content for content, _ in items[info.name]] for items in contents)
        if after and before != after:
            cause = ", as when another tokenizer cuts the text" if info.headline.kind == "loss" else ""
            yield f"'{info.name}' was scored on other items than in the baseline{cause}"
        elif info.name in short:
            yield f"the run lacks some scores of '{info.name}'"


def pair_scores(baseline: Records, run: Records) -> list[PairedScores]:
    """Pair the items of two common parts by content. Duplicates pair in their order."""
    contents = _contents(baseline), _contents(run)
    before, after = (scores_by_metric(records.items, baseline.manifest) for records in (baseline, run))
    pairs = []
    for info in baseline.manifest.evals:
        rows = np.column_stack([[row for _, row in items[info.name]] for items in contents])
        rows = rows[rows[:, 0].argsort()]
        columns = rows[:, 1].argsort().argsort()
        for metric in info.metrics:
            key = info.panel, info.name, metric.name
            aligned = replace(before[key], settings=after[key].settings, values=after[key].values[:, columns])
            pairs.append(PairedScores(info, metric, before[key], aligned, rows))
    return pairs


def _contents(records: Records) -> dict[str, list[tuple[tuple[str, float], int]]]:
    """For each eval, its items' (hash, weight) and row, in that order."""
    items = records.items[records.items["alpha"] == 0].drop_duplicates(["eval", "item"])
    contents = defaultdict(list)
    for name, digest, weight, row in sorted(items[["eval", "hash", "weight", "item"]].to_numpy().tolist()):
        contents[name].append(((digest, weight), row))
    return contents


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


def cosines(baseline: Records, run: Records) -> dict[int, float]:
    """Between the two vectors, at each block that both have."""
    before, after = baseline.vector, run.vector
    blocks = [block for block in before.layers if block in after.layers and before.width == after.width]
    return {block: float(np.clip(before.directions[block] @ after.directions[block], -1, 1)) for block in blocks}
