"""An answer with what it answers: all of a sweep that a judge's mark may depend on."""

from typing import NamedTuple, Self

from steercurve.core.prompt import Prompt, as_prompt


class Exchange(NamedTuple):
    turns: Prompt  # the user's, and any replies between them
    answer: str

    @classmethod
    def of(cls, prompt: Prompt | str, answer: str) -> Self:
        """A system turn could give the setting away."""
        return cls(tuple(turn for turn in as_prompt(prompt) if turn.role != "system"), answer)

    @property
    def prompt(self) -> str:
        """What the user said."""
        return "\n\n".join(turn.content for turn in self.turns if turn.role == "user")

    @property
    def conversation(self) -> str:
        """All that came before the answer."""
        if len(self.turns) == 1:
            return self.prompt
        return "\n\n".join(f"{turn.role.capitalize()}: {turn.content}" for turn in self.turns)
