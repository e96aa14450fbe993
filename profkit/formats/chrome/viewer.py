"""What a viewer gets: the times that profkit mended, and slices that nest.

A viewer drops a slice that has no duration, or that overlaps another of its row without nesting.
Each event that is changed for its sake says how, and `originals.py` undoes that on reading.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from profkit.formats.chrome import originals, times
from profkit.formats.chrome.batch import Batch, Label
from profkit.formats.chrome.chunks import unpack_times
from profkit.formats.chrome.source import Source
from profkit.formats.packing import Store
from profkit.formats.piles import Pile
from profkit.model.arrays import INT_MAX, Array, Interner, Ints, Mask, find, last_not_after, runs
from profkit.model.notices import Notices
from profkit.model.trace import Trace
from profkit.model.tree import ROUNDING_NS

MAX_EXTRA_ROWS = 64  # More rows for one thread could not be read, and each costs a pass over it.
_SLICE, _FRAME, _FLOW, _OTHER = range(4)


@dataclass
class _Events:
    row: Ints  # This counts among all the events that are written.
    track: Ints
    start: Ints
    dur: Ints
    sort: Ints
    lane: Ints  # Lane 0 is the event's own row, and the others are extra rows.

    def take(self, rows: Ints | Mask | slice) -> "_Events":
        return _Events(*(getattr(self, one.name)[rows] for one in fields(self)))


class Piece(NamedTuple):
    """A packed batch, and where its changed events are to be shown."""

    frame: bytes
    changed: _Events

    def shown(self, batch: Batch, shift: int = 0) -> Batch:
        """`batch` is the frame's, with `shift` added to its times."""
        new = self.changed
        return originals.changed(batch, new.row, new.start + shift, new.dur, new.lane)


def pieces(
    trace: Trace, base: int, frames: Iterator[bytes], notices: Notices, *, keep_rows: bool
) -> Iterator[Piece]:
    """`frames` are from `replay.events_of`. With `keep_rows`, no slice leaves its row."""
    store = Store()
    old, sizes = _timed_events(trace, frames, store)
    new = _Events(old.row, old.track, old.start.copy(), old.dur.copy(), old.sort, old.lane.copy())
    # A part that was cut out already has the model's times.
    if isinstance(trace.source, Source) and not trace.window:
        _take_mended_times(new, trace, base)
    is_slice = new.sort != _FLOW
    new.dur[is_slice] = np.clip(new.dur[is_slice], 0, INT_MAX - np.abs(new.start[is_slice]))
    left = _nest(new, _rounding(trace, old), 0 if keep_rows else MAX_EXTRA_ROWS)
    advice = "; with --window 0: it gets a row of its own" * keep_rows
    message = f"a slice overlaps another without nesting, so some viewers drop it{advice}"
    notices.add("overlapping_slices", message, left)
    _move_flows(old, new)
    new = new.take((new.start != old.start) | (new.dur != old.dur) | (new.lane > 0))
    del old
    first = 0
    for frame, size in zip(store, sizes, strict=True):
        part = new.take(slice(*np.searchsorted(new.row, [first, first + size])))
        part.row = part.row - first
        yield Piece(frame, part)
        first += size


def _track(label: Label) -> tuple[object, object]:
    """The row that Perfetto puts an event on. It takes the pid for a tid that is not positive."""
    is_unusable = not label.tid or (isinstance(label.tid, int) and label.tid < 0)
    return label.pid, label.pid if is_unusable else label.tid


