"""Small files made from the schemas of Nsight Systems and XLA, and checks for any reader."""

import json
import random
import sqlite3
import struct
from contextlib import closing
from io import BytesIO

from profkit.analysis.summarize import summarize
from profkit.analysis.views import VIEWS, Request
from profkit.errors import ProfkitError
from profkit.formats import files
from profkit.formats.wire import field_head, varint
from support import ROOT, read_bytes, run, tables

RECORDED = ROOT / "tests" / "data" / "producers"

_ON_DEVICE = "start end deviceId contextId streamId correlationId globalPid"
NSYS_SCHEMA = {
    "StringIds": "id value:TEXT",
    "ThreadNames": "nameId priority globalTid",
    "PROCESSES": "globalPid pid name:TEXT",
    "META_DATA_EXPORT": "name:TEXT value:TEXT",
    "TARGET_INFO_SYSTEM_ENV": "globalVid name:TEXT value:TEXT",
    "TARGET_INFO_SESSION_START_TIME": "utcEpochNs",
    "TARGET_INFO_GPU": "id name:TEXT totalMemory smCount cuDevice computeMajor computeMinor",
    "TARGET_INFO_CUDA_DEVICE": "gpuId cudaId pid",
    "DIAGNOSTIC_EVENT": "timestamp severity text:TEXT",
    "NVTX_EVENTS": "start end eventType color text:TEXT globalTid endGlobalTid textId domainId "
    "doubleValue:REAL",
    "CUPTI_ACTIVITY_KIND_RUNTIME": "start end globalTid correlationId nameId returnValue",
    "CUPTI_ACTIVITY_KIND_KERNEL": f"{_ON_DEVICE} demangledName shortName mangledName "
    "registersPerThread gridX gridY gridZ blockX blockY blockZ staticSharedMemory "
    "dynamicSharedMemory gridId graphNodeId",
    "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": f"{_ON_DEVICE} graphId graphExecId",
    "CUPTI_ACTIVITY_KIND_MEMCPY": f"{_ON_DEVICE} bytes copyKind srcKind dstKind",
    "CUPTI_ACTIVITY_KIND_MEMSET": f"{_ON_DEVICE} value bytes memKind",
    "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION": f"{_ON_DEVICE} syncType eventId",
    "CUDA_GPU_MEMORY_USAGE_EVENTS": "start globalPid deviceId address bytes memKind "
    "memoryOperationType correlationId",
}


def global_id(pid, tid=0):
    return 1 << 48 | pid << 24 | tid


class Nsys:
    """Times are nanoseconds. As in a real export, a table with no rows is left out."""

    def __init__(self):
        self.tables, self.strings = {}, {}

    def add(self, table, **row):
        self.tables.setdefault(table, []).append(row)

    def string(self, text):
        if text not in self.strings:
            self.strings[text] = len(self.strings)
            self.add("StringIds", id=self.strings[text], value=text)
        return self.strings[text]

    def nvtx(self, text, start, end, pid=10, tid=10, **more):
        row = dict(start=start, end=end, eventType=59, text=text, domainId=0)
        self.add("NVTX_EVENTS", **row | more, globalTid=global_id(pid, tid))

    def call(self, correlation, start, end, name="cudaLaunchKernel_v7000", pid=10, tid=10):
        row = dict(start=start, end=end, correlationId=correlation, nameId=self.string(name))
        self.add("CUPTI_ACTIVITY_KIND_RUNTIME", **row, globalTid=global_id(pid, tid))

    def work(self, table, correlation, start, end, pid=10, **more):
        row = dict(start=start, end=end, deviceId=0, contextId=1, streamId=7) | more
        row |= dict(correlationId=correlation, globalPid=global_id(pid))
        self.add(f"CUPTI_ACTIVITY_KIND_{table}", **row)

    def kernel(self, name, *times, **more):
        names = dict(demangledName=self.string(name), shortName=self.string(name[:3]))
        self.work("KERNEL", *times, **names, **more)

    def save(self, path, without=()):
        """`without` names tables and columns that this release does not have."""
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            for table in (table for table in self.tables if table not in without):
                types = dict(f"{c}:INTEGER".split(":")[:2] for c in NSYS_SCHEMA[table].split())
                columns = [column for column in types if column not in without]
                declared = ", ".join(f"{column} {types[column]}" for column in columns)
                database.execute(f"CREATE TABLE {table} ({declared})")
                database.executemany(
                    f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})",
                    ([row.get(column) for column in columns] for row in self.tables[table]),
                )
        return path


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value % 2**64)
    if isinstance(value, float):
        return varint(number << 3 | 1) + struct.pack("<d", value)
    data = value.encode() if isinstance(value, str) else value
    return field_head(number, len(data)) + data


