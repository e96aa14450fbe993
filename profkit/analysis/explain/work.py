"""Device work as the replay sees it: on the host's clock, and with the moment it was issued."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from profkit.analysis.explain import calls
from profkit.analysis.explain.scope import Scope
from profkit.model import intervals
from profkit.model.arrays import (
    Ints,
    Mask,
    append,
    last_not_after,
    lookup,
    run_starts,
    running_max,
    runs,
    sort_order,
)
from profkit.model.events import DeviceEvents
from profkit.model.intervals import Intervals
from profkit.model.kinds import WORK_KINDS, Kind, Repair, Role, among
from profkit.model.trace import Trace

SLACK_NS = 20_000
"""Two times this close may be cause and effect, in either order: clocks and drivers jitter."""
PAUSE_NS = 100_000
"""A thread or stream that is quiet for longer than this may be waiting for another."""

_PAGEABLE = re.compile(r"pageable", re.IGNORECASE)
_LONGEST_ASYNC_CALL_NS = 50_000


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
    def streams(self) -> list[slice]:
        return runs(self.events.stream)

    @cached_property
    def is_collective(self) -> Mask:
        return among(self.events.role, (Role.COLLECTIVE,))

    def spans(self, which: Mask) -> Intervals:
        return intervals.of(self.events.start[which], self.events.end[which])

    def last_issued(self, stream: slice, time: Ints) -> Ints:
        """The last work of a stream that had been issued at each time, or -1."""
        found = np.searchsorted(self.turn[stream], time, "right") - 1
        return np.where(found >= 0, stream.start + found, -1)


def is_pageable(trace: Trace, events: DeviceEvents) -> Mask:
    return events.is_a(Kind.COPY) & trace.name_matches(events.name, _PAGEABLE.search)


def work_of(scope: Scope) -> Work:
    trace, host, device = scope.trace, scope.trace.host, scope.trace.device
    rows = np.flatnonzero(device.is_a(*WORK_KINDS) & (device.repair != Repair.UNTIMED))
    rows = rows[sort_order(device.stream[rows], device.start[rows])]
    events = device.take(rows)
    call = events.launch
    call_start, call_end = lookup(host.start, call, 0), lookup(host.end, call, 0)
    shift = _clock_shift(trace, events)
    events.start, events.end = events.start + shift, events.end + shift

    blocks = (
        events.is_a(Kind.COPY)
        & (lookup(host.kind, call, -1) == Kind.RUNTIME)
        & (events.start <= call_end + SLACK_NS)
        & (np.bincount(call + 1)[call + 1] == 1)  # not a graph
        & (
            np.isin(call, calls.named(trace, calls.SYNCHRONOUS_COPY))
            & (events.role != Role.DEVICE_TO_DEVICE)
            | is_pageable(trace, events) & (events.role == Role.DEVICE_TO_HOST)
            | (call_end - call_start > _LONGEST_ASYNC_CALL_NS)
            & (events.role != Role.DEVICE_TO_DEVICE)
        )
    )
    # A call has issued its work by the time that it returns, or that the first of it starts.
    first_start = np.full(len(host) + 1, trace.span.end + shift)
    np.minimum.at(first_start, call, events.start)
    issue = np.where(blocks, call_start + 1, np.clip(first_start[call], call_start, call_end))
    thread = lookup(host.thread, call, -1)
    earlier = np.zeros(len(rows), bool)
    work = Work(rows, events, trace.device_number[rows], thread, issue, blocks, earlier, shift)
    if (call < 0).any():
        _guess_launches(scope, work)
    return work


def _clock_shift(trace: Trace, events: DeviceEvents) -> int:
    """No work starts before its launch, and none ends after the call that waited for it."""
    host, linked = trace.host, events.take(events.launch >= 0)
    if not len(linked):
        return 0
    thread, launched = host.thread[linked.launch], host.start[linked.launch]
    least = int(np.quantile(linked.start - launched, 0.002, method="lower"))  # not one wrong link
    if least < 0:
        return -least
    reads = is_pageable(trace, linked) & (linked.role == Role.DEVICE_TO_HOST)
    waits = append(calls.named(trace, calls.SYNC), linked.launch[reads])
    waits = waits[host.duration[waits] > PAUSE_NS]
    last = last_not_after(thread, launched, host.thread[waits], calls.awaited_until(trace, waits))
    overrun = (linked.end[last] - host.end[waits])[last >= 0]
    return -int(overrun[overrun <= least].max(initial=0))


def _guess_launches(scope: Scope, work: Work) -> None:
    """Work with no recorded launch came with the work before it, unless its stream was idle."""
    events, linked = work.events, work.events.launch >= 0
    first_issue = work.issue[linked].min(initial=scope.end[-1])
    before_all = min(scope.trace.span.start, events.start.min()) - 1
    pause = np.where(run_starts(events.stream), 2**62, events.start - np.roll(events.end, 1))
    for stream in work.streams:
        known, start = linked[stream], events.start[stream]
        following = np.where(known, work.issue[stream], start)
        latest = np.minimum.accumulate(following[::-1])[::-1]
        queued = (pause[stream] <= SLACK_NS) & (linked.mean() >= 0.5)
        earlier = (np.cumsum(known) == 0) & (np.cumsum(pause[stream] > PAUSE_NS) == 1)
        earlier &= known.any() and start[0] < first_issue and linked.mean() >= 0.5
        work.earlier[stream] = earlier
        guess = np.where(queued | earlier, before_all, latest)
        work.issue[stream] = np.where(known, work.issue[stream], guess)
        previous = np.maximum.accumulate(np.where(known, np.arange(len(known)), -1))
        thread = lookup(work.thread[stream], previous, scope.main)
        on_host = (scope.start[0] < guess) & (guess < scope.end[-1]) & (pause[stream] > SLACK_NS)
        work.thread[stream] = np.where(known | on_host, thread, -1)
