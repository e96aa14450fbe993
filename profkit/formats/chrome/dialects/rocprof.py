"""The results.json of AMD's legacy rocprof. Its processes are lanes, and flows are its links."""

import re
from typing import Any

import msgspec
import numpy as np

from profkit.formats.chrome.batch import Batch, Label, integer, integers, text_of, track_id
from profkit.formats.chrome.dialects import nvtx, rocm
from profkit.formats.chrome.dialects.base import (
    Dialect,
    HeaderValues,
    Links,
    Meaning,
    TrackId,
    TrackNames,
    byte_count,
    flows_as_slices,
    process_names,
    relabel,
    rename,
)
from profkit.formats.chrome.source import ROCPROF_FLOW
from profkit.formats.keep import Keep
from profkit.model.arrays import Array, Ints, append, find, last_not_after, lookup
from profkit.model.details import Details
from profkit.model.groups import Groups
from profkit.model.kinds import Kind
from profkit.model.repair import MAX_TIME_NS
from profkit.model.trace import Thread, Trace

_MARKERS, _COPIES, _HIP, _HSA = range(4)  # These are the pids of the lanes.
_FIRST_GPU, _FIRST_BARRIERS = 6, 518
_LANE = re.compile(r"(?:\d+ )?(?:COPY|CPU H(?:IP|SA) API|Markers and Ranges)")
_NO_WORK = re.compile(r"Unknown command type|<barrier packet>|Marker|Barrier")
_QUEUES_WORK = re.compile(r"(?i)launch|mem(?:cpy|set)|dispatch|async_copy")
_SIZE = re.compile(rb"sizeBytes[(=](\d{1,15})\b")
_AGENT = re.compile(r"Agent\d+\.DeviceType")
_MARK_NS = 1
_MARK, _UNKNOWN_GPU = "mark", "unknown"


class _Args(msgspec.Struct, gc=False):
    begin: Any = msgspec.field(default=-1, name="BeginNs")
    end: Any = msgspec.field(default=-1, name="EndNs")
    gpu: str | int | None = msgspec.field(default=None, name="gpu-id")
    device: str | int | None = msgspec.field(default=None, name="dev-id")
    queue: str | int | None = msgspec.field(default=None, name="queue-id")
    call: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="args")
    correlation: Any = -1


def _lane(label: Label) -> int:
    return integer(label.pid)


def _is_on_device(label: Label) -> bool:
    return _lane(label) == _COPIES or _lane(label) >= _FIRST_GPU


def _with_place(label: Label, place: tuple[Any, Any, Any]) -> Label:
    """Files with only kernels have the host's thread as `tid`, and all others the stream."""
    gpu, device, queue = place
    if gpu is not None:
        return label._replace(cat=f"{gpu} queue {queue or 0}")
    if device is None:
        device = _UNKNOWN_GPU if _lane(label) == _COPIES else _lane(label) - _FIRST_GPU
    return label._replace(cat=f"{device} {track_id(label.tid)}")


