"""Cut a trace down to a part, which keeps the facts that only the whole can tell."""

from dataclasses import replace

import numpy as np

from profkit.enrich.launches import launches
from profkit.model import intervals, tree
from profkit.model.arrays import INT_MIN, Ints, Mask, inverse, lookup
from profkit.model.events import HostEvents, Slices
from profkit.model.intervals import Intervals
from profkit.model.trace import Part, Trace, Window


def cut(trace: Trace, window: Window, *, by_launch: bool, also: Intervals | None = None) -> Trace:
    """The events that overlap `window`, clipped to it.

    With `by_launch`, device events are those launched in the window, and stay whole.
    Host events and frames that lie inside the earlier spans of `also` are kept as they are.
    """

    def is_extra(events: Slices) -> Mask:
        if also is None:
            return np.zeros(len(events), bool)
        return intervals.covered(also, events.start, events.end + 1) > events.duration

    work = _holds(window, launches(trace).time) if by_launch else _overlaps(window, trace.device)
    memory = _holds(window, trace.memory.start)
    host = _overlaps(window, trace.host) | is_extra(trace.host)
    part = restrict(trace, host, work, memory, clips_work=not by_launch)
    part.window = window
    if also is not None:
        part.window = Window(int(also.start.min(initial=window.start)), window.end)
    frames = _overlaps(window, trace.frames) | is_extra(trace.frames)
    part.frames = _subtree(trace.frames, frames)[0]
    part.timers = trace.timers.take(_overlaps(window, trace.timers))
    part.counters = trace.counters.take(_holds(window, trace.counters.start))
    for events in (part.host, part.frames, part.timers, *[part.device] * (not by_launch)):
        low = window.start if also is None else np.where(is_extra(events), INT_MIN, window.start)
        events.start, events.end = (np.clip(t, low, window.end) for t in (events.start, events.end))
    return part


def restrict(
    trace: Trace, host: Mask, device: Mask, memory: Mask, *, clips_work: bool = False
) -> Trace:
    """Only these rows of three tables. A link to a row that is gone becomes -1."""
    host_rows, device_rows = np.flatnonzero(host), np.flatnonzero(device)
    if trace.part:
        host_rows, device_rows = trace.part.host_rows[host], trace.part.device_rows[device]
        clips_work |= trace.part.clips_work
    kept, moved_to = _subtree(trace.host, host)
    part = replace(
        trace,
        host=kept,
        device=trace.device.take(device),
        memory=trace.memory.take(memory),
        part=Part(trace.whole, host_rows, device_rows, clips_work),
        whole_span=trace.whole_span or trace.span,
    )
    part.relink(moved_to)
    return part


def _holds(window: Window, time: Ints) -> Mask:
    return (window.start <= time) & (time < window.end)


def _overlaps(window: Window, events: Slices) -> Mask:
    straddles = (events.start < window.start) & (events.end > window.start)
    return _holds(window, events.start) | straddles


def _subtree(events: HostEvents, keep: Mask) -> tuple[HostEvents, Ints]:
    moved_to, kept = inverse(np.flatnonzero(keep), len(events)), events.take(keep)
    kept.parent = moved_to[lookup(tree.nearest(events.parent, keep), kept.parent, -1)]
    kept.depth = tree.depths(kept.parent)
    return kept, moved_to
