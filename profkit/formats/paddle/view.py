"""Any trace as the thread trees that Paddle and VisualDL can load."""

from functools import lru_cache
from typing import Any

import numpy as np

from profkit.formats import paddle_terms as terms
from profkit.formats import schemas
from profkit.formats.messages import add_to, inside, numbers, shared
from profkit.formats.paddle import details
from profkit.formats.pool import EVENTS_IN_A_TASK
from profkit.model.arrays import CACHE_SIZE, Array, Ints, append, inverse, objects, runs, sort_order
from profkit.model.details import Field
from profkit.model.kinds import LEAF_KINDS, STAGES, WORK_KINDS, Kind, Role
from profkit.model.trace import Trace

_Tree = schemas.message("paddle_trace", "ThreadNodeTreeProto")
_Host, _Call, _Work, _Memory, _Supplement = (
    schemas.message("paddle_trace", f"{name}EventProto")
    for name in ("HostTrace", "CudaRuntimeTrace", "DeviceTrace", "MemTrace", "OperatorSupplement")
)
_HostNode, _CallNode, _WorkNode, _MemoryNode, _SupplementNode = (
    schemas.message("paddle_trace", one.DESCRIPTOR.name.replace("Proto", "NodeProto"))
    for one in (_Host, _Call, _Work, _Memory, _Supplement)
)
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
_ROOT_EVENT = {"name": "root node", "type": _TYPE["UserDefined"], "process_id": 0, "thread_id": 0}
_ROOT = _HostNode(
    id=0, parentid=-1, host_trace_event=_ROOT_EVENT | {"start_ns": 0, "end_ns": 2**64 - 1}
).SerializeToString()


class _Hung:
    """Events grouped by the host row or thread root that they hang on."""

    def __init__(self, rows: Ints, owner: Ints, owners: int) -> None:
        owner = owner % owners  # The roots have negative numbers, which count from the end.
        self._rows = rows[np.argsort(owner, kind="stable")]
        self._count = np.bincount(owner, minlength=owners).astype(np.int32)
        self._stop = np.cumsum(self._count, dtype=np.int32)

    def on(self, owners: Ints) -> tuple[Ints, Ints]:
        """The events on any of `owners`, and for each the position of its owner."""
        count = self._count[owners]
        position = np.repeat(np.arange(len(owners)), count)
        shift = self._stop[owners] - np.cumsum(count)
        return self._rows[np.arange(len(position)) + shift[position]], position


