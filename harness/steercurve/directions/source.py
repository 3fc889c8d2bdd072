"""What a sweep's vector is made from, read and checked without a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from steercurve.core.errors import InputError
from steercurve.core.files import typed_path
from steercurve.core.hashing import content_hash
from steercurve.core.items import AnswerPair, ContrastItem, Groups, ItemSet, Pair
from steercurve.core.layers import Layers, layer_groups
from steercurve.core.setting import Positions
from steercurve.core.vector import BareVector, SteeringVector, as_vector
from steercurve.data.groups import load_groups, load_labelled
from steercurve.data.heldout import Origins, source_keys, split_pairs, text_key
from steercurve.data.load import load_pairs
from steercurve.directions.instruction import Instruction
from steercurve.formats.autoencoder import HUB, read_feature
from steercurve.formats.containers import NAME_A_FEATURE
from steercurve.formats.read import read_vector
from steercurve.formats.vector_file import VectorFile
from steercurve.spec.library import Entry, find_entry
from steercurve.spec.sections import Spec

SEARCHED_LAYERS = 8


@dataclass(frozen=True)
class Term:
    """One part of a sum, with the sweep's spec as it would be for that part alone."""

    weight: float
    spec: Spec
    source: "VectorSource"


@dataclass(frozen=True)
class VectorSource:
    name: str
    material: ItemSet[Pair] | VectorFile | tuple[Term, ...]
    behaviour: Entry | None = None
    held_out: ItemSet[ContrastItem] | None = None  # split off the pairs, where the spec has no target
    instruction: Instruction | None = None

    @classmethod
    def of(cls, spec: Spec, needs_target: bool = True) -> Self:
        vector, needs_target = spec.vector, needs_target and spec.describe is None and spec.target is None
        if vector.instruction or vector.is_trait:
            instruction = Instruction.of(vector, spec.folder, spec.describe)
            return cls(instruction.name, instruction.pairs("vector"), instruction=instruction)
        if vector.behaviour is None and vector.pairs is None:
            if needs_target:
                raise _needs_target("a finished vector" if vector.is_finished else "this vector")
            return cls._without_held_out(spec)
        behaviour = None if vector.behaviour is None else find_entry(vector.behaviour, spec.folder)
        data, folder = (behaviour.contents.pairs, behaviour.folder) if behaviour else (vector.pairs, spec.folder)
        if data is None:
            raise InputError(
                f"vector.behaviour: '{vector.behaviour}' has no pairs; 'steercurve list' shows those that do"
            )
        groups = load_labelled(data, folder, vector.prompt, vector.limit, spec.seed)
        pairs = groups or load_pairs(data, folder, prompt=vector.prompt, limit=vector.limit, seed=spec.seed)
        if behaviour is not None:
            return cls(behaviour.name, pairs, behaviour)
        if groups and needs_target:
            raise _needs_target(f"{groups.source} has no pair ids (columns: {{pair: NAME}}), and so")
        # `extract` splits wherever a sweep would, so that both build the same vector from one file.
        if spec.target is None and not groups and (needs_target or pairs.items[0].prompt):
            kept, held_out = split_pairs(pairs)
            return cls(pairs.source, kept, held_out=held_out)
        return cls(pairs.source, pairs)

    @classmethod
    def _without_held_out(cls, spec: Spec) -> Self:
        vector = spec.vector
        if vector.sum:
            # The sweep's description is of the whole, and its target is no part's to hold items out for.
            specs = [spec.model_copy(update={"vector": part, "describe": None, "target": []}) for part in vector.sum]
            terms = tuple(Term(part.weight, own, cls.of(own)) for part, own in zip(vector.sum, specs, strict=True))
            if clamping := [term.source.name for term in terms if term.source.file and term.source.file.clamp]:
                raise InputError(f"{clamping[0]} clamps its direction, which a sum can't reproduce; sweep it alone")
            name = " ".join(f"{term.weight:+g} × {term.source.name}" for term in terms)
            return cls(name.removeprefix("+"), terms)
        if vector.positives and vector.negatives:
            sides = (vector.positives, vector.negatives)
            groups = load_groups(sides, spec.folder, vector.prompt, vector.limit, spec.seed)
            return cls(groups.source, groups)
        if text := vector.positive or vector.sentence:
            source = "the given sentence" if vector.sentence else "the given pair"
            return cls(source, ItemSet(source, (Pair(0, text, vector.negative or "", vector.prompt),)))
        if vector.file is None:
            given = as_vector(vector.given)
            positions = given.positions if isinstance(given, SteeringVector) else "all"
            return cls("the given vector", VectorFile(given, "tensor", "from Python", positions=positions))
        if vector.feature is not None:
            feature = read_feature(str(vector.file), vector.feature, spec.folder, vector.format)
            return cls(f"feature {vector.feature} of {vector.file}", feature)
        if str(vector.file).startswith(HUB):
            raise InputError(f"{vector.file}: download a vector file, or for a sparse autoencoder {NAME_A_FEATURE}")
        return cls(str(Path(vector.file)), read_vector(spec.folder / typed_path(vector.file), vector.format))

    @property
    def file(self) -> VectorFile | None:
        return self.material if isinstance(self.material, VectorFile) else None

    @property
    def parts(self) -> list["VectorSource"]:
        """Itself, or all that a sum is made of."""
        if isinstance(self.material, tuple):
            return [part for term in self.material for part in term.source.parts]
        return [self]

    @property
    def instructions(self) -> list[Instruction]:
        return [part.instruction for part in self.parts if part.instruction]

    def positions(self, spec: Spec) -> Positions:
        """Unless the sweep names them, those where a file's own tool adds it."""
        if "positions" in spec.model_fields_set:
            return spec.positions
        names = {(part.file or spec).positions: part.name for part in self.parts}
        if len(names) > 1:
            listed = "; ".join(f"{name}: {positions}" for positions, name in names.items())
            raise InputError(f"vector.sum: its parts steer different positions ({listed}); add 'positions' to choose")
        return next(iter(names))

    def answered(self, answers: Mapping[str, Sequence[AnswerPair]]) -> Self:
        """`answers` are by an instruction's key. One that brought its own keeps them."""
        if isinstance(self.material, tuple):
            terms = tuple(replace(term, source=term.source.answered(answers)) for term in self.material)
            return replace(self, material=terms)
        if self.instruction is None or self.instruction.answers or self.instruction.key not in answers:
            return self
        instruction = replace(self.instruction, answers=tuple(answers[self.instruction.key]))
        return replace(self, material=instruction.pairs("vector"), instruction=instruction)

    @property
    def origins(self) -> Origins:
        if isinstance(self.material, tuple):
            return {key: row for term in self.material for key, row in term.source.origins.items()}
        if isinstance(self.material, VectorFile):
            vector = self.material.vector
            return dict.fromkeys(vector.text_hashes) if isinstance(vector, SteeringVector) else {}
        if self.instruction:  # a model may well give the same short answer to a new question
            return {text_key(str(pair.prompt)): None for pair in self.material.items}
        return source_keys(self.material.items)

    @property
    def fingerprint(self) -> str:
        if isinstance(self.material, tuple):
            return content_hash([term.source.fingerprint for term in self.material])
        if isinstance(self.material, ItemSet):
            split = [self.material.positives] if isinstance(self.material, Groups) else []
            return content_hash(self.material.items, *split, *self.instructions)
        vector = self.material.vector
        return content_hash(vector.values) if isinstance(vector, BareVector) else vector.fingerprint

    @property
    def blocks(self) -> list[int] | None:
        """Those that it has directions for. None if it can be had at any."""
        placed = [
            (part.name, part.file.vector.layers)
            for part in self.parts
            if part.file and isinstance(part.file.vector, SteeringVector)
        ]
        if not placed:
            return None
        shared = set.intersection(*(set(blocks) for _, blocks in placed))
        if not shared:
            listed = "; ".join(f"{name}: {Layers(blocks)}" for name, blocks in placed)
            raise InputError(f"vector.sum: its parts share no layer ({listed}); use vectors for the same one")
        return sorted(shared)

    def layers(self, spec: Spec, depth: int, spans_model: bool) -> list[Layers]:
        """With no `layers`, a file's own, or else the middle block. For a file, `all` means all that it has."""
        if isinstance(spec.alphas, dict):
            return layer_groups(list(spec.alphas), depth)
        if isinstance(spec.layers, list):
            return layer_groups(spec.layers, depth)
        if spec.layers == "auto":
            return layer_groups(_spread(self.blocks or range(depth)), depth)
        if self.blocks:
            return layer_groups(self.blocks, depth)
        if spec.layers is None and spans_model:
            return [Layers(range(depth))]
        if spec.layers:
            return layer_groups(range(depth), depth)
        if bare := [part.name for part in self.parts if part.file]:
            raise InputError(f"{bare[0]} names no layer; add 'layers' to the sweep file")
        return layer_groups([depth // 2], depth)


def _spread(blocks: Sequence[int]) -> list[int]:
    """Evenly, and without the first and the last, which seldom steer well."""
    if len(blocks) <= SEARCHED_LAYERS:
        return list(blocks)
    return [blocks[round(step * (len(blocks) - 1) / (SEARCHED_LAYERS + 1))] for step in range(1, SEARCHED_LAYERS + 1)]


def _needs_target(what: str) -> InputError:
    return InputError(f"{what} brings no held-out items; add a 'target' or 'describe', or 'target: []' for none")
