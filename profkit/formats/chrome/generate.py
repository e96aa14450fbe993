"""Chrome events made from the model, in the dialect that `dialects.native` reads."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from profkit.formats.chrome.batch import EMPTY, Batch, Label, Scalar
from profkit.formats.chrome.dialects.base import MEMORY_COLUMNS
from profkit.formats.chrome.dialects.native import DEVICE_PID, category
from profkit.formats.chrome.source import Track
from profkit.formats.chrome.times import ABSENT
from profkit.formats.pool import EVENTS_IN_A_TASK
from profkit.model.arrays import Interner, Ints
from profkit.model.events import Slices
from profkit.model.kinds import WORK_KINDS, Kind, Repair, Role
from profkit.model.trace import Trace

_FIRST_FLOW_ID = 2**40  # This is above the correlation ids, which a producer's own flows use.


def all_events(trace: Trace) -> Iterator[Batch]:
    """Every event, with times counted from zero."""
    threads: list[Track] = [(thread.pid, thread.tid) for thread in trace.threads]
    streams: list[Track] = [(DEVICE_PID + stream.device, stream.id) for stream in trace.streams]
    host, device, frames = trace.host, trace.device, trace.frames
    yield track_names(trace, threads, streams, named=())
    nodes = np.arange(len(host), dtype=np.int32)
    yield from _slices(trace, host, threads, host.thread, node=nodes, parent=host.parent)
    yield from _slices(trace, frames, threads, frames.thread)
    yield from _slices(trace, device, streams, device.stream, parent=device.launch)
    yield from arrows(trace, threads, streams, base=0)
    yield from _timers(trace, threads)
    yield from _memory(trace, threads)
    yield from _counters(trace, threads)


def track_names(
    trace: Trace,
    threads: Sequence[Track],
    streams: Sequence[Track],
    *,
    named: Collection[Track | Scalar],
) -> Batch:
    """A name for each process and track that is not in `named`."""
    names: dict[Label, str] = {}

    def give(track: Track, name: str, process_name: str) -> None:
        if track[0] not in named and process_name:
            names[Label("M", None, "process_name", track[0], None)] = process_name
        if track not in named and name:
            names[Label("M", None, "thread_name", *track)] = name

    for track, thread in zip(threads, trace.threads, strict=True):
        give(track, thread.name, thread.process_name)
    for track, stream in zip(streams, trace.streams, strict=True):
        give(track, stream.name or f"stream {stream.id}", f"GPU {stream.device}")
    no_time = np.full(len(names), ABSENT)
    args = _encoded({"name": name} for name in names.values())
    return Batch(list(names), np.arange(len(names)), no_time, no_time, args, [EMPTY] * len(names))


def arrows(
    trace: Trace,
    threads: Sequence[Track],
    streams: Sequence[Track],
    base: int,
    *,
    but_first: bool = False,
) -> Iterator[Batch]:
    """A flow from each launch to each of its device events. `but_first` leaves out the first."""
    host, device = trace.host, trace.device
    work = np.flatnonzero((device.launch >= 0) & device.is_a(*WORK_KINDS))
    if but_first:
        work = np.delete(work, np.unique(device.launch[work], return_index=True)[1])
    for rows in _in_batches(work):
        launch, ids = device.launch[rows], (rows + _FIRST_FLOW_ID).tolist()
        for phase, tracks, track, time, rest in (
            ("s", threads, host.thread[launch], host.start[launch], b'{"id":%d}'),
            ("f", streams, device.stream[rows], device.start[rows], b'{"id":%d,"bp":"e"}'),
        ):
            labels = [Label(phase, "launch", "launch", *one) for one in tracks]
            keys = [Raw(rest % number) for number in ids]
            no_time = np.full(len(rows), ABSENT)
            yield Batch(labels, track, time - base, no_time, [EMPTY] * len(rows), keys)


def _in_batches(rows: Ints) -> Iterator[Ints]:
    return (
        rows[first : first + EVENTS_IN_A_TASK] for first in range(0, len(rows), EVENTS_IN_A_TASK)
    )


def _encoded(objects: Iterable[dict[str, Any]]) -> list[Raw]:
    return list(map(Raw, map(msgspec.json.encode, objects)))


def _batch(
    label_of: Callable[..., Label], keys: Sequence[Ints], ts: Ints, args: list[Raw]
) -> Batch:
    numbers = Interner[tuple[int, ...]]()
    label = numbers.numbers(zip(*(key.tolist() for key in keys), strict=True))
    labels = [label_of(*key) for key in numbers]
    return Batch(labels, label, ts, np.full(len(ts), ABSENT), args, [EMPTY] * len(ts))


def _slices(
    trace: Trace, events: Slices, tracks: Sequence[Track], track: Ints, **ids: Ints
) -> Iterator[Batch]:
    def label_of(kind: int, role: int, original: int, name: int, track: int) -> Label:
        cat = category(Kind(kind), Role(role), trace.names[original])
        return Label("i" if kind == Kind.MARK else "X", cat, trace.names[name], *tracks[track])

    ids["correlation"] = events.correlation
    for rows in _in_batches(np.arange(len(events))):
        part = events.take(rows)
        args: list[dict[str, Any]] = [{} for _ in rows]
        for key, column in ids.items():
            for one, value in zip(args, column[rows].tolist(), strict=True):
                if value >= 0:
                    one[key] = value
        for row in np.flatnonzero(part.details).tolist():
            args[row]["details"] = trace.details[part.details[row]]
        for row in np.flatnonzero(part.repair).tolist():
            args[row]["repair"] = Repair(part.repair[row]).name.lower()
        keys = (part.kind, part.role, part.category, part.name, track[rows])
        batch = _batch(label_of, keys, part.start, _encoded(args))
        batch.dur = np.where(part.is_a(Kind.MARK), ABSENT, part.duration)
        yield batch


def _timers(trace: Trace, threads: Sequence[Track]) -> Iterator[Batch]:
    done = 0
    for batch in _slices(trace, trace.timers, threads, trace.timers.thread):
        ids = [Raw(b'{"id":%d}' % number) for number in range(done, done + len(batch))]
        no_time = np.full(len(batch), ABSENT)
        for phase, time in (("b", batch.ts), ("e", batch.ts + batch.dur)):
            labels = [label._replace(ph=phase) for label in batch.labels]
            yield Batch(labels, batch.label, time, no_time, batch.args, ids)
        done += len(batch)


def _memory(trace: Trace, threads: Sequence[Track]) -> Iterator[Batch]:
    def label_of(role: int, thread: int) -> Label:
        return Label("i", category(Kind.MEMORY, Role(role)), "[memory]", *threads[thread])

    for rows in _in_batches(np.arange(len(trace.memory))):
        part = trace.memory.take(rows)
        places, changes = trace.text(part.name), part.change.tolist()
        args = [{"place": p, "change": change} for p, change in zip(places, changes, strict=True)]
        for key in (key for key in MEMORY_COLUMNS if key not in ("change", "role")):
            for one, value in zip(args, getattr(part, key).tolist(), strict=True):
                if value != -1:  # As text, an address survives tools that read numbers as doubles.
                    one[key] = hex(value % 2**64) if key == "address" else value
        yield _batch(label_of, (part.role, part.thread), part.start, _encoded(args))


def _counters(trace: Trace, threads: Sequence[Track]) -> Iterator[Batch]:
    def label_of(name: int, thread: int) -> Label:
        return Label("C", None, trace.names[name], *threads[thread])

    for rows in _in_batches(np.arange(len(trace.counters))):
        part = trace.counters.take(rows)
        args = _encoded({"value": value} for value in part.value.tolist())
        yield _batch(label_of, (part.name, part.thread), part.start, args)
