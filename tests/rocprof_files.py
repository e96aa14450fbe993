"""One invented run on two AMD GPUs, in each of the three formats of AMD's profilers."""

import json
import sqlite3
from contextlib import closing
from typing import NamedTuple

BOOT = 63_872_000_000_000
PID, HOST, SECRET = 908, "node-17", "hunter2"
GEMM = "Cijk_Ailk_Bljk_BBS_MT128x128x32_MI32x32x8"
RCCL = "ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)"
CPUS = 2  # They come first among the nodes.
DOMAINS = {
    "NONE": [],
    "HSA_CORE_API": ["hsa_init", "hsa_signal_store_screlease"],
    "MEMORY_COPY": [
        "MEMORY_COPY_NONE",
        "MEMORY_COPY_HOST_TO_DEVICE",
        "MEMORY_COPY_DEVICE_TO_DEVICE",
    ],
    "KERNEL_DISPATCH": ["KERNEL_DISPATCH_NONE", "KERNEL_DISPATCH_COMPLETE"],
    "RCCL_API": ["ncclAllReduce"],
    "HIP_RUNTIME_API_EXT": ["hipLaunchKernel", "hipMemcpyAsync", "hipDeviceSynchronize"],
    "MARKER_CORE_RANGE_API": ["roctxMarkA", "roctxThreadRangeA", "roctxProcessRangeA"],
}
_LISTS = {"HSA": "hsa_api", "RCCL": "rccl_api", "HIP": "hip_api", "MARKER": "marker_api"}


class Record(NamedTuple):
    name: str  # This is an operation, or a kernel.
    id: int
    start: int
    end: int
    text: str = ""
    gpu: int | None = None
    stream: int = 0
    queue: int = 1
    size: int = 0
    source: int = 0  # This is the node that a copy comes from.

    @property
    def domain(self):
        return next((d for d, names in DOMAINS.items() if self.name in names), "KERNEL_DISPATCH")


def training(steps=2, layers=1):
    records, ids, at = [], iter(range(1, 2**31)), BOOT

    def add(name, start, end, same=None, **more):
        records.append(Record(name, same or next(ids), at + start, at + end, **more))
        return records[-1].id

    for step in range(steps):
        add("roctxThreadRangeA", 0, 50_000 * layers + 45_000, text=f"step {step}")
        for _ in range(layers):
            text = f"aten::mm, seq = {step}, op_id = {at}, sizes = [[8, 4], [4, 2]]"
            add("roctxThreadRangeA", 5000, 30_000, text=text)
            call = add("hipLaunchKernel", 11_100, 14_300)
            add(GEMM, 15_123, 22_456, call, gpu=1, stream=5, queue=2)
            call = add("hipMemcpyAsync", 35_000, 38_000, size=1000)
            add("MEMORY_COPY_HOST_TO_DEVICE", 39_000, 39_500, call, gpu=1, stream=5, size=1000)
            at += 50_000
        add("ncclAllReduce", 1000, 10_000)
        add(RCCL, 6000, 9000, add("hipLaunchKernel", 2000, 5000), gpu=0, stream=6)
        add("__amd_rocclr_fillBufferAligned", 12_000, 12_100, gpu=0, stream=6)
        add("hipDeviceSynchronize", 20_000, 25_000)
        add("roctxMarkA", 30_000, 30_000, text="saved")
        at += 50_000
    return records


def _agents():
    gpu = dict(product_name="AMD Instinct MI300X", cu_count=304, wave_front_size=64)
    gpu |= dict(mem_banks=[{"size_in_bytes": 192 << 30}], type=2)
    return [
        dict(size=312, id={"handle": 500 + node}, node_id=node, logical_node_type_id=node % CPUS)
        | (gpu if node >= CPUS else {"type": 1})
        for node in range(CPUS + 2)
    ]


def _kernels(records):
    return list(dict.fromkeys(r.name for r in records if r.domain == "KERNEL_DISPATCH"))


