"""How busy each device was, and how well its kernels used it."""

import numpy as np

from profkit.analysis.groups import Groups, percent
from profkit.analysis.memory import device_places, peak_levels
from profkit.analysis.tensor_cores import Verdict, verdicts
from profkit.analysis.views import Request
from profkit.model import intervals
from profkit.model.arrays import Array, Ints, Mask, objects
from profkit.model.kinds import WORK_KINDS, Kind, Role
from profkit.model.table import Table, as_column
from profkit.model.trace import Trace


def devices(trace: Trace, request: Request) -> Table:
    rows = np.flatnonzero(trace.device.is_a(*WORK_KINDS))
    work, groups = trace.device.take(rows), Groups(trace.device_number[rows])
    numbers = trace.device_number[rows[groups.example]].tolist()
    spans = intervals.of(work.start, work.end, groups.of_row)
    is_kernel = work.is_a(Kind.KERNEL)
    is_collective = is_kernel & (work.role == Role.COLLECTIVE)
    compute = intervals.merge(spans.take(is_kernel & ~is_collective))
    communication = intervals.merge(spans.take(is_collective))

    def total(spans: intervals.Intervals) -> Ints:
        return intervals.total(spans, len(groups))

    def kernel_share(which: Mask) -> Array:
        return percent(groups.sum(work.duration, which & is_kernel), kernel_ns)

    start, end = trace.active
    within = intervals.of(
        np.clip(work.start, start, end), np.clip(work.end, start, end), spans.group
    )
    busy_within, kernel_ns = total(within), groups.sum(work.duration, is_kernel)
    filled = np.minimum(trace.detail_numbers(work.details, "blocks_per_sm"), 1)
    occupancy = trace.detail_numbers(work.details, "occupancy")
    kernel_time_within = groups.sum(within.end - within.start, is_kernel)
    answer = verdicts(trace)[rows]

    stated = {_number(one, "id"): one for one in trace.info.device_properties}
    places, peaks = device_places(trace), peak_levels(trace)
    properties = [stated.get(number, {}) for number in numbers]
    columns = {
        "device": objects(f"gpu:{number}" for number in numbers),
        "name": objects(str(one["name"]) if one.get("name") else None for one in properties),
        "utilization_pct": percent(busy_within, end - start),
        "busy_ns": total(spans),
        "idle_ns": end - start - busy_within,
        "kernel_ns": total(intervals.union(compute, communication)),
        "compute_ns": total(compute),
        "communication_ns": total(communication),
        "overlap_ns": total(intervals.intersect(compute, communication)),
        "kernels": groups.sum(is_kernel),
        "sm_efficiency_pct": groups.mean(filled, within.end - within.start)
        * percent(kernel_time_within, end - start),
        "occupancy_pct": 100 * groups.mean(occupancy, work.duration),
        "tensor_core_pct": kernel_share(answer == Verdict.YES),
        "tensor_core_unknown_pct": kernel_share(answer == Verdict.UNKNOWN),
        "peak_allocated_bytes": as_column([peaks.get(places.get(n, "")) for n in numbers]),
        "memory_bytes": as_column([_number(one, "total_global_memory") for one in properties]),
        "sm_count": as_column([_number(one, "sm_count") for one in properties]),
        "compute_capability": objects(
            f"{one['compute_major']}.{one.get('compute_minor', 0)}"
            if "compute_major" in one
            else None
            for one in properties
        ),
    }
    shown = ["device", "utilization_pct", "busy_ns", "idle_ns"]
    shown += ["communication_ns", "overlap_ns"] if is_collective.any() else []
    shown += ["tensor_core_pct", "sm_efficiency_pct", "occupancy_pct", "name"]
    shown += ["tensor_core_unknown_pct", "compute_ns", "kernels", "memory_bytes"]
    notes = [] if len(rows) else ["The trace has no device work."]
    if (copying := int(work.duration[~is_kernel].sum())) > kernel_ns.sum():
        share = copying / work.duration.sum()
        notes.append(f"Copies and fills are {share:.0%} of device time: see --view copies.")
    notes += _cpu_notes(trace)
    return Table("devices", "Devices", columns, shown, notes, limit=None, upright=True)


def _number(properties: dict[str, object], key: str) -> int | None:
    value = properties.get(key)
    return value if isinstance(value, int) and 0 <= value < 2**63 else None


def _cpu_notes(trace: Trace) -> list[str]:
    process, system = trace.info.process_cpu_utilization, trace.info.system_cpu_utilization
    parts = [] if process is None else [f"this process {process:.1%} of one core"]
    parts += [] if system is None else [f"the system {system:.1%}"]
    return [f"CPU utilization: {', '.join(parts)}."] if parts else []
