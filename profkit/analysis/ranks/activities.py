"""What one rank spent each step on, in terms that can be compared with another rank's."""

import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from profkit.analysis.ranks.untraced import AT_LINE, untraced
from profkit.enrich.launches import launches
from profkit.enrich.shapes import shapes
from profkit.enrich.step_times import active
from profkit.enrich.steps import Steps
from profkit.model import tree
from profkit.model.arrays import Array, Floats, Ints, Mask, find, inverse, sum_by
from profkit.model.groups import Groups
from profkit.model.kinds import Kind, Role
from profkit.model.trace import Trace

# A job can have thousands of ranks, so each keeps only its largest activities, and names fewer.
_MOST_OF_A_KIND, _MOST_NAMED = 300, 100
_LEAST_SHARE = 0.002  # of a step; a smaller activity cannot explain a noticeable lateness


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
    low_elements: float = 0  # their 10th and 90th percentile
    high_elements: float = 0


class Activities(NamedTuple):
    """Only the largest keep their names. The others are here to be compared with another rank's."""

    largest: list[Activity]
    codes: Array  # of those, then of the others
    spent: Floats  # a row of Spent for each code

    def of(self, activities: list[Activity]) -> Floats:
        """A row of Spent for each, which is all zeros for what the rank never did."""
        rows = find(self.codes, np.array(list(map(_code, activities)), np.int64))
        return np.vstack([self.spent, Spent()])[rows]


def _code(activity: Activity) -> int:
    """A peer has the same gap even if no sample met it there."""
    name = activity.name.partition(AT_LINE)[0] if activity.kind == "untraced" else activity.name
    return zlib.crc32(repr((activity.kind, name)).encode())


class _Events(NamedTuple):
    kind: str
    text: Callable[[int], str]
    name: Ints
    start: Ints
    time: Ints
    elements: Floats | None = None


def activities_of(trace: Trace, steps: Steps) -> Activities:
    """A trace without steps counts as one step."""
    activities, parts = [], []
    for events in _events(trace):
        names, spent = _by_name(steps, events)
        activities += [Activity(events.kind, events.text(name)) for name in names.tolist()]
        parts.append(spent)
    spent = np.concatenate(parts)
    mean = spent[:, Spent._fields.index("mean")]
    order = np.argsort(-mean, kind="stable")
    step_ns = np.mean(steps.end - steps.start) if len(steps) else np.ptp(active(trace))
    named = order[mean[order] > _LEAST_SHARE * step_ns][:_MOST_NAMED]
    codes = np.array(list(map(_code, activities)), np.uint32)
    return Activities([activities[row] for row in named], codes[order], spent[order].astype("f4"))


def _events(trace: Trace) -> Iterator[_Events]:
    host, device, name_of = trace.host, trace.device, trace.names.__getitem__
    own, (distinct, of_details) = trace.collective_of < 0, shapes(trace)
    sizes = np.array([one.elements for one in distinct], float)[of_details]

    def on_host(kind: str, rows: Ints | Mask, time: Ints) -> _Events:
        inputs = sizes[host.details[rows]]
        return _Events(kind, name_of, host.name[rows], host.start[rows], time[rows], inputs)

    yield on_host("operator", own & host.is_a(Kind.OPERATOR, Kind.PHASE), trace.cpu_self_ns)
    yield on_host("call", own & host.is_a(Kind.RUNTIME), host.duration)
    ranges = np.flatnonzero(own & host.is_a(Kind.RANGE, Kind.STAGE, Kind.INTERNAL))
    ranges = ranges[tree.outermost(ranges, host.name[ranges], trace.stop)]
    yield on_host("range", ranges, host.duration)
    yield _Events("untraced", *untraced(trace))

    work = trace.is_work & (device.role != Role.COLLECTIVE)
    name, start, time = device.name[work], launches(trace).time[work], device.duration[work]
    yield _Events("kernel", name_of, name, start, time)
    yield _Events(ALL_KERNELS.kind, lambda _: ALL_KERNELS.name, 0 * name, start, time)


def _by_name(marked: Steps, events: _Events) -> tuple[Ints, Floats]:
    """The names that took the most time, and a row of Spent for each."""
    steps = max(len(marked), 1)
    step = marked.at(events.start) if len(marked) else np.zeros(len(events.start), int)
    groups, counted = Groups(events.name), step >= 0
    total = groups.sum(events.time, counted)
    kept = np.argsort(-total, kind="stable")[: min(_MOST_OF_A_KIND, np.count_nonzero(total))]
    row = np.where(counted, inverse(kept, len(groups))[groups.of_row], -1)
    cell = np.where(row >= 0, row * np.int64(steps) + step, -1)
    by_step = sum_by(cell, events.time, len(kept) * steps).reshape(len(kept), steps)
    inputs = np.zeros(len(row)) if events.elements is None else events.elements
    sums = (np.bincount(row + 1, each, len(kept) + 1)[1:] for each in (events.time, None, inputs))
    spread = np.percentile(by_step, (10, 50, 90), axis=1).reshape(3, len(kept))
    sizes = np.bincount(cell + 1, inputs, by_step.size + 1)[1:].reshape(by_step.shape)
    extremes = np.percentile(sizes, (10, 90), axis=1).reshape(2, len(kept))
    columns = [*spread, *(s / steps for s in sums), *extremes]
    return events.name[groups.example[kept]], np.stack(columns, 1)