def process(records, pid=PID):
    """One entry of the JSON's list."""
    kernels, lists = _kernels(records), {"kernel_dispatch": []}
    for one in records:
        kind, names = list(DOMAINS).index(one.domain), DOMAINS[one.domain]
        entry = dict(
            size=184, kind=kind, operation=names.index(one.name) if one.name in names else 1
        )
        entry |= dict(thread_id=pid, correlation_id={"internal": one.id, "external": 0})
        entry |= dict(start_timestamp=one.start, end_timestamp=one.end)
        name = _LISTS.get(one.domain.partition("_")[0], one.domain.lower())
        if one.gpu is not None:
            agent, entry["stream_id"] = {"handle": 500 + CPUS + one.gpu}, {"handle": one.stream}
        if name == "kernel_dispatch":
            info = dict(size=72, agent_id=agent, queue_id={"handle": one.queue}, dispatch_id=one.id)
            info |= dict(kernel_id=kernels.index(one.name) + 1, group_segment_size=64)
            info |= dict(workgroup_size=dict(x=256, y=1, z=1), grid_size=dict(x=155_648, y=1, z=1))
            entry["dispatch_info"] = info
        elif name == "memory_copy":
            source = {"handle": 500 + one.source}
            entry |= dict(src_agent_id=source, dst_agent_id=agent, bytes=one.size)
        elif name == "hip_api":
            entry["args"] = [{"type": "size_t", "name": "sizeBytes", "value": str(one.size)}]
        lists.setdefault(name, []).append(entry)
    domains = [{"kind": kind, "operations": names} for kind, names in DOMAINS.items()]
    texts = [{"key": one.id, "value": one.text} for one in records if one.text]
    symbols = [
        dict(
            size=88,
            kernel_id=n,
            kernel_name="_Z1.kd",
            formatted_kernel_name=name,
            arch_vgpr_count=16,
        )
        for n, name in enumerate(kernels, 1)
    ]
    return {
        "metadata": {"node": {"hostname": HOST}, "pid": pid, "command": ["train", SECRET]},
        "agents": _agents(),
        "strings": {"buffer_records": domains, "marker_api": texts, "att_filenames": ["a", "b"]},
        "kernel_symbols": symbols,
        "summary": [],
        "callback_records": {"counter_collection": []},
        "buffer_records": lists | {"scratch_memory": []},
    }


def as_json(*processes, **style):
    style = style or {"separators": (",", ":")}
    return json.dumps({"rocprofiler-sdk-tool": processes}, **style).encode()


_EXTENTS = " ".join(f"{part}_size_{axis}" for part in ("workgroup", "grid") for axis in "xyz")
_ROCPD = {
    "metadata": "tag:TEXT value:TEXT",
    "string": "string:TEXT",
    "info_node": "hostname:TEXT",
    "info_process": "pid command:TEXT environment:JSONB",
    "info_thread": "pid tid name:TEXT",
    "info_agent": "type:TEXT absolute_index type_index product_name:TEXT extdata:JSONB",
    "info_kernel_symbol": "kernel_name:TEXT display_name:TEXT arch_vgpr_count",
    "track": "pid tid",
    "event": "category_id stack_id correlation_id extdata:JSONB",
    "region": "pid tid start end name_id event_id",
    "sample": "track_id timestamp event_id",
    "kernel_dispatch": "pid tid agent_id kernel_id queue_id stream_id start end "
    f"group_segment_size {_EXTENTS} event_id",
    "memory_copy": "pid tid start end name_id dst_agent_id src_agent_id size stream_id event_id",
}