class LegacyRocprof(Dialect):
    detail_keys = ("grd", "wgr", "lds", "arch_vgpr", "vgpr")
    slice_args = _Args
    exact_times = False

    @staticmethod
    def wrote(first: Batch) -> bool:
        return any(map(_LANE.fullmatch, process_names(first)))

    def prepare(self, batch: Batch) -> None:
        names = nvtx.without_serial_numbers([text_of(one.name).encode() for one in batch.labels])
        rename(batch, map(bytes.decode, names))
        flows_as_slices(batch, ROCPROF_FLOW)

    def links(self, batch: Batch, rows: Ints) -> dict[str, Array]:
        found, labels, label = batch.read_args(rows, _Args), batch.labels, batch.label[rows]
        flow = integers([one.correlation for one in found])
        begin, end = integers([one.begin for one in found]), integers([one.end for one in found])
        lane = np.array(list(map(_lane, labels)), np.int64)[label]
        size = np.full(len(rows), -1)
        is_copy = np.array(["Memcpy" in text_of(one.name) for one in labels], bool)[label]
        stated = (_SIZE.search(bytes(found[row].call)) for row in np.flatnonzero(is_copy).tolist())
        size[is_copy] = [int(one[1]) if one else -1 for one in stated]
        work = np.flatnonzero(np.array(list(map(_is_on_device, labels)), bool)[label] & (flow < 0))
        places = ((one.gpu, one.device, one.queue) for one in map(found.__getitem__, work.tolist()))
        relabel(batch, rows[work], places, _with_place)
        marks = rows[(lane == _MARKERS) & (begin >= 0) & (end - begin <= _MARK_NS)]
        relabel(batch, marks, [_MARK] * len(marks), lambda one, cat: one._replace(cat=cat))
        tid = np.array([integer(one.tid) for one in labels], np.int64)[label]
        return {"begin": begin, "finish": end, "flow": flow, "size": size, "lane": lane, "tid": tid}

    def with_details(self, batch: Batch, rows: Ints, args: list[Any], keep: Keep) -> list[int]:
        return [n for n, one in enumerate(args) if one.grd]

    def meaning(self, label: Label, names: TrackNames) -> Meaning | None:
        name, lane = text_of(label.name), _lane(label)
        if label.cat == ROCPROF_FLOW:  # `arrange` takes these out again.
            return Meaning(Kind.MARK, name)
        if lane == _MARKERS:
            return rocm.marker(name, label.cat == _MARK)[0]
        if not _is_on_device(label):
            category = {_HIP: rocm.HIP, _HSA: rocm.HSA}.get(lane, "")
            return Meaning(Kind.RUNTIME, name, category=category)
        if lane >= _FIRST_BARRIERS or _NO_WORK.fullmatch(name):
            return None
        if name == "FillBuffer":
            return Meaning(Kind.FILL, name, category="")
        is_copy = lane == _COPIES or re.fullmatch(r"Copy[A-Z]\w+To[A-Z]\w+", name)
        return rocm.copy(name) if is_copy else rocm.kernel(name)

    def thread(self, label: Label, names: TrackNames) -> Thread:
        """A thread's ranges and its calls lie in different lanes."""
        return Thread(0, track_id(label.tid))

    def stream(self, label: Label, names: TrackNames) -> tuple[TrackId, TrackId]:
        device, _, stream = text_of(label.cat).partition(" ")
        return track_id(device), track_id(stream)

    def details(self, args: dict[str, Any]) -> Details:
        threads, block, shared = (byte_count(args.get(key), 0) for key in ("grd", "wgr", "lds"))
        if details := rocm.launch([threads, 1, 1], [block, 1, 1]):
            details["shared_memory"] = shared
            details["registers"] = byte_count(args.get("arch_vgpr", args.get("vgpr")), 0)
        return details

    def describe(self, trace: Trace, header: HeaderValues, labels: list[Label]) -> None:
        trace.info.producer = "rocprof"
        gpus = _gpus_by_node(header.get("otherData", dict[str, Any], {}))
        trace.info.device_properties = list(gpus.values())
        places = {text_of(one.cat).partition(" ")[0] for one in labels if _is_on_device(one)}
        used = sorted(int(place) for place in places if place.isdecimal() and len(place) < 10)
        # The releases that have lanes for barriers count the CPUs too.
        counts_cpus = any(_lane(one) >= _FIRST_BARRIERS for one in labels) and gpus.keys() >= {
            *used
        }
        numbers = {device: gpus[device]["id"] if counts_cpus else device for device in used}
        # HSA's copies name no GPU.
        trace.streams = [
            one._replace(device=numbers.get(one.device, min(numbers.values(), default=0)))
            for one in trace.streams
        ]

    def arrange(self, trace: Trace, links: Links) -> dict[str, Any]:
        _follow_flows(trace, links)
        for table, columns in ((trace.host, links.host), (trace.device, links.device)):
            begin, end = columns["begin"], columns["finish"]
            exact = (begin >= 0) & (end >= 0) & (np.maximum(begin, end) < MAX_TIME_NS)
            table.start[exact], table.end[exact] = begin[exact], end[exact]
        trace.host = trace.host.take(links.host["flow"] < 0)
        nvtx.split_off_timers(trace, trace.name_matches(trace.host.category, rocm.ROCTX.__eq__))
        return {}


