"""Communication against computation, by step."""

import numpy as np

from profkit.analysis.views import Request
from profkit.enrich import device_time
from profkit.enrich.launches import clock_shift
from profkit.enrich.step_times import periods, step_times
from profkit.enrich.steps import steps_of
from profkit.model import intervals
from profkit.model.arrays import MISSING, Array, Ints, append, find, lookup, objects
from profkit.model.groups import percent
from profkit.model.intervals import Intervals
from profkit.model.kinds import Role
from profkit.model.table import Table
from profkit.model.trace import Trace


def distributed(trace: Trace, request: Request) -> Table:
    steps, times = steps_of(trace), step_times(trace)
    count, windows = len(steps), periods(trace, times)
    whole = trace.whole
    compute, communication = device_time.compute(whole), device_time.communication(whole)

    # Collectives on the host count towards the device that their process's steps use.
    start, end, process = device_time.by_process(whole, whole.host.role == Role.COLLECTIVE)
    position = find(trace.process_of[times.steps.thread], process)
    device, shift = lookup(times.device, position, times.device[0]), clock_shift(trace)
    host_side = intervals.of(start - shift, end - shift, device)

    # The last row has what lies outside every step, or all there is if no step is marked.
    rest = intervals.union(device_time.compute(trace), device_time.communication(trace))
    rest = rest.take(np.isin(rest.group, times.device))
    rest = intervals.subtract(rest, windows) if count else intervals.union(rest, windows)

    def total(spans: Intervals) -> Ints:
        outside = intervals.covered_in_group(spans, rest).sum()
        return append(intervals.covered_in_group(spans, windows)[:count], outside)

    either, took = intervals.union(communication, host_side), total(intervals.union(windows, rest))
    sent, overlap = total(communication), total(intervals.intersect(communication, compute))
    columns: dict[str, Array] = {
        "step": append(steps.number, MISSING),
        "name": append(trace.text(trace.host.name[steps.row]), objects(["(no step)"])),
        "step_ns": took,
        "elapsed_ns": append((times.done - times.steps.start)[:count], took[-1]),
        "compute_ns": total(compute),
        "communication_ns": sent,
        "overlap_ns": overlap,
        "overlap_pct": percent(overlap, sent),
        "exposed_ns": sent - overlap,
        "other_ns": took - total(intervals.union(communication, compute)),
        "host_communication_ns": total(host_side),
        "any_communication_ns": total(either),
        "any_overlap_ns": total(intervals.intersect(either, compute)),
    }
    shown = ["step", "step_ns", "compute_ns", "communication_ns", "overlap_ns", "exposed_ns"]
    shown += ["other_ns", "overlap_pct", "host_communication_ns"]
    notes = [] if len(either.start) else ["The trace has no communication."]
    if not trace.has_device_work:
        notes.append("With no device work, these are the times of host operators and collectives.")
    table = Table("distributed", "Communication", columns, shown, notes, remainders=1)
    return table.where((np.arange(count + 1) < count) | (took > 0))
