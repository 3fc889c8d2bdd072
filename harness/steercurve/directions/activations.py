"""Where in a pair's texts the activations are read."""

from collections.abc import Sequence

from steercurve.core.errors import InputError
from steercurve.core.items import ItemSet, Pair
from steercurve.core.prompt import Turn
from steercurve.core.vector import Float32Array
from steercurve.engine.activations import Reading
from steercurve.engine.edits import Site
from steercurve.engine.engine import Engine
from steercurve.engine.text import Encoder
from steercurve.spec.sections import ReadRule


def default_rule(pair: Pair) -> ReadRule:
    return "last" if pair.prompt is None else "mean"


def readings_of(pairs: ItemSet[Pair], encoder: Encoder, rule: ReadRule | None) -> list[Reading]:
    """Each pair's positive text and then its negative one."""
    readings = []
    for pair in pairs.items:
        for tokens, own in _sides(pair, encoder):
            encoder.check_fits(len(tokens), f"{pairs.source} row {pair.row} (counted from 0)")
            readings.append((tokens, own if (rule or default_rule(pair)) == "mean" else 1))
    return readings


def read_pairs(engine: Engine, readings: Sequence[Reading], sites: Sequence[Site]) -> Float32Array:
    """Activations [pairs, 2, sites, width], the positive side first."""
    activations = engine.read(readings, sites)
    if not (abs(activations) < float("inf")).all():
        raise InputError("the model's activations on the pairs overflow; set model.dtype to bfloat16 or float32")
    return activations.reshape(-1, 2, *activations.shape[1:])


def _sides(pair: Pair, encoder: Encoder) -> list[Reading]:
    if pair.prompt is not None:
        request = encoder.score(pair.turns, (pair.positive, pair.negative), encoder.templated)
        return [(request.context + answer, len(answer)) for answer in request.continuations]
    sides = (*pair.earlier, Turn("user", pair.positive)), (*pair.negative_earlier, Turn("user", pair.negative))
    texts = [
        encoder.context(side if pair.are_prompts else side[-1:], pair.are_prompts and encoder.templated)
        for side in sides
    ]
    # A mean leaves out the first position, an attention sink whose huge norm would turn length into direction.
    return [(tokens, max(1, len(tokens) - 1)) for tokens in texts]
