"""The time that the profiler itself adds to the host, a little at every event."""

import numpy as np

from profkit.enrich.derived import derived
from profkit.enrich.frames import traced_frames
from profkit.model import intervals
from profkit.model.arrays import Mask, append, running_max, sort_order
from profkit.model.intervals import Intervals
from profkit.model.kinds import Kind, Repair
from profkit.model.trace import Trace

# These three are measured by benchmarks/causes/overhead.py.
_COST_BY_LEAD = 2.7
_FRAME_SHARE = 0.5  # of an operator's cost
_MOST_SHARE = 0.6  # of a thread's time, however dense its events are
_LEAST_LEADS = 20  # fewer may all be operators that do work of their own
_MOST_COST_NS = 4_000  # more than was ever measured, so the rest of a longer lead is real work


def _ran(trace: Trace) -> Mask:
    """The operators of a replayed graph cost the host nothing."""
    ran: Mask = trace.host.repair != Repair.UNTIMED
    return ran


@derived
def event_cost_ns(trace: Trace) -> int:
    """What recording one event costs, or 0 if the trace does not show it.

    Many operators only call another, so the time between the two starts is mostly the profiler's.
    That follows the machine and what was recorded, such as shapes.
    """
    host, is_operator = trace.host, trace.host.is_a(Kind.OPERATOR) & _ran(trace)
    is_first = is_operator[1:] & is_operator[:-1] & (np.diff(host.depth) == 1)
    leads = np.sort(np.diff(host.start)[is_first])
    if len(leads) < _LEAST_LEADS:
        return 0
    return min(round(_COST_BY_LEAD * leads[: len(leads) // 10].mean()), _MOST_COST_NS)


@derived
def profiler_time(trace: Trace) -> Intervals:
    """By thread. Each event's cost follows its start, or else the costs before it."""
    host, frames, cost = (
        trace.host.take(_ran(trace)),
        trace.frames.take(traced_frames(trace)),
        event_cost_ns(trace),
    )
    start, thread = append(host.start, frames.start), append(host.thread, frames.thread)
    if not cost:
        return intervals.of(start[:0], start[:0])
    costs = np.repeat([cost, round(_FRAME_SHARE * cost)], [len(host), len(frames)])
    order = sort_order(thread, start)
    start, thread, costs = start[order], thread[order], costs[order]
    room = (costs / _MOST_SHARE).astype(np.int64)
    spent = np.cumsum(room)
    start = spent - room + running_max(thread, start - spent + room)
    return intervals.of(start, start + costs, thread)
