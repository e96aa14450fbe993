"""The plain meaning of Chrome events, and the places where a producer can differ from it."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from profkit.formats.chrome.batch import (
    Batch,
    Label,
    integer,
    text_of,
    track_id,
)
from profkit.formats.keep import Keep
from profkit.model.arrays import Array, Interner, Ints, Key
from profkit.model.details import Details, Field
from profkit.model.kinds import Kind, Role
from profkit.model.trace import Thread, Trace

TrackId = int | str
MAX_BYTES = 2**50


class Meaning(NamedTuple):
    kind: Kind
    name: str
    role: Role = Role.NONE
    category: str | None = None  # where it is not the event's own `cat`


class MemoryValues(NamedTuple):
    place: str
    change: int
    address: int = -1
    allocated: int = -1
    reserved: int = -1
    peak_allocated: int = -1
    peak_reserved: int = -1
    role: int = Role.NONE
    parent: int = -1


MEMORY_COLUMNS = MemoryValues._fields[1:]


@dataclass
class TrackNames:
    """What metadata events say."""

    processes: dict[TrackId, str] = field(default_factory=dict)
    threads: dict[tuple[TrackId, TrackId], str] = field(default_factory=dict)

    def process(self, label: Label) -> str:
        return self.processes.get(track_id(label.pid), "")

    def thread(self, label: Label) -> str:
        return self.threads.get((track_id(label.pid), track_id(label.tid)), "")


class Links(NamedTuple):
    """The columns from `Dialect.links` that the model has no place for, row for row."""

    host: dict[str, Array]
    device: dict[str, Array]


class Dialect:
    detail_keys: ClassVar[tuple[str, ...]] = ()
    """The args that `details` reads."""
    shape_keys: ClassVar[tuple[str, ...]] = ()
    """Those of them that `Keep.SHAPES` needs, if it is worth leaving the others out."""
    shape_signs: ClassVar[tuple[str, ...]] = ()
    """A slice with none of these has nothing for `Keep.SHAPES`, if that much is known."""
    slice_args: ClassVar[type[msgspec.Struct] | None] = None
    """All that `links` reads of a slice's args, if a reader may decode no more than that."""
    exact_times: ClassVar[bool] = True
    """Whether ts and dur alone give an event's time, so that a writer can clip them."""

    @staticmethod
    def wrote(first: Batch) -> bool:
        """Whether the first events of a file are this producer's."""
        return True

    # In a worker, for each batch

    def prepare(self, batch: Batch) -> None:
        """Change events before their phases are read."""

    def links(self, batch: Batch, rows: Ints) -> dict[str, Array]:
        """More columns for slices and instants, such as `correlation`. May relabel `batch`."""
        return {}

    def with_details(self, batch: Batch, rows: Ints, args: list[Any], keep: Keep) -> list[int]:
        """Which of `args` may have details. Each has a `detail_attribute` for every key kept."""
        return list(range(len(rows)))

    def is_memory(self, label: Label) -> bool:
        return False

    def memory_event(self, label: Label, args: dict[str, Any]) -> MemoryValues:
        raise NotImplementedError

    def counter_values(self, label: Label, args: dict[str, Any]) -> Iterator[tuple[str, float]]:
        for series, value in args.items():
            try:
                number = float(value)
            except (TypeError, ValueError, OverflowError):
                continue
            if math.isfinite(number):
                name = text_of(label.name)
                yield name if series in ("value", name) else f"{name} {series}", number

    # Once the whole file is read

    def meaning(self, label: Label, names: TrackNames) -> Meaning | None:
        """What a slice or instant is. None leaves it out of every table."""
        return Meaning(Kind.RANGE, text_of(label.name))

    def thread(self, label: Label, names: TrackNames) -> Thread:
        pid, tid = track_id(label.pid), track_id(label.tid)
        return Thread(pid, tid, names.thread(label), names.process(label))

    def stream(self, label: Label, names: TrackNames) -> tuple[TrackId, TrackId]:
        """The device and stream of a device event. A device that is no number is given one."""
        return track_id(label.pid), track_id(label.tid)

    def details(self, args: dict[str, Any]) -> Details:
        return {}

    def describe(self, trace: Trace, header: "HeaderValues", labels: list[Label]) -> None:
        """Fill in `trace.info`, and warn of what the header admits."""

    def arrange(self, trace: Trace, links: Links) -> dict[str, Any]:
        """Last changes to the events, still in file order. Returns options for `assemble`."""
        host = trace.host
        if len(host) < 2:
            return {}
        # A producer that writes a slice when it ends puts children first.
        same_thread = host.thread[1:] == host.thread[:-1]
        starts_fall = np.count_nonzero(same_thread & (host.start[1:] < host.start[:-1]))
        ends_fall = np.count_nonzero(same_thread & (host.end[1:] < host.end[:-1]))
        return {"children_first": starts_fall > ends_fall}