def _gpus_by_node(hardware: dict[str, Any]) -> dict[int, dict[str, Any]]:
    """From the output of rocminfo, which the file ends with."""
    gpus: dict[int, dict[str, Any]] = {}
    agents = (key.partition(".")[0] for key in hardware if _AGENT.fullmatch(key))
    nodes = {integer(hardware.get(f"{agent}.Node")): agent for agent in agents}
    for node, agent in sorted(nodes.items()):
        if hardware[f"{agent}.DeviceType"] == "GPU":
            name = (
                f"{hardware.get(f'{agent}.MarketingName', '')} {hardware.get(f'{agent}.Name', '')}"
            )
            gpus[node] = {"id": len(gpus), "name": name.strip()}
            if (units := integer(hardware.get(f"{agent}.ComputeUnit"))) > 0:
                gpus[node]["sm_count"] = units
    return gpus


def _follow_flows(trace: Trace, links: Links) -> None:
    """Give each launch and its work one id. The times are still the file's microseconds."""
    host, device = trace.host, trace.device
    flow, lane = links.host["flow"], links.host["lane"]
    on_device = (lane == _COPIES) | (lane >= _FIRST_GPU)
    heads, tails = (np.flatnonzero((flow >= 0) & side) for side in (on_device, ~on_device))
    if not len(heads) or not len(device):
        return
    # Some releases end every flow on row 0 of its lane.
    head = _at_start(trace, links, heads, ("lane", "tid"))
    head = np.where(head >= 0, head, _at_start(trace, links, heads, ("lane",)))
    tail = lookup(tails, find(flow[tails], lookup(flow, head, -1)), -1)
    call = lookup(_calls_around(trace, links), tail, -1)
    linked = np.flatnonzero(call >= 0)
    host.correlation[call[linked]] = device.correlation[linked] = call[linked] + 1

    size = np.where(device.is_a(Kind.COPY), lookup(links.host["size"], call, -1), -1)
    sizes, number = np.unique(size[size >= 0], return_inverse=True)
    device.details[size >= 0] = len(trace.details) + number
    trace.details += [{"bytes": one} for one in sizes.tolist()]


def _at_start(trace: Trace, links: Links, heads: Ints, keys: tuple[str, ...]) -> Ints:
    """For each device event, the one of `heads` that lies at its start and agrees in `keys`."""
    tracks = Groups(*(append(links.host[key][heads], links.device[key]) for key in keys))
    of_heads, of_work = np.split(tracks.of_row, [len(heads)])
    start = trace.device.start
    head = lookup(heads, last_not_after(of_heads, trace.host.start[heads], of_work, start), -1)
    return np.where(trace.host.start[head] == start, head, -1)


def _calls_around(trace: Trace, links: Links) -> Ints:
    """For each host event, the call that queues work and was running at its start, or -1."""
    host = trace.host
    track = host.thread.astype(np.int64) * _FIRST_GPU + links.host["lane"] % _FIRST_GPU
    calls = np.flatnonzero(host.is_a(Kind.RUNTIME))
    calls = calls[trace.name_matches(host.name[calls], _QUEUES_WORK.search)]
    found = np.full(len(host), -1)
    # A flow can start at the very end of its call, in the microsecond in which the next begins.
    for time in (host.start, host.start - 1):
        call = lookup(calls, last_not_after(track[calls], host.start[calls], track, time), -1)
        found = np.where((call >= 0) & (host.end[call] >= host.start), call, found)
    return found
