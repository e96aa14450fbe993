"""Read what `nsys export --type sqlite` writes. Any table or column may be missing."""

from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np

from profkit.enrich import build
from profkit.errors import ProfkitError
from profkit.formats.chrome.dialects.base import MAX_BYTES, Meaning
from profkit.formats.inputs import Input, Progress
from profkit.formats.keep import Keep
from profkit.formats.launches import add_blocks_per_sm
from profkit.formats.nsys import nvtx
from profkit.formats.nsys.batches import NO_TIME, Events, Extractor, Track
from profkit.formats.nsys.database import Database, opened
from profkit.formats.nsys.session import HALF_MAX_TIME_NS, Session, process_of
from profkit.formats.nsys.tables import DEVICE_TABLES, HOST_TABLES
from profkit.formats.piles import Pile
from profkit.formats.pool import ordered_map
from profkit.model import intervals
from profkit.model.arrays import Array, Interner, Ints, find, lookup
from profkit.model.events import DeviceEvents, HostEvents, MemoryEvents
from profkit.model.kinds import LEAF_KINDS, Kind
from profkit.model.privacy import without_hosts
from profkit.model.repair import NO_END
from profkit.model.trace import Stream, Trace

_MEMORY_TABLE = "CUDA_GPU_MEMORY_USAGE_EVENTS"
_MEMORY_COLUMNS = "start bytes memoryOperationType memKind globalPid deviceId address correlationId"
_FREE, _PINNED = 1, 1
_OTHER_TOOLS = {
    "StringTable": "an nvprof file; record with `nsys profile`, and export that as SQLite",
    "rocpd_": "a ROCm profiler database; record with PyTorch's or JAX's own profiler instead",
}


def read(source: Input, keep: Keep) -> Trace:
    with opened(source) as database:
        _check_producer(database.tables)
        reader = _Reader(database)
        reader.read_events(keep, source.progress)
        trace = reader.finish()
        return trace if keep == Keep.EVERYTHING else without_hosts(trace, [reader.host_name()])


def _check_producer(tables: set[str]) -> None:
    for prefix, description in _OTHER_TOOLS.items():
        if any(table.startswith(prefix) for table in tables):
            raise ProfkitError(f"this is {description}")
    if not tables & {*HOST_TABLES, *DEVICE_TABLES}:
        if "StringIds" not in tables:
            raise ProfkitError("this is an SQLite database, but not an Nsight Systems export")
        raise ProfkitError(
            "this Nsight Systems export has no CUDA or NVTX events; "
            "record with `nsys profile --trace cuda,nvtx`"
        )