def plane(name, lines=(), **stats):
    """One plane of an XSpace. A line is (name, events), and an event (name, start, duration, stats)
    in nanoseconds. An event's name may be a pair with the name to display."""
    kinds, keys = {}, {}

    def encoded(number, values):
        for key, value in values.items():
            known = field(1, keys.setdefault(key, len(keys) + 1))
            if isinstance(value, str):
                value_field = field(7, keys.setdefault(value, len(keys) + 1))
            else:
                value_field = field(2 if isinstance(value, float) else 4, value)
            yield field(number, known + value_field)

    def event(kind, start, duration, values):
        times = field(2, round(start * 1000)) + field(3, round(duration * 1000)) * bool(duration)
        known = field(1, kinds.setdefault(kind, len(kinds) + 1))
        return field(4, known + times + b"".join(encoded(4, values)))

    parts = [field(2, name)]
    for number, (line, events) in enumerate(lines, 1):
        head = field(1, number) + field(2, line) + field(3, 1000)
        parts.append(field(3, head + b"".join(event(*one) for one in events)))
    parts += encoded(6, stats)
    for kind, number in kinds.items():
        names = field(2, kind) if isinstance(kind, str) else field(2, kind[0]) + field(4, kind[1])
        parts.append(field(4, field(1, number) + field(2, field(1, number) + names)))
    for key, number in keys.items():
        parts.append(field(5, field(1, number) + field(2, field(1, number) + field(2, key))))
    return field(1, b"".join(parts))


def names(trace, table, kind=None):
    return list(trace.text(table.name if kind is None else table.name[table.is_a(kind)]))


def assert_converts_without_loss(path, folder):
    expected = tables(path, *VIEWS)
    for suffixes in (("json", "pb"), ("pb", "json")):
        source = path
        for suffix in suffixes:
            source, previous = folder / f"via_{suffixes[0]}.{suffix}", source
            run("convert", previous, source)
            assert tables(source, *VIEWS) == expected


def tables_or_refusal(data):
    """Whether the bytes were read. Any error but a refusal comes through."""
    try:
        trace = read_bytes(data)
    except ProfkitError as error:
        assert "\n" not in str(error)
        return False
    summarize(trace, list(VIEWS), Request())
    files.write_stream(trace, BytesIO(), "pb")
    return True


def damaged(data, count, seed=0, among=None):
    """Copies with a few bytes changed, of those at the places `among`, and some cut short."""
    chance = random.Random(seed)
    for _ in range(count):
        copy = bytearray(data)
        for _ in range(chance.randint(1, 4)):
            at = chance.choice(among or range(len(data)))
            copy[at] = chance.choice([0, 0x7F, 0x80, 0xFF, copy[at] ^ 1, chance.randrange(256)])
        yield bytes(copy[: chance.randrange(len(copy))] if chance.random() < 0.1 else copy)


