"""Read the `Profile` of Paddle's legacy profiler: finished intervals, tied together by names alone.

An event's name is its path of ranges, as in `sgd/compute`. CUDA calls, device work and memory
blocks carry the path of the range that made them.
"""

import re
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from profkit.enrich import build
from profkit.errors import ProfkitError
from profkit.formats import paddle_terms as terms
from profkit.formats import schemas, wire
from profkit.formats.inputs import BLOCK_BYTES, DENSE_RATIO_FROM_BYTES, Input
from profkit.formats.keep import Keep
from profkit.formats.paddle.details import text
from profkit.model.arrays import (
    Interner,
    Ints,
    Mask,
    last_not_after,
    lookup,
    running_max,
    sort_order,
)
from profkit.model.events import DeviceEvents, HostEvents, MemoryEvents
from profkit.model.kinds import Kind
from profkit.model.repair import MAX_TIME_NS
from profkit.model.trace import Info, Stream, Thread, Trace

_HOST, _CUDA_CALL_BLOCK = 0, -1
_PLACES = {0: "gpu:{}", 1: "cpu", 2: "gpu_pinned", 3: "xpu:{}", 4: "npu:{}"}
_OPERATOR = re.compile(r"(?:pd_op\.)?[a-z][a-z0-9_]*(?: dygraph| grad_node)?|\w+GradNode\w*")
_NOT_OPERATOR = re.compile(
    r"compute|infer_shape|prepare_data|grad_node_creation|(?:int|ext)_reorder"
    r"|block_\d+|backward|grad"
)
_LAUNCH = re.compile(r"cu\w*(?:Launch(?!HostFunc)|Memset)")
_COPY_CALL = re.compile(r"cu\w*Memcpy")

Texts = Interner[str]


def read(source: Input, keep: Keep) -> Trace:
    source.ratio_from = DENSE_RATIO_FROM_BYTES
    trace, texts = Trace(info=Info("Paddle legacy")), Texts({"": 0})
    profile = _parse(source, trace)
    path = _read_events(trace, profile.events, texts)
    _read_memory(trace, profile.mem_events, texts, path)
    trace.names = list(texts)
    return build.assemble(trace)


def _parse(source: Input, trace: Trace) -> Any:
    data = bytearray()
    while block := source.read(BLOCK_BYTES):
        data += block
        if len(data) > wire.MAX_MESSAGE_BYTES:
            raise ProfkitError(
                "the file is larger than the 2 GiB that a legacy Paddle profile can hold"
            )
    message, cut_short = schemas.message("paddle_legacy", "Profile"), source.cut_short
    try:
        profile = message.FromString(bytes(data))
    except DecodeError:
        try:
            profile, cut_short = message.FromString(bytes(data[: _whole_fields(data)])), True
        except DecodeError as error:
            raise ProfkitError(wire.CORRUPT) from error
    source.count_events(len(profile.events) + len(profile.mem_events))
    if cut_short or not profile.HasField("end_ns"):  # That field follows the last event.
        if not profile.events:
            raise ProfkitError(wire.CUT_SHORT)
        trace.warnings.add("cut_short", "the file is cut short: some events are missing")
    return profile


def _whole_fields(data: bytearray) -> int:
    """How many bytes precede the field in which the file was cut."""
    stream, whole = BytesIO(data), 0
    try:
        for _, wire_type, size in wire.fields(stream):
            if wire_type == wire.LENGTH:
                wire.skip(stream, size)
            whole = stream.tell()
    except ProfkitError as error:
        if str(error) != wire.CUT_SHORT:
            raise
    return whole


def _bounded(values: Sequence[int], what: str) -> Ints:
    if max(values, default=0) >= MAX_TIME_NS:
        raise ProfkitError(f"{wire.CORRUPT}: {what} is out of range")
    return np.array(values, np.int64)


def _meaning(
    path: str, detail: str, on_host: bool, is_call: bool, is_copy: bool
) -> tuple[Kind, str]:
    own = path if detail in ("", "none") else detail
    if not on_host:
        return Kind.COPY if is_copy else Kind.FILL if own == "MEMSET" else Kind.KERNEL, own
    if is_call:
        return Kind.RUNTIME, re.sub(r"_v\d{4,}$", "", own)
    parts = path.split("/")
    is_operator = [
        bool(_OPERATOR.fullmatch(part))
        and not _NOT_OPERATOR.fullmatch(part)
        # At the most detailed level, `mul/mul0` tells one `mul` from another.
        and not (above and part.startswith(above) and part[len(above) :].isdecimal())
        for above, part in zip(["", *parts], parts, strict=False)
    ]
    if is_operator[-1]:
        return Kind.OPERATOR, parts[-1]
    return Kind.PHASE if any(is_operator) else Kind.INTERNAL, path