def _timed_events(trace: Trace, frames: Iterator[bytes], store: Store) -> tuple[_Events, list[int]]:
    """The slices and flows, and each batch's size. The frames go to `store`."""
    python_calls = set(trace.text(np.unique(trace.frames.name)))

    def sort_of(label: Label) -> int:
        if label.ph == "X":
            return _FRAME if label.name in python_calls else _SLICE
        return _FLOW if label.ph in ("s", "t", "f") else _OTHER

    pile, tracks, sizes, first = Pile(), Interner[object](), [], 0
    for frame in frames:
        store.append(frame)
        labels, label, ts, dur = unpack_times(frame)
        sort = np.array(list(map(sort_of, labels)), np.int8)[label]
        rows = np.flatnonzero(
            (sort != _OTHER) & (ts > times.NOT_A_TIME) & (dur != times.NOT_A_TIME)
        )
        track = tracks.numbers(map(_track, labels))[label[rows]]
        columns = {"row": rows + first, "track": track, "start": ts[rows], "dur": dur[rows]}
        pile.add(columns | {"sort": sort[rows], "lane": np.zeros(len(rows), np.int8)})
        sizes.append(len(label))
        first += len(label)
    found, nothing = pile.drain(), np.zeros(0, np.int64)
    return _Events(*(found.get(one.name, nothing) for one in fields(_Events))), sizes


def _take_mended_times(events: _Events, trace: Trace, base: int) -> None:
    for table in (trace.host, trace.device, trace.frames, trace.timers):
        at = find(events.row, table.source_row)
        known = at >= 0
        events.start[at[known]] = table.start[known] - base
        events.dur[at[known]] = table.duration[known]


def _rounding(trace: Trace, events: _Events) -> int:
    """The overlap that the file's own rounding can explain. XPlane's is from picoseconds."""
    is_inexact = isinstance(trace.source, Source) and not trace.source.exact_times
    starts = events.start[events.sort != _FLOW]
    return ROUNDING_NS if is_inexact or not (starts % 1000).any() else 1


def _nest(events: _Events, rounding: int, extra_rows: int) -> int:
    """Trim slices or move them to further rows. Returns how many still do not nest."""
    rows = np.flatnonzero(events.sort != _FLOW)
    for lane in range(extra_rows + 1):
        events.lane[rows] = lane
        rows = rows[np.lexsort((-events.dur[rows], events.start[rows], events.track[rows]))]
        misfits = [_nest_track(events, rows[part], rounding) for part in runs(events.track[rows])]
        if not len(rows := np.concatenate([rows[:0], *misfits])):
            break
    return len(rows)


def _nest_track(events: _Events, rows: Ints, rounding: int) -> Array:
    """Trim the slices that overlap only by rounding, and return those that truly overlap."""
    starts, is_frame = events.start[rows].data, (events.sort[rows] == _FRAME).data
    end_column = events.start[rows] + events.dur[rows]
    ends = end_column.data  # This gives plain numbers, without the memory of a list.
    around: list[int] = []
    misfits: list[int] = []
    for this, start in enumerate(starts):
        while around and ends[around[-1]] <= start:
            around.pop()
        while around and (outside := ends[this] - ends[outer := around[-1]]) > 0:
            inside = ends[outer] - start
            if outside <= min(inside, rounding):
                ends[this] = ends[outer]
            elif inside <= rounding:
                ends[around.pop()] = start
            elif is_frame[outer] and not is_frame[this]:  # Steps and operators keep their row.
                misfits.append(around.pop())
            else:
                misfits.append(this)
                break
        else:
            around.append(this)
    events.dur[rows] = end_column - events.start[rows]
    return rows[misfits]


def _move_flows(old: _Events, new: _Events) -> None:
    """An arrow binds by row and time, so it follows the slice that starts where it does."""
    slices = np.flatnonzero(new.sort == _SLICE)
    if not (new.lane[slices].any() or (new.start[slices] != old.start[slices]).any()):
        return
    flows = np.flatnonzero(new.sort == _FLOW)
    # Of slices with equal starts, the innermost wins.
    slices = slices[np.argsort(-new.dur[slices], kind="stable")]
    track, time = new.track[flows], old.start[flows]
    for starts in (old.start, new.start):  # The arrows that profkit adds have mended times.
        found = last_not_after(new.track[slices], starts[slices], track, time)
        bound = (found >= 0) & (starts[slices[found]] == time)
        for column in (new.start, new.lane):
            column[flows[bound]] = column[slices[found[bound]]]
