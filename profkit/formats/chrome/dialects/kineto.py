"""PyTorch's profiler, from 2020 on, on NVIDIA, AMD, Intel, MTIA and Ascend devices."""

import re
from typing import Any

import msgspec
import numpy as np

from profkit.enrich.vocabulary import exchanges_data
from profkit.formats.chrome.batch import Batch, Label, integer, integers, text_of, track_id
from profkit.formats.chrome.dialects import ascend, servers
from profkit.formats.chrome.dialects.base import (
    LAUNCH_KEYS,
    HeaderValues,
    Links,
    Meaning,
    MemoryValues,
    TrackId,
    TrackNames,
    byte_count,
    flows_as_slices,
    relabel,
    renamed,
)
from profkit.formats.chrome.dialects.native import Ids, Native
from profkit.formats.chrome.source import NPU_FLOW
from profkit.formats.keep import Keep
from profkit.model.arrays import Array, Ints
from profkit.model.details import Details, Field
from profkit.model.kinds import DEVICE_KINDS, Kind, Role, among
from profkit.model.trace import Trace

_CATEGORIES: dict[Kind | None, str] = {
    Kind.OPERATOR: "cpu_op Operator hpu_op",
    Kind.RANGE: "user_annotation",
    Kind.FRAME: "python_function",
    Kind.RUNTIME: "cuda_runtime cuda_driver Runtime xpu_runtime xpu_driver mtia_runtime "
    f"glow_runtime privateuse1_runtime privateuse1_driver {NPU_FLOW}",
    Kind.KERNEL: "kernel Kernel mtia_ccp_events",
    Kind.COPY: "gpu_memcpy Memcpy",
    Kind.FILL: "gpu_memset Memset",
    Kind.WAIT: "cuda_sync xpu_sync",
    # These repeat or describe work that other events hold.
    None: "gpu_user_annotation gpu_user_Annotation overhead cuda_event cuda_profiler_range "
    "hardware_counters collective_comm mtia_counters mtia_insight xpu_scope_profiler Trace",
}
_KINDS: dict[object, Kind | None] = {
    category: kind for kind, categories in _CATEGORIES.items() for category in categories.split()
}

# MTIA has one category for all that its device does.
_MTIA_COPY = "dma_request"
_MTIA_KINDS = {_MTIA_COPY: Kind.COPY, "event_wait": Kind.WAIT, "event_record": Kind.WAIT}
_MTIA_PROCESS = re.compile(r"(?:rank \d+: )?MTIA \d+")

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
    Role.COLLECTIVE: re.compile(
        r"record_param_comms|_?c10d(?:_functional\w*)?::.*|(?:deep_ep|nvshmem)::(?!.*layout).*"
        # The all-reduce kernels of inference servers, and PyTorch's symmetric memory.
        r"|(?!aten::|.*(?:matmul|gemm|_mm|init|register))\w+::(?:\w*_)?"
        r"(?:all_?(?:reduce|gather|to_?all)|reduce_?scatter)\w*"
    ),
}
_RANGE_ROLES = {
    Role.FORWARD: re.compile(r"(?i)\W*forward\W*|\[pl\]\[profile\]\[Strategy\]\w+\.training_step"),
    Role.BACKWARD: re.compile(r"(?i)\W*backward\W*|\[pl\]\[profile\]\[Strategy\]\w+\.backward"),
    Role.OPTIMIZATION: re.compile(r"(?i)\W*optimi[sz](?:er|ation)(?:[_ .]step)?\W*"),
}

