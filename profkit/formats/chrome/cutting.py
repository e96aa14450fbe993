"""The events of a JSON source that belong to a part of its trace."""

from collections.abc import Iterator

import numpy as np

from profkit.formats.chrome import times
from profkit.formats.chrome.batch import Batch
from profkit.formats.chrome.chunks import unpack
from profkit.formats.chrome.source import Source, is_launch_flow
from profkit.model.arrays import Ints, append, find, run_starts, sort_order
from profkit.model.kinds import Repair
from profkit.model.trace import Trace, Window

# No slice starts two years before the window. Clipping to that keeps its end within int64.
_LONGEST_LEAD_NS = 2**56


def cut(trace: Trace, source: Source, window: Window) -> Iterator[Batch]:
    """The source's events that the cut trace still has, with its times, and others near them."""
    slices = (trace.host, trace.device, trace.frames, trace.timers)
    row = np.concatenate([*(part.source_row for part in slices), trace.memory.source_row])
    start = np.concatenate([*(part.start for part in slices), trace.memory.start]) - source.base
    end = np.concatenate([*(part.end for part in slices), trace.memory.start]) - source.base
    begun = find(row, source.begin_rows)
    row = append(row, source.end_rows[begun >= 0])
    start, end = (append(column, end[begun[begun >= 0]]) for column in (start, end))
    order = np.argsort(row)
    row, start, end = row[order], start[order], end[order]
    low, high = window.start - source.base, window.end - source.base

    untimed = np.sort(trace.device.source_row[trace.device.repair == Repair.UNTIMED])
    done = 0
    for batch in _in_nesting_order(trace, source, window):
        flags = [(one.ph == "X", one.ph == "M", is_launch_flow(one)) for one in batch.labels]
        is_slice, is_metadata, is_arrow = np.array(flags, bool)[batch.label].T
        has_time = (batch.ts > times.NOT_A_TIME) & ~is_metadata
        until = batch.ts + np.where(
            is_slice, np.clip(batch.dur, 0, high - low + _LONGEST_LEAD_NS), 0
        )
        keep = has_time & (batch.ts < high) & ((batch.ts >= low) | (until > low))
        keep &= ~source.modelled[done : done + len(batch)] & ~is_arrow
        clipped = keep & is_slice & (batch.dur > times.NOT_A_TIME)
        batch.ts[clipped] = np.maximum(batch.ts[clipped], low)
        batch.dur[clipped] = np.minimum(until[clipped], high) - batch.ts[clipped]

        here = _within(row, done, batch)
        ours = row[here] - done
        keep[ours], batch.ts[ours] = True, start[here]
        timed = is_slice[ours] & (batch.dur[ours] != times.NOT_A_TIME)
        batch.dur[ours[timed]] = (end[here] - start[here])[timed]
        # A lost time stays lost.
        batch.dur[untimed[_within(untimed, done, batch)] - done] = times.ABSENT
        done += len(batch)
        yield batch.take(np.flatnonzero(keep | is_metadata))


def _within(ascending: Ints, first: int, batch: Batch) -> slice:
    return slice(*np.searchsorted(ascending, [first, first + len(batch)]))


def _moves(trace: Trace, source: Source, window: Window) -> dict[int, int]:
    """Clipping can give nested slices one span. Then only their order says which is the parent."""
    host = trace.host
    rows = np.flatnonzero((host.start == window.start) | (host.end == window.end))
    rows = rows[(host.source_row[rows] >= 0) & ~np.isin(host.source_row[rows], source.begin_rows)]
    span = np.cumsum(
        run_starts(host.thread[rows], host.start[rows], host.end[rows]), dtype=np.int64
    )
    written = host.source_row[rows]
    places = written[sort_order(span, -written if source.children_first else written)]
    pairs = zip(written.tolist(), places.tolist(), strict=True)
    return {old: new for old, new in pairs if old != new}


def _in_nesting_order(trace: Trace, source: Source, window: Window) -> Iterator[Batch]:
    """The source's batches, in which the slices that `_moves` names have changed places."""
    moves = _moves(trace, source, window)
    rows = np.array(sorted(moves), np.int64)

    def batches() -> Iterator[tuple[Batch, int, list[int]]]:
        done = 0
        for batch in map(unpack, source.chunks):
            yield batch, done, rows[_within(rows, done, batch)].tolist()
            done += len(batch)

    moved = {
        moves[row]: batch.take(np.array([row - done]))
        for batch, done, here in (batches() if moves else ())
        for row in here
    }
    for batch, done, here in batches():
        batch.args, batch.rest = args, rest = list(batch.args), list(batch.rest or ())
        for row in here:
            one, at = moved[row], row - done
            assert one.rest
            batch.label[at], args[at], rest[at] = len(batch.labels), one.args[0], one.rest[0]
            batch.labels += one.labels
        yield batch
