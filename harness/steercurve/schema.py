"""The base of every part of a sweep file."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from steercurve.errors import suggestion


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
        return value
