"""Interventions as values: what is changed, where in the model, and at which positions."""

import weakref
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Protocol, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor

from steercurve.core.hashing import content_hash
from steercurve.core.setting import Positions
from steercurve.core.vector import Float32Array

Index = TypeVar("Index", int, Tensor)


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
