"""`explain`, for one trace or for the ranks of a job."""

from collections.abc import Sequence
from functools import partial

from profkit.analysis import explain as analysis
from profkit.analysis.arrange import arrange
from profkit.analysis.explain.scope import one_process
from profkit.analysis.explain.what_if import parse
from profkit.analysis.views import EXPLAIN_VIEWS, Request
from profkit.driver import sources
from profkit.driver.caller import Caller
from profkit.driver.reports import check_views, chosen_views, deliver
from profkit.driver.snapshots import fullest
from profkit.driver.sources import Source
from profkit.enrich.step_times import main_thread
from profkit.errors import ProfkitError
from profkit.formats.existing import Content
from profkit.formats.keep import Keep
from profkit.model.table import Report

_HINT = "Try a change with --what-if 'NAME=2x' or --what-if 'NAME=0'."


def explain(
    source: Source, what_ifs: Sequence[str], views: Sequence[str], top: int | None, caller: Caller
) -> Report:
    views = chosen_views(views, caller, "what_if" if what_ifs else "findings")
    check_views(views, EXPLAIN_VIEWS)
    if "what_if" in views and not what_ifs:
        raise ProfkitError("the what_if view needs a question, such as --what-if 'NAME=2x'")
    for text in what_ifs:
        parse(text)  # A mistake should show before a long read.
    caller.check_output(source.paths, Content.TEXT)
    source, trace = fullest(source, caller), None
    found = _of_job(source, what_ifs, views, caller) if source.is_many else source
    if isinstance(found, Report):
        report = found
    elif "ranks" in views:
        raise ProfkitError("the ranks view is for a job: name the folder of its traces")
    else:
        source, trace = found, sources.read(found, Keep.DETAILS, caller).trace
        report = _with_views(analysis.explain(trace, what_ifs), views, caller.format)
    report.tables = arrange(report.tables, Request(top=top))
    report.hint = "" if what_ifs or (trace and trace.is_snapshot) else _HINT
    drawn = one_process(trace, main_thread(trace))[0] if trace and trace.has_device_work else trace
    return deliver(report, "explain", [source.name], caller, drawn)


def _with_views(report: Report, views: Sequence[str], format: str) -> Report:
    tables = {table.name: table for table in report.tables}
    if absent := [name for name in views if name not in tables]:
        raise ProfkitError(f"a memory snapshot has findings, but no {absent[0]} view")
    if not views and format != "json":
        # With no device, the critical path only repeats the table of operators.
        spare = ("steps", "critical_path" if len(tables.get("operators", ())) else "")
        views = [name for name in tables if name not in spare]
    report.tables = [tables[name] for name in views or tables]
    return report


def _of_job(
    source: Source, what_ifs: Sequence[str], views: Sequence[str], caller: Caller
) -> Report | Source:
    """The report on the job, or the one trace that was found in place of a job."""
    from profkit.analysis.explain import across_ranks
    from profkit.driver.job_page import add_timeline
    from profkit.driver.many import Found

    found = Found(source, partial(across_ranks.of_rank, what_ifs=what_ifs, views=views), caller)
    if found.lone_trace:
        return source.only(found.lone_trace)
    job = found.latest_job(lambda explained: explained.digest)
    report = across_ranks.explain(job.aligned, job.values, what_ifs, views)
    report.warnings = job.warnings
    add_timeline(report, job, source, caller)
    return report
