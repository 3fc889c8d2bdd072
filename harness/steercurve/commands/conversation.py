"""A conversation in the terminal: reading prompts and commands, and showing the replies."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import typer
from more_itertools import peekable
from rich.console import Console
from rich.text import Text

from steercurve.api.ask import Conversation, Reply, Watcher
from steercurve.core.errors import InputError, suggestion
from steercurve.core.labels import printable
from steercurve.core.layers import Layers
from steercurve.reporting.replies import Side, print_sides, showing_progress

COMMAND = re.compile(r"(/[A-Za-z?]+)([\s=].*)?", re.DOTALL)  # so that a path such as /etc/hosts is a prompt
COMMANDS = ("/alpha", "/again", "/new", "/help", "/quit")
LOCAL_MODES = 3  # their place among a terminal's attributes
HELP = """\
/alpha A [B ...]  steer the next answers at these strengths
/again            answer the last prompt again
/new              start a new conversation
/quit             leave, as Ctrl-D does. Ctrl-C stops an answer"""


def answer_once(conversation: Conversation, prompt: str) -> None:
    _show_turn(partial(conversation.say, prompt), Console())


def converse(conversation: Conversation) -> None:
    if sys.stdin.isatty():
        _talk(conversation, Console())
    else:
        _follow_script(conversation, Console())


def _talk(conversation: Conversation, console: Console) -> None:
    """A mistake or Ctrl-C costs one turn, and not the conversation and the loaded model."""
    _note(f"Type a prompt, or a command:\n{HELP}", console)
    for line in _typed_lines(console):
        try:
            with _without_echo():
                _obey(line, conversation, console)
        except InputError as error:
            _note(f"error: {error}", console)
        except KeyboardInterrupt:
            _note("Stopped. Those answers are left out of the conversation; /again asks anew.", console)


def _typed_lines(console: Console) -> Iterator[str]:
    with suppress(ImportError):  # Windows has no readline, and its console edits lines itself
        import readline

        if "libedit" not in (readline.__doc__ or ""):
            readline.parse_and_bind("set enable-bracketed-paste on")  # so that pasted lines are one prompt
    with suppress(EOFError):
        while True:
            console.line()
            yield input("> ")
    console.line()


@contextmanager
def _without_echo() -> Iterator[None]:
    """An echoed key, such as ^C, would move the cursor from where the replies are redrawn. Keys wait to be read."""
    if sys.platform == "win32":  # whose console echoes only while a line is read
        yield
        return
    import termios

    usual, quiet = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
    quiet[LOCAL_MODES] &= ~termios.ECHO
    try:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, quiet)
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, usual)


def _follow_script(conversation: Conversation, console: Console) -> None:
    """Each line of a file or a pipe is a turn or a command. No one is there to mend a mistake, so it ends the talk."""
    decoded = (line.decode("utf-8-sig", "surrogateescape").rstrip() for line in sys.stdin.buffer)
    lines = peekable(filter(None, decoded))
    if not lines:
        raise InputError("there is no prompt, and no terminal to type one in; give one, or pipe some in")
    for line in lines:
        console.print(Text(f"\n> {printable(line)}"))
        _obey(line, conversation, console)


def _obey(line: str, conversation: Conversation, console: Console) -> None:
    if command := COMMAND.fullmatch(line):
        _run_command(command[1].lower(), (command[2] or "").strip("= "), conversation, console)
    elif line.strip():
        _show_turn(partial(conversation.say, line.strip()), console)


def _run_command(name: str, argument: str, conversation: Conversation, console: Console) -> None:
    match name:
        case "/alpha":
            conversation.alphas = _parse_alphas(argument)
            _note(f"The next answers are at α = {', '.join(f'{alpha:g}' for alpha in conversation.alphas)}.", console)
        case "/again" | "/new" if argument:
            raise InputError(f"{name} takes nothing after it")
        case "/again":
            _show_turn(conversation.again, console)
        case "/new":
            conversation.clear()
            _note("This is a new conversation.", console)
        case "/help" | "/?":
            _note(HELP, console)
        case "/quit" | "/exit" | "/bye":
            raise typer.Exit
        case _:
            remedy = f"begin it with a space. Otherwise, {suggestion(name, COMMANDS)}"
            raise InputError(f"{name} isn't a command; if it is a prompt, {remedy}")


def _parse_alphas(text: str) -> list[float]:
    """A comma parts numbers only before a space, since "0,5" may well mean a half."""
    try:
        return [float(word.removesuffix(",")) for word in text.split()]
    except ValueError:
        raise InputError(f"'{text}' isn't a list of numbers; write it as /alpha 0.5 or /alpha -1 1") from None


def _show_turn(answer: Callable[[Watcher], list[Reply]], console: Console) -> None:
    """What was written stays on the screen, also if the turn is interrupted."""
    latest: list[Reply] = []
    try:
        with showing_progress(console) as show:

            def watch(replies: list[Reply]) -> None:
                latest[:] = replies
                show(_sides(replies))

            answer(watch)
    finally:
        if latest:
            print_sides(_sides(latest), console)


def _sides(replies: list[Reply]) -> list[Side]:
    return [Side(_heading(reply, side), _text(reply)) for side, reply in enumerate(replies)]


def _heading(reply: Reply, side: int) -> str:
    if side == 0:
        return "unsteered"
    count = len(Layers.of(reply.layer))
    layers = f"layer {reply.layer}" if count == 1 else f"{count} layers"
    setting = f"{layers}, α = {reply.alpha:g}"
    if reply.alpha and not reply.steered:
        return f"{setting} (not steered: the first prompt doesn't meet 'when')"
    return setting if reply.measured else f"{setting} (not measured)"


def _text(reply: Reply) -> str:
    if reply.finished:
        return reply.text
    # Reasoning isn't shown, and may last a long time.
    return f"{reply.text} […]" if reply.text else f"[no answer yet, at token {reply.tokens}]"


def _note(text: str, console: Console) -> None:
    console.print(Text(printable(text), "dim"))
