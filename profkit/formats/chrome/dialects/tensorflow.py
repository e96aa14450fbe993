"""TensorFlow 1's timeline, and the vocabulary that TensorFlow 2 kept."""

import re
from typing import Any

import msgspec
import numpy as np

from profkit.formats.chrome.batch import Batch, Label, text_of, track_id
from profkit.formats.chrome.dialects.base import (
    Dialect,
    HeaderValues,
    Links,
    Meaning,
    MemoryValues,
    TrackId,
    TrackNames,
    byte_count,
    process_names,
    relabel,
    renamed,
    text_keys,
    text_number,
)
from profkit.model.arrays import Array, Ints, last_not_after, runs, sort_order
from profkit.model.details import Details
from profkit.model.events import HostEvents
from profkit.model.kinds import Kind, Role
from profkit.model.trace import Thread, Trace

_TYPE_ROLES = {
    Role.COLLECTIVE: re.compile(r"_?(?:Collective|Nccl|Horovod)\w+"),
    Role.DATALOADER: re.compile(r"(?:MultiDevice)?IteratorGetNext\w*|QueueDequeue\w*"),
}
_UPDATE = re.compile(r"(?:Resource)?(?:Sparse)?Apply[A-Z]\w*")
_GRADIENT = re.compile(r"(?:^|/)(?:gradients(?:_\d+)?|gradient_tape)/")
_GPU_ALLOCATOR = re.compile(r"GPU_(\d+)_bfc|gpu_async_(\d+)")
_DEVICE_ROW = re.compile(r"(?i)(?P<gpu>.*gpu:(?P<number>\d{1,6}))/(?P<row>.+) Compute")
_STREAM = re.compile(r"stream:(\d{1,18})")
_FIRST_NODE = "_SOURCE"


def operator_role(op_type: str) -> Role:
    return next(
        (role for role, known in _TYPE_ROLES.items() if known.fullmatch(op_type)), Role.NONE
    )


def _stage(op_type: str, node: str) -> Role:
    if _UPDATE.fullmatch(op_type):
        return Role.OPTIMIZATION
    return Role.BACKWARD if _GRADIENT.search(node) else Role.NONE


def place(allocator: str) -> str:
    """Other allocators keep their names: each has a running total of its own."""
    if gpu := _GPU_ALLOCATOR.fullmatch(allocator):
        return f"gpu:{gpu[1] or gpu[2]}"
    return "pinned" if allocator.endswith("_host_bfc") else allocator or "unknown"


class _Args(msgspec.Struct, gc=False):
    name: str = ""


