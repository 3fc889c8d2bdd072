"""YAML with no guessing of types, and with the line of each key.

YAML's own rules, those of 1.2 too, turn the name `007` into 7 and the revision `1e10` into a float.
"""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import yaml

from steercurve.core.errors import InputError, first_line
from steercurve.core.schema import INTEGER, Unquoted
from steercurve.spec.sections import KeyPath

MAX_DEPTH = 32
MAX_VALUES = 100_000  # with every alias written out

PLAIN_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map")}


def parse_yaml(text: str, name: str) -> tuple[Any, dict[KeyPath, int]]:
    """The document's value, and the line on which each key path starts."""
    reader = _Reader(name)
    try:
        root = reader.compose(text)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, name) from None
    except yaml.YAMLError as error:
        raise InputError(f"{name}: not YAML ({first_line(error)}); save it as UTF-8 text") from None
    return (None if root is None else reader.value(root, (), 0)), reader.lines


@dataclass
class _Reader:
    name: str
    lines: dict[KeyPath, int] = field(default_factory=dict)
    values: int = 0

    def compose(self, text: str) -> yaml.Node | None:
        """Pasting from a web page brings no-break spaces. They stay only inside a value."""
        spaced = list(text.replace("\xa0", " "))
        depth = 0
        for event in yaml.parse("".join(spaced), yaml.CBaseLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > MAX_DEPTH:  # parsing is a loop but composing recurses, so depth is checked in between
                raise self._too_deep(event)
            if isinstance(event, yaml.ScalarEvent) and event.start_mark and event.end_mark:
                span = slice(event.start_mark.index, event.end_mark.index)
                spaced[span] = re.sub(r"\n[ \xa0]+", lambda indent: indent[0].replace("\xa0", " "), text[span])
        return yaml.compose("".join(spaced), yaml.CBaseLoader)

    def value(self, node: yaml.Node, path: KeyPath, depth: int) -> Any:
        self.values += 1
        if depth > MAX_DEPTH:
            raise self._too_deep(node)
        if self.values > MAX_VALUES:
            raise self._error(node, f"over the limit of {MAX_VALUES:,} values, aliases written out; use fewer")
        if node.tag not in PLAIN_TAGS:
            raise self._error(node, f"the tag {node.tag!r} has no meaning here; remove it, or quote the text")
        self.lines.setdefault(path, node.start_mark.line + 1)
        if isinstance(node, yaml.ScalarNode):
            if node.style:  # quoted, or a block of text
                return node.value
            return Unquoted(node.value) if node.value else None
        if isinstance(node, yaml.SequenceNode):
            if any(str(key).endswith("alphas") for key in path):
                self._refuse_decimal_commas(node.value)
            return [self.value(entry, (*path, index), depth + 1) for index, entry in enumerate(node.value)]
        return self._mapping(node, path, depth + 1)

    def _mapping(self, node: yaml.Node, path: KeyPath, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be a word; put quotes around text that starts with { or [")
            if key.value in own:
                raise self._error(key, f"the key {key.value!r} is repeated; keep one")
            if key.value != "<<":
                self.lines[(*path, key.value)] = key.start_mark.line + 1
                own[key.value] = self.value(value, (*path, key.value), depth)
                continue
            for base in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                if not isinstance(base, yaml.MappingNode):
                    raise self._error(key, "'<<' merges mappings; give it the alias of one")
                merged = self.value(base, path, depth) | merged
        return merged | own

    def _refuse_decimal_commas(self, entries: list[yaml.Node]) -> None:
        """[0,1, 0,2] and [0,5] may be meant as decimals. [0,1,2] can't be."""
        texts = [str(entry.value) if isinstance(entry, yaml.ScalarNode) else "" for entry in entries]
        is_tight = [after.start_mark.index - before.end_mark.index == 1 for before, after in pairwise(entries)]
        if all(is_tight) and len(set(texts)) == len(texts) > 2:
            return
        for entry, (whole, part), tight in zip(entries, pairwise(texts), is_tight, strict=False):
            if tight and INTEGER.fullmatch(whole) and part.isdecimal():
                raise self._error(
                    entry,
                    f"is {whole},{part} a decimal comma? Write {whole}.{part}, or {whole}, {part} for two numbers",
                )

    def _too_deep(self, at: Any) -> InputError:
        return self._error(at, f"nested more than {MAX_DEPTH} deep, or an alias holds itself; flatten it")

    def _error(self, at: Any, problem: str) -> InputError:
        return InputError(f"{self.name}, line {at.start_mark.line + 1}: {problem}")


def _syntax_error(error: yaml.MarkedYAMLError, text: str, name: str) -> InputError:
    lines = text.split("\n")
    number = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    if re.match(r" *\t", lines[number]):
        return InputError(f"{name}, line {number + 1}: indented with a tab, which YAML forbids; use spaces")
    context = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    remedy = "check the indentation and brackets, and put quotes around text that holds ': ', '#' or braces"
    if "escape" in str(error.problem) or "hexdecimal" in str(error.problem):
        remedy = "put text that holds a backslash in single quotes"
    return InputError(f"{name}, line {number + 1}: not valid YAML ({error.problem}{context}); {remedy}")
