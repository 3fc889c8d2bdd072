"""One direction for each layer of the residual stream: read from a file, estimated from pairs, or learnt."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from steercurve.core.errors import InputError
from steercurve.core.items import Groups, ItemSet, Pair
from steercurve.core.manifest import Finding, VectorInfo
from steercurve.core.vector import Directions, Float32Array, SteeringVector, place
from steercurve.data.heldout import distinct_pairs
from steercurve.directions.estimators import ESTIMATORS, Estimator, mean_difference
from steercurve.directions.extraction import Fitted, extract_vector, half_flipped, with_provenance
from steercurve.directions.optimising import Learner, requests_of
from steercurve.directions.reading import readings_of
from steercurve.directions.source import VectorSource
from steercurve.directions.summing import summed
from steercurve.engine.activations import residual_norms
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.engine import Engine
from steercurve.formats.provenance import provenance_findings
from steercurve.formats.vector_file import VectorFile
from steercurve.spec.sections import Spec
from steercurve.stats.gate import MIN_PAIRS

SHUFFLE_STREAM, ORDER_STREAM = 2, 3  # keep these random numbers apart from each other and from the random directions'
NO_SHUFFLED = {
    "pca": "flipping labels makes the true difference the first component",
    "pca-centred": "labels decide only its sign",
    "optimised": "each draw would have to be trained",
}


def check_directions(spec: Spec, source: VectorSource, layers: Sequence[int], checkpoint: Checkpoint) -> None:
    """Refuse what can be found wrong before the weights are loaded."""
    material = source.material
    if shuffle_seeds(spec) and (not isinstance(material, ItemSet) or len(material.items) < 2):
        raise InputError("controls.shuffled flips the labels of pairs, and needs at least 2; remove it")
    if shuffle_seeds(spec) and (reason := NO_SHUFFLED.get(spec.vector.estimator)):
        raise InputError(f"controls.shuffled doesn't suit the direction '{spec.vector.estimator}': {reason}; remove it")
    if isinstance(material, Groups) and spec.vector.estimator != "mean":
        raise InputError(f"the direction '{spec.vector.estimator}' needs pairs, and {source.name} has none; remove it")
    if source.instruction and not checkpoint.encoder.templated:
        raise InputError(
            f"model '{checkpoint.spec.name}' has no chat template in use, so it can't be given an instruction; "
            "name a chat model (often called Instruct), or build the vector from pairs"
        )
    if isinstance(material, tuple):
        for term in material:
            check_directions(term.spec, term.source, layers, checkpoint)
    elif isinstance(material, VectorFile):
        place(material.vector, layers, checkpoint.width, source.name)
    elif spec.vector.estimator == "optimised":
        requests_of(material, checkpoint.encoder)
    else:
        readings_of(material, checkpoint.encoder, spec.vector.read)


def find_directions(
    spec: Spec, source: VectorSource, layers: Sequence[int], checkpoint: Checkpoint, engine: Engine
) -> Fitted:
    material, name = source.material, spec.vector.estimator
    if isinstance(material, tuple):
        parts = [find_directions(term.spec, term.source, layers, checkpoint, engine) for term in material]
        return summed(source.name, material, parts)
    if isinstance(material, VectorFile):
        return _from_file(material, source.name, layers, checkpoint)
    if spec.vector.sentence:
        return _from_sentence(spec, material, layers, checkpoint)
    if name == "optimised":
        requests, seed = requests_of(material, checkpoint.encoder), (spec.seed, ORDER_STREAM)
        learners = _learners(spec, layers, checkpoint)
        learnt = [learner.preference(requests, spec.vector.steps, seed) for learner in learners]
        found = extract_vector(spec, material, layers, checkpoint, engine, lambda _: np.stack(learnt))
        found.findings.append(no_gate("the vector was learnt by gradient descent, once"))
        return found
    found = extract_vector(spec, material, layers, checkpoint, engine, ESTIMATORS[name])
    if name != "mean":
        assert found.activations is not None
        found.findings.append(no_gate(f"the direction is '{name}'"))
        if len(distinct := distinct_pairs(material.items)) >= MIN_PAIRS:
            found.findings.append(_reading(found, found.activations[distinct], ESTIMATORS[name], spec.seed))
    return found


def shuffle_seeds(spec: Spec) -> list[tuple[int, ...]]:
    return [(spec.seed, SHUFFLE_STREAM, draw) for draw in range(spec.controls.shuffled if spec.controls else 0)]


def shuffled_directions(spec: Spec, found: Fitted) -> list[Directions]:
    """From the pairs with half their labels flipped."""
    if found.activations is None:
        return []
    draws = (ESTIMATORS[spec.vector.estimator](half_flipped(found.activations, seed)) for seed in shuffle_seeds(spec))
    return [SteeringVector.from_raw(dict(zip(found.vector.layers, raw, strict=True))).directions for raw in draws]


def no_gate(reason: str) -> Finding:
    message = f"The stability gate tests a mean difference over many pairs, so it wasn't run: {reason}."
    return Finding(kind="not-measured", name="gate", message=message)


def _reading(found: Fitted, activations: Float32Array, estimate: Estimator, seed: int) -> Finding:
    """How well a direction reads pairs that it wasn't fitted to, and how near it is to the mean difference."""
    halves = np.array_split(np.random.default_rng([seed, ORDER_STREAM]).permutation(activations), 2)
    leads = [((held[:, 0] - held[:, 1]) * estimate(fitted)).sum(-1) for fitted, held in (halves, halves[::-1])]
    shares = (np.concatenate(leads) > 0).mean(axis=0)
    parts = [
        f"{share:.0%} at block {layer} (cosine {unit @ mean / np.linalg.norm(mean):+.2f} with the mean difference)"
        for (layer, unit), share, mean in zip(
            found.vector.directions.items(), shares, mean_difference(activations), strict=True
        )
    ]
    message = f"Fitted to half of the pairs, the direction orders this share of the others rightly: {', '.join(parts)}."
    return Finding(kind="note", name="reading", message=message)


