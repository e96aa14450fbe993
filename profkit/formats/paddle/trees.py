"""Paddle's stored thread trees to a Trace."""

import re
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import pairwise

import msgspec
import numpy as np

from profkit.enrich import build
from profkit.errors import ProfkitError
from profkit.formats import paddle_terms as terms
from profkit.formats import wire
from profkit.formats.keep import Keep
from profkit.formats.paddle import nodes
from profkit.formats.piles import Pile
from profkit.formats.pool import ordered_map
from profkit.model.arrays import Array, Interner, Ints, find, lookup, pack, run_starts
from profkit.model.events import DeviceEvents, HostEvents, MemoryEvents
from profkit.model.kinds import HOST_KINDS, Kind, Role
from profkit.model.repair import MAX_TIME_NS, NO_END
from profkit.model.trace import Info, Stream, Thread, Trace

_RUN_BYTES = 2**20  # A worker parses about this much at a time, which is thousands of nodes.
_VARINT = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
# A node's tag and length, its id and parent, and the start of its event.
_NODE_START = re.compile(rb"\x12%b\x08%b\x10%b\x1a%b\x0a" % ((_VARINT,) * 4))
_FIRST_RESERVED_TYPE = 2


def _runs(data: bytearray) -> Iterator[bytes]:
    """Cut where a node seems to start. If the run before parses, the guess was right."""
    cuts = [0]
    while found := _NODE_START.search(data, cuts[-1] + _RUN_BYTES):
        cuts.append(found.start())
    return (bytes(memoryview(data)[a:b]) for a, b in pairwise([*cuts, len(data)]))


class Trees:
    def __init__(self, keep: Keep) -> None:
        self._parse = partial(nodes.parse, keep=keep)
        self._names, self._details = Interner[bytes](), Interner[bytes]()
        self._names.numbers([b""])
        self._details.numbers([b"{}"])
        self._host, self._calls, self._device, self._memory = Pile(), Pile(), Pile(), Pile()
        self._threads: list[Thread] = []

    def add_thread(self, data: bytearray) -> None:
        self._threads.append(Thread(0, len(self._threads)))
        unparsed: list[bytes] = []
        with closing(ordered_map(self._parse, _runs(data))) as results:
            for run, found in results:
                # The cut was wrong, so take all that follows in one go.
                if found is None or unparsed:
                    unparsed.append(run)
                else:
                    self._add(found)
        if unparsed:
            found = self._parse(b"".join(unparsed))
            if found is None:
                raise ProfkitError(wire.CORRUPT)
            self._add(found)

    def _add(self, found: nodes.Nodes) -> None:
        thread = self._threads[-1]
        self._threads[-1] = Thread(
            thread.pid or found.process_id,
            thread.tid if found.thread_id is None else found.thread_id,
        )
        found.calls["owner"] += len(self._host)
        found.memory["owner"] += len(self._host)
        found.device["owner"] += len(self._calls)
        found.host["thread"] = np.full(len(found.host["id"]), len(self._threads) - 1, np.int32)
        names, details = self._names.numbers(found.names), self._details.numbers(found.details)
        piles = (self._host, self._calls, self._device, self._memory)
        parts = (found.host, found.calls, found.device, found.memory)
        for pile, columns in zip(piles, parts, strict=True):
            columns["name"] = names[columns["name"]]
            if "details" in columns:
                columns["details"] = details[columns["details"]]
            pile.add(columns)

    def finish(self, info: Info) -> Trace:
        trace = Trace(info=info)
        if not self._threads:
            return trace
        trace.threads = [
            t._replace(name=info.extra_info.get(str(t.tid), "")) for t in self._threads
        ]
        trace.details = list(map(msgspec.json.decode, self._details))
        texts = Interner[str]()
        decoded = [name.decode(errors="replace") for name in self._names]
        damaged = sum(
            text.encode() != name for text, name in zip(decoded, self._names, strict=True)
        )
        trace.warnings.add("invalid_utf8", "a name held bytes that are not UTF-8", damaged)
        renumber = texts.numbers(decoded)
        stored, calls, device, memory = parts = [
            pile.drain() for pile in (self._host, self._calls, self._device, self._memory)
        ]
        for columns in parts:
            columns["name"] = renumber[columns["name"]]

        parent, thread = _parent_rows(stored), stored["thread"]
        is_root = parent < 0
        row = np.where(is_root, -1, np.cumsum(~is_root, dtype=np.int32) - 1)
        stored["parent"] = row[parent]
        ranges = {key: stored.pop(key)[~is_root] for key in list(stored)}
        for columns in (calls, memory):
            owner = columns.pop("owner")
            columns["parent"], columns["thread"] = row[owner], thread[owner]
        for columns in (ranges, calls, device, memory):
            _check_times(columns)

        meanings = _meanings(texts, ranges.pop("type"), ranges["name"], HOST_KINDS, Kind.INTERNAL)
        trace.host = HostEvents.of(**ranges, **meanings)
        first_call = len(trace.host)
        if len(calls["start"]):
            runtime = HostEvents.of(**calls, kind=Kind.RUNTIME, category=texts["CudaRuntime"])
            trace.host = HostEvents.join([trace.host, runtime])

        streams = Interner[tuple[int, int]]()
        tracks = zip(device.pop("device").tolist(), device.pop("stream").tolist(), strict=True)
        device["stream"], device["launch"] = (
            streams.numbers(tracks),
            device.pop("owner") + first_call,
        )
        trace.streams = [Stream(number % 2**31, stream % 2**64) for number, stream in streams]
        kinds = (Kind.COPY, Kind.FILL)
        meanings = _meanings(texts, device.pop("type"), device["name"], kinds, Kind.KERNEL)
        trace.device = DeviceEvents.of(**device, **meanings)

        used, place = np.unique(memory["name"], return_inverse=True)
        known = list(texts)
        memory["name"] = texts.numbers(terms.place(known[number]) for number in used)[place]
        reserves = memory.pop("type") >= _FIRST_RESERVED_TYPE
        trace.memory = MemoryEvents.of(**memory, role=np.where(reserves, Role.RESERVE, Role.NONE))
        trace.names = list(texts)
        _lift_shapes(trace)
        try:
            return build.assemble(trace, stored_tree=True)
        except ValueError as error:
            raise ProfkitError(f"{wire.CORRUPT}: {error}") from error


