"""Finding and loading a task, a group or a tag."""

import io
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager, redirect_stderr, suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, partial
from glob import glob
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
from more_itertools import always_iterable, collapse

from steercurve.core.errors import InputError, first_line
from steercurve.core.files import typed_path
from steercurve.spec.sections import EvalSpec

# lm-eval's own, so that a task has the items and examples that it has there.
PYTHON_SEED, NUMPY_SEED, FEWSHOT_SEED = 0, 1234, 1234


@dataclass(frozen=True)
class Suite:
    """The tasks that lm-eval reports as one number: a task, or those of a group that has an aggregate."""

    name: str
    tasks: list[Any]
    aggregates: list[Any]  # a group's `aggregate_metric_list`


def load_suites(spec: EvalSpec, folder: Path) -> list[Suite]:
    if find_spec("lm_eval") is None:
        raise InputError("'lm_eval' needs steercurve's 'lm-eval' extra; in its clone, run: pip install '.[lm-eval]'")
    from datasets import load_dataset

    name = str(spec.lm_eval)
    with as_lm_eval_runs(name, folder), patch("datasets.load_dataset", partial(_load_afresh, load_dataset)):
        loaded = _load(name, spec, folder)
    for task in loaded["tasks"].values():
        _refuse_unsafe(task.task_name, getattr(task, "UNSAFE_CODE", False), spec)
        if getattr(task, "MULTIMODAL", False):
            raise InputError(f"lm-eval task '{task.task_name}' has images or sound, and only text can be steered")
        # A task that says 0 has examples of its own, or no place for any.
        if spec.fewshot is not None and task.get_config("num_fewshot") != 0:
            task.set_config("num_fewshot", spec.fewshot.count)
        elif spec.fewshot and spec.fewshot.count:
            raise InputError(f"lm-eval task '{task.task_name}' fixes its examples at 0; remove 'fewshot'")
    if (group := loaded["groups"].get(name)) and group.aggregate_metric_list:
        return [Suite(name, list(loaded["tasks"].values()), group.aggregate_metric_list)]
    return [Suite(own, [task], []) for own, task in loaded["tasks"].items()]


@contextmanager
def as_lm_eval_runs(name: str, folder: Path) -> Iterator[None]:
    """Tasks shuffle with the global generators, and name their files from the working directory."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    seed_generators(PYTHON_SEED, NUMPY_SEED)
    if find_spec("langdetect"):  # ifeval marks with it, and it has a generator of its own
        import_module("langdetect").DetectorFactory.seed = PYTHON_SEED
    try:
        with chdir(folder):
            yield
    except InputError:
        raise
    except Exception as error:  # a task is other people's code, and may fail in any way
        raise InputError(f"lm-eval task '{name}' failed ({type(error).__name__}: {first_line(error)})") from error
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def seed_generators(python_seed: int, numpy_seed: int) -> None:
    random.seed(python_seed)
    np.random.seed(numpy_seed)


def _load_afresh(load_dataset: Callable[..., Any], path: str, *arguments: Any, **options: Any) -> Any:
    """The cache of `datasets` knows a local file by its time alone, so such files are read without it."""
    files = options.get("data_files")
    places = collapse([path, options.get("data_dir"), files.values() if isinstance(files, Mapping) else files])
    if not any(glob(str(place), recursive=True) for place in places if place):  # noqa: PTH207
        return load_dataset(path, *arguments, **options)
    with TemporaryDirectory() as empty, redirect_stderr(io.StringIO()):  # its progress bar
        return load_dataset(path, *arguments, **options | {"cache_dir": empty, "keep_in_memory": True})


def _load(name: str, spec: EvalSpec, folder: Path) -> Any:
    from lm_eval.tasks import TaskManager

    if spec.include_path is None:
        return _load_from(_built_in_tasks(), name, spec)
    if not (own := folder / typed_path(spec.include_path)).is_dir():
        raise InputError(f"include_path: {spec.include_path} is not a folder; name the one with the tasks' YAML files")
    # Indexing lm-eval's thousands of tasks is slow, so that is left out where the user's own are enough.
    manager = TaskManager(include_path=own, include_defaults=False)
    with suppress(KeyError):
        _entries(manager.task_index, name)
        return _load_from(manager, name, spec)
    return _load_from(TaskManager(include_path=own), name, spec)


@cache
def _built_in_tasks() -> Any:
    from lm_eval.tasks import TaskManager

    return TaskManager()


def _load_from(manager: Any, name: str, spec: EvalSpec) -> Any:
    try:
        entries = _entries(manager.task_index, name)
    except KeyError as error:
        close = " or ".join(get_close_matches(error.args[0], manager.all_tasks))
        remedy = f"did you mean {close}?" if close else "'lm-eval ls tasks' lists them, and 'include_path' adds yours"
        raise InputError(f"lm-eval has no task '{error.args[0]}'; {remedy}") from None
    for entry in entries:  # before loading, since such a task may run code as it is imported
        _refuse_unsafe(entry.name, (entry.cfg or {}).get("unsafe_code", False), spec)
    return manager.load([name])


def _entries(index: dict[str, Any], name: str) -> list[Any]:
    """An entry of lm-eval's index, and all that it names."""
    entry = index[name]
    if entry.cfg is None:
        members = entry.tags
    elif "group" in entry.cfg:
        members = entry.cfg.get("task", [])
    else:
        return [entry]
    entries = [entry]
    for member in always_iterable(members):
        is_name = isinstance(member, str)
        inner = member if is_name else str(member.get("task"))
        if inner != name and (is_name or inner in index):  # a group may also define a task in place
            entries += _entries(index, inner)
    return entries


def _refuse_unsafe(name: str, is_unsafe: bool, spec: EvalSpec) -> None:
    if is_unsafe and not spec.allow_unsafe_code:
        raise InputError(
            f"lm-eval task '{name}' runs the code that the model writes, on this machine; to allow that, best in a "
            "sandbox, add 'allow_unsafe_code: true' to its entry"
        )
