"""Cut a trace down to some steps or to a stretch of time."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from profkit.model import tree
from profkit.model.arrays import Ints, Mask, inverse, lookup
from profkit.model.events import HostEvents, Slices
from profkit.model.trace import Trace, Window

AnySlices = TypeVar("AnySlices", bound=Slices)


def cut(trace: Trace, window: Window, *, by_launch: bool) -> Trace:
    """The events that overlap `window`, clipped to it.

    With `by_launch`, device events are those launched in the window, and stay whole.
    """
    host, moved_to = _cut_tree(trace.host, window)
    if by_launch:
        device = trace.device.take(_holds(window, trace.launch_time))
    else:
        device = _clipped(trace.device.take(_overlaps(window, trace.device)), window)
    device.launch = moved_to[device.launch]
    memory = trace.memory.take(_holds(window, trace.memory.start))
    memory.parent = moved_to[memory.parent]
    return replace(
        trace,
        host=host,
        device=device,
        memory=memory,
        frames=_cut_tree(trace.frames, window)[0],
        timers=_clipped(trace.timers.take(_overlaps(window, trace.timers)), window),
        counters=trace.counters.take(_holds(window, trace.counters.start)),
        window=window,
        whole_span=trace.whole_span or trace.span,
    )


def _holds(window: Window, time: Ints) -> Mask:
    return (window.start <= time) & (time < window.end)


def _overlaps(window: Window, events: Slices) -> Mask:
    straddles = (events.start < window.start) & (events.end > window.start)
    return _holds(window, events.start) | straddles


def _clipped(events: AnySlices, window: Window) -> AnySlices:
    events.start = np.clip(events.start, *window)
    events.end = np.clip(events.end, *window)
    return events


def _cut_tree(events: HostEvents, window: Window) -> tuple[HostEvents, Ints]:
    keep = _overlaps(window, events)
    moved_to = inverse(np.flatnonzero(keep), len(events))
    kept = _clipped(events.take(keep), window)
    kept.parent = moved_to[lookup(tree.nearest(events.parent, keep), kept.parent, -1)]
    kept.depth = tree.depths(kept.parent)
    return kept, moved_to
