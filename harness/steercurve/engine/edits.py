"""Edits, which say what is changed where in a model, and the hooks that apply them.

An edit is a value. Every hook is a context manager, and leaves nothing behind.
"""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from steercurve.core.hashing import content_hash
from steercurve.core.setting import Positions
from steercurve.core.vector import Float32Array

Index = TypeVar("Index", int, Tensor)

Change = Callable[[Tensor], Tensor]  # what a hook does to the activations at a site


@dataclass(frozen=True)
class Site:
    """A place in a block: by default its output, which is the residual stream."""

    block: int
    module: str = ""  # path inside the block
    side: Literal["input", "output"] = "output"

    @property
    def last_clean_block(self) -> int:
        """The deepest block that computes the same whatever is done here; -1 if there is none."""
        return self.block if self == Site(self.block) else self.block - 1


class ActivationEdit(Protocol):
    """A change to the activations at one site. Edits are frozen dataclasses, so that they can be hashed and sent."""

    @property
    def site(self) -> Site: ...

    def __call__(self, hidden: Tensor, positions: Tensor) -> Tensor:
        """New values for `hidden` [rows, T, width], whose tokens stand at the 0-based `positions` [rows, T]."""
        ...


_copies: dict[tuple[int, torch.device], Tensor] = {}  # by the id of an array that is still alive


def like(values: NDArray[Any], hidden: Tensor) -> Tensor:
    """An array on the device of some activations. It is sent there once, so it must never change."""
    if hidden.is_cpu:
        return torch.from_numpy(values)
    if (key := (id(values), hidden.device)) not in _copies:
        with torch.inference_mode(False):  # it may later meet a pass that keeps gradients
            _copies[key] = torch.from_numpy(values).to(hidden.device)
        weakref.finalize(values, _copies.pop, key)
    return _copies[key]


@dataclass(frozen=True, eq=False)
class Shift:
    site: Site
    offset: Float32Array  # [width]

    def __call__(self, hidden: Tensor, positions: Tensor) -> Tensor:
        return hidden + like(self.offset, hidden)


@dataclass(frozen=True, eq=False)
class Intervention:
    edits: tuple[ActivationEdit, ...] = ()
    positions: Positions = "all"
    origin: int = 0  # the position that the edits count from

    @cached_property
    def fingerprint(self) -> str:
        return content_hash(self.edits, (self.positions, self.origin) if self.edits else None)

    @property
    def last_clean_block(self) -> int:
        return min(edit.site.last_clean_block for edit in self.edits)


UNSTEERED = Intervention()


def is_steered(mode: Positions, position: Index, prompt_length: Index | int) -> Index:
    """The one rule for scoring and generation alike. The last prompt position predicts the first answer token."""
    if mode == "response":
        return position >= prompt_length - 1
    if mode == "prompt":
        return position < prompt_length
    return position >= 0


@dataclass(frozen=True, eq=False)
class SparingSinks:
    """An edit that leaves out attention sinks. The first position always counts, since its norm grows only later."""

    edit: ActivationEdit
    norm: float

    @property
    def site(self) -> Site:
        return self.edit.site

    def __call__(self, hidden: Tensor, positions: Tensor) -> Tensor:
        is_sink = (positions == 0) | (hidden.norm(dim=-1) > self.norm)
        return torch.where(is_sink[..., None], hidden, self.edit(hidden, positions))


class Rows:
    """The rows of the batch in flight. `positions` and `steered` are [rows, T]."""

    def __init__(self, owners: ArrayLike, positions: Tensor, steered: Tensor) -> None:
        self.positions, self.steered = positions, steered
        self.assign(owners)

    def assign(self, owners: ArrayLike) -> None:
        """Give each row the index of its intervention."""
        self.owners = np.array(owners, dtype=np.int64)
        self.by_owner = np.argsort(self.owners, kind="stable")


Editor = Callable[[Tensor, Tensor, Rows], Tensor]  # from [rows, T, width] and their positions


class _Stop(Exception):
    pass


