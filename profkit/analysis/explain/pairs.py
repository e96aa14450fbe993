"""Match rows with the others in their range of time, without trying every pair."""

import numpy as np

from profkit.model.arrays import Ints

NEAREST = 32
"""Of the many waits that cover one piece of work, more than these few add nothing to a replay."""


def in_ranges(first: Ints, stop: Ints) -> tuple[Ints, Ints]:
    """Each row, repeated for each number from its `first` up to its `stop`, and those numbers."""
    count = np.maximum(stop - first, 0)
    row = np.repeat(np.arange(len(first)), count)
    return row, np.arange(len(row)) + (first - (np.cumsum(count) - count))[row]


def earliest_within(times: Ints, start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """Pairs of a range and the position of one of the `NEAREST` first times that lie in it."""
    order = np.argsort(times, kind="stable")
    first, stop = (np.searchsorted(times[order], edge) for edge in (start, end))
    row, position = in_ranges(first, np.minimum(stop, first + NEAREST))
    return row, order[position]
