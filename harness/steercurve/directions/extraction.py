"""A direction from pairs, with the checks that say whether to believe it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from steercurve.core.items import Groups, ItemSet, Pair
from steercurve.core.manifest import Finding, GateInfo, VectorInfo
from steercurve.core.vector import Directions, Float32Array, Parameters, SteeringVector, unit_rows
from steercurve.data.heldout import distinct_pairs, source_keys
from steercurve.directions.activations import default_rule, read_pairs, readings_of
from steercurve.directions.audit import audit_pairs
from steercurve.directions.estimators import Estimator, mean_difference
from steercurve.directions.nuisance import NUISANCE_OF, nuisance_directions, without
from steercurve.engine.activations import residual_norms
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.edits import Site
from steercurve.engine.engine import Engine
from steercurve.spec.sections import Nuisance, ReadRule, Spec
from steercurve.stats.gate import MIN_PAIRS, direction_gate

SHUFFLE_STREAM, ORDER_STREAM = 2, 3  # keep these random numbers apart from each other and from the random directions'
NOTABLE_COSINE = 0.5  # a quarter of the vector's squared length


@dataclass(frozen=True)
class Fitted:
    vector: SteeringVector
    info: VectorInfo
    findings: list[Finding]
    parameters: Parameters = field(default_factory=dict)
    shuffled: list[Directions] = field(default_factory=list)  # from pairs with half their labels flipped
    activations: Float32Array | None = None  # [pairs, 2, layers, H], until the method has taken what it needs


def extract_vector(
    spec: Spec,
    pairs: ItemSet[Pair],
    layers: Sequence[int],
    checkpoint: Checkpoint,
    engine: Engine,
    estimate: Estimator,
    rule: ReadRule | None,
    project_out: Sequence[Nuisance],
) -> Fitted:
    """`estimate` makes raw vectors [layers, H] of the activations. The gate speaks only for the mean difference."""
    encoder, rule = checkpoint.encoder, rule or default_rule(pairs.items[0])
    by_item = read_pairs(engine, readings_of(pairs, encoder, rule), [Site(layer) for layer in layers])
    as_read, distinct = _all_and_distinct(by_item, pairs)

    nuisances = nuisance_directions(engine, encoder, pairs.items[0], rule, layers)
    unwanted = [name for name in nuisances if NUISANCE_OF[name] in project_out]
    removed = [nuisances[name] for name in unwanted]
    activations, distinct = without(as_read, removed), without(distinct, removed)

    raw = estimate(activations)
    vector = with_provenance(dict(zip(layers, raw, strict=True)), pairs, checkpoint, rule)

    # The rest checks the vector: for nuisances that it had, for stability, and for lopsided texts.
    unprojected = unit_rows(estimate(as_read) if unwanted else raw)
    cosines = {name: (unprojected * direction).sum(axis=-1).tolist() for name, direction in nuisances.items()}
    groups = pairs if isinstance(pairs, Groups) else None
    gates = {}
    if estimate is mean_difference:
        gates = {layer: _gate(distinct[:, 0, at] - distinct[:, 1, at], spec.seed) for at, layer in enumerate(layers)}
    if groups:
        audit = audit_pairs(groups.matched(), encoder.count, groups.sizes)
    else:
        audit = audit_pairs(pairs.items, encoder.count)
    info = VectorInfo(
        source=pairs.source,
        fingerprint=vector.fingerprint,
        pairs=len(distinct),
        groups=groups.sizes if groups else None,
        gates=gates,
        audit=audit,
        nuisance_cosines={name: dict(zip(layers, values, strict=True)) for name, values in cosines.items()},
    )
    return Fitted(vector, info, _nuisance_findings(info, unwanted), activations=activations)


def _all_and_distinct(activations: Float32Array, pairs: ItemSet[Pair]) -> tuple[Float32Array, Float32Array]:
    """As pairs, with and without repeats. A repeat is no new evidence: it would agree with itself in the gate."""
    kept = distinct_pairs(pairs.items)
    if not isinstance(pairs, Groups):
        return activations, activations[kept]
    kept_positives = sum(index < pairs.positives for index in kept)
    return dealt(activations[:, 0], pairs.positives), dealt(activations[kept, 0], kept_positives)


def with_provenance(
    raw: dict[int, Float32Array], pairs: ItemSet[Pair], checkpoint: Checkpoint, rule: ReadRule | None = None
) -> SteeringVector:
    return SteeringVector.from_raw(
        raw,
        residual_norms=residual_norms(checkpoint.model, checkpoint.encoder, list(raw)),
        model=checkpoint.spec.name,
        revision=checkpoint.revision,
        blocks_path=checkpoint.model.causal_blocks_path,
        read=rule,
        text_count=len({(pair.turns, text) for pair in pairs.items for text in (pair.positive, pair.negative) if text}),
        text_hashes=frozenset(source_keys(pairs.items)),
    )


def dealt(activations: Float32Array, positives: int) -> Float32Array:
    """Two groups' activations [texts, layers, H] as independent pairs, as many as the smaller group has texts.

    The larger group is dealt out among them. Each side's mean over the pairs is exactly its group's mean.
    """
    groups = np.split(activations, [positives])
    count = min(map(len, groups))
    pairs = np.zeros((count, 2, *activations.shape[1:]), dtype=np.float32)
    if count == 0:
        return pairs
    for side, group in enumerate(groups):
        centre = group.mean(axis=0, dtype=np.float64)
        np.add.at(pairs[:, side], np.arange(len(group)) % count, (group - centre) * count / len(group))
        pairs[:, side] += centre
    return pairs


def shuffle_seeds(spec: Spec) -> list[tuple[int, ...]]:
    draws = spec.controls.shuffled if spec.controls else 0
    return [(spec.seed, SHUFFLE_STREAM, draw) for draw in range(draws)]


def half_flipped(activations: Float32Array, seed: tuple[int, ...]) -> Float32Array:
    """The pairs with exactly half their labels swapped; of an odd number, one is left out.

    Any imbalance would leave a multiple of the true difference, which normalising turns back into the true vector.
    """
    order = np.random.default_rng(seed).permutation(len(activations))
    half = len(order) // 2
    return np.concatenate([activations[order[:half]], activations[order[half : 2 * half], ::-1]])


def no_gate(reason: str) -> Finding:
    message = f"The stability gate tests a mean difference over many pairs, so it wasn't run: {reason}."
    return Finding(kind="not-measured", name="gate", message=message)


def _gate(differences: Float32Array, seed: int) -> GateInfo:
    if len(differences) >= MIN_PAIRS:
        return direction_gate(differences, seed=seed).info()
    undefined = dict.fromkeys(("split_half_cos", "null_975", "heldout_auc", "d_prime"))
    return GateInfo(pairs=len(differences), passed=False, trusted=False, **undefined)


def _nuisance_findings(info: VectorInfo, removed: Sequence[str]) -> list[Finding]:
    findings = []
    for name, cosines in info.nuisance_cosines.items():
        layer, cosine = max(cosines.items(), key=lambda entry: abs(entry[1]))
        if abs(cosine) >= NOTABLE_COSINE and name not in removed:
            message = (
                f"At block {layer} the vector has cosine {cosine:+.2f} with the model's {name} direction; "
                f"'project_out: [{NUISANCE_OF[name]}]' removes that part."
            )
            findings.append(Finding(kind="confound", name=f"{name}-direction", message=message))
    return findings
