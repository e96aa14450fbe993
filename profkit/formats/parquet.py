"""Every event as one row of a Parquet table. docs/convert.md lists the columns."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import msgspec
import numpy as np

from profkit.enrich.launches import launches
from profkit.enrich.steps import steps_of
from profkit.errors import ProfkitError
from profkit.model.arrays import Array, Ints, lookup, objects
from profkit.model.events import Columns, DeviceEvents, HostEvents, MemoryEvents, Slices
from profkit.model.kinds import Kind, Repair, Role
from profkit.model.notices import Notices
from profkit.model.trace import Trace

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError:
    raise ProfkitError("Parquet needs pyarrow: install profkit with the extra [parquet]") from None

_ROW_GROUP = 2**18  # Rows are written this many at a time, which bounds the memory.
_TEXT, _INT = pa.dictionary(pa.int32(), pa.string()), pa.int64()
_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("id", "parent_id"), _INT),
        **dict.fromkeys(("kind", "role", "name", "category"), _TEXT),
        **dict.fromkeys(("start_ns", "end_ns", "duration_ns", "step", "depth"), _INT),
        **dict.fromkeys(("process", "thread", "device", "stream"), _TEXT),
        **dict.fromkeys(("cpu_self_ns", "gpu_total_ns", "device_total_ns", "correlation"), _INT),
        **dict.fromkeys(("change_bytes", "allocated_bytes", "reserved_bytes"), _INT),
        "address": pa.uint64(),
        "value": pa.float64(),
        **dict.fromkeys(("repair", "details"), _TEXT),
    }
)


def write(trace: Trace, file: BinaryIO) -> Notices:
    with pq.ParquetWriter(file, _SCHEMA, compression="zstd") as writer:
        for columns in _Rows(trace).groups():
            nulls = (pa.nulls(len(columns["id"]), field.type) for field in _SCHEMA)
            arrays = list(map(columns.get, _SCHEMA.names, nulls))
            writer.write_batch(pa.record_batch(arrays, _SCHEMA))
    return Notices()


def _text(values: Array, numbers: Ints) -> Any:
    """Empty text is null."""
    used, position = np.unique(numbers, return_inverse=True)
    indices = pa.array(position, pa.int32(), (values[used] == "")[position])
    return pa.DictionaryArray.from_arrays(indices, pa.array(values[used], pa.string()))


def _known(values: Ints) -> Any:
    return pa.array(values, _INT, values < 0)


class _Rows:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._names = objects(trace.names)
        self._details = objects(msgspec.json.encode(d).decode() if d else "" for d in trace.details)

    def groups(self) -> Iterator[dict[str, Any]]:
        trace, first_id = self._trace, 0
        tables = (trace.host, trace.device, trace.frames, trace.timers, trace.memory)
        for table in (*tables, trace.counters):
            for first in range(0, len(table), _ROW_GROUP):
                yield self._group(table, slice(first, first + _ROW_GROUP), first_id)
            first_id += len(table)

    def _group(self, table: Columns, rows: slice, first_id: int) -> dict[str, Any]:
        trace, events = self._trace, table.take(rows)
        steps = steps_of(trace)
        if table is trace.device:
            step = steps.at(launches(trace).time[rows], launches(trace).thread[rows])
        else:
            step = steps.at(events.start, vars(events)["thread"])
        columns = {
            "id": np.arange(len(events)) + first_id + rows.start,
            "name": _text(self._names, events.name),
            "start_ns": events.start,
            "step": _known(lookup(steps.number, step, -1)),
        }
        if isinstance(events, Slices):
            columns |= self._of_slices(events)
        if isinstance(events, DeviceEvents):
            return columns | {
                "parent_id": _known(events.launch),
                "device": _text(objects(f"gpu:{s.device}" for s in trace.streams), events.stream),
                "stream": _text(objects(str(s.id) for s in trace.streams), events.stream),
            }
        thread = vars(events)["thread"]
        columns["process"] = _text(objects(str(t.pid) for t in trace.threads), thread)
        columns["thread"] = _text(objects(map(str, trace.threads)), thread)
        if isinstance(events, HostEvents):
            columns["parent_id"] = _known(np.where(events.parent < 0, -1, events.parent + first_id))
            columns["depth"] = _known(events.depth)
        elif isinstance(events, MemoryEvents):
            columns |= self._of_memory(events)
        else:
            columns["kind"] = _text(objects([Kind.COUNTER.label]), np.zeros_like(thread))
            columns["value"] = trace.counters.value[rows]
        if table is trace.host:
            columns["cpu_self_ns"] = trace.cpu_self_ns[rows]
            if trace.has_device_work:
                columns["gpu_total_ns"] = trace.gpu_total_ns[rows]
                columns["device_total_ns"] = trace.device_total_ns[rows]
        return columns

    def _of_slices(self, events: Slices) -> dict[str, Any]:
        return {
            "kind": _text(objects(kind.label for kind in Kind), events.kind),
            "role": _text(_words(Role), events.role),
            "category": _text(self._names, events.category),
            "end_ns": events.end,
            "duration_ns": pa.array(events.duration, _INT, events.repair == Repair.UNTIMED),
            "correlation": _known(events.correlation),
            "repair": _text(_words(Repair), events.repair),
            "details": _text(self._details, events.details),
        }

    def _of_memory(self, events: MemoryEvents) -> dict[str, Any]:
        return {
            "kind": _text(objects([Kind.MEMORY.label]), np.zeros_like(events.role)),
            "role": _text(_words(Role), events.role),
            "parent_id": _known(events.parent),
            "change_bytes": events.change,
            "allocated_bytes": _known(events.allocated),
            "reserved_bytes": _known(events.reserved),
            "address": pa.array(events.address.astype(np.uint64), mask=events.address == -1),
        }


def _words(members: type[Role | Repair]) -> Array:
    return objects(member.name.lower() if member else "" for member in members)
