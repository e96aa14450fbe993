"""From a Trace to a Run: the typical step, and how far the others stray from it."""

import math
import re
from collections import defaultdict

import numpy as np

from profkit.analysis import memory
from profkit.analysis.diff.calls import Calls, Collector
from profkit.analysis.diff.steps import Steps, comparable_steps
from profkit.analysis.groups import Groups
from profkit.analysis.ranks.calls import calls_of, computing
from profkit.errors import ProfkitError
from profkit.model import intervals
from profkit.model.arrays import INT_MAX, Ints, run_starts, sort_order, sorted_by_group, sum_by
from profkit.model.kinds import WORK_KINDS, Kind, Repair, Role
from profkit.model.notices import INCOMPLETE
from profkit.model.run import Line, Peak, Run, Work
from profkit.model.trace import Trace

_STEPS_FOR_EACH_ODD_ONE = 8
_LAUNCH = re.compile(r"Launch(?:Cooperative)?Kernel|GraphLaunch")
_MOST_LOST_PCT = 10


def reduce(trace: Trace) -> Run:
    """Needs `Keep.DETAILS`. Refuses a trace that would look faster than its program was."""
    for notice in trace.warnings:
        if notice.code in INCOMPLETE:
            raise ProfkitError("cannot be judged: part of the trace is missing")
    if not len(trace.host) and not trace.has_device_work:
        raise ProfkitError("cannot be judged: the trace has no timed events")
    steps = comparable_steps(trace)
    if not steps.ns.any():
        raise ProfkitError("cannot be judged: the trace's steps take no time")
    collector = Collector(trace, steps)
    calls = collector.calls()
    if (lost := _lost_pct(trace, steps)) > _MOST_LOST_PCT:
        raise ProfkitError(f"cannot be judged: {lost:.0f}% of its launches have no device event")
    kernels = trace.device.is_a(Kind.KERNEL)
    if kernels.any() and not trace.device.duration[kernels].any():
        raise ProfkitError("cannot be judged: the trace's kernels take no time")
    work = _work(calls, collector, len(steps.ns))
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
        marks=steps.marks,
        steps=len(steps.ns),
        skipped_steps=steps.skipped,
        step_ns=int(np.median(steps.ns)),
        idle_ns=_idle_ns(trace, steps),
        lost_pct=math.ceil(10 * lost) / 10,
        peaks=_peaks(trace, steps),
        work=sorted(work, key=lambda one: (one.name, one.kind, one.owner)),
        stopped_ns=_stopped_ns(trace, steps),
    )


def _stopped_ns(trace: Trace, steps: Steps) -> int | None:
    if not any((events.role == Role.COLLECTIVE).any() for events in (trace.host, trace.device)):
        return None
    calls = calls_of(trace, computing(trace))
    end = calls.end + trace.origin
    step = np.where(end > steps.done[0] - steps.ns[0], np.searchsorted(steps.done, end), -1)
    return int(np.median(sum_by(step, calls.exposed, len(steps.ns) + 1)[:-1]))


class _ByStep:
    """Calls in groups, and each group's calls in cells: one for each step in which it ran."""

    def __init__(self, groups: Groups, step: Ints, steps: int) -> None:
        self.cells = Groups(groups.of_row, step)
        self.group = groups.of_row[self.cells.example]
        self.step = step[self.cells.example]
        self.seen = np.bincount(self.group)
        self.first = np.cumsum(self.seen) - self.seen
        counts, odd = (
            sorted_by_group(self.group, self.cells.sizes),
            steps // _STEPS_FOR_EACH_ODD_ONE,
        )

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
        """The gap of work that came three times or more, like clockwork, from start to end."""
        gap, last = np.diff(self.step, append=0), self.first + self.seen - 1
        period = gap[self.first]
        uneven = (gap != period[self.group]) & ~np.roll(run_starts(self.group), -1)
        regular = (np.bincount(self.group, uneven) == 0) & (self.seen >= 3)
        regular &= (self.step[self.first] < period) & (steps - self.step[last] <= period)
        return np.where(regular, period, 0)


def _lines(calls: Calls, texts: list[str], steps: int) -> dict[int, list[Line]]:
    groups = Groups(calls.name, calls.path, calls.shapes)
    by_step = _ByStep(groups, calls.step, steps)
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


def _work(calls: Calls, collector: Collector, steps: int) -> list[Work]:
    names, texts = list(collector.names), list(collector.texts)
    groups, lines = Groups(calls.name), _lines(calls, texts, steps)
    by_step = _ByStep(groups, calls.step, steps)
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


def _idle_ns(trace: Trace, steps: Steps) -> int | None:
    if not trace.has_device_work:
        return None
    work = trace.device.is_a(*WORK_KINDS)
    devices = Groups(trace.device_number[work])
    spans = intervals.of(trace.device.start[work], trace.device.end[work], devices.of_row)
    busy = [
        intervals.covered(spans.take(spans.group == device), steps.done - steps.ns, steps.done)
        for device in range(len(devices))
    ]
    return int(np.median(steps.ns - np.mean(busy, 0)))


def _lost_pct(trace: Trace, steps: Steps) -> float:
    host, device = trace.host, trace.device
    launches = host.is_a(Kind.RUNTIME) & (steps.at(host.start) >= 0)
    launches &= trace.name_matches(host.name, _LAUNCH.search)
    arrived = np.zeros(len(host) + 1, bool)
    arrived[device.launch[device.repair != Repair.UNTIMED]] = True
    unlinked = (device.launch < 0) & (trace.kernel_ns > 0) & (steps.at(device.start) >= 0)
    lost = int((launches & ~arrived[:-1]).sum()) - int(unlinked.sum())
    return 100 * max(lost, 0) / max(int(launches.sum()), 1)


def _peaks(trace: Trace, steps: Steps) -> dict[str, Peak]:
    level, step = np.maximum(memory.allocated_level(trace), 0), steps.at(trace.memory.start)
    peaks = {}
    for place, rows in memory.rows_by_place(trace).items():
        highest, within = int(level[rows].max()), rows[step[rows] >= 0]
        by_step = Groups(step[within]).max(level[within]) if len(within) else np.array([highest])
        peaks[place] = Peak(highest, int(np.median(by_step)), int(by_step.min()))
    return peaks
