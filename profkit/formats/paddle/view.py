"""Any trace as the thread trees that Paddle and VisualDL can load."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from profkit.formats import paddle_terms as terms
from profkit.formats import schemas
from profkit.formats.paddle import details
from profkit.formats.pool import EVENTS_IN_A_TASK
from profkit.model.arrays import CACHE_SIZE, Ints, append, runs, sort_order
from profkit.model.kinds import LEAF_KINDS, STAGES, WORK_KINDS, Kind, Role
from profkit.model.trace import Trace

_Tree = schemas.message("paddle_trace", "ThreadNodeTreeProto")
_TYPE = {name: number for number, name in enumerate(terms.TYPE_NAMES)}
_KIND_TYPES = {
    Kind.STEP: "ProfileStep",
    # This also stands for the launch types of 3.3, which Paddle cannot load.
    Kind.PHASE: "OperatorInner",
    Kind.RANGE: "PythonUserDefined",
    Kind.COMMUNICATION: "Communication",
    Kind.KERNEL: "Kernel",
    Kind.COPY: "Memcpy",
    Kind.FILL: "Memset",
}
PLACEHOLDER_STEP = "ProfileStep#0 (placeholder added by profkit)"


class NodeSpan(NamedTuple):
    """Some of one thread's nodes. Node 0 is the root."""

    thread: int
    first: int
    stop: int


class _Hung:
    """Events grouped by the host row or thread root that they hang on."""

    def __init__(self, rows: Ints, owner: Ints) -> None:
        order = np.argsort(owner, kind="stable")
        self._rows, self._owner = rows[order], owner[order].astype(np.int64)

    def on(self, owners: Ints) -> tuple[Ints, list[int]]:
        """The events on any of `owners`, and for each the position of its owner."""
        low, high = (np.searchsorted(self._owner, owners, side) for side in ("left", "right"))
        position = np.repeat(np.arange(len(owners)), high - low)
        within = np.arange(len(position)) - np.searchsorted(position, position)
        return self._rows[low[position] + within], position.tolist()


