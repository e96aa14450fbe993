"""When device work was launched, also where the trace lacks the launch or the work."""

from typing import NamedTuple

import numpy as np

from profkit.enrich.derived import derived
from profkit.enrich.vocabulary import Call, calls_to, is_call, is_pageable
from profkit.model.arrays import (
    INT_MAX,
    Ints,
    Mask,
    append,
    find,
    last_not_after,
    lookup,
    run_starts,
    running_max,
    sort_order,
)
from profkit.model.kinds import Kind, Repair, Role
from profkit.model.trace import Trace

SLACK_NS = 20_000
"""Clocks and drivers jitter, so two times this close may be cause and effect in either order."""
PAUSE_NS = 100_000
"""A thread or stream that is quiet for longer than this may be waiting for another."""
LONGEST_DISPATCH_NS = 1_000_000
"""An idle device starts work sooner than this after its launch, and a host launches more often."""
MOST_LOST_SHARE = 0.1
"""When more of its launches than this have no device event, a stretch of time says too little."""

_WRONG_LINK_SHARE = 0.002  # ids repeat now and then, and a wrong link must not move the clock


class Launches(NamedTuple):
    """One value for each device event. Where the launch was not recorded, these are estimates."""

    time: Ints  # on the host's clock
    thread: Ints  # -1 if nothing says which
    earlier: Mask  # it was launched before the recording began

    def take(self, rows: Ints) -> "Launches":
        return Launches(self.time[rows], self.thread[rows], self.earlier[rows])


def around_launch(trace: Trace) -> Ints:
    """For each device event, the host event in which its launch lies, or -1."""
    launch = trace.device.launch
    return np.where(trace.is_from_call, lookup(trace.host.parent, launch, -1), launch)


def awaited_until(trace: Trace, calls: Ints) -> Ints:
    """A call waits for the work launched before it, or before the event that it waits for."""
    host, records = trace.host, calls_to(trace, Call.EVENT_RECORD)
    thread, start = host.thread[calls], host.start[calls]
    record = last_not_after(host.thread[records], host.start[records], thread, start)
    recorded = lookup(host.start[records], record, trace.span.start)
    return np.where(is_call(trace, calls, Call.EVENT_SYNC), recorded, start)


@derived
def clock_shift(trace: Trace) -> int:
    """What to add to the device's times to put them on the host's clock.

    It is the least that lets no work start before its launch or end after a wait for it.
    """
    if trace.part:
        return clock_shift(trace.part.whole)
    host, device = trace.host, trace.device
    rows = np.flatnonzero(trace.is_timed_work & (device.launch >= 0))
    if not len(rows):
        return 0
    call = device.launch[rows]
    delays, position = device.start[rows] - host.start[call], int(_WRONG_LINK_SHARE * len(rows))
    if (least := int(np.partition(delays, position)[position])) < 0:
        return -least
    reads = (is_pageable(trace) & (device.role == Role.DEVICE_TO_HOST))[rows]
    waits = append(calls_to(trace, Call.SYNC), call[reads])
    waits = waits[host.end[waits] - host.start[waits] > PAUSE_NS]
    until = awaited_until(trace, waits)
    last = last_not_after(host.thread[call], host.start[call], host.thread[waits], until)
    overrun = (device.end[rows[last]] - host.end[waits])[last >= 0]
    return -int(overrun[overrun <= least].max(initial=0))


@derived
def launches(trace: Trace) -> Launches:
    if trace.part:
        return launches(trace.whole).take(trace.part.device_rows)
    host, device = trace.host, trace.device
    is_linked = device.launch >= 0
    found = Launches(
        np.where(is_linked, lookup(host.start, device.launch, 0), device.start),
        lookup(host.thread, device.launch, -1),
        np.zeros(len(device), bool),
    )
    # A call that is stamped outside the operator that it names was still made in that operator.
    named = np.flatnonzero(device.owner != lookup(host.parent, device.launch, -1))
    start, end = host.start[device.owner[named]], host.end[device.owner[named]]
    found.time[named] = np.maximum(np.minimum(found.time[named], end - 1), start)
    if (is_linked & trace.is_work).any() and (~is_linked & trace.is_work).any():
        _estimate(trace, found)
    return found


