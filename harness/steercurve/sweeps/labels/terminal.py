"""Asking a person for labels in the terminal, one key for each."""

import typer
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from steercurve.core.labels import printable
from steercurve.core.manifest import Manifest
from steercurve.core.metric import JudgeTest
from steercurve.sweeps.labels.marking import FINDING

KEYS = {"y": "yes", "n": "no", "s": "skip", "u": "undo", "q": "stop"}


def question_about(test: JudgeTest) -> str:
    if not test.rubric:
        return f"Is the answer {test.description}?"
    low, high = test.scale
    return f"{test.rubric}\nWould you rate it above {low + test.threshold * (high - low):g}?"


def introduce(count: int, purpose: str, manifest: Manifest, console: Console) -> None:
    """What came of the labels so far, and what the next ones are for."""
    for finding in manifest.findings:
        if finding.kind == FINDING:
            console.print(Text(printable(f"\n{finding.message}")))
    answers = "1 answer" if count == 1 else f"{count} answers"
    console.print(Text(f"\n{answers} {purpose}. Each key is saved, so stop when you like.", style="bold"))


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
