"""ONNX Runtime's profiler: nodes by operator type, and a step for each run."""

import re
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from profkit.formats.chrome.batch import Batch, Label, integer, integers, text_of
from profkit.formats.chrome.dialects import origins
from profkit.formats.chrome.dialects.base import (
    MAX_BYTES,
    Dialect,
    HeaderValues,
    Links,
    Meaning,
    TrackId,
    TrackNames,
    byte_count,
    relabel,
    renamed,
    text_keys,
    text_number,
)
from profkit.model.arrays import CACHE_SIZE, Array, Ints, append, last_not_after, runs, sort_order
from profkit.model.details import Details, Field
from profkit.model.events import MemoryEvents
from profkit.model.kinds import Kind, Role
from profkit.model.trace import Trace

_MAX_EVENTS = 1_000_000
_OWN_NAME = re.compile(
    r"model_(?:run|loading_\w+)|session_initialization|.*_(?:kernel_time|fence_before)", re.DOTALL
)
_FENCE = re.compile(r".*_(fence_(?:before|after))", re.DOTALL)
_COLLECTIVE = re.compile(r"(?:Nccl)?All(?:Reduce|Gather|ToAll)|NcclReduceScatter")
_ON_GPU = ("CUDA", "ROCM", "Tensorrt", "NvTensorRT", "MIGraphX", "Dml", "WebGpu")
_DETAILS: dict[str, Field] = {"provider": "provider", "node_index": "node_index"}
_EXTENTS: dict[Field, list[str]] = {
    "grid": ["grid_x", "grid_y", "grid_z"],
    "block": ["block_x", "block_y", "block_z"],
}
_TENSORS: dict[str, tuple[Field, Field]] = {
    "input_type_shape": ("dtypes", "shapes"),
    "output_type_shape": ("output_dtypes", "output_shapes"),
}
_SEPARATOR = "\0"


class _Args(msgspec.Struct, gc=False):
    op_name: str = ""
    parent_name: str = ""
    stream: str | int = ""
    provider: str = ""
    mem_bytes_in_use: Any = -1
    mem_in_use_delta: Any = 0
    mem_in_use_peak: Any = -1
    mem_arena_held: Any = -1


@lru_cache(CACHE_SIZE)
def _with_fact(label: Label, fact: str | int) -> Label:
    return label._replace(cat=f"{text_of(label.cat)}{_SEPARATOR}{fact}")


