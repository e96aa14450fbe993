from typing import Any

import click

from profkit.analysis.views import EXPLAIN_VIEWS
from profkit.cli import options
from profkit.cli.startup import start_numpy
from profkit.model.selection import Selection


@click.command()
@options.traces_argument
@click.option(
    "--what-if",
    "what_ifs",
    multiple=True,
    metavar="NAME=2x",
    help="Predict the step if NAME ran twice as fast, or with NAME=0 if it took no time. NAME is "
    "part of the name of a kernel, operator or range, or it is a stage, communication, host or "
    "device. CAUSE=fixed gives the saving of a finding. Repeatable.",
)
@options.view_option(EXPLAIN_VIEWS, listed=True)
@options.top_option
@options.roof_option
@options.report_options
@options.scheduler_option
def explain(
    traces: tuple[str, ...],
    what_ifs: tuple[str, ...],
    views: tuple[str, ...],
    top: int | None,
    **given: Any,
) -> None:
    """Say why the step in TRACE is slow, and what a fix would save.

    For the ranks of a job (a folder, a pattern or several traces), also say which rank the
    others wait for, and why.

    \b
    Examples:
      profkit explain trace.json.gz
      profkit explain trace.json.gz --what-if 'gemm=2x' --what-if 'data_loader=0'
      profkit explain ranks/
    """
    start_numpy()
    from profkit.cli.output import console
    from profkit.driver import explain as driver
    from profkit.driver.sources import Source

    with console(given) as caller:
        driver.explain(Source(traces, options.pick(Selection, given)), what_ifs, views, top, caller)
