"""The user's own line that each thread was on, at each host event and between them."""

from typing import NamedTuple

import numpy as np

from profkit.enrich import own_code
from profkit.enrich.derived import derived
from profkit.enrich.own_code import Line
from profkit.model import intervals, tree
from profkit.model.arrays import Interner, Ints, Mask, lookup, sort_order, sum_by
from profkit.model.intervals import Intervals
from profkit.model.trace import Trace

NOTED = LAYER, LINE, FUNCTION, SAMPLE = "layer", "calling line", "forward function", "sampled line"
"""The categories of the frames that `record` makes without tracing every call."""


def traced_frames(trace: Trace) -> Mask:
    """Which frames are Python calls, and not the recorder's notes of lines and layers."""
    return ~trace.name_matches(trace.frames.category, NOTED.__contains__)


class Lines(NamedTuple):
    all: list[Line]
    of_row: Ints  # for each host row, or -1
    pieces: Intervals  # of each thread's time
    of_piece: Ints

    def time_in(self, spans: Intervals) -> Ints:
        """For each line, its time within spans whose groups are threads."""
        inside = intervals.covered_in_group(spans, self.pieces)
        return sum_by(self.of_piece, inside, len(self.all))


@derived
def lines_of(trace: Trace) -> Lines:
    frames, known = trace.frames, Interner[Line]()

    def number(stack: object) -> int:
        line = own_code.innermost_own(stack) if isinstance(stack, list) else None
        return known[line] if line else -1

    names, position = np.unique(frames.name, return_inverse=True)
    own = np.array([number([name]) for name in trace.text(names)], np.int32)[position]
    of_frame = lookup(own, tree.nearest(frames.parent, own >= 0), -1)
    stored = np.array([number(details.get("stack")) for details in trace.details], np.int32)
    stored = stored[trace.host.details]
    stored = lookup(stored, tree.nearest(trace.host.parent, stored >= 0), -1)
    of_row = np.where(stored >= 0, stored, lookup(of_frame, trace.frame_of, -1))
    mine = frames.take(own >= 0)
    time, thread = np.concatenate([mine.start, mine.end]), np.tile(mine.thread, 2)
    order = sort_order(thread, time)
    time, thread = time[order], thread[order]
    pieces = Intervals(time[:-1], time[1:], thread[1:]).take(thread[:-1] == thread[1:])
    frame = tree.enclosing(
        frames.parent, frames.thread, frames.start, frames.end - 1, pieces.group, pieces.start
    )
    return Lines(list(known), of_row, pieces, lookup(of_frame, frame, -1))
