"""Hand-offs between threads. No profiler records them, so they are read from the pauses."""

import numpy as np

from profkit.analysis.explain.graph import Builder, Link
from profkit.analysis.explain.scope import Scope
from profkit.analysis.explain.work import Work
from profkit.enrich.frames import traced_frames
from profkit.enrich.launches import PAUSE_NS
from profkit.enrich.vocabulary import Call, calls_to
from profkit.model import intervals
from profkit.model.arrays import INT_MAX, Ints, Mask, append, lookup, run_starts
from profkit.model.intervals import Intervals
from profkit.model.kinds import Kind, Role
from profkit.model.trace import Trace

_TIME_SLICE_NS = 5_000_000  # for which a scheduler may leave a thread without a core


def link_threads(builder: Builder, scope: Scope, work: Work, origin: int) -> Intervals:
    """Returns the times at which the main thread waited for others."""
    trace, host = scope.trace, scope.trace.host
    is_task = _tasks(trace, work) | host.is_a(Kind.INTERNAL) & (host.thread != scope.main)
    rows = np.flatnonzero(is_task & (host.thread != scope.main))
    tasks = intervals.of(host.start, np.maximum(host.end, host.start + 1), host.thread).take(rows)
    if not len(rows):
        return tasks
    awake = _awake(scope, is_task)
    pauses = _pauses(awake, origin)
    others = intervals.merge(_ended_in_time(tasks, host.is_a(Kind.COMMUNICATION)[rows], pauses))
    _wake(builder, scope.main, _pauses(others, origin), awake, others)
    return _join(builder, scope.main, pauses, others)


def _tasks(trace: Trace, work: Work) -> Mask:
    """The events that another thread may wait for. A watchdog's polling is none."""
    host = trace.host
    is_task = host.is_a(Kind.OPERATOR, Kind.COMMUNICATION)
    if not len(work) and not host.is_a(Kind.OPERATOR).any():
        is_task = trace.is_operator & (trace.stop == np.arange(1, len(host) + 1))
    is_task[work.events.launch[work.events.launch >= 0]] = True
    is_task[calls_to(trace, Call.SYNC)] = True
    return is_task


def _awake(scope: Scope, is_task: Mask) -> Intervals:
    """When the main thread is known to have run: in a task, or at the border of any event."""
    host, frames = scope.trace.host, scope.trace.frames
    own = host.thread == scope.main
    whole = own & (is_task | host.is_a(Kind.RUNTIME) | (host.role == Role.DATALOADER))
    is_call = (frames.thread == scope.main) & traced_frames(scope.trace)
    others = (host.take(own & ~whole), frames.take(is_call), scope)
    borders = np.concatenate([times for one in others for times in (one.start, one.end)])
    return intervals.union(
        intervals.of(host.start[whole], host.end[whole]), intervals.of(borders, borders + 1)
    )


def _pauses(busy: Intervals, origin: int) -> Intervals:
    """The long gaps before merged intervals. A thread's first counts however short it is."""
    first = run_starts(busy.group)
    gaps = intervals.of(np.where(first, origin, np.roll(busy.end, 1)), busy.start, busy.group)
    return gaps.take(gaps.end - gaps.start > np.where(first, 0, PAUSE_NS))


def _last_before(times: Ints, limit: Ints, default: Ints) -> Ints:
    found = np.searchsorted(times, limit) - 1
    return np.where(found >= 0, lookup(times, found, 0), default)


def _ended_in_time(tasks: Intervals, is_collective: Mask, pauses: Intervals) -> Intervals:
    """A collective wakes its waiter before its end is recorded, and may lose its core in between.

    So one that outlasts an unexplained pause by a little, and ends no other, ended that pause.
    """
    finished = _last_before(np.sort(tasks.end), pauses.end + 1, pauses.start)
    quiet_from = np.maximum(finished, pauses.start)
    is_explained = quiet_from - pauses.start > pauses.end - quiet_from
    rows = np.flatnonzero(is_collective & ~np.isin(tasks.end, finished[is_explained]))
    rows = rows[np.argsort(tasks.end[rows])]
    row = append(rows, -1)[np.searchsorted(tasks.end[rows], pauses.end, "right")]
    waited = pauses.end - np.maximum(quiet_from, tasks.start[row])
    is_late = (row >= 0) & (tasks.end[row] - pauses.end < np.minimum(waited, _TIME_SLICE_NS))
    end = tasks.end.copy()
    np.minimum.at(end, row[is_late], pauses.end[is_late])
    return tasks._replace(end=end)


def _join(builder: Builder, main: int, pauses: Intervals, others: Intervals) -> Intervals:
    """The main thread waited in a pause if other threads worked through most of it."""
    start, end, _ = pauses
    working = intervals.merge(intervals.of(others.start, others.end))
    following = np.searchsorted(working.end, start, "right")
    begun = np.maximum(append(working.start, end.max(initial=0))[following], start)
    over = _last_before(np.sort(others.end), end + 1, start)
    waited = 2 * (over - begun) > end - start
    begun, over = begun[waited], over[waited]
    resumed = builder.wait(main, begun, over)
    pause = np.searchsorted(over, others.end)
    rows = np.flatnonzero(others.end > append(begun, INT_MAX)[pause])
    rows = rows[np.roll(run_starts(others.group[rows], pause[rows]), -1)]  # each thread's last
    ended = builder.moments(others.group[rows], others.end[rows])
    builder.link(ended, resumed[pause[rows]], 0, Link.JOIN)
    return intervals.of(begun, over, np.full(len(begun), main))


def _wake(
    builder: Builder, main: int, pauses: Intervals, awake: Intervals, others: Intervals
) -> None:
    """Another thread resumed because of the last thing that any thread did in its pause."""
    time = np.concatenate([awake.start, awake.end, others.end])
    thread = append(np.full(2 * len(awake.start), main), others.group)
    order = np.argsort(time, kind="stable")
    cause = lookup(order, np.searchsorted(time[order], pauses.end) - 1, -1)
    woken = (cause >= 0) & (time[cause] >= pauses.start) & (thread[cause] != pauses.group)
    pauses, cause = pauses.take(woken), cause[woken]
    resumed = builder.wait(pauses.group, pauses.start, pauses.end)
    signal = builder.moments(thread[cause], time[cause])
    builder.link(signal, resumed, pauses.end - time[cause], Link.HOST)
