"""How long each step took, how much of that its device was idle, and which steps are typical."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from profkit.enrich import device_time
from profkit.enrich.derived import derived
from profkit.enrich.launches import MOST_LOST_SHARE, clock_shift, launches, lost_launches
from profkit.enrich.steps import Steps, steps_of
from profkit.enrich.typical import Omission, omissions
from profkit.model import intervals
from profkit.model.arrays import (
    INT_MIN,
    Ints,
    Mask,
    find,
    inverse,
    last_not_after,
    run_starts,
    running_max,
    sort_order,
)
from profkit.model.groups import Groups
from profkit.model.intervals import Intervals
from profkit.model.kinds import LEAF_KINDS, Kind, Role
from profkit.model.trace import Trace, Window


@dataclass(frozen=True, eq=False)
class StepTimes:
    """A step begins when all earlier work is done, and lasts until its own device work is."""

    steps: Steps
    begin: Ints  # on the host's clock
    done: Ints
    device: Ints  # the busiest one that its lane uses; with no device work, its process
    omission: Ints  # why it is not a typical step
    of_work: Ints  # for each device event, the position of the step that launched it, or -1

    def take(self, which: Mask) -> Self:
        """Some of the steps. If none of these is counted, then all of them are."""
        taken = {key: getattr(self, key)[which] for key in ("begin", "done", "device", "omission")}
        taken["omission"] *= self.counted[which].any()
        position = inverse(np.flatnonzero(which), len(which))
        return replace(self, steps=self.steps.take(which), of_work=position[self.of_work], **taken)

    @property
    def step_ns(self) -> Ints:
        return self.done - self.begin

    @property
    def counted(self) -> Mask:
        counted: Mask = self.omission == Omission.NONE
        return counted

    @property
    def phase(self) -> str | None:
        """That of the counted steps, which all have the same."""
        role = Role(self.steps.phase[self.counted][0])
        return role.name.lower() if role else None


class DeviceShares(NamedTuple):
    """For each step, the parts of its time on its device. They add up to the step time."""

    busy_ns: Ints
    unrecorded_ns: Ints
    idle_ns: Ints


def periods(trace: Trace, times: StepTimes) -> Intervals:
    """The steps' times as `device_time` has its intervals: by device, and on its clock."""
    shift = clock_shift(trace)
    return intervals.of(times.begin - shift, times.done - shift, times.device)


def device_shares(trace: Trace, times: StepTimes) -> DeviceShares:
    busy, unrecorded = (
        intervals.covered_in_group(spans(trace.whole), periods(trace, times))
        for spans in (device_time.busy, device_time.unrecorded)
    )
    return DeviceShares(busy, unrecorded, times.step_ns - busy - unrecorded)


@derived
def step_times(trace: Trace) -> StepTimes:
    """Of the marked steps. A trace that has none counts as one step."""
    steps = steps_of(trace)
    if not len(steps):
        return timed(trace, _as_one_step(trace))
    if not trace.part:
        return timed(trace, steps)
    # The work that a step waited for may have been cut away, so its times come from the whole.
    whole = step_times(trace.whole)
    position = find(whole.steps.row, trace.part.host_rows[steps.row])
    begin, done = whole.begin[position], whole.done[position]
    if trace.window:
        is_cut = (steps.start > whole.steps.start[position]) | (
            steps.end < whole.steps.end[position]
        )
        is_cut |= trace.part.clips_work
        begin, done = (np.where(is_cut, np.clip(t, *trace.window), t) for t in (begin, done))
    return _judged(trace, steps, begin, done, whole.device[position])


def active(trace: Trace) -> Window:
    """From the first step's start to the end of the steps' work, else the whole trace."""
    if not len(steps := steps_of(trace)):
        return trace.span
    return Window(int(steps.start[0]), int(step_times(trace).done.max()))


