"""The command line. Commands import NumPy and the readers only when they run."""

import gc
import sys
from importlib import import_module
from typing import NoReturn

import click

from profkit.agent.version import __version__
from profkit.cli import streams
from profkit.errors import ProfkitError

COMMANDS = {
    "summarize": "Show where the time and memory went.",
    "explain": "Say why the step is slow, and what a fix would save.",
    "diff": "Compare two runs, and gate CI on the result.",
    "cost": "Show the cost of each operator by its place in the program.",
    "record": "Run a program unchanged, and save its trace.",
    "convert": "Convert a trace to another format, whole or in part.",
}
"""Each command is the function of its name in the module of its name."""


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"profkit.cli.{cmd_name}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="profkit")
def profkit() -> None:
    """Read the traces that ML profilers write, without the framework.

    \b
    Example:
      profkit summarize trace.json.gz
    """


def main() -> NoReturn:
    streams.stand_in_for_closed()
    try:
        sys.exit(profkit.main(prog_name="profkit", standalone_mode=False))
    except click.ClickException as error:
        with streams.standard_error():
            error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(130)  # A shell reports this status after Ctrl-C.
    except (ProfkitError, MemoryError, OSError) as error:
        from profkit.cli.output import say

        if isinstance(error, OSError):  # For example, --help was written to a full disk.
            streams.discard(sys.stdout)
        say("error: out of memory" if isinstance(error, MemoryError) else f"error: {error}")
        sys.exit(2)
    finally:
        gc.freeze()  # This spares the interpreter a last walk over every object.
