"""From a Trace to a Run: the typical step, and how far the others stray from it."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from profkit.analysis import memory
from profkit.analysis.diff.by_name import work_by_name
from profkit.analysis.diff.calls import Calls, Collector
from profkit.analysis.diff.replayed import replayed
from profkit.analysis.diff.significance import STRAY_ONE_IN
from profkit.analysis.snapshot.run import reduced
from profkit.enrich import device_time
from profkit.enrich.categories import Category, category_of, host_category_of
from profkit.enrich.code import has_stacks
from profkit.enrich.launches import MOST_LOST_SHARE, lost_launches
from profkit.enrich.loops import inferred_steps
from profkit.enrich.shapes import shapes
from profkit.enrich.step_times import StepTimes, device_shares, periods, step_times, timed
from profkit.enrich.steps import steps_of
from profkit.enrich.typical import HABIT, Omission
from profkit.errors import ProfkitError
from profkit.model import intervals
from profkit.model.arrays import Interner, Mask, lookup, median, sum_by
from profkit.model.groups import Groups
from profkit.model.kinds import PHASES, Kind, Repair, Role
from profkit.model.notices import INCOMPLETE
from profkit.model.run import Marks, Occasion, Pace, Peak, Run
from profkit.model.trace import Trace


def reduce_phases(trace: Trace, drawn: bool = False) -> list[Run]:
    """One run, or one for each phase of a server's steps unless the user chose one."""
    runs, steps = [reduce(trace, drawn)], steps_of(trace)
    for phase in () if trace.phase else PHASES:
        if phase.name.lower() != runs[0].phase and steps.finished[steps.phase == phase].any():
            with suppress(ProfkitError):  # The report says that the phase was not compared.
                runs.append(
                    _of_steps(trace, "marked", step_times(replace(trace, phase=phase)), drawn)
                )
    return runs


def reduce(trace: Trace, drawn: bool = False) -> Run:
    """Needs `Keep.DETAILS`. Refuses a trace that would look faster than its program was."""
    for notice in trace.warnings:
        if notice.code in INCOMPLETE:
            raise ProfkitError("cannot be judged: part of the trace is missing")
    if trace.is_snapshot:
        return reduced(trace)
    if not len(trace.host) and not trace.has_device_work:
        raise ProfkitError("cannot be judged: the trace has no timed events")
    return _of_steps(trace, *_steps(trace), drawn)


def _of_steps(trace: Trace, marks: Marks, every: StepTimes, drawn: bool) -> Run:
    times = every.take(every.counted)
    if (
        marks == "marked"
        and trace.host.repair[times.steps.row[-1]] == Repair.OPEN
        and not times.phase
    ):
        raise ProfkitError("cannot be judged: the trace's only step never ended")
    if not times.step_ns.any():
        raise ProfkitError("cannot be judged: the trace's steps take no time")
    if (lost := _lost_pct(trace, marks, every)) > 100 * MOST_LOST_SHARE:
        raise ProfkitError(f"cannot be judged: {lost:.0f}% of its launches have no device event")
    kernels = trace.device.is_a(Kind.KERNEL)
    if kernels.any() and not trace.device.duration[kernels].any():
        raise ProfkitError("cannot be judged: the trace's kernels take no time")
    collector = Collector(trace, times)
    calls = collector.calls()
    paid = replayed(collector, calls, times)
    work, due = work_by_name(collector, calls, _odd_steps(trace, times), paid.shares)
    recorded = {
        "memory": len(trace.memory),
        "shapes": collector.shapes.any(),
        "stacks": has_stacks(trace) or trace.info.options.get("stacks"),
    }
    strip = None
    if drawn:
        from profkit.analysis.timeline import typical_strip

        strip = typical_strip(trace, every)
    models = {str(one.get("name", "")) for one in trace.info.device_properties} - {""}
    return Run(
        producer=trace.info.producer,
        rank=trace.info.rank,
        world_size=trace.info.world_size,
        devices=sorted(models) if trace.has_device_work else [],
        options=[option for option, present in recorded.items() if present],
        marks=marks,
        steps=len(times.steps),
        skipped_steps=int(np.count_nonzero(every.omission > Omission.OTHER_PHASE)),
        step_ns=int(np.median(times.step_ns)),
        idle_ns=_idle_ns(trace, times),
        lost_pct=math.ceil(10 * lost) / 10,
        peaks=_peaks(trace, times),
        work=sorted(work, key=lambda one: (one.name, one.kind, one.owner)),
        stopped_ns=_stopped_ns(trace, times),
        phase=times.phase,
        own_work_only=True,
        pace=_pace(every, times, due),
        stalled_ns=round(paid.stalled * median(times.step_ns)),
        categories=_categories(trace, calls, len(times.steps)),
        occasion=Occasion(*trace.whole.span, trace.machine, trace.info.booted_ns, strip),
    )


