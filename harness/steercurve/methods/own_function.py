"""Steering by a function of the activations, the direction and the push: the user's own, or a built-in method's."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from steercurve.core.errors import InputError
from steercurve.core.hashing import content_hash
from steercurve.core.layers import Layers
from steercurve.core.vector import Float32Array, Parameters, unit_rows
from steercurve.directions.extraction import Fitted
from steercurve.engine.checkpoint import Checkpoint
from steercurve.engine.edits import ActivationEdit, Site, like
from steercurve.engine.model import LanguageModel
from steercurve.engine.user_function import UserFunction
from steercurve.methods.addition import Addition
from steercurve.methods.method import Recipe, Steering, sink_parameters

TRIAL_SHAPE = (2, 257)  # rows and positions of the fixed activations that a user's function is tried on
TRIAL_PUSHES = (-3.0, 0.5, 40.0)
ROUNDING = 0.02  # of a position's move: a function may compute in half precision


@dataclass(frozen=True, eq=False)
class Applied:
    site: Site
    direction: Float32Array
    push: float
    identity: str  # stands for the function in a store's keys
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
        return [Applied(Site(block), steering.directions[block], push, self.name, self.edit)]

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
    runs_users_code = True

    function: str | Callable[..., Any]  # "file.py:name" or "module:name"

    def located_in(self, folder: Path) -> Self:
        return self.model_copy(update={"function": UserFunction(self.function, folder, "method.function")})

    def fingerprint(self, checkpoint: Checkpoint) -> str:
        hidden, direction = _trial_inputs(checkpoint.model)
        moves = [(self.edit(hidden.clone(), direction.clone(), push) - hidden).cpu().double() for push in TRIAL_PUSHES]
        figures = [float(figure) for move in moves for figure in (move.norm(), (move * direction.cpu()).sum())]
        return content_hash(self._loaded().fingerprint(figures), self.spare_sinks)

    def parameters(self, recipe: Recipe, found: Fitted) -> Parameters:
        self._require_positions_apart(recipe.checkpoint.model)
        return super().parameters(recipe, found)

    def edits(self, steering: Steering, block: int, layers: Layers, alpha: float) -> list[ActivationEdit]:
        self._loaded()  # refused here, and not in the middle of a forward pass
        return super().edits(steering, block, layers, alpha)

    def edit(self, hidden: Tensor, direction: Tensor, push: float) -> Tensor:
        edited = self._loaded()(hidden, direction, push)
        if not isinstance(edited, Tensor) or edited.shape != hidden.shape:
            given = list(edited.shape) if isinstance(edited, Tensor) else type(edited).__name__
            raise InputError(f"method.function: given {list(hidden.shape)} it returned {given}; return that shape")
        return edited

    def _loaded(self) -> UserFunction:
        if not isinstance(self.function, UserFunction):  # as a run folder names it, and that may be a stranger's
            raise InputError(
                f"this run steers by the function '{self.function}', which isn't run unasked; pass function="
            )
        return self.function

    def _require_positions_apart(self, model: LanguageModel) -> None:
        """A sweep and `steer` put tokens into calls in different ways, which must make no difference."""
        hidden, direction = _trial_inputs(model)
        tokens = hidden.flatten(0, 1)
        for push in TRIAL_PUSHES:
            together = self.edit(hidden.clone(), direction.clone(), push).flatten(0, 1)
            slack = ROUNDING * (together - tokens).norm(dim=-1) + 1e-5 * tokens.norm(dim=-1)
            for count in (len(tokens), 3):  # each in a row of its own, and then a few without the rest
                apart = self.edit(tokens[:count, None].clone(), direction.clone(), push)[:, 0]
                if ((apart - together[:count]).norm(dim=-1) > slack[:count]).any():
                    raise InputError(
                        f"method.function: what '{self.function}' does to a position depends on its place, on the "
                        "others or on chance; treat each position on its own, and choose among them with 'positions'"
                    )


def _trial_inputs(model: LanguageModel) -> tuple[Tensor, Tensor]:
    """Fixed activations, whose sizes span a thousandfold so that they reach most branches, and a unit direction."""
    generator = np.random.default_rng(0)
    sizes = 10 ** generator.uniform(-1, 2, (*TRIAL_SHAPE, 1))
    hidden = sizes * generator.standard_normal((*TRIAL_SHAPE, model.width))
    return model.tensor(hidden), model.tensor(unit_rows(generator.standard_normal(model.width)))
