"""Steering by a function of the activations, the direction and the push: the user's own, or a built-in method's."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from steercurve.core.errors import InputError
from steercurve.core.layers import Layers
from steercurve.core.vector import Float32Array, Parameters
from steercurve.directions.extraction import Fitted
from steercurve.engine.edits import ActivationEdit, Site, like
from steercurve.engine.functions import UserFunction
from steercurve.methods.addition import Addition
from steercurve.methods.method import Recipe, Steering, sink_parameters


@dataclass(frozen=True, eq=False)
class Applied:
    site: Site
    direction: Float32Array
    push: float
    identity: str  # stands for the function in the cache's keys
    function: Callable[[Tensor, Tensor, float], Tensor] = field(compare=False)

    def __call__(self, hidden: Tensor, positions: Tensor) -> Tensor:
        # Copies, since a function may work in place, and other settings share both.
        return self.function(hidden.clone(), like(self.direction, hidden).clone(), self.push)


class ByFunction(Addition):
    """Alpha, its units and the random control are those of addition."""

    exportable = False

    spare_sinks: bool = True

    @abstractmethod
    def edit(self, hidden: Tensor, direction: Tensor, push: float) -> Tensor: ...

    def edits(self, steering: Steering, block: int, layers: Layers, alpha: float) -> list[ActivationEdit]:
        push = self.push(steering, Layers([block]), alpha)
        return [Applied(Site(block), steering.directions[block], push, self.fingerprint, self.edit)]

    def parameters(self, recipe: Recipe, found: Fitted) -> Parameters:
        """A function that only adds a fixed vector can't wreck a sink, and gives just what `add` does."""
        model = recipe.checkpoint.model
        hidden = model.tensor(torch.randn(2, 3, model.width, generator=torch.Generator().manual_seed(0)))
        direction = model.tensor(found.vector.directions[recipe.blocks[0]])
        moves = [self.edit(size * hidden, direction.clone(), 1.0) - size * hidden for size in (1, 1000)]
        is_shift = all(torch.allclose(move, moves[0][0, 0], atol=1e-3) for move in moves)
        return {} if is_shift or not self.spare_sinks else sink_parameters(recipe)


class OwnFunction(ByFunction):
    name = "function"

    function: str | Callable[..., Any]  # "file.py:name" or "module:name"

    def located_in(self, folder: Path) -> Self:
        function = UserFunction(self.function, folder, "method.function", with_globals=True)  # its scores are cached
        return self.model_copy(update={"function": function})

    @cached_property
    def fingerprint(self) -> str:
        if not isinstance(self.function, UserFunction):  # as a run folder names it, and that may be a stranger's
            raise InputError(
                f"this run steers by the function '{self.function}', which isn't run unasked; pass function="
            )
        return self.function.fingerprint

    def edit(self, hidden: Tensor, direction: Tensor, push: float) -> Tensor:
        assert isinstance(self.function, UserFunction)
        edited = self.function(hidden, direction, push)
        if not isinstance(edited, Tensor) or edited.shape != hidden.shape:
            given = list(edited.shape) if isinstance(edited, Tensor) else type(edited).__name__
            raise InputError(f"method.function: given {list(hidden.shape)} it returned {given}; return that shape")
        return edited
