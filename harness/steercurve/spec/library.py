"""Library folders: behaviours, capability sets and probes, built in or a user's own, all in one format."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Literal

from steercurve.core.data_source import DataSource
from steercurve.core.errors import InputError, suggestion
from steercurve.core.files import typed_path
from steercurve.core.schema import Section
from steercurve.spec.loading import load_section
from steercurve.spec.sections import KEYS_OF_KIND, EvalSpec

LibraryKind = Literal["evals", "probes"]
ENTRY_FILE = "eval.yaml"


class EntryFile(Section):
    description: str = ""
    pairs: DataSource | None = None  # makes the folder a behaviour
    instruction: str | None = None  # a behaviour's prompt baseline
    opposite_instruction: str | None = None  # the same, for a sweep that wants less of it
    evals: list[EvalSpec]


@dataclass(frozen=True)
class Entry:
    folder: Path
    contents: EntryFile

    @property
    def name(self) -> str:
        return self.folder.name


@dataclass(frozen=True)
class LocatedEval:
    """An eval that is written out in full, with the folder that its paths are relative to."""

    name: str
    spec: EvalSpec
    folder: Path
    behaviours: tuple[str, ...]  # what it measures: its own name or its folder's, then any other name for that
    contrast: EvalSpec | None = None  # its library folder's contrast items, on which a judge can be tested
    examples_folder: Path | None = None  # where a sweep file gave a library folder's eval its examples
    inherits_length: bool = False  # whether `max_new_tokens` is a library folder's, and not the sweep file's


def library_folder(kind: LibraryKind) -> Path:
    return Path(str(files(f"steercurve.{kind}")))


def built_in(kind: LibraryKind) -> dict[str, Path]:
    return {path.parent.name: path.parent for path in sorted(library_folder(kind).glob(f"*/{ENTRY_FILE}"))}


def find_entry(name: str, folder: Path, prefer: LibraryKind = "evals") -> Entry:
    """The built-in entry of that name, or else the folder at that path."""
    known = {**built_in("evals"), **built_in("probes"), **built_in(prefer)}
    found = known.get(name, (folder / typed_path(name)).resolve())
    if not (found / ENTRY_FILE).is_file():
        raise InputError(f"'{name}' is neither built in nor a folder with an {ENTRY_FILE}; {suggestion(name, known)}")
    return Entry(found, load_section(found / ENTRY_FILE, EntryFile))


def resolve(spec: EvalSpec, folder: Path, prefer: LibraryKind) -> list[LocatedEval]:
    """The evals that one entry of a panel stands for."""
    if spec.use is None:
        name = str(spec.name or spec.lm_eval)
        return [LocatedEval(name, spec, folder, (name, *filter(None, [spec.behaviour])))]
    entry = find_entry(spec.use, folder, prefer)
    chosen = [written for written in entry.contents.evals if spec.kind in (None, written.kind)]
    if any(written.use for written in chosen):
        raise InputError(f"{entry.folder / ENTRY_FILE}: a folder's evals can't 'use' another; write them out")
    if not chosen:
        raise InputError(f"'{spec.use}' has no {spec.kind or 'single'} eval; remove 'kind' or the entry")
    changes = {key: getattr(spec, key) for key in spec.model_fields_set - {"use", "kind"}}
    allowed = [KEYS_OF_KIND[written.kind or "lm_eval"] - {"scorers"} | {"name", "behaviour"} for written in chosen]
    if stray := sorted(changes.keys() - set().union(*allowed)):
        raise InputError(f"'{stray[0]}' can't be changed for '{spec.use}'; remove it, or write the eval out")
    contrast = next((written for written in entry.contents.evals if written.kind == "contrast"), None)
    located = []
    for written, keys in zip(chosen, allowed, strict=True):
        changed = written.model_copy(update={key: value for key, value in changes.items() if key in keys})
        name = str(changed.name or changed.lm_eval)
        if spec.name and len(chosen) > 1:  # "verbosity-text" becomes "wordy-text"
            name = f"{spec.name}-{written.name}".replace(f"-{entry.name}", "", 1)
        behaviours = (entry.name, *filter(None, [changed.behaviour]))
        examples_folder = folder if spec.fewshot else None
        inherits_length = "max_new_tokens" not in changes
        located.append(LocatedEval(name, changed, entry.folder, behaviours, contrast, examples_folder, inherits_length))
    return located
