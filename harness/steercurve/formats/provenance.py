"""Whether a vector file was made for the model in hand. What a file leaves open raises no alarm."""

import re
from pathlib import Path

from steercurve.core.manifest import Finding
from steercurve.core.vector import SteeringVector
from steercurve.formats.vector_file import VectorFile

HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
ARCHITECTURE = re.compile(r"\w+|command-r")
CONTENT_HASH = re.compile(r"[0-9a-f]{7,}")
# Where llama.cpp's name for an architecture is not transformers' own, punctuation aside.
LLAMA_CPP_NAMES = {"mistral": "llama", "mixtral": "llama", "phi": "phi2", "cohere": "commandr"}


def provenance_findings(
    file: VectorFile, model_name: str, revision: str | None, model_type: str | None
) -> list[Finding]:
    """At most one finding: that the vector was made for another model, or another revision of this one."""
    recorded = file.vector if isinstance(file.vector, SteeringVector) else None
    made_for, made_at = (recorded.model, recorded.revision) if recorded else (None, None)
    hint = file.model_hint or ""
    if made_at and revision and _same_commit(made_at, revision):
        return []
    if made_for is None and ARCHITECTURE.fullmatch(hint):
        if model_type is None or _fits_architecture(hint, model_name, model_type):
            return []
        return [_finding("model", f"a {hint} model, and {model_name} is a {model_type} model")]
    if made_for is None and _squeezed(hint) in _squeezed(model_name):  # free text, such as "Qwen2.5"
        return []
    made_for = made_for or hint
    if _is_hub_id(made_for) and _is_hub_id(model_name) and _short_name(made_for) != _short_name(model_name):
        return [_finding("model", f"{made_for}, not {model_name}")]
    if made_at and revision and CONTENT_HASH.fullmatch(made_at) and CONTENT_HASH.fullmatch(revision):
        return [_finding("revision", f"{made_for} at revision {made_at[:12]}, not {model_name} at {revision[:12]}")]
    return []


def _finding(name: str, made_for: str) -> Finding:
    message = f"The vector was made for {made_for}; its direction may mean something else here."
    return Finding(kind="provenance", name=name, message=message)


def _same_commit(first: str, second: str) -> bool:
    short, full = sorted((first, second), key=len)
    return bool(CONTENT_HASH.fullmatch(short)) and full.startswith(short)


def _fits_architecture(hint: str, model_name: str, model_type: str) -> bool:
    from transformers import CONFIG_MAPPING

    hinted, actual = (_squeezed(name.removesuffix("_text")) for name in (hint, model_type))
    # "gemma" is one architecture among its successors, while "qwen" is only a family's name.
    if hinted not in map(_squeezed, CONFIG_MAPPING.keys()) and (hinted in actual or hinted in _squeezed(model_name)):
        return True
    return hinted in ("unknown", actual, LLAMA_CPP_NAMES.get(actual), _squeezed(_short_name(model_name)))


def _squeezed(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _is_hub_id(name: str) -> bool:
    """A folder's name says nothing of the weights inside."""
    return bool(HUB_ID.fullmatch(name)) and not Path(name).is_dir()


def _short_name(hub_id: str) -> str:
    """Without the owner, which `gpt2` and CAA's file names leave out."""
    return hub_id.rpartition("/")[2].lower()