class _Reader:
    def __init__(self, database: Database) -> None:
        self._database, self._session = database, Session(database)
        self._host, self._device = Pile(), Pile()
        self._threads, self._streams = Interner[Track](), Interner[Track]()
        self._meanings, self._details = Interner[Meaning](), Interner[bytes]()
        self._texts, self._processes = Interner[str](), Interner[int]()
        self._details.numbers([b"{}"])
        self._texts.numbers([""])
        self._trace = Trace(warnings=self._session.complaints())

    def read_events(self, keep: Keep, progress: Progress | None) -> None:
        extractor, size = Extractor(self._database, self._session, keep), self._database.size
        batches = [
            b for table in HOST_TABLES | DEVICE_TABLES for b in self._database.batches(table)
        ]
        with closing(ordered_map(extractor.extract, batches)) as results:
            for done, (batch, events) in enumerate(results, 1):
                self._add(events, on_host=batch.table in HOST_TABLES)
                if progress:
                    progress(size * done // len(batches))

    def _add(self, events: Events, on_host: bool) -> None:
        columns = events.columns
        timed = (columns["start"] > -HALF_MAX_TIME_NS) & (columns["start"] < HALF_MAX_TIME_NS)
        message = "an event with no usable start was left out"
        self._trace.warnings.add("event_without_time", message, (~timed).sum())
        columns = {key: values[timed] for key, values in columns.items()}
        pids = [process_of(track[0]) if on_host else track[0] for track in events.tracks]
        process = np.array([self._process(pid) for pid in pids], np.int64)[columns["track"]]
        columns["correlation"] = _of_process(columns["correlation"], process)
        for key, numbers in (
            ("meaning", self._meanings.numbers(events.meanings)),
            ("details", self._details.numbers(events.details)),
            ("track", (self._threads if on_host else self._streams).numbers(events.tracks)),
        ):
            columns[key] = numbers[columns[key]]
        columns["may_cross"] = columns["may_cross"].astype(np.int8)
        (self._host if on_host else self._device).add(columns)

    def _process(self, pid: int) -> int:
        """An event that names no process belongs to the first one."""
        return self._processes[pid] if pid else 0

    def host_name(self) -> str:
        return self._session.setting("Hostname", "TARGET_INFO_SYSTEM_ENV")

    def finish(self) -> Trace:
        trace, host, device = self._trace, self._host.drain(), self._device.drain()
        if host:
            may_cross = host.pop("may_cross") > 0
            trace.host = HostEvents.of(thread=host.pop("track"), **self._explained(host))
            _split_off_timers(trace, may_cross)
        if device:
            del device["may_cross"]
            trace.device = DeviceEvents.of(stream=device.pop("track"), **self._explained(device))
        del host, device
        trace.memory = self._memory_events()
        trace.names, trace.details = (
            list(self._texts),
            list(map(msgspec.json.decode, self._details)),
        )
        trace.threads = [self._session.thread(thread) for (thread,) in self._threads]
        trace.streams = _named(list(self._streams))
        trace.info = self._session.info(
            len({pid for pid, _, _ in self._streams} or self._processes)
        )
        add_blocks_per_sm(trace)
        _warn_of_journal(trace, self._database.path)
        return build.assemble(trace, clock_zero=_shift_to_epoch(trace, self._session.start_ns()))

    def _explained(self, columns: dict[str, Array]) -> dict[str, Array]:
        number, texts = columns.pop("meaning"), self._texts
        table = np.array(
            [(m.kind, m.role, texts[m.name], texts[m.category or ""]) for m in self._meanings],
            np.int32,
        ).reshape(-1, 4)
        for key, values in zip(("kind", "role", "name", "category"), table.T, strict=True):
            columns[key] = values.astype(np.int8 if key in ("kind", "role") else np.int32)[number]
        end, is_mark = columns["end"], columns["kind"] == Kind.MARK
        end[(end == NO_TIME) | (np.abs(end) >= HALF_MAX_TIME_NS)] = NO_END
        end[is_mark] = columns["start"][is_mark]
        return columns

    def _memory_events(self) -> MemoryEvents:
        """Calls of cudaMalloc and the like, on the thread that made them."""
        rows = self._database.rows(_MEMORY_TABLE, _MEMORY_COLUMNS)
        found = [
            (
                start,
                -size if operation == _FREE else size,
                self._texts[self._place(kind, process_of(process or 0), device or 0)],
                -1 if address is None else address,
                -1 if call is None else call,
                self._process(process_of(process or 0)),
                process or 0,
            )
            for start, size, operation, kind, process, device, address, call in rows
            if start is not None and abs(start) < HALF_MAX_TIME_NS and 0 < (size or 0) < MAX_BYTES
        ]
        start, change, place, address, call, process, global_id = (
            np.array(found, np.int64).reshape(-1, 7).T.copy()
        )
        host, call = self._trace.host, _of_process(call, process)
        calls = np.flatnonzero(host.correlation >= 0) if len(call) else call
        thread = lookup(host.thread[calls], find(host.correlation[calls], call), -1)
        thread[thread < 0] = self._threads.numbers((n,) for n in global_id[thread < 0].tolist())
        return MemoryEvents.of(
            start=start, change=change, name=place, address=address, thread=thread
        )

    def _place(self, kind: int | None, pid: int, device: int) -> str:
        return "pinned" if kind == _PINNED else f"gpu:{self._session.device(pid, device)}"


def _of_process(correlation: Ints, process: Ints) -> Ints:
    """Each process counts its 32-bit ids from the start."""
    return np.where(correlation >= 0, correlation % 2**32 + (process << 32), -1)


def _split_off_timers(trace: Trace, may_cross: Array) -> None:
    """Move the ranges that do not nest to the timers.

    NVTX allows start/end ranges, and ranges of different domains, to overlap.
    """
    host = trace.host
    is_timer = host.is_a(Kind.TIMER)
    if may_cross.any():
        loose = intervals.of(host.start, np.minimum(host.end, HALF_MAX_TIME_NS)).take(may_cross)
        near = intervals.covered(loose, host.start, host.end) > 0
        rows = np.flatnonzero(near & ~host.is_a(Kind.TIMER, *LEAF_KINDS))
        rows = rows[nvtx.crossing(host.take(rows)) & may_cross[rows]]
        is_timer[rows] = host.kind[rows] != Kind.STEP
    if is_timer.any():
        host.kind[is_timer] = Kind.TIMER
        trace.timers = host.take(is_timer)
        host.reorder(np.flatnonzero(~is_timer))


def _named(streams: list[Track]) -> list[Stream]:
    """Two processes on one GPU number their streams alike."""
    first = {(device, stream): pid for pid, device, stream in reversed(streams)}
    return [
        Stream(device, stream if first[device, stream] == pid else f"{stream} of process {pid}")
        for pid, device, stream in streams
    ]


def _shift_to_epoch(trace: Trace, start_ns: int) -> int:
    """Times count from the start of the session, unless the export was told otherwise."""
    slices = (trace.host, trace.device, trace.timers)
    if any(table.start.max(initial=0) > start_ns // 2 for table in (*slices, trace.memory)):
        return 0
    trace.memory.start += start_ns
    for table in slices:
        table.start += start_ns
        table.end[table.end != NO_END] += start_ns
    return start_ns


def _warn_of_journal(trace: Trace, path: Path) -> None:
    log = path.with_name(f"{path.name}-wal")
    if log.is_file() and log.stat().st_size:
        message = "a program has not yet saved its changes to the database, so they were not read"
        trace.warnings.add("unsaved_changes", message)
