"""The columns that the model needs from one batch. Workers do this in parallel."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, lru_cache
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from profkit.formats.chrome import times
from profkit.formats.chrome.batch import Batch, Label, integers, read_objects
from profkit.formats.chrome.dialects.base import (
    MEMORY_COLUMNS,
    Dialect,
    MemoryValues,
    detail_attribute,
)
from profkit.formats.keep import Keep
from profkit.model.arrays import Array, Interner, Ints
from profkit.model.notices import Notices


class Phase(IntEnum):
    SLICE = 0
    INSTANT = 1
    BEGIN = 2
    END = 3
    ASYNC_BEGIN = 4
    ASYNC_END = 5
    MEMORY = 6
    COUNTER = 7
    METADATA = 8
    OTHER = 9  # Flows, samples and object events are kept only for a writer.


_PHASES: dict[object, Phase] = {
    "X": Phase.SLICE,
    **dict.fromkeys("iIR", Phase.INSTANT),
    "B": Phase.BEGIN,
    "E": Phase.END,
    "b": Phase.ASYNC_BEGIN,
    "e": Phase.ASYNC_END,
    "C": Phase.COUNTER,
    "M": Phase.METADATA,
}


def phase_of(label: Label) -> Phase:
    return _PHASES.get(label.ph, Phase.OTHER)


def _lacks_phase(label: Label) -> bool:
    """Some producers end their list with an empty event, which is no loss."""
    return label.name is not None if label.ph is None else len(str(label.ph)) != 1


@dataclass
class Rows:
    """Numbers for labels, details and texts are local to the batch, as are source rows."""

    count: int
    labels: list[Label]
    details: list[bytes]
    texts: list[str]
    events: dict[str, Array]
    memory: dict[str, Array]
    counters: dict[str, Array]
    metadata: list[tuple[Label, dict[str, Any]]]
    notices: Notices


def extract(batch: Batch, dialect: Dialect, keep: Keep) -> Rows:
    dialect.prepare(batch)
    count, texts, notices = len(batch), Interner[str](), Notices()
    phases = [Phase.MEMORY if dialect.is_memory(one) else phase_of(one) for one in batch.labels]
    phase = np.array(phases, np.int8)[batch.label]
    untimed = (phase < Phase.METADATA) & (batch.ts <= times.NOT_A_TIME)
    dropped = (
        untimed.sum() + np.array(list(map(_lacks_phase, batch.labels)), bool)[batch.label].sum()
    )
    notices.add("event_without_time", "an event with no usable ts or ph was left out", dropped)
    phase[untimed] = Phase.OTHER

    def where(*wanted: Phase) -> Ints:
        return np.flatnonzero((phase >= wanted[0]) & (phase <= wanted[-1]))

    def basics(rows: Ints) -> dict[str, Array]:
        source_row = rows.astype(np.int32)
        return {"source_row": source_row, "label": batch.label[rows], "start": batch.ts[rows]}

    rows = where(Phase.SLICE, Phase.ASYNC_END)
    shape = args_struct(dialect, keep)
    recorded = batch.read_args(rows, shape) if keep >= Keep.SHAPES else []
    links = dialect.links(batch, rows)
    events = basics(rows) | {"dur": batch.dur[rows]} | links
    if batch.rest is not None and len(paired := where(Phase.ASYNC_BEGIN, Phase.ASYNC_END)):
        ids = read_objects([batch.rest[row] for row in paired], dict[str, Any])
        events["text"] = np.full(len(rows), -1, np.int32)
        events["text"][np.searchsorted(rows, paired)] = texts.numbers(
            str(keys.get("id", keys.get("id2"))) for keys in ids
        )
    details = Interner[bytes]()
    if keep >= Keep.SHAPES:
        events["details"] = np.full(len(rows), details[b"{}"], np.int32)
        chosen = dialect.with_details(batch, rows, recorded, keep)
        texts_of_details = _without_ids([recorded[n] for n in chosen], dialect)
        events["details"][chosen] = details.numbers(texts_of_details)

    rows = where(Phase.MEMORY)
    found = [dialect.memory_event(label, args) for label, args in _with_args(batch, rows)]
    places, *values = zip(*found, strict=True) if found else [()] * len(MemoryValues._fields)
    memory = basics(rows) | dict(zip(MEMORY_COLUMNS, map(integers, values), strict=True))
    memory["text"] = texts.numbers(places)

    rows = where(Phase.COUNTER)
    samples = [
        (row, texts[name], value)
        for row, (label, args) in zip(rows, _with_args(batch, rows), strict=True)
        for name, value in dialect.counter_values(label, args)
    ]
    counters = basics(np.array([sample[0] for sample in samples], np.int64))
    counters["text"] = np.array([sample[1] for sample in samples], np.int32)
    counters["value"] = np.array([sample[2] for sample in samples], np.float64)

    metadata = _with_args(batch, where(Phase.METADATA))
    return Rows(
        count, batch.labels, list(details), list(texts), events, memory, counters, metadata, notices
    )


def _with_args(batch: Batch, rows: Ints) -> list[tuple[Label, dict[str, Any]]]:
    labels = map(batch.labels.__getitem__, batch.label[rows].tolist())
    return list(zip(labels, batch.read_args(rows, dict[str, Any]), strict=True))


def args_struct(dialect: Dialect, keep: Keep) -> type[msgspec.Struct]:
    """What is read of a slice's args. One parse gives both its ids and its details."""
    fewer = {Keep.TIMES: (), Keep.SHAPES: dialect.shape_keys or dialect.detail_keys}
    return _struct(dialect.slice_args or msgspec.Struct, fewer.get(keep, dialect.detail_keys))


def shapeless_args(dialect: Dialect) -> type[msgspec.Struct]:
    """Refuses args that have shapes. Where none has, this saves a tenth of the time."""
    return _struct(dialect.slice_args, dialect.shape_signs, None)


@cache
def _struct(ids: Any, keys: tuple[str, ...], value: Any = Raw) -> type[msgspec.Struct]:
    fields = [
        (detail_attribute(key), value, msgspec.field(default=None, name=key))
        for key in keys
        if key not in ids.__struct_encode_fields__
    ]
    return msgspec.defstruct("Args", fields, bases=(ids,), gc=False, omit_defaults=True)


def _without_ids(recorded: list[Any], dialect: Dialect) -> Iterator[bytes]:
    """The details as JSON. Without the ids beside them, most events' details are equal."""
    for name, default in _ids(dialect):
        deque(map(setattr, recorded, repeat(name), repeat(default)), 0)
    return map(msgspec.json.encode, recorded)


@lru_cache(1)
def _ids(dialect: Dialect) -> list[tuple[str, object]]:
    fields = msgspec.structs.fields(dialect.slice_args) if dialect.slice_args else ()
    return [(one.name, one.default) for one in fields if one.encode_name not in dialect.detail_keys]
