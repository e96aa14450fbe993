"""When each device was busy, computed and communicated, on the clock of its own events."""

import numpy as np

from profkit.enrich.derived import derived
from profkit.enrich.launches import LONGEST_DISPATCH_NS, clock_shift, launches, lost_launches
from profkit.enrich.vocabulary import QUEUES_COLLECTIVE, Call, calls_to
from profkit.model import intervals, tree
from profkit.model.arrays import Ints, Mask, last_not_after, lookup
from profkit.model.intervals import Intervals
from profkit.model.kinds import Kind, Role
from profkit.model.trace import Trace

# All intervals here are merged, and their group is the number of the device.


def _merged(trace: Trace, which: Mask) -> Intervals:
    device = trace.device
    return intervals.merge(intervals.of(device.start, device.end, trace.device_number).take(which))


@derived
def working_devices(trace: Trace) -> Ints:
    streams = np.flatnonzero(np.bincount(trace.device.stream[trace.is_work]))
    return np.array(sorted({trace.streams[stream].device for stream in streams}), np.int64)


@derived
def communicates(trace: Trace) -> Mask:
    """Which device events are kernels that exchange data between devices."""
    found: Mask = trace.device.is_a(Kind.KERNEL) & (trace.device.role == Role.COLLECTIVE)
    return found


@derived
def busy(trace: Trace) -> Intervals:
    return _merged(trace, trace.is_work)


@derived
def compute(trace: Trace) -> Intervals:
    """With no device work, each process stands in for a device and its operators for kernels."""
    if trace.has_device_work:
        return _merged(trace, trace.device.is_a(Kind.KERNEL) & ~communicates(trace))
    # An operator around a collective waits for it, and one inside a collective is part of it.
    is_around = tree.holds(trace.stop, np.flatnonzero(trace.host.role == Role.COLLECTIVE))
    return by_process(trace, trace.is_operator & ~is_around & (trace.collective_of < 0))


@derived
def communication(trace: Trace) -> Intervals:
    if trace.has_device_work:
        return _merged(trace, communicates(trace))
    return by_process(trace, host_transfers(trace))


def by_process(trace: Trace, rows: Ints | Mask) -> Intervals:
    host = trace.host
    process = trace.process_of[host.thread[rows]]
    return intervals.merge(intervals.of(host.start[rows], host.end[rows], process))


@derived
def host_transfers(trace: Trace) -> Ints:
    """The host rows that last as long as their collective does, as gloo's do and NCCL's do not."""
    host, kernels = trace.host, np.flatnonzero(communicates(trace))
    rows = np.flatnonzero(host.is_a(Kind.COMMUNICATION))
    if not len(rows) and not len(kernels):
        rows = np.flatnonzero(host.role == Role.COLLECTIVE)
    rows = trace.outermost(rows[~trace.name_matches(host.name[rows], QUEUES_COLLECTIVE.match)])
    return rows[~tree.holds(trace.stop, trace.charged_to[kernels])[rows]]


@derived
def behind_cut_work(trace: Trace) -> Ints:
    """The first event of each stream, if it waited for work that was cut from the file.

    Such work was launched, and then nothing ran on its device. Loading a kernel can delay it too,
    so the wait must also be longer than all of the recording before it.
    """
    host, device = trace.host, trace.device
    rows = np.flatnonzero(trace.is_timed_work)
    first = np.full(len(trace.streams), len(device))
    np.minimum.at(first, device.stream[rows], rows)
    first = first[first < len(device)]
    first = first[device.launch[first] >= 0]
    start, (began, ended, number) = device.start[first], busy(trace)
    before = last_not_after(number, began, trace.device_number[first], start - 1)
    issued = host.end[device.launch[first]] - clock_shift(trace)
    since = np.maximum(issued, lookup(ended, before, trace.span.start))
    held: Ints = first[start - since > np.maximum(since - trace.span.start, LONGEST_DISPATCH_NS)]
    return held


@derived
def unrecorded(trace: Trace) -> Intervals:
    """When a device may have run work that is not in the trace. It was not idle then."""
    host, (calls, is_lost), found = trace.host, lost_launches(trace), launches(trace)
    lost, work = calls[is_lost], np.flatnonzero(trace.is_timed_work & (trace.device.launch >= 0))
    launched, process = host.start[lost], trace.process_of[host.thread[lost]]
    processes, times = trace.process_of[found.thread[work]], found.time[work]
    shift = clock_shift(trace)

    # Lost work ran before the next recorded work did, and before the host's next wait was over.
    following = lookup(work, last_not_after(processes, -times, process, -launched), -1)
    syncs = calls_to(trace, Call.DEVICE_SYNC, Call.STREAM_SYNC)
    sync = last_not_after(host.thread[syncs], -host.start[syncs], host.thread[lost], -launched)
    end = np.minimum(
        lookup(trace.device.start, following, trace.span.end - shift),
        lookup(host.end[syncs], sync, trace.span.end) - shift,
    )
    previous = lookup(work, last_not_after(processes, times, process, launched), -1)
    device = lookup(trace.device_number, np.where(following >= 0, following, previous), -1)
    spans = intervals.of(launched - shift, end, device).take(device >= 0)
    return intervals.subtract(spans, busy(trace)) if len(lost) else spans