def with_odd_values(events, count, seed=0):
    """Copies of Chrome events in which a few values are of another type or size."""
    chance = random.Random(seed)
    odd = [None, -1, 0, 2**63, -(2**70), 1e300, "", "9" * 30, "x:y", [], [[1]], {}, {"a": 1}, True]
    for _ in range(count):
        copy = json.loads(json.dumps(events))
        for event in chance.choices(copy, k=4):
            args = event.get("args")
            values = args if args and isinstance(args, dict) and chance.random() < 0.6 else event
            values[chance.choice(list(values))] = chance.choice(odd)
        yield json.dumps(copy).encode()


START = 1_700_000_000 * 10**9


def training():
    export = Nsys()
    export.add("TARGET_INFO_SESSION_START_TIME", utcEpochNs=START)
    export.add("META_DATA_EXPORT", name="EXPORT_PRODUCT_VERSION", value="2024.6.2")
    environment = "HOME=/home/me;LOCAL_RANK=1;RANK=3;WORLD_SIZE=8"
    export.add("TARGET_INFO_SYSTEM_ENV", name="DeviceEnvironment", value=environment)
    export.add("TARGET_INFO_GPU", id=0, name="Unused", smCount=1)
    export.add("TARGET_INFO_GPU", id=1, name="H100", smCount=100, totalMemory=80 << 30)
    export.add("TARGET_INFO_CUDA_DEVICE", gpuId=1, cudaId=0, pid=10)
    export.add("ThreadNames", nameId=export.string("python"), globalTid=global_id(10, 10))
    export.add("PROCESSES", pid=10, name="python3")
    export.nvtx("NCCL", 1, None, eventType=75, domainId=1)
    shape = dict(gridX=50, gridY=4, gridZ=1, blockX=128, blockY=1, blockZ=1, registersPerThread=32)
    shape |= dict(staticSharedMemory=16, dynamicSharedMemory=48, mangledName=export.string("_Z4"))
    for step in range(2):
        at, call = 100_000 * (step + 1), 10 * step
        export.nvtx(f"step {step + 4}", at, at + 90_000)
        export.nvtx(None, at + 5000, at + 40_000, textId=export.string("forward"), doubleValue=0.5)
        text = f"aten::mm, seq = {step}, op_id = {at}, sizes = [[8, 4], [4, 2]], input_op_ids = []"
        export.nvtx(text, at + 10_000, at + 30_000)
        export.call(call + 1, at + 11_000, at + 12_000)
        export.kernel("gemm<float>", call + 1, at + 15_000, at + 22_000, **shape)
        export.call(call + 2, at + 13_000, at + 14_000, "cudaMalloc_v3020")
        memory = dict(start=at + 13_500, globalPid=global_id(10), deviceId=0, address=64 + step)
        memory |= dict(bytes=4096, memKind=2, memoryOperationType=0, correlationId=call + 2)
        export.add("CUDA_GPU_MEMORY_USAGE_EVENTS", **memory)
        export.call(call + 3, at + 45_000, at + 46_000, "cudaMemcpyAsync_v3020")
        copy = dict(bytes=1000, copyKind=1, srcKind=0, dstKind=2)
        export.work("MEMCPY", call + 3, at + 47_000, at + 47_500, **copy)
        export.work("MEMSET", None, at + 48_000, at + 48_100, bytes=4, value=0, memKind=2)
        export.nvtx("ncclAllReduce", at + 50_000, at + 60_000, domainId=1)
        export.call(call + 4, at + 51_000, at + 52_000, "cuLaunchKernelEx")
        export.kernel("ncclDevKernel_AllReduce", call + 4, at + 53_000, at + 56_000, streamId=9)
        export.call(call + 5, at + 70_000, at + 75_000, "cudaDeviceSynchronize_v3020")
        wait = dict(syncType=4, streamId=2**32 - 1)
        export.work("SYNCHRONIZATION", call + 5, at + 70_100, at + 74_000, **wait)
        export.nvtx("saved", at + 80_000, None, eventType=34)
    free = memory | dict(start=at + 95_000, memoryOperationType=1, correlationId=None)
    export.add("CUDA_GPU_MEMORY_USAGE_EVENTS", **free)
    return export