def save_rocpd(path, records, pid=PID):
    """Add one process to the database. No id is the number that it stands for."""
    strings = list(
        dict.fromkeys([*DOMAINS, *(name for names in DOMAINS.values() for name in names)])
    )
    kernels, rows = _kernels(records), {name: [] for name in _ROCPD}
    rows["metadata"] = [(1, "schema_version", "3")]
    rows["string"] = list(enumerate(strings))
    rows["info_node"] = [(1, HOST)]
    rows["info_process"] = [(1, pid, f"train --token {SECRET}", json.dumps({"TOKEN": SECRET}))]
    rows["info_thread"], rows["track"] = [(2, 1, pid, None)], [(3, 1, 2)]
    for one in _agents():
        known = (one["node_id"], one["logical_node_type_id"], one.get("product_name"))
        kind = "GPU" if one["type"] == 2 else "CPU"
        rows["info_agent"].append((10 + one["node_id"], kind, *known, json.dumps(one)))
    rows["info_kernel_symbol"] = [(n, "_Z1.kd", name, 16) for n, name in enumerate(kernels)]
    for n, one in enumerate(records, 1):
        message = json.dumps({"message": one.text} if one.text else {})
        rows["event"].append((n, strings.index(one.domain), one.id, 0, message))
        times, agent = (one.start, one.end), 10 + CPUS + (one.gpu or 0)
        if one.domain == "KERNEL_DISPATCH":
            target = (agent, kernels.index(one.name), one.queue, one.stream)
            rows["kernel_dispatch"].append(
                (n, 1, 2, *target, *times, 64, 256, 1, 1, 155_648, 1, 1, n)
            )
        elif one.domain == "MEMORY_COPY":
            moved = (agent, 10 + one.source, one.size, one.stream)
            rows["memory_copy"].append((n, 1, 2, *times, strings.index(one.name), *moved, n))
        elif one.start == one.end:
            rows["sample"].append((n, 3, one.start, n))
        else:
            rows["region"].append((n, 1, 2, *times, strings.index(one.name), n))
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        for name, columns in _ROCPD.items():
            table = f"rocpd_{name}_0199_{pid}"
            types = [f"{column}:BIGINT".split(":")[:2] for column in columns.split()]
            declared = ", ".join(f'"{column}" {kind}' for column, kind in types)
            guid = f"guid TEXT DEFAULT '01990000-0000-7000-8000-{pid:012}'"
            database.execute(f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, {guid}, {declared})")
            database.execute(f"CREATE VIEW IF NOT EXISTS rocpd_{name} AS SELECT * FROM {table}")
            names = ", ".join(f'"{column}"' for column, _ in types)
            insert = f"INSERT INTO {table} (id, {names}) VALUES (?{', ?' * len(types)})"
            database.executemany(insert, rows[name])
    return path


def as_legacy(records, old=False):
    """An old file starts its `ts` near zero, counts only GPUs, and ends flows on row 0."""
    first_gpu, shift = (0, BOOT // 1000) if old else (CPUS, 0)
    lanes = {0: "Markers and Ranges", 2: "CPU HIP API", 1: "COPY"}
    for n in range(first_gpu + 2):
        lanes |= {6 + n: f"GPU{n}"} | ({} if old else {518 + n: f"GPU Barriers{n}"})
    events = [{}]
    for n, (pid, name) in enumerate(lanes.items()):
        events.append(dict(args={"name": name}, ph="M", pid=pid, name="process_name", sort_index=n))
    calls, flows = {}, []
    for one in records:
        ts, dur = one.start // 1000 - shift, (one.end - one.start) // 1000
        args, name = (
            {"BeginNs": str(one.start), "EndNs": str(max(one.end, one.start + 1))},
            one.name,
        )
        if one.gpu is None:
            pid, tid, name = 2 if name.startswith("hip") else 0, PID, one.text or name
            args["args"], calls[one.id] = f"( sizeBytes({one.size}) kind(1))", ts + dur
        else:
            pid, tid, args["dev-id"] = 6 + first_gpu + one.gpu, one.stream, str(first_gpu + one.gpu)
            pid, name = (1, "CopyHostToDevice") if one.size else (pid, f"{name} [clone .kd]")
            if one.id in calls:
                flow = dict(cat="DataFlow", id=len(flows), name="dep")
                flows.append(dict(ts=calls[one.id], ph="s", pid=2, tid=PID, **flow))
                flows.append(dict(ts=ts, ph="t", pid=pid, tid=0 if old else tid, **flow))
        times = dict(ts=str(ts), dur=str(dur))
        events.append(dict(ph="X", name=name, pid=str(pid), tid=str(tid), **times, args=args))
    hardware = {}
    for node in range(CPUS + 2):
        facts = dict(Node=str(node), DeviceType="GPU" if node >= CPUS else "CPU", Name="gfx942")
        hardware |= {f"Agent{node + 1}.{key}": value for key, value in facts.items()}
    listed = "\n,".join(map(json.dumps, events + flows))
    return f'{{ "traceEvents":[{listed}\n],\n"otherData": {json.dumps(hardware)}}}'.encode()