def _read_events(trace: Trace, events: Sequence[Any], texts: Texts) -> Ints:
    """Fill in the host and device events. Returns the path of each host event."""
    labels, tracks = Interner[tuple[Any, ...]](), Interner[tuple[bool, int, int]]()
    label_of, track_of, starts, ends, sizes = [], [], [], [], {}
    for row, event in enumerate(events):
        on_host, device, is_copy = event.type == _HOST, event.device_id, event.HasField("memcopy")
        if is_copy:
            sizes[row] = event.memcopy.bytes
        is_call = device == _CUDA_CALL_BLOCK
        label_of.append(labels[event.name, event.detail_info, on_host, is_call, is_copy])
        track_of.append(tracks[on_host, 0 if on_host else device, event.sub_device_id])
        starts.append(event.start_ns)
        ends.append(event.end_ns)

    table = np.zeros((len(labels), 6), np.int32)
    for number, (path, detail, *traits) in enumerate(labels):
        kind, name = _meaning(text(path), text(detail), *traits)
        role = terms.meaning("Operator", name)[1] if kind == Kind.OPERATOR else 0
        launches = kind == Kind.RUNTIME and bool(_LAUNCH.match(name) or _COPY_CALL.match(name))
        copies = kind == Kind.COPY or (launches and bool(_COPY_CALL.match(name)))
        table[number] = kind, role, texts[name], texts[text(path)], launches, copies
    kinds, roles, names, paths, launch, copy = table[label_of].T
    columns = {"kind": kinds, "role": roles, "name": names}
    columns |= {"start": _bounded(starts, "a time"), "end": _bounded(ends, "a time")}
    columns["details"] = np.zeros(len(starts), np.int32)
    columns["details"][list(sizes)] = 1 + np.arange(len(sizes))
    trace.details += [{"bytes": size} for size in sizes.values()]

    lanes = sorted(tracks)
    trace.streams = [Stream(device % 2**31, lane) for on, device, lane in lanes if not on]
    trace.threads = [Thread(0, lane) for on, _, lane in lanes if on]
    track = np.argsort(tracks.numbers(lanes))[track_of] - len(trace.streams)
    host = track >= 0
    trace.host = HostEvents.of(thread=track[host], **{k: c[host] for k, c in columns.items()})
    stream = track[~host] + len(trace.streams)
    trace.device = DeviceEvents.of(stream=stream, **{k: c[~host] for k, c in columns.items()})
    key = 2 * paths.astype(np.int64) + copy
    _link_launches(trace, key[host], launch[host] > 0, key[~host])
    return np.where(trace.host.is_a(Kind.RUNTIME), -1, paths[host])


def _link_launches(trace: Trace, host_key: Ints, launches: Mask, key: Ints) -> None:
    """The nth piece of work of a range came from its nth launch, if there are as many of each.

    A key is twice the path, plus one for a copy.
    """
    host, device = trace.host, trace.device
    calls = np.flatnonzero(launches)
    size = int(max(host_key.max(initial=0), key.max(initial=0))) + 1
    as_many = np.bincount(host_key[calls], minlength=size) == np.bincount(key, minlength=size)
    calls, work = calls[as_many[host_key[calls]]], np.flatnonzero(as_many[key])
    in_order = work[sort_order(key[work], device.start[work])]
    device.launch[in_order] = calls[sort_order(host_key[calls], host.start[calls])]

    rest, ranges = np.flatnonzero(~as_many[key]), np.flatnonzero(~host.is_a(Kind.RUNTIME))
    path = host_key[ranges] // 2
    found = last_not_after(path, host.start[ranges], key[rest] // 2, device.start[rest])
    device.launch[rest] = lookup(ranges, found, -1)
    guessed = lookup(np.bincount(path)[path], found, 0) > 1
    message = "device work has no launch call, and was given to the latest range of its name"
    trace.warnings.add("launch_guessed", message, guessed.sum())


def _read_memory(trace: Trace, blocks: Sequence[Any], texts: Texts, host_path: Ints) -> None:
    """Each block gives an allocation and a free. Its number stands in for an address."""
    if not blocks:
        return
    time = _bounded([b.start_ns for b in blocks] + [b.end_ns for b in blocks], "a time")
    size = _bounded([b.bytes for b in blocks], "a size")
    place = texts.numbers(_PLACES.get(b.place, "device:{}").format(b.device_id) for b in blocks)
    paths = [b.alloc_in for b in blocks] + [b.free_in for b in blocks]
    path = np.array([texts.get(text(one), -2) for one in paths])
    # A block's own thread number is counted apart from those of events, so it names no thread.
    thread = lookup(trace.host.thread, _open_range(trace.host, host_path, path, time), -1)
    # Paddle ends every block that is still alive when it stops.
    last_end = max(int(table.end.max(initial=0)) for table in (trace.host, trace.device))
    real = (np.arange(len(time)) < len(blocks)) | (time <= last_end) | (not last_end)
    if (thread[real] < 0).any():
        thread[thread < 0] = len(trace.threads)
        trace.threads.append(Thread(0, "memory"))
    trace.memory = MemoryEvents.of(
        start=time,
        name=np.tile(place, 2),
        thread=thread,
        change=np.concatenate([size, -size]),
        address=np.tile(1 + np.arange(len(blocks)), 2),
    ).take(real)


def _open_range(host: HostEvents, host_path: Ints, path: Ints, time: Ints) -> Ints:
    """A host row with each path that is open at each time, or -1."""
    order = sort_order(host_path, host.start)
    group, end = host_path[order], host.end[order]
    latest = last_not_after(group, host.start[order], path, time)
    # Where the latest to start has ended, one on another thread may still be open.
    is_longest = end == running_max(group, end)
    longest = np.maximum.accumulate(np.where(is_longest, np.arange(len(order)), 0))
    found = np.where(lookup(end, latest, -1) >= time, latest, lookup(longest, latest, -1))
    return np.where(lookup(end, found, -1) >= time, lookup(order, found, -1), -1)
