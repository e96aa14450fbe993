"""Any trace as packed Chrome events, which is what both writers put in a file.

A trace that came as Chrome events gives back those very events. Any other is described anew.
"""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Raw

from profkit.formats.chrome import generate, times
from profkit.formats.chrome.batch import Batch
from profkit.formats.chrome.chunks import pack, unpack
from profkit.formats.chrome.dialects.base import HeaderValues
from profkit.formats.chrome.document import Header
from profkit.formats.chrome.source import FORMAT_VERSION, Source, is_launch_flow
from profkit.model.arrays import find
from profkit.model.notices import INCOMPLETE
from profkit.model.trace import Trace, Window


class Events(NamedTuple):
    header: Header
    base: int  # what each ts counts from
    frames: Iterator[bytes]


def events_of(trace: Trace) -> Events:
    source = trace.source
    if not isinstance(source, Source) or (trace.window and not source.exact_times):
        stated = {"info": asdict(trace.info), "warnings": list(trace.warnings)}
        header = _with_stated({"displayTimeUnit": Raw(b'"ns"')}, stated)
        return Events(header, 0, _packed(generate.all_events(trace)))

    tracks = source.thread_tracks, source.stream_tracks
    added: Iterator[Batch] = iter([generate.track_names(trace, *tracks, named=source.named)])
    if trace.window or not source.has_arrows:
        added = chain(added, generate.arrows(trace, *tracks, source.base))
    frames = _packed(_cut(trace, source, trace.window)) if trace.window else iter(source.chunks)
    # Other warnings are found again by whoever reads the events. These would be forgotten.
    stated = HeaderValues(source.header).get("profkit", dict[str, Any], {})
    known = {one[0] for one in stated.get("warnings", ())}
    lost = [one for one in trace.warnings if one.code in INCOMPLETE or one.code in known]
    header = _with_stated(source.header, stated | {"warnings": lost})
    return Events(header, source.base, chain(frames, _packed(added)))


def _with_stated(header: Header, stated: dict[str, Any]) -> Header:
    return header | {"profkit": Raw(msgspec.json.encode(stated | {"version": FORMAT_VERSION}))}


def _packed(batches: Iterator[Batch]) -> Iterator[bytes]:
    return (pack(batch) for batch in batches if len(batch))


def _cut(trace: Trace, source: Source, window: Window) -> Iterator[Batch]:
    """The source's events that the cut trace still has, with its times, and others near them."""
    slices = (trace.host, trace.device, trace.frames, trace.timers)
    row = np.concatenate([*(part.source_row for part in slices), trace.memory.source_row])
    start = np.concatenate([*(part.start for part in slices), trace.memory.start]) - source.base
    end = np.concatenate([*(part.end for part in slices), trace.memory.start]) - source.base
    begun = find(row, source.begin_rows)
    row = np.append(row, source.end_rows[begun >= 0])
    start, end = (np.append(column, end[begun[begun >= 0]]) for column in (start, end))
    order = np.argsort(row)
    row, start, end = row[order], start[order], end[order]
    low, high = window.start - source.base, window.end - source.base

    done = 0
    for batch in map(unpack, source.chunks):
        flags = [(one.ph == "X", one.ph == "M", is_launch_flow(one)) for one in batch.labels]
        is_slice, is_metadata, is_arrow = np.array(flags, bool)[batch.label].T
        has_time = (batch.ts > times.NOT_A_TIME) & ~is_metadata
        until = batch.ts + np.where(is_slice, np.clip(batch.dur, 0, high - low + 2**56), 0)
        keep = has_time & (batch.ts < high) & ((batch.ts >= low) | (until > low))
        keep &= ~source.modelled[done : done + len(batch)] & ~is_arrow
        clipped = keep & is_slice & (batch.dur > times.NOT_A_TIME)
        batch.ts[clipped] = np.maximum(batch.ts[clipped], low)
        batch.dur[clipped] = np.minimum(until[clipped], high) - batch.ts[clipped]

        here = slice(*np.searchsorted(row, [done, done + len(batch)]))
        ours = row[here] - done
        keep[ours], batch.ts[ours] = True, start[here]
        timed = is_slice[ours] & (batch.dur[ours] != times.NOT_A_TIME)
        batch.dur[ours[timed]] = (end[here] - start[here])[timed]
        done += len(batch)
        yield batch.take(np.flatnonzero(keep | is_metadata))
