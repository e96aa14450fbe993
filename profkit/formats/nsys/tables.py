"""What the rows of each event table mean. Rows that differ only in their times are read once."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from profkit.formats.chrome.dialects import nvtx
from profkit.formats.chrome.dialects.base import Meaning, byte_count
from profkit.formats.nsys.session import Session, process_of
from profkit.model.details import Details, Field
from profkit.model.kinds import Kind, Role

Record = dict[str, Any]
"""A row's columns that are not NULL. A function that uses a column removes it."""

_MARKS, _NESTED_RANGES, _FREE_RANGES = (34, 65), (35, 59, 66, 70), (37, 60, 68, 71)
_DIRECTIONS = {1: "HtoD", 2: "DtoH", 3: "HtoA", 4: "AtoH", 5: "AtoA", 6: "AtoD", 7: "DtoA"}
_DIRECTIONS |= {8: "DtoD", 9: "HtoH", 10: "PtoP"}
_DIRECTIONS |= {11: "HtoD", 12: "DtoH", 13: "DtoD"}  # These are copies of unified memory.
_MEMORY_KINDS = dict(
    enumerate(
        ("Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static")
    )
)
_WAITS = dict(enumerate(("Event Sync", "Stream Wait Event", "Stream Sync", "Context Sync"), 1))


class Event(NamedTuple):
    meaning: Meaning
    details: Details
    may_cross: bool = False


class Table(NamedTuple):
    read: Callable[[Record, Session], Event | None]
    columns: str  # These integer columns say what an event is.
    detail_columns: str = ""


def _call(row: Record, session: Session) -> Event:
    name = re.sub(r"_v\d{4,5}$", "", session.string(row.pop("nameId", None)))
    return Event(Meaning(Kind.RUNTIME, name, category="CUDA API"), {})


def _library_call(row: Record, session: Session) -> Event:
    name = session.string(row.pop("nameId", None))
    return Event(Meaning(Kind.INTERNAL, name, category="CUDA library"), {})


def _mpi_call(row: Record, session: Session) -> Event:
    name = session.string(row.pop("textId", None))
    return Event(Meaning(Kind.COMMUNICATION, name, Role.COLLECTIVE, "MPI"), {})


def _nvtx(row: Record, session: Session) -> Event | None:
    event_type, thread = row.pop("eventType", _NESTED_RANGES[0]), row.get("globalTid", 0)
    domain_id = row.pop("domainId", 0)
    domain = session.domains.get((process_of(thread), domain_id), "")
    meaning, details = nvtx.meaning(row.pop("text", ""), domain)
    if event_type in _MARKS:
        meaning = meaning._replace(kind=Kind.MARK, role=Role.NONE)
    elif event_type not in (*_NESTED_RANGES, *_FREE_RANGES):
        return None
    elif row.pop("endGlobalTid", thread) != thread:
        meaning = meaning._replace(kind=Kind.TIMER)
    return Event(meaning, details, event_type in _FREE_RANGES or domain_id != 0)


_COLUMNS: dict[Field, str] = {
    "registers": "registersPerThread",
    "context": "contextId",
    "value": "value",
}


def _taken(row: Record, *fields: Field) -> Details:
    return {field: row.pop(_COLUMNS[field]) for field in fields if _COLUMNS[field] in row}


def _kernel(row: Record, session: Session) -> Event:
    name = session.string(row.pop("demangledName", row.pop("shortName", None)))
    details = _taken(row, "registers", "context")
    for part in ("grid", "block"):
        if f"{part}X" in row:
            details[part] = [row.pop(f"{part}{axis}", 1) for axis in "XYZ"]
    if "staticSharedMemory" in row:
        static = details["static_shared_memory"] = row.pop("staticSharedMemory")
        details["shared_memory"] = static + row.pop("dynamicSharedMemory", 0)
    return Event(Meaning(Kind.KERNEL, name), details)


def _graph(row: Record, session: Session) -> Event:
    """By default a graph's run is traced as one event, without its kernels."""
    name = f"CUDA graph {row.pop('graphId', '')}".strip()
    return Event(Meaning(Kind.KERNEL, name), _taken(row, "context"))


def _memory_kind(row: Record, column: str) -> str:
    return _MEMORY_KINDS.get(row.pop(column, -1), "Unknown")


def _size(row: Record) -> Details:
    size = byte_count(row.pop("bytes", None))
    return {"bytes": size} if size >= 0 else {}


def _copy(row: Record, session: Session) -> Event:
    """Named as PyTorch names it, which also gives the direction."""
    source, target = _memory_kind(row, "srcKind"), _memory_kind(row, "dstKind")
    name = f"Memcpy {_DIRECTIONS.get(row.pop('copyKind', 0), 'Unknown')} ({source} -> {target})"
    details = _size(row) | _taken(row, "context")
    return Event(Meaning(Kind.COPY, name), details | {"src_kind": source, "dst_kind": target})


def _fill(row: Record, session: Session) -> Event:
    name = f"Memset ({_memory_kind(row, 'memKind')})"
    return Event(Meaning(Kind.FILL, name), _size(row) | _taken(row, "value", "context"))


def _wait(row: Record, session: Session) -> Event:
    name = _WAITS.get(row.pop("syncType", 0), "Unknown Sync")
    return Event(Meaning(Kind.WAIT, name), _taken(row, "context"))


_LAUNCH = "registersPerThread staticSharedMemory dynamicSharedMemory contextId"
HOST_TABLES = {
    "NVTX_EVENTS": Table(_nvtx, "eventType domainId endGlobalTid"),
    "CUBLAS_EVENTS": Table(_library_call, "nameId"),
    "CUDNN_EVENTS": Table(_library_call, "nameId"),
    "MPI_COLLECTIVES_EVENTS": Table(_mpi_call, "textId"),
    "MPI_P2P_EVENTS": Table(_mpi_call, "textId"),
    "CUPTI_ACTIVITY_KIND_RUNTIME": Table(_call, "nameId"),
}
DEVICE_TABLES = {
    "CUPTI_ACTIVITY_KIND_KERNEL": Table(
        _kernel, "demangledName shortName", f"gridX gridY gridZ blockX blockY blockZ {_LAUNCH}"
    ),
    "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": Table(_graph, "graphId", "contextId"),
    "CUPTI_ACTIVITY_KIND_MEMCPY": Table(_copy, "copyKind srcKind dstKind", "bytes contextId"),
    "CUPTI_ACTIVITY_KIND_MEMSET": Table(_fill, "memKind", "bytes value contextId"),
    "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION": Table(_wait, "syncType", "contextId"),
}
