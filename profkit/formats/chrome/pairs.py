"""Pair begin and end events. This needs a stack, so it cannot be done on whole columns."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from profkit.model.arrays import Ints, Mask, run_starts, runs, sort_order, stable_order


class Pairs(NamedTuple):
    """The end that belongs to each begin event, or -1 where there is none."""

    end: Ints  # This is its own end event.
    outer_end: Ints  # If it has none, this is the end of the nearest slice around it.
    stray_ends: int


def pair(track: Ints, time: Ints, is_begin: Mask, name: Ints) -> Pairs:
    """An end closes the innermost open begin with its name. Name 0 stands for any."""
    # Events were written as they happened until the time on a track jumps back.
    written = stable_order(track)
    jumps = run_starts(track[written])
    jumps[1:] |= np.diff(time[written]) < 0
    stretch = np.empty(len(track), np.int64)
    stretch[written] = np.cumsum(jumps)

    end, outer_end, stray = [-1] * len(track), [-1] * len(track), 0
    order = sort_order(track, time)
    columns = (time.tolist(), is_begin.tolist(), name.tolist(), stretch.tolist())
    for rows in runs(track[order]):
        stray += _pair_track(order[rows].tolist(), end, outer_end, *columns)
    return Pairs(np.array(end, np.int64), np.array(outer_end, np.int64), stray)


def _pair_track(
    rows: Iterable[int],
    end: list[int],
    outer_end: list[int],
    time: list[int],
    is_begin: list[bool],
    name: list[int],
    stretch: list[int],
) -> int:
    stacks: defaultdict[int, list[int]] = defaultdict(list)  # Stack 0 holds every begin.
    outer: dict[int, int] = {}
    stray = 0

    def innermost(stack: list[int]) -> int:
        while stack and end[stack[-1]] >= 0:
            stack.pop()
        return stack[-1] if stack else -1

    for row in rows:
        if is_begin[row]:
            outer[row] = innermost(stacks[0])
            stacks[0].append(row)
            if name[row]:
                stacks[name[row]].append(row)
            continue
        stack = stacks[name[row]]
        begin = innermost(stack)
        if begin < 0:
            stray += 1
            continue
        if time[begin] == time[row] and stretch[begin] != stretch[row]:
            # Written out of order, so this is a border between two slices, not an empty one.
            earlier = bisect_left(stack, time[row], key=time.__getitem__) - 1
            while earlier >= 0 and end[stack[earlier]] >= 0:
                del stack[earlier]
                earlier -= 1
            begin = stack[earlier] if earlier >= 0 else begin
        end[begin] = row
    for begin, around in outer.items():
        if end[begin] < 0 <= around:
            outer_end[begin] = end[around] if end[around] >= 0 else outer_end[around]
    return stray