def _learners(spec: Spec, layers: Sequence[int], checkpoint: Checkpoint) -> list[Learner]:
    norms = residual_norms(checkpoint.model, checkpoint.encoder, layers)
    return [Learner(checkpoint.model, layer, spec.positions, norms[layer]) for layer in layers]


def _from_sentence(spec: Spec, sentence: ItemSet[Pair], layers: Sequence[int], checkpoint: Checkpoint) -> Fitted:
    [request] = requests_of(sentence, checkpoint.encoder)
    raw, findings = {}, [no_gate("the vector was learnt from one sentence")]
    for learner in _learners(spec, layers, checkpoint):
        raw[learner.layer], learnt = learner.sentence(request, spec.vector.steps)
        if not learnt:
            message = (
                f"At block {learner.layer} the vector doesn't yet make the model say the sentence for sure. "
                "Raise vector.steps, or use an earlier layer or a shorter sentence."
            )
            findings.append(Finding(kind="not-learnt", name=f"block {learner.layer}", message=message))
    vector = with_provenance(raw, sentence, checkpoint)
    return Fitted(vector, VectorInfo(source=sentence.source, fingerprint=vector.fingerprint), findings)


def _from_file(file: VectorFile, source: str, layers: Sequence[int], checkpoint: Checkpoint) -> Fitted:
    model = checkpoint.model
    norms = residual_norms(model, checkpoint.encoder, layers)
    vector = replace(
        place(file.vector, layers, model.width, source), residual_norms=norms, blocks_path=model.causal_blocks_path
    )
    findings = provenance_findings(file, checkpoint.spec.name, checkpoint.revision, checkpoint.config.model_type)
    if not vector.text_hashes:
        message = "The vector file doesn't record the texts it was built from, so the items can't be shown to be new."
        findings.append(Finding(kind="not-measured", name="held-out", message=message))
    return Fitted(vector, VectorInfo(source=source, fingerprint=vector.fingerprint), findings)
