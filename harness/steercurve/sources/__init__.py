"""What a vector can be made from, one source to a file."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator

from steercurve.core.errors import InputError, suggestion
from steercurve.core.schema import is_null
from steercurve.sources.file import FileKeys, GivenKeys
from steercurve.sources.instructed import InstructionKeys, TraitKeys
from steercurve.sources.pairs import BehaviourKeys, GroupsKeys, OnePairKeys, PairsKeys
from steercurve.sources.sentence import SentenceKeys
from steercurve.sources.source import SourceKeys, VectorSource
from steercurve.sources.weighted_sum import SumKeys
from steercurve.spec.loading import validate
from steercurve.spec.sections import Spec, VectorSpec

SOURCES: tuple[type[SourceKeys], ...] = (
    PairsKeys,
    FileKeys,
    BehaviourKeys,
    InstructionKeys,
    TraitKeys,
    GroupsKeys,
    OnePairKeys,
    SentenceKeys,
    SumKeys,
    GivenKeys,
)


def read_source(spec: Spec, needs_target: bool = True) -> VectorSource:
    """`needs_target` is false where the vector is only built, and not swept."""
    keys = checked_keys(spec)
    spec = spec.model_copy(update={"vector": keys})
    source = keys.load(spec, needs_target and spec.describe is None and spec.target is None)
    has_description = spec.describe or (spec.target is None and source.instruction)
    if spec.threshold is not None and not has_description:
        raise InputError("'threshold' is for 'describe'; add that, or move 'threshold' into a judge scorer")
    return source


def checked_keys(spec: Spec) -> SourceKeys:
    """The spec's `vector`, checked by the source that it names. No file is read."""
    if isinstance(spec.vector, SourceKeys):
        return spec.vector
    keys = validate({"vector": spec.vector.model_extra}, _Vector, spec.origin.name, spec.origin.lines).vector
    if "weight" in keys.model_fields_set:
        raise InputError(f"{spec.origin.name}: vector: 'weight' applies only to a part of a 'sum'")
    return keys


def keys_of_named_source(written: Any) -> Any:
    """A pydantic validator. A key that is null counts as absent, whichever source it belongs to."""
    written = VectorSpec.from_shorthand(written)
    if not isinstance(written, dict):
        return written  # for pydantic to refuse
    known = dict.fromkeys(key for source in SOURCES for key in source.model_fields)
    for key in written:
        if key not in known:
            raise ValueError(f"unknown key '{key}'; {suggestion(str(key), known)}")
    given = {key: value for key, value in written.items() if not is_null(value)}
    source = _named_source(given)
    for key in given:
        if key not in source.model_fields:
            owners = [other.title for other in SOURCES if key in other.model_fields]
            raise ValueError(f"'{key}' applies only to {' or '.join(owners)}")
    return source.model_validate({key: value for key, value in written.items() if key in source.model_fields})


def _named_source(given: dict[str, Any]) -> type[SourceKeys]:
    named = [source for source in SOURCES if source.is_named_by(given)]
    if len(named) != 1:
        names = dict.fromkeys(source.named_by[0] for source in SOURCES if source is not GivenKeys)
        raise ValueError(f"give exactly one of {', '.join(names)}")
    [source] = named
    if not all(key in given for key in source.named_by):
        raise ValueError(" and ".join(f"'{key}'" for key in source.named_by) + " go together")
    return source


class _Vector(BaseModel):
    """Puts the keys where the sweep file has them, so that a mistake is told with its path and line."""

    vector: Annotated[SourceKeys, BeforeValidator(keys_of_named_source)]
