"""The part of a trace that is replayed: one process, and as many steps as are quick to walk."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from profkit.analysis.explain import calls
from profkit.enrich.window import cut
from profkit.model.arrays import Ints, inverse, lookup
from profkit.model.events import MemoryEvents
from profkit.model.kinds import LEAF_KINDS, WORK_KINDS, Kind
from profkit.model.trace import Trace, Window
from profkit.model.units import time_text

MOST_EVENTS = 400_000
_LEAST_STEPS = 4
_MOST_LOST_SHARE = 0.1  # of the launches


class Scope(NamedTuple):
    trace: Trace
    main: int  # the thread that runs the steps
    steps: Ints  # positions in `trace.steps`; none if the whole trace stands for one step
    start: Ints  # of each step, on the host
    end: Ints
    notes: list[str]


def scope_of(whole: Trace) -> Scope:
    main = _main_thread(whole)
    trace, about_process = _one_process(whole, main)
    trace, about_loss = _while_device_recorded(trace, main)
    trace, about_sample = _sample(trace, main)
    host, steps = trace.host, _steps_on(trace, main)
    if len(steps):
        start, end = host.start[trace.steps[steps]], host.end[trace.steps[steps]]
    elif (timed := ~host.is_a(Kind.MARK)).any():
        start, end = host.start[timed].min(keepdims=True), host.end[timed].max(keepdims=True)
    else:
        start = end = np.array([trace.device.start.min(initial=trace.span.end)])
    return Scope(trace, main, steps, start, end, about_process + about_loss + about_sample)


def _one_process(trace: Trace, main: int) -> tuple[Trace, list[str]]:
    """Processes that each feed a device have steps of their own."""
    launchers = np.unique(trace.host.thread[trace.device.launch[trace.device.launch >= 0]])
    if len({trace.threads[thread].pid for thread in launchers}) < 2 or main not in launchers:
        return trace, []
    pid = trace.threads[main].pid
    kept = np.array([thread.pid == pid for thread in trace.threads])[trace.host.thread]
    ours = lookup(kept, trace.device.launch, False)
    ours |= (trace.device.launch < 0) & np.isin(trace.device.stream, trace.device.stream[ours])
    host, device = trace.host.take(kept), trace.device.take(ours)
    moved_to = inverse(np.flatnonzero(kept), len(kept))
    host.parent, device.launch = moved_to[host.parent], moved_to[device.launch]
    part = replace(
        trace,
        host=host,
        device=device,
        memory=MemoryEvents.of(),
        whole_span=trace.whole_span or trace.span,
    )
    return part, [f"Several processes use a device. This is about process {pid} alone."]


def _while_device_recorded(trace: Trace, main: int) -> tuple[Trace, list[str]]:
    """A full buffer ends the device's events early, after which the device would seem idle."""
    host, work = trace.host, trace.device.is_a(*WORK_KINDS)
    launches = host.start[calls.named(trace, calls.LAUNCH)]
    lost = launches[launches > trace.launch_time[work].max(initial=trace.span.start)]
    # Launches that were still queued behind recorded work at the end say nothing of a loss.
    unserved = np.count_nonzero(lost > trace.device.end[work].max(initial=trace.span.start))
    if not work.any() or unserved <= _MOST_LOST_SHARE * len(launches):
        return trace, []
    ends = host.end[trace.steps[_steps_on(trace, main)]]
    end = int(max(ends[ends <= lost.min()], default=lost.min()))
    note = (
        f"The last {len(lost) / len(launches):.0%} of the launches have no device event, so only "
        f"the first {time_text(end - trace.origin)} were replayed."
    )
    return cut(trace, Window(trace.span.start, end), by_launch=True), [note]


def _steps_on(trace: Trace, thread: int) -> Ints:
    return np.flatnonzero(trace.host.thread[trace.steps] == thread)


def _main_thread(trace: Trace) -> int:
    """The one with the steps, else the one whose events span the longest. Polling is no event."""
    host, count = trace.host, max(len(trace.threads), 1)
    if len(trace.steps):
        return int(np.bincount(host.thread[trace.steps]).argmax())
    rows = ~host.is_a(*LEAF_KINDS)
    rows[trace.device.launch[trace.device.is_a(*WORK_KINDS) & (trace.device.launch >= 0)]] = True
    first, last = np.full(count, trace.span.end), np.full(count, trace.span.start)
    np.minimum.at(first, host.thread[rows], host.start[rows])
    np.maximum.at(last, host.thread[rows], host.end[rows])
    return int((last - first).argmax())


def _sample(trace: Trace, main: int) -> tuple[Trace, list[str]]:
    """Consecutive steps from the middle of a long trace."""
    share = MOST_EVENTS / max(len(trace.host) + len(trace.device) + len(trace.frames), 1)
    steps = _steps_on(trace, main)
    count = max(int(share * len(steps)), _LEAST_STEPS)
    if share >= 1 or 0 < len(steps) <= count:
        return trace, []
    if len(steps):
        chosen = steps[(len(steps) - count) // 2 :][[0, count - 1]]
        first, last = trace.steps[chosen]
        window = Window(int(trace.host.start[first]), int(trace.host.end[last]))
        part = "steps {} to {}".format(*trace.step_numbers[chosen]) + f", of {len(steps):,},"
        option = "--steps"
    else:
        starts = np.sort(np.concatenate([trace.host.start, trace.device.start, trace.frames.start]))
        edge = (len(starts) - MOST_EVENTS) // 2
        window = Window(int(starts[edge]), int(starts[-edge - 1]) + 1)
        part = "the events from {} to {}".format(*(time_text(t - trace.origin) for t in window))
        option = "--window"
    note = f"The trace is long, so only {part} were replayed. {option} chooses others."
    return cut(trace, window, by_launch=True), [note]
