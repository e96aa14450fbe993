"""Chrome events made from the model, in the dialect that `dialects.native` reads."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial

import msgspec
import numpy as np
from msgspec import Raw

from profkit.formats.chrome.batch import EMPTY, Batch, Label, Scalar
from profkit.formats.chrome.dialects.base import MEMORY_COLUMNS
from profkit.formats.chrome.dialects.native import DEVICE_PID, category
from profkit.formats.chrome.source import Track
from profkit.formats.chrome.times import ABSENT
from profkit.formats.messages import shared
from profkit.formats.pool import EVENTS_IN_A_TASK
from profkit.model.arrays import Ints, objects
from profkit.model.events import Slices
from profkit.model.groups import Groups
from profkit.model.kinds import WORK_KINDS, Kind, Repair, Role
from profkit.model.trace import Trace

_FIRST_FLOW_ID = 2**40  # This is above the correlation ids, which a producer's own flows use.


Part = Callable[[], Iterable[Batch]]
"""It makes some of the events when it is called, which a worker can do."""


class _Args(msgspec.Struct, gc=False, omit_defaults=True):
    node: int = -1
    parent: int = -1
    correlation: int = -1
    details: Raw | None = None
    repair: str | None = None


def all_events(trace: Trace) -> Iterator[Batch]:
    """Every event, with times counted from zero."""
    return (batch for part in all_parts(trace) for batch in part())


def all_parts(trace: Trace) -> Iterator[Part]:
    threads: list[Track] = [(thread.pid, thread.tid) for thread in trace.threads]
    streams: list[Track] = [(DEVICE_PID + stream.device, stream.id) for stream in trace.streams]
    host, device, frames = trace.host, trace.device, trace.frames
    yield lambda: [track_names(trace, threads, streams, named=())]
    yield from _parts(len(host), _slices, trace, host, threads, host.thread, host.parent)
    yield from _parts(len(frames), _slices, trace, frames, threads, frames.thread, None)
    yield from _parts(len(device), _slices, trace, device, streams, device.stream, device.launch)
    yield from arrows(trace, threads, streams, base=0)
    yield from _parts(len(trace.timers), _timers, trace, threads)
    yield from _parts(len(trace.memory), _memory, trace, threads)
    yield from _parts(len(trace.counters), _counters, trace, threads)


def _parts(count: int, make: Callable[..., Iterable[Batch]], *arguments: object) -> Iterator[Part]:
    """`make` gets a slice of the `count` rows as its last argument."""
    for first in range(0, count, EVENTS_IN_A_TASK):
        yield partial(make, *arguments, slice(first, min(first + EVENTS_IN_A_TASK, count)))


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
) -> Iterator[Part]:
    """A flow from each launch to each of its device events. `but_first` leaves out the first."""
    host, device = trace.host, trace.device
    work = np.flatnonzero((device.launch >= 0) & device.is_a(*WORK_KINDS))
    if but_first:
        work = np.delete(work, np.unique(device.launch[work], return_index=True)[1])

    def flows(part: slice) -> Iterator[Batch]:
        rows = work[part]
        launch, ids = device.launch[rows], (rows + _FIRST_FLOW_ID).tolist()
        for phase, tracks, track, time, rest in (
            ("s", threads, host.thread[launch], host.start[launch], b'{"id":%d}'),
            ("f", streams, device.stream[rows], device.start[rows], b'{"id":%d,"bp":"e"}'),
        ):
            labels = [Label(phase, "launch", "launch", *one) for one in tracks]
            keys = [Raw(rest % number) for number in ids]
            no_time = np.full(len(rows), ABSENT)
            yield Batch(labels, track, time - base, no_time, [EMPTY] * len(rows), keys)

    return _parts(len(work), flows)


def _encoded(values: Iterable[object]) -> list[Raw]:
    return list(map(Raw, map(msgspec.json.encode, values)))


def _batch(
    label_of: Callable[..., Label], keys: Sequence[Ints], ts: Ints, args: list[Raw]
) -> Batch:
    groups = Groups(*keys)
    labels = list(map(label_of, *(key[groups.example].tolist() for key in keys)))
    return Batch(labels, groups.of_row, ts, np.full(len(ts), ABSENT), args, [EMPTY] * len(ts))


def _slices(
    trace: Trace,
    events: Slices,
    tracks: Sequence[Track],
    track: Ints,
    parent: Ints | None,
    rows: slice,
) -> Iterator[Batch]:
    def label_of(kind: int, role: int, original: int, name: int, track: int) -> Label:
        cat = category(Kind(kind), Role(role), trace.names[original])
        return Label("i" if kind == Kind.MARK else "X", cat, trace.names[name], *tracks[track])

    def details_of(number: int) -> Raw | None:
        return Raw(msgspec.json.encode(trace.details[number])) if number else None

    part = events.take(rows)
    absent = np.full(len(part), -1)
    columns = (
        np.arange(rows.start, rows.stop) if events is trace.host else absent,
        absent if parent is None else parent[rows],
        np.maximum(part.correlation, -1),
        shared(details_of, part.details),
        objects(one.name.lower() if one else None for one in Repair)[part.repair],
    )
    args = _encoded(map(_Args, *(column.tolist() for column in columns)))
    keys = (part.kind, part.role, part.category, part.name, track[rows])
    batch = _batch(label_of, keys, part.start, args)
    batch.dur = np.where(part.is_a(Kind.MARK), ABSENT, part.duration)
    yield batch


def _timers(trace: Trace, threads: Sequence[Track], rows: slice) -> Iterator[Batch]:
    (batch,) = _slices(trace, trace.timers, threads, trace.timers.thread, None, rows)
    ids = [Raw(b'{"id":%d}' % number) for number in range(rows.start, rows.stop)]
    no_time = np.full(len(batch), ABSENT)
    for phase, time in (("b", batch.ts), ("e", batch.ts + batch.dur)):
        labels = [label._replace(ph=phase) for label in batch.labels]
        yield Batch(labels, batch.label, time, no_time, batch.args, ids)


def _memory(trace: Trace, threads: Sequence[Track], rows: slice) -> Iterator[Batch]:
    def label_of(role: int, thread: int) -> Label:
        return Label("i", category(Kind.MEMORY, Role(role)), "[memory]", *threads[thread])

    part = trace.memory.take(rows)
    places, changes = trace.text(part.name), part.change.tolist()
    args = [{"place": p, "change": change} for p, change in zip(places, changes, strict=True)]
    for key in (key for key in MEMORY_COLUMNS if key not in ("change", "role")):
        for one, value in zip(args, getattr(part, key).tolist(), strict=True):
            if value != -1:  # As text, an address survives tools that read numbers as doubles.
                one[key] = hex(value % 2**64) if key == "address" else value
    yield _batch(label_of, (part.role, part.thread), part.start, _encoded(args))


def _counters(trace: Trace, threads: Sequence[Track], rows: slice) -> Iterator[Batch]:
    def label_of(name: int, thread: int) -> Label:
        return Label("C", None, trace.names[name], *threads[thread])

    part = trace.counters.take(rows)
    args = _encoded({"value": value} for value in part.value.tolist())
    yield _batch(label_of, (part.name, part.thread), part.start, args)
