"""Asking a person for labels in the terminal, one key for each."""

import typer
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from steercurve.core.labels import printable

KEYS = {"y": "yes", "n": "no", "s": "skip", "u": "undo", "q": "stop"}


def introduce(count: int, purpose: str, console: Console) -> None:
    console.print(Text(f"\n{count} answers {purpose}. Each key is saved, so stop when you like.", style="bold"))


def ask_for_label(prompt: str, answer: str, question: str, left: int, console: Console) -> str:
    """One of the values of `KEYS`. Nothing of the setting or the judge's mark is shown."""
    console.rule(Text(f"{left} left"), align="left")
    for heading, text in (("Prompt", prompt), ("Answer", answer)):
        console.print(Text(heading, style="bold"))
        console.print(Padding(Text(printable(text)), (0, 0, 0, 2), expand=False))
    console.print(Text(printable(question), style="bold"))
    console.print(Text("  ".join(f"[{key}] {word}" for key, word in KEYS.items()) + " "), end="")
    choice = _next_choice()
    console.print(Text(f"> {choice}"))
    return choice


def _next_choice() -> str:
    try:
        while key := typer.getchar():
            if key.lower() in KEYS:
                return KEYS[key.lower()]
    except EOFError:
        pass  # Ctrl-D
    return "stop"
