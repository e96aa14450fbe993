"""Chrome events as columns, with nothing interpreted and nothing lost."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

import msgspec
import numpy as np
from msgspec import Raw

from profkit.model.arrays import INT_MAX, INT_MIN, Array, Ints

Scalar = str | int | float | bool | None
Args = TypeVar("Args")
EMPTY = Raw(b"{}")
_MAX_DIGITS = 20  # No 64-bit id has more, so a longer one stays text.


class Label(NamedTuple):
    """The keys that many events have in common, which are interpreted once for all of them."""

    ph: Scalar
    cat: Scalar
    name: Scalar
    pid: Scalar
    tid: Scalar


@dataclass
class Batch:
    labels: list[Label]
    label: Ints
    ts: Ints  # Nanoseconds from the header's base, or one of the marks in `times`.
    dur: Ints
    args: Sequence[Raw]
    rest: Sequence[Raw] | None  # All other keys as a JSON object, or None if not needed.
    _last_read: tuple[Ints, type, list[Any]] | None = None

    @classmethod
    def empty(cls) -> "Batch":
        return cls([], np.zeros(0, np.int32), np.zeros(0, np.int64), np.zeros(0, np.int64), [], [])

    def __len__(self) -> int:
        return len(self.label)

    def take(self, rows: Ints) -> "Batch":
        picked = rows.tolist()
        used, label = np.unique(self.label[rows], return_inverse=True)
        return Batch(
            [self.labels[number] for number in used],
            label,
            self.ts[rows],
            self.dur[rows],
            [self.args[row] for row in picked],
            None if self.rest is None else [self.rest[row] for row in picked],
        )

    def read_args(self, rows: Ints, shape: type[Args]) -> list[Args]:
        """The args of ascending `rows` as dicts or structs. Args that do not fit count as empty."""
        if self._last_read and rows is self._last_read[0] and _is_a(self._last_read[1], shape):
            return self._last_read[2]
        args = self.args
        picked: Any = args if len(rows) == len(args) else [args[row] for row in rows.tolist()]
        types = set(map(type, picked))
        unread = {one for one in types if not _is_a(one, shape)}
        if unread == types:
            picked = read_objects(picked, shape)
        elif unread:
            others = iter(read_objects([one for one in picked if type(one) in unread], shape))
            picked = [next(others) if type(one) in unread else one for one in picked]
        self._last_read = rows, shape, picked
        return cast(list[Args], picked)


def _is_a(one: type, shape: type) -> bool:
    return one == shape or shape in getattr(one, "__mro__", ())


@cache
def _list_decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(list[shape])


def read_objects(texts: Sequence[Raw], shape: type[Args]) -> list[Args]:
    try:
        found: list[Args] = _list_decoder(cast(Any, shape)).decode(msgspec.json.encode(texts))
    except msgspec.ValidationError:
        return [shape()] if len(texts) == 1 else [read_objects([t], shape)[0] for t in texts]
    return found


def integer(value: object, default: int = -1) -> int:
    """A whole number however the producer spelled it. Unsigned 64-bit values wrap."""
    if type(value) is int and INT_MIN <= value <= INT_MAX:
        return value
    try:
        if isinstance(value, str):
            value = int(value, 16 if value.startswith("0x") else 10)
        if isinstance(value, int | float) and INT_MIN <= value < 2**64:
            return int(value) - (2**64 if value > INT_MAX else 0)
    except ValueError:
        pass
    return default


def packed(values: Sequence[Any], code: str) -> Array:
    """An array of the type that `struct` calls `code`, made in half the time that NumPy takes."""
    return np.frombuffer(struct.pack(f"{len(values)}{code}", *values), code).copy()


def integers(values: Sequence[Any], default: int = -1) -> Ints:
    with suppress(struct.error):
        return packed(values, "q")
    with suppress(struct.error, TypeError, ValueError, OverflowError):
        return packed(list(map(int, values)), "q")
    return np.array([integer(value, default) for value in values], np.int64)


def text_of(value: object) -> str:
    return "" if value is None else str(value)


def track_id(value: Scalar) -> int | str:
    """A pid or tid. Producers quote the same number on one event and not on the next."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    text = text_of(value)
    digits = text.removeprefix("-")
    return (
        int(text) if digits.isascii() and digits.isdigit() and len(digits) <= _MAX_DIGITS else text
    )
