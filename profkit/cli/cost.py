import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import click

from profkit.analysis.cost import VIEWS
from profkit.analysis.views import Request
from profkit.cli import options, start_numpy
from profkit.errors import ProfkitError

if TYPE_CHECKING:
    from profkit.analysis.cost.samples import Samples
    from profkit.model.notices import Notices

_VIEW_LIST = "\b\nViews:\n" + "\n".join(f"  {name:<10}{about}" for name, about in VIEWS.items())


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
        return file.read(4).startswith((b"#!", b"\x7fELF", b"\xcf\xfa\xed", b"\xca\xfe\xba", b"MZ"))


@click.command(cls=_TracesOrCommand, epilog=_VIEW_LIST)
@click.argument(
    "traces", nargs=-1, metavar="TRACE... | -- COMMAND...", type=click.Path(readable=False)
)
@click.option(
    "--program",
    metavar="FILE",
    type=click.Path(readable=False),
    help="Line the events up with these operator types, one a line.",
)
@click.option("--run", "run_name", metavar="NAME", help="Take each range of this name as a run.")
@click.option(
    "--view",
    "views",
    multiple=True,
    type=click.Choice(list(VIEWS)),
    metavar="NAME",
    help="Show this table, not the default report. Repeatable.",
)
@options.row_options
@options.part_options
@options.phase_option
@options.style_options
def cost(
    traces: Sequence[str],
    program: str | None,
    run_name: str | None,
    views: tuple[str, ...],
    **given: Any,
) -> int:
    """Show the cost of each operator by its place in the program.

    The figures are medians over all runs in each TRACE, or over those of a COMMAND, which is
    recorded first. A run lies between a _start_profiler_ and a _stop_profiler_ mark, else it is
    a step, else the whole trace.

    \b
    Examples:
      profkit cost run.pb
      profkit cost monday.json tuesday.json --program ops.txt
      profkit cost trace.json.gz --view hot --sort total_bytes
      profkit cost -- python train.py
    """
    command: list[str] = click.get_current_context().meta.get("command", [])
    request: Request = options.pop(Request, given)
    style: options.Style = options.pop(options.Style, given)
    part: options.Part = options.pop(options.Part, given)
    if bool(traces) == bool(command):
        raise click.UsageError("Name either traces, or after -- a command to record.")
    if style.format == "csv":
        if len(set(views)) > 1:
            raise click.UsageError("CSV holds one table: give one --view.")
        views = views or ("ops",)
    if [*traces, program].count("-") > 1:
        raise click.UsageError("Standard input can be read only once.")
    start_numpy()
    from profkit.analysis.cost.report import Costs
    from profkit.analysis.cost.samples import Samples
    from profkit.cli import output
    from profkit.formats.folders import traces_in
    from profkit.formats.program import read_program

    named, traces = traces or command[:1], [file for path in traces for file in traces_in(path)]
    arguments = [word.rpartition("=")[2] for word in command]
    output.check_report_target(style, [*traces, *filter(None, [program]), *arguments])
    samples = Samples(run_name, None if program is None else read_program(program))
    status = 0
    with ExitStack() as stack:
        if command:
            keep_stdout_clear = style.format != "table" and style.output in (None, "-")
            status, traces = stack.enter_context(_recorded(command, keep_stdout_clear))
            if status and not traces:
                return status
        of_files = _measure(samples, traces, part)
    costs = Costs(samples)
    output.warn("cost", costs.warnings, part.strict)
    for_people = style.format not in ("json", "csv")
    output.emit(costs.report(views, request, of_files, for_people), style, named)
    return status


def _measure(samples: "Samples", paths: Sequence[str], part: options.Part) -> "Notices":
    """Returns the files' own warnings, which have been printed."""
    from profkit.cli import reading
    from profkit.formats.files import display_name
    from profkit.formats.keep import Keep
    from profkit.model.notices import Notices

    warnings = Notices()
    for path in paths:
        trace = reading.read(path, Keep.TIMES, options.Part(strict=part.strict))
        warnings.extend(trace.warnings)
        try:
            samples.add(trace, os.path.basename(path), [part.selection])
        except ProfkitError as error:
            raise ProfkitError(f"{display_name(path)}: {error}") from error
        del trace  # before the next one is read
    return warnings


@contextmanager
def _recorded(command: Sequence[str], keep_stdout_clear: bool) -> Iterator[tuple[int, list[str]]]:
    """The command's exit status and its traces, which last as long as the block."""
    from profkit.cli.output import clean_termination
    from profkit.cli.record import run_recorded

    with clean_termination(), tempfile.TemporaryDirectory(prefix="profkit-") as folder:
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
