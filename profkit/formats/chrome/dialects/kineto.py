"""PyTorch's profiler, from 2020 on, on NVIDIA, AMD and Intel devices."""

import re
from typing import Any

import msgspec
import numpy as np

from profkit.formats.chrome.batch import Batch, Label, integer, integers, text_of, track_id
from profkit.formats.chrome.dialects.base import (
    LAUNCH_KEYS,
    HeaderValues,
    Links,
    Meaning,
    MemoryValues,
    TrackId,
    TrackNames,
    renamed,
)
from profkit.formats.chrome.dialects.native import Native
from profkit.model.arrays import Array, Ints
from profkit.model.kinds import DEVICE_KINDS, Kind, Role
from profkit.model.trace import Details, Trace

_CATEGORIES: dict[Kind | None, str] = {
    Kind.OPERATOR: "cpu_op Operator hpu_op",
    Kind.RANGE: "user_annotation",
    Kind.FRAME: "python_function",
    Kind.RUNTIME: "cuda_runtime cuda_driver Runtime xpu_runtime xpu_driver mtia_runtime "
    "glow_runtime privateuse1_runtime privateuse1_driver",
    Kind.KERNEL: "kernel Kernel",
    Kind.COPY: "gpu_memcpy Memcpy",
    Kind.FILL: "gpu_memset Memset",
    Kind.WAIT: "cuda_sync xpu_sync",
    # These repeat or describe work that other events hold.
    None: "gpu_user_annotation gpu_user_Annotation overhead cuda_event cuda_profiler_range "
    "hardware_counters collective_comm mtia_counters xpu_scope_profiler Trace",
}
_KINDS: dict[object, Kind | None] = {
    category: kind for kind, categories in _CATEGORIES.items() for category in categories.split()
}

_STEP = re.compile(r"Profiler?Step#\d+")
_TRANSPORT = re.compile(r"(?:[nrxh]ccl|gloo|mpi|ucc|oneccl_bindings_for_pytorch):(?!:)")
# Before mid-2021 the framework's own annotations had the category of operators.
_ANNOTATIONS = {
    Role.DATALOADER: re.compile(r"enumerate\(Data(?:Loader|Pipe)\)#.*"),
    Role.OPTIMIZATION: re.compile(r"Optimizer\.(?:step|zero_grad)#.*"),
}
_OPERATOR_ROLES = {
    Role.BACKWARD: re.compile(
        r"autograd::engine::evaluate_function.*|\w+Backward\d*|torch::autograd::AccumulateGrad"
    ),
    Role.COLLECTIVE: re.compile(r"record_param_comms|_?c10d(?:_functional)?::.*"),
}
_RANGE_ROLES = {
    Role.FORWARD: re.compile(r"(?i)\W*forward\W*"),
    Role.BACKWARD: re.compile(r"(?i)\W*backward\W*"),
    Role.OPTIMIZATION: re.compile(r"(?i)\W*optimi[sz](?:er|ation)(?:[_ .]step)?\W*"),
}

_DETAILS = LAUNCH_KEYS | {
    "Input Dims": "shapes",
    "Input dims": "shapes",
    "Input type": "dtypes",
    "Module Hierarchy": "module",
    "Collective name": "collective",
    "dtype": "dtype",
    "In msg nelems": "elements_in",
    "Out msg nelems": "elements_out",
    "Group size": "group_size",
    "Process Group Name": "group",
    "Process Group Ranks": "group_ranks",
    "Src Rank": "source_rank",
    "Dst Rank": "destination_rank",
    "wait_on_stream": "waits_on_stream",
    "wait_on_cuda_event_record_corr_id": "waits_on_correlation",
}
_OCCUPANCY, _STACK = "est. achieved occupancy %", "Call stack"
_OPTIONS = {"record_shapes": "shapes", "with_stack": "stacks", "profile_memory": "memory"}
_CPU_DEVICE_TYPE = 0


class _Ids(msgspec.Struct, gc=False):
    external: Any = msgspec.field(default=None, name="External id")
    correlation: Any = -1
    old_external: Any = msgspec.field(default=-1, name="external id")


def _role(name: str, patterns: dict[Role, re.Pattern[str]]) -> Role:
    return next((role for role, pattern in patterns.items() if pattern.fullmatch(name)), Role.NONE)


