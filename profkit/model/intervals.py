"""Set operations on half-open intervals. Groups never mix, and arguments are left alone."""

from typing import NamedTuple

import numpy as np

from profkit.model.arrays import (
    Ints,
    Mask,
    last_not_after,
    run_starts,
    running_max,
    sort_order,
    sum_by,
)


class Intervals(NamedTuple):
    start: Ints
    end: Ints
    group: Ints

    def take(self, rows: Ints | Mask) -> "Intervals":
        return Intervals(self.start[rows], self.end[rows], self.group[rows])


def of(start: Ints, end: Ints, group: Ints | None = None) -> Intervals:
    return Intervals(start, end, np.zeros(len(start), np.int32) if group is None else group)


def merge(spans: Intervals) -> Intervals:
    """The same time as disjoint, non-empty intervals, by group and start. Touching ones join."""
    order = sort_order(spans.group, spans.start)
    start, end, group = spans.take(order[(spans.end > spans.start)[order]])
    del order
    opens = run_starts(group)
    if not (opens[1:] | (end[1:] >= end[:-1])).all():
        end = running_max(group, end)
    opens[1:] |= start[1:] > end[:-1]
    return Intervals(start[opens], end[np.roll(opens, -1)], group[opens])


def join(*spans: Intervals) -> Intervals:
    """All the intervals in one list, without merging them."""
    return Intervals(*(np.concatenate(column) for column in zip(*spans, strict=True)))


def union(*spans: Intervals) -> Intervals:
    return merge(join(*spans))


def intersect(a: Intervals, b: Intervals) -> Intervals:
    return _sweep(a, b, in_b=True)


def subtract(a: Intervals, b: Intervals) -> Intervals:
    return _sweep(a, b, in_b=False)


def total(spans: Intervals, groups: int) -> Ints:
    """The time covered in each of the groups 0 to `groups` - 1."""
    start, end, group = merge(spans)
    return sum_by(group, end - start, groups)


def length(spans: Intervals) -> int:
    """The time covered, summed over all groups."""
    start, end, _ = merge(spans)
    return int((end - start).sum())


def covered(spans: Intervals, start: Ints, end: Ints) -> Ints:
    """How much of each window `spans` cover, whatever their groups. Windows may overlap."""
    merged = merge(of(spans.start, spans.end))
    if not len(merged.start):
        return np.zeros(len(start), np.int64)
    lengths = merged.end - merged.start
    earlier = np.cumsum(lengths) - lengths

    def until(time: Ints) -> Ints:
        row = np.maximum(np.searchsorted(merged.start, time, "right") - 1, 0)
        covered_before: Ints = earlier[row] + np.clip(time - merged.start[row], 0, lengths[row])
        return covered_before

    within: Ints = np.maximum(until(end) - until(start), 0)
    return within


def covered_in_group(spans: Intervals, windows: Intervals) -> Ints:
    """How much of each window the spans of its own group cover. Windows may overlap."""
    start, end, group = merge(spans)
    if not len(start):
        return np.zeros(len(windows.start), np.int64)
    lengths = end - start
    earlier = np.cumsum(lengths) - lengths
    first = np.minimum(np.searchsorted(group, windows.group), len(group) - 1)

    def until(time: Ints) -> Ints:
        row = last_not_after(group, start, windows.group, time)
        within = np.minimum(time - start[row], lengths[row])
        return np.where(row >= 0, earlier[row] - earlier[first] + within, 0)

    within: Ints = np.maximum(until(windows.end) - until(windows.start), 0)
    return within


def _sweep(a: Intervals, b: Intervals, in_b: bool) -> Intervals:
    a, b = merge(a), merge(b)
    time = np.concatenate([a.start, a.end, b.start, b.end])
    group = np.concatenate([a.group, a.group, b.group, b.group])
    change = np.repeat(np.array([1, -1, 2, -2], np.int8), [len(a.start)] * 2 + [len(b.start)] * 2)
    order = sort_order(group, time)
    time = time[order]
    rows = np.flatnonzero(np.cumsum(change[order], dtype=np.int8) == 1 + 2 * in_b)
    return merge(Intervals(time[rows], time[rows + 1], group[order[rows]]))
