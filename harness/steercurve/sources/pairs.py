"""Vectors from texts with a behaviour and without it: pairs, a library folder's pairs, or two groups."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from steercurve.core.data_source import DataSource
from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.items import ContrastItem, Groups, ItemSet, Pair
from steercurve.core.manifest import Finding
from steercurve.core.schema import Count, Text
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
from steercurve.sources.source import ByContent, SourceKeys, VectorSource, no_target
from steercurve.sources.trained import TrainedSource
from steercurve.spec.library import Entry, find_entry
from steercurve.spec.sections import Nuisance, ReadRule, Spec, Steps
from steercurve.stats.gate import MIN_PAIRS

NO_SHUFFLED = {
    "pca": "flipping labels makes the true difference the first component",
    "pca-centred": "labels decide only its sign",
    "optimised": "each draw would have to be trained",
    "trained": "each draw would have to be trained",
}


class DirectionKeys(SourceKeys):
    """How a direction is found in pairs, wherever they come from."""

    read: ReadRule | None = None
    project_out: list[Nuisance] = Field(default_factory=list)
    direction: Literal["mean", "pca", "pca-centred", "probe", "optimised", "trained"] = "mean"
    steps: Steps | None = None

    @model_validator(mode="after")
    def _check_direction(self) -> Self:
        needless = ("read", "project_out") if self.direction in ("optimised", "trained") else ("steps",)
        for key in needless:
            if getattr(self, key):
                raise ValueError(f"'{key}' doesn't apply to the direction '{self.direction}'; remove it")
        return self

    @abstractmethod
    def load_texts(self, spec: Spec, needs_target: bool) -> "PairsSource":
        """As `load`, whatever is to be done with the texts."""

    def load(self, spec: Spec, needs_target: bool) -> VectorSource:
        source = self.load_texts(spec, needs_target)
        return TrainedSource(spec, self, source.name, source) if self.direction == "trained" else source


class OwnTextKeys(DirectionKeys):
    """For texts that people wrote."""

    prompt: ByContent[str | None] = None
    limit: ByContent[Count | None] = None

    def texts_in(self, data: DataSource, folder: Path, seed: int) -> ItemSet[Pair]:
        """Labelled rows with no pair id are two groups."""
        groups = load_labelled(data, folder, self.prompt, self.limit, seed)
        return groups or load_pairs(data, folder, prompt=self.prompt, limit=self.limit, seed=seed)


class PairsKeys(OwnTextKeys):
    named_by = ("pairs",)
    title = "pairs"

    pairs: ByContent[DataSource]

    def load_texts(self, spec: Spec, needs_target: bool) -> "PairsSource":
        texts = self.texts_in(self.pairs, spec.folder, spec.seed)
        if isinstance(texts, Groups):
            if needs_target:
                raise no_target(f"{texts.source} has no pair ids (columns: {{pair: NAME}}), and so")
            return PairsSource(spec, self, texts.source, texts)
        # With no target, some pairs are held out to be one. `extract` does so too, and so builds a sweep's vector.
        holds_out = spec.target is None and (needs_target or texts.items[0].prompt)
        if holds_out:
            kept, held_out = split_pairs(texts)
            return PairsSource(spec, self, texts.source, kept, split_off=held_out)
        return PairsSource(spec, self, texts.source, texts)


class BehaviourKeys(OwnTextKeys):
    named_by = ("behaviour",)
    title = "a library folder"

    behaviour: ByContent[str]

    @classmethod
    def is_named_by(cls, given: Mapping[str, Any]) -> bool:
        return "behaviour" in given and not names_trait_file(given)

    def load_texts(self, spec: Spec, needs_target: bool) -> "PairsSource":
        entry = find_entry(self.behaviour, spec.folder)
        if entry.contents.pairs is None:
            raise InputError(
                f"vector.behaviour: '{self.behaviour}' has no pairs; 'steercurve list' shows those that do"
            )
        texts = self.texts_in(entry.contents.pairs, entry.folder, spec.seed)
        return BehaviourSource(spec, self, entry.name, texts, entry)


def names_trait_file(given: Mapping[str, Any]) -> bool:
    """Whether `behaviour` names a persona-vectors trait file, and not a library folder."""
    return str(given.get("behaviour")).lower().endswith(".json")


class GroupsKeys(OwnTextKeys):
    named_by = ("positives", "negatives")
    title = "two groups of texts"

    positives: ByContent[DataSource]
    negatives: ByContent[DataSource]

    def load_texts(self, spec: Spec, needs_target: bool) -> "PairsSource":
        if needs_target:
            raise no_target()
        groups = load_groups((self.positives, self.negatives), spec.folder, self.prompt, self.limit, spec.seed)
        return PairsSource(spec, self, groups.source, groups)


class OnePairKeys(OwnTextKeys):
    named_by = ("positive", "negative")
    title = "a single pair"

    positive: ByContent[Text]
    negative: ByContent[Text]

    def load_texts(self, spec: Spec, needs_target: bool) -> "PairsSource":
        if needs_target:
            raise no_target()
        name = "the given pair"
        return PairsSource(spec, self, name, ItemSet(name, (Pair(0, self.positive, self.negative, self.prompt),)))


@dataclass(frozen=True)
class PairsSource(VectorSource):
    has_sides = True

    keys: DirectionKeys
    texts: ItemSet[Pair]
    split_off: ItemSet[ContrastItem] | None = field(default=None, kw_only=True)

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
        """None where the keys ask for a direction that such a method would ignore."""
        if isinstance(self.texts, Groups) or self.keys.direction != "mean" or self.keys.project_out:
            return None
        return self.texts

    @property
    def read_rule(self) -> ReadRule | None:
        return self.keys.read

    @property
    def can_be_shuffled(self) -> bool:
        pairs = min(self.texts.sizes) if isinstance(self.texts, Groups) else len(self.texts.items)
        return pairs >= 2

    @property
    def written_examples(self) -> ItemSet[Pair] | None:
        return self.texts

    @property
    def held_out(self) -> ItemSet[ContrastItem] | None:
        return self.split_off

    def check(self, blocks: Sequence[int], checkpoint: Checkpoint) -> None:
        super().check(blocks, checkpoint)
        direction = self.keys.direction
        if shuffle_seeds(self.spec) and (reason := NO_SHUFFLED.get(direction)):
            raise InputError(f"controls.shuffled doesn't suit the direction '{direction}': {reason}; remove it")
        if isinstance(self.texts, Groups) and direction != "mean":
            raise InputError(f"the direction '{direction}' needs pairs, and {self.name} has none; remove it")
        if direction in ("optimised", "trained"):
            requests_of(self.texts, checkpoint.encoder)
        else:
            readings_of(self.texts, checkpoint.encoder, self.keys.read)

    def fit(self, blocks: Sequence[int], checkpoint: Checkpoint, engine: Engine) -> Fitted:
        spec, direction = self.spec, self.keys.direction
        if direction == "optimised":
            return self._optimised(blocks, checkpoint, engine)
        estimate = ESTIMATORS[direction]
        found = self._extract(blocks, checkpoint, engine, estimate)
        assert found.activations is not None
        if direction != "mean":
            found.findings.append(no_gate(f"the direction is '{direction}'"))
            if len(distinct := distinct_pairs(self.texts.items)) >= MIN_PAIRS:
                found.findings.append(_reading_finding(found, found.activations[distinct], estimate, spec.seed))
        draws = (estimate(half_flipped(found.activations, seed)) for seed in shuffle_seeds(spec))
        shuffled = [SteeringVector.from_raw(dict(zip(found.vector.layers, raw, strict=True))) for raw in draws]
        return replace(found, shuffled=[vector.directions for vector in shuffled])

    def _extract(self, blocks: Sequence[int], checkpoint: Checkpoint, engine: Engine, estimate: Estimator) -> Fitted:
        rule, project_out = self.keys.read, self.keys.project_out
        return extract_vector(self.spec, self.texts, blocks, checkpoint, engine, estimate, rule, project_out)

    def _optimised(self, blocks: Sequence[int], checkpoint: Checkpoint, engine: Engine) -> Fitted:
        spec, requests = self.spec, requests_of(self.texts, checkpoint.encoder)
        learnt = [
            learner.preference(requests, self.keys.steps, (spec.seed, ORDER_STREAM))
            for learner in learners(checkpoint, engine, blocks, spec.positions)
        ]
        found = self._extract(blocks, checkpoint, engine, lambda _: np.stack(learnt))
        found.findings.append(no_gate("the vector was learnt by gradient descent, once"))
        return found


@dataclass(frozen=True)
class BehaviourSource(PairsSource):
    entry: Entry

    @property
    def behaviour(self) -> Entry:
        return self.entry

    def asking(self, want: Literal["more", "less"]) -> str | None:
        return self.entry.contents.instruction if want == "more" else self.entry.contents.opposite_instruction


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
