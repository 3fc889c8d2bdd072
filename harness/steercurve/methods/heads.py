"""Shifting the attention heads that best tell the pairs apart (inference-time intervention, Li et al. 2023)."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean

import numpy as np

from steercurve.core.errors import InputError
from steercurve.core.items import ItemSet
from steercurve.core.layers import Layers
from steercurve.core.manifest import Finding, VectorInfo
from steercurve.core.schema import Count
from steercurve.core.vector import Directions, Float32Array, Parameters, unit_rows
from steercurve.data.heldout import distinct_pairs
from steercurve.directions.activations import default_rule, read_pairs, readings_of
from steercurve.directions.audit import audit_pairs
from steercurve.directions.estimators import logistic_probe, mean_difference
from steercurve.directions.extraction import ORDER_STREAM, Fitted, half_flipped, no_gate, shuffle_seeds, with_provenance
from steercurve.engine.anatomy import Anatomy
from steercurve.engine.edits import ActivationEdit, Shift, Site
from steercurve.engine.engine import Engine
from steercurve.methods.method import Method, Recipe, Steering
from steercurve.stats.gate import MIN_PAIRS

VALIDATION_SHARE = 0.25
HeadActivations = Mapping[int, Float32Array]  # block -> [pairs, 2, heads, head size]


class HeadShifts(Method):
    name = "heads"
    unit = "standard deviation"
    alphas = (-16.0, -8.0, -4.0, -2.0, -1.0, 1.0, 2.0, 4.0, 8.0, 16.0)
    has_one_direction = False
    spans_model = True

    top: Count = 16

    def edits(self, steering: Steering, block: int, layers: Layers, alpha: float) -> list[ActivationEdit]:
        offset = self._offsets(steering, layers).get(block)
        return [] if offset is None else [Shift(_head_outputs(steering.anatomy, block), alpha * offset)]

    def push(self, steering: Steering, layers: Layers, alpha: float) -> float:
        return alpha * fmean(float(np.linalg.norm(offset)) for offset in self._offsets(steering, layers).values())

    def check(self, recipe: Recipe) -> None:
        pairs = recipe.pairs
        if len(distinct_pairs(pairs.items)) < MIN_PAIRS:
            raise InputError(f"{pairs.source}: picking heads on validation pairs takes at least {MIN_PAIRS}; add pairs")
        super().check(recipe)

    def fit(self, recipe: Recipe, engine: Engine) -> Fitted:
        spec, checkpoint = recipe.spec, recipe.checkpoint
        pairs, anatomy = recipe.pairs, Anatomy(checkpoint.model)
        sites = {block: _head_outputs(anatomy, block) for block in recipe.blocks}
        # A repeated pair would be validated on itself.
        distinct = ItemSet(pairs.source, tuple(pairs.items[index] for index in distinct_pairs(pairs.items)))
        rule = recipe.source.read_rule or default_rule(pairs.items[0])
        read = read_pairs(engine, readings_of(distinct, checkpoint.encoder, rule), list(sites.values()))
        activations = {
            block: read[:, :, at].reshape(len(read), 2, anatomy.head_count(site), -1)
            for at, (block, site) in enumerate(sites.items())
        }
        parameters = probe_heads(activations, (spec.seed, ORDER_STREAM))
        written: Directions = {}
        findings = [no_gate("heads are picked on validation pairs instead")]
        for group in recipe.grid:
            chosen = self.chosen(parameters["validations"], group)
            for block, offset in _offsets(chosen, parameters["directions"], parameters["deviations"]).items():
                written.setdefault(block, anatomy.output_of(sites[block], offset) - anatomy.output_of(sites[block]))
            heads = ", ".join(f"{at}.{head} ({parameters['validations'][at][head, 0]:.0%})" for at, head in chosen)
            message = f"The shifted heads, as block.head with their validation accuracy: {heads}."
            findings.append(Finding(kind="note", name="heads", message=message))
        vector = with_provenance(written, pairs, checkpoint, rule)
        audit = audit_pairs(pairs.items, checkpoint.encoder.count)
        info = VectorInfo(source=pairs.source, fingerprint=vector.fingerprint, pairs=len(pairs.items), audit=audit)
        shuffled = [
            _directions({block: half_flipped(heads, seed) for block, heads in activations.items()})
            for seed in shuffle_seeds(spec)
        ]
        return Fitted(vector, info, findings, parameters, shuffled)

    def chosen(self, validations: Mapping[int, Float32Array], layers: Layers) -> list[tuple[int, int]]:
        """The best (block, head) among blocks that are steered together."""
        scores = {(block, head): tuple(row) for block in layers for head, row in enumerate(validations[block])}
        if len(scores) < self.top:
            raise InputError(
                f"method.top: {self.top} heads are asked for, and layers {list(layers)} have {len(scores)}; "
                "ask for fewer, or steer more blocks together"
            )
        return sorted(scores, key=scores.__getitem__, reverse=True)[: self.top]

    def _offsets(self, steering: Steering, layers: Layers) -> Directions:
        chosen = self.chosen(steering.parameter("validations"), layers)
        return _offsets(chosen, steering.directions, steering.parameter("deviations"))


def probe_heads(activations: HeadActivations, seed: tuple[int, ...]) -> Parameters:
    """For each head its direction, the deviation of all texts along that, and how well a probe of it validates."""
    directions = _directions(activations)
    order = np.random.default_rng(seed).permutation(len(next(iter(activations.values()))))
    validation, training = np.split(order, [max(1, round(VALIDATION_SHARE * len(order)))])
    return {
        "directions": directions,
        "deviations": {block: (pairs * directions[block]).sum(-1).std((0, 1)) for block, pairs in activations.items()},
        "validations": {
            block: np.array([_validate(head[training], head[validation]) for head in np.moveaxis(pairs, 2, 0)])
            for block, pairs in activations.items()
        },
    }


def _head_outputs(anatomy: Anatomy, block: int) -> Site:
    return replace(anatomy.attention_output(block), side="input")


def _directions(activations: HeadActivations) -> Directions:
    return {block: unit_rows(mean_difference(pairs)) for block, pairs in activations.items()}


def _offsets(chosen: list[tuple[int, int]], units: Directions, deviations: Mapping[int, Float32Array]) -> Directions:
    """What alpha 1 adds to the heads' outputs, side by side, in each block that has a chosen one."""
    offsets: Directions = {}
    for block, head in sorted(chosen):
        offsets.setdefault(block, np.zeros_like(units[block]))[head] = deviations[block][head] * units[block][head]
    return {block: offset.ravel() for block, offset in offsets.items()}


def _validate(training: Float32Array, validation: Float32Array) -> tuple[float, float]:
    """A probe's accuracy and, since few pairs leave many heads tied on that, its mean log-likelihood."""
    weights, bias = logistic_probe(training)
    margins = (validation @ weights + bias) * [1, -1]
    return float(np.mean(margins > 0)), -float(np.logaddexp(0, -margins).mean())
