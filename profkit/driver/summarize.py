"""`summarize`, for one trace or for the ranks of a job."""

from collections.abc import Sequence
from functools import partial

from profkit.analysis import summarize as analysis
from profkit.analysis.ranks import JOB_VIEWS, ONE_RANK_VIEWS
from profkit.analysis.views import GROUPINGS_WITH_DETAILS, VIEWS, Request
from profkit.driver import sources
from profkit.driver.caller import Caller
from profkit.driver.reports import check_views, chosen_views, deliver
from profkit.driver.snapshots import fullest
from profkit.driver.sources import Source
from profkit.errors import ProfkitError
from profkit.formats.existing import Content
from profkit.formats.keep import Keep
from profkit.model.table import Report
from profkit.model.trace import Trace


def summarize(source: Source, views: Sequence[str], request: Request, caller: Caller) -> Report:
    views = chosen_views(views, caller, None)
    check_views(views, [*VIEWS, *JOB_VIEWS])
    caller.check_output(source.paths, Content.TEXT)
    source = source if views else fullest(source, caller)
    is_job = source.is_many or JOB_VIEWS.keys() & views
    return (_of_job if is_job else _of_trace)(source, views, request, caller)


def described(trace: Trace) -> str:
    return " ".join(analysis.headline(trace))


def _of_trace(source: Source, views: Sequence[str], request: Request, caller: Caller) -> Report:
    asked, views = views, chosen_views(views, caller, "operators")
    analysis.check(views, request)
    trace = sources.read(source, _needed(views, request, caller.format), caller).trace
    views = chosen_views(asked, caller, "at_peak") if trace.is_snapshot else views
    report = analysis.summarize(trace, views, request)
    report.is_summary = not views
    return deliver(report, "summarize", [source.name], caller, trace)


def _needed(views: Sequence[str], request: Request, format: str) -> Keep:
    """Details are slow to read, so they are kept only if a column that is shown needs them."""
    if not views and format == "table" and not request.sort and not request.group_by:
        return Keep.SHAPES
    by_view = any(VIEWS[name].needs_details for name in views or analysis.DEFAULT_VIEWS)
    by_group = any(key in GROUPINGS_WITH_DETAILS for key in request.group_by)
    return Keep.DETAILS if by_view or by_group else Keep.SHAPES


def _of_job(source: Source, views: Sequence[str], request: Request, caller: Caller) -> Report:
    from profkit.analysis.ranks import tables
    from profkit.driver.job_page import add_timeline
    from profkit.driver.many import Found

    own_views = [name for name in views if name in VIEWS]
    if own_views:
        analysis.check(own_views, request)
    shared = [name for name in own_views if name not in ONE_RANK_VIEWS]
    found = Found(source, partial(tables.summary, names=shared, request=request), caller)
    if found.lone_trace and not JOB_VIEWS.keys() & views:
        return _of_trace(source.only(found.lone_trace), views, request, caller)
    if refused := [name for name in own_views if name in ONE_RANK_VIEWS]:
        raise ProfkitError(f"the {refused[0]} view is for one trace: name one rank's file")
    if not own_views and (request.group_by or request.kinds):
        raise ProfkitError("the tables of a job cannot be grouped or limited to a kind")
    job = found.latest_job(lambda summary: summary[0])
    own_tables = {rank: own for rank, (_, own) in job.values.items()}
    report = tables.report(tables.Analysis(job.aligned), own_tables, views, request)
    report.warnings = job.warnings
    add_timeline(report, job, source, caller)
    return deliver(report, "summarize", [source.name], caller)