class View:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        host, device, memory = trace.host, trace.device, trace.memory
        self._shift = max(-trace.span.start, 0)  # Paddle's times are unsigned.
        self.thread_ids = _thread_ids(trace)
        ranges = np.flatnonzero(~host.is_a(*LEAF_KINDS))
        # A node is a host row, or -1 - thread for a root. Each thread is written breadth first.
        threads = np.arange(len(trace.threads))
        nodes, thread = append(-1 - threads, ranges), append(threads, host.thread[ranges])
        place = inverse(np.argsort(np.array(self.thread_ids, np.uint64)), len(threads))
        order = sort_order(place[thread], append(np.full(len(threads), -1), host.depth[ranges]))
        self._nodes, self._thread = nodes[order].astype(np.int32), thread[order].astype(np.int32)
        is_root, position = self._nodes < 0, np.arange(len(nodes))
        number = position - np.maximum.accumulate(np.where(is_root, position, 0))
        self._id = np.zeros(len(host) + 1, np.int32)
        self._id[self._nodes[~is_root]] = number[~is_root]

        def owner(parent: Ints, thread: Ints) -> Ints:
            return np.where(parent >= 0, parent, -1 - thread)

        calls, owners = np.flatnonzero(host.is_a(Kind.RUNTIME)), len(host) + len(threads)
        self._calls = _Hung(calls, owner(host.parent[calls], host.thread[calls]), owners)
        self._memory = _Hung(np.arange(len(memory)), owner(memory.parent, memory.thread), owners)
        work = np.flatnonzero(device.is_a(*WORK_KINDS) & (device.launch >= 0))
        self._work = _Hung(work, device.launch[work], owners)
        self._supplement = lru_cache(CACHE_SIZE)(self._supplement_once)
        self._work_fields = lru_cache(CACHE_SIZE)(self._work_fields_once)
        self._host_types = self._types()

    def firsts(self) -> range:
        """Where the tasks for `encode` start."""
        return range(0, len(self._nodes), EVENTS_IN_A_TASK)

    def encode(self, first: int) -> list[tuple[int, bytes]]:
        """Parts of threads. A thread's parts, joined in order, are its ThreadNodeTreeProto."""
        rows, thread = (a[first : first + EVENTS_IN_A_TASK] for a in (self._nodes, self._thread))
        nodes, is_root = objects([_ROOT] * len(rows)), rows < 0
        nodes[~is_root] = self._host_nodes(rows[~is_root])
        self._add_calls(nodes, rows)
        self._add_memory(nodes, rows, thread)
        parts = inside(_Tree, "host_nodes", nodes)
        ids = np.array([self.thread_ids[n] for n in thread[is_root].tolist()], np.uint64)
        parts[is_root] = numbers(_Tree, thread_id=ids) + parts[is_root]
        return [(int(thread[run.start]), b"".join(parts[run].tolist())) for run in runs(thread)]

    def _track(self, thread: int) -> dict[str, int]:
        process = details.unsigned(self._trace.threads[thread].pid, 64)
        return {"process_id": process, "thread_id": self.thread_ids[thread]}

    def _host_nodes(self, rows: Ints) -> Array:
        trace, host = self._trace, self._trace.host

        def described(name: int, event_type: int, thread: int) -> bytes:
            return _encoded(_Host, name=trace.names[name], type=event_type, **self._track(thread))

        events = shared(described, host.name[rows], self._host_types[rows], host.thread[rows])
        events += self._times(_Host, host.start[rows], host.end[rows])
        nodes = numbers(_HostNode, id=self._id[rows], parentid=self._id[host.parent[rows]])
        nodes += inside(_HostNode, "host_trace_event", events)

        supplements = shared(self._supplement, host.details[rows])
        if len(told := np.flatnonzero(supplements)):
            at = self._stated(host.details[rows[told]], "recorded_at", 64)
            at = np.where(at, at, (host.start[rows[told]] + self._shift).astype(np.uint64))
            events = supplements[told] + shared(
                lambda n: _encoded(_Supplement, **self._track(n)), host.thread[rows[told]]
            )
            events += numbers(_Supplement, timestamp_ns=at)
            events = inside(_SupplementNode, "op_supplement_event", events)
            nodes[told] += inside(_HostNode, "op_supplement_nodes", events)
        return nodes

    def _supplement_once(self, detail: int) -> bytes:
        return _encoded(_Supplement, **details.supplement_fields(self._trace.details[detail]) or {})

    def _stated(self, detail: Ints, key: Field, bits: int) -> Array:
        known = self._trace.details
        return shared(lambda n: details.unsigned(known[n].get(key), bits), detail).astype(np.uint64)

    def placeholder_step(self) -> bytes:
        """A thread with one step over the whole trace. Without steps Paddle prints no tables."""
        thread_id = max(self.thread_ids, default=0) + 1
        tree = _Tree(thread_id=thread_id, host_nodes=[_HostNode.FromString(_ROOT)])
        start, end = (time + self._shift for time in self._trace.span)
        event = {"name": PLACEHOLDER_STEP, "type": _TYPE["ProfileStep"], "start_ns": start}
        event |= {"end_ns": end, "process_id": 0, "thread_id": thread_id}
        tree.host_nodes.add(id=1, parentid=0, host_trace_event=event)
        encoded: bytes = tree.SerializeToString()
        return encoded

    def _times(self, message: Any, start: Ints, end: Ints, **more: Ints) -> Array:
        return numbers(message, start_ns=start + self._shift, end_ns=end + self._shift, **more)

    def _types(self) -> Ints:
        trace, host = self._trace, self._trace.host
        kind, role = host.kind, host.role
        types = np.full(len(host), _TYPE["UserDefined"], np.int8)
        types[trace.name_matches(host.category, "PythonOp".__eq__)] = _TYPE["PythonOp"]
        for wanted, name in _KIND_TYPES.items():
            types[kind == wanted] = _TYPE[name]
        for stage in STAGES:
            types[(role == stage) & (kind != Kind.OPERATOR)] = _TYPE[stage.name.title()]
        types[trace.is_operator] = _TYPE["Operator"]
        return types

    def _add_calls(self, nodes: Array, owners: Ints) -> None:
        trace, host = self._trace, self._trace.host
        rows, positions = self._calls.on(owners)
        # An event that launches work with no runtime call gets one of no length to hold it.
        direct = np.flatnonzero(np.bincount(self._work.on(owners)[1]))
        is_call = np.arange(len(rows) + len(direct)) < len(rows)
        rows, positions = append(rows, owners[direct]), append(positions, direct)
        if not len(rows):
            return

        def described(name: int, thread: int) -> bytes:
            return _encoded(
                _Call, name=trace.names[name] if name >= 0 else "(launch)", **self._track(thread)
            )

        ids = host.correlation[rows]
        ids = np.where((ids >= 0) & (ids < 2**32), ids, 0)
        callback = self._stated(host.details[rows], "callback_id", 32)
        start, end = host.start[rows], np.where(is_call, host.end[rows], host.start[rows])
        events = shared(described, np.where(is_call, host.name[rows], -1), host.thread[rows])
        events += self._times(_Call, start, end, correlation_id=ids, callback_id=callback)
        calls = inside(_CallNode, "runtime_trace_event", events)

        rows, call = self._work.on(rows)
        work = trace.device.take(rows)
        events = shared(self._work_fields, work.name, work.kind, work.details, work.stream)
        events += self._times(_Work, work.start, work.end, correlation_id=ids[call])
        events = inside(_WorkNode, "device_event", events)
        add_to(calls, call, inside(_CallNode, "device_nodes", events))
        order = np.argsort(positions, kind="stable")
        add_to(nodes, positions[order], inside(_HostNode, "runtime_nodes", calls[order]))

    def _work_fields_once(self, name: int, kind: int, detail: int, number: int) -> bytes:
        trace, stream = self._trace, self._trace.streams[number]
        return _encoded(
            _Work,
            name=trace.names[name],
            type=_TYPE[_KIND_TYPES[Kind(kind)]],
            device_id=stream.device,
            stream_id=details.unsigned(stream.id, 64),
            **details.device_fields(kind, trace.details[detail]),
        )

    def _add_memory(self, nodes: Array, owners: Ints, threads: Ints) -> None:
        rows, positions = self._memory.on(owners)
        if not len(rows):
            return
        memory, names = self._trace.memory.take(rows), self._trace.names
        allocated, reserved = np.maximum(memory.allocated, 0), np.maximum(memory.reserved, 0)

        def described(place: int, thread: int) -> bytes:
            return _encoded(_Memory, place=f"Place({names[place]})", **self._track(thread))

        events = shared(described, memory.name, threads[positions])
        events += numbers(
            _Memory,
            timestamp_ns=memory.start + self._shift,
            type=2 * (memory.role == Role.RESERVE) + (memory.change < 0),
            addr=np.where(memory.address == -1, 0, memory.address),
            increase_bytes=memory.change,
            current_allocated=allocated,
            current_reserved=reserved,
            peak_allocated=np.maximum(memory.peak_allocated, allocated),
            peak_reserved=np.maximum(memory.peak_reserved, reserved),
        )
        events = inside(_MemoryNode, "mem_event", events)
        add_to(nodes, positions, inside(_HostNode, "mem_nodes", events))


def _encoded(message: Any, /, **fields: Any) -> bytes:
    encoded: bytes = message(**fields).SerializeToString()
    return encoded


def _thread_ids(trace: Trace) -> list[int]:
    """Paddle keys threads by id alone, so an id that repeats or is no number is replaced."""
    wanted = [details.unsigned(thread.tid, 63) for thread in trace.threads]
    taken, spare = {0}, max(wanted, default=0)
    for position, thread_id in enumerate(wanted):
        if thread_id in taken:
            wanted[position] = spare = spare + 1
        taken.add(thread_id)
    return wanted
