"""Read what `nsys export --type sqlite` writes. Any table or column may be missing."""

import numpy as np

from profkit.enrich import build
from profkit.errors import ProfkitError
from profkit.formats.chrome.dialects.base import MAX_BYTES
from profkit.formats.database import Database
from profkit.formats.keep import Keep
from profkit.formats.launches import add_blocks_per_sm
from profkit.formats.nsys.batches import Extractor
from profkit.formats.nsys.session import Session, process_of
from profkit.formats.nsys.tables import DEVICE_TABLES, HOST_TABLES
from profkit.formats.records import HALF_MAX_TIME_NS, Gatherer, of_process
from profkit.model.arrays import find, lookup
from profkit.model.events import HostEvents, MemoryEvents
from profkit.model.privacy import without_hosts
from profkit.model.repair import NO_END
from profkit.model.trace import Stream, Trace

_MEMORY_TABLE = "CUDA_GPU_MEMORY_USAGE_EVENTS"
_MEMORY_COLUMNS = "start bytes memoryOperationType memKind globalPid deviceId address correlationId"
_FREE, _PINNED = 1, 1


def read(database: Database, keep: Keep) -> Trace:
    _check_tables(database.tables)
    session = Session(database)
    found = Gatherer(session.complaints())
    extractor = Extractor(database, session, keep)
    for events in database.map(extractor.extract, HOST_TABLES | DEVICE_TABLES):
        found.add(events)
    trace = found.trace(lambda track: Stream(*track[1:]))
    trace.memory = _memory_events(database, session, found, trace.host)
    trace.names = list(found.texts)
    trace.threads = [session.thread(thread) for _, thread in found.threads]
    trace.info = session.info(len({pid for pid, _, _ in found.streams} or found.processes))
    add_blocks_per_sm(trace)
    build.assemble(trace, clock_zero=_shift_to_epoch(trace, session.start_ns()))
    if keep == Keep.EVERYTHING:
        return trace
    return without_hosts(trace, [session.setting("Hostname", "TARGET_INFO_SYSTEM_ENV")])


def _check_tables(tables: set[str]) -> None:
    if not tables & {*HOST_TABLES, *DEVICE_TABLES}:
        if "StringIds" not in tables:
            raise ProfkitError(
                "this is an SQLite database, but not an Nsight Systems export or rocprofv3's rocpd"
            )
        raise ProfkitError(
            "this Nsight Systems export has no CUDA or NVTX events; "
            "record with `nsys profile --trace cuda,nvtx`"
        )


def _memory_events(
    database: Database, session: Session, found: Gatherer, host: HostEvents
) -> MemoryEvents:
    """Calls of cudaMalloc and the like, on the thread that made them."""

    def place_of(kind: int | None, pid: int, device: int) -> str:
        return "pinned" if kind == _PINNED else f"gpu:{session.device(pid, device)}"

    rows = [
        (
            start,
            -size if operation == _FREE else size,
            found.texts[place_of(kind, process_of(process or 0), device or 0)],
            -1 if address is None else address,
            -1 if call is None else call,
            found.process(process_of(process or 0)),
            process or 0,
        )
        for start, size, operation, kind, process, device, address, call in database.rows(
            _MEMORY_TABLE, _MEMORY_COLUMNS
        )
        if start is not None and abs(start) < HALF_MAX_TIME_NS and 0 < (size or 0) < MAX_BYTES
    ]
    start, change, place, address, call, process, global_id = (
        np.array(rows, np.int64).reshape(-1, 7).T.copy()
    )
    call = of_process(call, process)
    calls = np.flatnonzero(host.correlation >= 0) if len(call) else call
    thread = lookup(host.thread[calls], find(host.correlation[calls], call), -1)
    thread[thread < 0] = found.threads.numbers(
        (process_of(one), one) for one in global_id[thread < 0].tolist()
    )
    return MemoryEvents.of(start=start, change=change, name=place, address=address, thread=thread)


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
