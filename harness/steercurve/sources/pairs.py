"""Vectors from texts with a behaviour and without it: pairs, a library folder's pairs, or two groups."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Literal, Self

import numpy as np

from steercurve.core.data_source import DataSource
from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.items import ContrastItem, Groups, ItemSet, Pair
from steercurve.core.manifest import Finding
from steercurve.core.vector import Float32Array, SteeringVector
from steercurve.data.groups import load_groups, load_labelled
from steercurve.data.heldout import Origins, distinct_pairs, source_keys, split_pairs
from steercurve.data.load import load_pairs
from steercurve.directions.activations import readings_of
from steercurve.directions.estimators import ESTIMATORS, Estimator, mean_difference
from steercurve.directions.extraction import ORDER_STREAM, Fitted, extract_vector, half_flipped, no_gate, shuffle_seeds
from steercurve.directions.gradient_descent import learners, requests_of
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.engine import Engine
from steercurve.sources.source import VectorSource, no_target
from steercurve.spec.library import Entry, find_entry
from steercurve.spec.sections import Spec
from steercurve.stats.gate import MIN_PAIRS

NO_SHUFFLED = {
    "pca": "flipping labels makes the true difference the first component",
    "pca-centred": "labels decide only its sign",
    "optimised": "each draw would have to be trained",
}


@dataclass(frozen=True)
class PairsSource(VectorSource):
    keys: ClassVar[tuple[str, ...]] = ("pairs",)
    has_sides = True

    texts: ItemSet[Pair]
    split_off: ItemSet[ContrastItem] | None = field(default=None, kw_only=True)

    @classmethod
    def read(cls, spec: Spec, needs_target: bool) -> Self:
        assert spec.vector.pairs is not None
        texts = _load(spec.vector.pairs, spec.folder, spec)
        if isinstance(texts, Groups):
            if needs_target:
                raise no_target(f"{texts.source} has no pair ids (columns: {{pair: NAME}}), and so")
        # `extract` splits wherever a sweep would, so that both build the same vector from one file.
        elif spec.target is None and (needs_target or texts.items[0].prompt):
            kept, held_out = split_pairs(texts)
            return cls(spec, texts.source, kept, split_off=held_out)
        return cls(spec, texts.source, texts)

    @property
    def summary(self) -> str:
        if isinstance(self.texts, Groups):
            return "{} texts against {}".format(*self.texts.sizes)
        held_out = f", with {len(self.held_out.items)} held out" if self.held_out else ""
        return f"{len(self.texts.items)} pairs{held_out}"

    @property
    def fingerprint(self) -> str:
        return content_hash(replace(self.texts, source=""), self.instructions)

    @property
    def origins(self) -> Origins:
        return source_keys(self.texts.items)

    @property
    def pairs(self) -> ItemSet[Pair] | None:
        return None if isinstance(self.texts, Groups) else self.texts

    @property
    def can_be_shuffled(self) -> bool:
        return len(self.texts.items) >= 2

    @property
    def written_examples(self) -> ItemSet[Pair] | None:
        return self.texts

    @property
    def held_out(self) -> ItemSet[ContrastItem] | None:
        return self.split_off

    def check(self, blocks: Sequence[int], checkpoint: Checkpoint) -> None:
        super().check(blocks, checkpoint)
        direction = self.spec.vector.direction
        if shuffle_seeds(self.spec) and (reason := NO_SHUFFLED.get(direction)):
            raise InputError(f"controls.shuffled doesn't suit the direction '{direction}': {reason}; remove it")
        if self.pairs is None and direction != "mean":
            raise InputError(f"the direction '{direction}' needs pairs, and {self.name} has none; remove it")
        if direction == "optimised":
            requests_of(self.texts, checkpoint.encoder)
        else:
            readings_of(self.texts, checkpoint.encoder, self.spec.vector.read)

    def fit(self, blocks: Sequence[int], checkpoint: Checkpoint, engine: Engine) -> Fitted:
        spec, direction = self.spec, self.spec.vector.direction
        if direction == "optimised":
            return self._optimised(blocks, checkpoint, engine)
        estimate = ESTIMATORS[direction]
        found = extract_vector(spec, self.texts, blocks, checkpoint, engine, estimate)
        assert found.activations is not None
        if direction != "mean":
            found.findings.append(no_gate(f"the direction is '{direction}'"))
            if len(distinct := distinct_pairs(self.texts.items)) >= MIN_PAIRS:
                found.findings.append(_reading_finding(found, found.activations[distinct], estimate, spec.seed))
        draws = (estimate(half_flipped(found.activations, seed)) for seed in shuffle_seeds(spec))
        shuffled = [SteeringVector.from_raw(dict(zip(found.vector.layers, raw, strict=True))) for raw in draws]
        return replace(found, shuffled=[vector.directions for vector in shuffled])

    def _optimised(self, blocks: Sequence[int], checkpoint: Checkpoint, engine: Engine) -> Fitted:
        spec, requests = self.spec, requests_of(self.texts, checkpoint.encoder)
        learnt = [
            learner.preference(requests, spec.vector.steps, (spec.seed, ORDER_STREAM))
            for learner in learners(checkpoint, blocks, spec.positions)
        ]
        found = extract_vector(spec, self.texts, blocks, checkpoint, engine, lambda _: np.stack(learnt))
        found.findings.append(no_gate("the vector was learnt by gradient descent, once"))
        return found


@dataclass(frozen=True)
class BehaviourSource(PairsSource):
    keys = ("behaviour",)

    entry: Entry

    @classmethod
    def read(cls, spec: Spec, needs_target: bool) -> Self:
        name = str(spec.vector.behaviour)
        entry = find_entry(name, spec.folder)
        if entry.contents.pairs is None:
            raise InputError(f"vector.behaviour: '{name}' has no pairs; 'steercurve list' shows those that do")
        return cls(spec, entry.name, _load(entry.contents.pairs, entry.folder, spec), entry)

    @property
    def behaviour(self) -> Entry:
        return self.entry

    def asking(self, want: Literal["more", "less"]) -> str | None:
        return self.entry.contents.instruction if want == "more" else self.entry.contents.opposite_instruction


class GroupsSource(PairsSource):
    keys = ("positives",)

    @classmethod
    def read(cls, spec: Spec, needs_target: bool) -> Self:
        if needs_target:
            raise no_target()
        vector = spec.vector
        assert vector.positives is not None and vector.negatives is not None
        groups = load_groups((vector.positives, vector.negatives), spec.folder, vector.prompt, vector.limit, spec.seed)
        return cls(spec, groups.source, groups)


class OnePairSource(PairsSource):
    keys = ("positive",)

    @classmethod
    def read(cls, spec: Spec, needs_target: bool) -> Self:
        if needs_target:
            raise no_target()
        name, vector = "the given pair", spec.vector
        return cls(spec, name, ItemSet(name, (Pair(0, str(vector.positive), str(vector.negative), vector.prompt),)))


def _load(data: DataSource, folder: Path, spec: Spec) -> ItemSet[Pair]:
    """Labelled rows with no pair id are two groups."""
    prompt, limit = spec.vector.prompt, spec.vector.limit
    groups = load_labelled(data, folder, prompt, limit, spec.seed)
    return groups or load_pairs(data, folder, prompt=prompt, limit=limit, seed=spec.seed)


def _reading_finding(found: Fitted, activations: Float32Array, estimate: Estimator, seed: int) -> Finding:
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
