"""Calls in which the host waited for a device."""

import numpy as np

from profkit.analysis.explain.graph import Builder, Link, end_node
from profkit.analysis.explain.pairs import earliest_within
from profkit.analysis.explain.streams import recorded_waits
from profkit.analysis.explain.work import Work
from profkit.enrich.launches import SLACK_NS, awaited_until
from profkit.enrich.typical import HABIT
from profkit.enrich.vocabulary import Call, calls_to, is_call
from profkit.model.arrays import Ints, append, find, last_not_after, lookup, run_starts, runs
from profkit.model.kinds import Kind
from profkit.model.trace import Trace

_QUEUE_LENGTH = 1024  # CUDA's, for a trace that never fills it
_SHORTEST_QUEUE = 256  # no driver holds fewer launches, so a shorter backlog is not a full queue
_NEARLY_FULL = 0.95  # the length seems to vary, since launches differ in size

Pairs = tuple[Ints, Ints]
"""Work that is waited for, and the host rows that wait."""


def link_blocking_calls(builder: Builder, trace: Trace, work: Work) -> None:
    host, events = trace.host, work.events
    copies = np.flatnonzero(work.blocks)
    pairs = [(copies, events.launch[copies]), *_synchronisations(trace, work)]
    source, call = map(np.concatenate, zip(*pairs, strict=True))
    source, call = source[source >= 0], call[source >= 0]
    syncs, which = np.unique(call, return_inverse=True)
    over = host.start[syncs]
    np.maximum.at(over, which, events.end[source])
    # What is left of the call after the work has ended is the host's own time.
    over = np.maximum(np.minimum(over, host.end[syncs]), host.start[syncs] + 2)  # after the issue
    resumed = builder.wait(host.thread[syncs], host.start[syncs], over)[which]
    lag = np.minimum(over[which] - events.end[source], 0)
    builder.link(end_node(source), resumed, lag, Link.SYNC)
    for stream in runs(events.stream):
        if stream.stop - stream.start > _SHORTEST_QUEUE:
            _link_full_queue(builder, trace, work, stream)


def _synchronisations(trace: Trace, work: Work) -> list[Pairs]:
    host, device, events = trace.host, trace.device, work.events
    syncs = calls_to(trace, Call.SYNC, Call.FREE)
    rows, source = recorded_waits(trace, work)
    on_host = np.isin(device.launch[rows], calls_to(trace, Call.EVENT_SYNC))
    pairs = [(source[on_host], device.launch[rows[on_host]])]
    syncs = np.setdiff1d(syncs, pairs[0][1])

    start, end = host.start[syncs], host.end[syncs]
    on_all = is_call(trace, syncs, Call.DEVICE_SYNC, Call.FREE)
    on_event = is_call(trace, syncs, Call.EVENT_SYNC)
    # Unless the device says which stream, it is the one that the thread used last.
    until = awaited_until(trace, syncs)
    used = lookup(
        events.stream, last_not_after(work.thread, work.issue, host.thread[syncs], until), -1
    )
    waits = np.flatnonzero(device.is_a(Kind.WAIT))
    stated = lookup(device.stream[waits], find(device.launch[waits], syncs), -1)
    is_stated = ~on_event & np.isin(stated, events.stream)
    used = np.where(is_stated, stated, used)

    # On each stream, a call waits for the last work that had been issued.
    everywhere = np.flatnonzero(on_all)
    issued, call = earliest_within(until[everywhere], work.turn, work.next_turn)
    issued = append(issued, work.last_issued(used[~on_all], until[~on_all]))
    call = append(everywhere[call], np.flatnonzero(~on_all))
    named = (issued >= 0) & (events.end[issued] <= end[call] + SLACK_NS)
    pairs.append((issued[named], syncs[call[named]]))
    explained = start.copy()
    np.maximum.at(explained, call[named], events.end[issued[named]])

    # Whatever ended last while the call was blocked is what released it.
    call, ended = earliest_within(-events.end, -end, -start)
    is_last = on_event[call] | (work.next_turn[ended] > start[call])
    possible = is_last & (work.turn[ended] <= start[call])
    call, ended = call[possible], ended[possible]
    last = np.full(len(syncs), -1)
    last[call[run_starts(call)]] = ended[run_starts(call)]
    # A stream that is named may itself have been waiting for another.
    last[is_stated & (end - explained <= SLACK_NS)] = -1
    return [*pairs, (last, syncs)]


def _link_full_queue(builder: Builder, trace: Trace, work: Work, stream: slice) -> None:
    """A launch waits while too many earlier ones have not run. A graph is one launch."""
    host, call = trace.host, work.events.launch[stream]
    is_last = append(call[1:] != call[:-1], True) & (call >= 0) & ~work.blocks[stream]
    rows, call = stream.start + np.flatnonzero(is_last), call[is_last]
    if len(rows) <= _SHORTEST_QUEUE:
        return
    issue, thread, took = work.issue[rows], work.thread[rows], work.issue[rows] - host.start[call]
    done = np.searchsorted(np.maximum.accumulate(work.events.end[rows]), issue + SLACK_NS // 4)
    position = np.arange(len(rows))
    done = np.minimum(done, position)
    pending = position + 1 - done
    usual = int(np.quantile(took, 0.25))  # most launches may be blocked, so not the median
    blocked = (pending >= max(_NEARLY_FULL * pending.max(), _SHORTEST_QUEUE)) & (
        took > usual + SLACK_NS
    )
    blocked &= (done > 0) & (work.events.end[rows[done - 1]] > host.start[call] + usual)
    blocked &= blocked.sum() >= HABIT  # a queue that is really full holds up launch after launch
    length = pending.max() if blocked.any() else max(pending.max(), _QUEUE_LENGTH)
    source = rows[done[blocked] - 1]
    resumed = builder.wait(thread[blocked], host.start[call[blocked]] + usual, issue[blocked])
    builder.link(
        end_node(source), resumed, issue[blocked] - work.events.end[source], Link.QUEUE_FULL
    )
    free = ~blocked & (position >= length)
    moments = builder.moments(thread[free], issue[free])
    builder.link(end_node(rows[position[free] - length]), moments, 0, Link.QUEUE_FULL)
