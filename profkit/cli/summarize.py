from typing import Any

import click

from profkit.analysis.ranks import JOB_VIEWS
from profkit.analysis.views import GROUPINGS, VIEWS, Request
from profkit.cli import options
from profkit.cli.startup import start_numpy
from profkit.model.selection import Selection


def _listing(title: str, views: dict[str, str]) -> str:
    return f"\b\n{title}:\n" + "\n".join(f"  {name:<13}{about}" for name, about in views.items())


_TRACE_LIST = _listing("Views", {name: view.about for name, view in VIEWS.items()})


@click.command(epilog=f"{_TRACE_LIST}\n\n{_listing('Views of a job', JOB_VIEWS)}")
@options.traces_argument
@click.option(
    "--view",
    "views",
    multiple=True,
    type=click.Choice([*VIEWS, *JOB_VIEWS]),
    metavar="NAME",
    help="Show this table instead of the default report. Repeatable.",
)
@click.option(
    "--group-by",
    multiple=True,
    type=click.Choice(GROUPINGS),
    metavar="KEY",
    help=f"Split rows by {', '.join(GROUPINGS)}. Repeatable.",
)
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    metavar="KIND",
    help="List only events of this kind. Repeatable.",
)
@options.row_options
@options.part_options
@options.phase_option
@options.style_options
@options.scheduler_option
def summarize(traces: tuple[str, ...], views: tuple[str, ...], **given: Any) -> None:
    """Show where the time and memory went in TRACE ("-" for stdin).

    For a folder, a pattern or several traces, compare them as the ranks of a job.

    \b
    Examples:
      profkit summarize run.pb
      profkit summarize trace.json.gz --view kernels --top 5
      profkit summarize trace.json --view operators --group-by shape
      profkit summarize ranks/ --view collectives
    """
    start_numpy()
    from profkit.cli.output import console
    from profkit.driver import summarize as driver
    from profkit.driver.sources import Source

    source = Source(traces, options.pick(Selection, given))
    with console(given) as caller:
        driver.summarize(source, views, options.pick(Request, given), caller)
