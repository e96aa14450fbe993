"""What one rank spent each step on, in terms that can be compared with another rank's."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from profkit.analysis.groups import Groups
from profkit.analysis.ranks.calls import elements
from profkit.analysis.ranks.untraced import untraced
from profkit.model import tree
from profkit.model.arrays import Floats, Ints, Mask
from profkit.model.kinds import WORK_KINDS, Kind, Role
from profkit.model.trace import Trace

_MOST = 40  # of each kind
_LEAST_SHARE = 0.002  # of a step


class Activity(NamedTuple):
    kind: str  # operator, call, untraced, range, kernel or device
    name: str


ALL_KERNELS = Activity("device", "all kernels")


class Spent(NamedTuple):
    """For each step. The first three are the 10th, 50th and 90th percentile of its time."""

    low: float = 0
    median: float = 0
    high: float = 0
    mean: float = 0
    calls: float = 0
    elements: float = 0  # of its inputs, where shapes were recorded


class Activities(NamedTuple):
    keys: list[Activity]
    spent: Floats  # a row of Spent for each key


class _Events(NamedTuple):
    kind: str
    text: Callable[[int], str]
    name: Ints
    start: Ints
    time: Ints
    elements: Floats | None = None


def activities_of(trace: Trace) -> Activities:
    """Only the largest are kept. A trace without steps counts as one step."""
    found = dict(pair for events in _events(trace) for pair in _largest(trace, events))
    spent = np.array(list(found.values()), np.float64).reshape(-1, len(Spent._fields))
    return Activities(list(found), spent)


def _events(trace: Trace) -> Iterator[_Events]:
    host, device, name_of = trace.host, trace.device, trace.names.__getitem__
    own = tree.nearest(host.parent, host.role == Role.COLLECTIVE) < 0
    sizes = np.array([elements(one.get("shapes")) for one in trace.details], np.float64)

    def on_host(kind: str, rows: Ints | Mask, time: Ints) -> _Events:
        inputs = sizes[host.details[rows]]
        return _Events(kind, name_of, host.name[rows], host.start[rows], time[rows], inputs)

    yield on_host("operator", own & host.is_a(Kind.OPERATOR, Kind.PHASE), trace.cpu_self_ns)
    yield on_host("call", own & host.is_a(Kind.RUNTIME), host.duration)
    ranges = np.flatnonzero(own & host.is_a(Kind.RANGE, Kind.STAGE, Kind.INTERNAL))
    ranges = ranges[tree.outermost(ranges, host.name[ranges], trace.stop)]
    yield on_host("range", ranges, host.duration)
    yield _Events("untraced", *untraced(trace))

    work = device.is_a(*WORK_KINDS) & (device.role != Role.COLLECTIVE)
    name, start, time = device.name[work], trace.launch_time[work], device.duration[work]
    yield _Events("kernel", name_of, name, start, time)
    yield _Events(ALL_KERNELS.kind, lambda _: ALL_KERNELS.name, 0 * name, start, time)


def _largest(trace: Trace, events: _Events) -> Iterator[tuple[Activity, Spent]]:
    steps = max(len(trace.steps), 1)
    step = trace.step_at(events.start) if len(trace.steps) else np.zeros(len(events.start), int)
    groups, counted = Groups(events.name), step >= 0
    total, calls = groups.sum(events.time, counted), groups.sum(counted)
    least = _LEAST_SHARE * (trace.active.end - trace.active.start)
    for group in np.argsort(-total, kind="stable")[:_MOST].tolist():
        if total[group] <= least:
            break
        rows = np.flatnonzero(counted & (groups.of_row == group))
        by_step = np.bincount(step[rows], events.time[rows], steps)
        inputs = 0 if events.elements is None else events.elements[rows].sum()
        low, median, high = np.percentile(by_step, (10, 50, 90))
        spent = Spent(low, median, high, by_step.mean(), calls[group] / steps, inputs / steps)
        yield Activity(events.kind, events.text(int(events.name[rows[0]]))), spent
