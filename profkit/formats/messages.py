"""Protobuf messages a column at a time. The library takes microseconds to build each one.

A column is an array of bytes objects. Adding two merges their messages, row for row.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from profkit.formats import wire
from profkit.model.arrays import CACHE_SIZE, Array, Ints, objects, run_starts
from profkit.model.groups import Groups

_field_head = lru_cache(CACHE_SIZE)(wire.field_head)


def _number(message: Any, field: str) -> int:
    return int(message.DESCRIPTOR.fields_by_name[field].number)


def numbers(message: Any, **fields: Array) -> Array:
    """Messages of integer fields. A varint may be padded, so each field has one width."""
    digits: list[Array] = []
    for field, column in fields.items():
        values = column.astype(np.uint64)
        width = len(wire.varint(int(values.max(initial=0))))
        digits += [
            np.full(len(values), byte, np.uint8)
            for byte in wire.varint(_number(message, field) << 3)
        ]
        digits += [(values >> np.uint64(7 * n)).astype(np.uint8) | 0x80 for n in range(width)]
        digits[-1] &= 0x7F
    return np.stack(digits, axis=1).view(f"V{len(digits)}").ravel().astype(object)


def shared(encode: Callable[..., object], *keys: Ints) -> Array:
    """What many rows have in common. `encode` is called once for each distinct row of `keys`."""
    groups = Groups(*keys)
    return objects(map(encode, *(key[groups.example].tolist() for key in keys)))[groups.of_row]


def inside(message: Any, field: str, inner: Array) -> Array:
    """Messages that each hold one of `inner` in this field."""
    number, sizes = _number(message, field), np.fromiter(map(len, inner), np.int64, len(inner))
    nested: Array = shared(lambda size: _field_head(number, size), sizes) + inner
    return nested


def add_to(outer: Array, owner: Ints, parts: Array) -> None:
    """Merge each of `parts` into the row of `outer` that the ascending `owner` names."""
    starts, listed = np.flatnonzero(run_starts(owner)), parts.tolist()
    spans = map(slice, starts.tolist(), [*starts[1:].tolist(), len(owner)])
    outer[owner[starts]] += objects(map(b"".join, map(listed.__getitem__, spans)))
