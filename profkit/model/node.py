"""A light view for walking the event tree one event at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from profkit.model.arrays import Ints
from profkit.model.details import Details
from profkit.model.kinds import Kind, Role
from profkit.model.trace import Thread, Trace


class DeviceEvent(NamedTuple):
    name: str
    kind: str
    start_ns: int
    end_ns: int
    device: int
    stream: int | str
    details: Details

    @property
    def duration_ns(self) -> int:
        return self.end_ns - self.start_ns


class MemoryEvent(NamedTuple):
    time_ns: int
    place: str
    bytes: int
    reserved: bool
    address: int | None


class _Attached:
    """Finds the events that hang on a stretch of host rows without scanning them all."""

    def __init__(self, host_row: Ints) -> None:
        self._order = np.argsort(host_row, kind="stable")
        self._sorted = host_row[self._order].astype(np.int64)

    def between(self, first: int, stop: int) -> list[int]:
        low, high = np.searchsorted(self._sorted, [first, stop])
        return sorted(self._order[low:high].tolist())


class Walker:
    """The indexes that the nodes of one trace share."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace

    @cached_property
    def work(self) -> _Attached:
        return _Attached(self.trace.charged_to)

    @cached_property
    def launches(self) -> _Attached:
        return _Attached(self.trace.device.launch)

    @cached_property
    def allocations(self) -> _Attached:
        return _Attached(self.trace.memory.parent)

    def roots(self) -> list["Node"]:
        return [Node(self, row) for row in np.flatnonzero(self.trace.host.parent < 0).tolist()]

    def walk(self, first: int, stop: int) -> Iterator["Node"]:
        return (Node(self, row) for row in range(first, stop))

    def device_event(self, row: int) -> DeviceEvent:
        trace, events = self.trace, self.trace.device
        stream = trace.streams[events.stream[row]]
        return DeviceEvent(
            trace.names[events.name[row]],
            Kind(events.kind[row]).label,
            int(events.start[row]),
            int(events.end[row]),
            stream.device,
            stream.id,
            dict(trace.details[events.details[row]]),
        )

    def memory_event(self, row: int) -> MemoryEvent:
        events = self.trace.memory
        address = int(events.address[row])
        return MemoryEvent(
            int(events.start[row]),
            self.trace.names[events.name[row]],
            int(events.change[row]),
            bool(events.role[row] == Role.RESERVE),
            None if address == -1 else address % 2**64,
        )


@dataclass(frozen=True, slots=True, repr=False)
class Node:
    """One host event. docs/library.md describes each attribute."""

    _walker: Walker
    _row: int

    def __repr__(self) -> str:
        return f"<Node {self.kind} {self.name!r} {self.cpu_total_ns} ns>"

    @property
    def _trace(self) -> Trace:
        return self._walker.trace

    @property
    def _stop(self) -> int:
        return int(self._trace.stop[self._row])

    @property
    def name(self) -> str:
        return self._trace.names[int(self._trace.host.name[self._row])]

    @property
    def kind(self) -> str:
        return Kind(self._trace.host.kind[self._row]).label

    @property
    def thread(self) -> Thread:
        return self._trace.threads[int(self._trace.host.thread[self._row])]

    @property
    def start_ns(self) -> int:
        return int(self._trace.host.start[self._row])

    @property
    def end_ns(self) -> int:
        return int(self._trace.host.end[self._row])

    @property
    def cpu_total_ns(self) -> int:
        return self.end_ns - self.start_ns

    @property
    def cpu_self_ns(self) -> int:
        return int(self._trace.cpu_self_ns[self._row])

    @property
    def gpu_total_ns(self) -> int:
        return int(self._trace.gpu_total_ns[self._row])

    @property
    def gpu_self_ns(self) -> int:
        return int(self._trace.gpu_self_ns[self._row])

    @property
    def device_total_ns(self) -> int:
        return int(self._trace.device_total_ns[self._row])

    @property
    def device_self_ns(self) -> int:
        return int(self._trace.device_self_ns[self._row])

    @property
    def depth(self) -> int:
        return int(self._trace.host.depth[self._row])

    @property
    def parent(self) -> "Node | None":
        row = int(self._trace.host.parent[self._row])
        return None if row < 0 else Node(self._walker, row)

    def _below(self) -> Iterator["Node"]:
        row, stop = self._row + 1, self._stop
        while row < stop:
            node = Node(self._walker, row)
            yield node
            row = node._stop

    @property
    def children(self) -> list["Node"]:
        return [node for node in self._below() if node.kind != "runtime"]

    @property
    def runtime_calls(self) -> list["Node"]:
        return [node for node in self._below() if node.kind == "runtime"]

    def walk(self) -> Iterator["Node"]:
        """This node and all below it, runtime calls included, parents first."""
        return self._walker.walk(self._row, self._stop)

    @property
    def is_leaf_operator(self) -> bool:
        is_operator = self._trace.is_operator[self._row : self._stop]
        return bool(is_operator[0] and not is_operator[1:].any())

    @property
    def device_events(self) -> list[DeviceEvent]:
        index = self._walker.launches if self.kind == "runtime" else self._walker.work
        return list(map(self._walker.device_event, index.between(self._row, self._row + 1)))

    @property
    def all_device_events(self) -> list[DeviceEvent]:
        if self.kind == "runtime":
            return self.device_events
        rows = self._walker.work.between(self._row, self._stop)
        return list(map(self._walker.device_event, rows))

    @property
    def memory_events(self) -> list[MemoryEvent]:
        rows = self._walker.allocations.between(self._row, self._row + 1)
        return list(map(self._walker.memory_event, rows))

    @property
    def details(self) -> Details:
        return dict(self._trace.details[int(self._trace.host.details[self._row])])

    @property
    def input_shapes(self) -> Any:
        return self.details.get("shapes")

    @property
    def dtypes(self) -> Any:
        return self.details.get("dtypes")

    @property
    def call_stack(self) -> list[str]:
        return call_stack(self._trace, self._row)


def call_stack(trace: Trace, row: int) -> list[str]:
    """The stack recorded on a host event, else the Python frames around it, outermost first."""
    recorded = trace.details[trace.host.details[row]].get("stack")
    if isinstance(recorded, list):
        return list(map(str, recorded))
    lines, frame = [], trace.frame_of[row]
    while frame >= 0:
        lines.append(trace.names[trace.frames.name[frame]])
        frame = trace.frames.parent[frame]
    return lines[::-1]
