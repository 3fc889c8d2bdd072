"""Which model to load, and how it is spoken to."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, JsonValue

from steercurve.core.schema import Section, Text


class ModelSpec(Section):
    name: Text
    revision: str | None = None
    adapter: str | None = None
    device: str | None = None
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    chat_template: bool | None = None
    system: str | None = None
    template_options: dict[str, JsonValue] = Field(default_factory=dict)
    blocks: str | None = None
    trust_remote_code: bool = False

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return {"name": str(value) if isinstance(value, Path) else value}