@contextmanager
def intercepting(blocks: Sequence[nn.Module], changes: Mapping[Site, Change]) -> Iterator[None]:
    """Pass the activations at each site through its change. Later interceptions see what earlier ones made."""

    def on_input(change: Change, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if args:
            return (change(args[0]), *args[1:]), kwargs
        return args, {**kwargs, "hidden_states": change(kwargs["hidden_states"])}

    def on_output(change: Change, _: nn.Module, __: Any, output: Any) -> Any:
        return change(output) if isinstance(output, Tensor) else (change(output[0]), *output[1:])

    with ExitStack() as stack:
        for site, change in changes.items():
            module = blocks[site.block].get_submodule(site.module)
            if site.side == "input":
                stack.enter_context(module.register_forward_pre_hook(partial(on_input, change), with_kwargs=True))
            else:
                stack.enter_context(module.register_forward_hook(partial(on_output, change)))
        yield


def editing(
    blocks: Sequence[nn.Module], interventions: Sequence[Intervention], rows: Rows
) -> AbstractContextManager[None]:
    """Apply each intervention to its own rows. `rows` may be updated between forward passes."""
    return editing_current_rows(blocks, interventions, lambda: rows)


def editing_current_rows(
    blocks: Sequence[nn.Module], interventions: Sequence[Intervention], current_rows: Callable[[], Rows | None]
) -> AbstractContextManager[None]:
    """The same, where each thread has rows of its own. A pass with none is left alone."""
    edits_at: dict[Site, list[list[ActivationEdit]]] = defaultdict(lambda: [[] for _ in interventions])
    for index, intervention in enumerate(interventions):
        for edit in intervention.edits:
            edits_at[edit.site][index].append(edit)
    origins = [intervention.origin for intervention in interventions]
    changes = {site: partial(_apply, _editor(edits, origins), current_rows) for site, edits in edits_at.items()}
    return intercepting(blocks, changes)


def _apply(edit: Editor, current_rows: Callable[[], Rows | None], activations: Tensor) -> Tensor:
    if (rows := current_rows()) is None:
        return activations
    # Asked for the last logits only, a model may leave out the earlier tokens in its upper blocks (Gemma 4 does).
    present = slice(-activations.shape[1] if activations.ndim == 3 else 0, None)
    positions, steered = (part[:, present].to(activations.device) for part in (rows.positions, rows.steered))
    hidden = activations.reshape(*steered.shape, -1)  # some modules see rows and tokens flattened
    return torch.where(steered[..., None], edit(hidden, positions, rows), hidden).reshape_as(activations)


def _editor(edits_by_owner: list[list[ActivationEdit]], origins: list[int]) -> Editor:
    """Shifts, which most sweeps have alone, are one operation however many they are."""
    shifts = {owner: edit for owner, edits in enumerate(edits_by_owner) for edit in edits if isinstance(edit, Shift)}
    if len(edits_by_owner) > 1 and len(shifts) == sum(map(len, edits_by_owner)):
        nothing = np.zeros_like(next(iter(shifts.values())).offset)
        offsets = np.stack([shifts[owner].offset if owner in shifts else nothing for owner in range(len(origins))])
        return partial(_shift_together, offsets)
    return partial(_edit_in_turn, edits_by_owner, origins)


def _shift_together(offsets: Float32Array, hidden: Tensor, positions: Tensor, rows: Rows) -> Tensor:
    """`offsets` is [interventions, width]."""
    by_row = like(offsets, hidden)[like(rows.owners, hidden), None]
    return (hidden + by_row).to(hidden.dtype)


def _edit_in_turn(
    edits_by_owner: list[list[ActivationEdit]], origins: list[int], hidden: Tensor, positions: Tensor, rows: Rows
) -> Tensor:
    edited = hidden.clone()
    counts = np.bincount(rows.owners, minlength=len(origins)).tolist()
    rows_by_owner = like(rows.by_owner, hidden).split(counts)
    for edits, origin, owned in zip(edits_by_owner, origins, rows_by_owner, strict=True):
        if not len(owned):
            continue
        for edit in edits:
            edited[owned] = edit(edited[owned].float(), positions[owned] - origin).to(hidden.dtype)
    return edited


@contextmanager
def recording(blocks: Sequence[nn.Module], sites: Iterable[Site]) -> Iterator[dict[Site, Tensor]]:
    """Collect the activations at `sites`, and end the forward pass as soon as all are in. Only in this thread."""
    wanted, thread = set(sites), threading.get_ident()
    recorded: dict[Site, Tensor] = {}

    def record(site: Site, hidden: Tensor) -> Tensor:
        if threading.get_ident() != thread:
            return hidden
        recorded[site] = hidden.clone()  # a later block may work in place
        if len(recorded) == len(wanted):
            raise _Stop
        return hidden

    with intercepting(blocks, {site: partial(record, site) for site in wanted}), suppress(_Stop):
        yield recorded


@contextmanager
def overriding(replacements: Iterable[tuple[object, Callable[..., Any]]], method: str = "forward") -> Iterator[None]:
    """Replace a method on some objects. accelerate sets `forward` on instances too, so what was there is put back."""
    with ExitStack() as stack:
        for owner, replacement in replacements:
            own = vars(owner)
            if method in own:
                stack.callback(own.update, {method: own[method]})
            stack.callback(own.pop, method, None)
            own[method] = replacement
        yield
