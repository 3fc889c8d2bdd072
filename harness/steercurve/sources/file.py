"""A finished vector: from a file, from a sparse autoencoder's feature, or from Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from steercurve.core.errors import InputError
from steercurve.core.files import typed_path
from steercurve.core.hashing import content_hash
from steercurve.core.manifest import Finding, VectorInfo
from steercurve.core.schema import Text
from steercurve.core.setting import Positions
from steercurve.core.vector import BareVector, SteeringVector, as_vector, place
from steercurve.data.heldout import Origins
from steercurve.directions.extraction import Fitted
from steercurve.engine.activations import residual_norms
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.engine import Engine
from steercurve.formats.autoencoder import HUB, read_feature
from steercurve.formats.containers import NAME_A_FEATURE
from steercurve.formats.provenance import provenance_findings
from steercurve.formats.read import read_vector
from steercurve.formats.vector_file import VectorFile
from steercurve.sources.source import ByContent, SourceKeys, VectorSource, no_target
from steercurve.spec.sections import Spec


class FileKeys(SourceKeys):
    named_by = ("file",)
    title = "a vector file"

    file: ByContent[Text | Path]
    feature: ByContent[int | None] = None  # of the sparse autoencoder in `file`
    format: ByContent[str | None] = None

    @property
    def is_ready_made(self) -> bool:
        return self.feature is None

    def load(self, spec: Spec, needs_target: bool) -> VectorSource:
        if needs_target:
            raise no_target("a finished vector")
        if self.feature is not None:
            feature = read_feature(str(self.file), self.feature, spec.folder, self.format)
            return FileSource(spec, self, f"feature {self.feature} of {self.file}", feature)
        if str(self.file).startswith(HUB):
            raise InputError(f"{self.file}: download a vector file, or for a sparse autoencoder {NAME_A_FEATURE}")
        file = read_vector(spec.folder / typed_path(self.file), self.format)
        return FileSource(spec, self, str(Path(self.file)), file)


class GivenKeys(SourceKeys):
    named_by = ("given",)
    title = "a vector from Python"

    given: ByContent[Any] = Field(repr=False)  # a SteeringVector or an array

    @property
    def is_ready_made(self) -> bool:
        return True

    def load(self, spec: Spec, needs_target: bool) -> VectorSource:
        if needs_target:
            raise no_target("a finished vector")
        vector = as_vector(self.given)
        positions = vector.positions if isinstance(vector, SteeringVector) else "all"
        file = VectorFile(vector, "tensor", "from Python", positions=positions)
        return FileSource(spec, self, "the given vector", file)


@dataclass(frozen=True)
class FileSource(VectorSource):
    is_finished = True

    file: VectorFile

    @property
    def summary(self) -> str:
        return self.file.note

    @property
    def fingerprint(self) -> str:
        vector = self.file.vector
        return content_hash(vector.values) if isinstance(vector, BareVector) else vector.fingerprint

    @property
    def provenance(self) -> str:
        return content_hash(self.file)

    @property
    def origins(self) -> Origins:
        vector = self.file.vector
        return {} if isinstance(vector, BareVector) else dict.fromkeys(vector.text_hashes)

    @property
    def clamp_levels(self) -> Mapping[int, float] | None:
        vector = self.file.vector
        return vector.raw_norms if self.file.clamp and isinstance(vector, SteeringVector) else None

    @property
    def positions(self) -> Positions:
        """Unless the sweep names them, those where the file's own tool adds it."""
        return self.spec.positions if "positions" in self.spec.model_fields_set else self.file.positions

    @property
    def blocks(self) -> list[int] | None:
        return None if isinstance(self.file.vector, BareVector) else self.file.vector.layers

    def check(self, blocks: Sequence[int], checkpoint: Checkpoint) -> None:
        super().check(blocks, checkpoint)
        place(self.file.vector, blocks, checkpoint.width, self.name)

    def fit(self, blocks: Sequence[int], checkpoint: Checkpoint, engine: Engine) -> Fitted:
        model = checkpoint.model
        vector = replace(
            place(self.file.vector, blocks, model.width, self.name),
            residual_norms=residual_norms(model, checkpoint.encoder, blocks),
            blocks_path=model.causal_blocks_path,
        )
        architecture = checkpoint.config.model_type
        findings = provenance_findings(self.file, checkpoint.spec.name, checkpoint.revision, architecture)
        if not vector.text_hashes:
            message = (
                "The vector file doesn't record the texts it was built from, so the items can't be shown to be new."
            )
            findings.append(Finding(kind="not-measured", name="held-out", message=message))
        return Fitted(vector, VectorInfo(source=self.name, fingerprint=vector.fingerprint), findings)
