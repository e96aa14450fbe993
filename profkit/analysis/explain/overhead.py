"""The time that the profiler itself adds to the host: at every event, and inside operators."""

import numpy as np

from profkit.analysis.explain.replay import Change, Replay, kept
from profkit.enrich.derived import derived
from profkit.enrich.frames import traced_frames
from profkit.enrich.recorded import Slowdown
from profkit.enrich.work import work_of
from profkit.model import intervals
from profkit.model.arrays import Ints, Mask, append, running_max, sort_order
from profkit.model.groups import Groups
from profkit.model.intervals import Intervals
from profkit.model.kinds import Kind, Repair, Role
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
def time_at_events(trace: Trace) -> Intervals:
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


def measured_slowdown(replay: Replay) -> Slowdown | None:
    """If `record` timed steps of this kind with and without the profiler."""
    is_alike = replay.scope.times.phase in (None, Role.DECODE.name.lower())
    return Slowdown.stated_in(replay.trace.info) if is_alike else None


@kept
def time_in_calls(replay: Replay) -> Ints:
    """For each call of the work model, what it took longer for being recorded on a CPU.

    The profiler's records scatter the heap, so tensors land on fresh pages, which are slow. The
    measured slowdown says how much that costs, and the quickest of equal calls says where.
    """
    trace, calls = replay.trace, work_of(replay.trace).calls
    if not (slowdown := measured_slowdown(replay)) or not slowdown.is_noticeable:
        return np.zeros(len(calls.host), np.int64)
    at_events = replay.saving_ns(Change(host=time_at_events(trace)))
    recorded = min(slowdown.recorded_ns, replay.step_ns)  # a median, and a mean
    left_over = (recorded - slowdown.plain_ns - at_events) * replay.count
    alike, time = Groups(calls.name, calls.shape), calls.time_ns * (calls.moved_bytes > 0)
    quickest, seen = -alike.max(-time)[alike.of_row], replay.in_steps(trace.host.start[calls.host])
    surplus = int((time - quickest)[seen].sum())
    # Even the quickest may have been slowed, though by no more than the whole step was.
    shares = np.clip(
        [left_over / max(surplus, 1), (left_over - surplus) / max(quickest[seen].sum(), 1)],
        0,
        [1, 1 - slowdown.plain_ns / slowdown.recorded_ns],
    )
    added: Ints = (shares @ [time - quickest, quickest]).astype(np.int64)
    return added


@kept
def profiler_time(replay: Replay) -> Intervals:
    """By thread. A call loses its time at the start, and to a remedy at the end."""
    at_events = time_at_events(replay.trace)
    if len(replay.work) or not measured_slowdown(replay):
        return at_events
    spans = replay.host_spans(work_of(replay.trace).calls.host)
    return intervals.union(at_events, spans._replace(end=spans.start + time_in_calls(replay)))
