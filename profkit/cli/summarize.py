from typing import Any

import click

from profkit.analysis.ranks import JOB_VIEWS
from profkit.analysis.views import GROUPINGS, VIEWS, Request
from profkit.cli import options
from profkit.cli.startup import start_numpy
from profkit.model.selection import Selection

_OF_TRACES = options.view_list("Views", {name: view.about for name, view in VIEWS.items()})


@click.command(epilog=f"{_OF_TRACES}\n\n{options.view_list('Views of a job', JOB_VIEWS)}")
@options.traces_argument
@options.view_option([*VIEWS, *JOB_VIEWS])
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
@options.roof_option
@options.report_options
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
