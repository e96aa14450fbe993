"""From a Trace to a Run: the typical step, and how far the others stray from it."""

import math
from collections import defaultdict

import numpy as np

from profkit.analysis import memory
from profkit.analysis.diff.calls import Calls, Collector
from profkit.analysis.diff.timing import STRAY_ONE_IN
from profkit.enrich import device_time
from profkit.enrich.launches import MOST_LOST_SHARE, lost_launches
from profkit.enrich.loops import inferred_steps
from profkit.enrich.shapes import shapes
from profkit.enrich.step_times import StepTimes, device_shares, periods, step_times, timed
from profkit.enrich.steps import steps_of
from profkit.enrich.typical import HABIT, Omission
from profkit.errors import ProfkitError
from profkit.model import intervals
from profkit.model.arrays import (
    INT_MAX,
    Interner,
    Ints,
    run_starts,
    sort_order,
    sorted_by_group,
    sum_by,
)
from profkit.model.groups import Groups
from profkit.model.kinds import Kind, Repair, Role
from profkit.model.notices import INCOMPLETE
from profkit.model.run import Line, Marks, Peak, Run, Work
from profkit.model.trace import Trace


def reduce(trace: Trace) -> Run:
    """Needs `Keep.DETAILS`. Refuses a trace that would look faster than its program was."""
    for notice in trace.warnings:
        if notice.code in INCOMPLETE:
            raise ProfkitError("cannot be judged: part of the trace is missing")
    if not len(trace.host) and not trace.has_device_work:
        raise ProfkitError("cannot be judged: the trace has no timed events")
    marks, every = _steps(trace)
    times = every.take(every.counted)
    if (
        marks == "marked"
        and trace.host.repair[times.steps.row[-1]] == Repair.OPEN
        and not times.phase
    ):
        raise ProfkitError("cannot be judged: the trace's only step never ended")
    if not times.step_ns.any():
        raise ProfkitError("cannot be judged: the trace's steps take no time")
    collector = Collector(trace, times)
    calls = collector.calls()
    if (lost := _lost_pct(trace, marks, every)) > 100 * MOST_LOST_SHARE:
        raise ProfkitError(f"cannot be judged: {lost:.0f}% of its launches have no device event")
    kernels = trace.device.is_a(Kind.KERNEL)
    if kernels.any() and not trace.device.duration[kernels].any():
        raise ProfkitError("cannot be judged: the trace's kernels take no time")
    work = _work(calls, collector, len(times.steps), _odd_steps(trace, times))
    recorded = {
        "memory": len(trace.memory),
        "shapes": collector.shapes.any(),
        "stacks": len(trace.frames) or trace.info.options.get("stacks"),
    }
    models = {str(one.get("name", "")) for one in trace.info.device_properties} - {""}
    return Run(
        producer=trace.info.producer,
        rank=trace.info.rank,
        world_size=trace.info.world_size,
        devices=sorted(models) if trace.has_device_work else [],
        options=[option for option, present in recorded.items() if present],
        marks=marks,
        steps=len(times.steps),
        skipped_steps=int(np.count_nonzero(every.omission > Omission.OTHER_LANE)),
        step_ns=int(np.median(times.step_ns)),
        idle_ns=_idle_ns(trace, times),
        lost_pct=math.ceil(10 * lost) / 10,
        peaks=_peaks(trace, times),
        work=sorted(work, key=lambda one: (one.name, one.kind, one.owner)),
        stopped_ns=_stopped_ns(trace, times),
        phase=times.phase,
        own_work_only=True,
    )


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


class _ByStep:
    """Calls in groups, and each group's calls in cells: one for each step in which it ran."""

    def __init__(self, groups: Groups, step: Ints, steps: int, odd: int) -> None:
        self.cells = Groups(groups.of_row, step)
        self.group = groups.of_row[self.cells.example]
        self.step = step[self.cells.example]
        self.seen = np.bincount(self.group)
        self.first = np.cumsum(self.seen) - self.seen
        counts = sorted_by_group(self.group, self.cells.sizes)

        def calls_at(rank: int) -> Ints:
            position = rank - (steps - self.seen)  # the steps without a call come first
            return np.where(position >= 0, counts[self.first + np.maximum(position, 0)], 0)

        self.fewest, self.most = calls_at(odd), calls_at(steps - 1 - odd)

    def quantile(self, of_cell: Ints, share: float = 0.5) -> Ints:
        ordered, position = sorted_by_group(self.group, of_cell), share * (self.seen - 1)
        low, high = (
            ordered[self.first + side(position).astype(int)] for side in (np.floor, np.ceil)
        )
        between: Ints = low + (high - low) // 2
        return between

    def periods(self, steps: int) -> Ints:
        """For work that ran in every nth step from the first to the last, that n. Else 0."""
        gap, last = np.diff(self.step, append=0), self.first + self.seen - 1
        period = gap[self.first]
        uneven = (gap != period[self.group]) & ~np.roll(run_starts(self.group), -1)
        regular = (np.bincount(self.group, uneven) == 0) & (self.seen >= HABIT)
        regular &= (self.step[self.first] < period) & (steps - self.step[last] <= period)
        return np.where(regular, period, 0)


def _lines(calls: Calls, texts: list[str], steps: int, odd: int) -> dict[int, list[Line]]:
    groups = Groups(calls.name, calls.path, calls.shapes)
    by_step = _ByStep(groups, calls.step, steps, odd)
    cheapest = np.full(len(by_step.cells), INT_MAX)
    np.minimum.at(cheapest, by_step.cells.of_row, calls.ns)
    ns, cheapest = by_step.quantile(by_step.cells.sum(calls.ns)), by_step.quantile(cheapest)
    lines = defaultdict(list)
    for group in np.flatnonzero((by_step.fewest == by_step.most) & (by_step.most > 0)).tolist():
        row = groups.example[group]
        numbers = (int(column[group]) for column in (by_step.most, ns, cheapest))
        line = Line(texts[calls.path[row]], texts[calls.shapes[row]], *numbers)
        lines[int(calls.name[row])].append(line)
    return lines


def _work(calls: Calls, collector: Collector, steps: int, odd: int) -> list[Work]:
    names, texts = list(collector.names), list(collector.texts)
    groups, lines = Groups(calls.name), _lines(calls, texts, steps, odd)
    by_step = _ByStep(groups, calls.step, steps, odd)
    places = Groups(calls.name, calls.path)
    order = sort_order(calls.name[places.example], -places.sum(calls.ns))
    heaviest = places.example[order][run_starts(calls.name[places.example][order])]
    ns = by_step.cells.sum(calls.ns)
    columns = {
        "background": 2 * groups.sum(calls.ns, calls.background) > groups.sum(calls.ns),
        "share": np.round(by_step.seen / steps, 6),
        "period": by_step.periods(steps),
        "calls": by_step.quantile(by_step.cells.sizes),
        "fewest": by_step.fewest,
        "most": by_step.most,
        "ns": by_step.quantile(ns),
        "low_ns": by_step.quantile(ns, 0.25),
        "mean_ns": groups.sum(calls.ns) // steps,
        "total_ns": by_step.quantile(by_step.cells.sum(calls.total_ns)),
    }
    return [
        Work(
            **names[name]._asdict(),
            path=texts[calls.path[heaviest[group]]],
            lines=sorted(lines[name], key=lambda line: (line.path, line.shapes)),
            **{key: column[group].item() for key, column in columns.items()},
        )
        for group, name in enumerate(calls.name[groups.example].tolist())
    ]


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
