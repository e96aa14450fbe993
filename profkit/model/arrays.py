"""Grouped sorting, searching and summing, exact in int64."""

from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.signedinteger[Any]]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Array = NDArray[Any]
Key = TypeVar("Key", bound=Hashable)

INT_MIN, INT_MAX = -(2**63), 2**63 - 1
MISSING = INT_MIN
"""Stands for "not measured" in an int64 column."""

CACHE_SIZE = 2**14
"""A cache of this many entries holds the distinct names or details of nearly any trace."""

BLOCK_ROWS = 2**15
"""Scratch columns of this many rows stay in the processor's cache, and take next to no memory."""


class Interner(dict[Key, int]):
    """Numbers values in order of first sight. `list(interner)` turns numbers back into values."""

    def __missing__(self, key: Key) -> int:
        number = self[key] = len(self)
        return number

    def numbers(self, keys: Iterable[Key]) -> Ints:
        return np.fromiter(map(self.__getitem__, keys), np.int32)


def objects(values: Iterable[object]) -> Array:
    """A column of Python objects, such as text."""
    return np.fromiter(values, object)


def append(first: ArrayLike, second: ArrayLike) -> Array:
    """Join columns or single values. `np.append` is changing the type that it gives a number."""
    return np.concatenate((np.ravel(first), np.ravel(second)))


def lookup(values: Array, rows: Ints, default: object) -> Array:
    """`values[rows]`, with `default` where a row is -1."""
    if len(rows) > len(values):
        return append(values, np.array(default, values.dtype)).take(rows)
    found: Array = values.take(rows)
    found[rows < 0] = default
    return found


def blocks(count: int) -> list[slice]:
    """The rows of a long column, for work that would otherwise make several copies of it."""
    return [slice(first, min(first + BLOCK_ROWS, count)) for first in range(0, count, BLOCK_ROWS)]


def _spread(values: Ints) -> int:
    return int(values.max()) - int(values.min()) + 1


def _ranks(values: Ints) -> Ints:
    return np.unique(values, return_inverse=True)[1]


def pack(group: Ints, value: Ints) -> Ints:
    """One int64 a row that orders as (group, value) does."""
    if not len(value):
        return np.zeros(0, np.int64)
    width = _spread(value)
    if _spread(group) * width > INT_MAX and _spread(group := _ranks(group)) * width > INT_MAX:
        width = _spread(value := _ranks(value))
    key: Ints = np.subtract(group, group.min(), dtype=np.int64)
    key *= width
    key += value
    key -= int(value.min())
    return key


def sort_order(group: Ints, value: Ints) -> Ints:
    """The stable order by group, then value."""
    return np.argsort(pack(group, value), kind="stable")


def sorted_by_group(group: Ints, value: Ints) -> Ints:
    """`value[sort_order(group, value)]`. Sorting values is several times quicker than rows."""
    if not len(value) or _spread(group) * _spread(value) > INT_MAX // 2:
        return value[sort_order(group, value)]
    key = pack(group, value)
    key = key.astype(np.uint32) if key.max() < 2**32 - 1 else key  # These sort twice as fast.
    key.sort()
    key %= _spread(value)
    ordered: Ints = np.add(key, value.min(), dtype=np.int64)
    return ordered


def stable_order(key: Ints) -> Ints:
    """The stable order of small numbers. NumPy sorts 16-bit keys by radix, in linear time."""
    limits = np.iinfo(np.int16)
    narrow = len(key) and key.min() >= limits.min and key.max() <= limits.max
    return np.argsort(key.astype(np.int16) if narrow else key, kind="stable")


def inverse(order: Ints, size: int) -> Ints:
    """Where each of `size` rows went, or -1. Row -1 maps to -1, so links can index it as is."""
    position = np.full(size + 1, -1, np.int32)
    position[order] = np.arange(len(order), dtype=np.int32)
    return position


def run_starts(*keys: Array) -> Mask:
    """True on each row that differs from the one before it."""
    starts = np.zeros(len(keys[0]), bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def runs(key: Array) -> list[slice]:
    """The stretches of equal keys."""
    borders = [*np.flatnonzero(run_starts(key)).tolist(), len(key)]
    return list(map(slice, borders, borders[1:]))


def running_max(group: Ints, value: Ints) -> Ints:
    """The largest value so far in each group. Groups must ascend."""
    key = pack(group, value)
    is_record = key == np.maximum.accumulate(key)
    return value[np.maximum.accumulate(np.where(is_record, np.arange(len(key)), 0))]


def sum_by(group: Ints, values: Array, count: int) -> Ints:
    """The sum for each of `count` groups. Group -1 is left out."""
    sums = np.zeros(count + 1, np.int64)
    np.add.at(sums, group, values.astype(np.int64, copy=False))
    return sums[:-1]


def median(values: Ints) -> float:
    """As `np.median`, but without its slow import of `numpy.ma`."""
    ordered = np.sort(values)
    return (int(ordered[len(ordered) // 2]) + int(ordered[(len(ordered) - 1) // 2])) / 2


def last_not_after(group: Ints, value: Ints, ask_group: Ints, ask_value: Ints) -> Ints:
    """For each question, the row of its group with the largest value not above its own, or -1."""
    if not len(group) or not len(ask_group):
        return np.full(len(ask_group), -1)
    keys = pack(np.concatenate([group, ask_group]), np.concatenate([value, ask_value]))
    order = np.argsort(keys[: len(group)], kind="stable")
    found = np.searchsorted(keys[order], keys[len(group) :], "right") - 1
    rows = order[found]
    return np.where((found >= 0) & (group[rows] == ask_group), rows, -1)


def find(keys: Ints, wanted: Ints) -> Ints:
    """The first row that holds each wanted key, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    order = np.argsort(keys, kind="stable")
    rows = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
    return np.where(keys[rows] == wanted, rows, -1)
