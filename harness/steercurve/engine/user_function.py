"""A user's Python function: loading it, calling it, and telling it from another."""

import importlib
import inspect
import pkgutil
import runpy
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from steercurve.core.errors import InputError, RunError, first_line, suggestion
from steercurve.core.files import typed_path
from steercurve.core.hashing import content_hash
from steercurve.engine.batching import is_out_of_memory

OUTPUT_DIGITS = 4  # later ones depend on the machine

_SWAPPING = threading.RLock()  # all threads share `sys.modules`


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


class OwnModules:
    """The modules that a user's function imports from the user's own files.

    Python keeps one module of each name for as long as a process lives. A second sweep would then miss an edit, and
    take one study's `helper.py` for another's. So each loaded function has its own, importable only while it runs.
    """

    def __init__(self, folders: Sequence[Path]) -> None:
        """`folders` are searched first, as a script's folder is."""
        importlib.invalidate_caches()
        self._folders = [str(folder) for folder in folders]
        self._modules: dict[str, ModuleType] = {}
        self.sources: dict[str, str] = {}  # by name, of those imported so far from inside the folders
        # These hide what the caller has imported under the same names.
        beside = {module.name for module in pkgutil.iter_modules(self._folders)}
        beside = {name for name in beside if not _is_library(name, getattr(sys.modules.get(name), "__file__", None))}
        self._names = beside | {name for name in list(sys.modules) if name.partition(".")[0] in beside}

    @contextmanager
    def importable(self) -> Iterator[None]:
        with _SWAPPING:
            callers = self._withdraw()
            sys.modules.update(self._modules)
            sys.meta_path.insert(0, self)
            try:
                yield
            finally:
                sys.meta_path.remove(self)
                self._modules = self._withdraw()
                sys.modules.update(callers)

    def find_spec(self, name: str, path: Sequence[str] | None, _: ModuleType | None = None) -> ModuleSpec | None:
        """Python's import system calls this. None leaves a module to its usual rules."""
        package = name.rpartition(".")[0]
        if package and package not in self._names:
            return None
        spec = PathFinder.find_spec(name, path or [*self._folders, *sys.path])
        if spec is None or _is_library(name, spec.origin or next(iter(spec.submodule_search_locations or ()), None)):
            return None
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = _UncachedLoader(name, spec.loader.path)
            if any(map(Path(spec.loader.path).is_relative_to, self._folders)):
                self.sources[name] = Path(spec.loader.path).read_bytes().hex()
        self._names.add(name)
        return spec

    def _withdraw(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in self._names if name in sys.modules}


class _UncachedLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """`__pycache__` misses an edit that keeps a file's size and comes within the same second."""
        return self.source_to_code(self.get_data(self.path), self.path)


def _is_library(name: str, location: str | None) -> bool:
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(location or "").parts)
    return is_installed or name in sys.stdlib_module_names or name == "__main__"
