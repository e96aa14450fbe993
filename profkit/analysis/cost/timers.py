"""Named times: ranges, timers that may overlap, and the time from one mark to the next."""

import numpy as np

from profkit.analysis.cost.meter import Columns
from profkit.analysis.cost.runs import START, STOP, Runs
from profkit.model import tree
from profkit.model.arrays import MISSING, Interner, Ints, lookup, run_starts
from profkit.model.events import HostEvents
from profkit.model.groups import Groups
from profkit.model.kinds import Kind, Repair
from profkit.model.trace import Trace, Window

Texts = Interner[str | None]


def find_timers(
    trace: Trace, runs: Runs, operators: Ints, window: Window | None, texts: Texts
) -> Columns:
    """One row a call. Those outside every run count too, since set-up is worth timing."""
    host, number = trace.host, texts.numbers(trace.names)
    is_range = host.is_a(Kind.RANGE, Kind.STAGE)
    is_range[runs.borders] = False
    is_range &= ~(trace.is_operator & np.isin(host.name, host.name[operators]))  # they have rows
    rows = np.flatnonzero(is_range)
    ranges, timers = host.take(rows), trace.timers.take(np.arange(len(trace.timers)))
    ranges.name, timers.name = number[ranges.name], number[timers.name]
    parts = {"range": ranges, "timer": timers, "marks": _from_mark_to_mark(trace, runs, texts)}
    events = HostEvents.join(list(parts.values()))
    nested = np.zeros(len(events), bool)
    nested[: len(rows)] = ~tree.outermost(rows, ranges.name, trace.stop)
    columns: Columns = {
        "run": runs.at(events.thread, events.start, events.end),
        "name": events.name,
        "kind": np.repeat(texts.numbers(parts), list(map(len, parts.values()))),
        "time_ns": events.duration,
        "nested": nested,
    }
    keep = events.repair != Repair.OPEN
    if window:
        keep &= (window.start <= events.start) & (events.end <= window.end)
    return {key: column[keep] for key, column in columns.items()}


def _from_mark_to_mark(trace: Trace, runs: Runs, texts: Texts) -> HostEvents:
    """To each mark from the one before it on its thread, or from the start of its run."""
    marks = trace.host.take(trace.host.is_a(Kind.MARK))
    run_start = lookup(runs.start, runs.at(marks.thread, marks.start, marks.start), MISSING)
    earliest = np.maximum(run_start, trace.span.start)
    previous = np.where(run_starts(marks.thread), MISSING, np.roll(marks.start, 1))
    is_start = trace.name_matches(marks.name, START.__eq__)
    since = np.where((previous < earliest) | np.roll(is_start, 1), -1, np.roll(marks.name, 1))
    marks.start = np.maximum(previous, earliest)
    own = ~trace.name_matches(marks.name, (START, STOP).__contains__)
    marks, since = marks.take(own), since[own]
    pairs = Groups(since, marks.name)
    names = (
        f"{'(start)' if first < 0 else trace.names[first]} -> {trace.names[last]}"
        for first, last in zip(since[pairs.example], marks.name[pairs.example], strict=True)
    )
    marks.name = texts.numbers(names)[pairs.of_row]
    return marks
