"""The modules that a user's function imports from the user's own files.

Python keeps one module of each name for as long as a process lives. A second sweep would then miss an edit, and take
one study's `helper.py` for another's. So each loaded function has its own, which are importable only while it runs.
"""

import importlib
import pkgutil
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

_SWAPPING = threading.RLock()  # all threads share `sys.modules`


class OwnModules:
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
