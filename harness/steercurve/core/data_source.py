"""Where rows come from and how their columns are read, as a sweep file states it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, field_serializer, field_validator, model_validator

from steercurve.core.schema import Count, Section, Text

AnswerStyle = Literal["index", "number", "letter", "text"]


def _as_cell(value: Any) -> Any:
    """A boolean or a NumPy scalar, as the text that a cell which holds it is read as."""
    return str(value).lower() if isinstance(value, bool | np.bool_ | np.number) else value


Cell = Annotated[str, BeforeValidator(_as_cell)]


class Columns(Section):
    """The column that holds each field. A dot reaches into a nested value, as in `choices.text`."""

    prompt: Text | None = None
    system: Text | None = None
    positive: Text | None = None
    negative: Text | None = None
    positive_prompt: Text | None = None
    negative_prompt: Text | None = None
    choices: Text | Annotated[list[Text], Field(min_length=2)] | None = None
    choice_labels: Text | None = None
    answer: Text | None = None
    text: Text | None = None
    label: Text | None = None
    pair: Text | None = None


class DataSource(Section):
    """A file (relative to the sweep file), two line-aligned files, a Hub set, or rows held in memory."""

    model_config = ConfigDict(coerce_numbers_to_str=True)  # a label such as 1

    path: Path | None = None
    positive_file: Path | None = None
    negative_file: Path | None = None
    hub: str | None = None
    config: Text | None = None
    split: Text | None = None
    revision: Text | None = None
    streaming: bool = False
    rows: Any = Field(default=None, repr=False)

    field: Text | None = None  # which list of a JSON object holds the rows
    table: bool | None = None  # whether a .txt file is a tab-delimited table
    quoting: bool | None = None  # whether a table's quotes enclose cells

    columns: Columns = Columns()
    ignore: list[Text] = Field(default_factory=list)  # columns that the model is not to see
    template: Text | None = None
    separator: Text | None = None
    answers: AnswerStyle | None = None
    positive_label: Annotated[Cell, Field(min_length=1)] = "positive"

    where: dict[str, Cell | list[Cell]] = Field(default_factory=dict)
    max_chars: Count | None = None
    skip: Annotated[int, Field(ge=0)] = 0
    first: Count | None = None

    @property
    def label(self) -> str:
        """The source's name in messages."""
        if self.hub is not None:
            part = ", ".join(filter(None, (self.config, self.split)))
            return f"{self.hub} ({part})" if part else self.hub
        if self.rows is not None:
            return _describe(self.rows)
        return str(self.path or f"{self.positive_file} and {self.negative_file}")

    @classmethod
    def from_shorthand(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str | os.PathLike) else {"rows": value}

    @model_validator(mode="before")
    @classmethod
    def _refuse_several_splits(cls, value: Any) -> Any:
        if isinstance(value, dict) and hasattr(value, "column_names"):
            raise ValueError(f"pass one split of the data set, such as data['{next(iter(value), 'test')}']")
        return value

    @field_validator("rows")
    @classmethod
    def _check_rows(cls, rows: Any) -> Any:
        if hasattr(rows, "notna") and hasattr(rows, "columns"):
            return rows.astype(object).where(rows.notna(), None).to_dict("records")
        if isinstance(rows, Iterator):
            return list(rows)  # a sweep may read its data more than once
        if rows is not None and (isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable)):
            raise ValueError("give a file's path, a list of rows, a DataFrame or a datasets.Dataset")
        return rows

    @field_validator("hub")
    @classmethod
    def _check_hub_id(cls, hub: str | None) -> str | None:
        # An address may carry a token, which must not reach the manifest or a message.
        if hub is not None and (not hub or set(hub) & set(":@?")):
            raise ValueError("give the set's id, such as allenai/ai2_arc, not its address")
        return hub

    @field_validator("template")
    @classmethod
    def _check_template(cls, template: str | None) -> str | None:
        if template is not None and "{" not in template:
            raise ValueError("a template names columns in braces, as in {question}; for one fixed text use 'prompt'")
        if template is not None and "\\n" in template and "\n" not in template:
            raise ValueError("\\n is a line break only inside double quotes; put the template in them")
        return template

    @field_serializer("rows", when_used="json-unless-none")
    def _describe_rows(self, rows: Any) -> str:
        return _describe(rows)

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if (self.positive_file is None) != (self.negative_file is None):
            raise ValueError("'positive_file' and 'negative_file' go together")
        if sum(origin is not None for origin in (self.path, self.hub, self.rows, self.positive_file)) != 1:
            raise ValueError("give exactly one of path, hub, rows, or positive_file with negative_file")
        for key in ("config", "split", "revision", "streaming"):
            if self.hub is None and getattr(self, key):
                raise ValueError(f"'{key}' applies only to a 'hub' set; remove it")
        if self.template is not None and self.columns.prompt is not None:
            raise ValueError("'template' makes the prompt; remove 'columns.prompt'")
        return self


def _describe(rows: object) -> str:
    return f"{len(rows)} rows in memory" if isinstance(rows, Sized) else "rows in memory"
