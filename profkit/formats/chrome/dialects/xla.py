"""The profiler of JAX and TensorFlow 2, on CPU, GPU and TPU. XPlane files are read as this too."""

import re
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from profkit.formats.chrome.batch import Batch, Label, integer, integers, text_of, track_id
from profkit.formats.chrome.dialects import origins, tensorflow, xla_details, xla_tree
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
)
from profkit.formats.keep import Keep
from profkit.formats.launches import add_blocks_per_sm
from profkit.model.arrays import Array, Ints
from profkit.model.details import Details
from profkit.model.kinds import Kind, Role
from profkit.model.trace import Trace, unnumbered

DEVICE = re.compile(r"/device:(?P<type>[A-Z]+):(?P<number>\d{1,6})(?P<core> SparseCore.*)?")
PIDS_OF_A_HOST = 1000
VERSIONS_KEY = "xlaVersions"

_EVENT_CAPS = (1_000_000, 5_000_000)
_TF_OPERATOR = re.compile(r"[\w.][\w./>-]*:(?P<type>[A-Z_]\w*)", re.ASCII)
_COLLECTIVE = re.compile(
    r"all[-_](?:reduce|gather|to[-_]all)|reduce[-_]scatter|collective[-_]|^p(?:sum|max|min|permute)"
    r"|^(?:send|recv)(?:-done)?(?:\.\d+)?$"
)
# Bookkeeping for XProf's arrows. XLA leaves the last kind out of its JSON.
_BOOKKEEPING = re.compile(
    r"end: .*|ThreadpoolListener::.*|ParallelInterleaveInitializeInput"
    r"|(?:Prefetch|ParallelInterleave|ParallelMap|MapAndBatch|ParseExample)(?:Produce|Consume)"
)
# Nothing in the file tells a user's annotation from the framework's, so go by how they are named.
_FRAMEWORK_THREAD = re.compile(r"tf_|py_xla|pjrt|tfrt|futex|collective_ops|grpc")
_FRAMEWORK_NAME = re.compile(
    r".*::|TFE_|PJRT_|Pj(?:it|Rt)|Jax|Xla|Tfrt|Eager|Executor|cpp_pjit|Handle input|Wait for "
    r"|(?:Function|Session)Run|RunGraph|ParseArguments|Allocate\w+Buffers|ValidateInput"
    r"|(?:Batched)?(?:Device|BufferFrom)(?:Put|Host)|shard_args|backend_compile|.*:XLA GPU module"
    r"|CopyToMemorySpace|Transfer(?:To|From)|Transpose(?:Plan)?$|(?:Deli|Li)nearize"
)
_NOT_WORK = re.compile(r"Memory(?:Alloc|Free|Residency)|Host(?:Unr|R)egister|Overhead|NVTX:.*")
_WAIT = re.compile(r"(?:Context|Stream)Synchroni[sz]e")
_TPU_ROWS = ("XLA Ops", "Sparse Core Ops")
_TPU_LAUNCH = "DoEnqueueProgram"
_RUN_ID_BITS = 2**27 - 1  # all that the device keeps


class _Args(msgspec.Struct, gc=False):
    long_name: str = ""
    step_name: str = ""
    step_num: str | int = ""
    hlo_op: str = ""
    hlo_category: str = ""
    eager_op: str = ""
    is_func: str | int = ""
    memcpy_details: str = ""
    memset_details: str = msgspec.field(default="", name="Memset_details")
    correlation_id: Any = -1
    run_id: Any = -1


class _Facts(NamedTuple):
    """What an event's args say that it is. This travels, as JSON, in the label's unused `cat`."""

    kind: Kind | None
    role: Role
    hlo_op: str
    category: str = ""


_FACT_FIELDS = _Args.__struct_fields__[:-2]
_MEMORY_ARGS = (
    "allocator_name",
    "allocation_bytes",
    "addr",
    "bytes_allocated",
    "peak_bytes_in_use",
)
_ALWAYS_READ = frozenset((*_Args.__struct_encode_fields__, *_MEMORY_ARGS))
ARGS_READ = {
    Keep.TIMES: _ALWAYS_READ,
    Keep.DETAILS: _ALWAYS_READ.union(xla_details.KEYS),
    Keep.EVERYTHING: None,
}


@lru_cache(2**15)
def _with_facts(label: Label, known: tuple[bool, tuple[Any, ...]]) -> Label:
    args, name = _Args(*known[1]), text_of(label.name)
    kind, role, category = None, Role.NONE, ""
    if args.memcpy_details or args.memset_details:
        kind = Kind.COPY if args.memcpy_details else Kind.FILL
    elif known[0]:
        kind = Kind.KERNEL
    elif integer(args.step_num) >= 0:
        kind, name = Kind.STEP, f"{unnumbered(args.step_name or name)}#{args.step_num}"
    elif args.hlo_op:
        kind, name, category = Kind.OPERATOR, args.hlo_op, xla_tree.HLO
    elif op := _TF_OPERATOR.fullmatch(args.long_name or name):
        kind, name = Kind.OPERATOR, op["type"]
        role = tensorflow.operator_role(name)
    elif args.eager_op and integer(args.is_func) == 0:
        kind, name, category = Kind.OPERATOR, args.eager_op, xla_tree.EAGER
        role = tensorflow.operator_role(name)
    else:
        name = args.step_name or name
    if (args.hlo_op or args.hlo_category) and _COLLECTIVE.search(args.hlo_category or args.hlo_op):
        role = Role.COLLECTIVE
    facts = _Facts(kind, role, args.hlo_op, category)
    return label._replace(name=name, cat=msgspec.json.encode(facts).decode())


