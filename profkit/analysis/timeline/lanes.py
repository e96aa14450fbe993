"""The lanes of one stretch of a trace, with every event in it. Times are on the host's clock."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from profkit.enrich import device_time
from profkit.enrich.categories import Category, category_of
from profkit.enrich.code import code_of
from profkit.enrich.launches import clock_shift
from profkit.enrich.stages import stages_of
from profkit.enrich.step_times import StepTimes
from profkit.enrich.vocabulary import Call, is_call
from profkit.model import intervals, tree
from profkit.model.arrays import Array, Ints, Mask, lookup, objects, run_starts
from profkit.model.intervals import Intervals
from profkit.model.kinds import STAGES, Kind, Role
from profkit.model.timeline import Lane, Look
from profkit.model.trace import Trace, Window
from profkit.model.units import counted

# More of these would make a timeline many screens tall.
MAX_THREADS, MAX_STREAMS, MAX_DEPTH, MAX_LAYER_DEPTH = 6, 16, 16, 8


class Events(NamedTuple):
    """What one lane holds."""

    lane: Lane
    start: Ints
    end: Ints
    name: Array
    look: Array | str
    row: Ints | int = 0
    host_row: Ints | int = -1
    device_row: Ints | int = -1
    on_host: bool = True


class Stretch:
    def __init__(self, trace: Trace, times: StepTimes, window: Window, position: int) -> None:
        """`position` is that of the step in it, or of one nearby."""
        self.trace, self.times, self.window, self.position = trace, times, window, position
        self.thread = int(times.steps.thread[position])
        self.shift = clock_shift(trace)
        self.notes: list[str] = []

    def lanes(self, has_steps: bool) -> list[Events]:
        every = [*([self._steps()] if has_steps else []), self._stages()]
        return [one for one in (*every, *self._threads(), *self._devices()) if len(one.start)]

    def _holds(self, start: Ints, end: Ints) -> Mask:
        holds: Mask = (start < self.window.end) & (
            (end > self.window.start) | (start == self.window.start)
        )
        return holds

    def _own_steps(self) -> Ints:
        times, lane = self.times, self.times.steps.lane
        return np.flatnonzero((lane == lane[self.position]) & self._holds(times.begin, times.done))

    def _steps(self) -> Events:
        times, own = self.times, self._own_steps()
        names = objects(f"Step {number}" for number in times.steps.number[own].tolist())
        start, end = times.begin[own], times.done[own]
        return Events(Lane("Step time"), start, end, names, Look.STEP, on_host=False)

    def _stages(self) -> Events:
        spans = stage_spans(self.trace, self.thread)
        start, end, role = spans.take(self._holds(spans.start, spans.end))
        looks = objects(role.name.lower() for role in Role)[role]
        # Stages on different threads can run at once, and then each kind gets a row.
        overlap = intervals.length(intervals.of(start, end)) < (end - start).sum()
        row = np.unique(role, return_inverse=True)[1] if overlap else 0
        return Events(Lane("Stages"), start, end, objects(map(str.title, looks)), looks, row)

    def _threads(self) -> Iterator[Events]:
        trace, host = self.trace, self.trace.host
        rows = np.flatnonzero(self._holds(host.start, host.end))
        rows = rows[(host.kind[rows] != Kind.STEP) & (host.kind[rows] != Kind.MARK)]
        # The threads that call the most come first. One that only waits may have long events.
        calls = np.bincount(host.thread[rows], minlength=self.thread + 1)
        calls[self.thread] += len(rows) * (calls[self.thread] > 0)
        too_deep = False
        for thread in self._foremost(calls, MAX_THREADS, "thread"):
            own = rows[host.thread[rows] == thread]
            parent = np.searchsorted(own, host.parent[own])
            depth = tree.depths(np.where(own[parent] == host.parent[own], parent, -1))
            yield self._layers(own)
            too_deep |= bool(depth.max() >= MAX_DEPTH)
            own, depth = own[depth < MAX_DEPTH], depth[depth < MAX_DEPTH]
            name = f"host {str(trace.threads[thread]).removeprefix('thread ')}"
            texts, looks = trace.text(host.name[own]), _host_looks(trace, own)
            start, end = host.start[own], host.end[own]
            yield Events(Lane(name, thread=thread), start, end, texts, looks, depth, own)
        if too_deep:
            self.notes.append(f"Calls more than {MAX_DEPTH} deep are not drawn.")

    def _layers(self, rows: Ints) -> Events:
        """Operators that follow each other in one layer make its box, in both passes."""
        trace, code = self.trace, code_of(self.trace)
        rows = rows[trace.is_operator[rows]] if code.layers else rows[:0]
        rows = rows[(code.layer[rows] >= 0) | ~code.is_backward[rows]]
        start, end, layer = trace.host.start[rows], trace.host.end[rows], code.layer[rows]
        parent = np.array([one.parent for one in code.layers], np.int32)
        depth, step = tree.depths(parent), self.times.steps.at(start, trace.host.thread[rows])
        parts = [np.zeros((4, 0), np.int64)]
        for level in range(min(lookup(depth, layer, -1).max(initial=-1) + 1, MAX_LAYER_DEPTH)):
            around = lookup(tree.nearest(parent, depth == level), layer, -1)
            first = np.flatnonzero(run_starts(around, step, code.is_backward[rows]))
            spans = start[first], np.maximum.reduceat(end, first)
            parts.append(np.stack([*spans, around[first], np.full(len(first), level)]))
        boxes = np.concatenate(parts, axis=1)
        start, end, layer, row = boxes[:, boxes[2] >= 0]
        names = objects(one.name for one in code.layers)[layer]
        return Events(Lane("Layers"), start, end, names, Look.LAYER, row)

    def _devices(self) -> Iterator[Events]:
        trace, device, shift = self.trace, self.trace.device, self.shift
        inside = self._holds(device.start + shift, device.end + shift)
        rows = np.flatnonzero(inside & trace.is_timed_work)
        time = np.bincount(device.stream[rows], device.duration[rows] + 1)
        streams = sorted(self._foremost(time, MAX_STREAMS, "stream"), key=lambda s: -time[s])
        numbers = {trace.streams[stream].device for stream in streams}
        numbers |= {int(self.times.device[self.position])} if trace.has_device_work else set()
        looks = objects(category.label for category in Category)
        for number in sorted(numbers):
            for stream in (s for s in streams if trace.streams[s].device == number):
                own = rows[device.stream[rows] == stream]
                yield Events(
                    Lane(f"gpu:{number} stream {trace.streams[stream].id}", stream=stream),
                    device.start[own] + shift,
                    device.end[own] + shift,
                    trace.text(device.name[own]),
                    looks[category_of(trace)[own]],
                    device_row=own,
                )
            yield self._idle(number)

    def _idle(self, number: int) -> Events:
        own = self._own_steps()
        steps = intervals.of(self.times.begin[own], self.times.done[own])
        _, unrecorded, idle = device_states(self.trace, number, steps)
        start, end, _ = intervals.join(idle, unrecorded)
        which = np.repeat([0, 1], [len(idle.start), len(unrecorded.start)])
        looks, inside = objects([Look.IDLE, Look.UNRECORDED])[which], self._holds(start, end)
        names = objects(["Idle", "Not recorded"])[which[inside]]
        lane = Lane(f"gpu:{number} idle")
        return Events(lane, start[inside], end[inside], names, looks[inside], on_host=False)

    def _foremost(self, weight: Array, most: int, noun: str) -> list[int]:
        order = np.argsort(-weight, kind="stable")[: np.count_nonzero(weight)]
        if len(order) > most:
            self.notes.append(f"The timeline leaves out {counted(len(order) - most, noun)}.")
        return list(order[:most].tolist())


def stage_spans(trace: Trace, thread: int) -> Intervals:
    """When the stages of that thread's process ran, with the role as the group."""
    stages = stages_of(trace)
    start, end, role = intervals.join(*map(stages.of, STAGES))
    return Intervals(start - stages.delay[thread], end - stages.delay[thread], role)


