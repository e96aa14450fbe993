"""Trees as parent arrays (-1 at the top). Nothing here recurses, so depth has no limit.

`values.take(rows)` is `values[rows]`, and is several times quicker for 32-bit rows.
"""

from collections.abc import Iterator

import numpy as np

from profkit.model.arrays import (
    INT_MAX,
    INT_MIN,
    Array,
    Ints,
    Mask,
    append,
    blocks,
    last_not_after,
    pack,
    run_starts,
    runs,
    stable_order,
    sum_by,
)

ROUNDING_NS = 1000
"""Cutting start and duration to whole microseconds lets a child outlast its parent by this."""

# Array passes settle trees of ordinary depth. What is left of a deeper one goes row by row.
_PASSES = 48


def time_order(thread: Ints, start: Ints, end: Ints, leaf: Mask, children_first: bool) -> Ints:
    """The pre-order of nested slices: by thread and start, the longer first, leaves last."""
    key = pack(thread, start)
    order = np.argsort(key, kind="stable")
    key = key.take(order)
    first = run_starts(key)
    tied = np.flatnonzero(~(first & np.roll(first, -1)))
    rows = order[tied]
    written = -rows if children_first else rows
    order[tied] = rows[np.lexsort((written, leaf[rows], -end[rows], key[tied]))]
    return order


def nest(thread: Ints, start: Ints, end: Ints, leaf: Mask) -> Ints:
    """The parent of each slice, given in `time_order`: the innermost one that contains it.

    A leaf is nobody's parent, and goes under the slice in which it started.
    """
    reach = append(end, INT_MAX)
    reach[:-1][leaf] = INT_MIN
    parent = np.arange(-1, len(start) - 1, dtype=np.int32)
    parent[run_starts(thread)] = -1
    for block in blocks(len(parent)):
        found = parent[block]
        needed = np.maximum(
            start[block] + 1, np.where(leaf[block], INT_MIN, end[block] - ROUNDING_NS)
        )
        open_rows = np.flatnonzero(reach.take(found) < needed)
        for _ in range(_PASSES):
            if not len(open_rows):
                break
            # What a too-short candidate has already passed over is too short as well.
            further = found[open_rows] = parent.take(found.take(open_rows))
            open_rows = open_rows.compress(reach.take(further) < needed.take(open_rows))
        for row in open_rows.tolist():
            candidate = block.start + row - 1
            while reach[candidate] < needed[row]:
                candidate = parent[candidate]
            found[row] = candidate
    return parent


def enclosing(
    parent: Ints, thread: Ints, start: Ints, end: Ints, at_thread: Ints, at: Ints
) -> Ints:
    """The innermost slice that holds each moment, both ends included, or -1."""
    found = last_not_after(thread, start, at_thread, at)
    reach = append(end, INT_MAX)
    open_rows = np.flatnonzero(reach[found] < at)
    for _ in range(_PASSES):
        further = found[open_rows] = parent[found[open_rows]]
        open_rows = open_rows[reach[further] < at[open_rows]]
    shortcut: dict[int, int] = {}
    for row in open_rows[np.argsort(at[open_rows])].tolist():
        candidate, passed = int(found[row]), []
        while reach[candidate] < at[row]:
            passed.append(candidate)
            candidate = shortcut.get(candidate, int(parent[candidate]))
        shortcut.update(dict.fromkeys(passed, candidate))
        found[row] = candidate
    return found


def _doubling(parent: Ints) -> Iterator[Ints]:
    """Each row's ancestor 1, 2, 4 and so on levels up, while any has one. Row -1 has none."""
    above = append(parent, np.int32(-1))
    for _ in range(len(parent).bit_length() + 1):
        if above.max() < 0:
            return
        yield above
        above = above.take(above)
    raise ValueError("an event is its own ancestor")


