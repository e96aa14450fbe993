"""JAX on the CPU: a call returns at once, and other threads compute it when its turn comes.

No device rows tie that work to its step, so a step is made to end when its computations have.
"""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from profkit.enrich import build
from profkit.enrich.launches import clock_shift, launches
from profkit.model import tree
from profkit.model.arrays import INT_MIN, Ints, Mask, append, lookup
from profkit.model.events import HostEvents
from profkit.model.groups import Groups
from profkit.model.kinds import Kind
from profkit.model.trace import Trace

_CALL = re.compile(r"PjitFunction\((?:jit\()?(.*)\)")


def when_done(trace: Trace, times: Ints) -> Ints:
    """For each time, when all the work launched by then was done, if that is later."""
    if trace.has_device_work:
        start, end = launches(trace).time, trace.device.end + clock_shift(trace)
    else:
        start, end = _computations(trace)
    order = np.argsort(start)
    last = np.searchsorted(start[order], times) - 1
    return np.maximum(times, lookup(np.maximum.accumulate(end[order]) + 1, last, INT_MIN))


def _computations(trace: Trace) -> tuple[Ints, Ints]:
    """When each was dispatched, and when it ended."""
    host, calls = trace.host, _calls(trace)
    runs = _run_ends(trace) if calls else {}
    shared = calls.keys() & runs.keys() - {""}
    for found in (calls, runs):  # a partial may go by one name here and another there
        found[""] = [one for name in found.keys() - shared for one in found.pop(name)]
    dispatched, done = [host.start[:0]], [host.start[:0]]
    for function, ends in runs.items():
        # From the last, since tracing looks like a call and a run may precede the recording.
        if count := min(len(calls[function]), len(ends)):
            dispatched.append(np.sort(host.start[calls[function]])[-count:])
            done.append(np.sort(ends)[-count:])
    return np.concatenate(dispatched), np.concatenate(done)


def _plain(name: str) -> str:
    """XLA puts `_` for whatever is no letter or digit."""
    return re.sub(r"[\W_]", "", name)


def calls_jitted(trace: Trace) -> Mask:
    return trace.name_matches(trace.host.name, _CALL.fullmatch)


def _calls(trace: Trace) -> dict[str, list[int]]:
    rows = trace.outermost(np.flatnonzero(calls_jitted(trace)))
    found = defaultdict(list)
    for row, name in zip(rows.tolist(), trace.text(trace.host.name[rows]), strict=True):
        found[_plain(_CALL.sub(r"\1", name))].append(row)
    return found


def _run_ends(trace: Trace) -> dict[str, list[int]]:
    """The operators of one run of a program share a correlation id."""
    ops = trace.host.take(trace.host.is_a(Kind.OPERATOR) & (trace.host.correlation >= 0))
    runs, found = Groups(ops.correlation), defaultdict(list)
    for details, end in zip(ops.details[runs.example], runs.max(ops.end).tolist(), strict=True):
        module = str(trace.details[details].get("hlo_module", ""))
        found[_plain(module.removeprefix("jit"))].append(end)
    return found


def clear_of(slices: HostEvents, is_call: Mask, done: Ints, returns: Ints) -> Ints:
    """The ends of the steps, where computations end while the host is at something else.

    A step takes in the whole of such a slice, unless that is the next call or holds several ends.
    Then the host may be compiling or waiting for data, which belongs to the step that follows.
    """
    ends = done.copy()
    firsts, stops = np.searchsorted(done, slices.start, "right"), np.searchsorted(done, slices.end)
    is_later = (stops - firsts > np.where(is_call, 0, 1)) & (returns[stops - 1] < slices.start)
    for row in np.flatnonzero(is_later):
        first, last, start = firsts[row], stops[row] - 1, slices.start[row]
        if done[last] - start < slices.end[row] - done[last]:
            ends[first:last], ends[last] = returns[first:last], min(ends[last], start - 1)
        elif first < last:  # or the part of the first step before the slice would be lost
            ends[first] = min(ends[first], start - 1)
    return ends


def with_waits_split(trace: Trace, on_thread: Mask, borders: Ints) -> Trace:
    """One wait of the host can last for many steps, and then each step gets its part of it."""
    host = trace.host
    first, stop = np.searchsorted(borders, host.start, "right"), np.searchsorted(borders, host.end)
    is_long = on_thread & (stop > first + 1)
    is_long &= ~tree.holds(trace.stop, np.flatnonzero(calls_jitted(trace)))
    cuts = np.where(tree.nearest(host.parent, is_long) >= 0, stop - first, 0).clip(0)
    if not cuts.any():
        return trace
    row = np.repeat(np.arange(len(host)), cuts + 1)
    moved_to = np.cumsum(cuts + 1) - cuts - 1
    part = np.arange(len(row)) - moved_to[row]
    pieces = host.take(row)
    pieces.start = np.where(part > 0, lookup(borders, first[row] + part - 1, 0) + 1, pieces.start)
    border = borders[np.minimum(first[row] + part, len(borders) - 1)]
    pieces.end = np.where(part < cuts[row], border - 1, pieces.end)
    split = replace(trace, host=pieces)
    split.relink(append(moved_to, -1))
    return build.assemble(split)
