"""Options that mean the same in every command."""

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import click

from profkit.model.selection import PHASE_NAMES, Bounds
from profkit.render import FORMATS

Command = TypeVar("Command", bound=Callable[..., Any])

_LAST_STEP = 2**62  # A larger number would not fit the columns, and means the same.
PATH = click.Path(readable=False, allow_dash=True)

traces_argument = click.argument("traces", metavar="TRACE...", nargs=-1, required=True, type=PATH)
scheduler_option = click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Read a job's traces on this Dask cluster, not in local processes.",
)


def _bounds(text: str, parse: Callable[[str], int]) -> Bounds:
    try:
        low, high = (parse(part) if part.strip() else None for part in text.split(":", 1))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if low is not None and high is not None and low > high:
        raise click.BadParameter(f"{text!r} ends before it starts")
    return low, high


def _step_number(text: str) -> int:
    if not text.strip().isdecimal():
        raise ValueError(f"{text!r} is not a step number; write 5, 5:8, 5: or :8")
    return min(int(text), _LAST_STEP)


def _steps(_ctx: click.Context, _param: click.Parameter, text: str | None) -> Bounds | None:
    return (
        None if text is None else _bounds(text if ":" in text else f"{text}:{text}", _step_number)
    )


def _window(_ctx: click.Context, _param: click.Parameter, text: str | None) -> Bounds | None:
    if text is None:
        return None
    from profkit.model.units import parse_time

    if ":" not in text:
        raise click.BadParameter("write a start and an end, as in 20ms:1.5s, 20ms: or :1.5s")
    return _bounds(text, parse_time)


def _all_of(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


part_options = _all_of(
    click.option(
        "--steps",
        metavar="A:B",
        callback=_steps,
        help="Use only the steps numbered A to B, both included.",
    ),
    click.option(
        "--window",
        metavar="FROM:TO",
        callback=_window,
        help="Use only this time, counted from the trace's start, as in 20ms:1.5s.",
    ),
    click.option(
        "--step-name",
        metavar="NAME",
        help="Take each range of this name as a step. A * stands for any text.",
    ),
    click.option("--strict", is_flag=True, help="Exit with status 2 on any warning."),
)


top_option = click.option(
    "--top", type=click.IntRange(0), metavar="N", help="Show N rows of each table, or all for 0."
)


roof_option = click.option(
    "--roof",
    metavar="GPU",
    help="Use the peaks of this GPU, or rates such as tflops=312,gbps=2039.",
)


def view_option(names: Iterable[str], listed: bool = False) -> Callable[[Command], Command]:
    """With `listed`, the option's own help names the views."""
    which = f": {', '.join(names)}" if listed else ""
    text = f"Show this table instead of the default report{which}. Repeatable."
    choice = click.Choice(list(names))
    return click.option("--view", "views", multiple=True, type=choice, metavar="NAME", help=text)


def view_list(title: str, views: Mapping[str, str]) -> str:
    return f"\b\n{title}:\n" + "\n".join(f"  {name:<13}{about}" for name, about in views.items())


row_options = _all_of(
    click.option(
        "--filter",
        metavar="TEXT",
        help="Show only names that contain this text or regular expression, in any case.",
    ),
    click.option("--sort", metavar="COLUMN", help="Sort by this column, largest first."),
    click.option("--reverse", is_flag=True, help="Sort the other way."),
    top_option,
)


def _output(ctx: click.Context, _param: click.Parameter, path: str | None) -> str | None:
    if ctx.params.get("format") == "html" and not path and sys.stdout.isatty():
        raise click.UsageError("A terminal cannot show a page, so add -o report.html.")
    return path


force_option = click.option(
    "--force", is_flag=True, help="Replace the output file, whatever it holds."
)


report_options = _all_of(
    part_options,
    click.option(
        "--phase",
        type=click.Choice(PHASE_NAMES),
        help="Use this phase of an inference server, not the one with the most steps.",
    ),
    click.option(
        "--capture",
        multiple=True,
        metavar="FILE",
        type=click.Path(exists=True),
        help="Take the operators of graph replays from this trace of their capture, or a folder "
        "of such traces. Repeatable.",
    ),
    click.option(
        "--format",
        type=click.Choice(FORMATS),
        default="table",
        help="Write the report in this format.",
    ),
    click.option(
        "--unit",
        type=click.Choice(("s", "ms", "us", "ns")),
        help="Show all times in this unit. JSON and CSV always use ns.",
    ),
    click.option(
        "-o",
        "--output",
        metavar="FILE",
        type=click.Path(),
        callback=_output,
        help="Write the report to this file instead of stdout.",
    ),
    force_option,
)


def pick(kind: type[Any], given: dict[str, Any]) -> Any:
    """Make a named tuple from those of a command's options that it has fields for."""
    return kind(**{key: given[key] for key in kind._fields if key in given})
