"""The quick way through sound events of the usual shape, for commands that write no trace.

It skips the flows that no table reads, and takes times as numbers where a double is exact.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import count
from typing import Any, Literal, Union

import msgspec
import numpy as np
from msgspec import Raw

from profkit.formats.chrome.batch import EMPTY, Batch, Label, packed
from profkit.formats.chrome.mend import BORDER
from profkit.formats.chrome.times import ABSENT
from profkit.model.arrays import Ints

_WINDOW_BYTES = 2**16  # The objects decoded from this much still fit the processor's cache.
# Below so many microseconds, a double holds a time with or without a fraction exactly.
_EXACT_FRACTIONS, _EXACT_INTEGERS = 2**43, 2**53
_NEARLY_HALF = 0.495  # Closer to half a nanosecond, a double's error could decide the rounding.

Buffer = bytes | memoryview


class _Event(msgspec.Struct, gc=False, tag_field="ph"):
    cat: str | None = None
    name: str | None = None
    pid: int | str | None = None
    tid: int | str | None = None
    ts: int | float = np.nan
    dur: int | float = np.nan
    args: Raw = EMPTY
    profkit: None = None  # An event that was changed for viewers needs `decode`.


class _Flow(msgspec.Struct, gc=False, tag_field="ph"):
    # These only repeat other links. Any other category sends its piece to `decode`.
    cat: Literal["ac2g", "fwdbwd", "launch", "async", "async_cpu_to_gpu", "forward_backward"]
    __bool__ = False.__bool__  # This lets `filter` drop flows without running any Python.


def _shapes(
    base: type[msgspec.Struct], phases: str, *fields: Any
) -> Iterator[type[msgspec.Struct]]:
    return (msgspec.defstruct(ph, fields, bases=(base,), tag=ph, gc=False) for ph in phases)


@cache
def _decoder(slice_args: Any) -> msgspec.json.Decoder[Any]:
    args = [("args", slice_args, msgspec.field(default_factory=slice_args))] if slice_args else []
    shapes = *_shapes(_Event, "X", *args), *_shapes(_Event, "iIRBECM"), *_shapes(_Flow, "stf")
    any_event: Any = Union[shapes]  # noqa: UP007
    return msgspec.json.Decoder(list[any_event])


def skim(text: Buffer, slice_args: type[msgspec.Struct] | None = None) -> Batch | None:
    """The events in a piece of a list, or None if any of them needs `decode`.

    With `slice_args`, the args of slices are read into that at once, and their other keys are lost.
    """
    numbers: dict[Any, int] = defaultdict(count().__next__)
    label: list[int] = []
    ts: list[float] = []
    dur: list[float] = []
    args: list[Raw] = []
    decode = _decoder(slice_args).decode
    try:
        for window in _windows(text):
            if not window.isascii():
                window.decode()  # The decoder checks only the strings that it keeps.
            for event in filter(None, decode(window)):  # One pass is quicker than four.
                label.append(numbers[type(event), event.cat, event.name, event.pid, event.tid])
                ts.append(event.ts)
                dur.append(event.dur)
                args.append(event.args)
        labels = [Label(shape.__name__, *rest) for shape, *rest in numbers]
        return Batch(labels, packed(label, "i"), _nanos(ts), _nanos(dur), args, None)
    except (msgspec.DecodeError, ValueError, OverflowError, struct.error):
        return None


def _windows(text: Buffer) -> Iterator[bytes]:
    at, view = 0, memoryview(text)
    while border := BORDER.search(text, at + _WINDOW_BYTES):
        yield b"".join((b"[", view[at : border.start() + 1], b"]"))
        at = border.end()
    yield b"".join((b"[", bytes(view[at:]).rstrip(b", \t\r\n"), b"]"))


def _nanos(micros: list[float]) -> Ints:
    """Raises ValueError where only the text could give the exact nanosecond."""
    values = packed(micros, "d")
    absent = np.isnan(values)
    values[absent] = 0
    size = np.abs(values)
    is_large = size >= _EXACT_FRACTIONS
    large = micros if is_large.all() else [micros[row] for row in np.flatnonzero(is_large).tolist()]
    # A sum is a whole number only if all of its terms are.
    if size.max(initial=0) >= _EXACT_INTEGERS or isinstance(sum(large), float):
        raise ValueError("too many digits for a double")
    whole = np.floor(values)
    fraction = (values - whole) * 1000
    rounded = np.rint(fraction)
    if (np.abs(fraction - rounded) > _NEARLY_HALF).any():
        raise ValueError("halfway between two nanoseconds")
    nanos: Ints = whole.astype(np.int64) * 1000 + rounded.astype(np.int64)
    nanos[absent] = ABSENT
    return nanos
