"""The base of every part of a sweep file."""

from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, model_validator

from steercurve.core.errors import suggestion

Count = Annotated[int, Field(gt=0)]
Text = Annotated[str, Field(min_length=1)]


class Section(BaseModel):
    """An immutable mapping that refuses unknown keys, suggesting the near one."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        """The mapping that a bare value stands for, as in `model: gpt2`."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _expand_and_check_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict | cls):
            value = cls.from_shorthand(value)
        if isinstance(value, dict) and cls.model_config["extra"] == "forbid":
            for key in value:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key '{key}'; {suggestion(str(key), cls.model_fields)}")
            return {key: _as_listed(entry, cls.model_fields[key].annotation) for key, entry in value.items()}
        return value


def alternatives(annotation: Any) -> list[Any]:
    """The types that a key takes."""
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in alternatives(member)]
    # A lone value may stand for a list of one, as in `layers: 15`.
    return [annotation, *alternatives(get_args(annotation)[0])] if get_origin(annotation) is list else [annotation]


def _as_listed(value: Any, annotation: Any) -> Any:
    """A word from a fixed list, in the list's own case."""
    words = {
        str(word).lower(): word
        for kind in alternatives(annotation)
        if get_origin(kind) is Literal
        for word in get_args(kind)
    }
    if words and isinstance(value, list):
        return [_as_listed(entry, annotation) for entry in value]
    return words.get(value.lower(), value) if isinstance(value, str) else value