def _estimate(trace: Trace, found: Launches) -> None:
    """Work with no recorded launch came with the work before it, unless its stream was idle."""
    rows = np.flatnonzero(trace.is_work)
    rows = rows[sort_order(trace.device.stream[rows], trace.device.start[rows])]
    work, every = trace.device.take(rows), np.arange(len(rows))
    is_linked, is_first = work.launch >= 0, run_starts(work.stream)
    pause = np.where(is_first, INT_MAX, work.start - np.roll(work.end, 1))

    # A stream runs in order, so nothing was launched after the work that follows it.
    latest = found.time[rows] + clock_shift(trace) * ~is_linked
    latest = -running_max(-work.stream[::-1], -latest[::-1])[::-1]
    # Where most launches are missing, a stream that never pauses would all go to one launch.
    is_queued = ~is_linked & (pause <= SLACK_NS) & (2 * is_linked.sum() >= len(rows))
    time = np.where(is_linked, found.time[rows], latest)
    time = time[np.maximum.accumulate(np.where(is_queued, 0, every))]

    previous = running_max(work.stream, np.where(is_linked, every, -1))
    linked, number = every[is_linked], trace.device_number[rows]
    neighbour = np.where(previous >= 0, previous, lookup(linked, find(number[linked], number), -1))
    thread = lookup(found.thread[rows], neighbour, -1)

    earlier = (previous < 0) & _is_before_recording(trace, rows, thread, pause)
    # Some launching calls are never recorded. Their kernels then lack a launch later on too.
    earlier &= ~np.isin(work.name, work.name[~is_linked & ~earlier])
    began = trace.host.start.min()
    found.time[rows] = np.where(earlier, trace.span.start - 1, np.maximum(time, began))
    found.thread[rows], found.earlier[rows] = thread, earlier


def _is_before_recording(trace: Trace, rows: Ints, thread: Ints, pause: Ints) -> Mask:
    """Its id is below that of the first call, or its stream was busy before the first launch."""
    host, device = trace.host, trace.device
    calls = np.flatnonzero(host.correlation > 0)
    first_id = np.full(len(trace.process_of), INT_MAX)
    np.minimum.at(first_id, trace.process_of[host.thread[calls]], host.correlation[calls])
    own_id, first_id = device.correlation[rows], first_id[trace.process_of[thread]]

    stretch_start = device.start[rows[pause > PAUSE_NS]][np.cumsum(pause > PAUSE_NS) - 1]
    first_launch = host.start[device.launch[device.launch >= 0]].min()
    has_low_id = (own_id > 0) & (own_id < first_id) & (first_id < INT_MAX)
    is_before: Mask = has_low_id | (stretch_start + clock_shift(trace) < first_launch)
    return is_before


class LostLaunches(NamedTuple):
    calls: Ints  # the host rows of all calls that launch kernels
    is_lost: Mask  # its work is not in the trace


@derived
def lost_launches(trace: Trace) -> LostLaunches:
    """A profiler drops device events when its buffer is full, or when it stops before they ran."""
    host, device, calls = trace.host, trace.device, calls_to(trace, Call.LAUNCH)
    if trace.part:
        whole, is_lost = lost_launches(trace.part.whole)
        return LostLaunches(calls, np.isin(trace.part.host_rows[calls], whole[is_lost]))
    is_served = np.zeros(len(host) + 1, bool)
    is_served[device.launch[device.repair != Repair.UNTIMED]] = True
    is_served[-1] = False
    if is_served[calls].all():
        return LostLaunches(calls, ~is_served[calls])

    # A launch that is captured into a graph does not run.
    borders = calls_to(trace, Call.BEGIN_CAPTURE, Call.END_CAPTURE)
    process = trace.process_of[host.thread]
    last = last_not_after(process[borders], host.start[borders], process[calls], host.start[calls])
    calls = calls[~np.isin(lookup(borders, last, -1), calls_to(trace, Call.BEGIN_CAPTURE))]

    # When a runtime call wraps a driver call, only one of the two is linked to the kernel.
    is_lost = ~is_served[calls]
    for outer, inner in (calls - 1, calls), (calls, np.minimum(calls + 1, len(host) - 1)):
        wraps = (host.thread[outer] == host.thread[inner]) & (host.end[inner] <= host.end[outer])
        is_lost &= ~(wraps & (is_served[outer] | is_served[inner]))

    # A kernel that lost only its link accounts for the last such launch before it.
    found = launches(trace)
    unlinked = np.sort(
        device.start[(device.launch < 0) & device.is_a(Kind.KERNEL) & ~found.earlier]
    )
    lost = np.flatnonzero(is_lost)
    lost = lost[np.argsort(host.start[calls[lost]], kind="stable")]
    slot = np.searchsorted(host.start[calls[lost]], unlinked + clock_shift(trace), "right") - 1
    position = np.arange(len(slot))
    slot = np.minimum.accumulate((slot - position)[::-1])[::-1] + position  # one kernel a launch
    is_lost[lost[slot[slot >= 0]]] = False
    return LostLaunches(calls, is_lost)
