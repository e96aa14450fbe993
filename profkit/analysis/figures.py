"""The tables that only a page draws. Each has a bounded size, and keeps its peaks and totals."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from profkit.analysis.explain import explain
from profkit.analysis.flame import flame
from profkit.analysis.levels import levels
from profkit.analysis.memory import rows_by_place
from profkit.analysis.steps import steps
from profkit.analysis.summarize import view
from profkit.analysis.timeline import scenes
from profkit.analysis.timeline.thinning import outline
from profkit.analysis.views import Request
from profkit.enrich.code import code_of
from profkit.enrich.selection import only_chosen_phase
from profkit.enrich.stages import host_time_by_step
from profkit.enrich.steps import steps_of
from profkit.errors import ProfkitError
from profkit.model.kinds import Role
from profkit.model.table import Report, Table, is_missing
from profkit.model.trace import Trace

MAX_POINTS = 4000  # a few for each pixel of a wide chart
MAX_PLACES = 16  # every GPU of a large machine, and more than a legend can tell apart
_ROWS_SHOWN = 10


def round_out(report: Report, trace: Trace) -> None:
    """Add what a page on `trace` shows beside the report's own tables."""
    makers: dict[str, Callable[[Trace], Table]] = {
        "step_times": step_times,
        "flame": lambda trace: flame(_of_phase(trace)),
        "memory_curve": memory_curve,
        "at_peak": lambda trace: view(trace, "at_peak", Request()),
    }
    if trace.is_snapshot:
        del makers["flame"]
    if report.is_summary:
        makers |= {"layers": _layers, "roofline": _roofline}
    # The figures are mostly NumPy's work on whole columns, during which Python is free to explain.
    with ThreadPoolExecutor(1) as beside:
        made = [
            beside.submit(makers[name], trace) for name in makers if name not in report.table_names
        ]
        if report.is_summary:
            _explain(report, trace)
    report.figures += filter(len, (one.result() for one in made))
    report.timeline = scenes(trace, report)


def _of_phase(trace: Trace) -> Trace:
    return only_chosen_phase(trace) if trace.phase else trace


def _explain(summary: Report, trace: Trace) -> None:
    try:
        report = explain(trace)
    except ProfkitError:  # there is nothing to explain, and the summary still stands
        return
    summary.evidence, summary.critical_path = report.evidence, report.critical_path
    tables = {table.name: table for table in report.tables}
    # The summary's headline has the median step, and these tables are of the mean one.
    tables["findings"].notes[:0] = [
        line for line in report.headline if line not in summary.headline
    ]
    summary.figures.append(tables["findings"])
    # With no device the breakdown is by stage, which a summary already has.
    if trace.has_device_work:
        tables["breakdown"].notes[:0] = report.headline[:1]
        summary.figures.append(tables["breakdown"])


def _layers(trace: Trace) -> Table:
    if not code_of(trace).layers:
        return Table("layers", "", {})
    return replace(view(trace, "layers", Request()), limit=2 * _ROWS_SHOWN)


def _roofline(trace: Trace) -> Table:
    """Without shapes it would only repeat the table of operators."""
    table = view(trace, "roofline", Request())
    table.limit = _ROWS_SHOWN
    return table.where(np.full(len(table), not is_missing(table.columns["moved_bytes"]).all()))


def step_times(trace: Trace) -> Table:
    table = steps(trace, Request())
    by_stage = host_time_by_step(trace)
    table.columns["other_ns"] = by_stage[Role.NONE]
    marked = steps_of(trace)
    if (sum(by_stage.values()) > marked.end - marked.start).any():
        table.notes.append("Stages ran at once on several threads, so they outgrow their step.")
    return replace(table, name="step_times")


def memory_curve(trace: Trace) -> Table:
    """The highest, lowest and last level in each short stretch of time, highest places first."""
    table = levels(trace, Request())
    time, level = table.columns["time_ns"], table.columns["allocated_bytes"]
    time = table.columns.get("index", time)  # Some snapshots have no times.
    places = sorted(rows_by_place(trace).values(), key=lambda rows: -level[rows].max())
    notes = [f"Only the {MAX_PLACES} fullest places are drawn."] * (len(places) > MAX_PLACES)
    places, keep = places[:MAX_PLACES], np.zeros(len(table), bool)
    for rows in places:
        keep[rows] = outline(time[rows], level[rows], MAX_POINTS // len(places))
    if sum(map(len, places)) > keep.sum():
        notes.append("Each short stretch of time keeps its highest, lowest and last level.")
    return replace(table.where(keep), name="memory_curve", notes=notes)
