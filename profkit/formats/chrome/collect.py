"""Gather the rows of all batches, and turn them into a Trace."""

from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from profkit.enrich import build
from profkit.errors import LATER_VERSION, ProfkitError
from profkit.formats.chrome import times
from profkit.formats.chrome.batch import Label, Scalar, read_objects, text_of, track_id
from profkit.formats.chrome.dialects import shows_too_late
from profkit.formats.chrome.dialects.base import Dialect, HeaderValues, Links, TrackId, TrackNames
from profkit.formats.chrome.document import Header
from profkit.formats.chrome.pairs import pair
from profkit.formats.chrome.rows import Phase, Rows, phase_of
from profkit.formats.chrome.source import (
    BASE_KEY,
    FORMAT_VERSION,
    Source,
    Track,
    is_launch_flow,
    stated_warnings,
)
from profkit.formats.keep import Keep
from profkit.formats.piles import Pile
from profkit.model.arrays import Array, Interner, Ints, append, lookup, pack
from profkit.model.events import Columns, CounterSamples, DeviceEvents, HostEvents, MemoryEvents
from profkit.model.kinds import DEVICE_KINDS, HOST_KINDS, Kind, Repair, among
from profkit.model.notices import Notices
from profkit.model.privacy import without_hosts
from profkit.model.repair import MAX_TIME_NS, NO_END
from profkit.model.trace import Stream, Thread, Trace

if TYPE_CHECKING:
    from profkit.formats.packing import Store

AnyColumns = TypeVar("AnyColumns", bound=Columns)

MAX_EVENTS = 2**31 - 1  # Rows refer to each other by 32-bit numbers.
# Nothing is profiled for a year, so a longer time is an overflow.
_MAX_DURATION_NS = 365 * 24 * 3600 * 10**9
_MOST_BACKWARDS_NS = 10**9  # No clock steps back further, so such an end was never measured.
_LEFT_OUT = -1


class _Stated(msgspec.Struct):
    version: int = FORMAT_VERSION
    # This is stated for a small part, which has too few events to tell from.
    children_first: bool | None = None


class Collector:
    def __init__(self, dialect: Dialect, keep: Keep, notices: Notices) -> None:
        self.dialect, self.notices = dialect, notices
        self.count = 0
        self.labels, self.details, self.texts = (
            Interner[Label](),
            Interner[bytes](),
            Interner[str](),
        )
        self.details.numbers([b"{}"])
        self.texts.numbers([""])
        self.events, self.memory, self.counters = Pile(), Pile(), Pile()
        self.names = TrackNames()
        self.named: set[Track | Scalar] = set()
        self.store: Store | None = None
        if keep == Keep.EVERYTHING:
            from profkit.formats import packing  # Zstandard is slow to import.

            self.store = packing.Store()

    def add(self, rows: Rows, frame: bytes | None) -> None:
        if self.count + rows.count > MAX_EVENTS:
            raise ProfkitError(f"the trace has more than the limit of {MAX_EVENTS:,} events")
        numbers = {
            "label": self.labels.numbers(rows.labels),
            "details": self.details.numbers(rows.details),
            "text": self.texts.numbers(rows.texts),
        }
        parts = {self.events: rows.events, self.memory: rows.memory, self.counters: rows.counters}
        for pile, columns in parts.items():
            columns["source_row"] += self.count
            for key in numbers.keys() & columns.keys():
                columns[key] = lookup(numbers[key], columns[key], -1)
            pile.add(columns)
        for label, args in rows.metadata:
            pid, name = track_id(label.pid), text_of(args.get("name"))
            if label.name == "process_name":
                self.names.processes[pid] = name
                self.named.add(label.pid)
            elif label.name == "thread_name":
                self.names.threads[pid, track_id(label.tid)] = name
                self.named.add((label.pid, label.tid))
        self.count += rows.count
        self.notices.extend(rows.notices)
        if self.store is not None and frame is not None and rows.count:
            self.store.append(frame)

    def finish(self, header: Header, hosts: Sequence[str] = ()) -> Trace:
        if self.count and all(label.ph is None for label in self.labels):
            raise ProfkitError("this is not a trace: nothing in the JSON list is a trace event")
        if shows_too_late(self.dialect, self.labels, self.names.processes.values()):
            message = (
                "the events that name the producer are not at the start of the file, so its "
                "operators and kernels were read as plain slices"
            )
            self.notices.add("reordered", message)
        trace = _Builder(self, header).build()
        hosts = [*hosts, HeaderValues(header).get("host_name", str, "")]
        if self.store is not None:  # A writer will follow, and it loses nothing.
            trace.machine = hosts[-1]
            return trace
        return without_hosts(trace, hosts)


class _LabelTable(NamedTuple):
    phase: Ints
    kind: Ints
    role: Ints
    name: Ints
    category: Ints
    track: Ints  # This is a thread or a stream, depending on the kind.