class Kineto(Native):
    detail_keys = (*Native.detail_keys, *_DETAILS, _OCCUPANCY, _STACK)

    def foreign_links(self, batch: Batch, rows: Ints) -> dict[str, Array]:
        kinds = [_KINDS.get(label.cat) for label in batch.labels]
        label, ts, dur = batch.label[rows], batch.ts[rows], batch.dur[rows]
        correlation, external = np.full((2, len(rows)), -1)
        linked = np.array([kind in (Kind.RUNTIME, *DEVICE_KINDS) for kind in kinds], bool)[label]
        correlation[linked] = integers(
            [one.correlation for one in batch.read_args(rows[linked], _Ids)]
        )
        # External ids only settle ties, which only a clock of whole microseconds makes.
        tied = np.array([kind in (Kind.OPERATOR, Kind.RANGE) for kind in kinds], bool)[label]
        tied = (tied & (ts % 1000 == 0) & (dur % 1000 == 0)) | (linked & (dur == 0))
        external[tied] = integers(
            [one.external or one.old_external for one in batch.read_args(rows[tied], _Ids)]
        )
        return {"correlation": correlation} | ({"external": external} if tied.any() else {})

    def is_memory(self, label: Label) -> bool:
        return (label.name == "[memory]" and label.ph in ("i", "I")) or super().is_memory(label)

    def memory_event(self, label: Label, args: dict[str, Any]) -> MemoryValues:
        if "Bytes" not in args:
            return super().memory_event(label, args)
        on_cpu = args.get("Device Type", _CPU_DEVICE_TYPE) == _CPU_DEVICE_TYPE
        return MemoryValues(
            "cpu" if on_cpu else f"gpu:{max(integer(args.get('Device Id')), 0)}",
            integer(args["Bytes"], 0),
            integer(args.get("Addr")),
            integer(args.get("Total Allocated")),
            -1 if on_cpu else integer(args.get("Total Reserved")),  # the CPU has no pool
        )

    def meaning(self, label: Label, names: TrackNames) -> Meaning | None:
        if native := super().meaning(label, names):
            return native
        name = text_of(label.name)
        kind = Kind.KERNEL if label.pid == "CUDA functions" else _KINDS.get(label.cat, Kind.RANGE)
        if kind is None or label.pid in ("Spans", "Traces") or name == "Record Window End":
            return None
        if kind == Kind.FRAME:
            return Meaning(kind, name, Role.MODULE if name.startswith("nn.Module: ") else Role.NONE)
        if kind not in (Kind.OPERATOR, Kind.RANGE):
            return Meaning(kind, name)
        if _STEP.fullmatch(name):
            return Meaning(Kind.STEP, name)
        if _TRANSPORT.match(name):
            return Meaning(Kind.COMMUNICATION, name, Role.COLLECTIVE)
        if role := _role(name, _ANNOTATIONS):
            return Meaning(Kind.RANGE, name, role)
        role = _role(name, _OPERATOR_ROLES)
        return Meaning(
            kind, name, _role(name, _RANGE_ROLES) if kind == Kind.RANGE and not role else role
        )

    def stream(self, label: Label, names: TrackNames) -> tuple[TrackId, TrackId]:
        if self.is_native(label):
            return super().stream(label, names)
        stream = track_id(text_of(track_id(label.tid)).removeprefix("stream "))
        if isinstance(stream, int) and _KINDS.get(label.cat) == Kind.WAIT:
            stream -= 1_000_000 * (stream >= 1_000_000)  # from 2026, waits have a row of their own
        return track_id(label.pid), stream

    def details(self, args: dict[str, Any]) -> Details:
        details = super().details(args) | renamed(args, _DETAILS)
        if isinstance(percent := args.get(_OCCUPANCY), int | float) and 0 <= percent <= 100:
            details["occupancy"] = percent / 100
        if isinstance(stack := args.get(_STACK), str) and stack:
            details["stack"] = [line for line in reversed(stack.split(";")) if line]
        return details

    def describe(self, trace: Trace, header: HeaderValues, labels: list[Label]) -> None:
        info = trace.info
        categories = {label.cat for label in labels if label.ph == "X"}
        if header.get("schemaVersion", int) or categories & _KINDS.keys():
            info.producer = "PyTorch"
        distributed = header.get("distributedInfo", dict[str, Any], {})
        rank, size = (integer(distributed.get(key)) for key in ("rank", "world_size"))
        info.rank, info.world_size = rank if rank >= 0 else None, size if size > 0 else None
        info.group_count = max(integer(distributed.get("pg_count")), 0) or None
        info.device_properties = header.device_properties()
        info.options = {ours: True for key, ours in _OPTIONS.items() if header.get(key, bool)}
        if header.get("viztracer_metadata", dict[str, Any], {}).get("overflow"):
            trace.warnings.add("events_lost", "viztracer's buffer filled: early calls are missing")
        super().describe(trace, header, labels)

    def arrange(self, trace: Trace, links: Links) -> dict[str, Any]:
        options = super().arrange(trace, links)
        if trace.info.producer == "PyTorch":
            options |= {"children_first": False, "external_id": links.host.get("external")}
        return options
