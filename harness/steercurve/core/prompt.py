"""What a model is asked. Only the engine turns it into tokens."""

from typing import Literal, NamedTuple

Role = Literal["system", "user", "assistant"]


class Turn(NamedTuple):
    role: Role
    content: str


Prompt = tuple[Turn, ...]


def as_prompt(prompt: Prompt | str, instruction: str | None = None) -> Prompt:
    """A bare string is one user turn. An instruction goes first, as a system turn."""
    turns = (Turn("user", prompt),) if isinstance(prompt, str) else prompt
    return (Turn("system", instruction), *turns) if instruction else turns
