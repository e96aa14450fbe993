"""The part of a trace that is replayed: one process, and as many steps as are quick to walk."""

from typing import NamedTuple

import numpy as np

from profkit.enrich.derived import derived
from profkit.enrich.launches import launches
from profkit.enrich.step_times import StepTimes, main_thread, step_times
from profkit.enrich.steps import steps_of
from profkit.enrich.typical import HABIT
from profkit.enrich.window import cut, restrict
from profkit.model.arrays import Ints, append
from profkit.model.kinds import Role
from profkit.model.trace import Trace, Window
from profkit.model.units import time_text

MOST_EVENTS = 400_000
"""The replay walks its graph once for each change, and this many events take a few seconds."""
_SMALL_SAMPLE = 0.1  # of that; it serves if its steps take as long as all steps do
_ALIKE = 0.02
_FEW_HOLES = 50  # a profiler that is turned on and off leaves one each time


class Scope(NamedTuple):
    trace: Trace
    main: int  # the thread that runs the steps
    times: StepTimes  # of that thread's steps
    has_steps: bool  # otherwise the whole trace stands for one step
    notes: list[str]

    @property
    def start(self) -> Ints:
        return self.times.steps.start

    @property
    def end(self) -> Ints:
        """On the host. In a trace with no steps, the work of unrecorded launches may follow."""
        end, last = self.times.steps.end, self.trace.host.end.max(initial=self.start[0])
        return end if self.has_steps else np.minimum(end, last)


@derived
def is_thinned(trace: Trace) -> bool:
    """Whether a tool has kept only a sample of the events, so that a gap need not be a pause.

    Each backward operator has the number of its forward one, which must then be there too.
    """
    host = trace.host
    is_numbered, is_backward = host.sequence >= 0, host.role == Role.BACKWARD
    forward, wanted = (host.sequence[is_numbered & side] for side in (~is_backward, is_backward))
    if not len(forward):
        return False
    # The others ran before the recording began, or after a cut.
    is_there = np.isin(wanted[(forward.min() < wanted) & (wanted < forward.max())], forward)
    return int((~is_there).sum()) > max(int(is_there.sum()), _FEW_HOLES)


def scope_of(whole: Trace) -> Scope:
    main = main_thread(whole)
    trace, about_process = one_process(whole, main)
    trace, about_sample = _sample(trace, main)
    times, has_steps = step_times(trace), len(steps_of(trace)) > 0
    if has_steps and (own := times.steps.thread == main).any():
        times = times.take(own)
    return Scope(trace, main, times, has_steps, about_process + about_sample)


def one_process(trace: Trace, main: int) -> tuple[Trace, list[str]]:
    """Processes that each feed a device have steps of their own."""
    launcher, process = trace.process_of[launches(trace).thread], trace.process_of[main]
    if not (launcher == process).any() or np.isin(launcher, (process, -1)).all():
        return trace, []
    host = trace.process_of[trace.host.thread] == process
    part = restrict(trace, host, launcher == process, np.zeros(len(trace.memory), bool))
    pid = trace.threads[main].pid
    return part, [f"Several processes use a device. This is about process {pid} alone."]


def _sample(trace: Trace, main: int) -> tuple[Trace, list[str]]:
    """Consecutive steps that stand for a long trace."""
    share = MOST_EVENTS / max(len(trace.host) + len(trace.device) + len(trace.frames), 1)
    steps, times = steps_of(trace), step_times(trace)
    steps = steps.take(steps.thread == main)
    count = max(int(share * len(steps)), HABIT + 1)  # one more step leads in
    if share >= 1 or 0 < len(steps) <= count:
        return trace, []
    if len(steps):
        times = times.take(times.steps.thread == main)
        few = max(int(_SMALL_SAMPLE * count), HABIT + 1)
        first, error = _most_typical(times, few)
        first, count = (first, few) if error < _ALIKE else (_most_typical(times, count)[0], count)
        last = first + count - 1
        window = Window(int(steps.start[first]), int(steps.end[last]))
        part = f"steps {steps.number[first]} to {steps.number[last]}, of {len(steps):,},"
        option = "--steps"
    else:
        starts = np.sort(np.concatenate([trace.host.start, trace.device.start, trace.frames.start]))
        edge = (len(starts) - MOST_EVENTS) // 2
        window = Window(int(starts[edge]), int(starts[-edge - 1]) + 1)
        part = "the events from {} to {}".format(*(time_text(t - trace.origin) for t in window))
        option = "--window"
    note = f"The trace is long, so only {part} were replayed. {option} chooses others."
    return cut(trace, window, by_launch=True), [note]


def _most_typical(times: StepTimes, count: int) -> tuple[int, float]:
    """The first of `count` steps whose mean is near that of all, and by what share it is off.

    So rare slow steps get their weight. Of those that are near enough, the middle ones are taken.
    """
    took, counted = (
        np.cumsum(append(0, values)) for values in (times.step_ns * times.counted, times.counted)
    )
    some = counted[count:] - counted[:-count]
    mean = (took[count:] - took[:-count]) / np.maximum(some, 1)
    error = np.abs(mean * counted[-1] / max(took[-1], 1) - 1) + (2 * some < some.max())
    distance = np.abs(np.arange(len(error)) - len(error) // 2)
    first = int(np.lexsort((distance, np.maximum(error, _ALIKE / 2)))[0])
    return first, float(error[first])
