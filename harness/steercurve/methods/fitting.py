"""From a spec and a loaded model to a way to steer it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from steercurve.data.items import ItemSet, Pair
from steercurve.engine.activations import residual_norms
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.engine import Engine
from steercurve.errors import InputError
from steercurve.manifest import Finding, VectorInfo
from steercurve.methods.addition import Addition
from steercurve.methods.method import Method
from steercurve.spec import DEFAULT_ALPHAS, Positions, Spec
from steercurve.vectors.construction import Construction
from steercurve.vectors.extraction import extract_vector, half_flipped, mean_difference
from steercurve.vectors.formats import VectorFile, provenance_findings
from steercurve.vectors.placing import place
from steercurve.vectors.reading import readings_of
from steercurve.vectors.vector import SteeringVector

SHUFFLE_STREAM = 2  # keeps these random numbers apart from the random directions'


@dataclass(frozen=True)
class Axis:
    """What a method sweeps over."""

    method: str
    alphas: list[float]  # ascending, with 0
    unit: str
    positions: Positions


@dataclass(frozen=True)
class Fitted:
    method: Method
    vector: SteeringVector
    info: VectorInfo
    findings: list[Finding]
    shuffled: list[Method] = field(default_factory=list)  # fitted to pairs with half their labels flipped


def axis_of(spec: Spec) -> Axis:
    alphas = sorted({0.0, *(spec.alphas or DEFAULT_ALPHAS)})
    return Axis("add", alphas, spec.alpha_unit or "residual", spec.positions)


def check_fit(spec: Spec, construction: Construction, layers: Sequence[int], checkpoint: Checkpoint) -> None:
    """Whatever can be found wrong before the weights are loaded."""
    material, wants_shuffled = construction.material, spec.controls is not None and spec.controls.shuffled > 0
    if wants_shuffled and (isinstance(material, VectorFile) or len(material.items) < 2):
        raise InputError("controls.shuffled flips the labels of pairs, and needs at least 2; remove it")
    if isinstance(material, ItemSet):
        readings_of(material, checkpoint.encoder, spec.vector.read)
    elif material.clamp:
        raise InputError(f"{construction.source} clamps its direction, which a sweep of additions can't reproduce")
    else:
        place(material.vector, layers, checkpoint.width, construction.source)


def fit(
    spec: Spec, construction: Construction, layers: Sequence[int], checkpoint: Checkpoint, engine: Engine
) -> Fitted:
    if isinstance(construction.material, VectorFile):
        return _from_file(spec, construction.material, construction.source, layers, checkpoint)
    return _from_pairs(spec, construction.material, layers, checkpoint, engine)


def _from_pairs(
    spec: Spec, pairs: ItemSet[Pair], layers: Sequence[int], checkpoint: Checkpoint, engine: Engine
) -> Fitted:
    found = extract_vector(spec, pairs, layers, checkpoint, engine)
    method = Addition.of(found.vector, spec.alpha_unit or "residual", found.vector.residual_norms)
    shuffled: list[Method] = []
    for draw in range(spec.controls.shuffled if spec.controls else 0):
        means = mean_difference(half_flipped(found.activations, (spec.seed, SHUFFLE_STREAM, draw)))
        directions = SteeringVector.from_raw(dict(zip(layers, means, strict=True))).directions
        shuffled.append(replace(method, directions=directions))
    return Fitted(method, found.vector, found.info, found.findings, shuffled)


def _from_file(spec: Spec, file: VectorFile, source: str, layers: Sequence[int], checkpoint: Checkpoint) -> Fitted:
    model = checkpoint.model
    norms = residual_norms(model, checkpoint.encoder, layers)
    vector = replace(
        place(file.vector, layers, model.width, source), residual_norms=norms, blocks_path=model.blocks_path
    )
    findings = provenance_findings(file, checkpoint.spec.name, checkpoint.revision, checkpoint.config.model_type)
    if not vector.text_hashes:
        message = "The vector file doesn't record the texts it was built from, so the items can't be shown to be new."
        findings.append(Finding(kind="not-measured", name="held-out", message=message))
    info = VectorInfo(source=source, fingerprint=vector.fingerprint)
    return Fitted(Addition.of(vector, spec.alpha_unit or "residual", norms), vector, info, findings)