_OF_OPERATORS: dict[str, Field] = {
    "Input Dims": "shapes",
    "Input dims": "shapes",
    "Input type": "dtypes",
    "Input Strides": "strides",
    "Concrete Inputs": "values",
    "kernel": "kernel",
    "kernel_flop": "flops",
    "Module Hierarchy": "module",
}
_DETAILS: dict[str, Field] = {
    **LAUNCH_KEYS,
    **_OF_OPERATORS,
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
_COLLECTIVE_KERNEL = "kernel of a collective"  # a category that `_with_args` gives


class _Ids(Ids, gc=False):
    external: Any = msgspec.field(default=None, name="External id")
    old_external: Any = msgspec.field(default=-1, name="external id")
    sequence: Any = msgspec.field(default=-1, name="Sequence number")
    collective: Any = msgspec.field(default=None, name="Collective name")
    direction: Any = ""


def _with_args(label: Label, fact: tuple[bool, str]) -> Label:
    """The label of device work, with what only its args tell."""
    is_collective, direction = fact
    if direction and label.name == _MTIA_COPY:
        return label._replace(name=f"{_MTIA_COPY} {direction}")
    return (
        label._replace(cat=_COLLECTIVE_KERNEL) if is_collective and label.cat == "kernel" else label
    )


def _kinds(batch: Batch) -> Ints:
    """For each label."""
    return np.array([_KINDS.get(one.cat) or -1 for one in batch.labels], np.int8)


def _role(name: str, patterns: dict[Role, re.Pattern[str]]) -> Role:
    return next((role for role, pattern in patterns.items() if pattern.fullmatch(name)), Role.NONE)


class Kineto(Native):
    detail_keys = (*Native.detail_keys, *_DETAILS, _OCCUPANCY, _STACK, "direction", "size")
    shape_keys = (*Native.detail_keys, *_OF_OPERATORS, _STACK)
    shape_signs = ("Input Dims", "Input dims", _STACK, "Module Hierarchy", "kernel", "details")
    slice_args = _Ids

    def prepare(self, batch: Batch) -> None:
        flows_as_slices(batch, NPU_FLOW)

    def foreign_links(self, batch: Batch, rows: Ints) -> dict[str, Array]:
        label, ids = batch.label[rows], batch.read_args(rows, _Ids)
        kind = _kinds(batch).take(label)
        is_span, is_call, is_work = (
            among(kind, kinds)
            for kinds in ((Kind.OPERATOR, Kind.RANGE), (Kind.RUNTIME,), DEVICE_KINDS)
        )
        correlation = external = sequence = np.full(len(rows), -1)
        # PyTorch writes all operators first, so most batches lack one kind of id or another.
        if (wanted := is_span | is_call).any():
            external = np.where(wanted, integers([a.external or a.old_external for a in ids]), -1)
        if (wanted := is_call | is_work).any():
            correlation = np.where(wanted, integers([one.correlation for one in ids]), -1)
        if is_span.any():
            sequence = np.where(is_span, integers([one.sequence for one in ids]), -1)
        work = [ids[n] for n in np.flatnonzero(is_work).tolist()]
        offsets = np.array([servers.id_offset(one.pid) for one in batch.labels], np.int64)
        if offsets.any():
            correlation, external = (
                one + offsets[label] * (one > 0) for one in (correlation, external)
            )
        if told := [n for n, one in enumerate(work) if one.collective or one.direction]:
            facts = ((bool(work[n].collective), text_of(work[n].direction)) for n in told)
            relabel(batch, rows[is_work][told], facts, _with_args)
        return {
            "correlation": correlation,
            "external": external,
            "sequence": sequence.astype(np.int32),
        }

    def with_details(self, batch: Batch, rows: Ints, args: list[Any], keep: Keep) -> list[int]:
        """A host event's other details come only together with one of `shape_signs`."""
        found = [
            n
            for n, a in enumerate(args)
            if a.Input_Dims
            or a.Input_dims
            or a.Call_stack
            or a.Module_Hierarchy
            or a.kernel
            or a.details
        ]
        if keep == Keep.SHAPES:
            return found
        chosen = among(_kinds(batch), DEVICE_KINDS)[batch.label[rows]]
        chosen[found + [n for n, a in enumerate(args) if a.collective or a.grid or a.bytes]] = True
        return np.flatnonzero(chosen).tolist()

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
        name, process = text_of(label.name), names.process(label)
        if (row := ascend.PROCESS.fullmatch(process)) and self._is_ascend(names):
            return ascend.meaning(label, row["row"])
        if label.cat == _COLLECTIVE_KERNEL:
            role = Role.NONE if exchanges_data(name) is False else Role.COLLECTIVE
            return Meaning(Kind.KERNEL, name, role, "kernel")
        kind = Kind.KERNEL if label.pid == "CUDA functions" else _KINDS.get(label.cat, Kind.RANGE)
        is_about_recording = servers.without_rank(label.pid) in ("Spans", "Traces")
        if kind is None or is_about_recording or name == "Record Window End":
            return None
        if label.cat == "mtia_ccp_events":
            return Meaning(_MTIA_KINDS.get(name.partition(" ")[0], kind), name)
        if kind == Kind.RUNTIME and _MTIA_PROCESS.fullmatch(process):
            return Meaning(Kind.WAIT, name)
        if kind == Kind.FRAME:
            return Meaning(kind, name, Role.MODULE if name.startswith("nn.Module: ") else Role.NONE)
        if kind not in (Kind.OPERATOR, Kind.RANGE):
            return Meaning(kind, name)
        if _STEP.fullmatch(name):
            return Meaning(Kind.STEP, name)
        if role := servers.iteration_role(name):
            return Meaning(Kind.STEP, name, role)
        if _TRANSPORT.match(name):
            return Meaning(Kind.COMMUNICATION, name, Role.COLLECTIVE)
        if role := _role(name, _ANNOTATIONS):
            return Meaning(Kind.RANGE, name, role)
        role = _role(name, _OPERATOR_ROLES)
        return Meaning(
            kind, name, _role(name, _RANGE_ROLES) if kind == Kind.RANGE and not role else role
        )

    @staticmethod
    def _is_ascend(names: TrackNames) -> bool:
        return any(name.endswith("Ascend Hardware") for name in names.processes.values())

    def stream(self, label: Label, names: TrackNames) -> tuple[TrackId, TrackId]:
        if self.is_native(label):
            return super().stream(label, names)
        if row := ascend.PROCESS.fullmatch(names.process(label)):
            on_stream = row["row"] == "Ascend Hardware"
            return f"{row['rank']} NPU", track_id(label.tid) if on_stream else f"group {label.tid}"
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
        if "direction" in args and (size := byte_count(args.get("size"))) >= 0:
            details["bytes"] = size
        return details

    def describe(self, trace: Trace, header: HeaderValues, labels: list[Label]) -> None:
        info = trace.info
        categories = {label.cat for label in labels if label.ph == "X"}
        if header.get("schemaVersion", int) or categories & _KINDS.keys():
            info.producer = "PyTorch"
        distributed = header.get("distributedInfo", dict[str, Any], {})
        if any(servers.id_offset(pid) for pid in {label.pid for label in labels}):
            distributed = {}  # a merged file has the header of its first rank
        rank, size = (integer(distributed.get(key)) for key in ("rank", "world_size"))
        info.rank, info.world_size = rank if rank >= 0 else None, size if size > 0 else None
        info.group_count = max(integer(distributed.get("pg_count")), 0) or None
        info.device_properties = header.device_properties()
        info.options = {ours: True for key, ours in _OPTIONS.items() if header.get(key, bool)}
        if header.get("viztracer_metadata", dict[str, Any], {}).get("overflow"):
            trace.warnings.add("events_lost", "viztracer's buffer filled: early calls are missing")
        super().describe(trace, header, labels)

    def arrange(self, trace: Trace, links: Links) -> dict[str, Any]:
        ascend.link(trace)
        options = super().arrange(trace, links)
        if trace.info.producer == "PyTorch":
            options |= {"children_first": False, "external_id": links.host.get("external")}
        return options