def timed(trace: Trace, steps: Steps) -> StepTimes:
    (time, thread, _), is_work = launches(trace), trace.is_work
    time, thread = time[is_work], thread[is_work]
    end = trace.device.end[is_work] + clock_shift(trace)
    cut = np.cumsum(is_work)[device_time.behind_cut_work(trace)] - 1
    cut_end = trace.device.start[is_work][cut] + clock_shift(trace)

    # Each step waits for the work that was launched since the step before it ended.
    own = steps.at(time, thread)
    outside = np.flatnonzero(own < 0)
    lane = steps.lane_of[thread[outside]]
    waiting = last_not_after(steps.lane, -steps.start, lane, -time[outside])
    ready, done = np.full((2, len(steps) + 1), INT_MIN)
    np.maximum.at(ready, waiting, end[outside])
    np.maximum.at(ready, own[cut], cut_end)
    np.maximum.at(done, own, end)
    begin = np.maximum(ready[:-1], steps.start)
    done = np.maximum(np.maximum(done[:-1], steps.end), begin)

    order = sort_order(steps.lane, steps.start)
    done[order] = running_max(steps.lane[order], done[order])
    follows = ~run_starts(steps.lane[order])
    before = np.roll(done[order], 1)
    begin[order[follows]] = np.maximum(begin[order], before)[follows]
    return _judged(trace, steps, begin, done, _devices(trace, steps))


def _judged(trace: Trace, steps: Steps, begin: Ints, done: Ints, device: Ints) -> StepTimes:
    time, thread, _ = launches(trace)
    of_work = steps.at(time, thread)
    return StepTimes(
        steps, begin, done, device, omissions(trace, steps, begin, done, of_work), of_work
    )


def _devices(trace: Trace, steps: Steps) -> Ints:
    if not trace.has_device_work:
        return trace.process_of[steps.thread]
    numbers = device_time.working_devices(trace)
    if len(numbers) == 1:
        return np.repeat(numbers, len(steps))
    lane, number = steps.lane_of[launches(trace).thread], trace.device_number
    pairs = Groups(lane, number)
    heaviest_first = pairs.example[np.argsort(-pairs.sum(trace.work_ns), kind="stable")]
    found = find(lane[heaviest_first], steps.lane)
    return number[heaviest_first[np.maximum(found, 0)]]


def _as_one_step(trace: Trace) -> Steps:
    """From the first host event to the last. The time to start and stop the profiler is outside."""
    host, (launched, _, earlier) = trace.host, launches(trace)
    is_timed = ~host.is_a(Kind.MARK)
    launched = launched[trace.is_work & ~earlier]
    starts, ends = [host.start[is_timed], launched], [host.end[is_timed], launched + 1]
    if not is_timed.any() and not len(launched):
        starts, ends = [np.array([time]) for time in trace.span[:1]], [np.array([trace.span.end])]
    start, end = np.concatenate(starts).min(keepdims=True), np.concatenate(ends).max(keepdims=True)

    # If the device's events stop long before the launches do, the step stops with them.
    calls, is_lost = lost_launches(trace)
    tail = host.start[calls[is_lost]]
    tail = tail[tail > launched.max(initial=start[0])]
    if len(launched) and len(tail) > MOST_LOST_SHARE * len(calls):
        end = tail.min(keepdims=True)
    if trace.window:
        start, end = np.clip(start, *trace.window), np.clip(end, *trace.window)
    return Steps.between(trace, start, end, main_thread(trace))


@derived
def main_thread(trace: Trace) -> int:
    """The thread with the most steps, else the one whose events span the longest time."""
    host, count = trace.host, max(len(trace.threads), 1)
    if len(steps := steps_of(trace)):
        return int(np.bincount(steps.thread).argmax())
    rows = ~host.is_a(*LEAF_KINDS)  # a watchdog's polling does not count
    rows[trace.device.launch[trace.is_work & (trace.device.launch >= 0)]] = True
    first, last = np.full(count, trace.span.end), np.full(count, trace.span.start)
    np.minimum.at(first, host.thread[rows], host.start[rows])
    np.maximum.at(last, host.thread[rows], host.end[rows])
    return int((last - first).argmax())