class HeaderValues:
    """Top-level keys, decoded on demand. One of the wrong type counts as absent."""

    def __init__(self, header: dict[str, msgspec.Raw]) -> None:
        self._header = header

    def has(self, key: str) -> bool:
        return key in self._header

    def get(self, key: str, shape: Any, default: Any = None) -> Any:
        try:
            return msgspec.json.decode(self._header[key], type=shape, strict=False)
        except (KeyError, msgspec.DecodeError):
            return default

    def device_properties(self) -> list[dict[str, Any]]:
        """PyTorch's and Paddle's list, under the names of Paddle's protobuf fields."""
        return [
            {_PROPERTIES.get(key, key): value for key, value in device.items()}
            for device in self.get("deviceProperties", list[dict[str, Any]], [])
        ]


_PROPERTIES = {
    "totalGlobalMem": "total_global_memory",
    "computeMajor": "compute_major",
    "computeMinor": "compute_minor",
    "maxThreadsPerBlock": "max_threads_per_block",
    "maxThreadsPerMultiprocessor": "max_threads_per_multiprocessor",
    "regsPerBlock": "regs_per_block",
    "regsPerMultiprocessor": "regs_per_multiprocessor",
    "warpSize": "warp_size",
    "sharedMemPerBlock": "shared_memory_per_block",
    "sharedMemPerMultiprocessor": "shared_memory_per_multiprocessor",
    "sharedMemPerBlockOptin": "shared_memory_per_block_optin",
    "smCount": "sm_count",
    "numSms": "sm_count",
}

LAUNCH_KEYS: dict[str, Field] = {
    "grid": "grid",
    "block": "block",
    "registers per thread": "registers",
    "shared memory": "shared_memory",
    "blocks per SM": "blocks_per_sm",
    "warps per SM": "warps_per_sm",
    "bytes": "bytes",
    "value": "value",
    "context": "context",
}
"""The args of device work that PyTorch and Paddle spell alike, with their keys in the model."""


def detail_attribute(key: str) -> str:
    return re.sub(r"\W", "_", key)


def renamed(args: dict[str, Any], keys: dict[str, Field]) -> Details:
    return {ours: args[theirs] for theirs, ours in keys.items() if theirs in args}


def byte_count(value: object, default: int = -1) -> int:
    """A size, unless no machine could have it."""
    size = integer(value)
    return size if 0 <= size < MAX_BYTES else default


def relabel(
    batch: Batch, rows: Ints, facts: Iterable[Key], change: Callable[[Label, Key], Label]
) -> None:
    """Move what `meaning` needs from the args of some events, one fact each, into their labels."""
    pairs = Interner[tuple[int, Key]]()
    numbers = pairs.numbers(zip(batch.label[rows].tolist(), facts, strict=True))
    changed = [change(batch.labels[label], fact) for label, fact in pairs]
    batch.label = batch.label.copy()
    batch.label[rows] = numbers + len(batch.labels)
    batch.labels = [*batch.labels, *changed]


def rename(batch: Batch, names: Iterable[str]) -> None:
    """Give each label a new name, and merge those that are then equal."""
    keys = Interner[tuple[Any, ...]]()
    batch.label = keys.numbers(
        (ph, cat, old and new, pid, tid)
        for (ph, cat, old, pid, tid), new in zip(batch.labels, names, strict=True)
    )[batch.label]
    batch.labels = list(map(Label._make, keys))


def flows_as_slices(batch: Batch, category: str) -> None:
    """Make an event of each end of these flows, with the flow's id as its `correlation`."""
    is_flow = [label.cat == category and label.ph in ("s", "t", "f") for label in batch.labels]
    if not any(is_flow) or batch.rest is None:
        return
    rows = np.flatnonzero(np.array(is_flow)[batch.label]).tolist()
    batch.args = args = list(batch.args)
    for row in rows:
        args[row] = msgspec.Raw(bytes(batch.rest[row]).replace(b'"id":', b'"correlation":', 1))
    batch.dur = batch.dur.copy()
    batch.dur[rows] = 0
    pairs = zip(batch.labels, is_flow, strict=True)
    batch.labels = [label._replace(ph="X") if flow else label for label, flow in pairs]


def process_names(first: Batch) -> list[str]:
    is_name = [label.ph == "M" and label.name == "process_name" for label in first.labels]
    rows = np.flatnonzero(np.array(is_name, bool)[first.label])
    return [text_of(args.get("name")) for args in first.read_args(rows, dict[str, Any])]


def text_keys(texts: Iterable[str]) -> Ints:
    """Equal numbers for equal text in every worker of one read, and -1 for no text."""
    return np.fromiter((abs(hash(text)) >> 1 if text else -1 for text in texts), np.int64)


def text_number(trace: Trace, text: str) -> int:
    """Add a name that no event of the file has."""
    if text not in trace.names:
        trace.names.append(text)
    return trace.names.index(text)
