"""Recover the tree of a Paddle JSON file from the order of its events.

Paddle writes each thread breadth-first, and each event is followed by the runtime calls and
memory events that it owns. Times alone misplace up to one event in seven: `ts` is cut to whole
microseconds, and the finer `start_time` offset has passed through a 32-bit float.
"""

from itertools import pairwise

import numpy as np

from profkit.model.arrays import Ints, last_not_after, lookup, runs, stable_order
from profkit.model.events import Slices
from profkit.model.kinds import Kind
from profkit.model.repair import NO_END
from profkit.model.trace import Trace

_CUT_NS = 999
_MAX_CANDIDATES = 64  # parents that can start within one rounding error of each other


class _Reordered(Exception):
    pass


def _float_error(nanos: Ints) -> Ints:
    """The most that two roundings to 24 bits and printing can move a value."""
    return (np.abs(nanos) >> 22) + 2


def recover_tree(trace: Trace, host_offset: Ints, device_offset: Ints) -> bool:
    """Refine the times and set the parents. False if the order is not Paddle's own."""
    host, memory = trace.host, trace.memory
    if not len(host) or (host.end == NO_END).any():
        return not len(host)
    origin = _origin(host.start, host_offset)
    _refine(trace.device, device_offset, origin)
    error = _refine(host, host_offset, origin)
    is_call = host.is_a(Kind.RUNTIME)
    ranges, calls = np.flatnonzero(~is_call), np.flatnonzero(is_call)
    ranges = ranges[stable_order(host.thread[ranges])]
    parent = np.full(len(host), -1, np.int32)
    try:
        threads = [ranges[rows] for rows in runs(host.thread[ranges])]
        levels = [level for rows in threads for level in _levels(host, error, rows, parent)]
        parent[calls] = _owners(
            trace, ranges, error, host.thread[calls], host.source_row[calls],
            host.start[calls] + error[calls], host.end[calls] - error[calls],
        )  # fmt: skip
        owner = _owners(
            trace, ranges, error, memory.thread, memory.source_row,
            memory.start + _CUT_NS, memory.start,
        )  # fmt: skip
    except _Reordered:
        return False
    host.parent, memory.parent = parent, owner
    for rows in levels:
        _fit(host, rows, parent[rows])
    owned = owner >= 0
    memory.start[owned] = np.clip(
        memory.start[owned], host.start[owner[owned]], host.end[owner[owned]]
    )
    return True


def _origin(cut_start: Ints, offset: Ints) -> int:
    """The time that offsets count from. Each event gives a lower bound, and some are tight."""
    known = offset >= 0
    bounds = (cut_start - offset - _float_error(offset))[known]
    return int(bounds.max()) + 2 if len(bounds) else 0


def _refine(events: Slices, offset: Ints, origin: int) -> Ints:
    """Move each event to its best start, and return how far off its start or end can be."""
    shift = np.where(offset >= 0, np.clip(origin + offset - events.start, 0, _CUT_NS), 0)
    shift[events.end == NO_END] = 0
    events.start += shift
    events.end += shift
    start_error = np.where(offset >= 0, np.minimum(2 * _float_error(offset), _CUT_NS), _CUT_NS)
    return start_error + _float_error(events.duration)


def _levels(host: Slices, error: Ints, rows: Ints, parent: Ints) -> list[Ints]:
    """Split one thread into depths, and give each event a parent in the depth before."""
    start, end, slack = host.start[rows], host.end[rows], error[rows]
    deeper = start[1:] + slack[1:] < end[:-1] - slack[:-1]
    levels = np.split(rows, np.flatnonzero(deeper) + 1)
    for above, level in pairwise(levels):
        starts = np.maximum.accumulate(host.start[above])
        latest = np.maximum(np.searchsorted(starts, host.start[level], "right") - 1, 0)
        pending = np.arange(len(level))
        # The last parent that started before the event, else its neighbours, earlier ones first.
        for distance in (0, -1, 1, *range(-2, -_MAX_CANDIDATES, -1)):
            child = level[pending]
            candidate = above[np.clip(latest[pending] + distance, 0, len(above) - 1)]
            allowed = error[child] + error[candidate]
            fits = (host.start[candidate] - allowed <= host.start[child]) & (
                host.end[child] <= host.end[candidate] + allowed
            )
            parent[child[fits]] = candidate[fits]
            if not len(pending := pending[~fits]):
                break
        else:
            raise _Reordered
    return levels


def _owners(
    trace: Trace,
    ranges: Ints,
    error: Ints,
    thread: Ints,
    source_row: Ints,
    latest_start: Ints,
    earliest_end: Ints,
) -> Ints:
    """The range written last before each event on its thread, which must also contain it."""
    host = trace.host
    threads, starts = host.thread[ranges], host.start[ranges]
    owner = lookup(ranges, last_not_after(threads, host.source_row[ranges], thread, source_row), -1)
    outside = (latest_start < host.start[owner] - error[owner]) | (
        earliest_end > host.end[owner] + error[owner]
    )
    # Had the event been well inside some other range, that one would own it.
    inner = lookup(ranges, last_not_after(threads, starts, thread, latest_start), -1)
    margin = 2 * _CUT_NS + error[inner]
    inside_another = (inner >= 0) & (inner != owner) & (latest_start > host.start[inner] + margin)
    inside_another &= earliest_end < host.end[inner] - margin
    if (((owner >= 0) & outside) | inside_another).any():
        raise _Reordered
    return owner.astype(np.int32)


def _fit(host: Slices, rows: Ints, parent: Ints) -> None:
    """Nudge one depth so that rounding makes no overlap with a sibling or a parent's border."""
    start, duration = host.start[rows], host.end[rows] - host.start[rows]
    before = np.cumsum(duration) - duration
    if nested := parent[0] >= 0:
        start = np.maximum(start, host.start[parent])
    start = np.maximum.accumulate(start - before) + before
    if nested:
        start = np.minimum(start, host.end[parent] - duration)
        start = np.minimum.accumulate((start - before)[::-1])[::-1] + before
    host.start[rows], host.end[rows] = start, start + duration
