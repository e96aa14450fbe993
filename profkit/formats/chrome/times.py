"""Microseconds as JSON text to and from exact nanoseconds. A double loses up to 250 ns of them."""

import re
from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Decimal

import msgspec
import numpy as np
from msgspec import Raw

from profkit.model.arrays import INT_MAX, INT_MIN, Ints, append

ABSENT, NOT_A_TIME = INT_MIN, INT_MIN + 1
NO_TEXT = Raw(b"00")
"""The default of a missing time. JSON forbids the leading zero, so no file can hold it."""

_POWERS = 10 ** np.arange(19, dtype=np.int64)
_COMMA, _DOT, _ZERO, _NINE = b",.09"
_WHOLE_OR_QUOTED = re.compile(rb'(?:\d++,|"(?!00)\d++",)*+')


def parse(texts: Sequence[Raw]) -> Ints:
    if not texts:
        return np.zeros(0, np.int64)
    # This is several times quicker than bytes.join.
    joined = msgspec.json.encode(texts)[1:-1] + b","
    if not joined.translate(None, b"0123456789.,"):
        return _parse_plain(joined)
    if _WHOLE_OR_QUOTED.fullmatch(joined):  # Legacy rocprof quotes the times of its slices.
        return _parse_plain(joined.translate(None, b'"'))
    odd = {row: text for row, text in enumerate(map(bytes, texts)) if text.strip(b"0123456789.")}
    times = parse([NO_TEXT if row in odd else text for row, text in enumerate(texts)])
    times[list(odd)] = list(map(_parse_one, odd.values()))
    return times


def _parse_plain(joined: bytes) -> Ints:
    """Read the digits without the dot as one integer, then scale by the number of decimals."""
    text = np.frombuffer(joined, np.uint8)
    marks = np.flatnonzero(text <= _DOT)
    commas = np.flatnonzero(text[marks] == _COMMA)
    ends, previous = marks[commas], marks[commas - 1]
    starts = append(0, ends[:-1] + 1)
    has_dot = text[previous] == _DOT
    decimals = np.where(has_dot, ends - previous - 1, 0)
    times = np.fromstring(joined.replace(b".", b""), np.int64, len(ends), sep=",")
    times *= _POWERS[np.maximum(3 - decimals, 0)]
    if decimals.max() > 3:
        unit = _POWERS[np.clip(decimals - 3, 0, 18)]
        times = (times + unit // 2) // unit
    first = text[starts]
    times[(first == _ZERO) & (text[starts + 1] == _ZERO)] = ABSENT
    digits = ends - starts - has_dot + np.maximum(3 - decimals, 0)
    # Numbers of 19 digits or more may overflow int64, so they are parsed one at a time.
    for row in np.flatnonzero(digits + (first == _NINE) > 19).tolist():
        times[row] = _parse_one(joined[starts[row] : ends[row]])
    return times


def _parse_one(text: bytes) -> int:
    try:
        micros = Decimal(text.strip(b'"').decode())
        nanos = int(micros.quantize(Decimal("0.001"), ROUND_HALF_UP).scaleb(3))
    except (ArithmeticError, ValueError):
        return NOT_A_TIME
    return nanos if NOT_A_TIME < nanos < INT_MAX else NOT_A_TIME


def as_text(key: bytes, times: Ints) -> list[bytes]:
    """Each time as a JSON member after a comma, or nothing where there is no time."""
    whole, nanos = np.divmod(np.abs(times), 1000)
    forms = (b',"%s":%%d.%%03d' % key, b',"%s":-%%d.%%03d' % key)
    sign = np.where(times <= NOT_A_TIME, -1, times < 0)
    return [
        forms[negative] % (micros, rest) if negative >= 0 else b""
        for negative, micros, rest in zip(
            sign.tolist(), whole.tolist(), nanos.tolist(), strict=True
        )
    ]
