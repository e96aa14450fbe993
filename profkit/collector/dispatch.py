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
    dispatched, done = [host.start[:0]], [host.start[:0]]
    for function, ends in _run_ends(trace).items() if calls else ():
        # From the last, since tracing looks like a call and a run may precede the recording.
        rows = calls.get(function, [])
        if count := min(len(rows), len(ends)):
            dispatched.append(np.sort(host.start[rows])[-count:])
            done.append(np.sort(ends)[-count:])
    return np.concatenate(dispatched), np.concatenate(done)


def _plain(name: str) -> str:
    """XLA puts `_` for whatever is no letter or digit."""
    return re.sub(r"[\W_]", "", name)


def _calls(trace: Trace) -> dict[str, list[int]]:
    rows = trace.outermost(np.flatnonzero(trace.name_matches(trace.host.name, _CALL.fullmatch)))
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


def with_waits_split(trace: Trace, thread: Mask, borders: Ints) -> Trace:
    """One wait of the host can last for many steps, and then each step gets its part of it."""
    host = trace.host
    first, stop = np.searchsorted(borders, host.start, "right"), np.searchsorted(borders, host.end)
    is_call = trace.name_matches(host.name, _CALL.fullmatch)
    is_long = thread[host.thread] & (stop > first + 1)
    is_long &= ~tree.holds(trace.stop, np.flatnonzero(is_call))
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