def device_states(
    trace: Trace, number: int, steps: Intervals
) -> tuple[Intervals, Intervals, Intervals]:
    """When in these steps a device was busy, may have been, and was idle."""
    shift, found = clock_shift(trace), []
    first, last = steps.start.min(initial=trace.span.end), steps.end.max(initial=trace.span.start)
    for spans in (device_time.busy(trace.whole), device_time.unrecorded(trace.whole)):
        near = (spans.group == number) & (spans.start + shift < last) & (spans.end + shift > first)
        start, end, _ = spans.take(near)
        found.append(intervals.intersect(intervals.of(start + shift, end + shift), steps))
    return found[0], found[1], intervals.subtract(steps, intervals.join(*found))


def _host_looks(trace: Trace, rows: Ints) -> Array:
    kind, role = trace.host.kind[rows], trace.host.role[rows]
    is_runtime = kind == Kind.RUNTIME
    looks = {
        Look.SYNC: is_runtime & is_call(trace, np.where(is_runtime, rows, rows[:1]), Call.SYNC),
        Look.RUNTIME: is_runtime,
        Look.COMMUNICATION: (kind == Kind.COMMUNICATION) | (role == Role.COLLECTIVE),
        Look.LAYER: role == Role.MODULE,
        Look.OPERATOR: trace.is_operator[rows] | (kind == Kind.PHASE),
    }
    first = np.select(list(looks.values()), range(len(looks)), len(looks))
    return objects([*looks, Look.RANGE]).take(first)