class View:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        host, device, memory = trace.host, trace.device, trace.memory
        self._shift = max(-trace.span.start, 0)  # Paddle's times are unsigned.
        self.thread_ids = _thread_ids(trace)
        ranges = np.flatnonzero(~host.is_a(*LEAF_KINDS))
        ranges = ranges[sort_order(host.thread[ranges], host.depth[ranges])]
        self._ranges = [ranges[:0]] * len(trace.threads)
        self._id = np.zeros(len(host) + 1, np.int32)
        for rows in (ranges[run] for run in runs(host.thread[ranges])):
            self._ranges[host.thread[rows[0]]] = rows
            self._id[rows] = np.arange(1, len(rows) + 1)

        def owner(parent: Ints, thread: Ints) -> Ints:
            return np.where(parent >= 0, parent, -1 - thread)

        calls = np.flatnonzero(host.is_a(Kind.RUNTIME))
        self._calls = _Hung(calls, owner(host.parent[calls], host.thread[calls]))
        self._memory = _Hung(np.arange(len(memory)), owner(memory.parent, memory.thread))
        work = np.flatnonzero(device.is_a(*WORK_KINDS) & (device.launch >= 0))
        self._work = _Hung(work, device.launch[work])
        self._supplement = lru_cache(CACHE_SIZE)(
            lambda n: details.supplement_fields(trace.details[n])
        )
        self._device_fields = lru_cache(CACHE_SIZE)(
            lambda kind, n: details.device_fields(kind, trace.details[n])
        )

    def spans(self) -> Iterator[NodeSpan]:
        for thread in sorted(range(len(self._ranges)), key=self.thread_ids.__getitem__):
            count = len(self._ranges[thread]) + 1
            for first in range(0, count, EVENTS_IN_A_TASK):
                yield NodeSpan(thread, first, min(first + EVENTS_IN_A_TASK, count))

    def encode(self, span: NodeSpan) -> bytes:
        """A thread's spans, joined in order, are its ThreadNodeTreeProto."""
        trace, thread_id = self._trace, self.thread_ids[span.thread]
        track = {"process_id": details.unsigned(trace.threads[span.thread].pid, 64)}
        track["thread_id"] = thread_id
        tree = _Tree() if span.first else _rooted(thread_id)
        rows = self._ranges[span.thread][max(span.first - 1, 0) : span.stop - 1]
        host = trace.host.take(rows)
        columns = (self._id[rows], self._id[host.parent], self._types(rows), host.details)
        for event, (number, parent, event_type, detail) in zip(
            self._timed(host), zip(*(c.tolist() for c in columns), strict=True), strict=True
        ):
            fields = event | track | {"type": event_type}
            node = tree.host_nodes.add(id=number, parentid=parent, host_trace_event=fields)
            if detail and (supplement := self._supplement(detail)):
                at = details.unsigned(trace.details[detail].get("recorded_at"), 64)
                supplement = supplement | track | {"timestamp_ns": at or event["start_ns"]}
                node.op_supplement_nodes.add(op_supplement_event=supplement)
        owners = rows if span.first else append(-1 - span.thread, rows)
        self._add_calls(tree.host_nodes, owners, track)
        self._add_memory(tree.host_nodes, owners, track)
        encoded: bytes = tree.SerializeToString()
        return encoded

    def placeholder_step(self) -> bytes:
        """A thread with one step over the whole trace. Without steps Paddle prints no tables."""
        thread_id = max(self.thread_ids, default=0) + 1
        tree = _rooted(thread_id)
        start, end = (time + self._shift for time in self._trace.span)
        event = {"name": PLACEHOLDER_STEP, "type": _TYPE["ProfileStep"], "start_ns": start}
        event |= {"end_ns": end, "process_id": 0, "thread_id": thread_id}
        tree.host_nodes.add(id=1, parentid=0, host_trace_event=event)
        encoded: bytes = tree.SerializeToString()
        return encoded

    def _timed(self, events: Any) -> list[dict[str, Any]]:
        times = ((column + self._shift).tolist() for column in (events.start, events.end))
        return [
            {"name": name, "start_ns": start, "end_ns": end}
            for name, start, end in zip(self._trace.text(events.name), *times, strict=True)
        ]

    def _types(self, rows: Ints) -> Ints:
        trace, host = self._trace, self._trace.host
        kind, role = host.kind[rows], host.role[rows]
        types = np.full(len(rows), _TYPE["UserDefined"])
        types[trace.name_matches(host.category[rows], "PythonOp".__eq__)] = _TYPE["PythonOp"]
        for wanted, name in _KIND_TYPES.items():
            types[kind == wanted] = _TYPE[name]
        for stage in STAGES:
            types[(role == stage) & (kind != Kind.OPERATOR)] = _TYPE[stage.name.title()]
        types[trace.is_operator[rows]] = _TYPE["Operator"]
        return types

    def _add_calls(self, nodes: Any, owners: Ints, track: dict[str, int]) -> None:
        trace = self._trace
        rows, positions = self._calls.on(owners)
        # An event that launches work with no runtime call gets one of no length to hold it.
        direct = np.unique(np.array(self._work.on(owners)[1], np.int64))
        events = self._timed(trace.host.take(rows))
        for event in self._timed(trace.host.take(owners[direct])):
            events.append(event | {"name": "(launch)", "end_ns": event["start_ns"]})
        rows, positions = append(rows, owners[direct]), positions + direct.tolist()
        calls = []
        for event, position, row in zip(events, positions, rows.tolist(), strict=True):
            callback = trace.details[trace.host.details[row]].get("callback_id")
            event["callback_id"] = details.unsigned(callback)
            event["correlation_id"] = details.unsigned(int(trace.host.correlation[row]))
            calls.append(nodes[position].runtime_nodes.add(runtime_trace_event=event | track))

        rows, positions = self._work.on(rows)
        work = trace.device.take(rows)
        columns = (c.tolist() for c in (work.kind, work.details, work.stream))
        for event, position, kind, detail, number in zip(
            self._timed(work), positions, *columns, strict=True
        ):
            call, stream = calls[position], trace.streams[number]
            event |= self._device_fields(kind, detail)
            call.device_nodes.add(
                device_event=dict(
                    event,
                    type=_TYPE[_KIND_TYPES[kind]],
                    device_id=stream.device,
                    stream_id=details.unsigned(stream.id, 64),
                    correlation_id=call.runtime_trace_event.correlation_id,
                )
            )

    def _add_memory(self, nodes: Any, owners: Ints, track: dict[str, int]) -> None:
        rows, positions = self._memory.on(owners)
        memory = self._trace.memory.take(rows)
        allocated, reserved = np.maximum(memory.allocated, 0), np.maximum(memory.reserved, 0)
        columns = {
            "timestamp_ns": memory.start + self._shift,
            "type": 2 * (memory.role == Role.RESERVE) + (memory.change < 0),
            "addr": np.where(memory.address == -1, 0, memory.address).astype(np.uint64),
            "increase_bytes": memory.change,
            "place": "Place(" + self._trace.text(memory.name) + ")",
            "current_allocated": allocated,
            "current_reserved": reserved,
            "peak_allocated": np.maximum(memory.peak_allocated, allocated),
            "peak_reserved": np.maximum(memory.peak_reserved, reserved),
        }
        for position, *values in zip(
            positions, *(c.tolist() for c in columns.values()), strict=True
        ):
            nodes[position].mem_nodes.add(mem_event=dict(zip(columns, values, strict=True)) | track)


def _rooted(thread_id: int) -> Any:
    tree = _Tree(thread_id=thread_id)
    root = {"name": "root node", "type": _TYPE["UserDefined"], "start_ns": 0, "end_ns": 2**64 - 1}
    tree.host_nodes.add(
        id=0, parentid=-1, host_trace_event=root | {"process_id": 0, "thread_id": 0}
    )
    return tree


def _thread_ids(trace: Trace) -> list[int]:
    """Paddle keys threads by id alone, so an id that repeats or is no number is replaced."""
    wanted = [details.unsigned(thread.tid, 63) for thread in trace.threads]
    taken, spare = {0}, max(wanted, default=0)
    for position, thread_id in enumerate(wanted):
        if thread_id in taken:
            wanted[position] = spare = spare + 1
        taken.add(thread_id)
    return wanted