class OnnxRuntime(Dialect):
    """A label's `cat` gains a fact: a node's operator type, or a kernel's stream."""

    detail_keys = (*_DETAILS, *_EXTENTS["grid"], *_EXTENTS["block"], *_TENSORS, "size")
    slice_args = _Args

    @staticmethod
    def wrote(first: Batch) -> bool:
        return any(
            label.cat in ("Session", "Node") and _OWN_NAME.fullmatch(text_of(label.name))
            for label in first.labels
        )

    def links(self, batch: Batch, rows: Ints) -> dict[str, Array]:
        args, label = batch.read_args(rows, _Args), batch.label[rows]
        is_kernel = np.array([one.cat == "Kernel" for one in batch.labels], bool)[label]
        own_name = text_keys(text_of(one.name) for one in batch.labels)[label]
        columns = {
            "node": np.where(is_kernel, text_keys(one.parent_name for one in args), own_name),
            "on_gpu": np.array([one.provider.startswith(_ON_GPU) for one in args], np.int8),
            "in_use": integers([one.mem_bytes_in_use for one in args]),
            "growth": integers([one.mem_in_use_delta for one in args], 0),
            "peak": integers([one.mem_in_use_peak for one in args]),
            "held": integers([one.mem_arena_held for one in args]),
        }
        pairs = zip(args, is_kernel.tolist(), strict=True)
        relabel(batch, rows, (a.stream if kernel else a.op_name for a, kernel in pairs), _with_fact)
        return columns

    def meaning(self, label: Label, names: TrackNames) -> Meaning:
        category, _, fact = text_of(label.cat).partition(_SEPARATOR)
        name, kind, role = text_of(label.name), Kind.INTERNAL, Role.NONE
        if category == "Kernel":
            kinds = {"memcpy": Kind.COPY, "memset": Kind.FILL}
            kind = kinds.get(name.lower().removeprefix("hip")[:6], Kind.KERNEL)
        elif category == "Node" and name.endswith("_kernel_time"):
            kind, name = Kind.OPERATOR, fact or name.removesuffix("_kernel_time")
            role = Role.COLLECTIVE if _COLLECTIVE.fullmatch(name) else role
        elif category == "Node" and (fence := _FENCE.fullmatch(name)):
            name = fence[1]
        elif name == "model_run":
            kind = Kind.STEP
        return Meaning(kind, name, role, category)

    def stream(self, label: Label, names: TrackNames) -> tuple[TrackId, TrackId]:
        stream = text_of(label.cat).partition(_SEPARATOR)[2]
        return 0, integer(stream) if integer(stream) >= 0 else stream or 0

    def details(self, args: dict[str, Any]) -> Details:
        details = renamed(args, _DETAILS)
        for part, keys in _EXTENTS.items():
            if min(extents := [integer(args.get(key)) for key in keys]) > 0:
                details[part] = extents
        if (size := byte_count(args.get("size"))) >= 0:
            details["bytes"] = size
        for key, (dtypes, shapes) in _TENSORS.items():
            if isinstance(listed := args.get(key), list):
                tensors = [item for one in listed if isinstance(one, dict) for item in one.items()]
                details[dtypes] = [dtype for dtype, _ in tensors]
                details[shapes] = [shape for _, shape in tensors]
        return details

    def describe(self, trace: Trace, header: HeaderValues, labels: list[Label]) -> None:
        trace.info.producer = "ONNX Runtime"
        self._labels = labels
        if len(trace.host) == _MAX_EVENTS:
            message = f"ONNX Runtime stops at {_MAX_EVENTS:,} events: later runs are missing"
            trace.warnings.add("events_lost", message)

    def arrange(self, trace: Trace, links: Links) -> dict[str, Any]:
        host, device = trace.host, trace.device
        # A kernel follows its node in the file, however late it ran.
        launch = last_not_after(
            links.host["node"], host.source_row, links.device["node"], device.source_row
        )
        device.launch = np.where(links.device["node"] >= 0, launch, -1).astype(np.int32)
        trace.memory = _memory_events(trace, links.host)
        origins.add_node_names(trace, self._labels, links.host["node"])
        return {"children_first": True}


def _memory_events(trace: Trace, levels: dict[str, Array]) -> MemoryEvents:
    """Two for each node: what it added, and what changed before the next one began."""
    host, parts = trace.host, []
    nodes = np.flatnonzero((levels["in_use"] >= 0) & (levels["in_use"] < MAX_BYTES))
    nodes = nodes[sort_order(levels["on_gpu"][nodes], host.end[nodes])]
    for rows in (nodes[run] for run in runs(levels["on_gpu"][nodes])):
        after, growth = levels["in_use"][rows], levels["growth"][rows]
        growth = np.clip(growth, -MAX_BYTES, after)
        later = append((after - growth)[1:], after[-1])
        each = np.repeat(rows, 2)
        time = np.maximum(host.end[each] - 1, host.start[each])
        # A node's inputs are released when it is done. Growth prepares for the next.
        grows = np.flatnonzero(later > after)
        time[2 * grows + 1] = np.maximum(host.start[rows[grows + 1]] - 1, time[2 * grows])
        events = MemoryEvents.of(
            start=time,
            thread=host.thread[each],
            name=text_number(trace, "gpu:0" if levels["on_gpu"][rows[0]] else "cpu"),
            change=np.stack([growth, later - after], 1).ravel(),
            allocated=np.stack([after, later], 1).ravel(),
            reserved=levels["held"][each],
            peak_allocated=levels["peak"][each],
        )
        parts.append(events.take(events.change != 0))
    return MemoryEvents.join(parts)
