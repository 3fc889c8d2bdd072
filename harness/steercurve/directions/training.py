"""Training a vector on wanted answers, with a penalty on damage that adjusts itself to the budget."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from steercurve.core.errors import RunError
from steercurve.core.requests import Generate, Score
from steercurve.core.setting import Positions
from steercurve.core.vector import Float32Array
from steercurve.directions.lost_facts import Decode, Fact, LostFacts
from steercurve.directions.unlikelihood import OwnLoops
from steercurve.engine.batching import Tuning
from steercurve.engine.edits import Intervention, Shift, Site
from steercurve.engine.engine import Engine
from steercurve.engine.gradients import Shifts, frozen, gradient_passes
from steercurve.engine.model import LanguageModel

Role = Literal["wanted", "facts", "quiz", "prose", "talk"]  # of a text. All but the first are guards

STEPS = 72
ROUND = 36  # steps, after which the same texts come again, unless there are more wanted answers
# How far the first step moves each of eight blocks' vectors, in residual norms. Longer steps spend the budget on noise.
STEP_LENGTH = 0.012
LAST_STEP = 0.15  # as a share of the first
WANTED_PER_STEP = 3
# An answer's first tokens decide the rest. The first counts this much more than late ones, and each next half as much.
OPENING_WEIGHT = 20.0
PENALTY_STEP = 0.2  # the most by which a penalty's logarithm moves in a step
PENALTY_RANGE = (0.03, 100.0)
REHEARSAL_STEPS = 18  # after so many, and again and again, the steered model writes, to show its faults
OVERSHOOT = 1.2  # the alpha at which it does, since the vector is still growing
LIKELIEST = 32  # tokens whose unsteered probabilities are kept. The others count as one


class Guard(NamedTuple):
    """Its damage is the KL divergence from the unsteered model, in nats a token."""

    budget: Literal["perplexity", "accuracy", "chat"]
    aim: float  # the damage to aim at, for each unit of that budget
    first_penalty: float
    steps: slice  # those of a round in which it takes part
    texts_per_step: int = 1
    free_tokens: int = 0  # at the start of a reply, since a behaviour has to begin somewhere


GUARDS: dict[Role, Guard] = {
    "facts": Guard("chat", aim=0.4, first_penalty=2.0, steps=slice(None), texts_per_step=3, free_tokens=2),
    "quiz": Guard("accuracy", aim=4.0, first_penalty=0.1, steps=slice(None), texts_per_step=2),
    "prose": Guard("perplexity", aim=0.45, first_penalty=10.0, steps=slice(0, None, 2)),
    "talk": Guard("chat", aim=0.7, first_penalty=3.0, steps=slice(1, None, 2), free_tokens=3),
}


@dataclass(frozen=True)
class Lesson:
    """All that decides a trained vector, besides the model. Each text has one continuation."""

    texts: Mapping[Role, Sequence[Score]]
    residual_norms: Mapping[int, float]  # of the blocks that are trained together
    positions: Positions
    budgets: Mapping[str, float]  # by the names that guards give
    steps: int
    seed: tuple[int, ...]
    rehearsal: Sequence[Generate] = ()  # the replies in which loops are looked for
    facts: Sequence[Fact] = ()  # which the model is asked at each rehearsal too

    def steering(self, vectors: Mapping[int, Float32Array], alpha: float) -> Intervention:
        shifts = tuple(Shift(Site(block), alpha * vector) for block, vector in vectors.items())
        return Intervention(shifts, self.positions)


def train(engine: Engine, lesson: Lesson, decode: Decode, on_step: Callable[[], None]) -> dict[int, Float32Array]:
    """Adam from zero. After each step, a guard's penalty rises if its damage is above the aim, and falls if below."""
    model = engine.model
    batches = [_Batch(model, roles, lesson, engine.tuning) for roles in _round(lesson)]
    own_loops = None
    lost_facts = LostFacts(engine, lesson.facts, decode, lesson.budgets["chat"])
    penalties = {role: guard.first_penalty for role, guard in GUARDS.items()}
    with frozen(model), engine.fastest_products():
        # In residual norms, so that one rate suits all blocks. Adam moves each coordinate by its rate.
        scaled = torch.zeros(len(lesson.residual_norms), model.width, device=model.device, requires_grad=True)
        optimiser = torch.optim.Adam([scaled], STEP_LENGTH * math.sqrt(8 / scaled.numel()), betas=(0.8, 0.95))
        schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, LAST_STEP, lesson.steps)

        def shifts() -> Shifts:
            return {block: scaled[at] * norm for at, (block, norm) in enumerate(lesson.residual_norms.items())}

        def vectors() -> dict[int, Float32Array]:
            return {block: shift.detach().cpu().numpy() for block, shift in shifts().items()}

        for step in range(lesson.steps):
            if step and step % REHEARSAL_STEPS == 0:
                steering = lesson.steering(vectors(), OVERSHOOT)
                own_loops = OwnLoops(engine, lesson.rehearsal, steering, min(lesson.residual_norms))
                lost_facts.rehearse(steering)
            optimiser.zero_grad()
            losses = batches[step % len(batches)].backward(shifts, {"wanted": 1.0, **penalties})
            if not math.isfinite(sum(losses.values())):
                raise RunError("training gave NaN or infinite values; set model.dtype to bfloat16 or float32")
            if own_loops:
                own_loops.backward(shifts())
            lost_facts.backward(shifts, lesson.positions)
            optimiser.step()
            schedule.step()
            for role in losses.keys() & GUARDS.keys():
                aim = GUARDS[role].aim * lesson.budgets[GUARDS[role].budget]
                penalties[role] = _adjusted(penalties[role], losses[role], aim)
            on_step()
        return vectors()


