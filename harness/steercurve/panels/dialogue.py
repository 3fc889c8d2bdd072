"""The answers that a generate eval asks for: of each prompt, several samples, and of each sample, every turn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from steercurve.core.errors import InputError
from steercurve.core.items import PromptItem
from steercurve.core.prompt import Turn

MOST_ANSWERS = 250_000  # for one setting; they are all held in memory


@dataclass(frozen=True)
class Step:
    item: PromptItem  # with the user's turns so far, and none of the model's replies
    number: int  # (row * samples + sample) * most turns + turn
    turn: int  # from 0
    first: int  # the index of its conversation's first step
    previous: int | None  # and of the step whose reply it follows


def steps_of(items: Sequence[PromptItem], samples: int) -> list[Step]:
    """In order of turn, so that each step comes after the one that it needs."""
    answers = samples * sum(1 + len(item.later) for item in items)
    if answers > MOST_ANSWERS:
        raise InputError(
            f"{len(items):,} prompts with their samples and turns make {answers:,} answers for each setting, "
            f"and the limit is {MOST_ANSWERS:,}; lower the eval's 'limit' or 'samples'"
        )
    turns = 1 + max(len(item.later) for item in items)
    copies = [(item, item.row * samples + sample) for item in items for sample in range(samples)]
    steps = [Step(item, number * turns, 0, at, None) for at, (item, number) in enumerate(copies)]
    for at, step in enumerate(steps):  # which grows
        if later := step.item.later:
            earlier = (*step.item.earlier, Turn("user", step.item.prompt))
            item = replace(step.item, prompt=later[0], earlier=earlier, later=later[1:])
            steps.append(Step(item, step.number + 1, step.turn + 1, step.first, at))
    return steps
