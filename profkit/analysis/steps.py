"""One row a step."""

import numpy as np

from profkit.analysis.stages import find_stages, host_time_by_step
from profkit.analysis.views import Request
from profkit.model import intervals
from profkit.model.arrays import MISSING, Array, Ints, sum_by
from profkit.model.kinds import STAGES, WORK_KINDS, Kind
from profkit.model.table import Table, Trend, measured
from profkit.model.trace import Trace
from profkit.model.units import time_text

NO_STEPS = "The trace has no steps. In PyTorch and Paddle, the profiler's step() marks them."
_LEAST_FOR_A_TREND = 5


def steps(trace: Trace, request: Request) -> Table:
    host, device, count = trace.host.take(trace.steps), trace.device, len(trace.steps)
    step = trace.step_of_device_event
    work = device.is_a(*WORK_KINDS) & (step >= 0)
    busy = intervals.total(intervals.of(device.start, device.end, step).take(work), count)
    calls = trace.step_at(trace.host.start[trace.is_operator], trace.host.thread[trace.is_operator])
    by_stage = host_time_by_step(trace, find_stages(trace))

    def on_device(values: Ints) -> Ints:
        return measured(values, trace.has_device_work)

    stage_columns = {
        f"{role.name.lower()}_ns": by_stage.get(role, np.full(count, MISSING)) for role in STAGES
    }
    columns: dict[str, Array] = {
        "step": trace.step_numbers,
        "name": trace.text(host.name),
        "start_ns": host.start - trace.origin,
        "host_ns": host.duration,
        "elapsed_ns": trace.step_ends - host.start,
        **stage_columns,
        "busy_ns": on_device(busy),
        "gpu_total_ns": on_device(sum_by(step, trace.kernel_ns, count)),
        "device_total_ns": on_device(sum_by(step, trace.work_ns, count)),
        "operators": sum_by(calls, np.ones_like(calls), count),
        "kernels": on_device(sum_by(step, device.is_a(Kind.KERNEL), count)),
    }
    shown = ["step", "host_ns", "busy_ns", *stage_columns]
    shown += ["elapsed_ns"] if trace.has_device_work else []
    notes = [] if count else [NO_STEPS]
    if count and (outside := int(trace.work_ns[step < 0].sum())):
        notes.append(f"{time_text(outside)} of device work was launched outside every step.")
    shown += ["start_ns", "operators", "kernels"]
    return Table("steps", "Steps", columns, shown, notes, bar="host_ns", trends=step_trend(trace))


def step_trend(trace: Trace) -> list[Trend]:
    times = trace.host.duration[trace.steps]
    return [Trend("Step times_ns", times)] if len(times) >= _LEAST_FOR_A_TREND else []
