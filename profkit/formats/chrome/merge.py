"""Write the ranks of a job as one Chrome JSON timeline, holding one rank at a time."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import count
from typing import Any, BinaryIO, NamedTuple

import msgspec
import numpy as np
from msgspec import Raw

from profkit.formats.chrome import times, viewer
from profkit.formats.chrome.batch import EMPTY, Batch, Label, track_id
from profkit.formats.chrome.chunks import unpack
from profkit.formats.chrome.dialects.native import DEVICE_PID, Native
from profkit.formats.chrome.replay import events_of
from profkit.formats.chrome.source import BASE_KEY, FORMAT_VERSION, Source
from profkit.formats.chrome.writer import lines
from profkit.formats.folders import MERGED_KEY
from profkit.formats.pool import ordered_map
from profkit.model.notices import Notices
from profkit.model.trace import Trace

ID_STRIDE = 10**13
"""Each id is increased by this times its rank. No producer's own ids are as large."""

# These tie a launch to its kernel or an event to its parent, so they must differ between ranks.
_LINK = (
    rb'("(?:correlation|[Ee]xternal id|wait_on_cuda_event_record_corr_id%b)":\s*)(\d{1,18})\b(?!\.)'
)
_LINKS = re.compile(_LINK % b"")
_NATIVE_LINKS = re.compile(_LINK % b"|node|parent|waits_on_correlation")
_OTHER = object()  # This stands for every pid that has no name and no event in the model.


class Placed(NamedTuple):
    rank: int
    trace: Trace
    offset: int  # This is added to the rank's times.


def write(ranks: Iterable[Placed], offsets: dict[int, int], start: int, file: BinaryIO) -> None:
    """`start` is the earliest time of any rank, once moved. `offsets` are only for the header."""
    base = (start // 10**9 - 1) * 10**9
    header = {
        MERGED_KEY: [{"rank": rank, "clockOffsetNs": ns} for rank, ns in offsets.items()],
        "profkit": {"version": FORMAT_VERSION},
        "displayTimeUnit": "ns",
        BASE_KEY: base,
    }
    file.write(msgspec.json.encode(header)[:-1] + b',\n"traceEvents":[\n')
    pids, separator = count(1), b""
    for placed in ranks:
        for text in _events(placed, pids, base):
            file.writelines((separator, text))
            separator = b",\n"
        del placed  # Free its memory before the next rank is read.
    file.write(b"\n]}\n")


def _events(placed: Placed, free_pids: Iterator[int], base: int) -> Iterator[bytes]:
    trace = placed.trace
    if isinstance(trace.source, Source) and not trace.source.exact_times:
        # The original args repeat the times, which are about to change.
        trace = replace(trace, source=None)
    _, own_base, frames = events_of(trace)
    names = {pid: f"rank {placed.rank}: {name}" for pid, name in _process_names(trace).items()}
    mover = _Mover(
        dict(zip(names, free_pids, strict=False)),
        names,
        placed.rank,
        own_base + placed.offset - base,
    )
    yield lines(mover.metadata(), 0)

    def text_of(piece: viewer.Piece) -> bytes:
        return lines(piece.shown(mover.moved(unpack(piece.frame)), mover.shift), 0)

    pieces = viewer.pieces(trace, own_base, frames, Notices(), keep_rows=False)
    with closing(ordered_map(text_of, pieces)) as texts:
        yield from (text for _, text in texts if text)


def _process_names(trace: Trace) -> dict[object, str]:
    """The name of each pid as the events spell it, in the order for a viewer to list them."""
    source = trace.source if isinstance(trace.source, Source) else None
    names: dict[object, str] = {}
    for position, thread in enumerate(trace.threads):
        pid = source.thread_tracks[position][0] if source else thread.pid
        names[track_id(pid)] = thread.process_name or f"process {pid}"
    for position, stream in enumerate(trace.streams):
        pid = source.stream_tracks[position][0] if source else DEVICE_PID + stream.device
        names.setdefault(track_id(pid), f"GPU {stream.device}")
    others = (
        track_id(one) for one in (source.named if source else ()) if not isinstance(one, tuple)
    )
    for pid in sorted(others, key=str):
        names.setdefault(pid, f"process {pid}")
    return names | {_OTHER: "other"}


class _Mover(NamedTuple):
    pids: dict[object, int]
    names: dict[object, str]
    rank: int
    shift: int

    def _stated(self, pid: object) -> dict[str, Raw]:
        values = {
            "process_name": {"name": self.names[pid]},
            "process_sort_index": {"sort_index": self.pids[pid]},
        }
        return {name: Raw(msgspec.json.encode(args)) for name, args in values.items()}

    def metadata(self) -> Batch:
        stated = {
            Label("M", None, name, new, None): args
            for pid, new in self.pids.items()
            for name, args in self._stated(pid).items()
        }
        rows, no_time = np.arange(len(stated)), np.full(len(stated), times.ABSENT)
        return Batch(
            list(stated), rows, no_time, no_time, list(stated.values()), [EMPTY] * len(rows)
        )

    def moved(self, batch: Batch) -> Batch:
        old = [track_id(label.pid) for label in batch.labels]
        known = [pid if pid in self.pids else _OTHER for pid in old]
        args = self._with_own_links(batch)
        for number, label in enumerate(batch.labels):
            if label.ph == "M" and (stated := self._stated(known[number]).get(str(label.name))):
                for row in np.flatnonzero(batch.label == number).tolist():
                    args[row] = stated
        # An event whose time was lost has the time zero, and keeps it.
        ts = np.where(batch.ts > times.NOT_A_TIME, np.maximum(batch.ts + self.shift, 0), batch.ts)
        return Batch(
            [
                one._replace(pid=self.pids[pid])
                for one, pid in zip(batch.labels, known, strict=True)
            ],
            batch.label,
            ts,
            batch.dur,
            args,
            [self._with_own_ids(rest) for rest in batch.rest or ()],
        )

    def _with_own_links(self, batch: Batch) -> list[Raw]:
        def raised(found: re.Match[bytes]) -> bytes:
            return b"%b%d" % (found[1], int(found[2]) + self.rank * ID_STRIDE)

        links = _NATIVE_LINKS if any(map(Native().is_native, batch.labels)) else _LINKS
        text = links.sub(raised, msgspec.json.encode(batch.args))
        return msgspec.json.decode(text, type=list[Raw])

    def _with_own_ids(self, rest: Raw) -> Raw:
        """A viewer joins flows and asynchronous events by id, whatever their process."""
        if len(rest) <= len(EMPTY) or not self.rank:
            return rest
        keys = msgspec.json.decode(rest, type=dict[str, Any])
        for holder in (keys, keys.get("id2")):
            for key in ("id", "bind_id", "global"):
                if isinstance(holder, dict) and key in holder:
                    holder[key] = self._own_id(holder[key])
        return Raw(msgspec.json.encode(keys))

    def _own_id(self, value: object) -> object:
        if isinstance(value, int):
            return value + self.rank * ID_STRIDE
        try:
            # Viewers read a text id as hexadecimal.
            return hex(int(str(value), 16) + self.rank * ID_STRIDE)
        except ValueError:
            return f"rank {self.rank}: {value}"
