"""What a sweep's vector is made from, read and checked without a model."""

from dataclasses import dataclass
from typing import Self

from steercurve.core.errors import InputError
from steercurve.core.files import typed_path
from steercurve.core.hashing import content_hash
from steercurve.core.items import ContrastItem, ItemSet, Pair
from steercurve.core.layers import Layers, layer_groups
from steercurve.core.vector import BareVector, SteeringVector, as_vector
from steercurve.data.heldout import Origins, source_keys, split_pairs
from steercurve.data.load import load_pairs
from steercurve.formats.read import read_vector
from steercurve.formats.vector_file import VectorFile
from steercurve.spec.library import Entry, find_entry
from steercurve.spec.sections import Spec


@dataclass(frozen=True)
class VectorSource:
    name: str
    material: ItemSet[Pair] | VectorFile
    behaviour: Entry | None = None
    held_out: ItemSet[ContrastItem] | None = None  # split off the pairs, where the spec has no target

    @classmethod
    def of(cls, spec: Spec, needs_target: bool = True) -> Self:
        vector, needs_target = spec.vector, needs_target and spec.describe is None
        if vector.is_finished:
            if spec.target is None and needs_target:
                raise InputError("a finished vector brings no held-out items; add a 'target', or 'target: []' for none")
            if vector.file is None:
                given = as_vector(vector.given)
                positions = given.positions if isinstance(given, SteeringVector) else "all"
                return cls("the given vector", VectorFile(given, "tensor", "from Python", positions=positions))
            return cls(str(vector.file), read_vector(spec.folder / typed_path(vector.file), vector.format))
        if text := vector.positive or vector.sentence:
            if spec.target is None and needs_target:
                raise InputError("a single pair or sentence brings no held-out items; add a 'target', or 'target: []'")
            source = "the given sentence" if vector.sentence else "the given pair"
            return cls(source, ItemSet(source, (Pair(0, text, vector.negative or "", vector.prompt),)))
        behaviour = None if vector.behaviour is None else find_entry(vector.behaviour, spec.folder)
        data, folder = (behaviour.contents.pairs, behaviour.folder) if behaviour else (vector.pairs, spec.folder)
        if data is None:
            raise InputError(
                f"vector.behaviour: '{vector.behaviour}' has no pairs; 'steercurve list' shows those that do"
            )
        pairs = load_pairs(data, folder, prompt=vector.prompt, limit=vector.limit, seed=spec.seed)
        if behaviour is not None:
            return cls(behaviour.name, pairs, behaviour)
        # `extract` splits wherever a sweep would, so that both build the same vector from one file.
        if spec.target is None and (needs_target or pairs.items[0].prompt):
            kept, held_out = split_pairs(pairs)
            return cls(pairs.source, kept, held_out=held_out)
        return cls(pairs.source, pairs)

    @property
    def file(self) -> VectorFile | None:
        return self.material if isinstance(self.material, VectorFile) else None

    @property
    def origins(self) -> Origins:
        if isinstance(self.material, ItemSet):
            return source_keys(self.material.items)
        vector = self.material.vector
        return dict.fromkeys(vector.text_hashes) if isinstance(vector, SteeringVector) else {}

    @property
    def fingerprint(self) -> str:
        if isinstance(self.material, ItemSet):
            return content_hash(self.material.items)
        vector = self.material.vector
        return content_hash(vector.values) if isinstance(vector, BareVector) else vector.fingerprint

    def layers(self, spec: Spec, depth: int, spans_model: bool) -> list[Layers]:
        """With no `layers`, a file's own, or for pairs the middle block. For a file, `all` means all that it has."""
        if isinstance(spec.alphas, dict):
            return layer_groups(list(spec.alphas), depth)
        if isinstance(spec.layers, list):
            return layer_groups(spec.layers, depth)
        if isinstance(self.material, VectorFile) and isinstance(self.material.vector, SteeringVector):
            return layer_groups(self.material.vector.layers, depth)
        if spec.layers is None and spans_model:
            return [Layers(range(depth))]
        if spec.layers == "all":
            return layer_groups(range(depth), depth)
        if isinstance(self.material, VectorFile):
            raise InputError(f"{self.name} names no layer; add 'layers' to the sweep file")
        return layer_groups([depth // 2], depth)
