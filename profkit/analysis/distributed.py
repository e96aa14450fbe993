"""Communication against computation, by step."""

import numpy as np

from profkit.analysis.groups import percent
from profkit.analysis.views import Request
from profkit.model import intervals, tree
from profkit.model.arrays import MISSING, Array, Ints, Mask, append, objects
from profkit.model.intervals import Intervals
from profkit.model.kinds import Kind, Role
from profkit.model.table import Table
from profkit.model.trace import Trace


def distributed(trace: Trace, request: Request) -> Table:
    host, device, steps = trace.host, trace.device, trace.steps
    count = len(steps) + 1  # the last group is what lies outside every step

    def on_host(rows: Mask) -> Intervals:
        start = host.start[rows]
        return intervals.of(start, host.end[rows], trace.step_at(start, host.thread[rows]) % count)

    def total(spans: Intervals) -> Ints:
        return intervals.total(spans, count)

    collective = host.role == Role.COLLECTIVE
    host_side = on_host(collective)
    if trace.has_device_work:
        kernels = intervals.of(device.start, device.end, trace.step_of_device_event % count)
        is_kernel, sends = device.is_a(Kind.KERNEL), device.role == Role.COLLECTIVE
        communication, compute = kernels.take(is_kernel & sends), kernels.take(is_kernel & ~sends)
    else:
        # The host stands in for the device. An operator does not compute while in a collective.
        under = tree.nearest(host.parent, collective) >= 0
        inner = on_host(collective & (trace.operator_of >= 0))
        communication = host_side
        compute = intervals.subtract(on_host(trace.is_operator & ~under), inner)
    either = intervals.union(communication, host_side)
    whole = intervals.of(host.start[steps], trace.step_ends, np.arange(len(steps)))
    if not len(steps):
        whole = intervals.of(*np.array(trace.span)[:, None])
    whole = intervals.union(whole, communication, compute)

    sent, overlap = total(communication), total(intervals.intersect(communication, compute))
    columns: dict[str, Array] = {
        "step": append(trace.step_numbers, MISSING),
        "name": append(trace.text(host.name[steps]), objects(["(no step)"])),
        "elapsed_ns": total(whole),
        "compute_ns": total(compute),
        "communication_ns": sent,
        "overlap_ns": overlap,
        "overlap_pct": percent(overlap, sent),
        "exposed_ns": sent - overlap,
        "other_ns": total(intervals.subtract(whole, intervals.union(communication, compute))),
        "host_communication_ns": total(host_side),
        "any_communication_ns": total(either),
        "any_overlap_ns": total(intervals.intersect(either, compute)),
    }
    shown = ["step", "elapsed_ns", "compute_ns", "communication_ns", "overlap_ns", "exposed_ns"]
    shown += ["other_ns", "overlap_pct", "host_communication_ns"]
    notes = [] if len(either.start) else ["The trace has no communication."]
    if not trace.has_device_work:
        notes.append("With no device work, these are the times of host operators and collectives.")
    table = Table("distributed", "Communication", columns, shown, notes, remainders=1)
    return table.where((np.arange(count) < len(steps)) | (columns["elapsed_ns"] > 0))
