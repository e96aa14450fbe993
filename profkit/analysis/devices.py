"""How busy each device was, and how well its kernels used it."""

import numpy as np

from profkit.analysis.memory import device_places, peak_levels
from profkit.analysis.views import Request
from profkit.enrich import device_time
from profkit.enrich.launches import lost_launches
from profkit.enrich.step_times import periods, step_times
from profkit.enrich.vocabulary import TensorCores, tensor_cores
from profkit.model import intervals
from profkit.model.arrays import Array, Floats, Ints, Mask, append, find, objects, sum_by
from profkit.model.groups import Groups, percent, ratio
from profkit.model.intervals import Intervals
from profkit.model.kinds import Kind
from profkit.model.table import Table, as_column
from profkit.model.trace import Trace
from profkit.model.units import time_text

_WORTH_SAYING = 0.05


def devices(trace: Trace, request: Request) -> Table:
    rows, numbers = np.flatnonzero(trace.is_work), device_time.working_devices(trace)
    duration, groups = trace.work_ns[rows], Groups(trace.device_number[rows])
    is_kernel, answer = trace.device.is_a(Kind.KERNEL)[rows], tensor_cores(trace)[rows]
    kernel_ns = groups.sum(duration, is_kernel)

    def total(spans: Intervals, within: Intervals | None = None) -> Ints:
        """For each device, the time of merged intervals, or their part within others."""
        time = spans.end - spans.start
        if within is not None:
            time = intervals.covered_in_group(within, spans)
        return sum_by(find(numbers, spans.group), time, len(numbers))

    def kernel_share(which: Mask) -> Array:
        return percent(groups.sum(duration, which & is_kernel), kernel_ns)

    # With no device work these are the host's times, but then there is no row to put them in.
    compute = device_time.compute(trace) if len(rows) else device_time.busy(trace)
    communication = device_time.communication(trace) if len(rows) else compute
    overlap, in_steps = total(communication, compute), _steps_time(trace, numbers)
    busy = total(in_steps, device_time.busy(trace.whole))
    unrecorded = total(in_steps, device_time.unrecorded(trace.whole))
    observed = total(in_steps) - unrecorded
    occupancy = trace.detail_numbers(trace.device.details[rows], "occupancy")

    is_told = groups.sum(is_kernel & (answer != TensorCores.UNKNOWN)) > 0

    stated = {_number(one, "id"): one for one in trace.info.device_properties}
    places, peaks = device_places(trace), peak_levels(trace)
    properties = [stated.get(number, {}) for number in numbers.tolist()]
    columns = {
        "device": objects(f"gpu:{number}" for number in numbers),
        "name": objects(str(one["name"]) if one.get("name") else None for one in properties),
        "utilization_pct": percent(busy, observed),
        "busy_ns": total(device_time.busy(trace)),
        "idle_ns": observed - busy,
        "unrecorded_ns": unrecorded,
        "kernel_ns": total(compute) + total(communication) - overlap,
        "compute_ns": total(compute),
        "communication_ns": total(communication),
        "overlap_ns": overlap,
        "kernels": groups.sum(is_kernel),
        "sm_efficiency_pct": 100 * ratio(_filled_ns(trace, numbers, in_steps), observed),
        "occupancy_pct": 100 * groups.mean(occupancy, duration),
        "tensor_core_pct": np.where(is_told, kernel_share(answer == TensorCores.YES), np.nan),
        "tensor_core_unknown_pct": kernel_share(answer == TensorCores.UNKNOWN),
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
    shown += ["communication_ns", "overlap_ns"] if len(communication.start) else []
    shown += ["tensor_core_pct", "sm_efficiency_pct", "occupancy_pct", "name"]
    shown += ["tensor_core_unknown_pct", "compute_ns", "kernels", "memory_bytes"]
    notes = [] if len(rows) else ["The trace has no device work."]
    if (copying := int(duration[~is_kernel].sum())) > kernel_ns.sum():
        share = copying / duration.sum()
        notes.append(f"Copies and fills are {share:.0%} of device time: see --view copies.")
    if (outside := int((columns["busy_ns"] - busy).sum())) > _WORTH_SAYING * busy.sum():
        notes.append(
            f"Busy includes {time_text(outside)} outside the steps. Utilization and idle do not."
        )
    if unrecorded.any():
        lost = lost_launches(trace.whole).is_lost
        notes.append(
            f"{lost.sum():,} of {len(lost):,} launches have no device event. The "
            f"{time_text(unrecorded.sum())} in which their work may have run is not counted."
        )
    notes += _cpu_notes(trace)
    return Table("devices", "Devices", columns, shown, notes, limit=None, upright=True)


def _steps_time(trace: Trace, numbers: Ints) -> Intervals:
    """For each device, the time of all steps, or else the window that the user chose."""
    start, end, _ = periods(trace, step_times(trace))
    if trace.part and trace.part.clips_work and not trace.phase:
        start, end = np.array(trace.span)[:, None]
    start, end, _ = intervals.merge(intervals.of(start, end))
    count = len(numbers)
    return intervals.of(np.tile(start, count), np.tile(end, count), np.repeat(numbers, len(start)))


def _filled_ns(trace: Trace, numbers: Ints, within: Intervals) -> Floats:
    """Time weighted by the share of SMs that the running kernels can fill, which is at most all."""
    times = np.full(len(numbers), np.nan)
    fills = np.minimum(trace.detail_numbers(trace.device.details, "blocks_per_sm"), 1)
    if not np.isfinite(fills).any():
        return times
    for position, number in enumerate(numbers):
        own = trace.device.is_a(Kind.KERNEL) & (trace.device_number == number)
        duration, fill = trace.kernel_ns[own], fills[own]
        if not duration[known := np.isfinite(fill)].any():
            continue
        fill[~known] = np.average(fill[known], weights=duration[known])
        moments = append(trace.device.start[own], trace.device.end[own])
        order = np.argsort(moments, kind="stable")
        level = np.clip(np.cumsum(append(fill, -fill)[order]), 0, 1)[:-1]
        moments = moments[order]
        stretches = moments[:-1], moments[1:]
        times[position] = (
            level * intervals.covered(within.take(within.group == number), *stretches)
        ).sum()
    return times


def _number(properties: dict[str, object], key: str) -> int | None:
    value = properties.get(key)
    return value if isinstance(value, int) and 0 <= value < 2**63 else None


def _cpu_notes(trace: Trace) -> list[str]:
    process, system = trace.info.process_cpu_utilization, trace.info.system_cpu_utilization
    parts = [] if process is None else [f"this process {process:.1%} of one core"]
    parts += [] if system is None else [f"the system {system:.1%}"]
    return [f"CPU utilization: {', '.join(parts)}."] if parts else []