def _parent_rows(stored: dict[str, Array]) -> Ints:
    ids, parent, thread = stored.pop("id"), stored["parent"], stored["thread"]
    rows = np.arange(len(ids))
    first = np.maximum.accumulate(np.where(run_starts(thread), rows, 0))
    if np.array_equal(ids, rows - first):  # This is how Paddle numbers them.
        found = np.where((parent >= 0) & (parent < len(ids) - first), first + parent, -1)
        found[thread[found] != thread] = -1
    else:
        keys = pack(np.tile(thread, 2), np.concatenate([ids, parent]))
        found = find(keys[: len(ids)], keys[len(ids) :])
    if ((found < 0) != (parent == -1)).any():
        raise ProfkitError(f"{wire.CORRUPT}: an event's parent is missing")
    return found


def _check_times(columns: dict[str, Array]) -> None:
    start = columns["start"]
    if len(start) and (start.min() < 0 or start.max() >= MAX_TIME_NS):
        raise ProfkitError(f"{wire.CORRUPT}: an event's start is not a time")
    if (end := columns.get("end")) is not None:
        end[(end <= 0) & (start > 0) | (end >= MAX_TIME_NS)] = NO_END


def _meanings(
    texts: Interner[str], types: Ints, names: Ints, allowed: tuple[Kind, ...], otherwise: Kind
) -> dict[str, Array]:
    """Kind, role and category, worked out once for each type and name that occur together."""
    known = list(texts)
    types = np.clip(types, 0, 255)
    key = names.astype(np.int64) * (int(types.max(initial=0)) + 1) + types
    example = np.full(int(key.max(initial=0)) + 1, -1, np.int32)
    example[key] = np.arange(len(key), dtype=np.int32)
    table = np.zeros((3, len(example)), np.int32)
    for number in np.flatnonzero(example >= 0).tolist():
        type_name = terms.type_name(int(types[example[number]]))
        kind, role = terms.meaning(type_name, known[names[example[number]]])
        if kind not in allowed or kind == Kind.RUNTIME:
            kind, role = otherwise, Role.NONE
        table[:, number] = kind, role, texts[type_name]
    kinds, roles = table[:2].astype(np.int8)
    return {"kind": kinds[key], "role": roles[key], "category": table[2][key]}


def _lift_shapes(trace: Trace) -> None:
    """Paddle 2.6 hangs a static operator's shapes on its infer_shape phase."""
    host = trace.host
    if len(trace.details) == 1:
        return
    rows = np.flatnonzero(host.is_a(Kind.PHASE) & (host.details > 0))
    parent = host.parent[rows]
    lacks = (lookup(host.kind, parent, -1) == Kind.OPERATOR) & (host.details[parent] == 0)
    host.details[parent[lacks]] = host.details[rows[lacks]]
