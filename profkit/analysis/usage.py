"""What the views of lines and of layers both add up."""

import numpy as np

from profkit.analysis.memory import rows_by_place
from profkit.enrich.steps import steps_of
from profkit.model import intervals
from profkit.model.arrays import Ints, Mask
from profkit.model.intervals import Intervals
from profkit.model.kinds import Kind, Role
from profkit.model.trace import Trace


def host_spans(trace: Trace, rows: Ints) -> Intervals:
    host = trace.host
    return intervals.of(host.start[rows], host.end[rows], host.thread[rows])


def working_time(trace: Trace) -> Intervals:
    """The time asked about, on each thread that has steps or operators. The others only wait."""
    host, steps = trace.host, steps_of(trace)
    works = trace.is_operator | host.is_a(Kind.STEP)
    threads = np.flatnonzero(
        np.bincount(host.thread[works] if works.any() else trace.frames.thread)
    )
    if trace.phase:
        start, end = steps.start[steps.phase == trace.phase], steps.end[steps.phase == trace.phase]
    else:
        start, end = (np.array([edge]) for edge in trace.window or trace.span)
    count = len(threads)
    return intervals.of(np.tile(start, count), np.tile(end, count), np.repeat(threads, len(start)))


def allocations(trace: Trace) -> Ints:
    """Rows of `trace.memory`: the devices' allocations, or the host's if there are only those."""
    memory, places = trace.memory, rows_by_place(trace)
    on_devices = [rows for place, rows in places.items() if place.startswith("gpu")]
    rows: Ints = np.concatenate(on_devices) if on_devices else np.arange(len(memory))
    allocates: Mask = (memory.change[rows] > 0) & (memory.role[rows] == Role.NONE)
    return rows[allocates]
