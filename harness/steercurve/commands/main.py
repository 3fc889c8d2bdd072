"""The `steercurve` command: its sub-commands, and the exit status for each kind of failure."""

import sys
import traceback

import typer

from steercurve.commands import ask, files, labels, nightly, studies
from steercurve.core.errors import EXIT_BAD_INPUT, EXIT_REGRESSED, EXIT_RUN_FAILED, InputError, RunError, first_line

app = typer.Typer(
    help="What a steering vector buys and what it costs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(studies.find)
app.command(cls=ask.TakingSeveralAlphas)(ask.ask)
app.command()(studies.demo)
app.command()(files.init)
app.command("list")(files.list_library)
app.command()(studies.extract)
app.command()(studies.sweep)
app.command()(labels.label)
app.command()(nightly.compare)
app.command()(nightly.history)
app.command()(files.report)
app.command()(files.inspect)
app.command()(files.convert)
app.command()(studies.bake)
app.command()(studies.cache)


def main() -> None:
    try:
        app()
    except SystemExit as ending:
        # typer and rich exit 1 on a closed pipe or an EOFError. Only a command's own Exit may say "regressed".
        if ending.code == EXIT_REGRESSED and not isinstance(ending.__context__, typer.Exit):
            sys.exit(EXIT_RUN_FAILED)
        if ending.code == EXIT_BAD_INPUT:
            studies.mark_mistyped_sweep(sys.argv[1:])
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
