"""The tables that only a page draws. Each has a bounded size, and keeps its peaks and totals."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from profkit.analysis.blocks import at_peak
from profkit.analysis.explain import explain
from profkit.analysis.flame import flame
from profkit.analysis.levels import levels
from profkit.analysis.memory import rows_by_place
from profkit.analysis.steps import steps
from profkit.analysis.views import Request
from profkit.enrich.stages import host_time_by_step
from profkit.enrich.steps import steps_of
from profkit.errors import ProfkitError
from profkit.model.arrays import Ints, Mask, run_starts
from profkit.model.kinds import Role
from profkit.model.table import Report, Table
from profkit.model.trace import Trace

MAX_POINTS = 4000  # a few for each pixel of a wide chart
MAX_PLACES = 16  # every GPU of a large machine, and more than a legend can tell apart


def figures(trace: Trace, report: Report) -> list[Table]:
    """What a page on `trace` adds to `report`."""
    present = {table.name for table in report.tables + report.figures}
    makers: dict[str, Callable[[Trace], Table]] = {
        "step_times": step_times,
        "flame": flame,
        "memory_curve": memory_curve,
        "at_peak": lambda trace: at_peak(trace, Request()),
    }
    made = (make(trace) for name, make in makers.items() if name not in present)
    explanation = _explanation(trace) if report.is_summary else []
    return explanation + [table for table in made if len(table)]


def _explanation(trace: Trace) -> list[Table]:
    try:
        report = explain(trace)
    except ProfkitError:  # there is nothing to explain, and the summary still stands
        return []
    tables = {table.name: table for table in report.tables}
    tables["findings"].notes += report.headline
    # With no device the breakdown is by stage, which a summary already has.
    return [tables["findings"], *[tables["breakdown"]] * trace.has_device_work]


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
    places = sorted(rows_by_place(trace).values(), key=lambda rows: -level[rows].max())
    notes = [f"Only the {MAX_PLACES} fullest places are drawn."] * (len(places) > MAX_PLACES)
    places, keep = places[:MAX_PLACES], np.zeros(len(table), bool)
    for rows in places:
        keep[rows] = _outline(time[rows], level[rows], MAX_POINTS // len(places))
    if sum(map(len, places)) > keep.sum():
        notes.append("Each short stretch of time keeps its highest, lowest and last level.")
    return replace(table.where(keep), name="memory_curve", notes=notes)


def _outline(time: Ints, level: Ints, count: int) -> Mask:
    if len(time) <= count:
        return np.ones(len(time), bool)
    stretch = ((time - time[0]) / (time[-1] - time[0] + 1) * (count // 3 - 1)).astype(np.int64)
    first = run_starts(stretch)
    keep = np.roll(first, -1)
    keep[0] = True
    for extreme in (level, -level):
        keep[np.lexsort((extreme, stretch))[first]] = True
    return keep