class Timeline(Dialect):
    detail_keys = ("name", "kernel")

    @staticmethod
    def wrote(first: Batch) -> bool:
        names = process_names(first)
        return "Allocators" in names and any(name.endswith(" Compute") for name in names)

    def links(self, batch: Batch, rows: Ints) -> dict[str, Array]:
        nodes = [args.name for args in batch.read_args(rows, _Args)]
        relabel(batch, rows, nodes, lambda label, node: label._replace(cat=node))
        return {"node": text_keys(nodes)}

    def is_memory(self, label: Label) -> bool:
        return label.ph == "C" and label.cat == "Memory"

    def memory_event(self, label: Label, args: dict[str, Any]) -> MemoryValues:
        allocator = text_of(label.name)
        return MemoryValues(place(allocator), 0, allocated=byte_count(args.get(allocator), 0))

    def meaning(self, label: Label, names: TrackNames) -> Meaning | None:
        op_type, node, process = text_of(label.name), text_of(label.cat), names.process(label)
        # An event that TensorFlow could not parse has only its node's name.
        name = node if op_type == "unknown" and node else op_type
        if row := _DEVICE_ROW.fullmatch(process):
            if not _STREAM.match(row["row"]) and _has_streams(row["gpu"], names):
                return None  # stream:all and memcpy repeat the single streams
            return Meaning(_device_kind(name, row["row"]), name, category="Op")
        if process.startswith("/host:"):
            return Meaning(Kind.INTERNAL, name, category="Op")
        return Meaning(Kind.OPERATOR, name, operator_role(op_type) or _stage(op_type, node), "Op")

    def thread(self, label: Label, names: TrackNames) -> Thread:
        device = names.process(label).removesuffix(" Compute")
        name = f"{device.rpartition('/')[2].removeprefix('device:')} lane {label.tid}"
        return Thread(track_id(label.pid), track_id(label.tid), name, device)

    def stream(self, label: Label, names: TrackNames) -> tuple[TrackId, TrackId]:
        row = _DEVICE_ROW.fullmatch(names.process(label))
        assert row  # or `meaning` would not have called it device work
        stream = _STREAM.match(row["row"])
        # A cluster's timeline has a gpu:0 for each task.
        device = row["gpu"] if "/task:" in row["gpu"] else int(row["number"])
        return device, int(stream[1]) if stream else row["row"]

    def details(self, args: dict[str, Any]) -> Details:
        return renamed(args, {"name": "node", "kernel": "kernel"})

    def describe(self, trace: Trace, header: HeaderValues, labels: list[Label]) -> None:
        trace.info.producer = "TensorFlow"

    def arrange(self, trace: Trace, links: Links) -> dict[str, Any]:
        host, device, node = trace.host, trace.device, links.host["node"]
        launch = last_not_after(node, host.start, links.device["node"], device.start)
        device.launch = np.where(links.device["node"] >= 0, launch, -1).astype(np.int32)
        _add_runs(trace, node == text_keys([_FIRST_NODE]))
        _find_memory_changes(trace)
        return {"children_first": True}


def _has_streams(gpu: str, names: TrackNames) -> bool:
    return any(
        name.startswith(gpu) and _STREAM.match(name, len(gpu) + 1)
        for name in names.processes.values()
    )


def _device_kind(name: str, row: str) -> Kind:
    if row == "sync":
        return Kind.WAIT
    if "memset" in name.lower():
        return Kind.FILL
    return Kind.COPY if "memcpy" in f"{name} {row}".lower() else Kind.KERNEL


def _add_runs(trace: Trace, is_first: Array) -> None:
    """A step for each Session.run. A file has one, unless someone has merged several."""
    host = trace.host
    order = np.flatnonzero(host.is_a(Kind.OPERATOR))
    order = order[np.argsort(host.start[order], kind="stable")]
    if not len(order):
        return
    ended = np.maximum.accumulate(host.end[order])
    firsts, begun = [0], set[TrackId]()
    for position in np.flatnonzero(is_first[order]).tolist():
        # Each device starts each run with this node. So does a function, but inside its caller.
        row = order[position]
        device = trace.threads[host.thread[row]].pid
        if device in begun and ended[position - 1] <= host.start[row]:
            firsts.append(position)
            begun.clear()
        begun.add(device)
    steps = HostEvents.of(
        start=host.start[order[firsts]],
        end=np.maximum.reduceat(host.end[order], firsts),
        thread=_align_lanes(host, np.split(order, firsts[1:])),
        kind=Kind.STEP,
        name=text_number(trace, "Session.run"),
    )
    trace.host = HostEvents.join([host, steps])


def _align_lanes(host: HostEvents, by_run: list[Ints]) -> int:
    """Merged runs can number their devices differently. Give all the first one's busiest lane."""
    busiest = [int(np.argmax(np.bincount(host.thread[rows]))) for rows in by_run]
    for rows, own in zip(by_run, busiest, strict=True):
        lane = host.thread[rows]
        host.thread[rows[lane == own]], host.thread[rows[lane == busiest[0]]] = busiest[0], own
    return busiest[0]


def _find_memory_changes(trace: Trace) -> None:
    """The file has only each allocator's running total."""
    memory = trace.memory
    order = sort_order(memory.name, memory.start)
    for rows in (order[run] for run in runs(memory.name[order])):
        memory.change[rows] = np.diff(memory.allocated[rows], prepend=0)
    trace.memory = memory.take(memory.change != 0)
