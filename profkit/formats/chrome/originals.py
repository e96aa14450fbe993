"""An event that is changed for viewers keeps its original values under a key of its own."""

from dataclasses import replace
from typing import Annotated

import msgspec
import numpy as np
from msgspec import UNSET, Raw, UnsetType

from profkit.formats.chrome.batch import Batch, Scalar
from profkit.formats.chrome.times import ABSENT, NOT_A_TIME
from profkit.model.arrays import INT_MAX, Interner, Ints

KEY = "profkit"

_Nanos = Annotated[int, msgspec.Meta(gt=NOT_A_TIME, le=INT_MAX)]


class _Original(msgspec.Struct, forbid_unknown_fields=True):
    # The old ts itself is not stored, since it counts from another base.
    moved_ns: _Nanos | UnsetType = UNSET
    dur_ns: _Nanos | UnsetType | None = UNSET
    tid: Scalar | UnsetType = UNSET


_ORIGINAL = msgspec.json.Decoder(_Original)
_MEMBERS = msgspec.json.Decoder(dict[str, Raw])


def changed(batch: Batch, rows: Ints, ts: Ints, dur: Ints, lane: Ints) -> Batch:
    """Give the events at `rows` these times. A `lane` above 0 moves one to an extra row."""
    if not len(rows):
        return batch
    rest, tids = list(batch.rest or ()), {}
    columns = (rows, ts - batch.ts[rows], batch.dur[rows], dur, lane)
    for row, moved, old_dur, new_dur, number in zip(*(c.tolist() for c in columns), strict=True):
        original = _Original(moved or UNSET)
        if old_dur != new_dur:
            original.dur_ns = None if old_dur == ABSENT else old_dur
        if number:
            original.tid = batch.labels[batch.label[row]].tid
            tids[row] = f"{original.tid} overlapping {number}"
        rest[row] = Raw(msgspec.json.encode(_MEMBERS.decode(rest[row]) | {KEY: original}))
    batch.ts[rows], batch.dur[rows] = ts, dur
    return _with_tids(replace(batch, rest=rest), dict(tids))


def restored(batch: Batch, stated: dict[int, Raw]) -> Batch:
    """Undo `changed`, given the value of the key at each row that has one."""
    rest, tids = None if batch.rest is None else list(batch.rest), {}
    for row, text in stated.items():
        try:
            original = _ORIGINAL.decode(text)
        except msgspec.ValidationError:  # Another program has used a key of the same name.
            continue
        if original.moved_ns is not UNSET and batch.ts[row] > NOT_A_TIME:
            batch.ts[row] = min(max(int(batch.ts[row]) - original.moved_ns, NOT_A_TIME), INT_MAX)
        if original.dur_ns is not UNSET:
            batch.dur[row] = ABSENT if original.dur_ns is None else original.dur_ns
        if original.tid is not UNSET:
            tids[row] = original.tid
        if rest is not None:
            members = _MEMBERS.decode(rest[row])
            del members[KEY]
            rest[row] = Raw(msgspec.json.encode(members))
    return _with_tids(replace(batch, rest=rest), tids)


def _with_tids(batch: Batch, tids: dict[int, Scalar]) -> Batch:
    """Labels stay in the order of their first events, which numbers a trace's threads."""
    if not tids:
        return batch
    labels = Interner({label: number for number, label in enumerate(dict.fromkeys(batch.labels))})
    label = labels.numbers(batch.labels)[batch.label]
    for row, tid in tids.items():
        label[row] = labels[batch.labels[batch.label[row]]._replace(tid=tid)]
    _, first, label_among_used = np.unique(label, return_index=True, return_inverse=True)
    known, order = list(labels), np.argsort(first)
    return replace(
        batch,
        labels=[known[number] for number in label[first[order]]],
        label=np.argsort(order).astype(np.int32)[label_among_used],
    )
