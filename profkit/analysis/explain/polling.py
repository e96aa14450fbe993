"""Waits that no call records: the host reads memory in a loop until a kernel has written it."""

import numpy as np

from profkit.analysis.explain.graph import Builder, Link, end_node
from profkit.analysis.explain.work import Work
from profkit.enrich.launches import PAUSE_NS, SLACK_NS
from profkit.enrich.typical import HABIT
from profkit.enrich.vocabulary import Call, calls_to
from profkit.model import intervals
from profkit.model.arrays import INT_MAX, append, last_not_after, lookup, sort_order
from profkit.model.groups import Groups
from profkit.model.intervals import Intervals
from profkit.model.kinds import Kind
from profkit.model.trace import Trace

_NEARLY_ALWAYS = 0.75  # a pause that only happens to be as long as the kernel misses it mostly


def link_polling(builder: Builder, trace: Trace, work: Work) -> Intervals:
    """A thread waited for its last kernel if, time after time, it went on just as that ended."""
    host, events = trace.host, work.events
    rows = np.flatnonzero(events.launch >= 0)
    rows = rows[sort_order(work.thread[rows], work.issue[rows])]
    thread, issue, end = work.thread[rows], work.issue[rows], events.end[rows]
    following = np.where(thread == np.roll(thread, -1), np.roll(issue, -1), INT_MAX)
    following[-1:] = INT_MAX
    is_last = (following > end) & (end - issue > PAUSE_NS)
    rows, thread, end = rows[is_last], thread[is_last], end[is_last]
    if len(rows) < HABIT:
        return intervals.of(end[:0], end[:0])

    shows_life = ~host.is_a(Kind.MARK)
    shows_life[calls_to(trace, Call.QUERY)] = False
    time = append(host.start[shows_life], host.end[shows_life])
    on_thread = np.tile(host.thread[shows_life], 2)
    since = lookup(time, last_not_after(on_thread, time, thread, end - 1), 0)
    until = lookup(time, last_not_after(on_thread, -time, thread, -end), trace.span.end + PAUSE_NS)
    pauses = intervals.of(since, end, thread)
    calls = intervals.of(host.start, host.end, host.thread).take(
        shows_life & host.is_a(Kind.RUNTIME)
    )
    is_quiet = (end - since > PAUSE_NS) & (intervals.covered_in_group(calls, pauses) == 0)
    is_released = is_quiet & (until - end <= 2 * SLACK_NS)
    alike = Groups(events.name[rows])
    needed = np.maximum(_NEARLY_ALWAYS * alike.sum(is_quiet), HABIT)
    is_released &= (alike.sum(is_released) >= needed)[alike.of_row]
    waits = pauses.take(is_released)
    resumed = builder.wait(waits.group, waits.start, waits.end)
    builder.link(end_node(rows[is_released]), resumed, 0, Link.SYNC)
    return waits
