import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from profkit.analysis.cost import VIEWS
from profkit.analysis.views import Request
from profkit.cli import options
from profkit.cli.startup import start_numpy
from profkit.errors import ProfkitError
from profkit.model.selection import Selection

# Scripts, and the executables of Linux, macOS and Windows, start with these.
_PROGRAM_STARTS = (b"#!", b"\x7fELF", b"\xcf\xfa\xed", b"\xca\xfe\xba", b"MZ")


class _TracesOrCommand(click.Command):
    """Keeps what follows `--` apart, in `ctx.meta`, unless it is traces."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        if (after := args[cut + 1 :]) and _is_program(after[0]):
            args, ctx.meta["command"] = args[:cut], after
        return super().parse_args(ctx, args)


def _is_program(word: str) -> bool:
    if word == "-" or not os.path.exists(word):
        return word != "-"
    if not (found := shutil.which(word)):
        return word.endswith(".py")
    if found != word or not os.access(word, os.R_OK):
        return True
    # Some file systems mark every file executable.
    with open(word, "rb") as file:
        return file.read(max(map(len, _PROGRAM_STARTS))).startswith(_PROGRAM_STARTS)


@click.command(cls=_TracesOrCommand, epilog=options.view_list("Views", VIEWS))
@click.argument(
    "traces", nargs=-1, metavar="TRACE... | -- COMMAND...", type=click.Path(readable=False)
)
@click.option(
    "--program",
    metavar="FILE",
    type=click.Path(readable=False),
    help="Match the events to the operator types in this file, which has one on each line.",
)
@click.option("--run", "run_name", metavar="NAME", help="Take each range of this name as a run.")
@options.view_option(VIEWS)
@options.row_options
@options.report_options
def cost(
    traces: tuple[str, ...],
    program: str | None,
    run_name: str | None,
    views: tuple[str, ...],
    **given: Any,
) -> int:
    """Show the cost of each operator by its place in the program.

    The figures are medians over all runs in each TRACE, or over those of a COMMAND, which is
    recorded first. A run lies between a _start_profiler_ and a _stop_profiler_ mark. Without
    such marks each step is a run, and without steps the whole trace is one.

    \b
    Examples:
      profkit cost run.pb
      profkit cost monday.json tuesday.json --program ops.txt
      profkit cost trace.json.gz --view hot --sort total_bytes
      profkit cost -- python train.py
    """
    command: list[str] = click.get_current_context().meta.get("command", [])
    if bool(traces) == bool(command):
        raise click.UsageError("Name either traces, or after -- a command to record.")
    start_numpy()
    from profkit.cli.output import console
    from profkit.driver.cost import Costing, checked_views
    from profkit.driver.sources import Source

    selection, status = options.pick(Selection, given), 0
    with console(given) as caller, ExitStack() as stack:
        views = checked_views(views, caller)
        costing = Costing(program, run_name, caller, [word.rpartition("=")[2] for word in command])
        sources = [Source((path,), selection) for path in traces]
        if command:
            keep_stdout_clear = caller.format != "table" and not caller.output_file
            status, recorded = stack.enter_context(_recorded(command, keep_stdout_clear))
            if not recorded:
                return status
            sources = [Source(tuple(recorded), selection, command[0])]
        costing.measure(sources)
        costing.report(views, options.pick(Request, given), caller)
    return status


@contextmanager
def _recorded(command: Sequence[str], keep_stdout_clear: bool) -> Iterator[tuple[int, list[str]]]:
    """The command's exit status and its traces, which last as long as the block."""
    from profkit.cli.record import run_recorded

    with tempfile.TemporaryDirectory(prefix="profkit-") as folder:
        sys.stdout.flush()
        stdout = os.dup(1)
        try:
            if keep_stdout_clear:
                os.dup2(2, 1)
            status, traces = run_recorded(command, os.path.join(folder, "run.pb"))
        finally:
            os.dup2(stdout, 1)
            os.close(stdout)
        if not status and not traces:
            raise ProfkitError("the command recorded nothing, so there is nothing to cost")
        yield status, traces