class _Builder:
    def __init__(self, found: Collector, header: Header) -> None:
        self.found, self.header, self.values = found, header, HeaderValues(header)
        self.labels = list(found.labels)
        self.trace = Trace(warnings=found.notices)
        self.base: int = self.values.get(BASE_KEY, int, 0)
        if abs(self.base) >= MAX_TIME_NS:
            raise ProfkitError(f"{BASE_KEY} is not a time")
        self.thread_numbers = Interner[tuple[TrackId, TrackId]]()
        self.stream_numbers = Interner[tuple[TrackId, TrackId]]()
        self.thread_tracks: list[Track] = []
        self.stream_tracks: list[Track] = []
        self.stream_names: list[str] = []
        self.pair_rows: Array = np.zeros((2, 0), np.int32)

    def build(self) -> Trace:
        found, trace, dialect = self.found, self.trace, self.found.dialect
        stated = self.values.get("profkit", _Stated, _Stated())
        if stated.version > FORMAT_VERSION:
            raise ProfkitError(LATER_VERSION)
        warnings = stated_warnings(self.header)
        events, memory, counters = (
            self._timed(pile.drain()) for pile in (found.events, found.memory, found.counters)
        )
        table = self._interpret(events["label"], append(memory["label"], counters["label"]))
        self._set_ends(events, table)
        links = self._split(events, table)
        for columns in (memory, counters):
            columns["thread"] = table.track[columns.pop("label")]
            columns["name"] = columns.pop("text")
        trace.memory, trace.counters = MemoryEvents.of(**memory), CounterSamples.of(**counters)
        trace.names = list(found.texts)
        trace.details = list(
            map(
                dialect.details, read_objects(list(map(msgspec.Raw, found.details)), dict[str, Any])
            )
        )
        trace.streams = self._streams()
        dialect.describe(trace, self.values, self.labels)
        if found.store is not None:
            trace.source = self._source(found.store, table)
        options = dialect.arrange(trace, links)
        del links
        if stated.children_first is not None:
            options["children_first"] = stated.children_first
        if isinstance(trace.source, Source):
            trace.source.children_first = bool(options.get("children_first"))
        if not options.get("stored_tree"):
            trace.memory.parent[:] = -1
        build.assemble(trace, clock_zero=self.base, **options)
        trace.warnings.extend([one for one in warnings if one.code not in trace.warnings])
        return trace

    def _timed(self, columns: dict[str, Array]) -> dict[str, Array]:
        """Make times absolute, and leave out events whose time no clock could have given."""
        start = columns["start"]
        wild = (start <= -MAX_TIME_NS // 2 - self.base) | (start >= MAX_TIME_NS - self.base)
        if wild.any():
            message = "an event with no usable ts or ph was left out"
            self.trace.warnings.add("event_without_time", message, wild.sum())
            columns = {key: values[~wild] for key, values in columns.items()}
        columns["start"] += self.base
        return columns

    def _interpret(self, of_events: Ints, of_moments: Ints) -> _LabelTable:
        dialect, names, texts = self.found.dialect, self.found.names, self.found.texts
        table = _LabelTable(
            *np.full((3, len(self.labels)), _LEFT_OUT, np.int8),
            *np.zeros((3, len(self.labels)), np.int32),
        )
        for number in self._used(of_events):
            label = self.labels[number]
            phase = table.phase[number] = phase_of(label)
            if not (meaning := dialect.meaning(label, names)):
                continue
            kind = meaning.kind
            if phase >= Phase.ASYNC_BEGIN:
                kind = Kind.TIMER
            elif phase == Phase.INSTANT and kind not in DEVICE_KINDS:
                kind = Kind.MARK
            category = text_of(label.cat) if meaning.category is None else meaning.category
            table.kind[number], table.role[number] = kind, meaning.role
            table.name[number], table.category[number] = texts[meaning.name], texts[category]
            table.track[number] = (
                self._stream(label) if kind in DEVICE_KINDS else self._thread(label)
            )
        for number in self._used(of_moments):
            table.track[number] = self._thread(self.labels[number])
        return table

    def _used(self, label: Ints) -> list[int]:
        used = np.zeros(len(self.labels), bool)
        used[label] = True
        return np.flatnonzero(used).tolist()

    def _thread(self, label: Label) -> int:
        thread: Thread = self.found.dialect.thread(label, self.found.names)
        number = self.thread_numbers[thread.pid, thread.tid]
        if number == len(self.thread_tracks):
            self.trace.threads.append(thread)
            self.thread_tracks.append((label.pid, label.tid))
        return number

    def _stream(self, label: Label) -> int:
        number = self.stream_numbers[self.found.dialect.stream(label, self.found.names)]
        if number == len(self.stream_tracks):
            self.stream_tracks.append((label.pid, label.tid))
            self.stream_names.append(self.found.names.thread(label))
        return number

    def _streams(self) -> list[Stream]:
        devices = [device for device, _ in self.stream_numbers]
        numbers: dict[TrackId, int] = {
            d: d for d in devices if isinstance(d, int) and 0 <= d < 2**31
        }
        unnumbered = dict.fromkeys(device for device in devices if device not in numbers)
        numbers |= {d: n for n, d in enumerate(unnumbered, max(numbers.values(), default=-1) + 1)}
        return [
            Stream(numbers[device], stream, name)
            for (device, stream), name in zip(self.stream_numbers, self.stream_names, strict=True)
        ]

    def _set_ends(self, events: dict[str, Array], table: _LabelTable) -> None:
        start, end, phase = events["start"], events.pop("dur"), table.phase.take(events["label"])
        end[phase == Phase.INSTANT] = 0
        # A producer that has no end time writes none, or zero, or a number that has overflowed.
        is_open = (end <= times.NOT_A_TIME) | (end > _MAX_DURATION_NS)
        backwards = np.flatnonzero((end < 0) & ~is_open)
        is_open[backwards] = end[backwards] <= -np.minimum(
            start[backwards] - self.base, _MOST_BACKWARDS_NS
        )
        end += start
        end[is_open] = NO_END
        events["end"] = end
        events.setdefault("repair", np.zeros(len(start), np.int8))
        for key in events.keys() & {"repair", "details"}:  # A batch that has none left -1.
            np.maximum(events[key], 0, out=events[key])
        ids = events.pop("text", None)
        if len(rows := np.flatnonzero((phase == Phase.BEGIN) | (phase == Phase.END))):
            tracks = Interner[object]().numbers(
                (track_id(label.pid), track_id(label.tid)) for label in self.labels
            )
            self._pair(events, table, rows, tracks[events["label"][rows]], Phase.BEGIN)
        if ids is not None and len(rows := np.flatnonzero(phase >= Phase.ASYNC_BEGIN)):
            scopes = Interner[object]().numbers((label.pid, label.cat) for label in self.labels)
            series = pack(scopes[events["label"][rows]], ids[rows])
            self._pair(events, table, rows, series, Phase.ASYNC_BEGIN)

    def _pair(
        self, events: dict[str, Array], table: _LabelTable, rows: Ints, track: Ints, begin: Phase
    ) -> None:
        label, time = events["label"][rows], events["start"][rows]
        is_begin = table.phase[label] == begin
        pairs = pair(track, time, is_begin, table.name[label])
        closed = pairs.end >= 0
        events["end"][rows] = lookup(time, np.where(closed, pairs.end, pairs.outer_end), NO_END)
        events["repair"][rows[is_begin & ~closed]] = Repair.OPEN
        source_row = events["source_row"][rows]
        found = np.stack([source_row[closed], source_row[pairs.end[closed]]])
        self.pair_rows = np.hstack([self.pair_rows, found])
        table.kind[label[~is_begin]] = _LEFT_OUT
        message = "an end event has no begin and was left out"
        self.trace.warnings.add("unmatched_end", message, pairs.stray_ends)

    def _split(self, events: dict[str, Array], table: _LabelTable) -> Links:
        """Sort the events into the trace's tables, and free each column once it is copied."""
        kind = table.kind.take(events["label"])
        kinds = (HOST_KINDS, DEVICE_KINDS, (Kind.FRAME,), (Kind.TIMER,))
        chosen = [np.flatnonzero(among(kind, wanted)) for wanted in kinds]
        parts: list[dict[str, Array]] = [{} for _ in chosen]
        while events:
            key, values = events.popitem()
            for part, rows in zip(parts, chosen, strict=True):
                part[key] = values.take(rows)
        del chosen, rows, values

        def make(shape: type[AnyColumns], part: dict[str, Array], track: str) -> AnyColumns:
            label = part.pop("label").astype(np.int64)
            given = {f.name: part.pop(f.name) for f in fields(shape) if f.name in part}
            given |= {
                key: getattr(table, key).take(label) for key in ("kind", "role", "name", "category")
            }
            return shape.of(**given, **{track: table.track.take(label)})

        trace = self.trace
        trace.host = make(HostEvents, parts[0], "thread")
        trace.device = make(DeviceEvents, parts[1], "stream")
        trace.frames = make(HostEvents, parts[2], "thread")
        trace.timers = make(HostEvents, parts[3], "thread")
        return Links(parts[0], parts[1])

    def _source(self, store: "Store", table: _LabelTable) -> Source:
        trace = self.trace
        modelled = np.zeros(self.found.count, bool)
        for part in (trace.host, trace.device, trace.frames, trace.timers, trace.memory):
            modelled[part.source_row] = True
        modelled[self.pair_rows[1]] = True
        # An arrow shows only if it starts on the very track of a slice, spelled the same way.
        starts = {(label.pid, label.tid) for label in self.labels if is_launch_flow(label)}
        slices = (self.labels[number] for number in np.flatnonzero(among(table.kind, HOST_KINDS)))
        return Source(
            self.header,
            self.base,
            store,
            modelled,
            self.pair_rows[0],
            self.pair_rows[1],
            self.thread_tracks,
            self.stream_tracks,
            self.found.named,
            any((label.pid, label.tid) in starts for label in slices),
            any(label.ph == "s" and label.cat == "launch" for label in self.labels),
            self.found.dialect.exact_times,
        )
