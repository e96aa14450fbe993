"""Bound what a page has to hold, by merging what is too short to see."""

from typing import NamedTuple

import numpy as np

from profkit.model import intervals
from profkit.model.arrays import Ints, Mask, append, run_starts
from profkit.model.intervals import Intervals


class Merged(NamedTuple):
    """One value for each box that is left."""

    longest: Ints  # the position of the longest event in it
    start: Ints
    end: Ints
    events: Ints
    busy: Ints
    below_ns: int  # Events this long or longer all have a box of their own.


def merged(row: Ints, start: Ints, end: Ints, most: int) -> Merged:
    """Events in order of row and start as about `most` boxes, and one a row at least."""
    if not len(row):
        return Merged(row, start, end, row, row, 0)
    duration, new_row, grain = end - start, run_starts(row), 0
    opens: Mask = np.ones(len(row), bool)
    whole = int(end.max() - start.min())
    while np.count_nonzero(opens) > most and grain <= whole:
        grain = 2 * grain or max(int(np.partition(duration, -most)[-most]) // 4, 1)
        is_long = duration >= grain
        opens = new_row | is_long | np.roll(is_long, 1) | run_starts(start // grain)
    first = np.flatnonzero(opens)
    count = np.diff(append(first, len(row)))
    box = np.cumsum(opens) - 1
    longest = np.zeros(len(first), np.int64)
    is_longest = duration == np.maximum.reduceat(duration, first)[box]
    longest[box[is_longest]] = np.flatnonzero(is_longest)
    ends, busy = np.maximum.reduceat(end, first), np.add.reduceat(duration, first)
    return Merged(longest, start[first], ends, count, busy, grain)


def bridged(spans: Intervals, most: int) -> Intervals:
    """About `most` intervals, made by closing the shortest gaps within each group."""
    start, end, group = spans = intervals.merge(spans)
    if len(start) <= most:
        return spans
    opens = run_starts(group)
    opens[np.argpartition(start - np.roll(end, 1), -most)[-most:]] = True
    return Intervals(start[opens], end[np.roll(opens, -1)], group[opens])


def outline(time: Ints, level: Ints, count: int) -> Mask:
    """At most `count` points: the highest, lowest and last in each stretch of time."""
    if len(time) <= count:
        return np.ones(len(time), bool)
    stretch = ((time - time[0]) / (time[-1] - time[0] + 1) * (count // 3 - 1)).astype(np.int64)
    first = run_starts(stretch)
    keep = np.roll(first, -1)
    keep[0] = True
    for extreme in (level, -level):
        keep[np.lexsort((extreme, stretch))[first]] = True
    return keep
