"""A user's Python function: loading it, calling it, and telling it from another."""

import inspect
import pkgutil
import runpy
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from steercurve.core.errors import InputError, RunError, first_line, suggestion
from steercurve.core.files import typed_path
from steercurve.core.hashing import content_hash
from steercurve.engine.batching import is_out_of_memory
from steercurve.engine.own_modules import OwnModules

OUTPUT_DIGITS = 4  # later ones depend on the machine


class UserFunction:
    def __init__(self, given: str | Callable[..., Any], folder: Path, what: str) -> None:
        """`given` is a function, "file.py:name" relative to `folder`, or "module:name". `what` is for messages."""
        self._given, self._what = given, what
        self._modules: OwnModules | None = None  # a function that the caller made has the caller's modules
        if callable(given):
            self.function, self._source = given, _source_around(given)
        else:
            self.function, self._source = self._load(given, folder)
        self.name = name_of(self.function)

    def __str__(self) -> str:
        return self._given if isinstance(self._given, str) else self.name

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self.call(*arguments)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise RunError(f"{self._what} '{self.name}' failed ({cause})") from error

    def call(self, *arguments: Any, **keywords: Any) -> Any:
        """With the function's errors left as they are."""
        with self._modules.importable() if self._modules else nullcontext():
            return self.function(*arguments, **keywords)

    def fingerprint(self, outputs: Iterable[float]) -> str:
        """Of its files, and of its `outputs` on fixed inputs, which show what else it reads.

        No hash covers all that code may do, so this must not key what sweeps share.
        """
        rounded = [f"{output:.{OUTPUT_DIGITS}g}" for output in outputs]
        return content_hash(self.name, self._source, self._modules and self._modules.sources, rounded)

    def _load(self, reference: str, folder: Path) -> tuple[Callable[..., Any], str | None]:
        """The function and its source."""
        place, _, name = reference.rpartition(":")
        if not place:
            raise InputError(f"{self._what} '{reference}': write it as file.py:name or module:name")
        file = (folder / typed_path(place)).resolve() if place.endswith(".py") else None
        self._modules = OwnModules([file.parent] if file else [])
        try:
            with self._modules.importable():
                found = runpy.run_path(str(file)) if file else vars(pkgutil.resolve_name(place))
        except Exception as error:
            raise InputError(f"{self._what} '{reference}' can't be loaded ({first_line(error)}); correct it") from error
        functions: dict[str, Callable[..., Any]] = {key: value for key, value in found.items() if callable(value)}
        if name not in functions:
            raise InputError(f"{place} has no function '{name}'; {suggestion(name, functions)}")
        return functions[name], file.read_bytes().hex() if file else _source_around(functions[name])


def name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _source_around(function: Callable[..., Any]) -> str | None:
    """The file or notebook cell that defines it. A built-in has none, nor has what was typed at a prompt."""
    function = inspect.unwrap(function.func if isinstance(function, partial) else function)
    with suppress(OSError, TypeError):
        return "".join(inspect.findsource(function if inspect.isroutine(function) else type(function).__call__)[0])
    return None
