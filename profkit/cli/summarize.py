from functools import partial
from typing import Any

import click

from profkit.analysis.ranks import JOB_VIEWS, ONE_RANK_VIEWS
from profkit.analysis.views import GROUPINGS, GROUPINGS_WITH_DETAILS, VIEWS, Request
from profkit.cli import options, rank_options, start_numpy
from profkit.errors import ProfkitError


def _listing(title: str, views: dict[str, str]) -> str:
    return f"\b\n{title}:\n" + "\n".join(f"  {name:<13}{about}" for name, about in views.items())


_TRACE_LIST = _listing("Views", {name: view.about for name, view in VIEWS.items()})


@click.command(epilog=f"{_TRACE_LIST}\n\n{_listing('Views of a job', JOB_VIEWS)}")
@rank_options.traces
@click.option(
    "--view",
    "views",
    multiple=True,
    type=click.Choice([*VIEWS, *JOB_VIEWS]),
    metavar="NAME",
    help="Show this table, not the default report. Repeatable.",
)
@click.option(
    "--group-by",
    multiple=True,
    type=click.Choice(GROUPINGS),
    metavar="KEY",
    help=f"Split rows by {', '.join(GROUPINGS)}. Repeatable.",
)
@click.option(
    "--kind", "kinds", multiple=True, metavar="KIND", help="Only such events. Repeatable."
)
@options.row_options
@options.part_options
@options.phase_option
@options.style_options
@rank_options.scheduler
def summarize(
    traces: tuple[str, ...], views: tuple[str, ...], scheduler: str | None, **given: Any
) -> None:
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
    from profkit.cli import output
    from profkit.formats import folders

    request: Request = options.pop(Request, given)
    style: options.Style = options.pop(options.Style, given)
    part: options.Part = options.pop(options.Part, given)
    views = tuple(dict.fromkeys(views))
    if style.format == "csv" and len(views) > 1:
        raise click.UsageError("CSV holds one table: give one --view.")
    output.check_report_target(style, traces)
    if folders.names_many(traces) or JOB_VIEWS.keys() & views:
        _job(traces, views, request, part, style, scheduler)
    else:
        _trace(traces[0], views, request, part, style)


def _trace(
    path: str, views: tuple[str, ...], request: Request, part: options.Part, style: options.Style
) -> None:
    from profkit.analysis import summarize as analysis
    from profkit.cli import output, reading
    from profkit.formats.keep import Keep

    if style.format == "csv":
        views = views or ("operators",)
    analysis.check(views, request)
    # The plain default report shows no column that comes from details, which are slow to read.
    is_plain = not views and style.format == "table" and not request.sort and not request.group_by
    needs_details = any(VIEWS[name].needs_details for name in views or analysis.DEFAULT_VIEWS)
    needs_details |= any(key in GROUPINGS_WITH_DETAILS for key in request.group_by)
    keep = Keep.DETAILS if needs_details and not is_plain else Keep.TIMES
    loaded = reading.read(path, keep, part)
    output.emit(analysis.summarize(loaded, views, request), style, [path], loaded)


def _job(
    paths: tuple[str, ...],
    views: tuple[str, ...],
    request: Request,
    part: options.Part,
    style: options.Style,
    scheduler: str | None,
) -> None:
    from profkit.analysis import summarize as analysis
    from profkit.analysis.ranks import tables
    from profkit.cli import output, ranks
    from profkit.formats.keep import Keep

    own_views = [name for name in views if name in VIEWS]
    if own_views:
        analysis.check(own_views, request)
    shared = [name for name in own_views if name not in ONE_RANK_VIEWS]
    reduce = partial(tables.summary, names=shared, request=request)
    found = ranks.find(paths, ranks.Reading(reduce, Keep.DETAILS, part, scheduler, style.output))
    if found.lone_trace and not JOB_VIEWS.keys() & views:
        _trace(found.lone_trace, views, request, part, style)
        return
    if refused := [name for name in own_views if name in ONE_RANK_VIEWS]:
        raise ProfkitError(f"the {refused[0]} view is for one trace: name one rank's file")
    if not own_views and (request.group_by or request.kinds):
        raise ProfkitError("the tables of a job cannot be grouped or limited to a kind")
    run = found.latest_job()
    job = found.joined({rank: one.value[0] for rank, one in run.items()})
    output.warn(found.subject, found.notices, part.strict)
    own_tables = {rank: one.value[1] for rank, one in run.items()}
    report = tables.report(tables.Analysis(job), own_tables, views, request)
    report.warnings = found.notices
    output.emit(report, style, [found.subject])
