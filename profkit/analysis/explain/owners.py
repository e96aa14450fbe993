"""What a thread was doing during some of its time."""

import re
from typing import NamedTuple

import numpy as np

from profkit.analysis import keys
from profkit.enrich.derived import derived
from profkit.enrich.frames import traced_frames
from profkit.model import intervals, tree
from profkit.model.arrays import Ints, lookup, run_starts, sort_order
from profkit.model.events import HostEvents
from profkit.model.intervals import Intervals
from profkit.model.kinds import Kind, Role
from profkit.model.trace import Trace

BETWEEN_OPERATORS = "(between operators)"
_BUILT_IN = re.compile(r"<built-in|\$?<unknown>|\$?builtins")


class Owned(NamedTuple):
    """Pieces of time, each with one owner."""

    spans: Intervals  # by thread
    row: Ints  # the host event, or -1
    name: keys.Key  # of that event, or of a Python frame inside it
    kind: Ints

    @property
    def duration(self) -> Ints:
        return self.spans.end - self.spans.start


@derived
def owners(trace: Trace) -> Ints:
    """For each host event, the loader or outermost operator around it, else itself."""
    host = trace.host
    is_whole = host.is_a(Kind.OPERATOR, Kind.COMMUNICATION) | (host.role == Role.DATALOADER)
    rows = np.flatnonzero(is_whole)
    is_whole[rows] = tree.outermost(rows, np.zeros_like(rows), trace.stop)
    whole = tree.nearest(host.parent, is_whole)
    return np.where(whole >= 0, whole, np.arange(len(host)))


def charge(trace: Trace, *parts: Intervals) -> Owned:
    """Time outside operators goes to the innermost range or Python frame.

    The parts must not overlap, and no piece lies in two of them.
    """
    host, frames, owner = trace.host, trace.frames, owners(trace)
    is_owner = (owner == np.arange(len(host))) & ~host.is_a(Kind.MARK)
    is_line = ~trace.name_matches(frames.name, _BUILT_IN.match) & traced_frames(trace)
    spans = intervals.join(*map(intervals.merge, parts))
    pieces = _split(spans, host.take(is_owner), frames.take(is_line))
    row = lookup(owner, _innermost(host, pieces), -1)
    frame = lookup(tree.nearest(frames.parent, is_line), _innermost(frames, pieces), -1)

    kind = lookup(host.kind, row, Kind.STEP)
    is_range = np.isin(kind, (Kind.RANGE, Kind.INTERNAL, Kind.STAGE))
    is_range &= lookup(host.role, row, Role.NONE) != Role.DATALOADER
    inside = lookup(frames.start, frame, 0) >= lookup(host.start, row, 0)
    in_python = (frame >= 0) & ((kind == Kind.STEP) | is_range & inside)
    name = np.where(kind == Kind.STEP, -1, lookup(host.name, row, -1))
    name = np.where(in_python, lookup(frames.name, frame, -1), name)
    key = keys.by_text(name, lambda n: trace.names[n] if n >= 0 else BETWEEN_OPERATORS)
    return Owned(pieces, row, key, np.where(in_python, Kind.FRAME, kind))


def _innermost(events: HostEvents, at: Intervals) -> Ints:
    return tree.enclosing(
        events.parent, events.thread, events.start, events.end - 1, at.group, at.start
    )


def _split(spans: Intervals, *tables: HostEvents) -> Intervals:
    """Cut disjoint spans wherever an event of their thread starts or ends."""
    time = np.concatenate([*spans[:2], *(t.start for t in tables), *(t.end for t in tables)])
    thread = np.concatenate([spans.group, spans.group, *(t.thread for t in tables * 2)])
    opens = np.repeat([1, -1, 0], [len(spans.start)] * 2 + [len(time) - 2 * len(spans.start)])
    order = sort_order(thread, time)
    time, thread = time[order], thread[order]
    rows = np.flatnonzero((np.cumsum(opens[order]) > 0) & np.roll(run_starts(time), -1))
    return intervals.of(time[rows], time[rows + 1], thread[rows])
