from functools import partial
from typing import TYPE_CHECKING, Any

import click

from profkit.cli import options, rank_options, start_numpy

if TYPE_CHECKING:
    from profkit.model.table import Report
    from profkit.model.trace import Trace

    _Result = tuple[Report, str, Trace | None]  # with what it is about, by name and for a page

_HINT = "Try a change with --what-if 'NAME=2x' or --what-if 'NAME=0'."
VIEWS = ("findings", "what_if", "breakdown", "idle", "operators", "critical_path", "steps", "ranks")


@click.command()
@rank_options.traces
@click.option(
    "--what-if",
    "what_ifs",
    multiple=True,
    metavar="NAME=2x",
    help="Predict the step with what NAME matches twice as fast, or with NAME=0 free. NAME is "
    "part of a kernel's, operator's or range's name, a stage, communication, host or device. "
    "Repeatable.",
)
@click.option(
    "--view",
    "views",
    multiple=True,
    type=click.Choice(VIEWS),
    metavar="NAME",
    help=f"Show only this table: {', '.join(VIEWS)}. Repeatable.",
)
@click.option("--top", type=click.IntRange(0), metavar="N", help="Show N rows a table; 0 for all.")
@options.part_options
@options.phase_option
@options.style_options
@rank_options.scheduler
def explain(
    traces: tuple[str, ...],
    what_ifs: tuple[str, ...],
    views: tuple[str, ...],
    top: int | None,
    scheduler: str | None,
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
    from profkit.analysis.arrange import arrange
    from profkit.analysis.explain.what_if import parse
    from profkit.analysis.views import Request
    from profkit.cli import output
    from profkit.formats import folders

    style: options.Style = options.pop(options.Style, given)
    part: options.Part = options.pop(options.Part, given)
    views = tuple(dict.fromkeys(views))
    if style.format == "csv":
        if len(views) > 1:
            raise click.UsageError("CSV holds one table: give one --view.")
        views = views or ("what_if" if what_ifs else "findings",)
    if "what_if" in views and not what_ifs:
        raise click.UsageError("The what_if view needs a question: give --what-if 'NAME=2x'.")
    for text in what_ifs:
        parse(text)  # before a long read
    output.check_report_target(style, traces)
    if folders.names_many(traces):
        report, name, trace = _job(traces, what_ifs, views, part, style, scheduler)
    else:
        report, name, trace = _trace(traces[0], what_ifs, views, part, style)
    report.tables = arrange(report.tables, Request(top=top))
    report.hint = "" if what_ifs else _HINT
    output.emit(report, style, [name], trace)


def _trace(
    path: str,
    what_ifs: tuple[str, ...],
    views: tuple[str, ...],
    part: options.Part,
    style: options.Style,
) -> "_Result":
    from profkit.analysis import explain as analysis
    from profkit.cli import reading
    from profkit.formats.keep import Keep

    if "ranks" in views:
        raise click.UsageError("The ranks view is for a job: name the folder of its traces.")
    trace = reading.read(path, Keep.DETAILS, part)
    report = analysis.explain(trace, what_ifs)
    tables = {table.name: table for table in report.tables}
    if not views and style.format != "json":
        # With no device, the critical path is the table of operators over again.
        spare = ("steps", "critical_path" if len(tables["operators"]) else "")
        views = tuple(name for name in tables if name not in spare)
    report.tables = [tables[name] for name in views or tables]
    return report, path, trace


def _job(
    paths: tuple[str, ...],
    what_ifs: tuple[str, ...],
    views: tuple[str, ...],
    part: options.Part,
    style: options.Style,
    scheduler: str | None,
) -> "_Result":
    from profkit.analysis.explain import across_ranks as analysis
    from profkit.cli import output, ranks
    from profkit.formats.keep import Keep

    reduce = partial(analysis.of_rank, what_ifs=what_ifs, views=views)
    found = ranks.find(paths, ranks.Reading(reduce, Keep.DETAILS, part, scheduler, style.output))
    if found.lone_trace:
        return _trace(found.lone_trace, what_ifs, views, part, style)
    explained = {rank: one.value for rank, one in found.latest_job().items()}
    job = found.joined({rank: one.digest for rank, one in explained.items()})
    output.warn(found.subject, found.notices, part.strict)
    report = analysis.explain(job, explained, what_ifs, views)
    report.warnings = found.notices
    return report, found.subject, None
