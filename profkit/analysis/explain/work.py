"""Device work as the replay sees it: on the host's clock, and with the moment it was issued."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from profkit.analysis.explain.scope import Scope
from profkit.enrich.launches import SLACK_NS, clock_shift, launches
from profkit.enrich.vocabulary import Call, calls_to, is_pageable
from profkit.model.arrays import (
    INT_MAX,
    Ints,
    Mask,
    last_not_after,
    lookup,
    run_starts,
    running_max,
    sort_order,
)
from profkit.model.events import DeviceEvents
from profkit.model.kinds import Kind, Role, among

_LONGEST_ASYNC_CALL_NS = 50_000  # a call that only queues a copy returns in a few microseconds


@dataclass(eq=False)
class Work:
    """Kernels, copies and fills, stream by stream in order of start."""

    rows: Ints  # into trace.device
    events: DeviceEvents
    device: Ints
    thread: Ints  # the one that issued it, or -1 if there is no telling
    issue: Ints  # when the host handed it over
    blocks: Mask  # a copy whose call does not return before it
    earlier: Mask  # issued before the recording began
    clock_shift: int  # added to the recorded times

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def turn(self) -> Ints:
        """`issue`, made to ascend on each stream. Nothing waits for work with a later turn."""
        return running_max(self.events.stream, self.issue)

    @cached_property
    def is_collective(self) -> Mask:
        return among(self.events.role, (Role.COLLECTIVE,))

    @cached_property
    def next_turn(self) -> Ints:
        """Until when each is the last work that its stream was given."""
        is_last = np.roll(run_starts(self.events.stream), -1)
        return np.where(is_last, INT_MAX, np.roll(self.turn, -1))

    def last_issued(self, stream: Ints, time: Ints) -> Ints:
        """The last work that each stream had been given at each time, or -1."""
        return last_not_after(self.events.stream, self.turn, stream, time)


def work_of(scope: Scope) -> Work:
    trace, host, device = scope.trace, scope.trace.host, scope.trace.device
    rows = np.flatnonzero(trace.is_timed_work)
    rows = rows[sort_order(device.stream[rows], device.start[rows])]
    events = device.take(rows)
    call = events.launch
    call_start, call_end = lookup(host.start, call, 0), lookup(host.end, call, 0)
    shift = clock_shift(trace)
    events.start, events.end = events.start + shift, events.end + shift

    is_slow = call_end - call_start > _LONGEST_ASYNC_CALL_NS
    is_synchronous = is_slow | np.isin(call, calls_to(trace, Call.SYNCHRONOUS_COPY))
    is_pageable_read = is_pageable(trace)[rows] & (events.role == Role.DEVICE_TO_HOST)
    blocks = (
        events.is_a(Kind.COPY)
        & trace.is_from_call[rows]
        & (events.start <= call_end + SLACK_NS)
        & (np.bincount(call + 1)[call + 1] == 1)  # not a graph
        & (events.role != Role.DEVICE_TO_DEVICE)
        & (is_synchronous | is_pageable_read)
    )
    # A call has issued its work by the time that it returns, or that the first of it starts.
    first_start = np.full(len(host) + 1, trace.span.end + shift)
    np.minimum.at(first_start, call, events.start)
    issue = np.where(blocks, call_start + 1, np.clip(first_start[call], call_start, call_end))
    launched, thread, earlier = launches(trace).take(rows)

    # Work with no recorded launch waited for the host only if its stream was idle before it.
    is_queued = ~run_starts(events.stream) & (events.start - np.roll(events.end, 1) <= SLACK_NS)
    by_host = ~is_queued & (scope.start[0] < launched) & (launched < scope.end[-1])
    guessed = np.where(by_host, np.where(thread >= 0, thread, scope.main), -1)
    thread, issue = np.where(call >= 0, thread, guessed), np.where(call >= 0, issue, launched)

    # A thread launches nothing while it waits, so work that began then was launched before.
    syncs, guesses = calls_to(trace, Call.SYNC), np.flatnonzero((call < 0) & (thread >= 0))
    sync = last_not_after(host.thread[syncs], host.start[syncs], thread[guesses], issue[guesses])
    is_awaited = events.end[guesses] <= lookup(host.end[syncs], sync, -SLACK_NS) + SLACK_NS
    is_awaited &= sync >= 0
    issue[guesses[is_awaited]] = host.start[syncs[sync[is_awaited]]] - 1
    return Work(rows, events, trace.device_number[rows], thread, issue, blocks, earlier, shift)
