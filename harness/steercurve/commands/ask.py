"""`steercurve ask`: its options, and whether it answers one prompt or holds a conversation."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import steercurve

NUMBER = r"[-+]?[\d.]+([eE][-+]?\d+)?"


class TakingSeveralAlphas(TyperCommand):
    """An option takes one value, so "--alpha 0.2 -0.2" is read as "--alpha 0.2 --alpha -0.2"."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelt_out: list[str] = []
        for argument in args:
            follows_an_alpha = spelt_out[-2:-1] == ["--alpha"] or "".join(spelt_out[-1:]).startswith("--alpha=")
            if follows_an_alpha and re.fullmatch(NUMBER, argument):
                spelt_out.append("--alpha")
            spelt_out.append(argument)
        return super().parse_args(ctx, spelt_out)


def ask(
    run: Annotated[Path, typer.Argument(help="A run folder.")],
    prompt: Annotated[str | None, typer.Argument(help="What to ask. Leave it out for a conversation.")] = None,
    alpha: Annotated[list[float] | None, typer.Option(help="One or more strengths. Default: the verdict's.")] = None,
    layer: Annotated[str | None, typer.Option(help="One of the run's layers. Default: the verdict's.")] = None,
    system: Annotated[str | None, typer.Option(help='The system prompt; "" for none. Default: the run\'s.')] = None,
    max_new_tokens: Annotated[int | None, typer.Option(min=1, help="The longest answer.")] = None,
    model: Annotated[str | None, typer.Option(help="A Hub id or a folder. Default: the run's.")] = None,
    function: Annotated[str | None, typer.Option(help="For a run of your own method, its FILE.py:NAME.")] = None,
    trust_remote_code: Annotated[bool, typer.Option("--trust-remote-code", help="Run a model's own code.")] = False,
) -> None:
    """Show answers side by side, unsteered and steered by a run's vector: to one prompt, or in a conversation."""
    from steercurve.api.ask import check_prompt
    from steercurve.commands.conversation import answer_once, converse

    if prompt is not None:
        check_prompt(prompt)
    conversation = steercurve.Conversation(
        run,
        alpha or (),
        layer=layer,
        system=system,
        max_new_tokens=max_new_tokens,
        model=model,
        function=function,
        trust_remote_code=trust_remote_code,
    )
    if prompt is None:
        converse(conversation)
    else:
        answer_once(conversation, prompt)
