"""A Trace from a profiler's flat records, as Nsight Systems and rocprofv3 keep them.

Records that differ only in their times and ids share a key, and each key is described once.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np

from profkit.formats.chrome.dialects.base import Meaning
from profkit.formats.chrome.dialects.nvtx import split_off_timers
from profkit.formats.piles import Pile
from profkit.model.arrays import MISSING, Array, Interner, Ints, inverse, pack
from profkit.model.events import DeviceEvents, HostEvents
from profkit.model.kinds import DEVICE_KINDS, Kind
from profkit.model.notices import Notices
from profkit.model.repair import MAX_TIME_NS, NO_END
from profkit.model.trace import Stream, Trace

HALF_MAX_TIME_NS = MAX_TIME_NS // 2
"""An event's time may be added to the start of the recording, so each is at most this large."""

Track = tuple[Any, ...]
"""A process, and then whatever tells its threads or its streams apart."""


class Description(NamedTuple):
    meaning: Meaning
    track: Track
    details: bytes = b"{}"
    may_cross: bool = False  # It is a range that need not nest.


@dataclass
class Events:
    """The columns `meaning`, `track` and `details` hold positions in the lists."""

    columns: dict[str, Array]
    meanings: list[Meaning]
    tracks: list[Track]
    details: list[bytes]


def keys_of(columns: list[Ints], count: int) -> tuple[Ints, list[tuple[Any, ...]]]:
    """A number for each of `count` rows, and the distinct rows in order, with None for MISSING."""
    key: Ints = np.zeros(count, np.int64)
    for column in columns:
        if (column != column[:1]).any():
            key = pack(key, column)
    _, first, key = np.unique(key, return_index=True, return_inverse=True)
    order = np.argsort(first)
    values = np.array([column[first[order]] for column in columns], np.int64)
    values = values.reshape(len(columns), len(first)).T
    rows = np.where(values == MISSING, np.array(None), values).tolist()
    return inverse(order, len(order))[key], list(map(tuple, rows))


def events_of(
    descriptions: Iterable[Description | None], key: Ints, start: Ints, end: Ints, correlation: Ints
) -> Events:
    """`key` says which description each record has. Those with None are left out."""
    meanings, tracks, details = Interner[Meaning](), Interner[Track](), Interner[bytes]()
    numbers = [
        (meanings[one.meaning], tracks[one.track], details[one.details], one.may_cross)
        if one
        else (-1, -1, -1, -1)
        for one in descriptions
    ]
    table = np.array(numbers, np.int32).reshape(-1, 4).T
    columns: dict[str, Array] = {"start": start, "end": end, "correlation": correlation}
    columns |= {"meaning": table[0][key], "track": table[1][key], "details": table[2][key]}
    columns["may_cross"] = table[3].astype(np.int8)[key]
    known = _rows(columns, columns["meaning"] >= 0)
    return Events(known, list(meanings), list(tracks), list(details))


def _rows(columns: dict[str, Array], chosen: Array) -> dict[str, Array]:
    return columns if chosen.all() else {key: values[chosen] for key, values in columns.items()}


def of_process(correlation: Ints, process: Ints) -> Ints:
    """Each process counts its ids from the start, and none gets past 32 bits."""
    return np.where(correlation >= 0, correlation % 2**32 + (process << 32), -1)


class Gatherer:
    def __init__(self, notices: Notices) -> None:
        self.notices = notices
        self.threads, self.streams = Interner[Track](), Interner[Track]()
        self.texts, self.processes = Interner[str](), Interner[int]()
        self._host, self._device = Pile(), Pile()
        self._meanings, self._details = Interner[Meaning](), Interner[bytes]()
        self._details.numbers([b"{}"])
        self.texts.numbers([""])

    def process(self, pid: int) -> int:
        """An event that names no process belongs to the first one."""
        return self.processes[pid] if pid else 0

    def add(self, events: Events) -> None:
        """Add the events of one table, which are all the host's or all a device's."""
        if not events.meanings:
            return
        on_device = events.meanings[0].kind in DEVICE_KINDS
        start = events.columns["start"]
        timed = (start > -HALF_MAX_TIME_NS) & (start < HALF_MAX_TIME_NS)
        message = "an event with no usable start was left out"
        self.notices.add("event_without_time", message, (~timed).sum())
        columns = _rows(events.columns, timed)
        processes = np.array([self.process(track[0]) for track in events.tracks], np.int64)
        columns["correlation"] = of_process(columns["correlation"], processes[columns["track"]])
        for key, numbers in (
            ("meaning", self._meanings.numbers(events.meanings)),
            ("details", self._details.numbers(events.details)),
            ("track", (self.streams if on_device else self.threads).numbers(events.tracks)),
        ):
            columns[key] = numbers[columns[key]]
        (self._device if on_device else self._host).add(columns)

    def trace(self, stream_of: Callable[[Track], Stream]) -> Trace:
        """The events, not yet assembled. The caller names the threads."""
        trace, host, device = Trace(warnings=self.notices), self._host.drain(), self._device.drain()
        if host:
            may_cross = host.pop("may_cross") > 0
            trace.host = HostEvents.of(thread=host.pop("track"), **self._explained(host))
            split_off_timers(trace, may_cross)
        if device:
            del device["may_cross"]
            stream = self._name_streams(trace, stream_of)[device.pop("track")]
            trace.device = DeviceEvents.of(stream=stream, **self._explained(device))
        trace.names = list(self.texts)
        trace.details = list(map(msgspec.json.decode, self._details))
        return trace

    def _name_streams(self, trace: Trace, stream_of: Callable[[Track], Stream]) -> Ints:
        """Two processes on one GPU number their streams alike."""
        streams = Interner[tuple[int, Stream]]()
        numbers = streams.numbers((track[0], stream_of(track)) for track in self.streams)
        first = {stream: pid for pid, stream in reversed(streams)}
        trace.streams = [
            one if first[one] == pid else one._replace(id=f"{one.id} of process {pid}")
            for pid, one in streams
        ]
        return numbers

    def _explained(self, columns: dict[str, Array]) -> dict[str, Array]:
        number, texts = columns.pop("meaning"), self.texts
        table = np.array(
            [(m.kind, m.role, texts[m.name], texts[m.category or ""]) for m in self._meanings],
            np.int32,
        ).reshape(-1, 4)
        for key, values in zip(("kind", "role", "name", "category"), table.T, strict=True):
            columns[key] = values.astype(np.int8 if key in ("kind", "role") else np.int32)[number]
        end, is_mark = columns["end"], columns["kind"] == Kind.MARK
        end[(end == MISSING) | (np.abs(end) >= HALF_MAX_TIME_NS)] = NO_END
        end[is_mark] = columns["start"][is_mark]
        return columns
