"""The base of every part of a sweep file."""

import re
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from steercurve.core.errors import suggestion

Count = Annotated[int, Field(gt=0)]
Text = Annotated[str, Field(min_length=1)]


NULLS = ("~", "null", "Null", "NULL")
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
INTEGER = re.compile(r"[-+]?[0-9]{1,18}")
DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


class Unquoted(str):
    """A YAML value without quotes. Its key decides what it is: `007` stays text as a name, and is 7 as a seed."""


def is_null(value: Any) -> bool:
    return value is None or (isinstance(value, Unquoted) and value in NULLS)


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
        if not isinstance(value, dict):
            return value
        for key in value:
            if key not in cls.model_fields and cls.model_config["extra"] == "forbid":
                raise ValueError(f"unknown key '{key}'; {suggestion(str(key), cls.model_fields)}")
        return _as_expected(dict(value), [cls])


def _as_expected(value: Any, expected: list[Any]) -> Any:
    """The value read as one of the `expected` types. With none, it is left for the section that declares its key."""
    if type(value) is dict and expected:
        return {key: _as_expected(entry, _types_inside(expected, str(key))) for key, entry in value.items()}
    if type(value) is list and (entry_types := _types_inside(expected, None)):
        return [_as_expected(entry, entry_types) for entry in value]
    if not isinstance(value, str) or not expected:
        return value
    # A word from a fixed list may be written in any case.
    words = {str(word).lower(): word for kind in expected if get_origin(kind) is Literal for word in get_args(kind)}
    if value.lower() in words:
        return words[value.lower()]
    return _read_unquoted(value, expected) if isinstance(value, Unquoted) else value


def _read_unquoted(text: Unquoted, expected: list[Any]) -> Any:
    types = [NoneType, bool, float] if JsonValue in expected else expected
    if NoneType in types and is_null(text):
        return None
    if bool in types and text.lower() in BOOLEANS:
        return BOOLEANS[text.lower()]
    if (int in types or float in types) and DECIMAL.fullmatch(text):
        return int(text) if INTEGER.fullmatch(text) else float(text)
    return str(text)


def _types_inside(expected: list[Any], key: str | None) -> list[Any]:
    """The types allowed under a mapping's key, or with no key, in a list."""
    inner = []
    for kind in expected:
        if kind is JsonValue:
            inner.append(kind)
        elif get_origin(kind) is (list if key is None else dict):
            inner += _alternatives(get_args(kind)[-1])
        elif key in getattr(kind, "model_fields", ()):
            inner += _alternatives(kind.model_fields[key].annotation)
    return inner


def _alternatives(annotation: Any) -> list[Any]:
    """The types that a key takes."""
    if get_origin(annotation) is Annotated:
        return _alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in _alternatives(member)]
    if get_origin(annotation) is list:  # a lone value may stand for a list of one, as in `layers: 15`
        return [annotation, *_alternatives(get_args(annotation)[0])]
    return [annotation]
