"""One row a step, and the steps in words."""

import numpy as np

from profkit.analysis import keys
from profkit.analysis.views import Request
from profkit.enrich.stages import host_time_by_step
from profkit.enrich.step_times import StepTimes, device_shares, step_times
from profkit.enrich.steps import steps_of
from profkit.enrich.typical import Omission
from profkit.model.arrays import MISSING, Array, Ints, median, objects, sum_by
from profkit.model.kinds import PHASES, STAGES, Kind
from profkit.model.table import Table, Trend, measured
from profkit.model.trace import Trace
from profkit.model.units import time_text

NO_STEPS = (
    "The trace has no steps. In PyTorch and Paddle, the profiler's step() marks them. "
    "--step-name makes a step of each range with a given name."
)
_LEAST_FOR_A_TREND = 5  # fewer bars show no shape


def steps(trace: Trace, request: Request) -> Table:
    marked, times, host = steps_of(trace), step_times(trace), trace.host
    count, shares = len(marked), device_shares(trace, times)
    calls = marked.at(host.start[trace.is_operator], host.thread[trace.is_operator])
    by_stage = host_time_by_step(trace)

    def on_device(values: Ints) -> Ints:
        return measured(values, trace.has_device_work)

    def launched(values: Array) -> Ints:
        return on_device(sum_by(times.of_work, values, len(times.steps)))

    stage_columns = {
        f"{role.name.lower()}_ns": by_stage.get(role, np.full(count, MISSING)) for role in STAGES
    }
    columns: dict[str, Array] = {
        "step": marked.number,
        "name": trace.text(host.name[marked.row]),
        "phase": keys.phase_names()[marked.phase],
        "start_ns": marked.start - trace.origin,
        "step_ns": times.step_ns,
        "host_ns": host.end[marked.row] - host.start[marked.row],
        "elapsed_ns": times.done - times.steps.start,
        **stage_columns,
        **{key: on_device(values) for key, values in shares._asdict().items()},
        "gpu_total_ns": launched(trace.kernel_ns),
        "device_total_ns": launched(trace.work_ns),
        "operators": sum_by(calls, np.ones_like(calls), count),
        "kernels": launched(trace.device.is_a(Kind.KERNEL)),
        "counted": objects(times.counted.tolist()),
    }
    columns = {key: values[:count] for key, values in columns.items()}  # none for an unmarked step
    shown = ["step", "step_ns", "phase", "idle_ns", *["unrecorded_ns"] * bool(shares[1].any())]
    shown += [*["host_ns"] * trace.has_device_work, *stage_columns, "counted", "busy_ns"]
    shown += ["start_ns", "operators", "kernels"]
    notes = keys.outside_steps(trace) if count else [NO_STEPS]
    return Table("steps", "Steps", columns, shown, notes, bar="step_ns", trends=step_trend(trace))


def step_trend(trace: Trace) -> list[Trend]:
    took = step_times(trace).step_ns
    return [Trend("Step times_ns", took)] if len(took) >= _LEAST_FOR_A_TREND else []


def in_words(times: StepTimes) -> str:
    """How long the typical step took, and which steps that leaves out."""
    numbers, took = times.steps.number, times.step_ns[times.counted]
    kind = f"{times.phase} step" if times.phase else "step"
    if len(numbers) == 1:
        return f"{kind.capitalize()} {numbers[0]} took {time_text(took[0])}."
    typical = f"median {kind} " if times.phase else "median "
    extremes = f", from {time_text(took.min())} to {time_text(took.max())}" * (len(took) > 1)
    text = f"{len(numbers):,} steps ({numbers[0]} to {numbers[-1]}): {typical}"
    return " ".join([f"{text}{time_text(median(took))}{extremes}.", *left_out(times)])


def left_out(times: StepTimes) -> list[str]:
    """A sentence for each reason for which steps are not counted."""
    sentences, steps = [], times.steps
    for why in map(Omission, sorted(set(times.omission[~times.counted].tolist()))):
        omitted = times.omission == why
        if why == Omission.OTHER_PHASE:
            for role in PHASES:
                if len(took := times.step_ns[omitted & (steps.phase == role)]):
                    name, usual = role.name.lower(), time_text(median(took))
                    many = f"The {len(took):,} {name} steps have a median of {usual}"
                    text = many if len(took) > 1 else f"The {name} step took {usual}"
                    sentences.append(f"{text} (--phase {name}).")
        elif len(numbers := steps.number[omitted]) == 1:
            sentences.append(f"Step {numbers[0]} is left out as {why.reason}.")
        else:
            sentences.append(f"{len(numbers):,} steps are left out as {why.reason}.")
    return sentences
