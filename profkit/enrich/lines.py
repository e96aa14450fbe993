"""The user's own line that each thread was on, at each event and between them."""

from typing import NamedTuple

import numpy as np

from profkit.enrich import own_code, samples
from profkit.enrich.derived import derived
from profkit.enrich.frames import FUNCTION, LINE, SAMPLE, innermost, is_noted, nested, traced_frames
from profkit.enrich.own_code import Line
from profkit.model import intervals, tree
from profkit.model.arrays import Ints, Mask, last_not_after, lookup, sum_by
from profkit.model.intervals import Intervals
from profkit.model.trace import Trace


class Lines(NamedTuple):
    all: list[Line]
    of_row: Ints  # for each host row, or -1
    is_guess: Mask
    is_stated: Mask  # the event has a stack of its own, and need not have run on that line
    of_work: Ints  # for each device event that has a stack of its own, or -1
    pieces: Intervals  # of each thread's time
    of_piece: Ints
    piece_is_guess: Mask
    sample_count: int
    in_backward: Ints  # the lines that a backward pass calls: hooks and autograd functions

    def time_in(self, spans: Intervals) -> Ints:
        """For each line, its time within spans whose groups are threads. Guesses are left out."""
        inside = intervals.covered_in_group(spans, self.pieces)
        return sum_by(self.of_piece, inside * ~self.piece_is_guess, len(self.all))


@derived
def lines_of(trace: Trace) -> Lines:
    host, is_xla = trace.host, any("hlo_op" in one for one in trace.details)
    known = own_code.KnownLines(is_xla, trace.info.sources)
    stacks = (details.get("stack") for details in trace.details)
    lines = (own_code.innermost_own(one) if isinstance(one, list) else None for one in stacks)
    of_details = np.array(list(map(known.number, lines)), np.int32)
    # The recorder has seen whole paths and running lines, and a tracer only where functions begin.
    is_ours = is_noted(trace, LINE, FUNCTION, SAMPLE)
    usable = is_ours if is_ours.any() else _outside_libraries(trace)
    names = np.flatnonzero(np.bincount(trace.frames.name[usable]))
    of_name = np.full(len(trace.names), -1, np.int32)
    of_name[names] = [
        known.number(line)
        for line in map(own_code.parsed if is_ours.any() else _own, trace.text(names))
    ]
    usable &= of_name[trace.frames.name] >= 0
    is_sample = is_noted(trace, SAMPLE)
    frames, seen = nested(trace.frames, usable & ~is_sample), trace.frames.take(usable & is_sample)
    frames.name, seen.name = of_name[frames.name], of_name[seen.name]
    if is_ours.any():
        placed, of_holder, in_backward = samples.place(trace, frames, seen, known)
        pieces, of_piece, piece_is_guess = placed
    else:
        pieces = samples.pieces_between(frames)
        of_piece = lookup(frames.name, innermost(frames, pieces.group, pieces.start), -1)
        piece_is_guess = np.zeros(len(of_piece), bool)
        of_holder, in_backward = np.full(len(host), -1), of_piece[:0]
    piece = last_not_after(pieces.group, pieces.start, host.thread, host.start)
    piece[lookup(pieces.end, piece, 0) <= host.start] = -1

    stated = of_details[host.details]
    if (stated >= 0).any():
        stated = lookup(stated, tree.nearest(host.parent, stated >= 0), -1)
    exact = np.where(stated >= 0, stated, of_holder)
    return Lines(
        known.lines,
        np.where(exact >= 0, exact, lookup(of_piece, piece, -1)),
        (exact < 0) & lookup(piece_is_guess, piece, False),
        stated >= 0,
        of_details[trace.device.details],
        pieces,
        of_piece,
        piece_is_guess,
        len(seen),
        in_backward,
    )


def _outside_libraries(trace: Trace) -> Mask:
    frames, usable = trace.frames, traced_frames(trace)
    if (enters := trace.name_matches(frames.name, own_code.enters_library)).any():
        usable &= tree.nearest(frames.parent, enters) < 0
    return usable


def _own(frame: str) -> Line | None:
    return own_code.innermost_own([frame])
