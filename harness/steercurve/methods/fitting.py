"""From a spec and a loaded model to a way to steer it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from steercurve.data.heldout import distinct_pairs
from steercurve.data.items import ItemSet, Pair
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.edits import Site
from steercurve.engine.engine import Engine
from steercurve.manifest import Finding, VectorInfo
from steercurve.methods.addition import Addition
from steercurve.methods.anatomy import Anatomy
from steercurve.methods.axis import Axis, axis_of
from steercurve.methods.directions import ORDER_STREAM, find_directions, no_gate
from steercurve.methods.heads import HeadShifts, head_directions
from steercurve.methods.method import Method
from steercurve.methods.projection import Projection
from steercurve.methods.prompt_pair import PromptPair
from steercurve.spec import Spec
from steercurve.vectors.audit import audit_pairs
from steercurve.vectors.construction import Construction
from steercurve.vectors.estimators import ESTIMATORS
from steercurve.vectors.extraction import Extraction, half_flipped, with_provenance
from steercurve.vectors.placing import Layers
from steercurve.vectors.reading import default_rule, read_pairs, readings_of
from steercurve.vectors.vector import Float32Array, SteeringVector

SHUFFLE_STREAM = 2  # keeps these random numbers apart from the random directions'


@dataclass(frozen=True)
class Fitted:
    method: Method
    vector: SteeringVector
    info: VectorInfo
    findings: list[Finding]
    shuffled: list[Method] = field(default_factory=list)  # along directions from pairs with half their labels flipped


def fit(
    spec: Spec, construction: Construction, layers: Sequence[int], checkpoint: Checkpoint, engine: Engine
) -> Fitted:
    axis, material = axis_of(spec, construction), construction.material
    if axis.method == "heads" and isinstance(material, ItemSet):
        return _fit_heads(spec, material, construction.layers(spec, checkpoint.depth), checkpoint, engine)
    if axis.method == "prompt-pair" and isinstance(material, ItemSet):
        return _fit_prompt_pair(material, layers, checkpoint, engine)
    found = find_directions(spec, construction, layers, checkpoint, engine)
    vector = found.vector
    method: Addition | Projection
    if axis.method == "add":
        method = Addition.of(vector, spec.alpha_unit or "residual", vector.residual_norms)
    else:
        method = Projection(vector.directions, vector.directions, _levels(spec, axis, found, checkpoint))
    shuffled: list[Method] = []
    for seed in _shuffle_seeds(spec):
        assert found.activations is not None
        raw = ESTIMATORS[spec.vector.estimator](half_flipped(found.activations, seed))
        directions = SteeringVector.from_raw(dict(zip(layers, raw, strict=True))).directions
        shuffled.append(replace(method, directions=directions))
    return Fitted(method, vector, found.info, found.findings, shuffled)


def _shuffle_seeds(spec: Spec) -> list[tuple[int, ...]]:
    return [(spec.seed, SHUFFLE_STREAM, draw) for draw in range(spec.controls.shuffled if spec.controls else 0)]


def _levels(spec: Spec, axis: Axis, found: Extraction, checkpoint: Checkpoint) -> dict[int, dict[Site, float]]:
    """Where each layer's direction is pulled, and to what."""
    anatomy, directions = Anatomy(checkpoint.model), found.vector.directions
    if axis.method == "weights":  # an edit of a weight leaves its bias as it is
        biases = {site: anatomy.output_of(site) for site in anatomy.projections()}
        return {layer: {site: float(unit @ biases[site]) for site in biases} for layer, unit in directions.items()}
    if axis.method == "ablate-everywhere":
        # Taking a fraction from the stream at every block would compound, so it is taken from each write, once.
        writers = [site for block in range(len(checkpoint.model.blocks)) for site in anatomy.writers(block)]
        return {layer: dict.fromkeys([Site(0, side="input"), *writers], 0.0) for layer in directions}
    if axis.method == "ablate" or spec.method.level is not None:
        return {layer: {Site(layer): spec.method.level or 0.0} for layer in directions}
    if found.activations is None:
        return {layer: {Site(layer): level} for layer, level in found.vector.raw_norms.items()}
    typical = found.activations[:, 0 if axis.want == "more" else 1].mean(axis=0)  # [layers, H]
    return {layer: {Site(layer): float(unit @ typical[at])} for at, (layer, unit) in enumerate(directions.items())}


def _fit_heads(
    spec: Spec, pairs: ItemSet[Pair], groups: list[Layers], checkpoint: Checkpoint, engine: Engine
) -> Fitted:
    anatomy, encoder = Anatomy(checkpoint.model), checkpoint.encoder
    sites = {block: replace(anatomy.attention_output(block), side="input") for group in groups for block in group}
    # A repeated pair would be validated on itself.
    distinct = ItemSet(pairs.source, tuple(pairs.items[index] for index in distinct_pairs(pairs.items)))
    rule = spec.vector.read or default_rule(pairs.items[0])
    read = read_pairs(engine, readings_of(distinct, encoder, rule), list(sites.values()))
    activations = {
        block: read[:, :, at].reshape(len(read), 2, anatomy.head_count(site), -1)
        for at, (block, site) in enumerate(sites.items())
    }
    method = HeadShifts.of(sites, activations, spec.method.top, (spec.seed, ORDER_STREAM))
    shuffled: list[Method] = [
        replace(method, directions=head_directions({at: half_flipped(one, seed) for at, one in activations.items()}))
        for seed in _shuffle_seeds(spec)
    ]
    written: dict[int, Float32Array] = {}
    findings = [no_gate("heads are picked on validation pairs instead")]
    for group in groups:
        for block, offset in method.offsets(group).items():
            written.setdefault(block, anatomy.output_of(sites[block], offset) - anatomy.output_of(sites[block]))
        heads = ", ".join(f"{at}.{head} ({method.accuracies[at, head]:.0%})" for at, head in method.chosen(group))
        message = f"The shifted heads, as block.head with their validation accuracy: {heads}."
        findings.append(Finding(kind="note", name="heads", message=message))
    vector, audit = with_provenance(written, pairs, checkpoint, rule), audit_pairs(pairs.items, encoder.count)
    info = VectorInfo(source=pairs.source, fingerprint=vector.fingerprint, pairs=len(pairs.items), audit=audit)
    return Fitted(method, vector, info, findings, shuffled)


def _fit_prompt_pair(pairs: ItemSet[Pair], layers: Sequence[int], checkpoint: Checkpoint, engine: Engine) -> Fitted:
    method = PromptPair.of(pairs.items[0], layers, checkpoint.encoder, engine)
    means = {layer: rows[rows.any(axis=-1)].mean(axis=0) for layer, rows in method.differences.items()}
    vector = with_provenance(means, pairs, checkpoint)
    info = VectorInfo(source=pairs.source, fingerprint=vector.fingerprint)
    return Fitted(method, vector, info, [no_gate("this method uses one pair")])