def _path_sums(parent: Ints, values: Array) -> Ints:
    """The sum over each row and its ancestors."""
    sums = append(values, False).astype(np.int32)
    for above in _doubling(parent):
        sums += sums.take(above)
    return sums[:-1]


def depths(parent: Ints) -> Ints:
    """The number of ancestors of each row. Raises ValueError if the parents form a cycle."""
    return _path_sums(parent, parent >= 0)


def preorder(parent: Ints) -> Ints:
    """The order that puts each row just before its descendants. Siblings keep their order."""
    size = np.ones(len(parent), np.int64)
    for above in _doubling(parent):
        size += sum_by(above[:-1], size, len(parent))
    rows = stable_order(parent)
    before = np.cumsum(size[rows]) - size[rows]
    before -= np.maximum.accumulate(np.where(run_starts(parent[rows]), before, 0))
    after_parent = np.empty(len(parent), np.int32)
    after_parent[rows] = before + 1
    order = np.empty(len(parent), np.int64)
    order[_path_sums(parent, after_parent) - 1] = np.arange(len(parent))
    return order


def _follow(link: Ints, in_order: list[slice]) -> Ints:
    """Lead each link to the end of its chain. It is quickest if links lead to earlier blocks."""
    for block in in_order:
        while not np.array_equal(further := link.take(link[block]), link[block]):
            link[block] = further
    return link[:-1]


def subtree_stops(parent: Ints) -> Ints:
    """For a tree in pre-order, the row after each row's last descendant."""
    last_child = np.arange(len(parent) + 1, dtype=np.int32)
    np.maximum.at(last_child, parent, np.arange(len(parent), dtype=np.int32))
    return _follow(last_child, blocks(len(parent))[::-1]) + np.int32(1)


def nearest(parent: Ints, wanted: Mask) -> Ints:
    """Each row itself if it is wanted, else its nearest wanted ancestor, else -1."""
    link, rows = append(parent, np.int32(-1)), np.flatnonzero(wanted)
    link[rows] = rows
    return _follow(link, blocks(len(parent)))


def outermost(rows: Ints, key: Ints, stop: Ints) -> Mask:
    """Which of the ascending `rows` have no ancestor among them with the same 32-bit key."""
    order, result, reach = stable_order(key), np.empty(len(rows), bool), np.array([INT_MIN])
    for block in blocks(len(rows)):
        # Each key gets a stretch of numbers, above those of the key before.
        first = key.take(order[block]).astype(np.int64) * (len(stop) + 1)
        row = rows.take(order[block])
        reach = np.maximum.accumulate(append(reach[-1], first + stop.take(row)))
        result[order[block]] = reach[:-1] <= first + row
    return result


def subtree_sums(stop: Ints, rows: Ints, values: Ints) -> Ints:
    """For each row of a tree in pre-order, the sum of the values placed in its subtree."""
    sums = sum_by(rows + 1, values, len(stop) + 1)
    np.cumsum(sums, out=sums)
    for block in blocks(len(stop)):  # A stop lies ahead, where the sums are still running ones.
        sums[block] = sums.take(stop[block]) - sums[block]
    return sums[:-1]


def holds(stop: Ints, rows: Ints) -> Mask:
    """Which rows of a tree in pre-order have one of `rows` in their subtree."""
    return subtree_sums(stop, rows, np.ones_like(rows)) > 0


def paths(parent: Ints, depth: Ints, key: Ints) -> Ints:
    """A number for each row, equal where the keys from the top down to the rows are equal.

    Numbers count up from 0, and a row's is above its parent's.
    """
    path, count = np.full(len(parent) + 1, -1), 0
    width = int(key.max(initial=0)) + 1
    by_depth = stable_order(depth)
    for level in runs(depth[by_depth]):
        rows = by_depth[level]
        if len(rows) == 1:
            path[rows], count = count, count + 1
            continue
        distinct, number = np.unique(path[parent[rows]] * width + key[rows], return_inverse=True)
        path[rows], count = count + number, count + len(distinct)
    return path[:-1]
