"""The part of a trace that is replayed: one process, and as many steps as are quick to walk."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from profkit.model import intervals
from profkit.model.arrays import Ints, Mask, lookup
from profkit.model.kinds import WORK_KINDS, Kind
from profkit.model.trace import Trace, Window
from profkit.model.units import time_text
from profkit.model.window import cut

MOST_EVENTS = 400_000
_LEAST_STEPS = 4


class Scope(NamedTuple):
    trace: Trace
    main: int  # the thread that runs the steps
    threads: Mask  # those of its process
    steps: Ints  # positions in `trace.steps`; none if the whole trace stands for one step
    start: Ints  # of each step, on the host
    end: Ints
    notes: list[str]


def scope_of(whole: Trace) -> Scope:
    main = _main_thread(whole)
    trace, notes = _sample(whole, main)
    threads = np.ones(max(len(trace.threads), 1), bool)
    launchers = np.unique(trace.host.thread[trace.device.launch[trace.device.launch >= 0]])
    if len({trace.threads[thread].pid for thread in launchers}) > 1:
        pid = trace.threads[main].pid
        threads = np.array([thread.pid == pid for thread in trace.threads])
        ours = lookup(threads[trace.host.thread], trace.device.launch, False)
        unlinked = (trace.device.launch < 0) & np.isin(
            trace.device_number, trace.device_number[ours]
        )
        trace = replace(trace, device=trace.device.take(ours | unlinked))
        notes.append(f"Several processes use a device. This is about process {pid} alone.")
    host, steps = trace.host, _steps_on(trace, main)
    if len(steps):
        start, end = host.start[trace.steps[steps]], host.end[trace.steps[steps]]
    else:
        rows = threads[host.thread] & ~host.is_a(Kind.MARK)
        first = host.start[rows] if rows.any() else np.array([trace.span.start])
        start, end = first.min(keepdims=True), np.append(host.end[rows], first).max(keepdims=True)
    return Scope(trace, main, threads, steps, start, end, notes)


def _steps_on(trace: Trace, thread: int) -> Ints:
    return np.flatnonzero(trace.host.thread[trace.steps] == thread)


def _main_thread(trace: Trace) -> int:
    """The one with the steps, else the one whose work spans the longest time."""
    host, count = trace.host, max(len(trace.threads), 1)
    if len(trace.steps):
        return int(np.bincount(host.thread[trace.steps]).argmax())
    launches = trace.device.launch[trace.device.is_a(*WORK_KINDS) & (trace.device.launch >= 0)]
    if not len(launches):
        return int(intervals.total(intervals.of(host.start, host.end, host.thread), count).argmax())
    first, last = np.full(count, trace.span.end), np.full(count, trace.span.start)
    np.minimum.at(first, host.thread[launches], host.start[launches])
    np.maximum.at(last, host.thread[launches], host.end[launches])
    return int(np.where(last >= first, last - first, -1).argmax())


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
