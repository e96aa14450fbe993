"""The runs of a trace: between two marks, else its steps, else all of it."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from profkit.enrich.step_times import step_times
from profkit.enrich.steps import lanes, ranges_named, steps_of
from profkit.enrich.typical import Omission
from profkit.model import tree
from profkit.model.arrays import (
    MISSING,
    Ints,
    Mask,
    append,
    find,
    last_not_after,
    lookup,
    sort_order,
)
from profkit.model.kinds import Kind, Repair
from profkit.model.notices import INCOMPLETE, Notices
from profkit.model.trace import Trace, Window

START, STOP = "_start_profiler_", "_stop_profiler_"

Source = Literal["marks", "steps", "ranges", "file", "window"]


@dataclass
class Runs:
    """In order of start. A run spans all threads, unless runs overlap."""

    source: Source
    start: Ints
    end: Ints
    step: Ints  # its number, or MISSING
    finished: Mask
    thread: Ints  # that opened it
    lane: Ints  # as `Steps.lane_of`: which threads share their runs
    borders: Ints  # the host rows that open or close any run

    def __len__(self) -> int:
        return len(self.start)

    def take(self, keep: Mask) -> Self:
        keys = ("start", "end", "step", "finished", "thread")
        return replace(self, **{key: getattr(self, key)[keep] for key in keys})

    def at(self, thread: Ints, start: Ints, end: Ints) -> Ints:
        """The run in which each event began, or -1. A moment on a run's end is still in it."""
        run = last_not_after(self.lane[self.thread], self.start, self.lane[thread], start)
        run_end = lookup(self.end, run, MISSING)
        return np.where((start < run_end) | (end <= run_end), run, -1)


def find_runs(trace: Trace, name: str | None, notices: Notices) -> Runs:
    """With a `name`, each event of that name is a run."""
    host = trace.host
    if name is not None:
        return _of_ranges(trace, np.flatnonzero(ranges_named(trace, name)))
    marks = np.flatnonzero(trace.name_matches(host.name, (START, STOP).__contains__))
    if len(marks):
        return _between_marks(trace, marks, notices)
    if len(steps_of(trace)):
        return _of_steps(trace)
    return one_run(trace, "file", trace.span, marks)


def one_run(trace: Trace, source: Source, window: Window, borders: Ints) -> Runs:
    start, end, step, thread = np.array([*window, MISSING, -1])[:, None]
    lane = np.zeros(len(trace.threads) + 1, np.int32)
    return Runs(source, start, end, step, np.ones(1, bool), thread, lane, borders)


def _outermost(trace: Trace, rows: Ints) -> Mask:
    """An event that was never popped hides nothing: what seems to lie inside it came after it."""
    reach = np.where(trace.host.repair[rows] == Repair.OPEN, 0, trace.stop[rows])
    return append(0, np.maximum.accumulate(reach))[:-1] <= rows


def _of_steps(trace: Trace) -> Runs:
    """A server's phases run different programs, so the runs are the steps of one phase."""
    steps, times = steps_of(trace), step_times(trace)
    if not times.phase:
        runs = _of_ranges(trace, np.flatnonzero(trace.host.is_a(Kind.STEP)))
        return replace(runs, source="steps")
    columns = steps.start, steps.end, steps.number, np.ones(len(steps), bool), steps.thread
    runs = Runs("steps", *columns, steps.lane_of, steps.row)
    return runs.take(steps.phase == steps.phase[times.counted][0])


def _of_ranges(trace: Trace, rows: Ints) -> Runs:
    rows = rows[_outermost(trace, rows)]
    rows = rows[np.argsort(trace.host.start[rows], kind="stable")]
    events = trace.host.take(rows)
    start, end, finished = events.start, events.end, events.repair != Repair.OPEN
    end = np.where(finished, end, np.minimum(end, append(start[1:], end[-1])))
    step = lookup(steps_of(trace).number, find(steps_of(trace).row, rows), MISSING)
    lane = lanes(trace, events.thread, start, end)
    return Runs("ranges", start, end, step, finished, events.thread, lane, rows)


def _between_marks(trace: Trace, rows: Ints, notices: Notices) -> Runs:
    """Marks pair within a process. Pairing is sequential, and there are two marks a run."""
    marks = trace.host.take(rows[np.argsort(trace.host.start[rows], kind="stable")])
    process = trace.process_of.tolist()
    found: list[tuple[int, int, int, bool]] = []  # start, end, thread, finished
    running: dict[int, tuple[int, int]] = {}  # the start and thread, by process
    seen: set[int] = set()
    stray = 0
    for time, thread, name in zip(
        marks.start.tolist(), marks.thread.tolist(), trace.text(marks.name), strict=True
    ):
        here = process[thread]
        began, opener = running.get(here, (trace.span.start, -1))
        if name == STOP and opener >= 0:
            found.append((began, time, running.pop(here)[1], True))
        elif name == STOP and here not in seen:  # the trace begins in the middle of a run
            found.append((began, time, thread, False))
        elif name == START and opener in (thread, -1):
            found += [(began, time, opener, False)] * (opener >= 0)
            running[here] = time, thread
        else:
            stray += 1
        seen.add(here)
    found += [(began, trace.span.end, thread, False) for began, thread in running.values()]
    notices.add("unmatched_mark", f"a {START} or {STOP} mark repeats, and was ignored", stray)
    start, end, threads, finished = np.array(sorted(found), np.int64).T
    lane = lanes(trace, threads, start, end)
    step = np.full(len(found), MISSING)
    return Runs("marks", start, end, step, finished > 0, threads, lane, rows)


def outermost_operators(trace: Trace, runs: Runs, is_operator: Mask) -> tuple[Ints, Ints]:
    """Their host rows and runs, by run and start."""
    host = trace.host
    wraps = tree.holds(trace.stop, runs.borders) & (host.repair != Repair.OPEN)
    wraps[runs.borders] = True
    rows = np.flatnonzero(is_operator & ~wraps)
    run = runs.at(host.thread[rows], host.start[rows], host.end[rows])
    rows, run = rows[run >= 0], run[run >= 0]
    outermost = _outermost(trace, rows)
    rows, run = rows[outermost], run[outermost]
    order = sort_order(run, host.start[rows])
    return rows[order], run[order]


def has_empty_tail(trace: Trace, runs: Runs) -> bool:
    """Whether the last run is only what follows a loop's last `step()`."""
    return runs.source == "steps" and step_times(trace).omission[-1] == Omission.NEARLY_EMPTY


def cut_short(trace: Trace, runs: Runs, calls: Ints) -> Mask:
    """The runs that did not end, or whose operators were lost with the end of the file."""
    short = ~runs.finished
    if calls.any() and any(code in trace.warnings for code in INCOMPLETE):
        last = np.flatnonzero(calls)[-1]
        short[last] |= bool(last) and calls[last] < calls[:last].min()
        short[last + 1 :] = True
    return short
