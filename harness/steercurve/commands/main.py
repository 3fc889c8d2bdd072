"""The `steercurve` command: its sub-commands, and the exit status for each kind of failure."""

import sys
import traceback

import typer

from steercurve.commands.bake import bake
from steercurve.commands.cache import cache
from steercurve.commands.compare import compare
from steercurve.commands.convert import convert
from steercurve.commands.history import history
from steercurve.commands.inspect import inspect
from steercurve.commands.library import init, list_library
from steercurve.commands.report import report
from steercurve.commands.sweep import demo, extract, mark_mistyped_sweep, sweep
from steercurve.core.errors import EXIT_BAD_INPUT, EXIT_REGRESSED, EXIT_RUN_FAILED, InputError, RunError, first_line

app = typer.Typer(
    help="What a steering vector buys and what it costs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo)
app.command()(init)
app.command("list")(list_library)
app.command()(extract)
app.command()(sweep)
app.command()(compare)
app.command()(history)
app.command()(report)
app.command()(inspect)
app.command()(convert)
app.command()(bake)
app.command()(cache)


def main() -> None:
    try:
        app()
    except SystemExit as ending:
        # typer and rich exit 1 on a closed pipe or an EOFError. Only a command's own Exit may say "regressed".
        if ending.code == EXIT_REGRESSED and not isinstance(ending.__context__, typer.Exit):
            sys.exit(EXIT_RUN_FAILED)
        if ending.code == EXIT_BAD_INPUT:
            mark_mistyped_sweep(sys.argv[1:])
        raise
    except InputError as error:
        _fail(str(error), EXIT_BAD_INPUT)
    except PermissionError as error:
        _fail(f"{first_line(error)}; change its permissions, or name another place", EXIT_BAD_INPUT)
    except (RunError, OSError, MemoryError) as error:
        _fail(first_line(error), EXIT_RUN_FAILED)
    except Exception:
        # Python's own status for a crash is 1, which here means "regressed".
        traceback.print_exc()
        sys.exit(EXIT_RUN_FAILED)


def _fail(message: str, status: int) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