def _round(lesson: Lesson) -> list[dict[Score, Role]]:
    """The texts of each step, in a seeded order."""
    rng = np.random.default_rng(lesson.seed)
    length = max(ROUND, math.ceil(len(lesson.texts["wanted"]) / WANTED_PER_STEP))
    steps: list[dict[Score, Role]] = [{} for _ in range(min(length, lesson.steps))]
    for role, texts in lesson.texts.items():
        shuffled = cycle([texts[at] for at in rng.permutation(len(texts))])
        guard = GUARDS.get(role)
        for step in steps[guard.steps] if guard else steps:
            step |= dict.fromkeys(islice(shuffled, guard.texts_per_step if guard else WANTED_PER_STEP), role)
    return steps


def _adjusted(penalty: float, damage: float, aim: float) -> float:
    excess = np.clip(damage / max(aim, 1e-9) - 1, -1, 1)
    return float(np.clip(penalty * math.exp(PENALTY_STEP * excess), *PENALTY_RANGE))


class _Batch:
    """The texts of one step, in as many passes as the token budget asks for."""

    def __init__(self, model: LanguageModel, roles: Mapping[Score, Role], lesson: Lesson, tuning: Tuning) -> None:
        self._roles = roles
        self._passes = gradient_passes(model, list(roles), min(lesson.residual_norms), lesson.positions, tuning)

    def backward(self, shifts: Callable[[], Shifts], weights: Mapping[Role, float]) -> dict[Role, float]:
        """Add up the gradient of the weighted losses. Returns each role's loss, which is a mean over its texts."""
        roles = list(self._roles.values())
        losses = dict.fromkeys(roles, 0.0)
        for one_pass, (likeliest, expected) in zip(self._passes, self._unsteered, strict=True):
            logprobs = one_pass.logprobs(shifts())
            divergences = (expected.exp() * (expected - _lumped(logprobs, likeliest))).sum(-1).split(one_pass.lengths)
            terms = []
            for text, own, divergence in zip(one_pass.texts, one_pass.of_targets(logprobs), divergences, strict=True):
                role = self._roles[text]
                loss = _wanted_loss(own) if role == "wanted" else divergence[GUARDS[role].free_tokens :].mean()
                loss = loss / roles.count(role)
                terms.append(weights[role] * loss)
                losses[role] += loss.item()
            torch.stack(terms).sum().backward()
        return losses

    @cached_property
    @torch.no_grad()
    def _unsteered(self) -> list[tuple[Tensor, Tensor]]:
        """For each pass, the likeliest tokens [scored tokens, LIKELIEST], and the distribution lumped by them."""
        found = []
        for one_pass in self._passes:
            logprobs = one_pass.logprobs({})
            likeliest = logprobs.topk(min(LIKELIEST, logprobs.shape[1] - 1)).indices
            found.append((likeliest, _lumped(logprobs, likeliest)))
        return found


def _wanted_loss(logprobs: Tensor) -> Tensor:
    weights = 1 + OPENING_WEIGHT * 0.5 ** torch.arange(len(logprobs), device=logprobs.device)
    return -(weights * logprobs).sum() / weights.sum()


def _lumped(logprobs: Tensor, tokens: Tensor) -> Tensor:
    """The log-probabilities of `tokens` [n, k], and in one more column, of all others together."""
    own = logprobs.gather(1, tokens).clamp(min=-100)
    rest = (1 - own.exp().sum(-1, keepdim=True)).clamp(min=1e-6).log()
    return torch.cat([own, rest], dim=1)
