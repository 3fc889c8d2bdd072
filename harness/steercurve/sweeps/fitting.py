"""Building a sweep's vector, or taking it from the cache if the same one was built before."""

import base64
import io
import json
from typing import Any

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from steercurve.core.hashing import content_hash
from steercurve.directions.extraction import Fitted, shuffle_seeds
from steercurve.engine.self_check import confirm_arrival
from steercurve.engine.user_function import name_of
from steercurve.methods.method import Recipe
from steercurve.sweeps.answerer import Answerer

# The keys of a sweep file that say what is done with a vector, and that no source or method builds one from.
MEASURING_KEYS = {
    *("name", "alphas", "min_gain", "controls", "when"),
    *("target", "capability", "probes", "describe", "threshold", "judge"),
}
ARRAY = "npy"  # the key of an array in JSON
# Pydantic takes a configuration only for a type around the dataclass.
FITTED: TypeAdapter[Fitted | None] = TypeAdapter(Fitted | None, config=ConfigDict(arbitrary_types_allowed=True))


def fitted_vector(recipe: Recipe, answerer: Answerer) -> Fitted:
    store = None if recipe.method.runs_users_code else answerer.store
    if store is None:
        return _fit(recipe, answerer)
    key = _key(recipe, answerer.scope)
    stored = store.get_values([key]).get(key)
    if stored is None:
        stored = json.dumps(FITTED.dump_python(_fit(recipe, answerer)), default=_to_json)
        store.put_value(key, stored)
    # A new one is read back too, so that a first sweep and its rerun can't differ.
    fitted = FITTED.validate_python(json.loads(stored, object_hook=_from_json))
    assert fitted is not None
    return fitted


def _fit(recipe: Recipe, answerer: Answerer) -> Fitted:
    confirm_arrival(recipe.checkpoint.model, recipe.blocks)
    with answerer.console.status("Building the vector"):
        return recipe.fit(answerer.engine)


def _key(recipe: Recipe, scope: str) -> str:
    """Names count too, since a vector records them."""
    spec, source, checkpoint = recipe.spec, recipe.source, recipe.checkpoint
    written = spec.model_dump(mode="json", exclude=MEASURING_KEYS, fallback=name_of), shuffle_seeds(spec)
    material = source.identity, [(part.name, part.provenance) for part in source.parts]
    method = recipe.method.fingerprint(checkpoint), list(recipe.grid)
    return content_hash("vector", scope, checkpoint.info.model_dump(), written, material, method)


def _to_json(value: Any) -> Any:
    if isinstance(value, frozenset):
        return sorted(value)
    if isinstance(value, np.generic):
        return value.item()
    file = io.BytesIO()
    np.save(file, value, allow_pickle=False)
    return {ARRAY: base64.b64encode(file.getvalue()).decode()}


def _from_json(fields: dict[str, Any]) -> Any:
    return np.load(io.BytesIO(base64.b64decode(fields[ARRAY]))) if ARRAY in fields else fields
