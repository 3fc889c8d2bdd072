"""Content hashes."""

import dataclasses
import hashlib
import json
from typing import Any

import numpy as np


def content_hash(*parts: Any) -> str:
    """A stable hash of JSON-like values, dataclasses and arrays."""
    text = json.dumps(parts, default=_as_json, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, frozenset):
        return sorted(value)
    fields = {}
    for field in dataclasses.fields(value):
        # An option that is off is left out, so that adding one changes no stored run's hashes.
        is_off = field.kw_only and getattr(value, field.name) == field.default
        if field.compare and not is_off:
            fields[field.name] = getattr(value, field.name)
    return [type(value).__name__, fields]
