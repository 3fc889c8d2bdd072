"""A local judge's files, identified without loading its weights."""

from pathlib import Path
from typing import Any

import transformers
import xxhash

from steercurve.core.hashing import content_hash
from steercurve.core.model_spec import ModelSpec
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.loading import explaining_failure, locate

BLOCK_BYTES = 1 << 24


class ModelFiles:
    def __init__(self, name: str, folder: Path, revision: str | None = None) -> None:
        self.name, self.location = name, locate(name, folder)
        self.revision = revision or Checkpoint(ModelSpec(name=name), folder).revision
        self.config = self.load(transformers.AutoConfig)
        self.fingerprint = content_hash(self.revision or _digest(Path(self.location)))

    def load(self, loader: Any, **options: Any) -> Any:
        with explaining_failure(f"judge '{self.name}'"):
            return loader.from_pretrained(self.location, revision=self.revision, trust_remote_code=False, **options)


def _digest(folder: Path) -> str:
    digest = xxhash.xxh3_128()
    for path in sorted(filter(Path.is_file, folder.iterdir())):
        with path.open("rb") as file:
            while block := file.read(BLOCK_BYTES):
                digest.update(block)
    return digest.hexdigest()
