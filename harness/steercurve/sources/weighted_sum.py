"""A weighted sum of other sources' unit directions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.items import AnswerPair
from steercurve.core.layers import Layers
from steercurve.core.manifest import Finding, VectorInfo
from steercurve.core.setting import Positions
from steercurve.core.vector import SteeringVector
from steercurve.data.heldout import Origins
from steercurve.directions.extraction import Fitted
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.engine import Engine
from steercurve.sources.source import ByContent, SourceKeys, VectorSource, no_target
from steercurve.spec.sections import Spec

CANCELLED = 1e-4  # of the weights' total: a shorter sum is rounding
MOST_PARTS = 50  # a sum reports the cosine of every two


def _keys_of_part(written: Any) -> Any:
    from steercurve.sources import keys_of_named_source  # whose list of sources holds this one

    return keys_of_named_source(written)


PartKeys = Annotated[SerializeAsAny[SourceKeys], BeforeValidator(_keys_of_part)]


class SumKeys(SourceKeys):
    named_by = ("sum",)
    title = "a 'sum'"

    sum: ByContent[list[PartKeys]] = Field(min_length=2)

    @property
    def part_count(self) -> int:
        """With the sums inside a sum written out."""
        return sum(part.part_count if isinstance(part, SumKeys) else 1 for part in self.sum)

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.part_count > MOST_PARTS:
            raise ValueError(f"'sum' has {self.part_count:,} parts, and the limit is {MOST_PARTS}; use fewer")
        return self

    def load(self, spec: Spec, needs_target: bool) -> VectorSource:
        if needs_target:
            raise no_target()
        # The sweep's description is of the whole, and its target is no part's to hold items out for.
        spec_of_parts = spec.model_copy(update={"describe": None, "target": []})
        terms = tuple(part.load(spec_of_parts, needs_target=False) for part in self.sum)
        if clamping := [term.name for term in terms if term.clamp_levels]:
            raise InputError(f"{clamping[0]} clamps its direction, which a sum can't reproduce; sweep it alone")
        if any(term.training for term in terms):
            raise InputError("a part of a sum can't be trained; train it with 'steercurve extract', and add the file")
        name = " ".join(f"{term.keys.weight:+g} × {term.name}" for term in terms)
        return SumSource(spec, self, name.removeprefix("+"), terms)


@dataclass(frozen=True)
class SumSource(VectorSource):
    terms: tuple[VectorSource, ...]

    @property
    def summary(self) -> str:
        return "a sum of unit directions"

    @property
    def fingerprint(self) -> str:
        return content_hash([term.identity for term in self.terms])

    @property
    def origins(self) -> Origins:
        return {key: row for term in self.terms for key, row in term.origins.items()}

    @property
    def parts(self) -> list[VectorSource]:
        return [part for term in self.terms for part in term.parts]

    def answered(self, answers: Mapping[str, Sequence[AnswerPair]]) -> Self:
        return replace(self, terms=tuple(term.answered(answers) for term in self.terms))

    @property
    def positions(self) -> Positions:
        names = {part.positions: part.name for part in self.parts}
        if len(names) > 1:
            listed = "; ".join(f"{name}: {positions}" for positions, name in names.items())
            raise InputError(f"vector.sum: its parts steer different positions ({listed}); add 'positions' to choose")
        return next(iter(names))

    @property
    def blocks(self) -> list[int] | None:
        placed = [(part.name, part.blocks) for part in self.parts if part.blocks]
        if not placed:
            return None
        shared = set.intersection(*(set(blocks) for _, blocks in placed))
        if not shared:
            listed = "; ".join(f"{name}: {Layers(blocks)}" for name, blocks in placed)
            raise InputError(f"vector.sum: its parts share no layer ({listed}); use vectors for the same one")
        return sorted(shared)

    def check(self, blocks: Sequence[int], checkpoint: Checkpoint) -> None:
        super().check(blocks, checkpoint)
        for term in self.terms:
            term.check(blocks, checkpoint)

    def fit(self, blocks: Sequence[int], checkpoint: Checkpoint, engine: Engine) -> Fitted:
        fitted = [term.fit(blocks, checkpoint, engine) for term in self.terms]
        vector = self._summed([part.vector for part in fitted])
        findings = [
            finding.model_copy(update={"message": f"{term.name}: {finding.message}"})
            for term, part in zip(self.terms, fitted, strict=True)
            for finding in _findings_of_part(part)
        ]
        cosines = {}
        for (first, left), (second, right) in combinations(enumerate((part.vector for part in fitted), 1), 2):
            which = f"parts {first} and {second}"
            cosines[which] = {block: float(left.directions[block] @ right.directions[block]) for block in vector.layers}
            lowest, highest = f"{min(cosines[which].values()):+.2f}", f"{max(cosines[which].values()):+.2f}"
            span = lowest if lowest == highest else f"{lowest} to {highest}"
            message = f"The cosine between {which} of the sum is {span}."
            findings.append(Finding(kind="note", name=which, message=message))
        info = VectorInfo(source=self.name, fingerprint=vector.fingerprint, part_cosines=cosines)
        return Fitted(vector, info, findings)

    def _summed(self, vectors: Sequence[SteeringVector]) -> SteeringVector:
        """Raw alpha 1 adds a length of 1."""
        weights = [term.keys.weight for term in self.terms]
        first, raw = vectors[0], {}
        for block in first.layers:
            total = np.array(weights) @ np.array([vector.directions[block] for vector in vectors])
            if not np.linalg.norm(total) > CANCELLED * sum(map(abs, weights)):
                raise InputError(
                    f"vector.sum: at layer {block} the parts cancel, which leaves no direction; change a weight"
                )
            raw[block] = total / np.linalg.norm(total)
        models = {vector.model for vector in vectors} - {None}
        return replace(
            SteeringVector.from_raw(raw, residual_norms=first.residual_norms, blocks_path=first.blocks_path),
            model=models.pop() if len(models) == 1 else None,
            text_hashes=frozenset().union(*(vector.text_hashes for vector in vectors)),
        )


def _findings_of_part(part: Fitted) -> Iterator[Finding]:
    """A sum has no gate or audit of its own."""
    yield from part.findings
    yield from (test.as_finding() for test in part.info.audit if test.flagged)
    if failed := [str(block) for block, gate in part.info.gates.items() if not gate.passed]:
        message = f"Its texts don't agree on a direction at layer {', '.join(failed)}."
        yield Finding(kind="unstable", name="part", message=message)
