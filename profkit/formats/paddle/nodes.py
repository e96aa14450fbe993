"""A run of one thread's nodes to columns. Workers do this in parallel."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec
import numpy as np
from google.protobuf.message import DecodeError

from profkit.formats import schemas
from profkit.formats.keep import Keep
from profkit.formats.paddle import details
from profkit.model.arrays import INT_MAX, Array, Interner, Ints
from profkit.model.details import Details

_Thread = schemas.message("paddle_columns", "Thread")
_Outline = schemas.message("paddle_columns", "Outline")
_RuntimeNode = schemas.message("paddle_trace", "CudaRuntimeTraceEventNodeProto")
_SupplementNode = schemas.message("paddle_trace", "OperatorSupplementEventNodeProto")

_NODE_TAG, _RUNTIME_TAG, _MEMORY_TAG, _SUPPLEMENT_TAG = 0x12, 0x22, 0x2A, 0x32
_MEMORY_FIELDS = {
    "timestamp_ns": "start",
    "type": "type",
    "addr": "address",
    "increase_bytes": "change",
    "current_allocated": "allocated",
    "current_reserved": "reserved",
    "peak_allocated": "peak_allocated",
    "peak_reserved": "peak_reserved",
}


@dataclass
class Nodes:
    """`name` is into `names`, `details` into `details`, and `owner` counts from this run's first
    node, or for a device event its first call."""

    thread_id: int | None
    process_id: int
    names: list[bytes]
    details: list[bytes]
    host: dict[str, Array]
    calls: dict[str, Array]
    device: dict[str, Array]
    memory: dict[str, Array]


def parse(data: bytes, keep: Keep) -> Nodes | None:
    """None if `data` is not whole nodes with every field that Paddle requires."""
    try:
        return _Run(data, keep).nodes()
    except DecodeError:
        return None


def _columns(keys: str, rows: list[tuple[int, ...]]) -> dict[str, Array]:
    names = keys.split()
    table = np.array(rows, np.uint64).reshape(-1, len(names)).view(np.int64)
    return dict(zip(names, table.T, strict=True))


def _aligned(columns: dict[str, Array]) -> dict[str, Array]:
    if len({len(values) for values in columns.values()}) > 1:
        raise DecodeError("a field is missing")
    return columns


class _Run:
    def __init__(self, data: bytes, keep: Keep) -> None:
        self.data, self.keep = data, keep
        self.names, self.details = Interner[bytes](), Interner[bytes]()
        self.details.numbers([b"{}"])
        self.known: dict[object, int] = {}

    def nodes(self) -> Nodes:
        thread = _Thread.FromString(self.data)
        nodes, events, allocations = thread.nodes, thread.nodes.events, thread.nodes.memory.events
        host = {
            "id": np.asarray(nodes.id, np.int64),
            "parent": np.asarray(nodes.parentid, np.int64),
            "name": self.names.numbers(events.name[:]),
            "type": np.asarray(events.type, np.int32),
            "start": np.asarray(events.start_ns, np.int64),
            "end": np.asarray(events.end_ns, np.int64),
        }
        memory = {
            ours: np.asarray(getattr(allocations, theirs), np.int64)
            for theirs, ours in _MEMORY_FIELDS.items()
        }
        memory["name"] = self.names.numbers(allocations.place[:])
        calls, device, process_id = self._runtime(nodes.runtime_nodes)
        supplements = nodes.supplement_nodes if self.keep else ()
        tag = owner = np.zeros(0, np.int64)
        if len(memory["name"]) or nodes.runtime_nodes or supplements:
            tag, owner = self._owners()
        calls["owner"], memory["owner"] = owner[tag == _RUNTIME_TAG], owner[tag == _MEMORY_TAG]
        _aligned(host)["details"] = np.zeros(len(host["id"]), np.int32)
        if supplements:
            host["details"][owner[tag == _SUPPLEMENT_TAG]] = list(
                map(self._supplement, supplements)
            )
        return Nodes(
            thread.thread_id if thread.HasField("thread_id") else None,
            (events.process_id and events.process_id[-1]) or process_id,
            list(self.names),
            list(self.details),
            host,
            _aligned(calls),
            device,
            _aligned(memory),
        )

    def _owners(self) -> tuple[Array, Ints]:
        """The tag and the node of everything that hangs on a node.

        Stripped of all content and written again, each such thing is its tag and a zero length.
        So is a node with none. Any other node puts its own tag and length before its first.
        """
        outline = _Outline.FromString(self.data)
        outline.DiscardUnknownFields()
        skeleton = np.frombuffer(outline.SerializeToString(), np.uint8)
        zeros = np.flatnonzero(skeleton == 0)
        tag = skeleton[zeros - 1]
        opens_node = (tag == _NODE_TAG) | (np.diff(zeros, prepend=-1) > 2)
        return tag, np.cumsum(opens_node) - 1

    def _number(self, found: Details) -> int:
        return self.details[msgspec.json.encode(found)]

    def _described(self, event: Any, describe: Callable[[Any, bool], Details]) -> int:
        """Events that differ only in times and ids are described once."""
        key = describe, event.SerializeToString()
        if key not in self.known:
            self.known[key] = self._number(describe(event, self.keep == Keep.EVERYTHING))
        return self.known[key]

    def _supplement(self, data: bytes) -> int:
        event = _SupplementNode.FromString(data).op_supplement_event
        if self.keep < Keep.EVERYTHING:
            event.timestamp_ns = event.op_id = 0
        return self._described(event, details.of_supplement)

    def _of_work(self, event: Any) -> int:
        if self.keep < Keep.DETAILS:
            return 0
        event.start_ns = event.end_ns = event.correlation_id = 0
        if self.keep < Keep.EVERYTHING and event.HasField("kernel_info"):
            info = event.kernel_info
            info.queued = info.submitted = info.completed = 0
        return self._described(event, details.of_device_event)

    def _runtime(self, encoded: list[bytes]) -> tuple[dict[str, Array], dict[str, Array], int]:
        calls, device, process_id = [], [], 0
        of_call = cache(
            lambda callback: self._number({"callback_id": callback}) if self.keep else 0
        )

        def basics(event: Any) -> tuple[int, ...]:
            name = event.name
            number = self.names[name.encode() if isinstance(name, str) else name]
            times = min(event.start_ns, INT_MAX), min(event.end_ns, INT_MAX)
            return number, *times, event.correlation_id

        for row, node in enumerate(map(_RuntimeNode.FromString, encoded)):
            call = node.runtime_trace_event
            process_id = call.process_id
            calls.append((*basics(call), of_call(call.callback_id)))
            for below in node.device_nodes:
                event = below.device_event
                track = event.device_id, event.stream_id
                device.append(
                    (*basics(event), self._of_work(event), max(event.type, 0), *track, row)
                )
        keys = "name start end correlation details"
        return (
            _columns(keys, calls),
            _columns(f"{keys} type device stream owner", device),
            process_id,
        )
