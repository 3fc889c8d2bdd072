"""A user's Python function, with a hash of all that decides its results that is the same in every process."""

import dis
import inspect
import pkgutil
import re
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import torch

from steercurve.core.errors import InputError, RunError, first_line, suggestion
from steercurve.core.files import typed_path
from steercurve.core.hashing import content_hash
from steercurve.engine.batching import is_out_of_memory


class UserFunction:
    def __init__(self, given: str | Callable[..., Any], folder: Path, what: str, with_globals: bool = False) -> None:
        """`given` is a function, "file.py:name" relative to `folder`, or "module:name". `what` is for messages.

        A named function is hashed by its file, and `with_globals`, also by what that file has loaded for it.
        """
        self.function = given if callable(given) else _import_function(given, folder, what)
        self.name, self._given, self._what = name_of(self.function), given, what
        definitions = Definitions(whole_file=not callable(given), with_globals=with_globals or callable(given))
        self.fingerprint = content_hash(self.name, definitions.of(self.function))

    def __str__(self) -> str:
        return self._given if isinstance(self._given, str) else self.name

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self.function(*arguments)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise RunError(
                f"{self._what} '{self.name}' failed ({type(error).__name__}: {first_line(error)})"
            ) from error


def name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _import_function(reference: str, folder: Path, what: str) -> Callable[..., Any]:
    place, _, name = reference.rpartition(":")
    if not place:
        raise InputError(f"{what} '{reference}': write it as file.py:name or module:name")
    try:
        found = (
            runpy.run_path(str(folder / typed_path(place)))
            if place.endswith(".py")
            else vars(pkgutil.resolve_name(place))
        )
    except Exception as error:
        raise InputError(f"{what} '{reference}' can't be loaded ({first_line(error)}); correct it") from error
    functions: dict[str, Callable[..., Any]] = {key: value for key, value in found.items() if callable(value)}
    if name not in functions:
        raise InputError(f"{place} has no function '{name}'; {suggestion(name, functions)}")
    return functions[name]


def _globals_read(function: FunctionType) -> dict[str, object]:
    """The user's own values and helpers that a function names. A library's are many, and change as it runs."""
    if not _is_users(function.__module__, function.__code__.co_filename):
        return {}
    found = {name: function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__}
    modules = {name: value for name, value in found.items() if inspect.ismodule(value)}
    own = (name for name, module in modules.items() if _is_users(module.__name__, getattr(module, "__file__", None)))
    sources = {name: Path(str(modules[name].__file__)).read_bytes() for name in own}
    return {name: value for name, value in found.items() if name not in modules} | sources


def _is_users(module: str | None, file: str | None) -> bool:
    is_standard = str(module).partition(".")[0] in sys.stdlib_module_names
    return file is not None and "site-packages" not in file and not is_standard


def _names(code: CodeType) -> Iterator[str]:
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL":
            yield step.argval
        elif inspect.iscode(step.argval):  # a comprehension or an inner function
            yield from _names(step.argval)


class Definitions:
    def __init__(self, whole_file: bool, with_globals: bool) -> None:
        """With `whole_file`, a function's source is all of its file, whose helpers and word lists decide scores too."""
        self._whole_file, self._with_globals = whole_file, with_globals
        self._seen: dict[int, tuple[object, str]] = {}  # each object is kept, so that no other takes its id

    def of(self, function: Callable[..., Any]) -> object:
        """A function's source and the values that it reads, or an object's `__call__` and state."""
        if isinstance(function, partial):
            return self.of(function.func), self._value([function.args, function.keywords])
        if inspect.ismethod(function):
            return self.of(function.__func__), self._value(function.__self__)
        if hasattr(function, "__wrapped__") and not inspect.isfunction(function):
            return self.of(function.__wrapped__)  # such as a cache, whose contents change no score
        if not inspect.isfunction(function):
            state = self._state(function)
            return None if inspect.isbuiltin(function) and isinstance(state, str) else state
        try:
            source = "".join(inspect.findsource(function)[0]) if self._whole_file else inspect.getsource(function)
        except OSError:  # typed at a prompt
            code = function.__code__
            source = content_hash(code.co_code.hex(), code.co_names, self._value(code.co_consts))
        nonlocals = inspect.getclosurevars(function).nonlocals
        more = filter(None, [function.__kwdefaults__, self._with_globals and _globals_read(function)])
        return source, self._value([function.__defaults__, nonlocals, *more])

    def _value(self, value: object) -> object:
        if isinstance(value, dict | set | frozenset):
            return sorted(map(self._value, value.items() if isinstance(value, dict) else value), key=repr)
        if isinstance(value, list | tuple):
            return [self._value(part) for part in value]
        if isinstance(value, str | int | float):
            return value
        if value is None:
            return "NoneType"
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "itself"
            found = self.of(value) if inspect.isfunction(value) or inspect.ismethod(value) else self._state(value)
            self._seen[id(value)] = value, content_hash(found)
        return self._seen[id(value)][1]

    def _state(self, value: Any) -> object:
        if isinstance(value, torch.Tensor):
            return value.detach().cpu().float().numpy()
        if isinstance(value, bytes):
            return value.hex()
        if isinstance(value, re.Pattern):
            return self._value([value.pattern, value.flags])
        if inspect.isclass(value) or inspect.ismodule(value):
            return value.__name__
        state: object = getattr(value, "__dict__", None)
        with suppress(Exception):  # what pickle would save, unless it can't, as of a lock or an open file
            reduced = value.__reduce_ex__(2)
            if isinstance(reduced, str):
                return reduced
            state = [list(part) if isinstance(part, Iterator) else part for part in reduced[1:]]
        call = inspect.getattr_static(type(value), "__call__", None)
        is_code = inspect.isfunction(call) and not isinstance(value, torch.nn.Module)
        return type(value).__name__, self._value([state, call if is_code else None])
