"""Whatever can be found wrong with a method and its material before the weights are loaded."""

from collections.abc import Sequence

from steercurve.data.heldout import distinct_pairs
from steercurve.data.items import ItemSet, Pair
from steercurve.engine.checkpoint import Checkpoint
from steercurve.errors import InputError
from steercurve.methods.axis import axis_of
from steercurve.methods.optimising import requests_of
from steercurve.methods.prompt_pair import aligned_tokens
from steercurve.spec import MethodName, Spec
from steercurve.vectors.construction import Construction
from steercurve.vectors.formats import VectorFile
from steercurve.vectors.gate import MIN_PAIRS
from steercurve.vectors.placing import place
from steercurve.vectors.reading import readings_of

OWN_DIRECTIONS: tuple[MethodName, ...] = ("heads", "prompt-pair")
NO_SHUFFLED = {
    "pca": "flipping labels makes the true difference the first component",
    "pca-centred": "labels decide only its sign",
    "optimised": "each draw would have to be trained",
}


def check_fit(spec: Spec, construction: Construction, layers: Sequence[int], checkpoint: Checkpoint) -> None:
    name, material = axis_of(spec, construction).method, construction.material
    if spec.controls and spec.controls.shuffled:
        _check_shuffled(spec, material)
    if name in ("ablate-everywhere", "weights") and max(map(len, construction.layers(spec, checkpoint.depth))) > 1:
        raise InputError(f"layers: the method '{name}' removes one layer's direction from all blocks; nest no lists")
    has_level = material.clamp if isinstance(material, VectorFile) else not spec.vector.sentence
    if name == "clamp" and spec.method.level is None and not has_level:
        raise InputError(f"method.level: {construction.source} gives no level to clamp to; add one")
    if name in OWN_DIRECTIONS:
        _check_own_directions(name, spec, material, checkpoint)
    if isinstance(material, VectorFile):
        place(material.vector, layers, checkpoint.width, construction.source)
    elif spec.vector.estimator == "optimised":
        requests_of(material, checkpoint.encoder)
    else:
        readings_of(material, checkpoint.encoder, spec.vector.read)


def _check_shuffled(spec: Spec, material: ItemSet[Pair] | VectorFile) -> None:
    if isinstance(material, VectorFile) or len(material.items) < 2:
        raise InputError("controls.shuffled flips the labels of pairs, and needs at least 2; remove it")
    if reason := NO_SHUFFLED.get(spec.vector.estimator):
        raise InputError(f"controls.shuffled doesn't suit the direction '{spec.vector.estimator}': {reason}; remove it")


def _check_own_directions(name: str, spec: Spec, material: ItemSet[Pair] | VectorFile, checkpoint: Checkpoint) -> None:
    vector = spec.vector
    if isinstance(material, VectorFile) or vector.estimator != "mean" or vector.project_out:
        raise InputError(
            f"the method '{name}' finds its own directions; give it pairs, with no 'direction' or 'project_out'"
        )
    if name == "heads" and len(distinct_pairs(material.items)) < MIN_PAIRS:
        raise InputError(f"{material.source}: picking heads on validation pairs takes at least {MIN_PAIRS}; add pairs")
    if name == "prompt-pair":
        if len(material.items) > 1 or material.items[0].prompt or vector.read:
            raise InputError(
                "the method 'prompt-pair' takes two texts and no 'prompt' or 'read', "
                "as in vector: {positive: Love, negative: Hate}"
            )
        aligned_tokens(material.items[0], checkpoint.encoder)
