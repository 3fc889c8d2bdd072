"""Whether two runs can be compared, and how their inputs differ."""

from collections.abc import Iterator

import numpy as np

from steercurve.analysis.nightly.result import Difference
from steercurve.core.manifest import Manifest
from steercurve.core.metric import Metric
from steercurve.core.signature import is_same_judge
from steercurve.core.vector import SteeringVector

SETTING_FIELDS = ("method", "positions", "alpha_unit")
HASH_DIGITS = 12
SAME_VECTOR = 0.999  # a cosine; extracting a vector again in half precision rounds it differently


def decides(metric: Metric) -> bool:
    return not (metric.judge and metric.judge.failed)


def obstacles(baseline: Manifest, run: Manifest) -> Iterator[str]:
    """The reasons why the runs can't be compared."""
    for field in SETTING_FIELDS:
        before, after = getattr(baseline, field), getattr(run, field)
        if before != after:
            yield f"'{field}' is {after} in the run and {before} in the baseline, so the settings are not the same"
    if baseline.method_options != run.method_options:
        yield f"the method's options are {run.method_options} in the run and {baseline.method_options} in the baseline"
    if bool(baseline.when) != bool(run.when):
        yield f"only the {'baseline' if baseline.when else 'run'} has 'when', so the other steers every prompt"
    yield from _lacking_settings(baseline, run)
    yield from _other_evals(baseline, run)
    if _corrected_judge(baseline) != _corrected_judge(run):
        yield "labels corrected the judge differently in the run and in the baseline"


def _corrected_judge(manifest: Manifest) -> str | None:
    return manifest.labelling.corrected_judge if manifest.labelling else None


def _lacking_settings(baseline: Manifest, run: Manifest) -> Iterator[str]:
    swept = {(str(layer), alpha) for layer, alpha in run.settings}
    lacking = [(str(layer), alpha) for layer, alpha in baseline.settings if (str(layer), alpha) not in swept]
    if layers := [layer for layer, alpha in lacking if not alpha]:
        yield f"the run lacks layer {', '.join(layers)}"
    if alphas := dict.fromkeys(f"{alpha:g}" for layer, alpha in lacking if layer not in layers):
        yield f"the run lacks alpha {', '.join(alphas)}"


def _other_evals(baseline: Manifest, run: Manifest) -> Iterator[str]:
    evals = {info.name: info for info in run.evals}
    for info in baseline.evals:
        other = evals.get(info.name)
        deciding = {metric.name for metric in info.metrics if decides(metric)}
        if other is None or other.panel != info.panel:
            yield f"the run lacks the {info.panel.replace('_', '-')} eval '{info.name}'"
        elif baseline.scoring_rules != run.scoring_rules:
            continue  # fingerprints and judges' tests change with the rules, so only the scores can tell
        elif other.fingerprint != info.fingerprint:
            yield f"'{info.name}' has other items, scorers or options than in the baseline"
        elif not is_same_judge(info.judge_signature, other.judge_signature):
            yield f"the judge of '{info.name}' has other weights than in the baseline; serve those, or pin a new one"
        elif any(metric.name in deciding and not decides(metric) for metric in other.metrics):
            yield f"the judge of '{info.name}' failed its test in the run; name a stronger one, and renew the baseline"


def remedies(baseline: Manifest, run: Manifest) -> Iterator[str]:
    """For runs that can't be compared."""
    if (run.search and run.settings != baseline.settings) or (run.answers and run.answers != baseline.answers):
        yield "the run found its own settings or answers; to repeat the baseline's, sweep with --like BASELINE"
    if _corrected_judge(baseline) != _corrected_judge(run):
        yield "to mark the run by the baseline's labels, sweep with --like BASELINE into a folder with no labels.csv"
    if baseline.scoring_rules != run.scoring_rules:
        yield (
            f"the baseline was scored by rules {baseline.scoring_rules} and the run by rules {run.scoring_rules}; "
            "CHANGELOG.md says what changed. Renew the baseline: with its model and vector, run "
            "`steercurve sweep SPEC --out NEW_BASELINE` in this release, and pin that folder"
        )


def differences(baseline: Manifest, run: Manifest) -> list[Difference]:
    before, after = _inputs(baseline), _inputs(run)
    names = list(before | after)
    if baseline.model.weights == run.model.weights:
        names = [name for name in names if name not in ("model", "revision")]
    # One run may have extra evals, or be too old to know its method's fingerprint.
    optional_before, optional_after = _optional_inputs(baseline), _optional_inputs(run)
    names += [name for name in optional_before if name in optional_after]
    before, after = before | optional_before, after | optional_after
    return [
        Difference(name=name, baseline=before.get(name, "none"), run=after.get(name, "none"))
        for name in names
        if before.get(name) != after.get(name)
    ]


def _inputs(manifest: Manifest) -> dict[str, str]:
    model = manifest.model
    inputs = {
        "vector": manifest.vector.fingerprint[:HASH_DIGITS],
        "vector source": manifest.vector.source,
        "prompts of 'when'": manifest.when and manifest.when.fingerprint[:HASH_DIGITS],
        "model": model.name,
        "revision": model.revision,
        "weights": model.weights[:HASH_DIGITS],
        "tokenizer or template": model.tokenizer[:HASH_DIGITS],
        "dtype": model.dtype,
        "device": model.device,
        "seed": manifest.seed,
        "rules of scoring": manifest.scoring_rules,
    }
    return {name: str(value) for name, value in inputs.items() if value is not None} | manifest.versions


def _optional_inputs(manifest: Manifest) -> dict[str, str]:
    inputs = {
        f"threshold of {info.name}.{metric.name}": f"{metric.judge.threshold:.4g}"
        for info in manifest.evals
        for metric in info.metrics
        if metric.judge
    }
    if manifest.method_fingerprint:
        inputs["method"] = manifest.method_fingerprint[:HASH_DIGITS]
    return inputs


def same_steering(differences: list[Difference], cosines: dict[int, float]) -> bool:
    """Whether the model, the method, `when` and the vector's direction are the same. Then only arithmetic differs."""
    changed = {difference.name for difference in differences}
    is_same_direction = min(cosines.values(), default=1) >= SAME_VECTOR
    return is_same_direction and changed.isdisjoint({"weights", "tokenizer or template", "method", "prompts of 'when'"})


def only_device(differences: list[Difference]) -> bool:
    """Whether no other input changed. The vector's source is only a name: its content is listed apart."""
    return {difference.name for difference in differences} <= {"device", "vector source"}


def cosines(before: SteeringVector, after: SteeringVector) -> dict[int, float]:
    """At each block that both vectors have."""
    blocks = [block for block in before.layers if block in after.layers and before.width == after.width]
    return {block: float(np.clip(before.directions[block] @ after.directions[block], -1, 1)) for block in blocks}