def _pace(every: StepTimes, times: StepTimes, due: Mask) -> Pace:
    """`due` marks the steps that have the dearest of the work that comes in a cycle."""
    took = times.step_ns
    cycle = median(took)
    if due.any():
        period = np.diff(np.flatnonzero(due))[0]
        cycle = (median(took[due]) + (period - 1) * median(took[~due])) / period
    earlier = every.omission[: np.argmax(every.counted)] > Omission.OTHER_PHASE
    low = np.sort(took)[(len(took) - 1) // 4]
    return Pace(round(cycle), int(low), round(took.mean()), int(earlier.sum()))


def _categories(trace: Trace, calls: Calls, steps: int) -> dict[str, int]:
    """The mean time in a step of device work, or else of the operators."""
    if trace.has_device_work:
        category = lookup(category_of(trace), calls.device, -1)
    else:
        of_host = np.where(trace.operator_of >= 0, host_category_of(trace), -1)
        category = lookup(of_host, calls.host, -1)
    time = sum_by(category, calls.ns, len(Category)) // steps
    return {one.label: int(time[one]) for one in Category if time[one]}


def _steps(trace: Trace) -> tuple[Marks, StepTimes]:
    """Two recordings of a loop can hold different numbers of turns, so each turn is a step."""
    if len(steps_of(trace)):
        return "marked", step_times(trace)
    if len(turns := inferred_steps(trace)):
        return "inferred", timed(trace, turns)
    return "none", step_times(trace)


def _odd_steps(trace: Trace, times: StepTimes) -> int:
    """How many steps may differ from the rest in work that still counts as steady.

    Where all inner steps do the same work, the first and the last may do other work.
    """
    count, host, rows = len(times.steps), trace.host, np.flatnonzero(trace.is_operator)
    if count - 2 < HABIT:
        return 0
    distinct, of_details = shapes(trace)
    dims = Interner[str]().numbers(map(str, distinct))[of_details[host.details[rows]]]
    call = (host.name[rows].astype(np.int64) << 32) + dims
    step = times.steps.at(host.start[rows], host.thread[rows])
    digest = sum_by(step, call * call * call, count)  # it may wrap, as any hash does
    digest += sum_by(times.of_work, trace.work_ns > 0, count)
    is_odd = digest != digest[1]
    return max(count // STRAY_ONE_IN, 0 if is_odd[1:-1].any() else int(is_odd.sum()))


def _stopped_ns(trace: Trace, times: StepTimes) -> int | None:
    if not any((events.role == Role.COLLECTIVE).any() for events in (trace.host, trace.device)):
        return None
    whole, windows = trace.whole, periods(trace, times)
    waits = device_time.communication(whole)
    if whole.has_device_work:  # a collective on the host, as gloo's is, holds up the device too
        start, end, _ = device_time.by_process(whole, device_time.host_transfers(whole))
        waits = intervals.join(
            waits, intervals.of(start, end, np.full(len(start), times.device[0]))
        )
    exposed = intervals.subtract(waits, device_time.compute(whole))
    return int(np.median(intervals.covered_in_group(exposed, windows)))


def _idle_ns(trace: Trace, times: StepTimes) -> int | None:
    return int(np.median(device_shares(trace, times).idle_ns)) if trace.has_device_work else None


def _lost_pct(trace: Trace, marks: Marks, times: StepTimes) -> float:
    """Steps that were left out for their lost work count too, since the rest may be incomplete."""
    calls, is_lost = lost_launches(trace)
    if marks != "none":
        steps = times.steps.take(np.isin(times.omission, (Omission.NONE, Omission.LOST_WORK)))
        is_lost = is_lost[steps.at(trace.host.start[calls], trace.host.thread[calls]) >= 0]
    return 100 * int(is_lost.sum()) / max(len(is_lost), 1)


def _peaks(trace: Trace, times: StepTimes) -> dict[str, Peak]:
    level = np.maximum(memory.allocated_level(trace), 0)
    step = times.steps.at(trace.memory.start, trace.memory.thread)
    peaks = {}
    for place, rows in memory.rows_by_place(trace).items():
        highest, within = int(level[rows].max()), rows[step[rows] >= 0]
        by_step = Groups(step[within]).max(level[within]) if len(within) else np.array([highest])
        peaks[place] = Peak(highest, int(np.median(by_step)), int(by_step.min()))
    return peaks
