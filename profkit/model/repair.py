"""Mend times that cannot be true. Each repair is counted in the trace's warnings."""

import numpy as np

from profkit.model.arrays import INT_MAX, lookup, sort_order
from profkit.model.kinds import WORK_KINDS, Kind, Repair, Role
from profkit.model.notices import excerpt
from profkit.model.trace import Trace

NO_END = INT_MAX
"""The end that a reader gives an event which was still running when recording stopped."""

MAX_TIME_NS = 2**62
"""The year 2116. No clock gives a later time, and the difference of two such times fits int64."""

# A time of zero is lost, and not merely early, if all other times are much later. Device work
# follows its launch within a second, but a host may do nothing for hours.
_SECOND = 10**9
_DAY = 86_400 * _SECOND
# Kernels on one stream can truly overlap, through dependent launches or the branches of a graph,
# but by less than this. The false durations that ROCm reports are seconds too long.
_IMPOSSIBLE_OVERLAP_NS = 50_000_000


def move_lost_host_times(trace: Trace, clock_zero: int) -> None:
    """Move host events stamped zero, over a day before the others, to where those start."""
    host = trace.host
    lost = host.start == clock_zero
    if not lost.any() or lost.all():
        return
    first = host.start[~lost].min()
    if first - clock_zero > _DAY:
        # One whose end is among the others really did run all that time.
        lost &= (host.end < first - _DAY) | (host.end == NO_END)
        host.start[lost] = host.end[lost] = first
        message = "a host event's time was lost: it counts as a call of no length"
        trace.warnings.add("lost_host_time", message, lost.sum())


def mark_lost_device_times(trace: Trace, clock_zero: int) -> None:
    """Find device events stamped zero, long before all else, or with no usable end."""
    device = trace.device
    lost = (device.start == clock_zero) | (device.start == 0)
    if lost.any():
        others = np.concatenate([trace.host.start, device.start[~lost]])
        lost &= bool(len(others)) and others.min() - device.start > _SECOND
        if lost.any():
            device.start[lost] = others.min()
    lost |= (device.end == NO_END) | (device.end < device.start)
    lost |= device.repair == Repair.UNTIMED
    device.end[lost] = device.start[lost]
    device.repair[lost] = Repair.UNTIMED
    message = "a device event's time was lost: it counts as a call with no duration"
    trace.warnings.add("lost_device_time", message, lost.sum())


def place_untimed(trace: Trace) -> None:
    """Move device events with no time to their launches."""
    device = trace.device
    rows = np.flatnonzero((device.repair == Repair.UNTIMED) & (device.launch >= 0))
    device.start[rows] = device.end[rows] = lookup(trace.host.end, device.launch[rows], 0)


def close_open_slices(trace: Trace) -> None:
    tables = (trace.host, trace.frames, trace.timers)
    for table in tables:
        backwards = table.end < table.start
        message = "a slice ends before it starts: it counts as a call of no length"
        trace.warnings.add("negative_duration", message, backwards.sum())
        is_open = table.end == NO_END
        table.repair[is_open] = Repair.OPEN
        table.end[backwards | is_open] = table.start[backwards | is_open]
        if is_open.any():
            last = max(int(t.start.max()) for t in tables if len(t))
            ends = (t.end[t.end != NO_END] for t in (*tables, trace.device))
            table.end[is_open] = max(int(end.max(initial=last)) for end in ends)
        if len(rows := np.flatnonzero(table.repair == Repair.OPEN)):
            name = trace.names[table.name[rows[0]]]
            message = (
                f"a slice never ended and was closed where the trace stops, first {excerpt(name)}"
            )
            trace.warnings.add("open_slice", message, len(rows))


def trim_inflated_kernels(trace: Trace) -> None:
    """A stream runs in order, so a kernel cannot last long after its successor has finished."""
    device = trace.device
    if not (device.duration > _IMPOSSIBLE_OVERLAP_NS).any():
        return
    rows = np.flatnonzero(device.is_a(*WORK_KINDS) & (device.repair == Repair.NONE))
    rows = rows[sort_order(device.stream[rows], device.start[rows])]
    this, following = rows[:-1], rows[1:]
    inflated = (
        (device.stream[this] == device.stream[following])
        & (device.kind[this] == Kind.KERNEL)
        # Some ROCm builds report every queue as stream 0, and a collective does wait this long.
        & (device.role[this] != Role.COLLECTIVE)
        & (device.end[this] - device.end[following] > _IMPOSSIBLE_OVERLAP_NS)
    )
    if inflated.any():
        device.end[this[inflated]] = device.start[following[inflated]]
        name = trace.names[device.name[this[inflated][0]]]
        message = (
            "a kernel claims to run long after its successor on the stream: it was cut "
            f"where the successor starts, first {excerpt(name)}"
        )
        trace.warnings.add("inflated_kernel", message, inflated.sum())