class Xla(Dialect):
    detail_keys = xla_details.KEYS

    @staticmethod
    def wrote(first: Batch) -> bool:
        categories = {label.cat for label in first.labels if label.ph == "X"}
        has_order = any(label.name == "process_sort_index" for label in first.labels)
        is_plain = categories == {None} if categories else has_order
        return is_plain and any("/host:" in n or DEVICE.search(n) for n in process_names(first))

    def links(self, batch: Batch, rows: Ints) -> dict[str, Array]:
        args, label = batch.read_args(rows, _Args), batch.label[rows]
        correlation = integers([one.correlation_id for one in args])
        run = integers([one.run_id for one in args])
        facts = zip((correlation >= 0).tolist(), map(attrgetter(*_FACT_FIELDS), args), strict=True)
        # Each host counts its ids from the start.
        host = integers([one.pid for one in batch.labels], 0) // PIDS_OF_A_HOST % 2**20 << 40
        relabel(batch, rows, facts, _with_facts)
        return {
            "correlation": np.where(correlation >= 0, correlation + host[label], -1),
            "run": np.where(run != -1, (run & _RUN_ID_BITS) + host[label], -1),
        }

    def is_memory(self, label: Label) -> bool:
        return label.ph == "X" and label.name in ("MemoryAllocation", "MemoryDeallocation")

    def memory_event(self, label: Label, args: dict[str, Any]) -> MemoryValues:
        allocator, size, address, *levels = map(args.get, _MEMORY_ARGS)
        allocated, peak = map(byte_count, levels)
        change = byte_count(size, 0) * (1 if label.name == "MemoryAllocation" else -1)
        place = tensorflow.place(text_of(allocator))
        return MemoryValues(place, change, integer(address), allocated, peak_allocated=peak)

    def meaning(self, label: Label, names: TrackNames) -> Meaning | None:
        facts = msgspec.json.decode(text_of(label.cat), type=_Facts)
        name, process, row = text_of(label.name), names.process(label), names.thread(label)
        if device := DEVICE.search(process):
            on_device = _on_tpu if device["type"] == "TPU" else _on_gpu
            return on_device(name, row, facts)
        if (process and "/host:" not in process) or _BOOKKEEPING.fullmatch(name):
            return None
        if name.startswith("$"):
            return Meaning(Kind.FRAME, name[1:], category="")
        if name == _TPU_LAUNCH or facts.kind in (Kind.KERNEL, Kind.COPY, Kind.FILL):
            return Meaning(Kind.RUNTIME, name, category="")
        if facts.kind is not None:
            return Meaning(facts.kind, name, facts.role, facts.category)
        is_own = _FRAMEWORK_NAME.match(name) or _FRAMEWORK_THREAD.match(row)
        return Meaning(Kind.INTERNAL if is_own else Kind.RANGE, name, category="")

    def stream(self, label: Label, names: TrackNames) -> tuple[TrackId, TrackId]:
        device, tid = DEVICE.search(names.process(label)), track_id(label.tid)
        assert device  # or `meaning` would not have called it device work
        host = max(integer(label.pid), 0) // PIDS_OF_A_HOST
        number = f"{host}:{device['number']}" if host else int(device["number"])
        return number, f"{device['core'].strip()} {tid}" if device["core"] else tid

    def details(self, args: dict[str, Any]) -> Details:
        return xla_details.details(args)

    def describe(self, trace: Trace, header: HeaderValues, labels: list[Label]) -> None:
        info, versions = trace.info, header.get(VERSIONS_KEY, dict[str, str], {})
        info.producer, info.version = "XLA", versions.get("jax_version")
        info.device_properties, info.extra_info = header.device_properties(), versions
        origins.add_xla_origins(trace, header)
        # XLA cuts its JSON without a word. The last rows may be ones that no table holds.
        tables = (trace.host, trace.device, trace.frames)
        count = max(int(table.source_row.max(initial=-1)) for table in tables) + 1
        count -= sum(label.ph == "M" for label in labels)
        cap = next((cap for cap in _EVENT_CAPS if cap - 500 <= count <= cap), None)
        if cap and not header.has(VERSIONS_KEY):
            message = f"XLA keeps only the first {cap:,} events in its JSON: read the .xplane.pb"
            trace.warnings.add("events_lost", message)

    def arrange(self, trace: Trace, links: Links) -> dict[str, Any]:
        xla_tree.arrange(trace, links)
        add_blocks_per_sm(trace)
        return {}


def _on_gpu(name: str, row: str, facts: _Facts) -> Meaning | None:
    """The rows that are not streams repeat the streams' work by operator, scope or step."""
    is_linked = facts.kind in (Kind.KERNEL, Kind.COPY, Kind.FILL)
    if _NOT_WORK.fullmatch(name) or not (is_linked or row.startswith("Stream #")):
        return None
    kind = facts.kind if is_linked and facts.kind else Kind.KERNEL
    if kind == Kind.KERNEL:
        kinds = {"Memcpy": Kind.COPY, "Memset": Kind.FILL}
        kind = Kind.WAIT if _WAIT.fullmatch(name) else kinds.get(name[:6], kind)
    # What a collective launches besides NCCL's kernel, such as a copy, is no communication.
    return Meaning(kind, name, category=facts.hlo_op)


def _on_tpu(name: str, row: str, facts: _Facts) -> Meaning | None:
    if row == "XLA Modules":
        return Meaning(Kind.WAIT, name, category=xla_tree.PROGRAM)
    if row not in _TPU_ROWS:
        return None
    name = name.partition(" = ")[0].removeprefix("%")
    return Meaning(
        Kind.KERNEL, name, Role.COLLECTIVE if _COLLECTIVE.search(name) else facts.role, xla_tree.HLO
    )
