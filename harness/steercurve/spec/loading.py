"""Sweep files and other YAML, validated, with each mistake told in one line."""

import re
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from steercurve.core.errors import InputError
from steercurve.core.files import typed_path
from steercurve.core.text_files import opened
from steercurve.spec.sections import KeyPath, Origin, Spec
from steercurve.spec.yaml_reader import parse_yaml

MAX_FILE_CHARS = 1_000_000
EXPECTATIONS = {
    "model_type": "keys with values",
    "dict_type": "keys with values",
    "list_type": "a list, as in [a, b]",
    "string_type": "text",
    "path_type": "a file's path",
    "string_too_short": "some text",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "a whole number"),
    **dict.fromkeys(("float_type", "float_parsing"), "a number, as in -0.25"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "true or false"),
}

T = TypeVar("T", bound=BaseModel)
SpecLike = str | Path | Mapping[str, Any] | Spec


def load_spec(spec: SpecLike, changes: Mapping[str, Any] | None = None) -> Spec:
    """A sweep file's paths are relative to its folder, and a mapping's to the working directory."""
    if isinstance(spec, Spec):
        own = {key: getattr(spec, key) for key in spec.model_fields_set}
        return load_spec(own, changes).located_in(spec.folder) if changes else spec
    if isinstance(spec, Mapping):
        return validate({**spec, **(changes or {})}, Spec, "the spec")
    path = typed_path(spec)
    fields, lines = _read_yaml(path, Spec)
    if changes and isinstance(fields, dict):
        fields |= changes
    return validate(fields, Spec, str(path), lines).located_in(path.parent, Origin(str(path), lines))


def load_section(path: Path, section: type[T]) -> T:
    fields, lines = _read_yaml(path, section)
    return validate(fields, section, str(path), lines)


def _read_yaml(path: Path, section: type[BaseModel]) -> tuple[Any, dict[KeyPath, int]]:
    with opened(path, str(path)) as file:
        text = file.read(MAX_FILE_CHARS + 1)
    if len(text) > MAX_FILE_CHARS:
        raise InputError(f"{path}: over the limit of {MAX_FILE_CHARS:,} characters; keep data in files of its own")
    fields, lines = parse_yaml(text, str(path))
    if fields is None:
        raise InputError(f"{path}: the file is empty; write keys such as {', '.join(list(section.model_fields)[:3])}")
    return fields, lines


def validate(fields: Any, section: type[T], source: str, lines: Mapping[KeyPath, int] | None = None) -> T:
    """`fields` as a section. `source` names them in messages, and `lines` says where each key path is."""
    try:
        return section.model_validate(fields)
    except ValidationError as error:
        path, problem = _explain(error, fields)
    culprit = (*path, *re.findall(r"^unknown key '(.*?)';", problem))
    where = f"{source}, line {lines[culprit]}" if lines and culprit and culprit in lines else source
    keys = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
    raise InputError(" ".join(": ".join(filter(None, (where, keys, problem))).splitlines()))


def _explain(error: ValidationError, fields: Any) -> tuple[KeyPath, str]:
    """The first mistake. A union reports once for each member, so the deepest report is the telling one."""
    reports = [(_written_path(report["loc"], fields), report) for report in error.errors()]
    start, first = reports[0]
    if first["type"] == "missing":
        return start, f"the key '{first['loc'][-1]}' is missing; add it"
    path, report = max((entry for entry in reports if entry[0][: len(start)] == start), key=lambda entry: len(entry[0]))
    if report["type"] == "value_error":
        return path, str(report["ctx"]["error"])
    wanted = dict.fromkeys(_expectation(other) for other_path, other in reports if other_path == path)
    given = "nothing" if report["input"] is None else reprlib.repr(report["input"])
    return path, f"got {given}; give {' or '.join(wanted)}"


def _expectation(report: Mapping[str, Any]) -> str:
    if report["type"] == "too_short":
        return f"a list of at least {report['ctx']['min_length']}"
    bound = "a number " if report["type"].startswith(("greater", "less")) else ""
    return EXPECTATIONS.get(report["type"]) or bound + str(report["msg"]).removeprefix("Input should be ")


def _written_path(location: KeyPath, fields: Any) -> KeyPath:
    """The steps of pydantic's location that the user wrote: no union members, no keys that a shorthand added."""
    path = []
    for step in location:
        in_list = isinstance(fields, list | tuple) and isinstance(step, int)
        if in_list or (isinstance(fields, Mapping) and step in fields):
            fields = fields[step]
            path.append(step)
    return tuple(path)
