"""One plane of an XSpace as the Chrome events that XLA's own converter would make of it."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
from google.protobuf.message import DecodeError
from msgspec import Raw

from profkit.formats import schemas, wire
from profkit.formats.chrome.batch import EMPTY, Batch, Label
from profkit.formats.chrome.times import ABSENT
from profkit.formats.pool import EVENTS_IN_A_TASK
from profkit.model.arrays import INT_MIN, Ints, append, objects

_Plane, _Line, _Events, _Stat = (
    schemas.message("xplane", name) for name in ("Plane", "Line", "Events", "Stat")
)

# Events joined end to end parse as one message of whole columns. An event may leave out any field,
# so each is followed by a mark in every column.
_NUMBER_FIELDS = ("metadata_id", "offset_ps", "duration_ps", "num_occurrences")
_END_NUMBER, _END_STAT = INT_MIN, b"\xff"
_END = _Events(stats=[_END_STAT], **{f: [_END_NUMBER] for f in _NUMBER_FIELDS}).SerializeToString()


class LinePart(NamedTuple):
    line: int
    first: int


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _tid(line: Any) -> int:
    return int(line.display_id or line.id) % 2**32


def _nanos(picos: Ints) -> Ints:
    return (picos + 500) // 1000


class _Members(dict[bytes, bytes]):
    """Each encoded stat as a JSON member and a comma, or nothing if it is not wanted."""

    def __init__(self, names: dict[int, str], keys: dict[int, bytes]) -> None:
        self._names, self._keys = names, keys

    def __missing__(self, data: bytes) -> bytes:
        stat, member = _Stat.FromString(data), b""
        if (key := self._keys.get(stat.metadata_id)) and (field := stat.WhichOneof("value")):
            value = getattr(stat, field)
            if field == "ref_value":
                value = self._names.get(value, "")
            # As text, like XLA: viewers would round a 64-bit id.
            value = _text(value) if field == "str_value" else str(value)
            member = b"%b:%b," % (key, msgspec.json.encode(value))
        self[data] = member
        return member

    def of(self, stats: list[bytes]) -> bytes:
        return b"".join(map(self.__getitem__, stats))


class Plane:
    def __init__(self, data: bytearray, wanted: Collection[str] | None) -> None:
        """Of the events' stats only those in `wanted` are read, or all if it is None."""
        plane = _Plane.FromString(memoryview(data))
        data.clear()
        self.name = _text(plane.name)
        self._lines = list(map(_Line.FromString, plane.lines))
        self._names = {key: _text(entry.name) for key, entry in plane.stat_metadata.items()}
        keys = {key: msgspec.json.encode(name) for key, name in self._names.items()}
        own = _Members(self._names, keys).of(plane.stats)
        self.stats: dict[str, str] = msgspec.json.decode(b"{%b}" % own[:-1])
        self._keys = {k: v for k, v in keys.items() if wanted is None or self._names[k] in wanted}
        members = _Members(self._names, self._keys)
        self.kind_stats = [stat for one in plane.event_metadata.values() for stat in one.stats]
        self._kinds = {key: _kind(entry, members) for key, entry in plane.event_metadata.items()}

    @property
    def cost(self) -> int:
        """The cost of reading the plane, counted in events."""
        return wire.MESSAGE_COST + sum(wire.MESSAGE_COST + len(line.events) for line in self._lines)

    def parts(self) -> Iterator[LinePart]:
        for number, line in enumerate(self._lines):
            yield from (
                LinePart(number, row) for row in range(0, len(line.events), EVENTS_IN_A_TASK)
            )

    def track_names(self, pid: int) -> Batch:
        args: dict[Label, dict[str, object]] = {
            Label("M", None, "process_name", pid, None): {"name": self.name},
            Label("M", None, "process_sort_index", pid, None): {"sort_index": pid},
        }
        for line in self._lines:
            name = _text(line.display_name or line.name)
            args[Label("M", None, "thread_name", pid, _tid(line))] = {"name": name}
        no_time, texts = np.full(len(args), ABSENT), map(msgspec.json.encode, args.values())
        rows = np.arange(len(args))
        return Batch(list(args), rows, no_time, no_time, list(map(Raw, texts)), [EMPTY] * len(args))

    def events(self, part: LinePart, pid: int) -> Batch:
        line = self._lines[part.line]
        encoded = line.events[part.first : part.first + EVENTS_IN_A_TASK]
        merged = _Events.FromString(_END.join([*encoded, b""]))
        kind, offset, duration, occurrences = (
            _column(getattr(merged, field), len(encoded)) for field in _NUMBER_FIELDS
        )
        members = _Members(self._names, self._keys)
        members[_END_STAT] = b"\n"
        own = members.of(merged.stats[:]).split(b"\n")[:-1]
        if len(own) != len(encoded):
            raise DecodeError("an event runs into the next")
        ids, label = np.unique(kind, return_inverse=True)
        kinds = [self._kinds.get(key, ("", b"")) for key in ids.tolist()]
        shared = objects(text for _, text in kinds)[label]
        texts = list(map(bytes.__add__, shared, own))
        args = {text: Raw(b"{%b}" % text[:-1]) for text in set(texts)}
        batch = Batch(
            [Label("X", None, name, pid, _tid(line)) for name, _ in kinds],
            label.astype(np.int32),
            _nanos(offset) + line.timestamp_ns,
            _nanos(duration),
            list(map(args.__getitem__, texts)),
            [EMPTY] * len(texts),
        )
        # An event with a count is a sum over the run, and has no time.
        return batch.take(np.flatnonzero(occurrences == 0)) if occurrences.any() else batch


def _column(merged: Any, count: int) -> Ints:
    """The value before each end mark, or 0 where the event left the field out."""
    values = append(_END_NUMBER, np.asarray(merged, np.int64))
    ends = np.flatnonzero(values == _END_NUMBER)[1:]
    if len(ends) != count:
        raise DecodeError("an event runs into the next")
    return np.where(values[ends - 1] == _END_NUMBER, 0, values[ends - 1])


def _kind(metadata: Any, members: _Members) -> tuple[str, bytes]:
    """The name and the args that all events of one kind have."""
    name, shared = _text(metadata.name), members.of(metadata.stats)
    if metadata.display_name:
        return _text(metadata.display_name), b'"long_name":%b,' % msgspec.json.encode(name) + shared
    return name, shared
