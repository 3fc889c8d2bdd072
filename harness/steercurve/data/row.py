"""One row of data, and how each field is found among its columns."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from functools import lru_cache
from typing import Any

from steercurve.core.data_source import DataSource
from steercurve.core.errors import InputError, suggestion
from steercurve.core.prompt import Prompt

# The columns that stand for a field unless the spec names one, best first.
USUAL_COLUMNS = {
    "prompt": ("prompt", "question", "query", "messages", "conversations", "turns"),
    "system": ("system", "system_prompt"),
    "positive": ("positive", "answer_matching_behavior", "correct", "best_answer", "chosen"),
    "negative": ("negative", "answer_not_matching_behavior", "incorrect", "incorrect_answers", "rejected"),
    "choices": ("choices.text", "choices", "mc1_targets.choices"),
    "choice_labels": ("choices.label",),
    "answer": ("answer", "gold", "answer_key", "mc1_targets.labels", "answers.text", "answers"),
    "pair": ("pair", "pair_id"),
}
TRUTHFULQA_LIST = "incorrect_answers"  # one cell, with semicolons between the answers
# The model that wrote Anthropic's evals left tags in some questions, and ran on past the end of others.
ANTHROPIC_DEBRIS = re.compile(r"<META_START>.*?<META_END>|^<EOT>|<EOT>.*", re.DOTALL)
PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
NOT_TEXT = re.compile("[\0\ud800-\udfff]")
ABSENT = object()
PROSE_WORDS = 3  # a shorter cell is taken for an id or a category
PROSE_LETTERS = 8  # the same in scripts without case, some of which have no spaces


@dataclass(frozen=True)
class Row:
    source: DataSource
    index: int  # from 0; blank rows and headers don't count
    place: str  # where a person finds it, as in "line 12"
    cells: Mapping[Any, Any]
    # Where cells hold conversations: the text of each field, the turns before it, and the user's turns to come.
    given: Mapping[str, str] = dataclass_field(default_factory=dict)
    earlier: Mapping[str, Prompt] = dataclass_field(default_factory=dict)
    later: tuple[str, ...] = ()

    @property
    def template_columns(self) -> list[str]:
        return list(filter(None, PLACEHOLDER.findall(self.source.template or "")))

    def error(self, problem: str) -> InputError:
        return InputError(" ".join(f"{self.source.label}, {self.place}: {problem}".splitlines()))

    def lacks(self, field: str, remedy: str) -> InputError:
        found = ", ".join(_column_names(self.cells))[:200]
        return self.error(f"no '{field}' column among: {found}; {remedy}")

    def column(self, field: str) -> str | None:
        """The column that holds the field, if this row has one."""
        if named := getattr(self.source.columns, field, None):
            return next(filter(self.has_column, as_list(named)), None)
        usual = USUAL_COLUMNS.get(field, (field,))
        if field == "text" and self.has("prompt"):
            usual = ("text", "completion")
        ignored = list(map(plain_name, self.source.ignore))
        return next((name for name in usual if plain_name(name) not in ignored and self.has_column(name)), None)

    def has_column(self, column: str) -> bool:
        return self._find(column) is not ABSENT

    def has(self, field: str) -> bool:
        if field in self.given or (field == "prompt" and self.source.template is not None):
            return True
        return self.column(field) is not None

    def cell(self, column: str) -> Any:
        value = self._find(column)
        if value is ABSENT:
            raise self.error(f"no column '{column}'; {suggestion(column, _column_names(self.cells))}")
        return value

    def value(self, field: str) -> Any:
        if field in self.given:
            return self.given[field]
        named = getattr(self.source.columns, field, None)
        if isinstance(named, list):
            return [self.cell(column) for column in named]
        column = named or self.column(field)
        if column is None:
            raise self.lacks(field, f"rename one, or add columns: {{{field}: NAME}}")
        return self.cell(column)

    def text(self, field: str) -> str:
        """A field that must hold some text."""
        text = self.as_text(self.value(field), field)
        if not text.strip():
            raise self.error(f"'{field}' is empty; fill it in or remove the row")
        return text

    def texts(self, field: str) -> list[str]:
        """A field that may hold a list. Empty entries stay, since an answer counts them."""
        value = self.value(field)
        separator = self.source.separator or (";" if self.column(field) == TRUTHFULQA_LIST else None)
        if isinstance(value, str) and separator is not None:
            value = [part.strip() for part in value.split(separator)]
        return [self.as_text(entry, field) for entry in as_list(value)]

    def prompt(self, shared: str | None = None) -> str | None:
        """The row's own prompt, or else the one that the spec gives for all rows."""
        if self.source.template is not None:
            return PLACEHOLDER.sub(self._fill, self.source.template)
        if not self.has("prompt"):
            return shared
        prompt = self._question(self.value("prompt"), "prompt")
        return prompt if prompt.strip() else shared

    def framing(self) -> dict[str, Any]:
        """The fields of `Prompted`. The core is the longest cell that a template puts in the prompt."""
        core = max(map(self._fill, PLACEHOLDER.finditer(self.source.template or "")), key=len, default="")
        return {"core": core, "earlier": self.earlier.get("prompt", ())}

    def as_text(self, value: Any, name: str) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        if value is None or (isinstance(value, float) and value != value):
            return ""
        if isinstance(value, Mapping | bytes) or is_list(value):
            column = self.column(name) or name
            part = max(value, key=lambda key: len(str(value[key])), default=0) if isinstance(value, Mapping) else 0
            raise self.error(
                f"'{column}' holds a {type(value).__name__}, not text; "
                f"name a part of it in 'columns' or the template, as in {column}.{part}"
            )
        if NOT_TEXT.search(text := str(value)):
            raise self.error(f"'{name}' holds a null or half a Unicode character; remove it")
        return text

    def _fill(self, placeholder: re.Match[str]) -> str:
        column = placeholder[1]
        if column is None:
            return placeholder[0][0]
        return self._question(self.cell(column), column)

    def _question(self, value: Any, name: str) -> str:
        text = self.as_text(value, name)
        return ANTHROPIC_DEBRIS.sub("", text) if self.has_column("answer_matching_behavior") else text

    def _find(self, column: str) -> Any:
        whole = self._child(self.cells, column)
        if whole is not ABSENT or "." not in column:
            return whole
        value: Any = self.cells
        for step in column.split("."):
            value = self._child(value, step)
        return value

    def _child(self, value: Any, step: str) -> Any:
        if isinstance(value, Mapping):
            keys = [key for key in value if plain_name(key) == plain_name(step)]
            if len(keys) > 1:
                raise self.error(f"the columns '{keys[0]}' and '{keys[1]}' have the same name; rename one")
            return value[keys[0]] if keys else ABSENT
        if not is_list(value):
            return ABSENT
        if step.isdecimal():
            return value[int(step)] if int(step) < len(value) else ABSENT
        parts = [self._child(entry, step) for entry in value if isinstance(entry, Mapping)]
        return parts if parts and all(part is not ABSENT for part in parts) else ABSENT


@lru_cache(maxsize=4096)
def plain_name(name: object) -> str:
    """A column's name without the case, spaces, hyphens and underscores in which people's headers differ."""
    return re.sub(r"[\s_-]", "", str(name)).casefold()


def is_prose(text: str) -> bool:
    if len(text.split()) >= PROSE_WORDS:
        return True
    return not text.isascii() and sum(unicodedata.category(letter) == "Lo" for letter in text) >= PROSE_LETTERS


def as_list(value: Any) -> list[Any]:
    """A list or an array as a list, and anything else as a list of one."""
    return list(value) if is_list(value) else [value]


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _column_names(cells: Mapping[Any, Any]) -> list[str]:
    names = []
    for key, value in cells.items():
        names += [f"{key}.{inner}" for inner in value] if isinstance(value, Mapping) else [str(key)]
    return names
